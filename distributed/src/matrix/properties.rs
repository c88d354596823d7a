//! What can be read off a matrix: its diagonal, norms and symmetry.

use std::ops::Range;

use biloba_core::Summation;
use biloba_core::{
    Block, Pattern, Result, Scalar, ScaledSquares, ensure, memory, parallel, sparse,
};

use super::Matrix;
use crate::comm::{ReduceOp, Summary};
use crate::{Norm, Vector};

/// A matrix norm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MatrixNorm {
    /// The root of the sum of squares of all entries.
    Frobenius,
    /// The largest sum of moduli in a column.
    One,
    /// The largest sum of moduli in a row.
    Infinity,
}

/// How a matrix relates to its transpose, exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Symmetry {
    /// Equal to its conjugate transpose, and complex.
    Hermitian,
    /// Equal to its transpose.
    Symmetric,
    /// Equal to minus its transpose.
    SkewSymmetric,
    /// None of these.
    General,
}

impl<T: Scalar> Matrix<T> {
    /// The entries `(i, i)`, divided like the rows, with zero where none is stored. Collective.
    pub fn diagonal(&self) -> Result<Vector<T>> {
        let diagonal = self.context().comm().agree(self.local_diagonal())?;
        Vector::from_local(self.row_partition(), &diagonal)
    }

    pub(crate) fn local_diagonal(&self) -> Result<Vec<T>> {
        let mut diagonal = memory::with_capacity(self.structure.local.height())?;
        diagonal.extend(self.diagonal_entries());
        Ok(diagonal)
    }

    /// The entry `(i, i)` of each of this rank's rows, or zero.
    pub(crate) fn diagonal_entries(&self) -> impl Iterator<Item = T> + '_ {
        (0..self.row_partition().local_len()).map(self.diagonal_entry())
    }

    /// What gives that of a local row.
    pub(crate) fn diagonal_entry(&self) -> impl Fn(usize) -> T + Sync + '_ {
        let place = self.structure.diagonal();
        move |row| place(row).map_or(T::zero(), |at| self.value(at))
    }

    /// A norm, accumulated in f64. Collective.
    pub fn norm(&self, norm: MatrixNorm) -> Result<f64> {
        match norm {
            MatrixNorm::Frobenius => self.frobenius_norm(),
            MatrixNorm::One => self.column_sums()?.norm(Norm::Max),
            MatrixNorm::Infinity => {
                let Self { structure, values, .. } = self;
                let sum = |row: usize| -> f64 {
                    let entries = values.local[structure.local.span(row)]
                        .iter()
                        .chain(&values.halo[structure.halo_span(row)]);
                    self.context().total(entries.map(|value| value.modulus()))
                };
                let sums: Vec<_> = (0..structure.local.height()).map(sum).collect();
                Vector::from_local(&structure.rows, &sums)?.norm(Norm::Max)
            }
        }
    }

    fn frobenius_norm(&self) -> Result<f64> {
        const CHUNK: usize = 1 << 16;
        let device = self.context().device();
        let mut chunks = self.values.local.chunks(CHUNK).chain(self.values.halo.chunks(CHUNK));
        let local = chunks.try_fold(ScaledSquares::default(), |sum, chunk| {
            Ok(sum.merge(Block::from_slice(device, chunk)?.scaled_squares(0)?))
        });
        let mut squares = [self.context().comm().agree(local)?];
        self.context().merge_squares(&mut squares)?;
        Ok(squares[0].norm())
    }

    /// Of the moduli. Collective.
    pub(crate) fn column_sums(&self) -> Result<Vector<f64>> {
        let Self { structure, values, .. } = self;
        if self.context().strategy().summation == Summation::Binned {
            // A rank's own sum would be rounded.
            let mut sums = Vector::zeros(&structure.columns)?;
            sums.add_values(self.triplets().map(|(_, column, value)| (column, value.modulus())))?;
            return Ok(sums);
        }
        let sums = |pattern: &Pattern, values: &[T]| {
            let mut sums = vec![0.0; pattern.width()];
            pattern
                .columns()
                .iter()
                .zip(values)
                .for_each(|(&column, value)| sums[column as usize] += value.modulus());
            sums
        };
        let mut vector =
            Vector::from_local(&structure.columns, &sums(&structure.local, &values.local))?;
        vector.add_values(
            structure.ghosts.iter().copied().zip(sums(&structure.halo, &values.halo)),
        )?;
        Ok(vector)
    }

    /// Compares the matrix with its transpose, of which it makes a copy. Stored zeros count as
    /// absent. Collective.
    pub fn symmetry(&self) -> Result<Symmetry> {
        let (rows, columns) = self.shape();
        if rows != columns {
            return Ok(Symmetry::General);
        }
        self.expect_square("a test of symmetry")?;
        let transpose = self.transpose()?;
        let equals = |map: fn(T) -> T| {
            let mirrored =
                transpose.triplets().map(|(row, column, value)| (row, column, map(value)));
            let is_stored = |entry: &(u64, u64, T)| !entry.2.is_zero();
            self.triplets().filter(is_stored).eq(mirrored.filter(is_stored))
        };
        let mut holds = [T::KIND.complex && equals(T::conj), equals(|value| value), equals(T::neg)]
            .map(u8::from);
        self.context().comm().all_reduce_in_place(&mut holds, ReduceOp::Min)?;
        Ok(match holds {
            [1, ..] => Symmetry::Hermitian,
            [_, 1, _] => Symmetry::Symmetric,
            [.., 1] => Symmetry::SkewSymmetric,
            _ => Symmetry::General,
        })
    }

    /// Whether many rows are far longer than the mean, as in a power-law graph. A mesh with a few
    /// constraints has too few of them. Collective.
    pub(crate) fn has_hubs(&self) -> Result<bool> {
        const LEAST_HUBS: u64 = 16;
        let structure = &*self.structure;
        let long = (10 * self.entries() / self.shape().0.max(1)).max(64) as usize;
        let in_strip =
            |rows: Range<usize>| rows.filter(|&row| structure.local.span(row).len() > long).count();
        let own = self
            .context()
            .install(|| parallel::map(sparse::strips(structure.local.height()), in_strip));
        let by_halo = structure.halo_rows.iter().enumerate().filter(|&(listed, &row)| {
            let own = structure.local.span(row as usize).len();
            own <= long && own + structure.halo.span(listed).len() > long
        });
        let hubs = Summary {
            sum: (own.iter().sum::<usize>() + by_halo.count()) as u64,
            ..Summary::default()
        };
        Ok(self.context().comm().summarize(hubs)?.sum >= LEAST_HUBS)
    }

    /// An error, the same on every rank, unless rows and columns are divided alike.
    pub(crate) fn expect_square(&self, purpose: &str) -> Result<()> {
        let (rows, columns) = self.shape();
        ensure!(
            rows == columns,
            InvalidInput,
            "{purpose} needs a square matrix, not {rows} x {columns}"
        );
        let alike = self.row_partition() == self.column_partition();
        ensure!(alike, InvalidInput, "{purpose} needs one partition for the rows and the columns");
        Ok(())
    }
}
