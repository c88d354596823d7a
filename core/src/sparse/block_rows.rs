//! A matrix read as dense blocks, for meshes with several unknowns at each node.

use std::borrow::Cow;
use std::ops::Range;

use super::{Csr, Patched, Row, in_strips};
use crate::{Result, WideScalar};

/// Which node each column of a matrix belongs to.
pub struct ColumnNodes {
    /// For each column, its node and its place among that node's unknowns.
    pub places: Vec<(u32, u32)>,
    /// The global number of each node.
    pub globals: Vec<u64>,
}

/// Rows of blocks, each by ascending global node. Values that fill their blocks are not copied.
pub struct BlockRows<'a, W: WideScalar> {
    /// The rows and the columns of a block.
    pub shape: [usize; 2],
    /// The number of block columns.
    pub width: usize,
    pattern: Csr<()>,
    panels: Vec<Cow<'a, [W]>>,
}

impl<'a, W: WideScalar> BlockRows<'a, W> {
    /// `members` names the rows of each node in turn. Their entries ascend by global column.
    pub fn new(
        rows: &Patched<'a, W>,
        members: &[u32],
        ColumnNodes { places, globals }: &ColumnNodes,
        shape @ [height, width]: [usize; 2],
    ) -> Result<Self> {
        let rows_of = |node: usize| {
            members[node * height..][..height].iter().map(|&row| rows.row(row as usize))
        };
        let node_of = |column: u32| places[column as usize].0;
        let (nodes, guess) = (members.len() / height, 2 * rows.entries() / (height * width));
        let pattern = Csr::build(nodes, guess, |nodes, pattern| {
            let mut found = Vec::new();
            for node in nodes {
                let top = rows.row(members[node * height] as usize).0;
                let blocks = top.chunks_exact(width);
                found.clear();
                found.extend(blocks.clone().map(|block| node_of(block[0])));
                let is_dense = blocks.remainder().is_empty()
                    && blocks.zip(&found).all(|(block, &node)| node_of(block[width - 1]) == node)
                    && rows_of(node).skip(1).all(|(columns, _)| columns == top);
                if !is_dense {
                    found.extend(rows_of(node).flat_map(|row| row.0).map(|&at| node_of(at)));
                    found.dedup();
                    found.sort_unstable_by_key(|&node| globals[node as usize]);
                    found.dedup();
                }
                found.iter().for_each(|&node| pattern.push(node, ()));
                pattern.end_row();
            }
            Ok(())
        })?;

        let panel = |node: usize| {
            let (nodes, members) = (pattern.row(node).0, &members[node * height..][..height]);
            let len = nodes.len() * width;
            let stored = rows.consecutive_values(members);
            if let Some(values) = stored.filter(|values| values.len() == height * len) {
                return Cow::Borrowed(values);
            }
            let mut panel = vec![W::zero(); height * len];
            for (row, (columns, values)) in panel.chunks_mut(len.max(1)).zip(rows_of(node)) {
                let mut block = 0;
                for (&column, &value) in columns.iter().zip(values) {
                    let (node, unknown) = places[column as usize];
                    block += nodes[block..].iter().take_while(|&&other| other != node).count();
                    row[block * width + unknown as usize] = value;
                }
            }
            Cow::Owned(panel)
        };
        let mut panels = vec![Cow::Borrowed(&[][..]); nodes];
        in_strips(&mut panels, |nodes: Range<usize>, panels| {
            nodes.zip(panels).for_each(|(node, slot)| *slot = panel(node));
        });
        Ok(Self { shape, width: globals.len(), pattern, panels })
    }

    /// The number of block rows.
    pub fn height(&self) -> usize {
        self.panels.len()
    }

    /// The number of blocks.
    pub fn blocks(&self) -> usize {
        self.pattern.columns.len()
    }

    /// A node's block columns, and its panel: the values of its blocks side by side, by row.
    #[inline(always)]
    pub fn row(&self, node: usize) -> Row<'_, W> {
        (self.pattern.row(node).0, &self.panels[node])
    }
}
