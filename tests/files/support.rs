//! A folder that all ranks share, and comparisons with plain dense matrices.

use std::io::Write;
use std::path::PathBuf;

use biloba::comm::Communicator;
use biloba::{C64, Context, Error, Matrix, Partition, Result, Scalar, Vector, io};
use flate2::Compression;
use flate2::write::GzEncoder;
use nalgebra::DMatrix;
use tempfile::TempDir;

pub struct Folder {
    pub ctx: Context,
    pub path: PathBuf,
    _owner: Option<TempDir>,
}

impl Folder {
    pub fn new(comm: &Communicator) -> Self {
        let owner = (comm.rank() == 0).then(|| TempDir::new().unwrap());
        let name = owner.as_ref().map_or("", |folder| folder.path().to_str().unwrap());
        let name = String::from_utf8(comm.broadcast_vec(name.into(), 0).unwrap()).unwrap();
        // Three threads cut even a small file into several pieces on each rank.
        let ctx = Context::builder().threads(3).build(comm).unwrap();
        Self { ctx, path: name.into(), _owner: owner }
    }

    /// Runs `action` on rank 0 while the others wait.
    pub fn on_first(&self, action: impl FnOnce()) {
        self.ctx.comm().barrier().unwrap();
        if self.ctx.comm().rank() == 0 {
            action();
        }
        self.ctx.comm().barrier().unwrap();
    }

    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        self.on_first(|| std::fs::write(&path, contents).unwrap());
        path
    }

    pub fn read<T: Scalar>(&self, contents: impl AsRef<[u8]>) -> Result<Matrix<T>> {
        io::read_matrix(&self.ctx, self.file("input", contents))
    }

    /// Checks that the file is refused, with its name and then `message`.
    #[track_caller]
    pub fn assert_refused(&self, contents: impl AsRef<[u8]>, message: &str) {
        let error = failure(self.read::<C64>(contents)).to_string();
        let expected = format!("{}: {message}", self.path.join("input").display());
        assert!(error.starts_with(&expected), "expected {message:?}, got {error:?}");
    }

    pub fn uniform(&self, len: usize) -> Partition {
        Partition::uniform(&self.ctx, len as u64).unwrap()
    }

    /// Rows dealt out in turn, from the last rank down.
    pub fn cyclic(&self, len: usize) -> Partition {
        let ranks = self.ctx.comm().size();
        let owners: Vec<_> = (0..len).map(|row| ranks - 1 - row % ranks).collect();
        Partition::from_owners(&self.ctx, &owners).unwrap()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.ctx.comm().barrier().unwrap();
        }
    }
}

#[track_caller]
pub fn failure<T>(result: Result<T>) -> Error {
    result.err().expect("the call should fail")
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, cause: &str) {
    let error = failure(result).to_string();
    assert!(error.contains(cause), "expected {cause:?}, got {error:?}");
}

pub fn gzip(contents: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(contents.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// A real matrix from its rows.
pub fn dense<const N: usize>(rows: &[[f64; N]]) -> DMatrix<C64> {
    DMatrix::from_fn(rows.len(), N, |i, j| rows[i][j].into())
}

/// Whether this rank's rows are those of `expected`.
pub fn same_matrix<T: Scalar>(matrix: &Matrix<T>, expected: &DMatrix<C64>) -> bool {
    matrix.shape() == (expected.nrows() as u64, expected.ncols() as u64)
        && matrix.row_partition().owned().enumerate().all(|(local, i)| {
            let mut row = vec![C64::ZERO; expected.ncols()];
            matrix.row(local).for_each(|(j, value)| row[j as usize] = value.to_c64());
            row.iter().eq(&expected.row(i as usize))
        })
}

/// This rank's rows of `values`, column after column.
pub fn own_part(partition: &Partition, values: &DMatrix<C64>) -> Vec<C64> {
    let column = |j| partition.owned().map(move |i| values[(i as usize, j)]);
    (0..values.ncols()).flat_map(column).collect()
}

pub fn same_vector<T: Scalar>(vector: &Vector<T>, expected: &DMatrix<C64>) -> bool {
    let values = vector.to_local_vec().unwrap().into_iter().map(T::to_c64);
    vector.columns() == expected.ncols() && values.eq(own_part(vector.partition(), expected))
}
