//! Penalty rows, which impose a value by a huge number on the diagonal and in `b`.
//!
//! They swell `|b|` until any residual of the other rows passes the tolerance. So the tolerance must
//! also be met with those rows scaled down to the size of the rest.

use biloba_core::sparse::is_lone;
use biloba_core::{Block, Column, LinOp, Operand, Result, ScaledSquares, Step, WideScalar};

use crate::comm::ReduceOp;
use crate::{Context, Matrix};

/// Penalty rows are set apart by so many powers of two in which no diagonal entry lies.
const GAP: usize = 10;

/// They hide the others if scaling them down leaves less than this share of `|b|`.
const HIDDEN: f64 = 0.1;

const EXPONENTS: usize = 1 << 11;

pub(super) struct Penalties {
    context: Context,
    /// The weight of each row. Each scales down one more size of penalty, the last of them all.
    weights: Vec<Block>,
    /// Room for a weighted `b`.
    room: Option<Block>,
}

fn exponent<W: WideScalar>(value: W) -> usize {
    (value.modulus().to_bits() >> 52) as usize % EXPONENTS
}

impl Penalties {
    /// `None` if there are none. Collective.
    pub fn of<W: WideScalar>(a: &Matrix<W>) -> Result<Option<Self>> {
        let (context, comm) = (a.context(), a.context().comm());
        let diagonal = comm.agree(a.local_diagonal())?;
        let mut seen = [false; EXPONENTS];
        diagonal.iter().for_each(|&entry| seen[exponent(entry)] = true);
        comm.all_reduce_in_place(&mut seen, ReduceOp::Max)?;
        let seen: Vec<_> = (1..EXPONENTS - 1).filter(|&exponent| seen[exponent]).collect();
        // The greatest exponent of each class of rows.
        let tops: Vec<_> = seen
            .chunk_by(|low, high| high - low < GAP)
            .map(|class| class[class.len() - 1])
            .collect();
        if tops.len() < 2 {
            return Ok(None);
        }
        let class_of =
            |entry: W| tops.partition_point(|&top| top < exponent(entry)).min(tops.len() - 1);

        // A field in other units, or a stiff inclusion, has rows that add up to about nothing.
        let (rows, mut counts) = (a.own_rows()?.rows, vec![[0u64; 3]; tops.len()]);
        for (row, &entry) in diagonal.iter().enumerate().filter(|(_, entry)| !entry.is_zero()) {
            let sum: W = rows.row(row).1.iter().copied().sum();
            let traits =
                [true, !is_lone(row, rows.row(row)), sum.modulus() >= 0.5 * entry.modulus()];
            counts[class_of(entry)]
                .iter_mut()
                .zip(traits)
                .for_each(|(count, holds)| *count += u64::from(holds));
        }
        comm.all_reduce_in_place(counts.as_flattened_mut(), ReduceOp::Sum)?;
        let lightest = counts.iter().position(|&[_, coupled, _]| coupled > 0).unwrap_or(tops.len());
        let is_penalty =
            |&class: &usize| class > lightest && 2 * counts[class][2] > counts[class][0];
        let first = (0..tops.len()).rev().take_while(is_penalty).last().unwrap_or(tops.len());

        let down_to = |class: usize| {
            let factor = |&top: &usize| {
                W::from_real(2f64.powi((tops[class] as i32 - top as i32).clamp(-1000, 0)))
            };
            let factors: Vec<_> = tops.iter().map(factor).collect();
            let weights: Vec<_> = diagonal.iter().map(|&entry| factors[class_of(entry)]).collect();
            Block::from_slice(context.device(), &weights)
        };
        let weights: Vec<_> =
            comm.agree((first - 1..tops.len() - 1).rev().map(down_to).collect())?;
        Ok((!weights.is_empty()).then(|| Self { context: context.clone(), weights, room: None }))
    }

    /// How many sizes of penalty there are, if they dominate some column of `b`, or else zero.
    /// Collective.
    pub fn levels_hiding(&mut self, b: &Block) -> Result<usize> {
        let (levels, context) = (self.weights.len(), self.context.clone());
        let (_, weighted) = self.weigh(levels - 1, b)?;
        let mut hides = false;
        for j in 0..b.columns() {
            let both =
                b.scaled_squares(j).and_then(|whole| Ok([whole, weighted.scaled_squares(j)?]));
            let mut norms: [ScaledSquares; 2] = context.agree_on_kernel(both)?;
            context.merge_squares(&mut norms)?;
            let [whole, weighted] = norms.map(|norm| norm.norm_over(norms[0].scale()));
            hides |= weighted < HIDDEN * whole;
        }
        Ok(if hides { levels } else { 0 })
    }

    /// The weights of a level, and `b` times those. Collective.
    pub fn weigh(&mut self, level: usize, b: &Block) -> Result<(&Block, &Block)> {
        let weights = &self.weights[level];
        self.room.take_if(|room| room.columns() != b.columns());
        let room = match &mut self.room {
            Some(room) => room,
            empty => {
                let room = Block::zeros(b.device(), weights.kind(), b.rows(), b.columns());
                empty.insert(self.context.comm().agree(room)?)
            }
        };
        self.context.agree_on_kernel(room.assign(b).and_then(|()| weigh(room, weights)))?;
        Ok((weights, room))
    }
}

fn weigh(y: &mut Block, weights: &Block) -> Result<()> {
    (0..y.columns()).try_for_each(|j| {
        let values = Column::new(0, j);
        y.write(
            Step::assign(values, 1.0, Operand { values, weights: Some(Column::new(1, 0)) }),
            &[weights],
        )
    })
}

/// An operator with its rows weighted.
pub(super) struct Weighted<'a>(pub &'a dyn LinOp, pub &'a Block);

impl LinOp for Weighted<'_> {
    fn apply(&self, x: &Block, y: &mut Block) -> Result<()> {
        self.0.apply(x, y).and_then(|()| weigh(y, self.1))
    }
}
