//! Dots, norms and means. Each call is one message, whatever the number of columns.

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
        self.expect_shape(other)?;
        self.reduce(ReduceOp::Sum, |j| self.block.dot(&other.block, j, false))
    }

    /// [`conj_dot`](Self::conj_dot) for each column. Collective.
    pub fn column_conj_dots(&self, other: &Self) -> Result<Vec<T::Wide>> {
        self.expect_shape(other)?;
        self.reduce(ReduceOp::Sum, |j| self.block.dot(&other.block, j, true))
    }

    /// [`norm`](Self::norm) for each column. Collective.
    pub fn column_norms(&self, norm: Norm) -> Result<Vec<f64>> {
        match norm {
            Norm::One => self.reduce(ReduceOp::Sum, |j| self.sum(j, |x| Step::Moduli { x })),
            Norm::Two => Ok(self.squares()?.into_iter().map(ScaledSquares::norm).collect()),
            Norm::Max => self.reduce(ReduceOp::Max, |j| self.sum(j, |x| Step::Largest { x })),
        }
    }

    /// [`mean`](Self::mean) for each column. Collective.
    pub fn column_means(&self) -> Result<Vec<T::Wide>> {
        let totals =
            self.reduce::<T::Wide>(ReduceOp::Sum, |j| self.sum(j, |x| Step::Total { x }))?;
        Ok(totals.into_iter().map(|total| total / self.partition.global_len() as f64).collect())
    }

    fn sum(&self, column: usize, step: fn(Operand) -> Step) -> Result<C64> {
        Block::sum(step(Column::new(0, column).into()), &[&self.block])
    }

    fn reduce<W: Scalar>(
        &self,
        op: ReduceOp,
        local: impl Fn(usize) -> Result<C64>,
    ) -> Result<Vec<W>> {
        let local = (0..self.columns()).map(|j| local(j).map(W::from_c64)).collect();
        let mut values: Vec<W> = self.context().agree_on_kernel(local)?;
        self.context().comm().all_reduce_in_place(&mut values, op)?;
        Ok(values)
    }

    fn squares(&self) -> Result<Vec<ScaledSquares>> {
        let local = (0..self.columns()).map(|j| self.block.scaled_squares(j)).collect();
        let mut squares: Vec<_> = self.context().agree_on_kernel(local)?;
        self.context().merge_squares(&mut squares)?;
        Ok(squares)
    }
}
