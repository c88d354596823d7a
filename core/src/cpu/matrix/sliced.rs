//! Slices of eight rows side by side, for unstructured meshes.
//!
//! Rows are sorted by length within a window, so that slices need little padding. Columns are
//! 16-bit offsets in each window that spans few enough. This is SELL-C-σ: Kreutzer, Hager, Wellein,
//! Fehske and Bishop, SIAM J. Sci. Comput. 36(5), 2014.
#![allow(unsafe_code)]

use std::cmp::Reverse;

use bytemuck::Pod;

use super::multiply::{Call, Operands, Scaling};
use super::strip::{Bits, Strip, StripPattern};
use super::{Format, PREFETCH, WINDOW};
use crate::Result;
use crate::cpu::field::{Field, Stored, with_pair};
use crate::cpu::simd::{Isa, LANES, vectorize};
use crate::memory::Buffer;

const SLICES: usize = WINDOW / LANES;

pub(super) struct Sliced {
    layout: Layout,
    /// Both arrays go by window, slice, entry and then lane.
    values: Buffer,
    offsets: Buffer,
}

pub(super) struct Layout {
    windows: Vec<Window>,
    width: usize,
    /// The lengths of the two arrays, in lanes of values and of 16-bit words.
    lens: (usize, usize),
}

struct Window {
    /// The row in each lane of each slice. Lanes past the strip's end are empty.
    rows: [[u8; LANES]; SLICES],
    lengths: [u16; SLICES],
    /// Where it starts in the two arrays.
    starts: (usize, usize),
    /// The column that offsets count from.
    base: u32,
    /// The largest offset.
    reach: u32,
    /// Whether offsets take 32 bits.
    wide: bool,
}

impl Layout {
    /// Sorts the rows into slices, unless they are too uneven.
    pub(super) fn find(strip: &StripPattern<'_>) -> Option<Self> {
        let mut layout = Self { windows: Vec::new(), width: strip.width(), lens: (0, 0) };
        for first in (0..strip.height).step_by(WINDOW) {
            let mut order: [_; WINDOW] = std::array::from_fn(|row| (Reverse(0), row as u8));
            let (mut least, mut most) = (u32::MAX, 0);
            for (row, (length, _)) in (first..strip.height).zip(&mut order) {
                let columns = strip.columns(row);
                length.0 = u16::try_from(columns.len()).ok()?;
                least = least.min(columns.first().copied().unwrap_or(u32::MAX));
                most = most.max(columns.last().copied().unwrap_or(0));
            }
            order.sort_unstable_by_key(|&(Reverse(length), row)| {
                u32::from(!length) << 8 | u32::from(row)
            });
            let base = least.min(most);
            let window = Window {
                rows: bytemuck::cast(order.map(|(_, row)| row)),
                lengths: std::array::from_fn(|slice| order[slice * LANES].0.0),
                starts: layout.lens,
                base,
                reach: most - base,
                wide: most - base > u32::from(u16::MAX),
            };
            layout.lens.0 += window.len();
            layout.lens.1 += window.len() << u8::from(window.wide);
            layout.windows.push(window);
        }
        let little_padding = 2 * layout.lens.0 * LANES <= 3 * strip.entries();
        little_padding.then_some(layout)
    }
}

impl Window {
    /// The lanes of values that it holds.
    #[inline(always)]
    fn len(&self) -> usize {
        self.lengths.iter().map(|&length| usize::from(length)).sum()
    }

    fn fill<W: Bits, I: Pod>(
        &self,
        strip: &Strip<'_, W>,
        first: usize,
        mut values: &mut [[W; LANES]],
        mut offsets: &mut [[I; LANES]],
        narrow: impl Fn(u32) -> I,
    ) {
        for (rows, &length) in self.rows.iter().zip(&self.lengths) {
            let length = usize::from(length);
            let (slice_values, slice_offsets);
            (slice_values, values) = values.split_at_mut(length);
            (slice_offsets, offsets) = offsets.split_at_mut(length);
            for (lane, &row) in rows.iter().enumerate() {
                let row = first + usize::from(row);
                let (columns, values) =
                    if row < strip.rows.height { strip.row(row) } else { (&[][..], &[][..]) };
                for (k, (&column, &value)) in columns.iter().zip(values).enumerate() {
                    slice_values[k][lane] = value;
                    slice_offsets[k][lane] = narrow(column - self.base);
                }
            }
        }
    }

    /// # Safety
    /// Every offset is an index into `x`.
    #[inline(always)]
    unsafe fn multiply<V: Stored<X>, X: Field, I: Copy + Into<u32>>(
        &self,
        isa: impl Isa,
        (mut values, mut offsets): (&[[V; LANES]], &[[I; LANES]]),
        x: &[X],
        sums_by_row: &mut [X; WINDOW],
        y: &[X],
    ) {
        // In a banded order, the next window's new columns are those just past this one's.
        let frontier = x.as_ptr().wrapping_add(self.reach as usize);
        for (slice, (rows, &length)) in self.rows.iter().zip(&self.lengths).enumerate() {
            for stream in [frontier, y.as_ptr()] {
                isa.prefetch_ahead(stream.cast::<[X; LANES]>().wrapping_add(slice), 0);
            }
            let (slice_values, slice_offsets);
            (slice_values, values) = values.split_at(length.into());
            (slice_offsets, offsets) = offsets.split_at(length.into());
            let mut sums = [X::zero(); LANES];
            for (values, offsets) in slice_values.iter().zip(slice_offsets) {
                isa.prefetch_ahead(values, PREFETCH);
                isa.prefetch_ahead(offsets, PREFETCH / 2);
                let values = V::load(isa, *values);
                for i in 0..LANES {
                    // SAFETY: the caller's promise.
                    let x = unsafe { *x.get_unchecked(offsets[i].into() as usize) };
                    sums[i] = values[i].mul_add(isa, x, sums[i]);
                }
            }
            for (row, sum) in rows.iter().zip(std::hint::black_box(sums)) {
                sums_by_row[usize::from(*row)] = sum;
            }
        }
    }
}

impl Sliced {
    pub(super) fn new<W: Bits>(strip: &Strip<'_, W>, layout: Layout) -> Result<Self> {
        let mut values = Buffer::zeros(layout.lens.0 * LANES, size_of::<W>())?;
        let mut offsets = Buffer::zeros(layout.lens.1 * LANES, size_of::<u16>())?;
        for (window, first) in layout.windows.iter().zip((0..).step_by(WINDOW)) {
            let values = &mut values.view_mut()[window.starts.0..];
            let offsets = &mut offsets.view_mut::<[u16; LANES]>()[window.starts.1..];
            if window.wide {
                let offsets = crate::memory::cast_mut(&mut offsets[..2 * window.len()]);
                window.fill(strip, first, values, offsets, |offset| offset);
            } else {
                window.fill(strip, first, values, offsets, |offset| offset as u16);
            }
        }
        Ok(Self { layout, values, offsets })
    }

    #[inline(always)]
    fn kernel<V: Stored<X>, X: Field>(&self, isa: impl Isa, operands: Operands<'_, X>) {
        let Operands { rows, scaling, x, y } = operands;
        assert_eq!(x.len(), self.layout.width);
        let windows = &self.layout.windows[rows.start / WINDOW..];
        let mut sums = [X::zero(); WINDOW];
        for (window, y) in windows.iter().zip(y[rows].chunks_mut(WINDOW)) {
            let values = &self.values.view::<[V; LANES]>()[window.starts.0..];
            let offsets = &self.offsets.view::<[u16; LANES]>()[window.starts.1..];
            let x = &x[window.base as usize..];
            // SAFETY: an offset is a column of the checked pattern less the base, or zero as
            // padding in a window whose base is such a column. `x` has the pattern's width.
            unsafe {
                if window.wide {
                    let offsets = crate::memory::cast(&offsets[..2 * window.len()]);
                    window.multiply::<V, X, u32>(isa, (values, offsets), x, &mut sums, y);
                } else {
                    window.multiply(isa, (values, offsets), x, &mut sums, y);
                }
            }
            store_all(isa, scaling, &sums, y);
        }
    }
}

#[inline(always)]
fn store_all<X: Field>(isa: impl Isa, scaling: Scaling<X>, sums: &[X], y: &mut [X]) {
    for (y, &sum) in y.iter_mut().zip(sums) {
        scaling.store_one(isa, sum, y);
    }
}

impl Format for Sliced {
    fn multiply(&self, call: Call<'_>) {
        with_pair!(call.stored, call.kind, |V, X| {
            vectorize!(call.simd, |isa| self.kernel::<V, X>(isa, call.typed()))
        });
    }

    fn name(&self) -> String {
        let wide = self.layout.windows.iter().any(|window| window.wide);
        format!("slices with {}-bit columns", if wide { 32 } else { 16 })
    }

    fn bytes(&self) -> usize {
        let arrays = self.values.view::<u8>().len() + self.offsets.view::<u8>().len();
        arrays + size_of_val(&self.layout.windows[..])
    }
}
