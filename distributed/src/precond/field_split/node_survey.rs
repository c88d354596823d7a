//! Whether the rows of a field are the components of a vector at each mesh node, and whether those are
//! uncoupled copies of one scalar problem.

use biloba_core::krylov::random;
use biloba_core::{Result, WideScalar, events};

use crate::Matrix;
use crate::comm::ReduceOp;
use crate::matrix::Field;
use crate::vector::values_at;

/// Components that differ by less than this, relative to their rows' sums of moduli, are copies.
const ALIKE: f64 = 1e-9;

/// A row annihilates constants if its sum over its own component is below this share of its moduli.
const CANCELLED: f64 = 0.01;

/// Roughly how many rows are sampled in full. Of the others only the diagonal is compared.
const SAMPLE: u64 = 4096;

const OUTSIDE: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct NodeSurvey {
    /// The number of rows per node.
    pub size: usize,
    pub are_copies: bool,
}

impl NodeSurvey {
    /// `diagonal` is that of `a`. Collective.
    pub fn of<W: WideScalar>(a: &Matrix<W>, diagonal: &[W], field: &Field) -> Result<Self> {
        let _step = events::step("components");
        let sizes = field.hints.block_size.map_or(vec![3, 2], |size| vec![size]);
        let rows = field.rows.partition.global_len();
        for size in sizes.into_iter().filter(|&size| rows.is_multiple_of(size as u64)) {
            let [are_copies, cancels] = Self::test(a, diagonal, field, size as u64)?;
            if are_copies || cancels || field.hints.block_size.is_some() {
                return Ok(Self { size, are_copies });
            }
        }
        Ok(Self { size: 1, are_copies: false })
    }

    /// Returns whether the components are copies, and whether most rows annihilate a constant in
    /// their own component. Compares all diagonals, which reveal differing boundary conditions, and
    /// the products with a random vector at a sample of nodes. Collective.
    fn test<W: WideScalar>(
        a: &Matrix<W>,
        diagonal: &[W],
        field: &Field,
        size: u64,
    ) -> Result<[bool; 2]> {
        let (mut numbers, partition) = (vec![OUTSIDE; diagonal.len()], &field.rows.partition);
        field.rows.numbered().for_each(|(row, number)| numbers[row] = number);
        let (numbers, stride) =
            (a.structure().with_ghosts(numbers)?, (partition.global_len() / SAMPLE) | 1);
        let (mut results, mut scales) = (Vec::new(), Vec::new());
        let [mut differing, mut cancelling, mut sampled] = [0u64; 3];
        for (row, own) in field.rows.numbered() {
            let (mut result, mut sum, mut moduli) =
                (diagonal[row], W::zero(), diagonal[row].modulus());
            if (own / size).is_multiple_of(stride) {
                let within = a.slots(row).map(|(slot, value)| (numbers[slot], value));
                let mut across = 0.0;
                for (number, value) in within.filter(|&(number, _)| number != OUTSIDE) {
                    if number % size == own % size {
                        result += value * f64::from(2.0 + random(0, number / size));
                        (sum, moduli) = (sum + value, moduli + value.modulus());
                    } else {
                        across += value.modulus();
                    }
                }
                differing += u64::from(across > ALIKE * moduli);
                cancelling += u64::from(sum.modulus() < CANCELLED * moduli);
                sampled += 1;
            }
            results.push(result);
            scales.push(moduli);
        }
        let firsts: Vec<_> = partition.owned().map(|number| number / size * size).collect();
        let firsts = values_at(partition, &results, 1, &firsts)?;
        let differs = |&at: &usize| (results[at] - firsts[at]).modulus() > ALIKE * scales[at];
        let mut counts =
            [differing + (0..firsts.len()).filter(differs).count() as u64, cancelling, sampled];
        a.context().comm().all_reduce_in_place(&mut counts, ReduceOp::Sum)?;
        Ok([counts[0] == 0, 2 * counts[1] > counts[2]])
    }
}
