//! Writing matrices and vectors in the format that a file's name asks for.

use std::path::{Path, PathBuf};

use biloba_core::{C64, Result, Scalar, ensure, error};

use super::market;
use super::petsc::write::Encoding;
use super::stream::{RowSource, Stream};
use super::whole::npy_header;
use crate::{Context, Matrix, Partition, Vector};

/// A format to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Matrix Market text: `.mtx` or `.mm`.
    MatrixMarket,
    /// Matrix Market text under gzip: `.mtx.gz`, or any other `.gz`.
    MatrixMarketGzip,
    /// PETSc binary: `.petsc`.
    Petsc,
    /// numpy's array, for a vector: `.npy`.
    Numpy,
}

impl Format {
    /// The format that the extension of `path` names, in any letter case, if there is one.
    pub fn of(path: impl AsRef<Path>) -> Option<Self> {
        match path.as_ref().extension()?.to_ascii_lowercase().to_str()? {
            "mtx" | "mm" => Some(Self::MatrixMarket),
            "gz" => Some(Self::MatrixMarketGzip),
            "petsc" => Some(Self::Petsc),
            "npy" => Some(Self::Numpy),
            _ => None,
        }
    }
}

/// A file in the making, which appears under its name only on [`finish`](Self::finish).
///
/// A Matrix Market file holds one matrix or vector. In a PETSc file, vectors may follow it.
/// Values are written as f64 or complex f64, and read back exactly. Rank 0 alone opens the file.
#[derive(Debug)]
#[must_use = "nothing is written until `finish`"]
pub struct Writer {
    path: PathBuf,
    format: Format,
    /// Gone once a write has failed, so that half an object is never committed.
    stream: Option<Stream>,
    /// That of the first object, once there is one.
    encoding: Option<Encoding>,
}

impl Writer {
    /// Starts a file in the [`Format`] that `path` names, or says why it cannot be. Collective.
    pub fn create(context: &Context, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let format = Format::of(&path).unwrap_or(Format::MatrixMarket);
        let gzip = format == Format::MatrixMarketGzip;
        let is_binary =
            matches!(Format::of(path.with_extension("")), Some(Format::Petsc | Format::Numpy));
        let stream = if gzip && is_binary {
            Err(error!(
                InvalidInput,
                "PETSc and numpy files are not compressed: use .petsc, .npy or .mtx.gz"
            ))
        } else if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("npz")) {
            Err(error!(
                InvalidInput,
                ".npz is not written: use .npy for a vector, and .mtx for a matrix"
            ))
        } else {
            Stream::create(context, &path, gzip)
        };
        let stream = Some(stream.map_err(|error| error.at(path.display()))?);
        Ok(Self { path, format, stream, encoding: None })
    }

    /// Writes a matrix, which must come first. Collective.
    pub fn matrix<T: Scalar>(&mut self, matrix: &Matrix<T>) -> Result<()> {
        let rows = RowSource {
            partition: matrix.row_partition(),
            columns: matrix.shape().1,
            entries: matrix.entries(),
            row: &|local, visit| {
                matrix.row(local).for_each(|(column, value)| visit(column, value.to_c64()));
            },
        };
        self.sparse(&rows, T::KIND.complex)
    }

    /// Writes a vector. A real one that follows complex values becomes complex. Collective.
    pub fn vector<T: Scalar>(&mut self, vector: &Vector<T>) -> Result<()> {
        let partition = vector.partition();
        let values = partition.context().comm().agree(vector.to_local_vec())?;
        self.dense(partition, vector.columns(), T::KIND.complex, &|at| values[at].to_c64())
    }

    /// Puts the file in place of whatever had its name. Collective.
    pub fn finish(mut self) -> Result<()> {
        let committed = self.take_stream().and_then(|stream| {
            ensure!(self.encoding.is_some(), InvalidInput, "no matrix or vector was written");
            stream.commit()
        });
        committed.map_err(|error| error.at(self.path.display()))
    }

    fn sparse(&mut self, rows: &RowSource, complex: bool) -> Result<()> {
        let format = self.format;
        self.object(rows, complex, false, &|stream, encoding| match format {
            Format::Petsc => encoding.sparse(stream, rows),
            Format::Numpy => Err(error!(
                InvalidInput,
                ".npy holds a dense array: write a matrix to .mtx or .petsc"
            )),
            _ => market::write::matrix(stream, rows, complex),
        })
    }

    /// `value` takes a place in this rank's values, which go column after column.
    fn dense(
        &mut self,
        partition: &Partition,
        columns: usize,
        complex: bool,
        value: &dyn Fn(usize) -> C64,
    ) -> Result<()> {
        let value = |local, column| value(column * partition.local_len() + local);
        let rows = RowSource {
            partition,
            columns: columns as u64,
            entries: partition.global_len() * columns as u64,
            row: &|local, visit| (0..columns).for_each(|j| visit(j as u64, value(local, j))),
        };
        let format = self.format;
        self.object(&rows, complex, columns == 1, &|stream, encoding| {
            if format == Format::Petsc {
                return encoding.dense(stream, &rows);
            }
            let shape = (partition.global_len(), rows.columns);
            if format == Format::Numpy {
                stream.bytes(&npy_header(shape, complex))?;
                return stream.entries(&rows, &|entry, bytes| {
                    let parts = [entry.value.re, entry.value.im];
                    parts[..=complex.into()].iter().for_each(|it| bytes.extend(it.to_le_bytes()));
                });
            }
            stream.bytes(market::write::array_header(shape, complex).as_bytes())?;
            (0..columns).try_for_each(|j| {
                let column = RowSource { row: &|local, visit| visit(0, value(local, j)), ..rows };
                stream.entries(&column, &|entry, text| {
                    market::write::end_line_with(entry.value, complex, text);
                })
            })
        })
    }

    fn object(
        &mut self,
        rows: &RowSource,
        complex: bool,
        may_follow: bool,
        write: &dyn Fn(&mut Stream, Encoding) -> Result<()>,
    ) -> Result<()> {
        let needed = Encoding::of(rows, complex);
        let written = self.take_stream().and_then(|mut stream| {
            ensure!(
                self.encoding.is_none() || (self.format == Format::Petsc && may_follow),
                InvalidInput,
                "only vectors of one column can follow the first object, and only in a PETSc file"
            );
            let encoding = *self.encoding.get_or_insert(needed);
            encoding.admit(needed)?;
            write(&mut stream, encoding)?;
            Ok(stream)
        });
        self.stream = Some(written.map_err(|error| error.at(self.path.display()))?);
        Ok(())
    }

    fn take_stream(&mut self) -> Result<Stream> {
        self.stream.take().ok_or_else(|| error!(InvalidInput, "an earlier write failed"))
    }
}
