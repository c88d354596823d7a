//! Slices of 16 rows that read `x` a segment at a time, for meshes whose neighbouring rows have
//! neighbouring columns. One AVX-512 permutation takes the place of up to 16 loads.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::sync::Arc;

use arrayvec::ArrayVec;
use bytemuck::cast;

use super::bundles::BUNDLE;
use super::multiply::{Call, Operands};
use super::segment_layout::{COLUMNS, ROWS, SegmentLayout};
use super::strip::{Bits, Strip, StripPattern};
use super::{Format, Layout, PREFETCH, WINDOW, with_bits};
use crate::cpu::field::{Field, Stored, with_pair};
use crate::cpu::simd::{Avx512, Isa, LANES};
use crate::memory::{Buffer, cast_mut};
use crate::{Precision, Result};

pub(super) struct Segmented {
    layout: Arc<SegmentLayout>,
    /// As the offsets are, with as many spare ones.
    values: Buffer,
}

impl Segmented {
    pub(super) fn new(strip: &mut Strip<'_>, layout: Arc<SegmentLayout>) -> Result<Self> {
        let values = Buffer::zeros(layout.offsets.len(), strip.kind().bytes())?;
        let mut this = Self { layout, values };
        with_bits!(strip.kind(), |W| this.fill::<W>(strip)).map(|()| this)
    }

    fn fill<W: Bits>(&mut self, strip: &mut Strip<'_>) -> Result<()> {
        for (window, rows) in strip.rows.windows().enumerate() {
            let starts = strip.rows.of_rows(&rows).0;
            self.layout.arrange(window, starts, strip.values::<W>(rows)?, self.values.view_mut());
        }
        Ok(())
    }

    /// Multiplies up to `N` columns at once, which share the decoding of each step.
    #[inline(always)]
    fn kernel<V: Stored<X>, X: Field, const N: usize>(&self, columns: &mut [Operands<'_, X>]) {
        let SegmentLayout { avx512, steps, slices, windows, offsets, width } = &*self.layout;
        let (isa, values, rows) = (avx512.0, self.values.view::<V>(), columns[0].rows.clone());
        let xs: [&[X]; N] = std::array::from_fn(|j| columns[j.min(columns.len() - 1)].x);
        assert!(xs.iter().all(|x| x.len() == *width));
        assert!(values.len() == offsets.len() && rows.start % WINDOW == 0);
        let mut entry = windows[rows.start / WINDOW];
        for (ends, row) in slices[rows.start / ROWS..].windows(2).zip(rows.step_by(ROWS)) {
            for column in &*columns {
                column.output.prefetch::<ROWS>(isa, row + WINDOW);
            }
            let two_lines =
                |start: *const u8| isa.prefetch_ahead(start.cast::<[u8; 128]>(), PREFETCH / 4);
            two_lines(steps.as_ptr().wrapping_add(ends[0]).cast());
            two_lines(offsets.as_ptr().wrapping_add(entry));
            isa.prefetch_ahead(ends.as_ptr(), PREFETCH / 16);
            let mut sums = [[X::zero(); ROWS]; N];
            for step in &steps[ends[0]..ends[1]] {
                // SAFETY: the steps' masks count the entries, which `ROWS` spare ones follow.
                let entries: (&[V; ROWS], &[u8; ROWS]) = unsafe {
                    (&*values.as_ptr().add(entry).cast(), &*offsets.as_ptr().add(entry).cast())
                };
                isa.prefetch_ahead(entries.0.as_ptr(), PREFETCH);
                for j in 0..N {
                    // SAFETY: a segment ends within the pattern's width, which each `x` has.
                    let segment: &[X; COLUMNS] =
                        unsafe { &*xs[j].as_ptr().add(step.base as usize).cast() };
                    isa.prefetch_ahead(segment.as_ptr(), 256 * size_of::<X>());
                    sums[j] = add_step(*avx512, step.rows, entries, segment, sums[j]);
                }
                entry += u32::from(step.rows).count_ones() as usize;
            }
            for (&sums, Operands { output, .. }) in sums.iter().zip(&mut *columns) {
                if row + ROWS <= output.y.len() {
                    output.store(isa, row, sums);
                } else {
                    output.store_last(isa, row, &{ sums });
                }
            }
        }
    }
}

/// Adds one entry's product to the sum of each of `rows`.
///
/// Each expansion merges into its own source. Zen 4 and 5 wait for the old contents of the target
/// even where it is zeroed, and that would chain all steps together.
#[inline(always)]
fn add_step<V: Stored<X>, X: Field>(
    avx512: Avx512,
    rows: u16,
    (values, offsets): (&[V; ROWS], &[u8; ROWS]),
    segment: &[X; COLUMNS],
    sums: [X; ROWS],
) -> [X; ROWS] {
    let eight =
        |first: usize| *values[first..].first_chunk::<LANES>().expect("at most half are skipped");
    // SAFETY: `avx512` proves that the features are present.
    unsafe {
        let offsets = _mm512_cvtepu8_epi32(cast(*offsets));
        let offsets = _mm512_mask_expand_epi32(offsets, rows, offsets);
        if X::KIND.precision == Precision::F32 {
            let values: __m512 = match V::KIND.precision {
                Precision::F32 => cast(*values),
                Precision::F16 => _mm512_cvtph_ps(cast(*values)),
                _ => cast([V::load(avx512.0, eight(0)), V::load(avx512.0, eight(LANES))]),
            };
            let [low, high]: [__m512; 2] = cast(*segment);
            let x = _mm512_permutex2var_ps(low, offsets, high);
            let values = _mm512_mask_expand_ps(values, rows, values);
            return cast(_mm512_mask3_fmadd_ps(values, x, cast(sums), rows));
        }
        let (segment, mut sums): ([__m512d; 4], [__m512d; 2]) = (cast(*segment), cast(sums));
        let halves = [_mm512_castsi512_si256(offsets), _mm512_extracti64x4_epi64::<1>(offsets)];
        for (half, first) in [(0, 0), (1, u32::from(rows as u8).count_ones() as usize)] {
            let (rows, offsets) = ((rows >> (8 * half)) as u8, _mm512_cvtepu32_epi64(halves[half]));
            let x = _mm512_mask_blend_pd(
                _mm512_test_epi64_mask(offsets, _mm512_set1_epi64(COLUMNS as i64 / 2)),
                _mm512_permutex2var_pd(segment[0], offsets, segment[1]),
                _mm512_permutex2var_pd(segment[2], offsets, segment[3]),
            );
            let values: __m512d = cast(V::load(avx512.0, eight(first)));
            let values = _mm512_mask_expand_pd(values, rows, values);
            sums[half] = _mm512_mask3_fmadd_pd(values, x, sums[half], rows);
        }
        cast(sums)
    }
}

impl Format for Segmented {
    fn multiply(&self, call: Call<'_>) {
        with_pair!(real, call.stored, call.kind, |V, X| self.layout.avx512.enter(
            #[inline(always)]
            || self.kernel::<V, X, 1>(&mut [call.typed()])
        ));
    }

    fn takes_bundles(&self) -> bool {
        true
    }

    /// A segment must be contiguous, so it reads the columns where they are.
    fn multiply_bundles(&self, _: &[u8], calls: ArrayVec<Call<'_>, BUNDLE>) {
        let Call { stored, kind, .. } = calls[0];
        with_pair!(real, stored, kind, |V, X| {
            let mut columns: ArrayVec<_, BUNDLE> = calls.into_iter().map(Call::typed).collect();
            self.layout.avx512.enter(
                #[inline(always)]
                || self.kernel::<V, X, BUNDLE>(&mut columns),
            )
        });
    }

    fn refill(&mut self, strip: &mut Strip<'_>, _: &Layout) -> Result<bool> {
        with_bits!(strip.kind(), |W| self.fill::<W>(strip)).map(|()| true)
    }

    fn unpack(&self, rows: StripPattern<'_>, bytes: usize, values: &mut [u8]) {
        let SegmentLayout { steps, slices, windows, .. } = &*self.layout;
        with_bits!(bytes bytes, |W| {
            let (values, stored, mut at) = (cast_mut::<u8, W>(values), self.values.view::<W>(), 0);
            for (ends, first) in slices.windows(2).zip((0..).step_by(ROWS)) {
                at = if first % WINDOW == 0 { windows[first / WINDOW] } else { at };
                let mut next: [_; ROWS] = std::array::from_fn(|i| rows.start(rows.height.min(first + i)));
                for step in &steps[ends[0]..ends[1]] {
                    let mut left = step.rows;
                    while left != 0 {
                        let place = &mut next[left.trailing_zeros() as usize];
                        (values[*place], *place, at, left) = (stored[at], *place + 1, at + 1, left & (left - 1));
                    }
                }
            }
        });
    }

    fn name(&self) -> String {
        "segments with 8-bit columns".into()
    }

    fn bytes(&self) -> usize {
        let SegmentLayout { steps, slices, offsets, .. } = &*self.layout;
        self.values.view::<u8>().len()
            + offsets.len()
            + size_of_val(&steps[..])
            + size_of_val(&slices[..])
    }
}
