//! A matrix from rows that set-up work has made, with no copy of them.

use std::sync::Arc;

use biloba_core::sparse::Csr;
use biloba_core::{Pattern, Result, Scalar};

use crate::matrix::structure::{Split, Structure};
use crate::{Matrix, Partition};

impl<T: Scalar> Matrix<T> {
    /// Columns are numbered from the rank's own on to `ghosts`, not all of which need be in use.
    /// A row has its own columns first, ascending, and no column twice. Collective.
    pub(crate) fn from_csr(
        rows: &Partition,
        columns: &Partition,
        csr: Csr<T>,
        ghosts: &[u64],
    ) -> Result<Self> {
        let (split, local, halo) = rows.context().comm().agree(split(columns, csr, ghosts))?;
        Ok(Self::from_parts(Arc::new(Structure::connect(rows, columns, split)?), local, halo))
    }

    /// The same, for rows that are known to have this `structure`. Collective.
    pub(super) fn from_csr_on(
        structure: &Arc<Structure>,
        csr: Csr<T>,
        ghosts: &[u64],
    ) -> Result<Self> {
        let comm = structure.rows.context().comm();
        let (_, local, halo) = comm.agree(split(&structure.columns, csr, ghosts))?;
        Ok(Self::from_parts(structure.clone(), local, halo))
    }
}

fn split<T: Scalar>(
    partition: &Partition,
    Csr { mut offsets, mut columns, mut values }: Csr<T>,
    ghosts: &[u64],
) -> Result<(Split, Vec<T>, Vec<T>)> {
    let own = partition.local_len();
    let (mut halo_rows, mut halo_offsets) = (Vec::new(), vec![0]);
    let mut remote = Vec::new();
    // Entries from `unmoved` to `start` are still to be moved down, over `remote.len()` places.
    let (mut start, mut unmoved) = (0, 0);
    for (row, end) in offsets.iter_mut().skip(1).enumerate() {
        let span = std::mem::replace(&mut start, *end)..*end;
        if columns[span.clone()].last().is_some_and(|&last| last as usize >= own) {
            let cut = span.start
                + columns[span.clone()].partition_point(|&column| (column as usize) < own);
            let first = remote.len();
            remote.extend((cut..span.end).map(|at| {
                let ghost = ghosts[columns[at] as usize - own];
                ((partition.owner(ghost).expect("a column of the matrix"), ghost), values[at])
            }));
            remote[first..].sort_unstable_by_key(|&(ghost, _)| ghost);
            columns.copy_within(unmoved..cut, unmoved - first);
            values.copy_within(unmoved..cut, unmoved - first);
            unmoved = span.end;
            halo_rows.push(row as u32);
            halo_offsets.push(remote.len());
        }
        *end -= remote.len();
    }
    if !remote.is_empty() {
        columns.copy_within(unmoved.., unmoved - remote.len());
        values.copy_within(unmoved.., unmoved - remote.len());
    }
    columns.truncate(columns.len() - remote.len());
    values.truncate(columns.len());
    columns.shrink_to_fit();
    values.shrink_to_fit();

    let (places, halo_values): (Vec<_>, _) = remote.into_iter().unzip();
    let local = Pattern::new(own, offsets, columns)?;
    Ok((Split::new(local, halo_rows, halo_offsets, &places)?, values, halo_values))
}
