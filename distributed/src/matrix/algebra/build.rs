//! A matrix from rows that set-up work has made, with no copy of them.

use std::sync::Arc;

use biloba_core::sparse::Csr;
use biloba_core::{Pattern, Result, Scalar, ensure};

use crate::matrix::structure::{Split, Structure};
use crate::{Matrix, Partition};

impl<T: Scalar> Matrix<T> {
    /// Columns are numbered from the rank's own on to `ghosts`, not all of which need be in use.
    /// A row has its own columns first, ascending, and no column twice. Collective.
    pub(crate) fn from_slots(
        rows: &Partition,
        columns: &Partition,
        csr: Csr<T>,
        ghosts: &[u64],
    ) -> Result<Self> {
        let (split, local, halo) =
            rows.context().comm().agree_later(split(columns, csr, ghosts))?;
        Ok(Self::from_parts(Arc::new(Structure::connect(rows, columns, split)?), local, halo))
    }

    /// The same on the pattern of `self`, and with its hints. It is an error if they have another.
    /// Collective.
    pub(in crate::matrix) fn with_slots(&self, csr: Csr<T>, ghosts: &[u64]) -> Result<Self> {
        let structure = &self.structure;
        let values = split(&structure.columns, csr, ghosts).and_then(|(split, local, halo)| {
            let same = (&split.local, &split.halo) == (&structure.local, &structure.halo)
                && split.halo_rows == structure.halo_rows
                && split.ghosts.iter().map(|(_, ghost)| ghost).eq(&structure.ghosts);
            ensure!(same, InvalidInput, "the arrays have other entries than the matrix");
            Ok((local, halo))
        });
        let (local, halo) = self.context().comm().agree_later(values)?;
        Ok(Self { hints: self.hints.clone(), ..Self::from_parts(structure.clone(), local, halo) })
    }

    /// The same, for rows that are known to have this `structure`. Collective.
    pub(super) fn from_slots_on(
        structure: &Arc<Structure>,
        csr: Csr<T>,
        ghosts: &[u64],
    ) -> Result<Self> {
        let comm = structure.rows.context().comm();
        let (_, local, halo) = comm.agree_later(split(&structure.columns, csr, ghosts))?;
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
    let (mut remote_columns, mut remote) = (Vec::new(), Vec::new());
    let (ghosts, numbers) = in_use(partition, &columns, ghosts);
    let mut of_row = Vec::new();
    // Entries from `unmoved` to `start` are still to be moved down, over `remote.len()` places.
    let (mut start, mut unmoved) = (0, 0);
    let rows_to_split = if ghosts.is_empty() { 0 } else { usize::MAX };
    for (row, end) in offsets.iter_mut().skip(1).enumerate().take(rows_to_split) {
        let span = std::mem::replace(&mut start, *end)..*end;
        if columns[span.clone()].last().is_some_and(|&last| last as usize >= own) {
            let cut = span.start
                + columns[span.clone()].partition_point(|&column| (column as usize) < own);
            let first = remote.len();
            of_row.extend(
                (cut..span.end).map(|at| (numbers[columns[at] as usize - own], values[at])),
            );
            of_row.sort_unstable_by_key(|&(ghost, _)| ghost);
            remote_columns.extend(of_row.iter().map(|&(ghost, _)| ghost));
            remote.extend(of_row.drain(..).map(|(_, value)| value));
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

    let local = partition.context().install(|| Pattern::new_in_strips(own, offsets, columns))?;
    let halo = Pattern::new(ghosts.len(), halo_offsets, remote_columns)?;
    Ok((Split { local, halo_rows, halo, ghosts }, values, remote))
}

/// The ghosts that `columns` name, by owner and then by column, and the place of each ghost in that.
fn in_use(partition: &Partition, columns: &[u32], ghosts: &[u64]) -> (Vec<(usize, u64)>, Vec<u32>) {
    let (own, mut numbers) = (partition.local_len(), vec![0; ghosts.len()]);
    if !ghosts.is_empty() {
        let named = columns.iter().filter_map(|&column| (column as usize).checked_sub(own));
        named.for_each(|ghost| numbers[ghost] = 1);
    }
    let place =
        |at: usize| (partition.owner(ghosts[at]).expect("a column of the matrix"), ghosts[at]);
    let mut used: Vec<_> = (0..ghosts.len()).filter(|&at| numbers[at] == 1).collect();
    used.sort_by_cached_key(|&at| place(at));
    used.iter().zip(0..).for_each(|(&at, number)| numbers[at] = number);
    (used.into_iter().map(place).collect(), numbers)
}
