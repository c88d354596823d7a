//! Dense square blocks, for meshes with several unknowns at each node: one index for each block.
//!
//! A symmetric matrix keeps only the lower one of each pair of blocks, and uses it twice.

use std::ops::Range;

use super::multiply::{Call, Operands};
use super::strays::Collector;
use super::strip::{Bits, Strip, StripPattern};
use super::{Format, PREFETCH};
use crate::cpu::field::{Field, Stored, with_pair};
use crate::cpu::simd::{Isa, vectorize};
use crate::memory;
use crate::{Result, ScalarKind};

/// Where blocks lie. A rank's rows may begin or end within a node; such rows are strays.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    size: usize,
    /// The first row, and column, of the matrix at which a block starts.
    phase: usize,
}

impl Shape {
    /// The shape of block that the entries nearly fill, if there is one. Four and six unknowns a
    /// node are served by blocks of two and three.
    pub(super) fn find(rows: &StripPattern<'_>, stored: ScalarKind) -> Option<Self> {
        let shapes =
            [(3, 0), (3, 1), (3, 2), (2, 0), (2, 1)].map(|(size, phase)| Self { size, phase });
        shapes.into_iter().filter(|_| !stored.complex).find(|shape| shape.is_filled(rows))
    }

    fn is_filled(self, rows: &StripPattern<'_>) -> bool {
        let covered = self.rows(rows);
        let (mut entries, mut blocks) = (0, 0);
        let mut nodes = Vec::new();
        for node in StripPattern::sample(covered.len() / self.size, 64) {
            nodes.clear();
            for row in (covered.start + node * self.size..).take(self.size) {
                let node_of =
                    |&column: &u32| (column as usize + self.size - self.phase) / self.size;
                nodes.extend(rows.columns(row).iter().map(node_of));
            }
            entries += nodes.len();
            nodes.sort_unstable();
            nodes.dedup();
            blocks += nodes.len();
        }
        blocks > 0 && 5 * entries >= 4 * blocks * self.size * self.size
    }

    /// The rows of a strip that make whole blocks.
    fn rows(self, rows: &StripPattern<'_>) -> Range<usize> {
        let start =
            ((self.phase + self.size - rows.first % self.size) % self.size).min(rows.height);
        start..start + (rows.height - start) / self.size * self.size
    }
}

pub(super) struct Blocks {
    size: usize,
    first_row: usize,
    covered: Range<usize>,
    /// For each row of blocks: where it starts, and where its mirrored blocks start and end.
    spans: Vec<Span>,
    /// The first column of each block.
    columns: Vec<u32>,
    /// Each block's values by row. The words only give the alignment.
    values: Vec<u64>,
    value_bytes: usize,
    symmetric: bool,
}

struct Span {
    start: usize,
    mirrored: Range<u32>,
    len: u32,
}

impl Blocks {
    pub(super) fn new<W: Bits>(
        strip: &Strip<'_, W>,
        shape: Shape,
        strays: &mut Collector<W>,
    ) -> Result<Self> {
        match shape.size {
            2 => Self::build::<W, 2>(strip, shape, strays),
            _ => Self::build::<W, 3>(strip, shape, strays),
        }
    }

    fn build<W: Bits, const B: usize>(
        strip: &Strip<'_, W>,
        shape: Shape,
        strays: &mut Collector<W>,
    ) -> Result<Self> {
        let StripPattern { first, height, .. } = strip.rows;
        let covered = shape.rows(&strip.rows);
        let symmetric = strip.is_symmetric()?;
        let width = strip.rows.width();
        let block_columns = shape.phase..shape.phase + width.saturating_sub(shape.phase) / B * B;
        let own_columns = first + covered.start..(first + covered.end).min(block_columns.end);

        let mut spans = memory::with_capacity(covered.len() / B)?;
        let mut columns: Vec<u32> = memory::with_capacity(strip.rows.entries() / (B * B) * 5 / 4)?;
        let mut values: Vec<u64> = memory::with_capacity(size_of_val(strip.values) / 8 * 5 / 4)?;
        let mut leave_out = |row: usize, kept: &Range<usize>| {
            let (mut columns, mut values) = strip.row(row);
            let inside = |column: &u32| kept.contains(&(*column as usize));
            if !(columns.first().is_none_or(inside) && columns.last().is_none_or(inside)) {
                let outside = columns.iter().zip(values).filter(|(column, _)| !inside(column));
                outside.for_each(|(&column, &value)| strays.push(row, column, value));
                let start = columns.iter().position(inside).unwrap_or(0);
                let span = start..start + columns.iter().filter(|column| inside(column)).count();
                (columns, values) = (&columns[span.clone()], &values[span]);
            }
            (columns, values)
        };
        (0..covered.start).for_each(|row| _ = leave_out(row, &(0..0)));
        for top in covered.clone().step_by(B) {
            let mut rows: [_; B] = std::array::from_fn(|i| leave_out(top + i, &block_columns));
            let mut span = Span { start: columns.len(), mirrored: 0..0, len: 0 };
            while let Some(&least) = rows.iter().filter_map(|(columns, _)| columns.first()).min() {
                let left = least as usize - (least as usize - shape.phase) % B;
                let block: [[W; B]; B] =
                    std::array::from_fn(|i| take_block_row(&mut rows[i], left));
                let has_twin = symmetric
                    && own_columns.contains(&left)
                    && own_columns.contains(&(first + top));
                if has_twin && left > first + top {
                    continue;
                }
                if has_twin && left < first + top {
                    let start =
                        if span.mirrored.is_empty() { span.len } else { span.mirrored.start };
                    span.mirrored = start..span.len + 1;
                }
                let used = columns.len() * size_of_val(&block);
                values.resize((used + size_of_val(&block)).div_ceil(8), 0);
                memory::cast_mut(&mut values)[used..][..size_of_val(&block)]
                    .copy_from_slice(bytemuck::bytes_of(&block));
                columns.push(left as u32);
                span.len += 1;
            }
            spans.push(span);
        }
        (covered.end..height).for_each(|row| _ = leave_out(row, &(0..0)));
        let value_bytes = columns.len() * size_of::<[[W; B]; B]>();
        Ok(Self {
            size: B,
            first_row: first,
            covered,
            spans,
            columns,
            values,
            value_bytes,
            symmetric,
        })
    }

    #[inline(always)]
    fn kernel<V: Stored<X>, X: Field, const B: usize>(
        &self,
        isa: impl Isa,
        operands: Operands<'_, X>,
    ) {
        let Operands { rows, scaling, x, y } = operands;
        let blocks: &[[[V; B]; B]] =
            memory::cast(&memory::cast::<_, u8>(&self.values)[..self.value_bytes]);
        let uncovered = (rows.start..rows.end.min(self.covered.start))
            .chain(rows.start.max(self.covered.end)..rows.end);
        for row in uncovered {
            scaling.store_one(isa, X::zero(), &mut y[row]);
        }
        let node_at =
            |row: usize| row.saturating_sub(self.covered.start).div_ceil(B).min(self.spans.len());
        for node in node_at(rows.start)..node_at(rows.end) {
            let (span, top) = (&self.spans[node], self.covered.start + node * B);
            let columns = &self.columns[span.start..][..span.len as usize];
            let blocks = &blocks[span.start..][..span.len as usize];
            let mirrored = span.mirrored.start as usize..span.mirrored.end as usize;
            let mut sums = [X::zero(); B];
            for plain in [0..mirrored.start, mirrored.end..columns.len()] {
                for (block, &left) in blocks[plain.clone()].iter().zip(&columns[plain]) {
                    isa.prefetch_ahead(block, PREFETCH);
                    add_block(isa, &load(isa, block), segment(x, left as usize), &mut sums);
                }
            }
            if !mirrored.is_empty() {
                let mut own: [X; B] = *segment(x, self.first_row + top);
                for value in &mut own {
                    *value = scaling.alpha * *value;
                }
                for (block, &left) in blocks[mirrored.clone()].iter().zip(&columns[mirrored]) {
                    isa.prefetch_ahead(block, PREFETCH);
                    let block = load(isa, block);
                    add_block(isa, &block, segment(x, left as usize), &mut sums);
                    let y = segment_mut::<X, B>(y, left as usize - self.first_row);
                    for j in 0..B {
                        for i in 0..B {
                            y[j] = block[i][j].mul_add(isa, own[i], y[j]);
                        }
                    }
                }
            }
            scaling.store(isa, sums, segment_mut(y, top));
        }
    }
}

/// Removes the entries of columns `left..left + B` from the front of a row.
#[inline(always)]
fn take_block_row<W: Bits, const B: usize>(
    (columns, values): &mut (&[u32], &[W]),
    left: usize,
) -> [W; B] {
    let mut row = [W::default(); B];
    let mut taken = 0;
    if columns.get(B - 1).is_some_and(|&last| last as usize == left + B - 1) {
        (row, taken) = (*segment(values, 0), B);
    }
    while let Some(slot) =
        columns.get(taken).and_then(|&column| row.get_mut(column as usize - left))
    {
        *slot = values[taken];
        taken += 1;
    }
    (*columns, *values) = (&columns[taken..], &values[taken..]);
    row
}

#[inline(always)]
fn load<V: Stored<X>, X: Field, const B: usize>(isa: impl Isa, block: &[[V; B]; B]) -> [[X; B]; B] {
    let mut wide = [[X::zero(); B]; B];
    for i in 0..B {
        for j in 0..B {
            wide[i][j] = block[i][j].load_one(isa);
        }
    }
    wide
}

#[inline(always)]
fn add_block<X: Field, const B: usize>(
    isa: impl Isa,
    block: &[[X; B]; B],
    x: &[X; B],
    sums: &mut [X; B],
) {
    for i in 0..B {
        let mut sum = block[i][0] * x[0];
        for j in 1..B {
            sum = block[i][j].mul_add(isa, x[j], sum);
        }
        sums[i] = sums[i] + sum;
    }
}

#[inline(always)]
fn segment<T, const B: usize>(values: &[T], start: usize) -> &[T; B] {
    values[start..start + B].try_into().expect("the length is B")
}

#[inline(always)]
fn segment_mut<T, const B: usize>(values: &mut [T], start: usize) -> &mut [T; B] {
    (&mut values[start..start + B]).try_into().expect("the length is B")
}

impl Format for Blocks {
    fn multiply(&self, call: Call<'_>) {
        with_pair!(real, call.stored, call.kind, |V, X| match self.size {
            2 => vectorize!(call.simd, |isa| self.kernel::<V, X, 2>(isa, call.typed())),
            _ => vectorize!(call.simd, |isa| self.kernel::<V, X, 3>(isa, call.typed())),
        });
    }

    fn revisits_rows(&self) -> bool {
        self.symmetric
    }

    fn name(&self) -> String {
        format!("{}{1}x{1} blocks", if self.symmetric { "symmetric " } else { "" }, self.size)
    }

    fn bytes(&self) -> usize {
        self.value_bytes + size_of_val(&self.columns[..]) + size_of_val(&self.spans[..])
    }
}
