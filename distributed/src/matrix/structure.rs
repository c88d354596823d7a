//! A matrix's pattern, split into local and halo blocks, and the plan of its halo exchange.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::OnceLock;

use biloba_core::{Pattern, Result, memory};
use bytemuck::Pod;
use rustc_hash::FxBuildHasher;

use crate::Partition;
use crate::comm::{Neighbors, ReduceOp, Summary};

/// All of a matrix that does not depend on its values.
pub(crate) struct Structure {
    pub(super) rows: Partition,
    pub(super) columns: Partition,
    pub(super) entries: u64,
    /// Those of the rank that has most.
    pub(super) most_entries: usize,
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
    /// For each row, how many of its local entries come before the diagonal, once that is asked.
    before_diagonal: OnceLock<Vec<u32>>,
}

/// One rank's rows, split.
pub(super) struct Split {
    pub local: Pattern,
    pub halo_rows: Vec<u32>,
    pub halo: Pattern,
    /// With their owners.
    pub ghosts: Vec<(usize, u64)>,
}

impl Split {
    /// `places` holds the owner and the column of each halo entry, ascending within each row.
    fn new(
        local: Pattern,
        halo_rows: Vec<u32>,
        halo_offsets: Vec<usize>,
        places: &[(usize, u64)],
    ) -> Result<Self> {
        let mut sorted = memory::collect(places.iter().copied().zip(0..places.len()))?;
        sorted.sort_unstable_by_key(|&(place, _)| place);
        let (mut ghosts, mut columns) = (Vec::new(), memory::zeros(places.len())?);
        for (place, at) in sorted {
            if ghosts.last() != Some(&place) {
                ghosts.push(place);
            }
            columns[at] = ghosts.len() as u32 - 1;
        }
        let halo = Pattern::new(ghosts.len(), halo_offsets, columns)?;
        Ok(Self { local, halo_rows, halo, ghosts })
    }
}

impl Structure {
    /// From sorted rows. Also returns where the halo's entries stood among them. Collective.
    pub(super) fn new(
        rows: &Partition,
        columns: &Partition,
        offsets: Vec<usize>,
        indices: Vec<u64>,
    ) -> Result<(Self, Vec<usize>)> {
        let comm = rows.context().comm();
        rows.expect_same_context(columns)?;
        let (split, halo_positions) = comm.agree_later(split(columns, offsets, indices))?;
        Ok((Self::connect(rows, columns, split)?, halo_positions))
    }

    /// Plans the halo exchange. Collective.
    pub(super) fn connect(rows: &Partition, columns: &Partition, split: Split) -> Result<Self> {
        let comm = rows.context().comm();
        let Split { local, halo_rows, halo, ghosts } = split;
        let entries = local.columns().len() + halo.columns().len();
        let mut wanted = vec![Vec::new(); comm.size()];
        ghosts.iter().for_each(|&(owner, column)| wanted[owner].push(column));
        let receives = Neighbors::segments(&wanted);
        let own = Summary { sum: entries as u64, maxima: [entries as f64; 4] };
        let (asked, all) = comm.exchange_sparse_with(wanted, own)?;
        let export = |&column| columns.to_local(column).expect("asked of its owner") as u32;
        Ok(Self {
            rows: rows.clone(),
            columns: columns.clone(),
            entries: all.sum,
            most_entries: all.maxima[0] as usize,
            local,
            halo_rows,
            halo,
            ghosts: ghosts.into_iter().map(|(_, column)| column).collect(),
            exports: asked.iter().flatten().map(export).collect(),
            neighbors: Neighbors::new(Neighbors::segments(&asked), receives),
            before_diagonal: OnceLock::new(),
        })
    }

    pub(crate) fn context(&self) -> &crate::Context {
        self.rows.context()
    }

    /// The ranks that own this one's ghosts, those that own most first.
    pub(crate) fn neighbors_by_volume(&self) -> Vec<usize> {
        self.neighbors.sources_by_volume()
    }

    /// The global columns of a local row that other ranks own.
    pub(crate) fn ghosts_of(&self, row: usize) -> impl Iterator<Item = u64> {
        self.halo.columns()[self.halo_span(row)].iter().map(|&ghost| self.ghosts[ghost as usize])
    }

    /// The positions of a local row's entries in the halo block.
    pub(super) fn halo_span(&self, row: usize) -> Range<usize> {
        // Only the unlisted rows can move a row from its own place, and in a scattered matrix, whose
        // list is longest, there are few of them.
        let (listed, unlisted) = (self.halo_rows.len(), self.local.height() - self.halo_rows.len());
        let first = row.saturating_sub(unlisted);
        let found = self.halo_rows[first..listed.min(row + 1)].binary_search(&(row as u32));
        found.map_or(0..0, |at| self.halo.span(first + at))
    }

    /// The number of entries on this rank.
    pub(super) fn len(&self) -> usize {
        self.local.columns().len() + self.halo.columns().len()
    }

    /// Those of the local block, and of the halo block.
    pub(crate) fn sizes(&self) -> [usize; 2] {
        [self.local.columns().len(), self.halo.columns().len()]
    }

    /// Whether both have the same partitions and stored entries. Collective.
    pub(crate) fn is_like(&self, other: &Self) -> Result<bool> {
        let mut same = [std::ptr::eq(self, other)
            || (&self.rows, &self.columns) == (&other.rows, &other.columns)
                && (&self.local, &self.halo) == (&other.local, &other.halo)
                && (&self.halo_rows, &self.ghosts) == (&other.halo_rows, &other.ghosts)];
        self.rows.context().comm().all_reduce_in_place(&mut same, ReduceOp::Min).map(|()| same[0])
    }

    /// A hash of this rank's pattern.
    pub(crate) fn fingerprint(&self) -> u64 {
        let blocks = [&self.local, &self.halo].map(|it| (it.width(), it.offsets(), it.columns()));
        FxBuildHasher.hash_one((blocks, &self.halo_rows, &self.ghosts))
    }

    /// The slot and the position of each entry of a local row. Slots number the local columns and
    /// then the ghosts. Positions number the local block's entries and then the halo block's.
    pub(crate) fn row(&self, row: usize) -> impl Iterator<Item = (usize, usize)> + '_ {
        let (local, halo) = (self.local.columns(), self.halo.columns());
        let ghost = |at: usize| (self.local.width() + halo[at] as usize, local.len() + at);
        self.local
            .span(row)
            .map(|at| (local[at] as usize, at))
            .chain(self.halo_span(row).map(ghost))
    }

    /// The global column of a slot.
    #[inline]
    pub(crate) fn column(&self, slot: usize) -> u64 {
        match slot.checked_sub(self.local.width()) {
            Some(ghost) => self.ghosts[ghost],
            None => self.columns.to_global(slot),
        }
    }

    /// The position of the entry in a local row and a global column, if it is stored.
    #[inline]
    pub(crate) fn find(&self, row: usize, column: u64) -> Option<usize> {
        if let Some(column) = self.columns.to_local(column) {
            return self.local.find(row, column);
        }
        let (span, key) = (self.halo_span(row), |column| (self.columns.owner(column), column));
        let ghosts = &self.halo.columns()[span.clone()];
        let found = ghosts.binary_search_by_key(&key(column), |&at| key(self.ghosts[at as usize]));
        Some(self.local.columns().len() + span.start + found.ok()?)
    }

    /// What gives the position of the entry `(i, i)` of a local row, if it is stored.
    pub(super) fn diagonal(&self) -> impl Fn(usize) -> Option<usize> + Sync + '_ {
        const ELSEWHERE: u32 = u32::MAX;
        let starts = self.local.offsets();
        let before = self.before_diagonal.get_or_init(|| {
            let mut before = vec![0; self.local.height()];
            self.context().cpu().fill(&mut before, 1, |rows, before| {
                for (row, before) in rows.zip(before) {
                    // Each search would otherwise wait for its row.
                    memory::prefetch(
                        self.local.columns(),
                        starts[(row + 8).min(starts.len() - 1)] + self.local.span(row).len() / 2,
                    );
                    let found = self
                        .columns
                        .to_local(self.rows.to_global(row))
                        .and_then(|own| self.local.find(row, own));
                    *before = found.map_or(ELSEWHERE, |at| (at - starts[row]) as u32);
                }
            });
            before
        });
        move |row| match before[row] {
            ELSEWHERE => self.find(row, self.rows.to_global(row)),
            before => Some(starts[row] + before as usize),
        }
    }

    /// Extends a value for each local column to one for each slot. Collective.
    pub(crate) fn with_ghosts<V: Pod>(&self, mut own: Vec<V>) -> Result<Vec<V>> {
        own.extend(self.at_ghosts(|column| own[column])?);
        Ok(own)
    }

    /// What their owners' `value` gives for the local numbers of the ghost columns. Collective.
    pub(crate) fn at_ghosts<V: Pod>(&self, value: impl Fn(usize) -> V) -> Result<Vec<V>> {
        let outgoing: Vec<_> = self.exports.iter().map(|&column| value(column as usize)).collect();
        self.neighbors.swap(self.rows.context().comm(), &outgoing)
    }

    /// Names the entry at a position.
    pub(crate) fn place_of(&self, at: usize) -> String {
        let in_halo = at.checked_sub(self.local.columns().len());
        in_halo.map_or_else(|| self.local_place(at), |at| self.halo_place(at))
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

    pub(super) fn place(&self, local_row: usize, column: u64) -> String {
        format!("row {}, column {column} (counting from 0)", self.rows.to_global(local_row))
    }
}

fn row_of(pattern: &Pattern, at: usize) -> usize {
    pattern.offsets().partition_point(|&start| start <= at) - 1
}

fn split(
    columns: &Partition,
    mut offsets: Vec<usize>,
    indices: Vec<u64>,
) -> Result<(Split, Vec<usize>)> {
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
                    memory::reserve(&mut remote, 1)?;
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

    let (places, positions): (Vec<_>, _) =
        remote.into_iter().map(|(owner, column, at)| ((owner, column), at)).unzip();
    let local = Pattern::new(columns.local_len(), offsets, local)?;
    Ok((Split::new(local, halo_rows, halo_offsets, &places)?, positions))
}
