//! What a matrix's owner knows about it that its entries do not show.

mod edges;
mod fields;
mod prolongations;

use std::sync::Arc;

use biloba_core::{Block, C64, ErrorKind, Product, Result, Scalar, ScalarKind, WideScalar, ensure};

pub(crate) use self::edges::{Edge, Edges};
pub(crate) use self::fields::{Field, Fields};
pub(crate) use self::prolongations::Prolongations;
use super::{Compact, Matrix};
use crate::comm::Communicator;
use crate::null_space::Basis;
use crate::{NullSpace, Partition, Vector};

/// Hints stay with a matrix through changes of precision and of values.
#[derive(Clone, Default)]
pub(crate) struct Hints {
    pub block_size: Option<usize>,
    pub null_space: Option<Arc<Basis>>,
    pub near_null_space: Option<Arc<Basis>>,
    pub fields: Option<Arc<Fields>>,
    pub edges: Option<Arc<Edges>>,
    pub prolongations: Option<Arc<Prolongations>>,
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
        let fields =
            self.fields.as_ref().map(|old| old.converted(kind).map(Arc::new)).transpose()?;
        Ok(Self { null_space, near_null_space, fields, ..self.clone() })
    }

    /// The hints after a reordering that keeps mesh nodes whole, in which local row `i` is row
    /// `order[i]` of `old`. `permutation` applies that reordering to vectors. Collective.
    pub fn permuted(&self, old: &Partition, order: &[u64], permutation: &Compact) -> Result<Self> {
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
        let fields = self.fields.as_ref().map(|it| it.permuted([old, rows], order).map(Arc::new));
        let edges = self.edges.as_ref().map(|it| it.permuted(old, order).map(Arc::new));
        let (fields, edges) = (fields.transpose()?, edges.transpose()?);
        let prolongations =
            self.prolongations.as_ref().map(|it| it.permuted(rows, order).map(Arc::new));
        let (block_size, prolongations) = (self.block_size, prolongations.transpose()?);
        Ok(Self { block_size, null_space, near_null_space, fields, edges, prolongations })
    }

    /// The null spaces of a matrix on `rows`, whose local ones stand for those `picked` here. Collective.
    pub fn at<W: WideScalar>(&self, rows: &Partition, picked: &[u64]) -> Result<Self> {
        let basis = |old: &Arc<Basis>| {
            let ones =
                Compact::selection::<W>(rows, &old.partition, picked.iter().copied().map(Some))?;
            let (context, like) = (rows.context(), &old.vectors);
            let mut new = Vector::<W>::zeros_with_columns(rows, like.columns())?;
            context.agree_on_kernel(ones.operator().apply(like, &mut new.block)).map(|()| new)
        };
        // What is left of them may be dependent, and then they are no help.
        let span = |vectors: Vector<W>| match NullSpace::new(&vectors) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(None),
            span => span.map(|it| Some(it.0)),
        };
        let restricted =
            |old: &Option<Arc<Basis>>| old.as_ref().map_or(Ok(None), |it| span(basis(it)?));
        let (null_space, near_null_space) =
            (restricted(&self.null_space)?, restricted(&self.near_null_space)?);
        Ok(Self { null_space, near_null_space, ..Self::default() })
    }

    /// Fills missing hints from `other`, except the null space, which depends on the values.
    pub fn inherit(&mut self, other: &Self) {
        self.block_size = self.block_size.or(other.block_size);
        self.near_null_space = self.near_null_space.take().or(other.near_null_space.clone());
        self.fields = self.fields.take().or(other.fields.clone());
        self.edges = self.edges.take().or(other.edges.clone());
        self.prolongations = self.prolongations.take().or(other.prolongations.clone());
    }

    /// Whether a field has a block size, so that reordering could split its nodes.
    pub fn has_nodes_in_fields(&self) -> bool {
        let mut fields = self.fields.iter().flat_map(|fields| &fields.list);
        fields.any(|field| field.hints.block_size.is_some())
    }

    /// An error unless all ranks gave hints of the same sizes, since the sizes decide which
    /// collective calls follow. Collective.
    fn expect_same(&self, comm: &Communicator) -> Result<()> {
        let count = |basis: &Option<Arc<Basis>>| basis.as_ref().map_or(0, |b| b.vectors.columns());
        let fields = self.fields.as_ref().map_or(&[][..], |fields| &fields.list);
        let has_schur = self.fields.as_ref().is_some_and(|fields| fields.has_schur());
        let sizes = [
            ("block size", self.block_size.unwrap_or(1)),
            ("number of null vectors", count(&self.null_space)),
            ("number of near null vectors", count(&self.near_null_space)),
            ("number of fields", fields.len()),
            ("number of Schur complements", has_schur.into()),
            ("number of gradients", self.edges.is_some().into()),
            ("number of prolongations", self.prolongations.as_ref().map_or(0, |it| it.len())),
        ];
        if !comm.is_unanimous(&sizes)? {
            sizes.into_iter().try_for_each(|(what, size)| comm.expect_same(what, size))?;
        }
        let of_field = |(number, field): (usize, &Field)| {
            field.hints.expect_same(comm).map_err(|error| error.at(format!("field {number}")))
        };
        fields.iter().enumerate().try_for_each(of_field)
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

fn expect_block_size(rows: u64, size: usize) -> Result<()> {
    ensure!((1..=64).contains(&size), InvalidInput, "a block size is 1 to 64, not {size}");
    let divides = rows.is_multiple_of(size as u64);
    ensure!(divides, InvalidInput, "{rows} rows are no multiple of the block size {size}");
    Ok(())
}

impl<T: Scalar> Matrix<T> {
    /// Says that each run of `size` rows, from row 0, holds the unknowns of one mesh node. `size`
    /// is at most 64. Not collective, but all ranks must say the same.
    pub fn with_block_size(mut self, size: usize) -> Result<Self> {
        expect_block_size(self.shape().0, size)?;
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

    /// See [`Hints::expect_same`]. Collective.
    pub(crate) fn expect_same_hints(&self) -> Result<()> {
        self.hints.expect_same(self.context().comm())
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
