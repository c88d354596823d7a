//! Compressed sparse rows: the plain form of a local matrix, from which all others are made.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::memory::cast;
use crate::{Block, Result, Scalar, ScalarKind, WideScalar, ensure, error, parallel, sparse};

/// Where the entries of a local matrix are. Columns ascend within a row, with no repeats.
#[derive(Clone, Debug)]
pub struct Pattern {
    width: usize,
    /// The plain format shares these two.
    pub(crate) offsets: Arc<Vec<usize>>,
    pub(crate) columns: Arc<Vec<u32>>,
    /// How the CPU stores matrices on this pattern, once it has stored one.
    pub(crate) plan: OnceLock<Arc<dyn Any + Send + Sync>>,
    /// What an accelerator keeps of it, for all matrices on it.
    pub on_device: OnceLock<Arc<dyn Any + Send + Sync>>,
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        (self.width, &self.offsets, &self.columns) == (other.width, &other.offsets, &other.columns)
    }
}

impl Pattern {
    /// Checks the arrays, on which the kernels then rely. Row `i` is `offsets[i]..offsets[i + 1]`.
    pub fn new(width: usize, offsets: Vec<usize>, columns: Vec<u32>) -> Result<Self> {
        Self::checked(width, offsets, columns, |offsets, columns| {
            rows_ascend(offsets, columns, width)
        })
    }

    /// The same, on the threads of the current pool.
    pub fn new_in_strips(width: usize, offsets: Vec<usize>, columns: Vec<u32>) -> Result<Self> {
        Self::checked(width, offsets, columns, |offsets, columns| {
            let ascend =
                |rows: Range<usize>| rows_ascend(&offsets[rows.start..=rows.end], columns, width);
            !parallel::map(sparse::strips(offsets.len() - 1), ascend).contains(&false)
        })
    }

    /// `is_sound` is given offsets that start at 0 and end at the last column, but may not ascend.
    fn checked(
        width: usize,
        offsets: Vec<usize>,
        columns: Vec<u32>,
        is_sound: impl Fn(&[usize], &[u32]) -> bool,
    ) -> Result<Self> {
        if (offsets.first(), offsets.last()) != (Some(&0), Some(&columns.len())) {
            check_offsets(&offsets, columns.len())?;
        }
        let fits = |count| u32::try_from(count).is_ok();
        ensure!(fits(width) && fits(offsets.len() - 1), Limit, "a rank has 2^32 rows or columns");
        let (offsets, columns) = (Arc::new(offsets), Arc::new(columns));
        let (plan, on_device) = Default::default();
        let pattern = Self { width, offsets, columns, plan, on_device };
        let is_fine = |row: &[u32]| {
            row.is_sorted_by(|left, right| left < right)
                && row.last().is_none_or(|&last| (last as usize) < width)
        };
        if !is_sound(&pattern.offsets, &pattern.columns) {
            check_offsets(&pattern.offsets, pattern.columns.len())?;
            let row = (0..pattern.height()).take_while(|&row| is_fine(pattern.row(row))).count();
            return Err(error!(InvalidInput, "row {row} is unsorted or out of range"));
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

/// Whether `offsets` and the columns of their rows ascend, and stay below `width`. Every descent must then be at
/// the start of a row, and counting both kinds needs no branch that depends on a row's length.
fn rows_ascend(offsets: &[usize], columns: &[u32], width: usize) -> bool {
    let (first, end) = (offsets[0], offsets[offsets.len() - 1]);
    let Some(columns) = columns.get(first..end).filter(|_| offsets.is_sorted()) else {
        return false;
    };
    let descents =
        columns.iter().zip(columns.iter().skip(1)).filter(|(left, right)| left >= right).count();
    let (mut at_starts, mut greatest) = (0, None);
    for pair in offsets.windows(2).filter(|pair| pair[0] < pair[1]) {
        let last = columns[pair[1] - first - 1];
        at_starts += usize::from(columns.get(pair[1] - first).is_some_and(|&next| last >= next));
        greatest = greatest.max(Some(last));
    }
    descents == at_starts && greatest.is_none_or(|column| (column as usize) < width)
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
    factors: Option<[&'a [u8]; 2]>,
    on_device: Option<&'a Block>,
}

impl<'a> CsrView<'a> {
    /// # Panics
    /// Unless there is one value for each entry.
    pub fn new<T: Scalar>(pattern: &'a Pattern, values: &'a [T]) -> Self {
        assert_eq!(values.len(), pattern.columns.len(), "one value for each entry");
        Self { pattern, kind: T::KIND, values: cast(values), factors: None, on_device: None }
    }

    /// `diag(left) A diag(right)`, which is worked out only as a back end reads it.
    ///
    /// # Panics
    /// Unless there is one value for each entry, and one factor for each row and each column.
    pub fn scaled<W: WideScalar>(
        pattern: &'a Pattern,
        values: &'a [W],
        left: &'a [W],
        right: &'a [W],
    ) -> Self {
        assert_eq!((left.len(), right.len()), (pattern.height(), pattern.width));
        Self { factors: Some([cast(left), cast(right)]), ..Self::new(pattern, values) }
    }

    /// The same matrix, whose values before scaling are also the first ones of `copy`.
    #[must_use]
    pub fn with_device_copy(self, copy: Option<&'a Block>) -> Self {
        Self { on_device: copy, ..self }
    }

    /// The values before scaling, if an accelerator has them.
    pub fn device_copy(&self) -> Option<&'a Block> {
        self.on_device
    }

    /// Where the entries are.
    pub fn pattern(&self) -> &'a Pattern {
        self.pattern
    }

    /// The type of the values.
    pub fn kind(&self) -> ScalarKind {
        self.kind
    }

    /// The values before scaling.
    pub(crate) fn bytes(&self) -> &'a [u8] {
        self.values
    }

    /// The bytes of the left and the right factors, if it is scaled.
    pub fn factors(&self) -> Option<[&'a [u8]; 2]> {
        self.factors
    }
}
