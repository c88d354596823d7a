//! What a matrix's owner knows about it that its entries do not show.

use std::sync::Arc;

use biloba_core::{Block, C64, Product, Result, Scalar, ScalarKind, ensure};

use super::{Compact, Matrix};
use crate::null_space::Basis;
use crate::{NullSpace, Vector};

/// It follows a matrix through changes of precision and of values.
#[derive(Clone, Default)]
pub(crate) struct Hints {
    pub block_size: Option<usize>,
    pub null_space: Option<Arc<Basis>>,
    pub near_null_space: Option<Arc<Basis>>,
}

impl Hints {
    /// For a matrix whose wide type is `kind`, which may have become complex. Collective.
    pub fn converted(&self, kind: ScalarKind) -> Result<Self> {
        let basis = |old: &Arc<Basis>| {
            if old.vectors.kind() == kind {
                return Ok(old.clone());
            }
            let complex = old.vectors.download::<f64>().and_then(|real| {
                let Basis { vectors: like, .. } = &**old;
                let mut new = Block::zeros(like.device(), kind, like.rows(), like.columns())?;
                new.upload(&real.into_iter().map(C64::from).collect::<Vec<_>>()).map(|()| new)
            });
            let vectors = old.partition.context().comm().agree(complex)?;
            Ok(Arc::new(Basis { partition: old.partition.clone(), vectors }))
        };
        let null_space = self.null_space.as_ref().map(basis).transpose()?;
        let near_null_space = self.near_null_space.as_ref().map(basis).transpose()?;
        Ok(Self { block_size: self.block_size, null_space, near_null_space })
    }

    /// For the matrix whose rows and columns are moved by `permutation`, which keeps mesh nodes
    /// whole. Collective.
    pub fn permuted(&self, permutation: &Compact) -> Result<Self> {
        let (rows, context) = (permutation.rows(), permutation.rows().context());
        let permute = |old: &Block| {
            let new = Block::zeros(context.device(), old.kind(), rows.local_len(), old.columns());
            let mut new = context.comm().agree(new)?;
            context.agree_on_kernel(permutation.multiply(Product::new(old, &mut new))).map(|()| new)
        };
        let basis = |old: &Arc<Basis>| {
            permute(&old.vectors)
                .map(|vectors| Arc::new(Basis { partition: rows.clone(), vectors }))
        };
        let null_space = self.null_space.as_ref().map(basis).transpose()?;
        let near_null_space = self.near_null_space.as_ref().map(basis).transpose()?;
        Ok(Self { block_size: self.block_size, null_space, near_null_space })
    }

    /// For the matrix of these ascending rows and the same columns.
    pub fn of_subdomain(&self, rows: &[u64]) -> Self {
        let whole_nodes = |&size: &usize| {
            let is_whole = |node: &[u64]| node.len() == size;
            rows.chunk_by(|a, b| a / size as u64 == b / size as u64).all(is_whole)
        };
        Self { block_size: self.block_size.filter(whole_nodes), ..Self::default() }
    }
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

    /// Names the vectors that the matrix nearly maps to zero, such as
    /// [rigid-body modes](NullSpace::rigid_body_modes). Multigrid interpolates them exactly; without
    /// them it assumes a constant for each unknown of a node. Not collective, but all ranks must say
    /// the same.
    pub fn with_near_null_space(mut self, modes: &NullSpace<T>) -> Result<Self> {
        self.column_partition().expect(modes.partition(), "the near null space")?;
        self.hints.near_null_space = Some(modes.0.clone());
        Ok(self)
    }

    /// Gives the positions of the mesh nodes: a row for each, with 2 or 3 columns, divided in any
    /// way. Set the [block size](Self::with_block_size) first. If it equals the columns, the
    /// rigid-body modes become the [near null space](Self::with_near_null_space). Collective.
    pub fn with_coordinates(mut self, coordinates: &Vector<f64>) -> Result<Self> {
        self.expect_same_hints()?;
        let (rows, size) = (self.shape().1, self.hints.block_size.unwrap_or(1));
        let (nodes, axes) = (coordinates.partition().global_len(), coordinates.columns());
        let same = coordinates.partition().context().is_same(self.context());
        ensure!(same, InvalidInput, "the coordinates belong to another context");
        self.context().comm().expect_same("number of coordinates", axes)?;
        ensure!(matches!(axes, 2 | 3), InvalidInput, "coordinates have 2 or 3 columns, not {axes}");
        ensure!(
            nodes * size as u64 == rows,
            InvalidInput,
            "there are coordinates of {nodes} nodes, but {rows} rows at a block size of {size} make {}",
            rows / size as u64
        );
        if axes == size {
            let modes = Basis::of_rigid_body::<T::Wide>(self.column_partition(), coordinates)?;
            self.hints.near_null_space = Some(Arc::new(modes));
        }
        Ok(self)
    }

    /// An error unless all ranks gave hints of the same sizes, by which collective calls are
    /// chosen. Collective.
    pub(crate) fn expect_same_hints(&self) -> Result<()> {
        let count = |basis: &Option<Arc<Basis>>| basis.as_ref().map_or(0, |b| b.vectors.columns());
        let Hints { block_size, null_space, near_null_space } = &self.hints;
        let sizes = [
            ("block size", block_size.unwrap_or(1)),
            ("number of null vectors", count(null_space)),
            ("number of near null vectors", count(near_null_space)),
        ];
        sizes.into_iter().try_for_each(|(what, size)| self.context().comm().expect_same(what, size))
    }

    /// After a change that moves the null space, projecting on the old one would ruin a solve.
    pub(super) fn without_null_space(mut self) -> Self {
        self.hints.null_space = None;
        self
    }

    pub(crate) fn null_space(&self) -> Option<NullSpace<T>> {
        self.hints.null_space.clone().map(NullSpace::of)
    }
}
