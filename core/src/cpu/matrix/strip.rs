//! The rows that a format is built from.

use std::ops::Range;

use bytemuck::Pod;

use super::{Scratch, Values, WINDOW};
use crate::memory::{self, Buffer};
use crate::{Pattern, Result, ScalarKind};

/// The bits of a value. Building a format only moves and compares them, so it compiles once for
/// each size. All bits clear is zero.
pub(super) trait Bits: Pod + PartialEq + Default + Send + Sync {}

impl<T: Pod + PartialEq + Default + Send + Sync> Bits for T {}

/// Consecutive rows of a pattern, numbered from 0. Columns keep the pattern's numbers.
#[derive(Clone, Copy)]
pub(super) struct StripPattern<'a> {
    pub(super) pattern: &'a Pattern,
    pub(super) first: usize,
    pub(super) height: usize,
}

impl<'a> StripPattern<'a> {
    pub(super) fn new(pattern: &'a Pattern, rows: &Range<usize>) -> Self {
        Self { pattern, first: rows.start, height: rows.len() }
    }

    pub(super) fn windows(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.height).step_by(WINDOW).map(move |start| start..self.height.min(start + WINDOW))
    }

    /// The pattern's own offsets of these rows and of the next, and the rows' columns.
    pub(super) fn of_rows(&self, rows: &Range<usize>) -> (&'a [usize], &'a [u32]) {
        let offsets = &self.pattern.offsets()[self.first + rows.start..=self.first + rows.end];
        (offsets, &self.pattern.columns()[offsets[0]..offsets[rows.len()]])
    }

    pub(super) fn width(&self) -> usize {
        self.pattern.width()
    }

    /// Whether the whole pattern is.
    pub(super) fn is_square(&self) -> bool {
        self.pattern.height() == self.pattern.width()
    }

    pub(super) fn entries(&self) -> usize {
        self.start(self.height)
    }

    /// The position in the strip of a row's first entry.
    #[inline]
    pub(super) fn start(&self, row: usize) -> usize {
        self.pattern.offsets()[self.first + row] - self.pattern.offsets()[self.first]
    }

    #[inline]
    pub(super) fn columns(&self, row: usize) -> &'a [u32] {
        self.pattern.row(self.first + row)
    }

    /// Copies of the offsets and the columns.
    pub(super) fn to_csr(self) -> Result<(Vec<usize>, Vec<u32>)> {
        let offsets = memory::collect((0..self.height + 1).map(|row| self.start(row)))?;
        Ok((offsets, memory::collect(self.of_rows(&(0..self.height)).1.iter().copied())?))
    }

    /// Up to `count` of the numbers below `len`, spread so as not to fall in step with a grid.
    pub(super) fn sample(len: usize, count: usize) -> impl Iterator<Item = usize> + Clone {
        const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
        let pick = move |i: usize| ((i as f64 * GOLDEN_RATIO).fract() * len as f64) as usize;
        (0..count.min(len)).map(move |i| if len <= count { i } else { pick(i) })
    }
}

/// A [`StripPattern`] with its values.
pub(super) struct Strip<'a> {
    pub(super) rows: StripPattern<'a>,
    values: Values<'a>,
}

impl<'a> Strip<'a> {
    pub(super) fn new(rows: StripPattern<'a>, values: Values<'a>) -> Self {
        Self { rows, values }
    }

    /// The type of its values.
    pub(super) fn kind(&self) -> ScalarKind {
        self.values.stored
    }

    /// The values of these rows, as bits of their size or as bytes. Ask for about a window at a time.
    pub(super) fn values<W: Bits>(&mut self, rows: Range<usize>) -> Result<&[W]> {
        let first = self.rows.first;
        self.values.of_rows(first + rows.start..first + rows.end).map(memory::cast)
    }

    /// A copy of all values.
    pub(super) fn copy_values(&mut self) -> Result<Buffer> {
        let mut buffer = Buffer::zeros(self.rows.entries(), self.kind().bytes())?;
        self.copy_values_to(&mut buffer).map(|()| buffer)
    }

    pub(super) fn copy_values_to(&mut self, buffer: &mut Buffer) -> Result<()> {
        let (rows, bytes) = (self.rows, self.kind().bytes());
        for window in rows.windows() {
            let span = rows.start(window.start) * bytes..rows.start(window.end) * bytes;
            buffer.view_mut::<u8>()[span].copy_from_slice(self.values(window)?);
        }
        Ok(())
    }

    pub(super) fn into_scratch(self) -> Scratch {
        self.values.scratch
    }
}
