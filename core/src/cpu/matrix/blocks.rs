//! Dense square blocks, for meshes with several unknowns at each node: one index for each block.
//!
//! A symmetric matrix keeps only the lower one of each pair of blocks, and uses it twice.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::block_layout::{BlockLayout, Index, Span, with_block_size};
use super::multiply::{Call, Operands};
use super::sparse_rows::Collector;
use super::strip::{Bits, Strip, StripPattern};
use super::{Format, Layout, PREFETCH, with_bits};
use crate::Result;
use crate::cpu::field::{Field, Stored, with_pair};
use crate::cpu::simd::{Isa, LANES, QUAD, vectorize};
use crate::memory::{self, Buffer};

/// The nodes whose values are converted at a time.
const NODES: usize = 16;

pub(super) struct Blocks {
    size: usize,
    first_row: usize,
    width: usize,
    covered: Range<usize>,
    index: Arc<Index>,
    /// Each block's values by row, and a spare block: the kernel reads a register for each row.
    values: Buffer,
    symmetric: bool,
    /// While filling, an upper block is stored where its image will be, which is then compared with
    /// it. This is the next such place of each node.
    next_image: Vec<u32>,
    /// Room for the blocks of a node that lacks some of their entries.
    spread: Vec<u8>,
}

impl Blocks {
    pub(super) fn new<W: Bits>(
        strip: &mut Strip<'_>,
        layout: &BlockLayout,
        remainder: &mut Collector<W>,
    ) -> Result<Self> {
        let mut with = |index: &Arc<Index>, symmetric| {
            let blocks = index.columns.len() + 1;
            let mut this = Self {
                size: layout.size,
                first_row: strip.rows.first,
                width: strip.rows.width(),
                covered: layout.rows.clone(),
                index: index.clone(),
                values: Buffer::zeros(blocks, layout.size * layout.size * size_of::<W>())?,
                symmetric,
                next_image: memory::zeros(index.spans.len())?,
                spread: Vec::new(),
            };
            *remainder = Collector::default();
            let suits = with_block_size!(layout.size, |B| fill::<W, B>(
                &mut this, strip, layout, remainder
            ));
            Ok(suits?.then_some(this))
        };
        let halved = layout.lower.as_ref().and_then(|lower| with(lower, true).transpose());
        halved.or_else(|| with(&layout.all, false).transpose()).expect("nothing is mirrored")
    }

    /// A row of a block is held in `N` lanes, of which those past `B` mean nothing.
    #[inline(always)]
    fn kernel<V: Stored<X>, X: Field, const B: usize, const N: usize>(
        &self,
        isa: impl Isa,
        operands: Operands<'_, X>,
    ) {
        let Operands { rows, x, mut output } = operands;
        let (values, Index { spans, columns }) = (self.values.view::<V>(), &*self.index);
        let uncovered = (rows.start..rows.end.min(self.covered.start))
            .chain(rows.start.max(self.covered.end)..rows.end);
        for row in uncovered {
            output.store(isa, row, [X::zero()]);
        }
        let node_at =
            |row: usize| row.saturating_sub(self.covered.start).div_ceil(B).min(spans.len());
        let nodes = node_at(rows.start)..node_at(rows.end);
        assert!(x.len() == self.width && output.y.len() >= self.covered.end);
        for (node, &Span { start, ref mirrored, len }) in nodes.clone().zip(&spans[nodes]) {
            let top = self.covered.start + node * B;
            let columns = &columns[start..][..len as usize];
            let values = values[start * B * B..][..(columns.len() + 1) * B * B].as_ptr();
            let mirrored = mirrored.start as usize..mirrored.end as usize;
            let mut sums = [[X::zero(); N]; B];
            // A closure that is not inlined lacks the instruction set. Only an argument takes the attribute.
            let mut add = std::convert::identity(
                #[inline(always)]
                // SAFETY: `at` is below `len`, and a spare block follows the last. The layout keeps only
                // blocks that start `N` columns or more before the pattern's width, which `x` has.
                |at: usize| unsafe {
                    let left = *columns.get_unchecked(at) as usize;
                    let values = std::slice::from_raw_parts(values.add(at * B * B), 2 * B * B);
                    (left, add_block(isa, values, &*x.as_ptr().add(left).cast(), &mut sums))
                },
            );
            for at in 0..mirrored.start {
                add(at);
            }
            if !mirrored.is_empty() {
                let own: [X; B] = *segment(x, self.first_row + top);
                let own = own.map(|value| [output.alpha * value; N]);
                let y = output.y.as_mut_ptr().wrapping_sub(self.first_row);
                for at in mirrored.clone() {
                    let (left, block) = add(at);
                    // SAFETY: a mirrored block's columns are the rows of an earlier node of the strip.
                    let y = unsafe { &mut *y.wrapping_add(left).cast::<[X; B]>() };
                    let mut lanes = [X::zero(); N];
                    lanes[..B].copy_from_slice(y);
                    for i in 0..B {
                        lanes = isa.mul_add_lanes(block[i], own[i], lanes);
                    }
                    *y = *segment(&lanes, 0);
                }
            }
            for at in mirrored.end..columns.len() {
                add(at);
            }
            let sums: [X; B] = std::array::from_fn(|i| {
                sums[i][1..B].iter().fold(sums[i][0], |sum, &term| sum + term)
            });
            output.store(isa, top, sums);
        }
    }
}

/// Gives up, and says so, at the first block that it mirrors and that differs from its image.
fn fill<W: Bits, const B: usize>(
    Blocks { index, values: buffer, next_image, spread, .. }: &mut Blocks,
    strip: &mut Strip<'_>,
    layout: &BlockLayout,
    remainder: &mut Collector<W>,
) -> Result<bool> {
    let (rows, covered, index) = (strip.rows, &layout.rows, &**index);
    let (stored, next_image) = (buffer.view_mut::<[[W; B]; B]>(), &mut next_image[..]);
    next_image.iter_mut().zip(&index.spans).for_each(|(next, span)| *next = span.mirrored.start);
    remainder.push_rows(strip, 0..covered.start)?;
    for first in covered.clone().step_by(NODES * B) {
        let window = first..covered.end.min(first + NODES * B);
        let mut values = strip.values::<W>(window.clone())?;
        for top in window.step_by(B) {
            let node = (top - covered.start) / B;
            let lefts = &layout.all.columns[layout.all.span(node)];
            let mut given = values
                .split_off(..rows.start(top + B) - rows.start(top))
                .expect("the node's values");
            if !layout.is_dense[node] {
                spread.clear();
                spread.resize(B * B * lefts.len() * size_of::<W>(), 0);
                let spread = memory::cast_mut::<_, W>(spread);
                let entries = (0..B)
                    .flat_map(|i| rows.columns(top + i).iter().map(move |&column| (i, column)));
                for ((i, column), &value) in entries.zip(given) {
                    if layout.columns.contains(&(column as usize)) {
                        let at = lefts.partition_point(|&left| left <= column) - 1;
                        spread[(i * lefts.len() + at) * B + (column - lefts[at]) as usize] = value;
                    } else {
                        remainder.push(top + i, column, value);
                    }
                }
                given = spread;
            }
            let given: [_; B] = std::array::from_fn(|i| {
                &given.as_chunks::<B>().0[i * lefts.len()..][..lefts.len()]
            });
            let block = |at: usize| given.map(|row| row[at]);

            let (span, mirrored) = (index.span(node), &index.spans[node].mirrored);
            let (own, mirrored) =
                ((rows.first + top) as u32, mirrored.start as usize..mirrored.end as usize);
            let upper = lefts.partition_point(|&left| left <= own);
            let upper = upper..upper + lefts.len() - span.len();
            let mut agrees = next_image[node] as usize == mirrored.end;
            for (place, at) in span.zip((0..upper.start).chain(upper.end..lefts.len())) {
                if mirrored.contains(&at) {
                    agrees &= stored[place] == block(at);
                } else {
                    stored[place] = block(at);
                }
            }
            for at in upper {
                let other = node + (lefts[at] - own) as usize / B;
                let place = index.spans[other].start + next_image[other] as usize;
                if next_image[other] == index.spans[other].mirrored.end
                    || index.columns[place] != own
                {
                    return Ok(false);
                }
                stored[place] = std::array::from_fn(|j| given.map(|row| row[at][j]));
                next_image[other] += 1;
            }
            if !agrees {
                return Ok(false);
            }
        }
    }
    remainder.push_rows(strip, covered.end..rows.height)?;
    Ok(true)
}

/// Adds each row's products with `x` to its sums, and returns the rows.
#[inline(always)]
fn add_block<V: Stored<X>, X: Field, const B: usize, const N: usize>(
    isa: impl Isa,
    values: &[V],
    x: &[X; N],
    sums: &mut [[X; N]; B],
) -> [[X; N]; B] {
    isa.prefetch_ahead(values.as_ptr().cast::<[[V; B]; B]>(), PREFETCH);
    let mut block = [[X::zero(); N]; B];
    for i in 0..B {
        block[i] = match N {
            QUAD => *segment(&isa.load_quad::<V, X>(*segment(values, i * B)), 0),
            _ => *segment(&V::load(isa, *segment(values, i * B)), 0),
        };
        sums[i] = isa.mul_add_lanes(block[i], *x, sums[i]);
    }
    block
}

#[inline(always)]
fn segment<T, const B: usize>(values: &[T], start: usize) -> &[T; B] {
    values[start..start + B].try_into().expect("the length is B")
}

impl Format for Blocks {
    fn multiply(&self, call: Call<'_>) {
        with_pair!(real, call.stored, call.kind, |V, X| with_block_size!(self.size, |B| {
            const N: usize = if B <= QUAD { QUAD } else { LANES };
            vectorize!(call.simd, |isa| self.kernel::<V, X, B, N>(isa, call.typed()))
        }));
    }

    fn refill(&mut self, strip: &mut Strip<'_>, layout: &Layout) -> Result<bool> {
        let Layout::Blocks(layout) = layout else { unreachable!("the layout is its own") };
        with_bits!(strip.kind(), |W| with_block_size!(self.size, |B| {
            fill::<W, B>(self, strip, layout, &mut Collector::discarding())
        }))
    }

    fn revisits_rows(&self) -> bool {
        self.symmetric
    }

    fn unpack(&self, rows: StripPattern<'_>, bytes: usize, values: &mut [u8]) {
        let Self { size, first_row, ref covered, .. } = *self;
        // The place of a value, unless only its mirror image is stored, or it is in the remainder.
        let find = |row: usize, column: usize| {
            let span =
                self.index.span(covered.contains(&row).then(|| (row - covered.start) / size)?);
            let lefts = &self.index.columns[span.clone()];
            let at = lefts.partition_point(|&left| left as usize <= column).checked_sub(1)?;
            let within = Some(column - lefts[at] as usize).filter(|&it| it < size)?;
            Some(((span.start + at) * size + (row - covered.start) % size) * size + within)
        };
        with_bits!(bytes bytes, |W| {
            let (values, stored) = (memory::cast_mut::<u8, W>(values), self.values.view::<W>());
            for row in covered.clone() {
                for (value, &column) in values[rows.start(row)..].iter_mut().zip(rows.columns(row)) {
                    let image = || find((column as usize).checked_sub(first_row)?, first_row + row);
                    *value = find(row, column as usize).or_else(image).map_or(*value, |at| stored[at]);
                }
            }
        });
    }

    fn name(&self) -> String {
        format!("{}{1}x{1} blocks", if self.symmetric { "symmetric " } else { "" }, self.size)
    }

    fn bytes(&self) -> usize {
        let Index { spans, columns } = &*self.index;
        self.values.view::<u8>().len() + size_of_val(&columns[..]) + size_of_val(&spans[..])
    }
}
