//! An order and a partition of the rows in which neighbours lie close together.
//!
//! A graph partitioner gives each rank a piece, which the rank orders by reverse Cuthill-McKee.

mod cuthill_mckee;
mod graph;
mod levels;
#[cfg(feature = "mpi")]
mod metis;
mod partitioner;

use biloba_core::{Result, Scalar};

use self::graph::Graph;
pub use self::partitioner::Partitioner;
use super::Matrix;
use super::structure::Structure;
use crate::Partition;
use crate::comm::ReduceOp;
use crate::vector::Fetch;

/// With fewer rows a vector stays in a core's cache, whatever the order. On several ranks a scattered
/// order also makes large halos, which matter sooner.
const LEAST_SCATTERED_ROWS: [u64; 2] = [130_000, 20_000];

impl<T: Scalar> Matrix<T> {
    /// Whether consecutive rows share so few cache lines of `x` that most entries need one of
    /// their own, and another order would help. It looks at a few runs of rows on each rank.
    /// Collective.
    pub(crate) fn is_scattered(&self) -> Result<bool> {
        const RUNS: usize = 16;
        const RUN_NODES: usize = 64;
        const LINE_NODES: u64 = 8;
        let least = LEAST_SCATTERED_ROWS[usize::from(self.context().comm().size() > 1)];
        // Hubs bring all rows within a few steps of each other, so no order keeps them close.
        if self.shape().0 < least || self.has_hubs()? {
            return Ok(false);
        }
        let (structure, size) = (&*self.structure, self.hints.block_size.unwrap_or(1));
        let (height, run) = (structure.local.height(), RUN_NODES * size);
        let mut votes = [0usize; 2];
        for start in (0..height).step_by((height / RUNS).max(run)) {
            let slots = (start..height.min(start + run)).flat_map(|row| structure.row(row));
            let line = |(slot, _)| structure.column(slot) / (LINE_NODES * size as u64);
            let mut touched: Vec<_> = slots.map(line).collect();
            let entries = touched.len();
            touched.sort_unstable();
            touched.dedup();
            votes[usize::from(2 * touched.len() * size * size > entries)] += 1;
        }
        self.context().comm().all_reduce_in_place(&mut votes, ReduceOp::Sum)?;
        Ok(votes[1] > votes[0])
    }

    /// The global rows that this rank should own, in their new order. The rows of a mesh node stay
    /// together. The matrix is square. Collective.
    pub(crate) fn locality_order(&self) -> Result<Vec<u64>> {
        let (size, nodes) = (self.hints.block_size.unwrap_or(1) as u64, order(&Graph::of(self)?)?);
        Ok(nodes.into_iter().flat_map(|node| node * size..(node + 1) * size).collect())
    }
}

/// The nodes that this rank should own, in their new order. Collective.
fn order(weighted: &Graph) -> Result<Vec<u64>> {
    let graph = &*weighted.structure;
    let context = graph.rows.context();
    if context.comm().size() == 1 {
        let order = cuthill_mckee::reversed(graph.local.offsets(), graph.local.columns());
        return Ok(order.into_iter().map(u64::from).collect());
    }
    let mut outgoing = vec![Vec::new(); context.comm().size()];
    let owners = partitioner::owners(weighted, Partitioner::Auto)?;
    graph.rows.owned().zip(owners).for_each(|(node, owner)| outgoing[owner].push(node));
    let piece = context.comm().exchange_sparse(outgoing)?.concat();
    let pieces = Partition::from_local_len(context, piece.len())?;
    let numbers = graph.renumber(&piece, &pieces)?;
    let (mut offsets, neighbors) = Fetch::new(&graph.rows, &piece, "row")?
        .get_lists(|node, list| list.extend(graph.row(node).map(|(slot, _)| numbers[slot])))?;
    let (mut inside, mut start) = (Vec::with_capacity(neighbors.len()), 0);
    for end in &mut offsets[1..] {
        let own = neighbors[start..*end].iter().filter_map(|&node| pieces.to_local(node));
        inside.extend(own.map(|node| node as u32));
        start = std::mem::replace(end, inside.len());
    }
    Ok(cuthill_mckee::reversed(&offsets, &inside)
        .into_iter()
        .map(|at| piece[at as usize])
        .collect())
}
