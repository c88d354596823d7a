//! The edges that are free to change, and their nodes, numbered so that they lie near each other.

use biloba_core::sparse::RowSizes;
use biloba_core::{Result, WideScalar, events};

use crate::matrix::{Edge, Edges, Subset};
use crate::vector::Fetch;
use crate::{Matrix, Partition};

/// A row whose other entries are smaller beside its diagonal fixes its edge, exactly or by a penalty.
const FIXED: f64 = 1e-8;

pub(super) struct Mesh {
    /// For each local row, with the new numbers of its nodes. `None` if it is fixed.
    pub edges: Vec<Option<Edge>>,
    /// Those of free edges. Each goes with the first such edge that has it.
    pub nodes: Partition,
    /// For each local node, whether a fixed edge has it too.
    pub is_fixed: Vec<bool>,
    /// Of each local row's diagonal entry.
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

        // Each end of each edge talks to its node, which is kept on some rank for that purpose.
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
