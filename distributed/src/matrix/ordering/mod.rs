//! An order and a partition of the rows in which neighbours lie close together.
//!
//! A breadth-first search over all ranks sorts the rows into levels, which are cut into one piece
//! of equal weight for each rank. Each rank then orders its piece by reverse Cuthill-McKee.

mod cuthill_mckee;
mod levels;

use biloba_core::{Result, Scalar};

use super::Matrix;
use super::structure::Structure;
use crate::comm::ReduceOp;
use crate::vector::Fetch;
use crate::{Assembly, Partition};

/// With fewer rows a vector stays in cache, whatever the order.
const LEAST_SCATTERED_ROWS: u64 = 20_000;

impl<T: Scalar> Matrix<T> {
    /// Whether consecutive rows share so few cache lines of `x` that most entries need one of
    /// their own, and another order would help. It looks at a few runs of rows on each rank.
    /// Collective.
    pub(crate) fn is_scattered(&self) -> Result<bool> {
        const RUNS: usize = 16;
        const RUN_NODES: usize = 64;
        const LINE_NODES: u64 = 8;
        // Hubs bring all rows within a few steps of each other, so no order keeps them close.
        if self.shape().0 < LEAST_SCATTERED_ROWS || self.has_hubs()? {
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
        self.context().expect_room(32 * self.structure.len())?;
        let size = self.hints.block_size.unwrap_or(1) as u64;
        if size == 1 && self.structure.looks_symmetric()? {
            return order(&self.structure, |row| self.structure.row(row).count() as u64);
        }
        let graph = self.structure.node_graph(size)?;
        let entries = |node| graph.structure.row(node).map(|(_, at)| graph.value(at) as u64).sum();
        let nodes = order(&graph.structure, entries)?;
        Ok(nodes.into_iter().flat_map(|node| node * size..(node + 1) * size).collect())
    }
}

/// `entries(i)` is the weight of local node `i`. Collective.
fn order(graph: &Structure, entries: impl Fn(usize) -> u64) -> Result<Vec<u64>> {
    let context = graph.rows.context();
    if context.comm().size() == 1 {
        let order = cuthill_mckee::reversed(graph.local.offsets(), graph.local.columns());
        return Ok(order.into_iter().map(u64::from).collect());
    }
    let piece = levels::piece(graph, entries)?;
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

impl Structure {
    /// Whether a checksum of the pattern equals its transpose's. A wrong answer costs only
    /// locality. Collective.
    fn looks_symmetric(&self) -> Result<bool> {
        let hash = |i: u64, j: u64| {
            const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
            (i.wrapping_mul(ODD) ^ j).wrapping_mul(ODD) >> 44
        };
        let mut sums = [0u64; 2];
        for (local, i) in self.rows.owned().enumerate() {
            for j in self.row(local).map(|(slot, _)| self.column(slot)) {
                sums = [sums[0] + hash(i, j), sums[1] + hash(j, i)];
            }
        }
        self.rows.context().comm().all_reduce_in_place(&mut sums, ReduceOp::Sum)?;
        Ok(sums[0] == sums[1])
    }

    /// The symmetric graph of the nodes of `size` rows. Its values count the entries from one node
    /// to another. Collective.
    fn node_graph(&self, size: u64) -> Result<Matrix<f64>> {
        let mut graph = Assembly::new(&self.rows.of_nodes(size as usize)?);
        let (mut rows, mut neighbors) = (self.rows.owned().enumerate().peekable(), Vec::new());
        while let Some(node) = rows.peek().map(|&(_, row)| row / size) {
            neighbors.clear();
            while let Some((local, _)) = rows.next_if(|&(_, row)| row / size == node) {
                neighbors.extend(self.row(local).map(|(slot, _)| self.column(slot) / size));
            }
            neighbors.sort_unstable();
            for same in neighbors.chunk_by(u64::eq) {
                graph.extend([(node, same[0], same.len() as f64), (same[0], node, 0.0)]);
            }
        }
        graph.finish()
    }
}
