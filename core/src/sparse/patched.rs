//! A matrix's own rows and those that it shares with other processes, read as one.

use super::{Beyond, Csr, Row};
use crate::memory::prefetch;
use crate::{Block, Pattern, Result};

/// The same as [`Patched`], where an accelerator has the borrowed rows' values.
#[derive(Clone, Copy)]
pub struct DeviceFactor<'a> {
    /// That of the borrowed rows.
    pub pattern: &'a Pattern,
    /// Their values, first. They are f64 or complex f64.
    pub values: &'a Block,
    /// The rows that replace them or follow them.
    pub patches: Beyond<'a>,
    /// The bytes of the patches' values.
    pub patch_values: &'a [u8],
}

/// Borrowed rows, of which a few are replaced, and to which a few are added.
#[derive(Clone, Debug)]
pub struct Patched<'a, V> {
    offsets: &'a [usize],
    columns: &'a [u32],
    values: &'a [V],
    height: usize,
    /// For each 32 rows, a bit for each that has a patch, and the number of the first such patch.
    directory: Vec<(u32, u32)>,
    /// The rows that stand in for others. End each with [`replace`](Self::replace).
    pub patches: Csr<V>,
}

impl<'a, V: Copy + Send + Sync> Patched<'a, V> {
    /// With room to add `extra` rows, all of which must then be given.
    pub fn new(offsets: &'a [usize], (columns, values): Row<'a, V>, extra: usize) -> Result<Self> {
        let (height, patches) = (offsets.len() - 1 + extra, Csr::with_capacity(0, 0)?);
        Ok(Self {
            offsets,
            columns,
            values,
            height,
            directory: vec![(0, 0); height.div_ceil(32)],
            patches,
        })
    }

    /// Ends the patch that is being made, as row `row`. Rows are replaced in ascending order.
    pub fn replace(&mut self, row: usize) {
        let (bits, first) = &mut self.directory[row / 32];
        if *bits == 0 {
            *first = self.patches.height() as u32;
        }
        *bits |= 1 << (row % 32);
        self.patches.end_row();
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.height
    }

    /// The rows that have a patch, ascending.
    pub fn patched_rows(&self) -> Vec<u32> {
        let groups =
            self.directory.iter().zip((0..).step_by(32)).filter(|((bits, _), _)| *bits != 0);
        let rows = groups.flat_map(|(_, first)| first..first + 32);
        rows.filter(|&row| self.is_patched(row as usize)).collect()
    }

    /// At least the number of entries.
    pub fn entries(&self) -> usize {
        self.columns.len() + self.patches.columns.len()
    }

    /// One row.
    #[inline(always)]
    pub fn row(&self, row: usize) -> Row<'_, V> {
        if self.is_patched(row) {
            return self.patch(row);
        }
        let span = self.offsets[row]..self.offsets[row + 1];
        (&self.columns[span.clone()], &self.values[span])
    }

    /// The values of these rows end to end, if they are stored so.
    pub(super) fn consecutive_values(&self, rows: &[u32]) -> Option<&'a [V]> {
        let first = *rows.first()? as usize;
        let is_next = |(&row, next): (&u32, usize)| row as usize == next && !self.is_patched(next);
        let values = || &self.values[self.offsets[first]..self.offsets[first + rows.len()]];
        rows.iter().zip(first..).all(is_next).then(values)
    }

    /// Whether a row was replaced or added.
    #[inline(always)]
    pub fn is_patched(&self, row: usize) -> bool {
        self.directory[row / 32].0 >> (row % 32) & 1 == 1
    }

    #[inline(never)]
    fn patch(&self, row: usize) -> Row<'_, V> {
        let (bits, first) = self.directory[row / 32];
        self.patches.row((first + (bits & !(u32::MAX << (row % 32))).count_ones()) as usize)
    }

    /// The columns from about `distance` entries after the start of `row` on, as hints.
    #[inline(always)]
    pub(super) fn columns_after(&self, row: usize, distance: usize) -> &[u32] {
        self.offsets
            .get(row)
            .and_then(|start| self.columns.get(start + distance..))
            .unwrap_or_default()
    }

    /// Asks the cache for where a row starts.
    #[inline(always)]
    pub fn prefetch_offset(&self, row: usize) {
        prefetch(self.offsets, row);
    }

    /// Asks the cache for the first entries of a row.
    #[inline(always)]
    pub(super) fn prefetch_row(&self, row: usize) {
        if let Some(&start) = self.offsets.get(row) {
            [0, 12].into_iter().for_each(|at| prefetch(self.columns, start + at));
            [0, 8, 16].into_iter().for_each(|at| prefetch(self.values, start + at));
            let end = self.offsets.get(row + 1).map_or(start, |&end| end.min(start + 128));
            for at in (start + 24..end).step_by(16) {
                prefetch(self.columns, at);
                [0, 8].into_iter().for_each(|more| prefetch(self.values, at + more));
            }
        }
    }
}
