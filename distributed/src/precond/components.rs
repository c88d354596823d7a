//! One preconditioner for all components of a vector field, which it takes as columns.

use biloba_core::{Block, LinOp, Product, Result, Sense, WideScalar};

use crate::Partition;
use crate::matrix::{Compact, VectorScatter};

pub(super) struct Components {
    count: usize,
    nodes: usize,
    /// Reorders a rank's interleaved components so that each component is contiguous.
    scatter: VectorScatter,
}

impl Components {
    /// For vectors on `rows` with `count` interleaved components at each of the `nodes`.
    /// Collective.
    pub fn new<W: WideScalar>(rows: &Partition, nodes: &Partition, count: usize) -> Result<Self> {
        let sorted = Partition::from_local_len(rows.context(), count * nodes.local_len())?;
        let size = count as u64;
        let picks =
            (0..size).flat_map(|axis| nodes.owned().map(move |node| Some(node * size + axis)));
        let forward = Compact::selection::<W>(&sorted, rows, picks)?;
        Ok(Self {
            count,
            nodes: nodes.local_len(),
            scatter: VectorScatter::new(&forward, &forward.adjoint()?)?,
        })
    }

    /// Applies `shared`, an operator on the nodes, to each component. Collective.
    pub fn apply(&self, shared: &dyn LinOp, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        let (VectorScatter { forward, reverse, .. }, columns) = (&self.scatter, x.columns());
        self.scatter.with_buffers(x, y, |y, sorted| {
            let gathered = forward.multiply(Product::new(x, &mut sorted[0]));
            sorted.iter_mut().for_each(|block| block.reshape(self.nodes, self.count * columns));
            let [sorted_x, sorted_y] = sorted;
            let applied = shared.apply_as(sense, sorted_x, sorted_y);
            sorted.iter_mut().for_each(|block| block.reshape(self.count * self.nodes, columns));
            gathered.and(applied).and(reverse.multiply(Product::new(&sorted[1], y)))
        })
    }
}
