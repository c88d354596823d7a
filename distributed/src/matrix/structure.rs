//! A matrix's pattern, split into local and halo blocks, and the plan of its halo exchange.

use std::ops::Range;

use biloba_core::{Pattern, Result, ensure, memory};

use crate::Partition;
use crate::comm::{Neighbors, ReduceOp};

/// All of a matrix that does not depend on its values.
pub(super) struct Structure {
    pub(super) rows: Partition,
    pub(super) columns: Partition,
    pub(super) entries: u64,
    /// The entries in this rank's columns, in its local numbers.
    pub(super) local: Pattern,
    /// The local rows that have other entries too.
    pub(super) halo_rows: Vec<u32>,
    /// Those entries, by position in `halo_rows` and in `ghosts`.
    pub(super) halo: Pattern,
    /// The halo's global columns, in the order in which their values arrive.
    pub(super) ghosts: Vec<u64>,
    /// The local columns that other ranks need, in the order in which they are sent.
    pub(super) exports: Vec<u32>,
    pub(super) neighbors: Neighbors,
}

/// One rank's rows, split.
struct Split {
    local: Pattern,
    halo_rows: Vec<u32>,
    halo: Pattern,
    /// With their owners.
    ghosts: Vec<(usize, u64)>,
    halo_positions: Vec<usize>,
}

impl Structure {
    /// From sorted rows. Also returns where the halo's entries stood among them. Collective.
    pub(super) fn new(
        rows: &Partition,
        columns: &Partition,
        offsets: Vec<usize>,
        indices: Vec<u64>,
    ) -> Result<(Self, Vec<usize>)> {
        let (context, comm) = (rows.context(), rows.context().comm());
        ensure!(
            context.is_same(columns.context()),
            InvalidInput,
            "the two partitions have different contexts"
        );
        let mut entries = [indices.len() as u64];
        comm.all_reduce_in_place(&mut entries, ReduceOp::Sum)?;
        let Split { local, halo_rows, halo, ghosts, halo_positions } =
            comm.agree(split(columns, offsets, indices))?;

        let mut wanted = vec![Vec::new(); comm.size()];
        ghosts.iter().for_each(|&(owner, column)| wanted[owner].push(column));
        let receives = segments(&wanted);
        let asked = context.route(wanted)?;
        let export = |&column| columns.to_local(column).expect("asked of its owner") as u32;
        let structure = Self {
            rows: rows.clone(),
            columns: columns.clone(),
            entries: entries[0],
            local,
            halo_rows,
            halo,
            ghosts: ghosts.into_iter().map(|(_, column)| column).collect(),
            exports: asked.iter().flatten().map(export).collect(),
            neighbors: Neighbors::new(segments(&asked), receives),
        };
        Ok((structure, halo_positions))
    }

    /// The positions of a local row's entries in the halo block.
    pub(super) fn halo_span(&self, row: usize) -> Range<usize> {
        self.halo_rows.binary_search(&(row as u32)).map_or(0..0, |listed| self.halo.span(listed))
    }

    /// Names an entry of the local block.
    pub(super) fn local_place(&self, at: usize) -> String {
        let column = self.columns.to_global(self.local.columns()[at] as usize);
        self.place(row_of(&self.local, at), column)
    }

    /// Names an entry of the halo block.
    pub(super) fn halo_place(&self, at: usize) -> String {
        let row = self.halo_rows[row_of(&self.halo, at)];
        self.place(row as usize, self.ghosts[self.halo.columns()[at] as usize])
    }

    fn place(&self, local_row: usize, column: u64) -> String {
        format!("row {}, column {column} (counting from 0)", self.rows.to_global(local_row))
    }
}

fn row_of(pattern: &Pattern, at: usize) -> usize {
    pattern.offsets().partition_point(|&start| start <= at) - 1
}

/// The ranks that have a list, and its length.
fn segments(lists: &[Vec<u64>]) -> Vec<(usize, usize)> {
    lists.iter().map(Vec::len).enumerate().filter(|&(_, len)| len > 0).collect()
}

fn split(columns: &Partition, mut offsets: Vec<usize>, indices: Vec<u64>) -> Result<Split> {
    let mut local = memory::with_capacity(indices.len())?;
    let (mut halo_rows, mut halo_offsets) = (Vec::new(), vec![0]);
    // Each halo entry's owner, column and position.
    let mut remote: Vec<(usize, u64, usize)> = Vec::new();
    let mut start = 0;
    for (row, end) in offsets.iter_mut().skip(1).enumerate() {
        let first_remote = remote.len();
        for (at, &column) in (start..).zip(&indices[start..*end]) {
            match columns.to_local(column) {
                Some(column) => local.push(column as u32),
                None => {
                    let owner = columns
                        .owner(column)
                        .ok_or_else(|| columns.out_of_range("column", column))?;
                    remote.push((owner, column, at));
                }
            }
        }
        if remote.len() > first_remote {
            remote[first_remote..].sort_unstable();
            halo_rows.push(row as u32);
            halo_offsets.push(remote.len());
        }
        start = std::mem::replace(end, local.len());
    }
    drop(indices);

    let mut ghosts: Vec<_> = remote.iter().map(|&(owner, column, _)| (owner, column)).collect();
    ghosts.sort_unstable();
    ghosts.dedup();
    let ghost =
        |&(owner, column, _): &_| ghosts.partition_point(|&ghost| ghost < (owner, column)) as u32;
    Ok(Split {
        local: Pattern::new(columns.local_len(), offsets, local)?,
        halo_rows,
        halo: Pattern::new(ghosts.len(), halo_offsets, remote.iter().map(ghost).collect())?,
        halo_positions: remote.into_iter().map(|(.., at)| at).collect(),
        ghosts,
    })
}
