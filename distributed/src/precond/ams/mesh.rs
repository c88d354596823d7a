//! The free (non-Dirichlet) edges of a mesh, and their nodes, renumbered for locality.

use biloba_core::sparse::RowSizes;
use biloba_core::{Result, WideScalar, events};

use crate::matrix::{Edge, Edges, Subset};
use crate::vector::Fetch;
use crate::{Matrix, Partition};

/// An edge is fixed (Dirichlet or penalty) if its row's off-diagonal sum is below this times its
/// diagonal.
const FIXED: f64 = 1e-8;

pub(super) struct Mesh {
    /// The edge of each local row, with renumbered nodes. `None` for a fixed edge.
    pub edges: Vec<Option<Edge>>,
    /// The nodes of free edges. Each belongs to the rank that owns its first free edge.
    pub nodes: Partition,
    /// For each local node, whether it is also an end of a fixed edge.
    pub is_fixed: Vec<bool>,
    /// The modulus of each local row's diagonal entry.
    pub moduli: Vec<f64>,
    pub axes: usize,
}

impl Mesh {
    /// Collective.
    pub fn new<W: WideScalar>(a: &Matrix<W>, given: &Edges) -> Result<Self> {
        let _step = events::step("mesh");
        a.context().expect_room(4 * size_of::<Edge>() * given.list.len())?;
        let (partition, rows) = (a.row_partition(), a.own_rows()?.rows);
        let sizes = |row| {
            let RowSizes { diagonal, rest, .. } = RowSizes::of(row, rows.row(row));
            (diagonal.modulus(), rest > FIXED * diagonal.modulus())
        };
        let (moduli, is_free): (Vec<_>, Vec<_>) = (0..rows.height()).map(sizes).unzip();

        // A rendezvous: each node has a keeper rank, which takes the minimum of what its edges
        // send.
        let keepers = Partition::uniform(a.context(), given.nodes)?;
        let ends: Vec<_> = given.list.iter().flat_map(|edge| edge.nodes).collect();
        let plan = Fetch::new(&keepers, &ends, "node")?;
        let least = |told: &mut dyn Iterator<Item = u64>| {
            let mut least = vec![u64::MAX; keepers.local_len()];
            for (&node, told) in plan.exports().iter().zip(plan.put(told)?) {
                least[node as usize] = least[node as usize].min(told);
            }
            plan.get(|node| least[node])
        };
        let global = |end: usize| partition.to_global(end / 2);
        let by_freedom = |free: bool| {
            least(
                &mut (0..ends.len())
                    .map(|end| if is_free[end / 2] == free { global(end) } else { u64::MAX }),
            )
        };
        let (first_free, first_fixed) = (by_freedom(true)?, by_freedom(false)?);
        let owning: Vec<_> =
            (0..ends.len()).filter(|&end| first_free[end] == global(end)).collect();
        let nodes =
            Subset::of(partition, owning.iter().map(|&end| (end / 2) as u32).collect())?.partition;
        let mut numbers = vec![u64::MAX; ends.len()];
        owning.iter().zip(nodes.owned()).for_each(|(&end, number)| numbers[end] = number);
        let numbers = least(&mut numbers.into_iter())?;

        let edges = given.list.iter().zip(numbers.as_chunks().0).zip(&is_free);
        Ok(Self {
            edges: edges
                .map(|((&edge, &nodes), free)| free.then_some(Edge { nodes, ..edge }))
                .collect(),
            nodes,
            is_fixed: owning.iter().map(|&end| first_fixed[end] != u64::MAX).collect(),
            moduli,
            axes: given.axes,
        })
    }
}
