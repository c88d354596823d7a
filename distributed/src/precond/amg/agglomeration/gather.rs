//! Moves items, each rank's all to one other, where they stand in their global order.

use biloba_core::memory::{cast, cast_mut};
use biloba_core::{Block, Result};
use bytemuck::Pod;

use crate::comm::Neighbors;
use crate::{Context, Partition};

#[derive(Clone)]
pub(in super::super) struct Gather {
    context: Context,
    inward: Neighbors,
    outward: Neighbors,
    /// In the order in which this rank will hold them.
    runs: Vec<Run>,
}

/// Consecutive items, within the message that starts at `source` among all that arrive.
#[derive(Clone, Copy)]
struct Run {
    source: usize,
    source_len: usize,
    offset: usize,
    len: usize,
}

impl Gather {
    /// Of the `rows`, where those of rank `r` go to `targets[r]`. Not collective.
    pub fn new(rows: &Partition, targets: &[usize]) -> Self {
        let (context, sizes, me) =
            (rows.context().clone(), rows.sizes(), rows.context().comm().rank());
        let sources = (0..sizes.len()).filter(|&rank| targets[rank] == me && sizes[rank] > 0);
        let receives: Vec<_> = sources.map(|rank| (rank, sizes[rank])).collect();
        let (mut next, mut source) = (vec![(0, 0); sizes.len()], 0);
        for &(rank, len) in &receives {
            (next[rank].0, source) = (source, source + len);
        }
        let run = |(range, owner): (std::ops::Range<u64>, usize)| {
            let (len, (source, offset)) = ((range.end - range.start) as usize, next[owner]);
            next[owner].1 += len;
            Run { source, source_len: sizes[owner], offset, len }
        };
        let runs = rows.ranges().filter(|&(_, owner)| targets[owner] == me).map(run).collect();
        let sends = Vec::from_iter((sizes[me] > 0).then_some((targets[me], sizes[me])));
        Self {
            context,
            inward: Neighbors::new(sends.clone(), receives.clone()),
            outward: Neighbors::new(receives, sends),
            runs,
        }
    }

    /// The same for the members of lists, where this rank's items have these `lengths`. Collective.
    pub fn of_lists(&self, lengths: &[usize]) -> Result<Self> {
        let arrived = self.inward.swap(self.context.comm(), lengths)?;
        let mut before = vec![0];
        arrived.iter().for_each(|len| before.push(before[before.len() - 1] + len));
        let between = |start: usize, len: usize| before[start + len] - before[start];
        let grow = |&Run { source, source_len, offset, len }: &Run| Run {
            source: before[source],
            source_len: between(source, source_len),
            offset: between(source, offset),
            len: between(source + offset, len),
        };
        Ok(Self {
            context: self.context.clone(),
            inward: self.inward.of_lists(lengths, &arrived),
            outward: self.outward.of_lists(&arrived, lengths),
            runs: self.runs.iter().map(grow).collect(),
        })
    }

    /// For each column and each run, where its bytes are in the messages. Each message has all columns.
    fn spans(&self, bytes: usize, columns: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
        (0..columns).flat_map(move |column| {
            self.runs.iter().map(move |run| {
                let start = run.source * columns + column * run.source_len + run.offset;
                start * bytes..(start + run.len) * bytes
            })
        })
    }

    /// The items that come to this rank, each of which is `width` values. Collective.
    pub fn list<V: Pod>(&self, own: &[V], width: usize) -> Result<Vec<V>> {
        let mut arrived =
            vec![V::zeroed(); width * self.runs.iter().map(|run| run.len).sum::<usize>()];
        let bytes = width * size_of::<V>();
        self.inward.clone().exchange(
            self.context.comm(),
            bytes,
            cast(own),
            cast_mut(&mut arrived),
            || (),
        )?;
        Ok(self.spans(width, 1).flat_map(|span| &arrived[span]).copied().collect())
    }

    /// Fills the first of `gathered`, by way of the second. A rank that gets nothing has none. Collective.
    pub fn inward(&mut self, own: &Block, gathered: Option<[&mut Block; 2]>) -> Result<()> {
        let (comm, bytes, columns) = (self.context.comm(), own.kind().bytes(), own.columns());
        let Some([gathered, room]) = gathered else {
            return self.inward.exchange(comm, bytes * columns, own.bytes()?, &mut [], || ());
        };
        let (mut rest, room) = (gathered.bytes_mut()?, room.bytes_mut()?);
        self.inward.exchange(comm, bytes * columns, own.bytes()?, room, || ())?;
        for span in self.spans(bytes, columns) {
            rest.split_off_mut(..span.len()).expect("the runs add up").copy_from_slice(&room[span]);
        }
        Ok(())
    }

    /// The way back. Collective.
    pub fn outward(&mut self, gathered: Option<[&mut Block; 2]>, own: &mut Block) -> Result<()> {
        let (bytes, columns, mut sent) = (own.kind().bytes(), own.columns(), &[][..]);
        if let Some([gathered, room]) = gathered {
            let (mut rest, room) = (gathered.bytes()?, room.bytes_mut()?);
            for span in self.spans(bytes, columns) {
                room[span.clone()]
                    .copy_from_slice(rest.split_off(..span.len()).expect("the runs add up"));
            }
            sent = room;
        }
        self.outward.exchange(self.context.comm(), bytes * columns, sent, own.bytes_mut()?, || ())
    }
}
