//! Conversions to and from nalgebra-sparse.

use biloba_core::{Result, Scalar, ensure, error};
use nalgebra_sparse::CsrMatrix;

use super::Matrix;
use crate::assembly::{Entry, route};
use crate::{Partition, Rows};

impl<T: Scalar> Matrix<T> {
    /// Takes this rank's rows of a whole matrix, which every rank passes. Collective.
    pub fn from_nalgebra(
        rows: &Partition,
        columns: &Partition,
        whole: &CsrMatrix<T>,
    ) -> Result<Self> {
        let take = || {
            let given = (whole.nrows() as u64, whole.ncols() as u64);
            let wanted = (rows.global_len(), columns.global_len());
            ensure!(
                given == wanted,
                InvalidInput,
                "the matrix's shape is {given:?}, but the partitions' is {wanted:?}"
            );
            let mut local = Rows::default();
            for row in rows.owned().map(|row| whole.row(row as usize)) {
                local.push(
                    row.col_indices()
                        .iter()
                        .zip(row.values())
                        .map(|(&column, &value)| (column as u64, value)),
                );
            }
            Ok(local)
        };
        Self::from_rows(rows, columns, rows.context().comm().agree(take())?)
    }

    /// The whole matrix on rank `root`, which needs memory for all of it. Collective.
    pub fn gather(&self, root: usize) -> Result<Option<CsrMatrix<T>>> {
        let (comm, (rows, columns)) = (self.context().comm(), self.shape());
        ensure!(root < comm.size(), InvalidInput, "there is no rank {root} among {}", comm.size());
        let all_on_root = Partition::from_ranges(self.context(), [(0..rows, root)])?;
        let entries = self.triplets().map(|(row, column, value)| Entry { row, column, value });
        let mut entries = route(&all_on_root, entries.collect())?.concat();
        entries.sort_by_key(|entry| entry.row);
        let whole = (comm.rank() == root).then(|| {
            let offsets =
                (0..=rows).map(|row| entries.partition_point(|entry| entry.row < row)).collect();
            let (indices, values) =
                entries.iter().map(|entry| (entry.column as usize, entry.value)).unzip();
            CsrMatrix::try_from_csr_data(rows as usize, columns as usize, offsets, indices, values)
                .map_err(|cause| error!(Limit, "cannot gather the matrix: {cause}"))
        });
        comm.agree(whole.transpose())
    }
}
