//! Compressed sparse rows: the plain form of a local matrix, from which all others are made.

use std::ops::Range;

use crate::memory::cast;
use crate::{Result, Scalar, ScalarKind, ensure};

/// Where the entries of a local matrix are. Columns ascend within a row, with no repeats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    width: usize,
    offsets: Vec<usize>,
    columns: Vec<u32>,
}

impl Pattern {
    /// Checks the arrays, on which the kernels then rely. Row `i` is `offsets[i]..offsets[i + 1]`.
    pub fn new(width: usize, offsets: Vec<usize>, columns: Vec<u32>) -> Result<Self> {
        check_offsets(&offsets, columns.len())?;
        let fits = |count| u32::try_from(count).is_ok();
        ensure!(fits(width) && fits(offsets.len() - 1), Limit, "a rank has 2^32 rows or columns");
        let pattern = Self { width, offsets, columns };
        for i in 0..pattern.height() {
            let row = pattern.row(i);
            let ascends = row.is_sorted_by(|left, right| left < right);
            let inside = row.last().is_none_or(|&last| (last as usize) < width);
            ensure!(ascends && inside, InvalidInput, "row {i} is unsorted or out of range");
        }
        Ok(pattern)
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Where each row starts, and then the number of entries.
    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    /// The column of each entry.
    pub fn columns(&self) -> &[u32] {
        &self.columns
    }

    /// The positions of a row's entries.
    #[inline]
    pub fn span(&self, row: usize) -> Range<usize> {
        self.offsets[row]..self.offsets[row + 1]
    }

    /// The columns of a row's entries.
    #[inline]
    pub fn row(&self, row: usize) -> &[u32] {
        &self.columns[self.span(row)]
    }

    /// The position of an entry, if it is stored.
    #[inline]
    pub fn find(&self, row: usize, column: usize) -> Option<usize> {
        let column = u32::try_from(column).ok()?;
        Some(self.offsets[row] + self.row(row).binary_search(&column).ok()?)
    }
}

/// An error unless `offsets` rise from 0 to `entries`.
pub fn check_offsets(offsets: &[usize], entries: usize) -> Result<()> {
    ensure!(offsets.first() == Some(&0), InvalidInput, "row offsets must start at 0");
    ensure!(offsets.is_sorted(), InvalidInput, "row offsets must not decrease");
    let last = offsets[offsets.len() - 1];
    ensure!(
        last == entries,
        InvalidInput,
        "row offsets end at {last}, but there are {entries} entries"
    );
    Ok(())
}

/// A [`Pattern`] with values of any scalar type.
#[derive(Clone, Copy, Debug)]
pub struct CsrView<'a> {
    pattern: &'a Pattern,
    kind: ScalarKind,
    values: &'a [u8],
}

impl<'a> CsrView<'a> {
    /// # Panics
    /// Unless there is one value for each entry.
    pub fn new<T: Scalar>(pattern: &'a Pattern, values: &'a [T]) -> Self {
        assert_eq!(values.len(), pattern.columns.len(), "one value for each entry");
        Self { pattern, kind: T::KIND, values: cast(values) }
    }

    /// Where the entries are.
    pub fn pattern(&self) -> &'a Pattern {
        self.pattern
    }

    /// The type of the values.
    pub fn kind(&self) -> ScalarKind {
        self.kind
    }

    /// The values, as bytes.
    pub fn bytes(&self) -> &'a [u8] {
        self.values
    }
}
