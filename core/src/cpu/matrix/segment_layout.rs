//! Groups the entries of 16 consecutive rows by the segment of `x` that they read.
//!
//! A step takes each row's next entry, if it lies within 32 columns of the least such entry. A mask
//! stands in for padding, as in SPC5: Bramas and Kus, PeerJ Comput. Sci. 4, 2018.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{StripPattern, WINDOW};
use crate::cpu::simd::Avx512;
use crate::{Result, memory};

/// The rows of a slice, and so the lanes of a step.
pub(super) const ROWS: usize = 16;

/// The columns of a segment: two registers of f32, which one permutation reads.
pub(super) const COLUMNS: usize = 32;

/// Tenths of a nanosecond for a step here, and in the sliced format for an entry and for a row.
const STEP_COST: usize = 26;
const ENTRY_COST: usize = 3;
const ROW_COST: usize = 7;

pub(super) struct SegmentLayout {
    pub avx512: Avx512,
    pub steps: Vec<Segment>,
    /// Where the steps of each slice start, and where the last ends.
    pub slices: Vec<usize>,
    /// The first entry of each window of rows.
    pub windows: Vec<usize>,
    /// Each entry's column within its segment, by step and then by row. [`ROWS`] spare ones follow.
    pub offsets: Vec<u8>,
    pub width: usize,
}

/// What one step reads.
#[derive(Clone, Copy)]
#[repr(C, packed(2))]
pub(super) struct Segment {
    /// The first column of the segment, which ends within the matrix.
    pub base: u32,
    /// A bit for each row that has an entry.
    pub rows: u16,
}

impl SegmentLayout {
    /// `None` unless a sample of the rows says that it is faster than slices.
    pub(super) fn find(avx512: Avx512, strip: &StripPattern<'_>) -> Result<Option<Self>> {
        // The gathers take signed 32-bit places.
        if strip.width() < COLUMNS || strip.entries() > i32::MAX as usize {
            return Ok(None);
        }
        // SAFETY: `avx512` proves that the features are present.
        unsafe { Self::find_with_features(avx512, strip) }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vl,popcnt")]
    fn find_with_features(avx512: Avx512, strip: &StripPattern<'_>) -> Result<Option<Self>> {
        let count = strip.height.div_ceil(ROWS);
        let (mut own_cost, mut sliced_cost, mut sampled) = (0, 0, 0);
        for slice in StripPattern::sample(count, 64) {
            sliced_cost += ROW_COST * ROWS;
            sampled += 1;
            for_each_step(strip, slice, |step, _| {
                own_cost += STEP_COST;
                sliced_cost += ENTRY_COST * step.rows.count_ones() as usize;
            });
        }
        if own_cost >= sliced_cost || strip.entries() == 0 {
            return Ok(None);
        }
        let steps = 2 * own_cost / STEP_COST * count / sampled;
        let mut layout = Self {
            avx512,
            steps: memory::with_capacity(steps.min(strip.entries()))?,
            slices: memory::with_capacity(count + 1)?,
            windows: (0..strip.height).step_by(WINDOW).map(|row| strip.start(row)).collect(),
            offsets: memory::zeros(strip.entries() + ROWS)?,
            width: strip.width(),
        };
        let Self { steps, slices, offsets, .. } = &mut layout;
        let mut entry = 0;
        for slice in 0..count {
            slices.push(steps.len());
            memory::reserve(steps, strip.start(strip.height.min((slice + 1) * ROWS)) - entry)?;
            for_each_step(strip, slice, |step, packed| {
                steps.push(step);
                offsets[entry..][..ROWS].copy_from_slice(&packed);
                entry += step.rows.count_ones() as usize;
            });
        }
        slices.push(steps.len());
        Ok(Some(layout))
    }

    /// Copies the `values` of a window from the order of its rows, which start at `starts`, to that of its steps.
    pub(super) fn arrange<W: Copy>(
        &self,
        window: usize,
        starts: &[usize],
        values: &[W],
        into: &mut [W],
    ) {
        const CHUNK: usize = 512;
        let mut into = &mut into[self.windows[window]..];
        let mut copy = |places: &[u32]| {
            let part = into.split_off_mut(..places.len()).expect("room for the window");
            part.iter_mut().zip(places).for_each(|(value, &place)| *value = values[place as usize]);
        };
        self.avx512.enter(
            #[inline(always)]
            || {
                let (mut places, mut len) = ([0; CHUNK + ROWS], 0);
                for first in (0..starts.len() - 1).step_by(ROWS) {
                    let (slice, mut next) =
                        ((window * WINDOW + first) / ROWS, places_of(starts, first));
                    for step in &self.steps[self.slices[slice]..self.slices[slice + 1]] {
                        // SAFETY: `self.avx512` proves that the features are present.
                        let packed: [u32; ROWS] = unsafe {
                            let packed = _mm512_mask_compress_epi32(next, step.rows, next);
                            next =
                                _mm512_mask_add_epi32(next, step.rows, next, _mm512_set1_epi32(1));
                            cast(packed)
                        };
                        places[len..][..ROWS].copy_from_slice(&packed);
                        len += step.rows.count_ones() as usize;
                        if len >= CHUNK {
                            copy(&places[..std::mem::take(&mut len)]);
                        }
                    }
                }
                copy(&places[..len]);
            },
        );
    }
}

/// Where the rows from `first` on start, counted from the first of all. Rows past the last are empty.
#[inline(always)]
fn places_of(starts: &[usize], first: usize) -> __m512i {
    let mut places = [0u32; ROWS];
    for (lane, place) in places.iter_mut().enumerate() {
        *place = (starts[(first + lane).min(starts.len() - 1)] - starts[0]) as u32;
    }
    cast(places)
}

/// Visits each step of a slice, with the offsets of its entries packed to the front.
#[target_feature(enable = "avx512f,avx512bw,avx512vl,popcnt")]
#[inline]
fn for_each_step(
    strip: &StripPattern<'_>,
    slice: usize,
    mut visit: impl FnMut(Segment, [u8; ROWS]),
) {
    let (starts, columns) = strip.of_rows(&(slice * ROWS..strip.height.min((slice + 1) * ROWS)));
    let (mut next, ends) = (places_of(starts, 0), places_of(starts, 1));
    let last_base = u32::try_from(strip.width() - COLUMNS).unwrap_or(u32::MAX);
    loop {
        let unfinished = _mm512_cmplt_epu32_mask(next, ends);
        if unfinished == 0 {
            return;
        }
        // SAFETY: only rows with an entry left are read, and those entries lie within `columns`.
        let heads = unsafe {
            _mm512_mask_i32gather_epi32::<4>(
                _mm512_set1_epi32(-1),
                unfinished,
                next,
                columns.as_ptr().cast(),
            )
        };
        let base = _mm512_reduce_min_epu32(heads).min(last_base);
        let offsets = _mm512_sub_epi32(heads, _mm512_set1_epi32(base as i32));
        let rows =
            _mm512_mask_cmplt_epu32_mask(unfinished, offsets, _mm512_set1_epi32(COLUMNS as i32));
        next = _mm512_mask_add_epi32(next, rows, next, _mm512_set1_epi32(1));
        let packed = _mm512_mask_compress_epi32(offsets, rows, offsets);
        visit(Segment { base, rows }, cast(_mm512_cvtepi32_epi8(packed)));
    }
}
