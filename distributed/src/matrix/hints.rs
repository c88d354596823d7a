//! What a matrix's owner knows about it that its entries do not show.

use std::sync::Arc;

use biloba_core::{Result, Scalar, ensure};

use super::Matrix;
use crate::NullSpace;
use crate::null_space::Basis;

/// It follows a matrix through changes of precision and of values.
#[derive(Clone, Default)]
pub(crate) struct Hints {
    pub block_size: Option<usize>,
    pub null_space: Option<Arc<Basis>>,
}

impl<T: Scalar> Matrix<T> {
    /// Says that each run of `size` rows, from row 0, holds the unknowns of one mesh node. `size`
    /// is at most 64. Not collective, but all ranks must say the same.
    pub fn with_block_size(mut self, size: usize) -> Result<Self> {
        let rows = self.shape().0;
        ensure!((1..=64).contains(&size), InvalidInput, "a block size is 1 to 64, not {size}");
        let divides = rows.is_multiple_of(size as u64);
        ensure!(divides, InvalidInput, "{rows} rows are no multiple of the block size {size}");
        self.hints.block_size = Some(size).filter(|&size| size > 1);
        Ok(self)
    }

    /// Says that the matrix is singular, with this null space. Not collective, but all ranks must
    /// say the same.
    pub fn with_null_space(mut self, null_space: &NullSpace<T>) -> Result<Self> {
        self.column_partition().expect(null_space.partition(), "the null space")?;
        self.hints.null_space = Some(null_space.0.clone());
        Ok(self)
    }

    pub(crate) fn null_space(&self) -> Option<NullSpace<T>> {
        self.hints.null_space.clone().map(NullSpace::of)
    }
}
