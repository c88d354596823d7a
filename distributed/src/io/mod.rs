//! Files: Matrix Market, PETSc's, numpy's and scipy's, Harwell-Boeing, and columns of text.
//!
//! A file is read by its content, and written by its extension. Every call that touches a file is
//! collective, and fails alike on all ranks. `docs/files.md` describes the formats and the limits.
//!
//! ```no_run
//! # use biloba_distributed::{Context, io};
//! let ctx = Context::local()?;
//! let a = io::read_matrix::<f64>(&ctx, "a.mtx.gz")?;
//! let b = io::read_vector::<f64>(a.row_partition(), "b.mtx")?;
//!
//! let mut system = io::Writer::create(&ctx, "system.petsc")?;
//! system.matrix(&a)?;
//! system.vector(&b)?;
//! system.finish()?;
//! # Ok::<(), biloba_core::Error>(())
//! ```

mod archive;
mod contents;
mod foreign;
mod identity;
mod input;
mod market;
mod options;
mod output;
mod petsc;
mod raw;
mod reader;
mod scatter;
mod stream;
mod triangle;
mod whole;
mod writer;

use std::path::Path;

use biloba_core::{Result, Scalar};

pub use identity::is_same_file;
pub use options::{PetscScalar, ReadOptions};
pub use raw::RawWriter;
pub use reader::Reader;
pub use writer::{Format, Writer};

use crate::{Context, Matrix, Partition, Vector};

/// Reads the matrix in a file, with its rows and columns split evenly over the ranks. Collective.
pub fn read_matrix<T: Scalar>(context: &Context, path: impl AsRef<Path>) -> Result<Matrix<T>> {
    Reader::open(context, path)?.matrix()
}

/// Reads the first vector in a file, of one or more columns, onto `partition`. Collective.
pub fn read_vector<T: Scalar>(partition: &Partition, path: impl AsRef<Path>) -> Result<Vector<T>> {
    Reader::open(partition.context(), path)?.vector(partition, 0)
}

/// Writes a matrix, whole or not at all, in the [`Format`] that `path` names. Collective.
pub fn write_matrix<T: Scalar>(matrix: &Matrix<T>, path: impl AsRef<Path>) -> Result<()> {
    let mut writer = Writer::create(matrix.row_partition().context(), path)?;
    writer.matrix(matrix)?;
    writer.finish()
}

/// Writes a vector, whole or not at all, in the [`Format`] that `path` names. Collective.
pub fn write_vector<T: Scalar>(vector: &Vector<T>, path: impl AsRef<Path>) -> Result<()> {
    let mut writer = Writer::create(vector.partition().context(), path)?;
    writer.vector(vector)?;
    writer.finish()
}
