//! The rows that a format is built from.

use std::ops::Range;

use bytemuck::Pod;

use crate::{Pattern, Result, memory};

/// The bits of a value. Building a format only moves and compares them, so it compiles once for
/// each size. All bits clear is zero.
pub(super) trait Bits: Pod + PartialEq + Default + Send + Sync {}

impl<T: Pod + PartialEq + Default + Send + Sync> Bits for T {}

/// Consecutive rows of a pattern, numbered from 0. Columns keep the pattern's numbers.
#[derive(Clone, Copy)]
pub(super) struct StripPattern<'a> {
    pattern: &'a Pattern,
    pub(super) first: usize,
    pub(super) height: usize,
}

impl<'a> StripPattern<'a> {
    pub(super) fn range(&self) -> Range<usize> {
        self.first..self.first + self.height
    }

    pub(super) fn width(&self) -> usize {
        self.pattern.width()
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
        let mut columns = memory::with_capacity(self.entries())?;
        (0..self.height).for_each(|row| columns.extend_from_slice(self.columns(row)));
        Ok((offsets, columns))
    }

    /// Up to `count` of the numbers below `len`, spread so as not to fall in step with a grid.
    pub(super) fn sample(len: usize, count: usize) -> impl Iterator<Item = usize> + Clone {
        const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
        let pick = move |i: usize| ((i as f64 * GOLDEN_RATIO).fract() * len as f64) as usize;
        (0..count.min(len)).map(move |i| if len <= count { i } else { pick(i) })
    }
}

/// A [`StripPattern`] with its values.
pub(super) struct Strip<'a, W> {
    pub(super) rows: StripPattern<'a>,
    pub(super) values: &'a [W],
}

impl<'a, W: Bits> Strip<'a, W> {
    pub(super) fn new(pattern: &'a Pattern, rows: Range<usize>, values: &'a [W]) -> Self {
        Self { rows: StripPattern { pattern, first: rows.start, height: rows.len() }, values }
    }

    #[inline]
    pub(super) fn row(&self, row: usize) -> (&'a [u32], &'a [W]) {
        let columns = self.rows.columns(row);
        (columns, &self.values[self.rows.start(row)..][..columns.len()])
    }

    /// Whether the square where the strip's rows and the same columns cross equals its transpose,
    /// bit for bit.
    pub(super) fn is_symmetric(&self) -> Result<bool> {
        let StripPattern { pattern, first, height } = self.rows;
        let origin = pattern.offsets()[first];
        let columns = &pattern.columns()[origin..];
        // Rows are visited in order, so each row's upper entries are claimed from left to right.
        let mut unclaimed: Vec<Range<usize>> = memory::with_capacity(height)?;
        for row in 0..height {
            let (start, end) = (self.rows.start(row), self.rows.start(row + 1));
            let mut at = start;
            while at < end && columns[at] as usize <= first + row {
                let earlier = (columns[at] as usize).wrapping_sub(first);
                if let Some(upper) = unclaimed.get_mut(earlier) {
                    let Some(mirror) = upper.next() else { return Ok(false) };
                    if columns[mirror] as usize != first + row
                        || self.values[mirror] != self.values[at]
                    {
                        return Ok(false);
                    }
                }
                at += 1;
            }
            unclaimed.push(at..end);
        }
        let outside = |at: usize| columns[at] as usize >= first + height;
        Ok(unclaimed.into_iter().all(|mut upper| upper.next().is_none_or(outside)))
    }
}
