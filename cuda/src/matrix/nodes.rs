//! A pattern read as dense square blocks, which share one column index.

use std::ops::Range;

use biloba_core::cpu::BlockShape;
use biloba_core::sparse::Csr;
use biloba_core::{Pattern, Result};

/// Consecutive rows in groups of `size`. A rank's rows may begin and end within a node.
pub(super) struct Nodes {
    pub size: usize,
    pub count: usize,
    /// The rows of the first node that lie before row 0.
    pub missing_rows: usize,
    missing_columns: usize,
    /// The first column of each block. Single rows need none, since the pattern has them.
    blocks: Option<Csr<()>>,
}

impl Nodes {
    /// Each row on its own.
    pub fn rows(pattern: &Pattern) -> Self {
        Self { size: 1, count: pattern.height(), missing_rows: 0, missing_columns: 0, blocks: None }
    }

    /// `None` unless the entries nearly fill blocks.
    pub fn find(pattern: &Pattern) -> Result<Option<Self>> {
        let shape = BlockShape::of(pattern).filter(|shape| shape.size <= pattern.width());
        let Some(BlockShape { size, row_phase, column_phase }) = shape else { return Ok(None) };
        let [missing_rows, missing_columns] =
            [row_phase, column_phase].map(|phase| (size - phase) % size);
        let count = (missing_rows + pattern.height()).div_ceil(size);
        let nodes = Self { size, count, missing_rows, missing_columns, blocks: None };
        let blocks = Csr::build(count, pattern.columns().len() / size, |range, blocks| {
            let mut lefts = Vec::new();
            for node in range {
                let columns = nodes.rows_of(pattern, node).flat_map(|row| pattern.row(row));
                lefts.extend(columns.map(|&column| nodes.left_of(pattern, column)));
                lefts.sort();
                lefts.dedup();
                blocks.reserve(lefts.len())?;
                lefts.drain(..).for_each(|left| blocks.push(left, ()));
                blocks.end_row();
            }
            Ok(())
        })?;
        Ok(Some(Self { blocks: Some(blocks), ..nodes }))
    }

    fn rows_of(&self, pattern: &Pattern, node: usize) -> Range<usize> {
        let row = |node: usize| {
            (node * self.size).saturating_sub(self.missing_rows).min(pattern.height())
        };
        row(node)..row(node + 1)
    }

    /// The first column of the block that holds `column`. A block that would reach outside the matrix
    /// is moved inside, and overlaps its neighbour.
    fn left_of(&self, pattern: &Pattern, column: u32) -> u32 {
        let left = (column as usize + self.missing_columns) / self.size * self.size;
        left.saturating_sub(self.missing_columns).min(pattern.width() - self.size) as u32
    }

    /// The first columns of a node's blocks, ascending. Past the last node there are none.
    pub fn lefts<'a>(&'a self, pattern: &'a Pattern, node: usize) -> &'a [u32] {
        match &self.blocks {
            _ if node >= self.count => &[],
            Some(blocks) => blocks.row(node).0,
            None => pattern.row(node),
        }
    }

    /// Visits the position of each of a node's entries, and its place among the values of the node's
    /// blocks, each of which is stored by rows.
    pub fn for_each_entry(
        &self,
        pattern: &Pattern,
        node: usize,
        mut visit: impl FnMut(usize, usize),
    ) {
        let (lefts, size) = (self.lefts(pattern, node), self.size);
        for row in self.rows_of(pattern, node) {
            if size == 1 {
                return pattern.span(row).zip(0..).for_each(|(at, place)| visit(at, place));
            }
            let (within, mut block) = ((row + self.missing_rows) % size, 0);
            for (at, &column) in pattern.span(row).zip(pattern.row(row)) {
                let left = self.left_of(pattern, column);
                block += lefts[block..].iter().take_while(|&&other| other < left).count();
                visit(at, (block * size + within) * size + (column - left) as usize);
            }
        }
    }
}
