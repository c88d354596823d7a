//! The values of a matrix as they are stored: scaled, and rounded.

use std::ops::Range;

use super::WINDOW;
use crate::cpu::Simd;
use crate::cpu::convert::convert_bytes;
use crate::memory::{Buffer, cast, cast_mut};
use crate::{C32, C64, CsrView, Precision, Result, Scalar, ScalarKind, parallel, sparse};

/// `precision`, or a narrower one that holds the values as well.
pub fn narrowest(simd: Simd, matrix: CsrView<'_>, precision: Precision) -> Result<Precision> {
    if matrix.kind().precision.bytes() < precision.bytes() {
        return Ok(matrix.kind().precision);
    }
    let own = matrix.kind().with(precision);
    let holds = |narrow, rows| Values::new(simd, matrix, own).fit_in(narrow, rows);
    for narrow in [Precision::F16, Precision::F32] {
        if narrow.bytes() < precision.bytes() {
            let strips = sparse::strips_with_entries(
                matrix.pattern().height(),
                matrix.pattern().columns().len(),
            );
            if !parallel::try_map(strips, |rows| holds(own.with(narrow), rows))?.contains(&false) {
                return Ok(narrow);
            }
        }
    }
    Ok(precision)
}

/// Reads a matrix some rows at a time, so that what must be converted can stay in cache.
pub struct Values<'a> {
    simd: Simd,
    matrix: CsrView<'a>,
    pub(super) stored: ScalarKind,
    pub(super) scratch: Scratch,
}

/// Room for the values on their way, which a format keeps from one set of values to the next.
#[derive(Default)]
pub(super) struct Scratch {
    scaled: Buffer,
    rounded: Buffer,
}

impl<'a> Values<'a> {
    /// Gives the values of `matrix` as `stored`.
    pub fn new(simd: Simd, matrix: CsrView<'a>, stored: ScalarKind) -> Self {
        Self::with(simd, matrix, stored, Scratch::default())
    }

    pub(super) fn with(
        simd: Simd,
        matrix: CsrView<'a>,
        stored: ScalarKind,
        scratch: Scratch,
    ) -> Self {
        Self { simd, matrix, stored, scratch }
    }

    /// Whether `narrow` holds those of these rows exactly.
    pub(super) fn fit_in(&mut self, narrow: ScalarKind, rows: Range<usize>) -> Result<bool> {
        const CHUNK: usize = 4096;
        let (simd, own) = (self.simd, self.stored);
        let (mut narrowed, mut restored) = ([0u64; CHUNK / 8], [0u64; CHUNK / 8]);
        for first in rows.clone().step_by(WINDOW) {
            for values in self.of_rows(first..rows.end.min(first + WINDOW))?.chunks(CHUNK) {
                let narrowed =
                    &mut cast_mut(&mut narrowed)[..values.len() / own.bytes() * narrow.bytes()];
                let restored = &mut cast_mut(&mut restored)[..values.len()];
                convert_bytes(simd, own, values, narrow, narrowed);
                convert_bytes(simd, narrow, narrowed, own, restored);
                if restored != values {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Those of the whole matrix, converted on the threads of the current pool.
    pub fn all(&mut self) -> Result<&[u8]> {
        let Self { simd, matrix, stored, .. } = *self;
        if matrix.factors().is_none() && matrix.kind() == stored {
            return Ok(matrix.bytes());
        }
        let (offsets, height) = (matrix.pattern().offsets(), matrix.pattern().height());
        let all = room(&mut self.scratch.rounded, offsets[height] * stored.bytes())?;
        let mut rest = &mut *all;
        let parts = sparse::strips(height).into_iter().filter_map(|rows| {
            let bytes = (offsets[rows.end] - offsets[rows.start]) * stored.bytes();
            Some((rest.split_off_mut(..bytes)?, rows))
        });
        parallel::try_map(parts, |(mut part, rows)| {
            let mut values = Self::new(simd, matrix, stored);
            rows.clone().step_by(WINDOW).try_for_each(|first| {
                let window = values.of_rows(first..rows.end.min(first + WINDOW))?;
                part.split_off_mut(..window.len())
                    .expect("the rows add up")
                    .copy_from_slice(window);
                Ok(())
            })
        })?;
        Ok(all)
    }

    pub(super) fn of_rows(&mut self, rows: Range<usize>) -> Result<&[u8]> {
        let (matrix, mut kind) = (self.matrix, self.matrix.kind());
        let offsets = matrix.pattern().offsets();
        let entries = offsets[rows.start]..offsets[rows.end];
        let mut values = &matrix.bytes()[entries.start * kind.bytes()..entries.end * kind.bytes()];
        if let Some(factors) = matrix.factors() {
            kind = self.stored.compute();
            let scaled = room(&mut self.scratch.scaled, entries.len() * kind.bytes())?;
            let scale = match (kind.precision, kind.complex) {
                (Precision::F64, false) => scale::<f64>,
                (Precision::F64, true) => scale::<C64>,
                (_, false) => scale::<f32>,
                (_, true) => scale::<C32>,
            };
            scale(matrix, factors, rows, scaled);
            values = scaled;
        }
        if kind != self.stored {
            let rounded = room(&mut self.scratch.rounded, entries.len() * self.stored.bytes())?;
            convert_bytes(self.simd, kind, values, self.stored, rounded);
            values = rounded;
        }
        Ok(values)
    }
}

fn room(buffer: &mut Buffer, bytes: usize) -> Result<&mut [u8]> {
    if buffer.view::<u8>().len() < bytes {
        *buffer = Buffer::zeros(bytes + bytes / 4, 1)?;
    }
    Ok(&mut buffer.view_mut()[..bytes])
}

/// The factors are multiplied first, so that equal ones keep a matrix symmetric, bit for bit.
fn scale<S: Scalar>(matrix: CsrView<'_>, factors: [&[u8]; 2], rows: Range<usize>, into: &mut [u8]) {
    let offsets = &matrix.pattern().offsets()[rows.start..=rows.end];
    let entries = offsets[0]..offsets[rows.len()];
    let [left, right] = factors.map(cast::<_, S::Wide>);
    let columns = &matrix.pattern().columns()[entries.clone()];
    let values = &cast::<_, S::Wide>(matrix.bytes())[entries];
    let into = &mut cast_mut::<_, S>(into)[..columns.len()];
    let mut at = 0;
    for (&end, &left) in offsets[1..].iter().zip(&left[rows]) {
        let end = columns.len().min(end - offsets[0]);
        sparse::prefetch_after((&columns[at..], &values[at..]));
        while at < end {
            into[at] = S::narrow(values[at] * (left * right[columns[at] as usize]));
            at += 1;
        }
    }
}
