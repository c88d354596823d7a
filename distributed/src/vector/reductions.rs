//! Dots, norms and means. The columns share one message.

use biloba_core::{Block, C64, Column, Operand, Result, Scalar, ScaledSquares, Step};

use super::Vector;
use crate::comm::ReduceOp;

/// A vector norm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// The sum of the moduli.
    One,
    /// The root of the sum of squares. It overflows or underflows only if the result does.
    Two,
    /// The largest modulus.
    Max,
}

impl<T: Scalar> Vector<T> {
    /// The sum of `self * other` over all entries, with no conjugation. Collective.
    pub fn dot(&self, other: &Self) -> Result<T::Wide> {
        Ok(self.column_dots(other)?.into_iter().sum())
    }

    /// The sum of `conj(self) * other` over all entries. Collective.
    pub fn conj_dot(&self, other: &Self) -> Result<T::Wide> {
        Ok(self.column_conj_dots(other)?.into_iter().sum())
    }

    /// The norm of all entries, taken as one column. Collective.
    pub fn norm(&self, norm: Norm) -> Result<f64> {
        Ok(match norm {
            Norm::One => self.column_norms(norm)?.into_iter().sum(),
            Norm::Two => self
                .squares()?
                .into_iter()
                .fold(ScaledSquares::default(), ScaledSquares::merge)
                .norm(),
            Norm::Max => self
                .column_norms(norm)?
                .into_iter()
                .max_by(|a, b| a.abs().total_cmp(&b.abs()))
                .unwrap_or(0.0),
        })
    }

    /// The mean of all entries, which is NaN if there are none. Collective.
    pub fn mean(&self) -> Result<T::Wide> {
        Ok(self.column_means()?.into_iter().sum::<T::Wide>() / self.columns() as f64)
    }

    /// [`dot`](Self::dot) for each column. Collective.
    pub fn column_dots(&self, other: &Self) -> Result<Vec<T::Wide>> {
        self.dots(other, false)
    }

    /// [`conj_dot`](Self::conj_dot) for each column. Collective.
    pub fn column_conj_dots(&self, other: &Self) -> Result<Vec<T::Wide>> {
        self.dots(other, true)
    }

    /// [`norm`](Self::norm) for each column. Collective.
    pub fn column_norms(&self, norm: Norm) -> Result<Vec<f64>> {
        match norm {
            Norm::One => self.sums(|x| Step::Moduli { x }),
            Norm::Two => Ok(self.squares()?.into_iter().map(ScaledSquares::norm).collect()),
            Norm::Max => self.largest(),
        }
    }

    /// [`mean`](Self::mean) for each column. Collective.
    pub fn column_means(&self) -> Result<Vec<T::Wide>> {
        let totals = self.sums::<T::Wide>(|x| Step::Total { x })?;
        Ok(totals.into_iter().map(|total| total / self.partition.global_len() as f64).collect())
    }

    fn dots(&self, other: &Self, conjugate: bool) -> Result<Vec<T::Wide>> {
        self.expect_shape(other)?;
        self.per_column(|dots| self.context().dots(&self.block, &other.block, conjugate, dots))
    }

    fn sums<W: Scalar>(&self, step: fn(Operand) -> Step) -> Result<Vec<W>> {
        let step = |j| step(Column::new(0, j).into());
        self.per_column(|sums| self.context().sums(&step, &[&self.block], sums))
    }

    fn per_column<W: Scalar>(&self, sum: impl FnOnce(&mut [C64]) -> Result<()>) -> Result<Vec<W>> {
        let mut sums = vec![C64::ZERO; self.columns()];
        self.context().agree_on_kernel(sum(&mut sums))?;
        Ok(sums.into_iter().map(W::from_c64).collect())
    }

    fn largest(&self) -> Result<Vec<f64>> {
        let local = |j| Block::sum(Step::Largest { x: Column::new(0, j).into() }, &[&self.block]);
        let local = (0..self.columns()).map(|j| Ok(local(j)?.re)).collect();
        let mut values: Vec<f64> = self.context().agree_on_kernel(local)?;
        self.context().comm().all_reduce_in_place(&mut values, ReduceOp::Max)?;
        Ok(values)
    }

    fn squares(&self) -> Result<Vec<ScaledSquares>> {
        let local = (0..self.columns()).map(|j| self.block.scaled_squares(j)).collect();
        let mut squares: Vec<_> = self.context().agree_on_kernel(local)?;
        self.context().merge_squares(&mut squares)?;
        Ok(squares)
    }
}
