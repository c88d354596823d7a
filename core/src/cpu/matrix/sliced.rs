//! Slices of eight rows side by side, for unstructured meshes.
#![allow(unsafe_code)]

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::bundles::BUNDLE;
use super::multiply::{Call, Operands, Output};
use super::slice_layout::{SliceLayout, Window};
use super::strip::{Bits, Strip, StripPattern};
use super::{Format, Layout, PREFETCH, WINDOW, with_bits};
use crate::Result;
use crate::cpu::field::{Field, Stored, with_pair};
use crate::cpu::simd::{Isa, LANES, vectorize};
use crate::memory::{Buffer, cast, cast_mut};

pub(super) struct Sliced {
    layout: Arc<SliceLayout>,
    values: Buffer,
}

impl Sliced {
    pub(super) fn new(strip: &mut Strip<'_>, layout: Arc<SliceLayout>) -> Result<Self> {
        let values = Buffer::zeros(layout.len * LANES, strip.kind().bytes())?;
        let mut this = Self { layout, values };
        with_bits!(strip.kind(), |W| this.fill::<W>(strip)).map(|()| this)
    }

    fn fill<W: Bits>(&mut self, strip: &mut Strip<'_>) -> Result<()> {
        for (window, rows) in self.layout.windows.iter().zip(strip.rows.windows()) {
            let (offsets, slices) =
                (strip.rows.of_rows(&rows).0, &mut self.values.view_mut()[window.starts.0..]);
            window.interleave(offsets, strip.values::<W>(rows)?, slices, |value| value);
        }
        Ok(())
    }

    #[inline(always)]
    fn kernel<V: Stored<X>, X: Field>(&self, isa: impl Isa, operands: Operands<'_, X>) {
        let Operands { rows, x, mut output } = operands;
        assert_eq!(x.len(), self.layout.width);
        let windows = &self.layout.windows[rows.start / WINDOW..];
        let mut sums = [X::zero(); WINDOW];
        for (at, (window, first)) in windows.iter().zip(rows.step_by(WINDOW)).enumerate() {
            let values = &self.values.view::<[V; LANES]>()[window.starts.0..];
            let offsets = &self.layout.offsets.view::<[u16; LANES]>()[window.starts.1..];
            // In a banded order, the next window's new columns are those just past this one's.
            let end = |window: &Window| (window.base + window.reach) as usize;
            let new = windows.get(at + 1).map_or(0, |next| end(next).saturating_sub(end(window)));
            let step = new.div_ceil(window.lengths.len()).min(256 / size_of::<X>());
            let x = &x[window.base as usize..];
            // SAFETY: an offset is a column of the checked pattern less the base, or zero as
            // padding in a window whose base is such a column. `x` has the pattern's width.
            unsafe {
                if window.wide {
                    let offsets = cast::<_, [u32; LANES]>(&offsets[..2 * window.len()]);
                    window.multiply(isa, (values, offsets), (x, step), &mut sums, (&output, first));
                } else {
                    window.multiply(isa, (values, offsets), (x, step), &mut sums, (&output, first));
                }
            }
            store(isa, &mut output, first, &sums);
        }
    }

    #[inline(always)]
    fn bundle_kernel<V: Stored<X>, X: Field>(
        &self,
        isa: impl Isa,
        x: &[u8],
        calls: ArrayVec<Call<'_>, BUNDLE>,
    ) {
        let (x, rows) = (cast::<_, [X; BUNDLE]>(x), calls[0].rows.clone());
        assert_eq!(x.len(), self.layout.width);
        let mut outputs: ArrayVec<_, BUNDLE> =
            calls.into_iter().map(|call| call.typed::<X>().output).collect();
        let mut bundles = [[X::zero(); BUNDLE]; WINDOW];
        for (window, first) in
            self.layout.windows[rows.start / WINDOW..].iter().zip(rows.step_by(WINDOW))
        {
            let values = &self.values.view::<[V; LANES]>()[window.starts.0..];
            let offsets = &self.layout.offsets.view::<[u16; LANES]>()[window.starts.1..];
            let x = &x[window.base as usize..];
            // SAFETY: as in `kernel`.
            unsafe {
                if window.wide {
                    let offsets = cast::<_, [u32; LANES]>(&offsets[..2 * window.len()]);
                    window.multiply_bundles(isa, (values, offsets), x, &mut bundles);
                } else {
                    window.multiply_bundles(isa, (values, offsets), x, &mut bundles);
                }
            }
            let mut sums = [[X::zero(); WINDOW]; BUNDLE];
            for (row, bundle) in bundles.iter().enumerate() {
                (0..BUNDLE).for_each(|column| sums[column][row] = bundle[column]);
            }
            for (output, sums) in outputs.iter_mut().zip(&sums) {
                store(isa, output, first, sums);
            }
        }
    }
}

#[inline(always)]
fn store<X: Field>(isa: impl Isa, output: &mut Output<'_, X>, first: usize, sums: &[X; WINDOW]) {
    if first + WINDOW <= output.y.len() {
        for (row, &sums) in (first..).step_by(2 * LANES).zip(sums.as_chunks::<{ 2 * LANES }>().0) {
            output.store(isa, row, sums);
        }
    } else {
        output.store_last(isa, first, sums);
    }
}

/// A column, counted from its window's first.
trait Offset: Sized {
    fn load(lanes: &[Self; LANES]) -> [u32; LANES];
}

impl Offset for u32 {
    #[inline(always)]
    fn load(lanes: &[Self; LANES]) -> [u32; LANES] {
        *lanes
    }
}

impl Offset for u16 {
    /// Two at a time, since the number of loads limits the kernel.
    #[inline(always)]
    fn load(lanes: &[Self; LANES]) -> [u32; LANES] {
        let mut wide = [0; LANES];
        for (pair, wide) in lanes.as_chunks::<2>().0.iter().zip(wide.as_chunks_mut::<2>().0) {
            let both: u32 = bytemuck::cast(*pair);
            *wide = [both & 0xffff, both >> 16];
            if cfg!(target_endian = "big") {
                wide.reverse();
            }
        }
        wide
    }
}

impl Window {
    /// Each slice prefetches `step` values of `x` for the next window.
    ///
    /// # Safety
    /// Every offset is an index into `x`.
    #[inline(always)]
    unsafe fn multiply<V: Stored<X>, X: Field, I: Offset>(
        &self,
        isa: impl Isa,
        (mut values, mut offsets): (&[[V; LANES]], &[[I; LANES]]),
        (x, step): (&[X], usize),
        sums_by_row: &mut [X; WINDOW],
        (output, first): (&Output<'_, X>, usize),
    ) {
        let mut frontier = x.as_ptr().wrapping_add(self.reach as usize);
        for (slice, (rows, &length)) in self.rows.iter().zip(&self.lengths).enumerate() {
            output.prefetch::<LANES>(isa, first + WINDOW / 2 + slice * LANES);
            frontier = frontier.wrapping_add(step);
            isa.prefetch(frontier);
            if step * size_of::<X>() > 64 {
                isa.prefetch_ahead(frontier.cast::<[u8; 192]>(), 64);
            }
            let (slice_values, slice_offsets);
            (slice_values, values) = values.split_at(length.into());
            (slice_offsets, offsets) = offsets.split_at(length.into());
            let mut sums = [X::zero(); LANES];
            for (values, offsets) in slice_values.iter().zip(slice_offsets) {
                isa.prefetch_stream(values, PREFETCH);
                isa.prefetch_stream(offsets, PREFETCH / 2);
                let (values, offsets) = (V::load(isa, *values), I::load(offsets));
                for i in 0..LANES {
                    // SAFETY: the caller's promise.
                    let x = unsafe { *x.get_unchecked(offsets[i] as usize) };
                    sums[i] = values[i].mul_add(isa, x, sums[i]);
                }
            }
            let sums = std::hint::black_box(sums);
            if self.in_order {
                sums_by_row[slice * LANES..][..LANES].copy_from_slice(&sums);
            } else {
                rows.iter().zip(sums).for_each(|(&row, sum)| sums_by_row[usize::from(row)] = sum);
            }
        }
    }

    /// # Safety
    /// Every offset is an index into `x`.
    #[inline(always)]
    unsafe fn multiply_bundles<V: Stored<X>, X: Field, I: Copy + Into<u32>>(
        &self,
        isa: impl Isa,
        (mut values, mut offsets): (&[[V; LANES]], &[[I; LANES]]),
        x: &[[X; BUNDLE]],
        sums_by_row: &mut [[X; BUNDLE]; WINDOW],
    ) {
        for (rows, &length) in self.rows.iter().zip(&self.lengths) {
            let (slice_values, slice_offsets);
            (slice_values, values) = values.split_at(length.into());
            (slice_offsets, offsets) = offsets.split_at(length.into());
            let mut sums = [[X::zero(); BUNDLE]; LANES];
            for (values, offsets) in slice_values.iter().zip(slice_offsets) {
                isa.prefetch_stream(values, PREFETCH);
                isa.prefetch_stream(offsets, PREFETCH / 2);
                let values = V::load(isa, *values);
                for i in 0..LANES {
                    // SAFETY: the caller's promise.
                    let x = unsafe { *x.get_unchecked(offsets[i].into() as usize) };
                    for column in 0..BUNDLE {
                        sums[i][column] = values[i].mul_add(isa, x[column], sums[i][column]);
                    }
                }
            }
            let sums = std::hint::black_box(sums);
            rows.iter().zip(sums).for_each(|(&row, sum)| sums_by_row[usize::from(row)] = sum);
        }
    }
}

impl Format for Sliced {
    fn multiply(&self, call: Call<'_>) {
        with_pair!(call.stored, call.kind, |V, X| {
            vectorize!(call.simd, |isa| self.kernel::<V, X>(isa, call.typed()))
        });
    }

    fn refill(&mut self, strip: &mut Strip<'_>, _: &Layout) -> Result<bool> {
        with_bits!(strip.kind(), |W| self.fill::<W>(strip)).map(|()| true)
    }

    fn takes_bundles(&self) -> bool {
        true
    }

    fn multiply_bundles(&self, x: &[u8], calls: ArrayVec<Call<'_>, BUNDLE>) {
        let Call { simd, stored, kind, .. } = calls[0];
        with_pair!(real, stored, kind, |V, X| {
            vectorize!(simd, |isa| self.bundle_kernel::<V, X>(isa, x, calls))
        });
    }

    fn unpack(&self, rows: StripPattern<'_>, bytes: usize, values: &mut [u8]) {
        with_bits!(bytes bytes, |W| {
            let values = cast_mut::<u8, W>(values);
            for (window, first) in self.layout.windows.iter().zip((0..).step_by(WINDOW)) {
                let mut slices = &self.values.view::<[W; LANES]>()[window.starts.0..];
                for (members, &length) in window.rows.iter().zip(&window.lengths) {
                    let slice = slices.split_off(..length.into()).expect("the window's values");
                    let members = members.iter().map(|&row| first + usize::from(row)).enumerate();
                    for (lane, row) in members.filter(|it| it.1 < rows.height) {
                        let own = &mut values[rows.start(row)..rows.start(row + 1)];
                        own.iter_mut().zip(slice).for_each(|(value, lanes)| *value = lanes[lane]);
                    }
                }
            }
        });
    }

    fn name(&self) -> String {
        let wide = self.layout.windows.iter().any(|window| window.wide);
        format!("slices with {}-bit columns", if wide { 32 } else { 16 })
    }

    fn bytes(&self) -> usize {
        let arrays = self.values.view::<u8>().len() + self.layout.offsets.view::<u8>().len();
        arrays + size_of_val(&self.layout.windows[..])
    }
}
