//! Penalty rows, which impose a value by a huge number on the diagonal and in `b`.
//!
//! They swell `|b|` until any residual of the other rows passes the tolerance. So the tolerance must
//! also be met with those rows scaled down to the size of the rest.

use arrayvec::ArrayVec;
use biloba_core::{Block, Column, LinOp, Operand, Result, ScaledSquares, Step, WideScalar, memory};

use crate::comm::ReduceOp;
use crate::{Context, Matrix};

/// Penalty rows are set apart by so many powers of two in which no diagonal entry lies.
const GAP: usize = 10;

/// They hide the others if scaling them down leaves less than this share of `|b|`.
const HIDDEN: f64 = 0.1;

const EXPONENTS: usize = 1 << 11;
const MOST_CLASSES: usize = EXPONENTS.div_ceil(GAP);

pub(super) struct Penalties {
    context: Context,
    /// Of each row's diagonal entry.
    exponents: Vec<u16>,
    /// The weight of each row. Each scales down one more size of penalty, the last of them all.
    weights: Vec<Block>,
    /// Room for a weighted `b`.
    room: Option<Block>,
}

impl Penalties {
    /// None so far.
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), exponents: Vec::new(), weights: Vec::new(), room: None }
    }

    pub fn exist(&self) -> bool {
        !self.weights.is_empty()
    }

    /// Finds those of `a`, in the memory that it has for those of the matrix before. Collective.
    pub fn find<W: WideScalar>(&mut self, a: Option<&Matrix<W>>) -> Result<()> {
        let Some(a) = a else {
            self.weights.clear();
            return Ok(());
        };
        let (context, comm, height) =
            (a.context(), a.context().comm(), a.row_partition().local_len());
        let room = (self.exponents.len() != height).then(|| memory::zeros(height)).transpose();
        comm.agree(room)?.into_iter().for_each(|room| self.exponents = room);
        let exponent = |entry: W| ((entry.modulus().to_bits() >> 52) as usize % EXPONENTS) as u16;
        let entry = a.diagonal_entry();
        context.cpu().fill(&mut self.exponents, 1, |rows, exponents| {
            rows.zip(exponents).for_each(|(row, place)| *place = exponent(entry(row)));
        });
        let exponents = || self.exponents.iter().map(|&exponent| usize::from(exponent));
        // For each exponent, whether a row has it, and whether one that couples to others.
        let mut seen = [[false; 2]; EXPONENTS];
        for (row, exponent) in exponents().enumerate() {
            if exponent > 0 && !seen[exponent][1] {
                seen[exponent] =
                    [true, a.slots(row).any(|(slot, value)| slot != row && !value.is_zero())];
            }
        }
        comm.all_reduce_in_place(seen.as_flattened_mut(), ReduceOp::Max)?;
        // The greatest exponent of each class of rows.
        let mut tops = ArrayVec::<usize, MOST_CLASSES>::new();
        for exponent in (1..EXPONENTS - 1).filter(|&exponent| seen[exponent][0]) {
            match tops.last_mut() {
                Some(top) if exponent - *top < GAP => *top = exponent,
                _ => tops.push(exponent),
            }
        }
        let class_of =
            |exponent: usize| tops.partition_point(|&top| top < exponent).min(tops.len() - 1);
        let lightest = (1..EXPONENTS - 1).find(|&exponent| seen[exponent][1]).map(class_of);
        let Some(lightest) = lightest.filter(|&class| class + 1 < tops.len()) else {
            self.weights.clear();
            return Ok(());
        };

        // A field in other units, or a stiff inclusion, has rows that add up to about nothing.
        let mut counts = [[0u64; 2]; MOST_CLASSES];
        for (row, exponent) in
            exponents().enumerate().filter(|&(_, exponent)| exponent > tops[lightest])
        {
            let entry = a
                .slots(row)
                .find(|&(slot, _)| slot == row)
                .map_or(0.0, |(_, entry)| entry.modulus());
            let sum = context.total(a.slots(row).map(|(_, value)| value));
            let [rows, heavy] = &mut counts[class_of(exponent)];
            (*rows, *heavy) = (*rows + 1, *heavy + u64::from(sum.modulus() >= 0.5 * entry));
        }
        comm.all_reduce_in_place(counts[..tops.len()].as_flattened_mut(), ReduceOp::Sum)?;
        let is_penalty = |&class: &usize| 2 * counts[class][1] > counts[class][0];
        let levels = (lightest + 1..tops.len()).rev().take_while(is_penalty).count();

        self.weights.truncate(levels);
        let weigh = (0..levels).try_for_each(|level| {
            if self.weights.len() == level {
                self.weights.push(Block::zeros(context.device(), W::KIND, height, 1)?);
            }
            let down_to = tops[tops.len() - 2 - level];
            let factor =
                |top: usize| W::from_real(2f64.powi((down_to as i32 - top as i32).clamp(-1000, 0)));
            let factors: ArrayVec<_, MOST_CLASSES> = tops.iter().copied().map(factor).collect();
            self.weights[level].edit(|weights| {
                weights
                    .iter_mut()
                    .zip(exponents())
                    .for_each(|(weight, it)| *weight = factors[class_of(it)]);
            })
        });
        comm.agree(weigh).inspect_err(|_| self.weights.clear())
    }

    /// How many sizes of penalty there are, if they dominate some column of `b`, or else zero.
    /// Collective.
    pub fn levels_hiding(&mut self, b: &Block) -> Result<usize> {
        let (levels, context) = (self.weights.len(), self.context.clone());
        if levels == 0 {
            return Ok(0);
        }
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
