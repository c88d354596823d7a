//! The graph of a matrix's mesh nodes, weighed by their work.

use std::sync::Arc;

use biloba_core::{Result, Scalar};

use super::Structure;
use crate::comm::ReduceOp;
use crate::{Assembly, Matrix};

/// The fewest nodes per rank that a partitioner needs, overall and in each field that it balances.
pub(super) const LEAST_NODES_PER_RANK: u64 = 32;

/// Each balance constraint makes the partitioner slower and its edge cut larger.
const MOST_CONSTRAINTS: usize = 4;

/// The weights add up to about this at most, so that no partitioner's integers overflow.
const MOST_WEIGHT: u64 = 1 << 29;

pub(super) struct Graph {
    /// The adjacency pattern, which is symmetric.
    pub structure: Arc<Structure>,
    /// For each local node, a positive number in proportion to its entries.
    pub weights: Vec<u64>,
    /// The number of balance constraints: one for each large field, whose weight is balanced
    /// separately.
    #[cfg_attr(not(feature = "mpi"), allow(dead_code))]
    pub constraints: usize,
    #[cfg_attr(not(feature = "mpi"), allow(dead_code))]
    pub constraint_of: Vec<u8>,
}

impl Graph {
    /// The matrix is square. Collective.
    pub fn of<T: Scalar>(a: &Matrix<T>) -> Result<Self> {
        let (size, comm) = (a.hints.block_size.unwrap_or(1) as u64, a.context().comm());
        a.context().expect_room(32 * a.structure.len())?;
        let (structure, entries): (_, Vec<u64>) = if size == 1 && a.structure.looks_symmetric()? {
            let entries =
                (0..a.row_partition().local_len()).map(|row| a.structure.row(row).count() as u64);
            (a.structure.clone(), entries.collect())
        } else {
            let counts = a.structure.node_graph(size)?;
            let entries = |node| counts.slots(node).map(|(_, count)| count as u64).sum();
            (
                counts.structure.clone(),
                (0..counts.row_partition().local_len()).map(entries).collect(),
            )
        };
        // A node that outweighed a rank's share would leave a partitioner with empty parts.
        let (ranks, total) = (comm.size() as u64, a.entries() + structure.rows.global_len());
        let (unit, heaviest) = (total.div_ceil(MOST_WEIGHT).max(1), total.div_ceil(8 * ranks));
        let weights =
            entries.into_iter().map(|entries| (1 + entries).min(heaviest).div_ceil(unit)).collect();

        // With a block size, each node holds every field, so fields need no separate balancing.
        let fields = a.hints.fields.as_deref().filter(|_| size == 1);
        let is_large = |&(_, field): &(usize, &crate::matrix::Field)| {
            field.rows.partition.global_len() >= LEAST_NODES_PER_RANK * ranks
        };
        let large =
            fields.iter().flat_map(|fields| fields.list.iter().enumerate()).filter(is_large);
        let large: Vec<_> = large.map(|(number, _)| number as u8).take(MOST_CONSTRAINTS).collect();
        let constraint = |node: usize| {
            large.iter().position(|&field| Some(field) == fields.map(|it| it.of_row[node]))
        };
        let constraint_of = (0..structure.rows.local_len())
            .map(|node| constraint(node).unwrap_or(0) as u8)
            .collect();
        Ok(Self { structure, weights, constraints: large.len().max(1), constraint_of })
    }

    /// The slots of the other nodes that a local one is joined to.
    #[cfg_attr(not(feature = "mpi"), allow(dead_code))]
    pub fn neighbors(&self, node: usize) -> impl Iterator<Item = usize> {
        self.structure.row(node).map(|(slot, _)| slot).filter(move |&slot| slot != node)
    }
}

impl Structure {
    /// Whether a checksum of the pattern equals its transpose's, by 64 bits. Collective.
    fn looks_symmetric(&self) -> Result<bool> {
        let hash = |i: u64, j: u64| {
            const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
            let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(ODD);
            mix(mix(mix(i.wrapping_mul(ODD)) ^ j))
        };
        let mut sums = [0u64; 2];
        for (local, i) in self.rows.owned().enumerate() {
            for j in self.row(local).map(|(slot, _)| self.column(slot)) {
                sums = [sums[0].wrapping_add(hash(i, j)), sums[1].wrapping_add(hash(j, i))];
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
