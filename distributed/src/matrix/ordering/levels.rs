//! Breadth-first levels of a distributed graph, cut into slabs of equal weight.

use biloba_core::{Result, memory};

use super::{Graph, Structure};
use crate::comm::ReduceOp;

/// The key of a node that no search has reached.
const UNSEEN: u64 = u64::MAX;

/// More seeds are sown after this many levels, so that a long thin graph takes few messages.
const PATIENCE: usize = 4096;

/// Each local node's neighbours, as slots. In a scattered graph every array lookup is a cache miss,
/// and this form needs two arrays where the matrix needs five.
struct Adjacency {
    offsets: Vec<usize>,
    slots: Vec<usize>,
}

impl Adjacency {
    fn of(graph: &Structure) -> Result<Self> {
        let mut offsets = memory::with_capacity(graph.local.height() + 1)?;
        let mut slots = memory::with_capacity(graph.len())?;
        offsets.push(0);
        for node in 0..graph.local.height() {
            slots.extend(graph.row(node).map(|(slot, _)| slot));
            offsets.push(slots.len());
        }
        Ok(Self { offsets, slots })
    }

    /// Each neighbour of the `nodes`, with its node's key. All lists are prefetched before any is
    /// read, so that their cache misses overlap.
    fn neighbors(&self, nodes: &[(usize, u64)]) -> impl Iterator<Item = (usize, u64)> {
        let span = |&(node, key): &(usize, u64)| (self.offsets[node]..self.offsets[node + 1], key);
        let spans: Vec<_> = nodes.iter().map(span).collect();
        for (span, _) in &spans {
            memory::prefetch(&self.slots, span.start);
            memory::prefetch(&self.slots, span.end);
        }
        spans
            .into_iter()
            .flat_map(|(span, key)| self.slots[span].iter().map(move |&slot| (slot, key)))
    }
}

/// The rank of each local node. Collective.
pub(super) fn owners(Graph { structure: graph, weights, .. }: &Graph) -> Result<Vec<usize>> {
    let comm = graph.context().comm();
    let adjacency = comm.agree(Adjacency::of(graph))?;
    let first = search(graph, &adjacency, 0)?;
    // Levels are narrowest from a far end: the last node that the first seed reached.
    let reached = first.into_iter().zip(graph.rows.owned()).filter(|&(key, _)| key >> 32 == 0);
    let (level, node) = reached.max().unwrap_or_default();
    let mut deepest = [level];
    comm.all_reduce_in_place(&mut deepest, ReduceOp::Max)?;
    let mut far = [if level == deepest[0] { node } else { 0 }];
    comm.all_reduce_in_place(&mut far, ReduceOp::Max)?;

    // A node's number breaks ties, so that even one level can be cut anywhere.
    let keys = search(graph, &adjacency, far[0])?.into_iter().zip(graph.rows.owned());
    let keys: Vec<_> = keys.map(<[u64; 2]>::from).collect();
    let mut nodes: Vec<_> = keys.iter().copied().zip(weights.iter().copied()).collect();
    nodes.sort_unstable();
    let mut total = 0;
    for (_, weight) in &mut nodes {
        total += std::mem::replace(weight, total);
    }
    let position = |cut: [u64; 2]| nodes.partition_point(|&(key, _)| key < cut);
    let weight_below = |cut| nodes.get(position(cut)).map_or(total, |&(_, below)| below);

    // Each rank's first key is the largest with at most its share below it, found bit by bit.
    let (ranks, mut whole) = (comm.size(), [total]);
    comm.all_reduce_in_place(&mut whole, ReduceOp::Sum)?;
    let share = |rank: usize| (u128::from(whole[0]) * rank as u128 / ranks as u128) as u64;
    let mut cuts = vec![[0u64; 2]; ranks];
    for (word, bit) in (0..2).flat_map(|word| (0..64).rev().map(move |bit| (word, 1 << bit))) {
        cuts.iter_mut().for_each(|cut| cut[word] |= bit);
        let mut below: Vec<_> = cuts.iter().map(|&cut| weight_below(cut)).collect();
        comm.all_reduce_in_place(&mut below, ReduceOp::Sum)?;
        (0..ranks)
            .filter(|&rank| below[rank] > share(rank))
            .for_each(|rank| cuts[rank][word] ^= bit);
    }
    Ok(keys.iter().map(|key| cuts[1..].partition_point(|cut| cut <= key)).collect())
}

/// A key for each local node: the seed that reached it in the high 32 bits, and its distance from
/// that seed in the low. `root` is seed 0. Each time the frontier empties the number of new seeds
/// doubles, so that many components take few rounds. Collective.
fn search(graph: &Structure, adjacency: &Adjacency, root: u64) -> Result<Vec<u64>> {
    let (context, comm) = (graph.rows.context(), graph.rows.context().comm());
    let len = graph.local.height();
    let mut keys = vec![UNSEEN; len];
    // One flag per slot, small enough to stay in cache, unlike `keys`.
    let mut seen = vec![false; len + graph.ghosts.len()];
    let mut arrivals: Vec<_> =
        graph.rows.to_local(root).map(|node| (node, 0)).into_iter().collect();
    let (mut unseen_from, mut seeds, mut sown, mut idle) = (0, 1u64, 1u64, 0);
    loop {
        let mut frontier = std::mem::take(&mut arrivals);
        frontier.retain(|&(node, key)| {
            let fresh = keys[node] == UNSEEN;
            (seen[node], keys[node]) = (true, if fresh { key } else { keys[node] });
            fresh
        });
        let mut leaving = Vec::new();
        for (slot, key) in adjacency.neighbors(&frontier) {
            if !std::mem::replace(&mut seen[slot], true) {
                if slot < len { &mut arrivals } else { &mut leaving }.push((slot, key + 1));
            }
        }
        let leaving: Vec<_> =
            leaving.iter().map(|&(slot, key)| [graph.column(slot), key]).collect();
        let mut outgoing = vec![Vec::new(); comm.size()];
        for [ghost, key] in leaving {
            outgoing[graph.rows.owner(ghost).expect("a column has an owner")].extend([ghost, key]);
        }
        for &[node, key] in context.comm().exchange_sparse(outgoing)?.concat().as_chunks().0 {
            arrivals.push((graph.rows.to_local(node).expect("sent to its owner"), key));
        }

        unseen_from += seen[unseen_from..len].iter().take_while(|&&seen| seen).count();
        let mut busy = [!arrivals.is_empty(), unseen_from < len];
        comm.all_reduce_in_place(&mut busy, ReduceOp::Max)?;
        idle += 1;
        match busy {
            [false, false] => return Ok(keys),
            [true, _] if idle < PATIENCE => continue,
            _ => idle = 0,
        }
        let unseen = || (unseen_from..len).filter(|&node| !seen[node]).take(seeds as usize);
        let mut counts = vec![0; comm.size()];
        comm.all_gather(&[unseen().count() as u64], &mut counts)?;
        let numbers = counts[..comm.rank()].iter().sum::<u64>()..seeds;
        let key = |number: u64| (sown + number).min(u64::from(u32::MAX - 1)) << 32;
        arrivals.extend(unseen().zip(numbers.map(key)));
        (sown, seeds) = (sown + seeds, (2 * seeds).min(1 << 32));
    }
}
