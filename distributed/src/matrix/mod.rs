//! Distributed sparse matrices.

mod algebra;
mod arithmetic;
mod compact;
mod csr;
mod dirichlet;
mod equilibration;
mod extraction;
mod halo;
mod hints;
mod interop;
mod multiplier;
mod ordering;
mod product;
mod properties;
mod recycling;
mod rounded;
mod row_reader;
mod structure;
mod subset;
mod values;

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use biloba_core::factor::Square;
use biloba_core::{Block, Result, Scalar};

pub(crate) use self::algebra::{DeviceProduct, NodeRows, Numbering, Outline, rows_of};
pub(crate) use self::compact::{Compact, VectorScatter};
pub use self::csr::{Csr, CsrIndex};
pub(crate) use self::equilibration::{Equilibration, ScaledRow};
pub(crate) use self::extraction::Extraction;
pub(crate) use self::halo::Halo;
pub(crate) use self::hints::{Edge, Edges, Field, Fields, Hints, Prolongations};
pub(crate) use self::multiplier::Multiplier;
pub use self::ordering::Partitioner;
pub use self::properties::{MatrixNorm, Symmetry};
pub(crate) use self::recycling::Recycler;
pub(crate) use self::rounded::Rounded;
pub(crate) use self::row_reader::RowReader;
pub(crate) use self::structure::Structure;
pub(crate) use self::subset::Subset;
use crate::{Context, Partition, Rows, narrow};

/// A sparse matrix whose rows are divided among ranks. Clones are cheap handles.
///
/// Build one with an [`Assembly`](crate::Assembly) or an [`AssemblyPlan`](crate::AssemblyPlan), or
/// from [`Rows`] or [`Csr`] arrays. It is immutable: operations return a new matrix, which shares
/// what it can. A rank keeps its rows as plain CSR, and the first product adds a compact copy for
/// the device.
#[derive(Clone)]
#[must_use = "a matrix never changes: its operations return a new one"]
pub struct Matrix<T: Scalar> {
    structure: Arc<Structure>,
    values: Arc<Values<T>>,
    pub(crate) hints: Hints,
}

/// A matrix's values, and what is derived from them.
struct Values<T: Scalar> {
    structure: Arc<Structure>,
    local: Vec<T>,
    halo: Vec<T>,
    /// A GPU copy of `local`, made when a refresh first needs it.
    on_device: OnceLock<Block>,
    multiplier: Mutex<Option<Multiplier>>,
    adjoint: OnceLock<Matrix<T>>,
}

impl<T: Scalar> Matrix<T> {
    /// From this rank's `local_rows`. The matrix multiplies vectors divided by `columns`, and gives
    /// ones divided by `rows`. Collective.
    pub fn from_rows(
        rows: &Partition,
        columns: &Partition,
        mut local_rows: Rows<T>,
    ) -> Result<Self> {
        rows.context().comm().agree_later(local_rows.normalize(rows))?;
        let Rows { offsets, columns: indices, values: mut local } = local_rows;
        let (structure, halo_positions) = Structure::new(rows, columns, offsets, indices)?;
        let halo = extract(&mut local, halo_positions);
        Ok(Self::from_parts(Arc::new(structure), local, halo))
    }

    fn from_parts(structure: Arc<Structure>, local: Vec<T>, halo: Vec<T>) -> Self {
        let (on_device, multiplier, adjoint) = Default::default();
        let values =
            Values { structure: structure.clone(), local, halo, on_device, multiplier, adjoint };
        Self { structure, values: Arc::new(values), hints: Hints::default() }
    }

    /// The same entries in another scalar type, sharing the pattern. A value that overflows it is
    /// an error, and so is a change from complex to real. Collective.
    pub fn convert<U: Scalar>(&self) -> Result<Matrix<U>> {
        if let Some(same) = (self as &dyn std::any::Any).downcast_ref::<Matrix<U>>() {
            return Ok(same.clone());
        }
        let Self { structure, values, .. } = self;
        let converted =
            narrow::convert(&values.local, |at| structure.local_place(at)).and_then(|local| {
                Ok((local, narrow::convert(&values.halo, |at| structure.halo_place(at))?))
            });
        let (local, halo) = self.context().comm().agree(converted)?;
        let hints = self.hints.converted(U::KIND.wide())?;
        Ok(Matrix { hints, ..Matrix::from_parts(structure.clone(), local, halo) })
    }

    /// How the rows, and the results of products, are divided. Not collective.
    pub fn row_partition(&self) -> &Partition {
        &self.structure.rows
    }

    /// How the vectors that the matrix multiplies are divided. Not collective.
    pub fn column_partition(&self) -> &Partition {
        &self.structure.columns
    }

    /// The global numbers of rows and of columns. Not collective.
    pub fn shape(&self) -> (u64, u64) {
        (self.row_partition().global_len(), self.column_partition().global_len())
    }

    /// The number of stored entries on all ranks, zeros among them included. Not collective.
    pub fn entries(&self) -> u64 {
        self.structure.entries
    }

    /// The columns of other ranks in which this rank has entries, by owner and then ascending. Not
    /// collective.
    pub fn ghost_columns(&self) -> &[u64] {
        &self.structure.ghosts
    }

    /// The `(global column, value)` pairs of one of this rank's rows, by ascending column. Not
    /// collective.
    ///
    /// # Panics
    /// If this rank has no row number `local_row`.
    pub fn row(&self, local_row: usize) -> impl Iterator<Item = (u64, T)> + '_ {
        let Self { structure, values, .. } = self;
        let global =
            |at: usize| structure.columns.to_global(structure.local.columns()[at] as usize);
        let mut local = structure
            .local
            .span(local_row)
            .map(move |at| (global(at), values.local[at]))
            .peekable();
        let ghost =
            |at: usize| (structure.ghosts[structure.halo.columns()[at] as usize], values.halo[at]);
        let mut halo: Vec<_> = structure.halo_span(local_row).map(ghost).collect();
        halo.sort_unstable_by_key(|&(column, _)| std::cmp::Reverse(column));
        std::iter::from_fn(move || {
            let next_ghost = halo.last().map_or(u64::MAX, |&(column, _)| column);
            local.next_if(|&(column, _)| column < next_ghost).or_else(|| halo.pop())
        })
    }

    /// The sparsity pattern, partitions and halo plan.
    pub(crate) fn structure(&self) -> &Arc<Structure> {
        &self.structure
    }

    pub(crate) fn local_entries(&self) -> usize {
        self.structure.len()
    }

    /// The [slot](Structure::row) and the value of each entry of a local row.
    pub(crate) fn slots(&self, row: usize) -> impl Iterator<Item = (usize, T)> + '_ {
        self.structure.row(row).map(|(slot, at)| (slot, self.value(at)))
    }

    /// Whether both are handles to one matrix.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.values, &other.values)
    }

    /// Whether both have the same partitions and stored entries. Collective.
    pub(crate) fn has_pattern_of<U: Scalar>(&self, other: &Matrix<U>) -> Result<bool> {
        self.structure.is_like(&other.structure)
    }

    /// Calls `work` on this rank's diagonal block. Rows and columns must share a partition.
    pub(crate) fn with_local_square<R>(&self, work: impl FnOnce(Square<'_, T>) -> R) -> R {
        let (pattern, rows) = (&self.structure.local, self.row_partition());
        work(Square { pattern, values: &self.values.local, global_row: &|i| rows.to_global(i) })
    }

    /// This rank's `(row, column, value)` triplets, in global numbers.
    pub(crate) fn triplets(&self) -> impl Iterator<Item = (u64, u64, T)> + '_ {
        let rows = self.row_partition().owned().enumerate();
        rows.flat_map(|(local, row)| {
            self.row(local).map(move |(column, value)| (row, column, value))
        })
    }

    pub(crate) fn context(&self) -> &Context {
        self.row_partition().context()
    }
}

/// Removes the values at `positions`, and returns them in that order.
fn extract<T: Copy>(values: &mut Vec<T>, mut positions: Vec<usize>) -> Vec<T> {
    let removed = positions.iter().map(|&at| values[at]).collect();
    positions.sort_unstable();
    for (gone, &at) in positions.iter().enumerate() {
        let next = positions.get(gone + 1).copied().unwrap_or(values.len());
        values.copy_within(at + 1..next, at - gone);
    }
    values.truncate(values.len() - positions.len());
    values.shrink_to_fit();
    removed
}

impl<T: Scalar> fmt::Debug for Matrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, columns) = self.shape();
        write!(f, "Matrix({rows} x {columns} of {}, {} entries)", T::KIND, self.entries())
    }
}
