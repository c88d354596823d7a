//! What a sample of the rows shows of a matrix. The sample does not depend on the partition.

use biloba_core::krylov::random;
use biloba_core::sparse::is_decoupled;
use biloba_core::{Result, WideScalar, events, parallel};

use super::strength::DiagonalPhase;
use super::tuning::survey::{
    ASYMMETRIC, BALANCED_RATIO, CONVECTIVE, ENTRIES, LEAST_ROWS, MOST_ROWS, REMOVED_PUSHES,
    ROTATED_PULLS, ROTATED_PUSHES, STRONGLY_CONVECTIVE, SURPLUS,
};
use crate::Matrix;
use crate::comm::ReduceOp;

/// Each share is of the sampled rows that couple to others.
#[derive(Clone, Copy, Debug)]
pub(super) struct Survey {
    /// Whether each sampled row equals its column, or the conjugate of that.
    pub symmetric: bool,
    /// Rows that differ from their columns as if a flow outweighed diffusion.
    pub convective: f64,
    /// Those among them in which it does so by far.
    pub strongly_convective: f64,
    /// Rows with two strong pulls and some pushes, as anisotropy off the mesh lines makes them.
    pub rotated_anisotropy: f64,
    /// Rows, or their columns, that add up to less than zero.
    pub unbalanced: f64,
    /// Those among them whose entries of the diagonal's sign cannot explain that. Beside a
    /// boundary, such entries were removed.
    pub plainly_unbalanced: f64,
    /// Whether nearly all rows add up to zero or more, and whether the columns do.
    pub is_balanced: [bool; 2],
    pub has_hubs: bool,
}

impl Survey {
    /// Collective.
    pub fn of<W: WideScalar>(a: &Matrix<W>) -> Result<Self> {
        let _step = events::step("survey");
        let (partition, height) = (a.row_partition(), a.shape().0);
        let count = (ENTRIES * height / a.entries().max(1)).clamp(LEAST_ROWS, MOST_ROWS);
        let stride = height.div_ceil(count).max(1);
        // At a random place in each stride, since a fixed one might follow an edge of a grid.
        let pick = |at: u64| at * stride + u64::from(random(2, at).to_bits()) % stride;
        let sample: Vec<_> = (0..count).filter_map(|at| partition.to_local(pick(at))).collect();
        let mut wanted: Vec<_> =
            sample.iter().flat_map(|&row| a.structure().ghosts_of(row)).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let whole = a.whole_rows(&wanted)?;
        let global = |slot: u32| match (slot as usize).checked_sub(whole.own_columns) {
            None => partition.to_global(slot as usize),
            Some(ghost) => whole.ghosts[ghost],
        };
        // `None` if the other row is a Dirichlet row whose column was left in place.
        let mirrored = |row: u64, slot: u32| {
            let fetched = || whole.own_columns + wanted.partition_point(|&at| at < global(slot));
            let other = if (slot as usize) < whole.own_columns { slot as usize } else { fetched() };
            let (columns, values) = whole.rows.row(other);
            let at = columns.binary_search_by_key(&row, |&column| global(column));
            let value = at.map_or(W::zero(), |at| values[at]);
            (!value.is_zero() || !is_decoupled(slot as usize, (columns, values))).then_some(value)
        };

        let traits_of = |&row: &usize| {
            let (columns, values) = whole.rows.row(row);
            let entries = columns.iter().copied().zip(values.iter().copied());
            let own = entries.clone().find(|&(column, _)| column as usize == row);
            let pairs = entries
                .filter(|&(column, _)| column as usize != row)
                .map(|(column, value)| (value, mirrored(partition.to_global(row), column)));
            traits(own.map_or(W::zero(), |(_, value)| value), pairs)
        };
        let of_some = |rows: &[usize]| {
            let coupled = rows.iter().filter(|&&row| !is_decoupled(row, whole.rows.row(row)));
            coupled.map(traits_of).collect::<Vec<_>>()
        };
        // Each row is a cache miss, so threads pay even for so few.
        let (all, mut counts) =
            (a.context().install(|| parallel::map(sample.chunks(32), of_some)), [0u64; 9]);
        for traits in all.into_iter().flatten() {
            counts.iter_mut().zip(traits).for_each(|(count, holds)| *count += u64::from(holds));
        }
        a.context().comm().all_reduce_in_place(&mut counts, ReduceOp::Sum)?;
        let [
            _,
            asymmetric,
            convective,
            strongly_convective,
            rotated_anisotropy,
            unbalanced,
            plainly_unbalanced,
            rows,
            columns,
        ] = counts.map(|count| count as f64 / counts[0].max(1) as f64);
        let (symmetric, has_hubs) = (asymmetric == 0.0, a.has_hubs()?);
        let is_balanced = [rows, columns].map(|share| BALANCED_RATIO * share < unbalanced);
        Ok(Self {
            symmetric,
            convective,
            strongly_convective,
            rotated_anisotropy,
            unbalanced,
            plainly_unbalanced,
            is_balanced,
            has_hubs,
        })
    }
}

/// What is counted of a row, from its other entries and their mirror images.
fn traits<W: WideScalar>(diagonal: W, pairs: impl Iterator<Item = (W, Option<W>)>) -> [bool; 9] {
    let (turn, size) = (DiagonalPhase::of(diagonal), diagonal.modulus());
    let (mut peaks, mut pushes, mut both) = ([0.0f64; 2], 0.0, 0.0);
    let (mut sums, mut differences) = ([size; 2], [0.0; 2]);
    for (value, mirrored) in pairs {
        let pull = turn.pull(value);
        peaks = [peaks[0].max(pull), peaks[1].max(pull.min(peaks[0]))];
        pushes += turn.along(value).max(0.0);
        sums[0] += turn.along(value);
        let Some(mirrored) = mirrored else { continue };
        sums[1] += turn.along(mirrored);
        both += value.modulus() + mirrored.modulus();
        differences[0] += (value - mirrored).modulus();
        differences[1] += (value - mirrored.conj()).modulus();
    }
    let (difference, sum) = (differences[0].min(differences[1]), sums[0].min(sums[1]));
    [
        true,
        difference > ASYMMETRIC * both,
        difference > CONVECTIVE * both,
        difference > STRONGLY_CONVECTIVE * both,
        pushes > ROTATED_PUSHES * size && peaks[0] + peaks[1] > ROTATED_PULLS * size,
        sum < -SURPLUS * size,
        sum < -SURPLUS * size - REMOVED_PUSHES * pushes,
        sums[0] < -SURPLUS * size,
        sums[1] < -SURPLUS * size,
    ]
}
