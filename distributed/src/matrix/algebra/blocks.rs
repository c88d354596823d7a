//! A matrix read as dense blocks, and the Galerkin product on them.

use biloba_core::sparse::{BlockProduct, BlockRows, ColumnNodes};
use biloba_core::{Result, WideScalar};
use rustc_hash::FxHashMap;

use super::Outline;
use crate::Matrix;

/// The rows of some nodes.
pub(crate) struct NodeRows<'a, W: WideScalar> {
    pub blocks: BlockRows<'a, W>,
    /// The global number of each block column. Those with a column of this rank come first, in order.
    pub columns: Vec<u64>,
}

/// The rows of these nodes of `size`, in turn.
pub(crate) fn rows_of(nodes: &[u64], size: usize) -> Vec<u64> {
    nodes.iter().flat_map(|node| node * size as u64..(node + 1) * size as u64).collect()
}

impl<W: WideScalar> Matrix<W> {
    /// The rows of any `nodes`, in blocks of this shape. Collective.
    pub(crate) fn node_rows(&self, nodes: &[u64], shape: [usize; 2]) -> Result<NodeRows<'_, W>> {
        let (partition, width, mut wanted) = (self.row_partition(), shape[1] as u64, Vec::new());
        let member = |row: u64| {
            partition.to_local(row).unwrap_or_else(|| {
                wanted.push(row);
                partition.local_len() + wanted.len() - 1
            }) as u32
        };
        let members: Vec<_> = rows_of(nodes, shape[0]).into_iter().map(member).collect();
        let rows = self.whole_rows(&wanted)?;

        let mut globals = self.column_partition().nodes_touched(shape[1]);
        let (own, mut places) = (globals.len(), Vec::with_capacity(rows.width()));
        let mut node = 0;
        for column in self.column_partition().owned() {
            node += usize::from(column >= (globals[node] + 1) * width);
            places.push((node as u32, (column - globals[node] * width) as u32));
        }
        let mut known = FxHashMap::default();
        for column in &rows.ghosts {
            let global = column / width;
            let node = globals[..own].binary_search(&global).unwrap_or_else(|_| {
                *known.entry(global).or_insert_with(|| {
                    globals.push(global);
                    globals.len() - 1
                })
            });
            places.push((node as u32, (column % width) as u32));
        }
        let (context, columns) = (self.context(), ColumnNodes { places, globals });
        let blocks = context.install(|| BlockRows::new(&rows.rows, &members, &columns, shape));
        Ok(NodeRows { blocks: context.comm().agree_later(blocks)?, columns: columns.globals })
    }

    /// `self a p`, where `p` and the transpose of `self` are made of dense blocks of this shape. No
    /// block of the result straddles ranks. Collective.
    pub(crate) fn block_product(
        &self,
        a: &Self,
        p: &Self,
        shape @ [fine, coarse]: [usize; 2],
        outline: Outline<'_>,
    ) -> Result<Self> {
        let Some(product) = BlockProduct::for_shape(shape) else {
            return self.product(a, Some(p), false, outline);
        };
        let (context, rows, columns) = (self.context(), self.row_partition(), p.column_partition());
        let first = self.node_rows(&rows.nodes_touched(coarse), [coarse, fine])?;
        let second = a.node_rows(&first.columns, [fine, fine])?;
        let third = p.node_rows(&second.columns, shape)?;
        let most_entries = if let Outline::AtMost(most) = outline { most } else { usize::MAX };
        let factors = [&first.blocks, &second.blocks, &third.blocks];
        let result =
            context.install(|| product.to_csr(context.cpu().simd(), factors, most_entries));
        let result = context.comm().agree(result)?;
        let ghosts = rows_of(&third.columns[columns.local_len() / coarse..], coarse);
        match outline {
            Outline::AtMost(_) => Self::from_slots(rows, columns, result, &ghosts),
            Outline::Known(structure) => Self::from_slots_on(structure, result, &ghosts),
        }
    }
}
