//! Which rank owns which rows.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use biloba_core::{Error, Result, ensure, error};

use crate::Context;

/// The rows `0..n`, divided among the ranks of a [`Context`]. Clones are cheap handles.
///
/// A rank may own any set of rows, or none, up to 2^32 - 1 of them. It numbers its own from 0 in
/// ascending order. Every rank stores one record for each run of rows with one owner.
///
/// Making one is collective. Asking about one is not.
#[derive(Clone)]
pub struct Partition(Arc<Shared>);

struct Shared {
    context: Context,
    /// Non-empty runs in ascending order. Adjacent runs have different owners.
    runs: Vec<Run>,
    /// This rank's runs.
    own: Vec<Run>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Run {
    start: u64,
    end: u64,
    owner: usize,
    /// The owner's number for row `start`.
    local: usize,
}

impl Partition {
    /// Consecutive rows in rank order, in shares that differ by at most one. Collective.
    pub fn uniform(context: &Context, rows: u64) -> Result<Self> {
        let ranks = context.comm().size() as u64;
        let start = |rank: u64| rank * (rows / ranks) + rank.min(rows % ranks);
        Self::from_ranges(
            context,
            (0..ranks).map(|rank| (start(rank)..start(rank + 1), rank as usize)),
        )
    }

    /// Consecutive rows in rank order, of which this rank owns `local_rows`. Collective.
    pub fn from_local_len(context: &Context, local_rows: usize) -> Result<Self> {
        let mut sizes = vec![0; context.comm().size()];
        context.comm().all_gather(&[local_rows as u64], &mut sizes)?;
        let mut end = 0u64;
        let ranges = sizes.into_iter().enumerate().map(|(rank, size)| {
            let start = end;
            end = end.saturating_add(size);
            (start..end, rank)
        });
        Self::from_ranges(context, ranges)
    }

    /// Row `i` belongs to rank `owners[i]`. Collective: every rank passes the whole list.
    pub fn from_owners(context: &Context, owners: &[usize]) -> Result<Self> {
        let mut end = 0;
        let runs = owners.chunk_by(usize::eq).map(|run| {
            end += run.len() as u64;
            (end - run.len() as u64..end, run[0])
        });
        Self::from_ranges(context, runs)
    }

    /// Ranges with their owners, in any order, that cover `0..n` once. Collective: every rank
    /// passes all of them.
    pub fn from_ranges(
        context: &Context,
        ranges: impl IntoIterator<Item = (Range<u64>, usize)>,
    ) -> Result<Self> {
        Self::build(context, ranges.into_iter().collect())
    }

    fn build(context: &Context, ranges: Vec<(Range<u64>, usize)>) -> Result<Self> {
        let comm = context.comm();
        let runs = comm.agree(runs(ranges, comm.size()))?;
        ensure!(comm.is_unanimous(&runs)?, InvalidInput, "the ranks describe different partitions");
        Ok(Self::of_runs(context, runs))
    }

    /// As [`from_ranges`](Self::from_ranges), where all ranks are known to pass the same. Not collective.
    pub(crate) fn agreed(
        context: &Context,
        ranges: impl IntoIterator<Item = (Range<u64>, usize)>,
    ) -> Result<Self> {
        Ok(Self::of_runs(context, runs(ranges.into_iter().collect(), context.comm().size())?))
    }

    fn of_runs(context: &Context, runs: Vec<Run>) -> Self {
        let own = runs.iter().filter(|run| run.owner == context.comm().rank()).copied().collect();
        Self(Arc::new(Shared { context: context.clone(), runs, own }))
    }

    /// The ranks among which the rows are divided.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The number of rows on all ranks.
    pub fn global_len(&self) -> u64 {
        self.0.runs.last().map_or(0, |run| run.end)
    }

    /// The number of rows on this rank.
    #[inline]
    pub fn local_len(&self) -> usize {
        self.0.own.last().map_or(0, |run| run.local + (run.end - run.start) as usize)
    }

    /// The rank that owns a row, if the row exists.
    #[inline]
    pub fn owner(&self, global: u64) -> Option<usize> {
        find(&self.0.runs, global).map(|run| run.owner)
    }

    /// This rank's number for a row, if it owns it.
    #[inline]
    pub fn to_local(&self, global: u64) -> Option<usize> {
        find(&self.0.own, global).map(|run| run.local + (global - run.start) as usize)
    }

    /// The row that this rank numbers `local`.
    ///
    /// # Panics
    /// Unless `local` is below [`local_len`](Self::local_len).
    #[inline]
    pub fn to_global(&self, local: usize) -> u64 {
        assert!(local < self.local_len(), "this rank has no row {local}");
        let run = self.0.own[self.0.own.partition_point(|run| run.local <= local) - 1];
        run.start + (local - run.local) as u64
    }

    /// This rank's rows, in its local order.
    pub fn owned(&self) -> impl Iterator<Item = u64> + '_ {
        self.0.own.iter().flat_map(|run| run.start..run.end)
    }

    /// Every run of rows with its owner, ascending.
    pub fn ranges(&self) -> impl Iterator<Item = (Range<u64>, usize)> + '_ {
        self.0.runs.iter().map(|run| (run.start..run.end, run.owner))
    }

    /// The number of rows on each rank.
    pub(crate) fn sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.context().comm().size()];
        self.0.runs.iter().for_each(|run| sizes[run.owner] += (run.end - run.start) as usize);
        sizes
    }

    /// How many of this rank's rows come before `row`, which another rank owns.
    pub(crate) fn owned_below(&self, row: u64) -> usize {
        let next = self.0.own.get(self.0.own.partition_point(|run| run.start < row));
        next.map_or(self.local_len(), |run| run.local)
    }

    /// The partition of nodes of `size` rows. A node goes to the owner of its first row.
    /// Not collective.
    pub(crate) fn of_nodes(&self, size: usize) -> Result<Self> {
        self.with_bounds(|row| row.div_ceil(size as u64))
    }

    /// The partition of rows, given this partition of nodes with `size` rows each. Not collective.
    pub(crate) fn of_unknowns(&self, size: usize) -> Result<Self> {
        self.with_bounds(|node| node * size as u64)
    }

    /// The partition of a subset of the rows, given as ascending local `rows` and renumbered in
    /// global order. Collective.
    pub(crate) fn of_members(&self, rows: &[u32]) -> Result<Self> {
        let (runs, comm) = (&self.0.runs, self.context().comm());
        let below = |local: usize| rows.partition_point(|&row| (row as usize) < local) as u64;
        let count = |run: &Run| match run.owner == comm.rank() {
            true => below(run.local + (run.end - run.start) as usize) - below(run.local),
            false => 0,
        };
        let (mut counts, mut end): (Vec<_>, _) = (runs.iter().map(count).collect(), 0);
        comm.all_reduce_in_place(&mut counts, crate::comm::ReduceOp::Sum)?;
        let range = |(run, count): (&Run, u64)| {
            end += count;
            (end - count..end, run.owner)
        };
        Self::agreed(self.context(), runs.iter().zip(counts).map(range))
    }

    fn with_bounds(&self, bound: impl Fn(u64) -> u64) -> Result<Self> {
        let ranges = self.ranges().map(|(run, owner)| (bound(run.start)..bound(run.end), owner));
        Self::agreed(self.context(), ranges)
    }

    /// The nodes of `size` rows of which this rank has a row, ascending.
    pub(crate) fn nodes_touched(&self, size: usize) -> Vec<u64> {
        let nodes = |run: &Run| run.start / size as u64..run.end.div_ceil(size as u64);
        let mut nodes: Vec<_> = self.0.own.iter().flat_map(nodes).collect();
        nodes.dedup();
        nodes
    }

    /// The error for an index that has no owner.
    pub(crate) fn out_of_range(&self, what: &str, index: u64) -> Error {
        error!(InvalidInput, "{what} {index} is out of range: there are {}", self.global_len())
    }

    pub(crate) fn expect_same_context(&self, other: &Self) -> Result<()> {
        let same = self.context().is_same(other.context());
        ensure!(same, InvalidInput, "the two partitions have different contexts");
        Ok(())
    }

    /// An error, the same on every rank, unless `other`, which is `what`, equals this partition.
    pub(crate) fn expect(&self, other: &Self, what: &str) -> Result<()> {
        let (wanted, found) = (self.global_len(), other.global_len());
        ensure!(
            wanted == found,
            InvalidInput,
            "{what} has {found} rows, where {wanted} are needed"
        );
        ensure!(
            self.context().is_same(other.context()),
            InvalidInput,
            "{what} belongs to another context"
        );
        ensure!(self == other, InvalidInput, "{what} is divided among the ranks in another way");
        Ok(())
    }
}

#[inline]
fn find(runs: &[Run], row: u64) -> Option<&Run> {
    let run = match runs {
        [only] => only,
        _ => runs.get(runs.partition_point(|run| run.end <= row))?,
    };
    (run.start..run.end).contains(&row).then_some(run)
}

fn runs(mut ranges: Vec<(Range<u64>, usize)>, ranks: usize) -> Result<Vec<Run>> {
    ranges.retain(|(range, _)| range.start != range.end);
    ranges.sort_by_key(|(range, _)| range.start);
    let mut sizes = vec![0u64; ranks];
    let mut runs: Vec<Run> = Vec::new();
    for (Range { start, end }, owner) in ranges {
        let covered = runs.last().map_or(0, |run| run.end);
        ensure!(start < end, InvalidInput, "the range {start}..{end} runs backwards");
        ensure!(start <= covered, InvalidInput, "rows {covered}..{start} have no owner");
        ensure!(start == covered, InvalidInput, "row {start} is in two ranges");
        ensure!(owner < ranks, InvalidInput, "row {start} is given to rank {owner} of {ranks}");
        let local = sizes[owner] as usize;
        sizes[owner] += end - start;
        let (size, limit) = (sizes[owner], u64::from(u32::MAX));
        ensure!(
            size <= limit,
            Limit,
            "rank {owner} would own {size} rows, past the limit of {limit}"
        );
        match runs.last_mut() {
            Some(last) if last.owner == owner => last.end = end,
            _ => runs.push(Run { start, end, owner, local }),
        }
    }
    Ok(runs)
}

impl PartialEq for Partition {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.context().is_same(other.context()) && self.0.runs == other.0.runs)
    }
}

impl Eq for Partition {}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.ranges()).finish()
    }
}
