//! Adds the values of elements at positions that were found beforehand.
//!
//! Positions number a rank's local block, then its halo block, and then what it sends to the owners
//! of other rows. Each thread owns a part of all three, and goes through the elements that touch its
//! parts. So no two threads write to one place, and every sum runs in the order of the elements.

use std::ops::Range;

use biloba_core::Summation;
use biloba_core::memory::{self, Buffer, cast, cast_mut};
use biloba_core::{BinnedSum, Result, Scalar, ensure, parallel};
use bytemuck::Pod;

use crate::comm::Neighbors;
use crate::{Context, Partition, narrow};

/// Fewer values than this do not repay waking a thread.
const LEAST_VALUES_PER_THREAD: usize = 1 << 14;

/// The position of a value for another rank's row, until its place in a message is known.
const FOREIGN: u32 = u32::MAX;

/// Where the values come from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a, T> {
    /// Those of all elements, end to end.
    Values(&'a [T]),
    /// A callback that adds one element's values into a zeroed buffer.
    Elements(&'a (dyn Fn(usize, &mut [T]) + Sync)),
}

/// The offset of each element's values, followed by the total count.
pub(super) enum Starts {
    Even { elements: usize, size: usize },
    Listed(Vec<usize>),
}

impl Starts {
    pub fn of(sizes: impl ExactSizeIterator<Item = usize> + Clone) -> Result<Self> {
        let (elements, size) = (sizes.len(), sizes.clone().next().unwrap_or(0));
        if sizes.clone().all(|other| other == size) {
            return Ok(Self::Even { elements, size });
        }
        let mut starts = memory::with_capacity(elements + 1)?;
        starts.push(0);
        sizes.for_each(|size| starts.push(starts[starts.len() - 1] + size));
        Ok(Self::Listed(starts))
    }

    pub fn elements(&self) -> usize {
        match self {
            Self::Even { elements, .. } => *elements,
            Self::Listed(starts) => starts.len() - 1,
        }
    }

    /// The values of these elements.
    #[inline]
    pub fn span(&self, elements: Range<usize>) -> Range<usize> {
        match self {
            Self::Even { size, .. } => elements.start * size..elements.end * size,
            Self::Listed(starts) => starts[elements.start]..starts[elements.end],
        }
    }
}

pub(super) struct Scatter {
    context: Context,
    starts: Starts,
    /// One for each value.
    positions: Vec<u32>,
    /// The lengths of the local block, the halo block and the send buffer.
    sizes: [usize; 3],
    shares: Vec<Share>,
    neighbors: Neighbors,
    /// The position of each value that arrives.
    arrivals: Vec<u32>,
    /// The send and receive buffers, and accumulators for sums wider than the blocks' type.
    room: Buffer,
}

/// One thread's work.
struct Share {
    parts: [Range<usize>; 3],
    elements: Vec<Range<usize>>,
    /// Scratch for the values of one element.
    room: Buffer,
}

impl Scatter {
    /// `places(element)` gives the global row and column of each of its values. `find(local row,
    /// column)` gives a position in the two blocks, which have these `sizes`. Collective.
    pub fn new<T: Scalar, P: Iterator<Item = (u64, u64)>>(
        (rows, [local, halo]): (&Partition, [usize; 2]),
        starts: Starts,
        places: impl Fn(usize) -> P + Sync,
        find: impl Fn(usize, u64) -> usize + Sync,
    ) -> Result<Self> {
        let (context, comm, elements) = (rows.context(), rows.context().comm(), starts.elements());
        let mut positions: Vec<u32> = comm.agree(memory::zeros(starts.span(0..elements).len()))?;
        let threads = (positions.len() / LEAST_VALUES_PER_THREAD).clamp(1, context.threads());
        let part = |len: usize, thread: usize| len * thread / threads..len * (thread + 1) / threads;
        let locate = |(elements, positions): (Range<usize>, &mut [u32])| {
            let (first, mut foreign) = (starts.span(elements.clone()).start, Vec::new());
            let mut at = 0;
            for element in elements {
                places(element).try_for_each(|(row, column)| {
                    positions[at] =
                        rows.to_local(row).map_or(FOREIGN, |row| find(row, column) as u32);
                    if positions[at] == FOREIGN {
                        memory::reserve(&mut foreign, 1)?;
                        foreign.push((
                            (rows.owner(row).expect("it was checked"), row, column),
                            first + at,
                        ));
                    }
                    at += 1;
                    Result::Ok(())
                })?;
            }
            Ok(foreign)
        };
        let mut rest = &mut positions[..];
        let jobs = (0..threads).map(|thread| part(elements, thread));
        let jobs = jobs.filter_map(|elements| {
            Some((elements.clone(), rest.split_off_mut(..starts.span(elements).len())?))
        });
        let mut foreign = comm.agree(context.install(|| parallel::try_map(jobs, locate)))?.concat();

        foreign.sort_unstable();
        let (mut asked, mut sent) = (vec![Vec::new(); comm.size()], 0);
        for repeats in foreign.chunk_by(|left, right| left.0 == right.0) {
            let (owner, row, column) = repeats[0].0;
            asked[owner].extend([row, column]);
            repeats.iter().for_each(|&(_, at)| positions[at] = (local + halo + sent) as u32);
            sent += 1;
        }
        drop(foreign);
        let pairs = |lists: &[Vec<u64>]| {
            Neighbors::segments(lists).into_iter().map(|(rank, len)| (rank, len / 2)).collect()
        };
        let (sends, asked) = (pairs(&asked), context.comm().exchange_sparse(asked)?);
        let arrival = |&[row, column]: &[u64; 2]| {
            find(rows.to_local(row).expect("sent to its owner"), column) as u32
        };
        let arrivals: Vec<_> =
            asked.iter().flat_map(|list| list.as_chunks().0).map(arrival).collect();

        let sizes = [local, halo, sent];
        let share = |thread| {
            ensure!(
                local + halo + sent < FOREIGN as usize,
                Limit,
                "a rank of a plan has 2^32 entries"
            );
            let parts = [(0, local), (local, halo), (local + halo, sent)].map(|(first, len)| {
                let part = part(len, thread);
                first + part.start..first + part.end
            });
            Share::new::<T>(parts, &starts, &positions)
        };
        let shares = comm.agree(context.install(|| parallel::try_map(0..threads, share)))?;
        let is_binned = context.strategy().summation == Summation::Binned;
        let sums = if is_binned || T::KIND != T::KIND.wide() { local + halo } else { 0 };
        let bytes = if is_binned { size_of::<BinnedSum>() } else { size_of::<T::Wide>() };
        let room = comm.agree(Buffer::zeros(sent + arrivals.len() + sums, bytes))?;
        let neighbors = Neighbors::new(sends, pairs(&asked));
        Ok(Self {
            context: context.clone(),
            starts,
            positions,
            sizes,
            shares,
            neighbors,
            arrivals,
            room,
        })
    }

    /// Sets both blocks to the sums of all ranks' values, rounded once. `place` names a position.
    /// Collective among the neighbours: an error is returned only on its own rank.
    pub fn run<T: Scalar>(
        &mut self,
        source: Source<'_, T>,
        blocks: [&mut [T]; 2],
        place: &dyn Fn(usize) -> String,
    ) -> Result<()> {
        if self.context.strategy().summation == Summation::Binned {
            let add = |sum: &mut BinnedSum, value: T| sum.add(value.to_c64());
            let sums = self.sum(source, None, add, |sum, other| sum.merge(&other))?;
            round(sums.iter().map(|sum| T::Wide::from_c64(sum.value())), blocks, place)
        } else if T::KIND == T::KIND.wide() {
            let add = |sum: &mut T, value: T| *sum = *sum + value;
            self.sum(source, Some(blocks), add, add).map(drop)
        } else {
            let add = |sum: &mut T::Wide, value: T| *sum += value.widen();
            let sums = self.sum(source, None, add, |sum, other| *sum += other)?;
            round(sums.iter().copied(), blocks, place)
        }
    }

    /// Sums into `blocks`, or else into its own accumulators, which it returns.
    fn sum<T: Scalar, S: Pod + Send>(
        &mut self,
        source: Source<'_, T>,
        blocks: Option<[&mut [S]; 2]>,
        add: impl Fn(&mut S, T) + Sync,
        merge: impl Fn(&mut S, S),
    ) -> Result<&[S]> {
        let Self { context, starts, positions, sizes, shares, neighbors, arrivals, room } = self;
        let (sent, room) = room.view_mut::<S>().split_at_mut(sizes[2]);
        let (arrived, sums) = room.split_at_mut(arrivals.len());
        let [local, halo] = blocks.unwrap_or_else(|| sums.split_at_mut(sizes[0]).into());
        let given =
            if let Source::Values(values) = source { values.len() } else { positions.len() };
        if given == positions.len() {
            let mut rest = [&mut *local, &mut *halo, &mut *sent];
            let threads = shares.len();
            let jobs = shares.iter_mut().map(|share| {
                let cut = |at: usize| {
                    rest[at].split_off_mut(..share.parts[at].len()).expect("the parts add up")
                };
                let parts = [0, 1, 2].map(cut);
                (share, parts)
            });
            let _guard = context.comm().guard();
            context.cpu().share(threads, jobs, |(share, parts)| {
                share.sum(source, (starts, positions), parts, &add)
            });
        }
        neighbors.exchange(context.comm(), size_of::<S>(), cast(sent), cast_mut(arrived), || ())?;
        let wanted = positions.len();
        ensure!(given == wanted, InvalidInput, "{given} values were given for a plan of {wanted}");
        for (&position, &value) in arrivals.iter().zip(&*arrived) {
            match (position as usize).checked_sub(sizes[0]) {
                None => merge(&mut local[position as usize], value),
                Some(position) => merge(&mut halo[position], value),
            }
        }
        Ok(sums)
    }
}

fn round<T: Scalar>(
    sums: impl Iterator<Item = T::Wide>,
    [local, halo]: [&mut [T]; 2],
    place: &dyn Fn(usize) -> String,
) -> Result<()> {
    let mut values = local.iter_mut().chain(halo).zip(sums).enumerate();
    values
        .try_for_each(|(at, (value, sum))| narrow::round(sum, || place(at)).map(|sum| *value = sum))
}

impl Share {
    fn new<T>(parts: [Range<usize>; 3], starts: &Starts, positions: &[u32]) -> Result<Self> {
        let (mut elements, mut largest) = (Vec::<Range<usize>>::new(), 0);
        let is_own = |&position: &u32| parts.iter().any(|part| part.contains(&(position as usize)));
        // For single values, skipping a short gap is cheaper than starting a new run.
        let gap = if matches!(starts, Starts::Even { size: 1, .. }) { 16 } else { 0 };
        for element in 0..starts.elements() {
            let positions = &positions[starts.span(element..element + 1)];
            largest = largest.max(positions.len());
            match elements.last_mut() {
                _ if !positions.iter().any(is_own) => {}
                Some(run) if element <= run.end + gap => run.end = element + 1,
                _ => memory::reserve(&mut elements, 1)
                    .map(|()| elements.push(element..element + 1))?,
            }
        }
        Ok(Self { parts, elements, room: Buffer::zeros(largest, size_of::<T>())? })
    }

    fn sum<T: Scalar, S: Pod>(
        &mut self,
        source: Source<'_, T>,
        (starts, positions): (&Starts, &[u32]),
        [local, halo, sent]: [&mut [S]; 3],
        add: &impl Fn(&mut S, T),
    ) {
        [&mut *local, &mut *halo, &mut *sent].into_iter().for_each(bytemuck::fill_zeroes);
        let firsts = [0, 1, 2].map(|at| self.parts[at].start);
        let mut scatter = |positions: &[u32], values: &[T]| {
            add_all((positions, values), local, [&mut *halo, &mut *sent], firsts, add);
        };
        for run in self.elements.iter().cloned() {
            match source {
                Source::Values(values) => {
                    let span = starts.span(run);
                    scatter(&positions[span.clone()], &values[span]);
                }
                Source::Elements(compute) => {
                    for element in run {
                        let positions = &positions[starts.span(element..element + 1)];
                        let values = &mut self.room.view_mut::<T>()[..positions.len()];
                        bytemuck::fill_zeroes(values);
                        compute(element, values);
                        scatter(positions, values);
                    }
                }
            }
        }
    }
}

/// Adds each value whose position lies in one of the three parts, which start at `firsts`.
#[inline(never)]
fn add_all<T: Copy, S>(
    (positions, values): (&[u32], &[T]),
    local: &mut [S],
    [halo, sent]: [&mut [S]; 2],
    firsts: [usize; 3],
    add: &impl Fn(&mut S, T),
) {
    const CHUNK: usize = 16;
    const AHEAD: usize = 512;
    let mut add_one = |position: u32, value: T| {
        let within = |part: usize| (position as usize).wrapping_sub(firsts[part]);
        if let Some(sum) = local.get_mut(within(0)) {
            add(sum, value);
        } else if let Some(sum) = halo.get_mut(within(1)).or(sent.get_mut(within(2))) {
            add(sum, value);
        }
    };
    let ((positions, last_positions), (values, last_values)) =
        (positions.as_chunks::<CHUNK>(), values.as_chunks::<CHUNK>());
    for (positions, values) in positions.iter().zip(values) {
        memory::prefetch(positions, AHEAD);
        memory::prefetch(values, AHEAD);
        memory::prefetch(values, AHEAD + CHUNK / 2);
        (0..CHUNK).for_each(|at| add_one(positions[at], values[at]));
    }
    last_positions.iter().zip(last_values).for_each(|(&position, &value)| add_one(position, value));
}
