//! A system with its rows and columns weighted alike, so that a method works in another norm.
//!
//! With `W A W` and `W⁻¹ M W⁻¹`, a symmetric method takes the same steps and only stops elsewhere.

use std::sync::Mutex;

use super::Weights;
use crate::parallel::lock;
use crate::{Block, Column, Device, LinOp, Operand, Result, ScalarKind, Sense, Step};

/// The weights of a batch, with room to apply them.
pub(super) struct Weighting {
    pub weights: Weights,
    room: Mutex<Block>,
}

impl Weighting {
    pub fn new(device: &Device, kind: ScalarKind, rows: usize, columns: usize) -> Result<Self> {
        let block = || Block::zeros(device, kind, rows, columns);
        let weights = Weights { forward: block()?, inverse: block()?, masked: block()? };
        Ok(Self { weights, room: Mutex::new(block()?) })
    }

    pub fn fits(&self, kind: ScalarKind, columns: usize) -> bool {
        (self.weights.forward.kind(), self.weights.forward.columns()) == (kind, columns)
    }

    /// `W A W`.
    pub fn operator<'a>(&'a self, a: &'a dyn LinOp) -> Weighted<'a> {
        Weighted { inner: Some(a), weights: &self.weights.forward, room: &self.room }
    }

    /// `W⁻¹ M W⁻¹`, where `None` is the identity.
    pub fn preconditioner<'a>(&'a self, m: Option<&'a dyn LinOp>) -> Weighted<'a> {
        Weighted { inner: m, weights: &self.weights.inverse, room: &self.room }
    }
}

pub(super) struct Weighted<'a> {
    inner: Option<&'a dyn LinOp>,
    weights: &'a Block,
    room: &'a Mutex<Block>,
}

/// Column `j` of block `values` times that of block `weights`.
pub(super) fn product(values: usize, weights: usize, j: usize) -> Operand {
    Operand { values: Column::new(values, j), weights: Some(Column::new(weights, j)) }
}

impl LinOp for Weighted<'_> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        assert_eq!(sense, Sense::Plain, "no method applies an adjoint");
        let (room, columns) = (&mut *lock(self.room), 0..x.columns());
        let step = |from, j| Step::assign(Column::new(0, j), 1.0, product(from, 1, j));
        let weighed = columns.clone().try_for_each(|j| room.write(step(2, j), &[self.weights, x]));
        weighed.and(match self.inner {
            Some(inner) => inner.apply(room, y),
            None => y.assign(room),
        })?;
        columns.clone().try_for_each(|j| y.write(step(0, j), &[self.weights]))
    }

    fn is_asynchronous(&self) -> bool {
        self.inner.is_none_or(LinOp::is_asynchronous)
    }
}
