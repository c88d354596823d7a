//! Finds the dense square blocks of a mesh with several unknowns at each node.

use std::ops::Range;
use std::sync::Arc;

use super::StripPattern;
use crate::cpu::simd::{LANES, QUAD};
use crate::{Pattern, Result, memory};

/// Evaluates the body with the constant `$B` set to a layout's size.
macro_rules! with_block_size {
    ($size:expr, |$B:ident| $body:expr) => {
        with_block_size!(@among 2 3 4 5 6; $size, $B, $body)
    };
    (@among $($each:literal)+; $size:expr, $B:ident, $body:expr) => {
        match $size {
            $($each => {
                const $B: usize = $each;
                $body
            })+
            size => unreachable!("no layout has blocks of {size}"),
        }
    };
}
pub(super) use with_block_size;

/// The entries of a row that show whether it has blocks. Dense rows would take long, and outweigh the rest.
const LONGEST_SAMPLED: usize = 360;

pub(super) struct BlockLayout {
    pub size: usize,
    /// The rows that make whole nodes.
    pub rows: Range<usize>,
    /// The columns that do, but for the last node: the kernel reads whole registers.
    pub columns: Range<usize>,
    pub all: Arc<Index>,
    /// Without the upper one of each pair of blocks within the strip, if the matrix is square.
    pub lower: Option<Arc<Index>>,
    /// For each node, whether its rows fill their blocks and have no other entries.
    pub is_dense: Vec<bool>,
}

pub(super) struct Index {
    /// One for each node.
    pub spans: Vec<Span>,
    /// The first column of each block.
    pub columns: Vec<u32>,
}

/// A node's blocks.
pub(super) struct Span {
    pub start: usize,
    /// Those among them that also stand for their mirror images.
    pub mirrored: Range<u32>,
    pub len: u32,
}

impl Index {
    fn with_capacity(nodes: usize, blocks: usize) -> Result<Self> {
        Ok(Self { spans: memory::with_capacity(nodes)?, columns: memory::with_capacity(blocks)? })
    }

    fn push(&mut self, parts: [&[u32]; 2], mirrored: Range<usize>) {
        let (start, len) = (self.columns.len(), (parts[0].len() + parts[1].len()) as u32);
        self.spans.push(Span { start, mirrored: mirrored.start as u32..mirrored.end as u32, len });
        parts.into_iter().for_each(|part| self.columns.extend_from_slice(part));
    }

    #[inline(always)]
    pub fn span(&self, node: usize) -> Range<usize> {
        self.spans[node].start..self.spans[node].start + self.spans[node].len as usize
    }
}

impl BlockLayout {
    /// `None` unless the entries nearly fill blocks.
    pub(super) fn find(strip: &StripPattern<'_>) -> Result<Option<Self>> {
        let Some(shape) = BlockShape::find(strip) else { return Ok(None) };
        let (BlockShape { size, column_phase: phase, .. }, rows) = (shape, shape.rows(strip));
        let lanes = if size <= QUAD { QUAD } else { LANES };
        let columns =
            phase..phase + strip.width().saturating_sub(phase + lanes - size) / size * size;
        let is_square = strip.is_square();
        let paired = strip.first + rows.start..(strip.first + rows.end).min(columns.end);
        let (nodes, blocks) = (rows.len() / size, strip.entries() / (size * size) * 5 / 4);
        let (mut all, mut lower) =
            (Index::with_capacity(nodes, blocks)?, Index::with_capacity(nodes, blocks)?);
        let (mut is_dense, mut lefts) = (Vec::with_capacity(nodes), Vec::new());
        for top in rows.clone().step_by(size) {
            let fill = with_block_size!(size, |B| whole_blocks::<B>);
            let dense = (top + 1..top + size).all(|row| strip.columns(row) == strip.columns(top))
                && fill(strip.columns(top), &columns, &mut lefts);
            if !dense {
                let entries =
                    strip.of_rows(&(top..top + size)).1.iter().map(|&column| column as usize);
                let inside = entries.filter(|column| columns.contains(column));
                lefts.clear();
                lefts.extend(inside.map(|column| (column - (column - phase) % size) as u32));
                lefts.sort_unstable();
                lefts.dedup();
            }
            is_dense.push(dense);
            all.push([&lefts, &[]], 0..0);
            if !is_square {
                continue;
            }
            let (own, before) = (strip.first + top, |column| {
                lefts.partition_point(|&left| (left as usize) < column)
            });
            if paired.contains(&own) {
                let kept = [&lefts[..before(own + 1)], &lefts[before(paired.end)..]];
                lower.push(kept, before(paired.start)..before(own));
            } else {
                lower.push([&lefts, &[]], 0..0);
            }
        }
        let lower = is_square.then(|| lower.into());
        Ok(Some(Self { size, rows, columns, all: all.into(), lower, is_dense }))
    }
}

/// Whether `row` is made of whole blocks within `columns`. If so, `lefts` has their first columns.
fn whole_blocks<const B: usize>(row: &[u32], columns: &Range<usize>, lefts: &mut Vec<u32>) -> bool {
    let (blocks, rest) = row.as_chunks::<B>();
    lefts.clear();
    lefts.extend(blocks.iter().map(|block| block[0]));
    let (size, phase) = (B as u32, columns.start as u32);
    let is_whole =
        |block: &[u32; B]| block[0] % size == phase && block[B - 1] - block[0] == size - 1;
    rest.is_empty()
        && row.last().is_none_or(|&last| (last as usize) < columns.end)
        && blocks.iter().all(is_whole)
}

/// Where blocks lie. A rank's rows may begin or end within a node; such rows go in the remainder.
#[derive(Clone, Copy)]
pub struct BlockShape {
    /// The rows and the columns of a block.
    pub size: usize,
    /// The first row of the matrix at which a block starts.
    pub row_phase: usize,
    /// Likewise the first column.
    pub column_phase: usize,
}

impl BlockShape {
    /// The largest that the entries nearly fill, if there is one.
    pub fn of(pattern: &Pattern) -> Option<Self> {
        Self::find(&StripPattern::new(pattern, &(0..pattern.height())))
    }

    /// The largest shape of block that the entries nearly fill, if there is one.
    fn find(rows: &StripPattern<'_>) -> Option<Self> {
        let shapes = (2..=6).rev().flat_map(|size| {
            // Between two levels of multigrid, only the finer one's nodes straddle ranks.
            let phases = (0..size).flat_map(|phase| [[phase, phase], [phase, 0], [0, phase]]);
            let phases = phases.skip(2).filter(|[row, column]| row == column || !rows.is_square());
            phases.map(move |[row_phase, column_phase]| Self { size, row_phase, column_phase })
        });
        // A glance rules most of them out.
        shapes
            .filter(|shape| shape.may_fill(rows, 0.6) && shape.fill(rows, 4) >= 0.6)
            .find(|shape| shape.fill(rows, 64) >= if shape.size <= 3 { 0.8 } else { 0.95 })
    }

    /// Whether a few nodes could fill this `share` of the blocks that their first rows touch.
    fn may_fill(self, rows: &StripPattern<'_>, share: f64) -> bool {
        let (covered, size) = (self.rows(rows), self.size as u32);
        let (mut entries, mut blocks) = (0, 0);
        for node in StripPattern::sample(covered.len() / self.size, 4) {
            let top = covered.start + node * self.size;
            let node_of =
                |column: u32| (column.wrapping_add(size - self.column_phase as u32)) / size;
            entries += rows.of_rows(&(top..top + self.size)).1.len();
            blocks += rows.columns(top).chunk_by(|&a, &b| node_of(a) == node_of(b)).count();
        }
        entries as f64 >= share * (blocks * self.size * self.size) as f64
    }

    /// The share of their blocks that the entries of so many nodes fill.
    fn fill(self, rows: &StripPattern<'_>, samples: usize) -> f64 {
        let covered = self.rows(rows);
        let (mut entries, mut blocks) = (0, 0);
        let mut nodes = Vec::new();
        for node in StripPattern::sample(covered.len() / self.size, samples) {
            nodes.clear();
            for row in (covered.start + node * self.size..).take(self.size) {
                let node_of =
                    |&column: &u32| (column as usize + self.size - self.column_phase) / self.size;
                nodes.extend(rows.columns(row).iter().take(LONGEST_SAMPLED).map(node_of));
            }
            entries += nodes.len();
            nodes.sort();
            nodes.dedup();
            blocks += nodes.len();
        }
        entries as f64 / (blocks * self.size * self.size).max(1) as f64
    }

    /// The rows of a strip that make whole blocks.
    fn rows(self, rows: &StripPattern<'_>) -> Range<usize> {
        let start =
            ((self.row_phase + self.size - rows.first % self.size) % self.size).min(rows.height);
        start..start + (rows.height - start) / self.size * self.size
    }
}
