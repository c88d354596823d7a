//! A rank's rows in plain form.

use biloba_core::{Result, Scalar, check_offsets, ensure, memory};

use crate::{Partition, narrow};

/// A rank's rows of a matrix as compressed sparse rows, with global column numbers.
///
/// A row's entries may come in any order, and repeated ones are summed. None of its methods is
/// collective.
#[derive(Clone, Debug)]
pub struct Rows<T: Scalar> {
    pub(crate) offsets: Vec<usize>,
    pub(crate) columns: Vec<u64>,
    pub(crate) values: Vec<T>,
}

impl<T: Scalar> Rows<T> {
    /// Local row `i` has the columns and values at `offsets[i]..offsets[i + 1]`.
    pub fn new(offsets: Vec<usize>, columns: Vec<u64>, values: Vec<T>) -> Self {
        Self { offsets, columns, values }
    }

    /// An empty list with capacity for `rows` rows and `entries` entries.
    pub(crate) fn with_capacity(rows: usize, entries: usize) -> Result<Self> {
        let mut offsets = memory::with_capacity(rows + 1)?;
        offsets.push(0);
        Ok(Self::new(offsets, memory::with_capacity(entries)?, memory::with_capacity(entries)?))
    }

    /// Appends the next row, as `(column, value)` pairs.
    pub fn push(&mut self, row: impl IntoIterator<Item = (u64, T)>) {
        for (column, value) in row {
            self.columns.push(column);
            self.values.push(value);
        }
        self.offsets.push(self.columns.len());
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    /// The `(column, value)` pairs of row number `row`.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn row(&self, row: usize) -> impl Iterator<Item = (u64, T)> + '_ {
        (self.offsets[row]..self.offsets[row + 1]).map(|at| (self.columns[at], self.values[at]))
    }

    /// Checks the arrays, sorts each row, and sums repeated entries.
    pub(crate) fn normalize(&mut self, partition: &Partition) -> Result<()> {
        let (entries, values) = (self.columns.len(), self.values.len());
        ensure!(entries == values, InvalidInput, "there are {entries} columns but {values} values");
        check_offsets(&self.offsets, entries)?;
        let (given, owned) = (self.offsets.len() - 1, partition.local_len());
        ensure!(given == owned, InvalidInput, "a rank that owns {owned} rows gave {given}");

        let mut scratch = Vec::new();
        let (mut start, mut kept) = (0, 0);
        for row in 0..owned {
            let span = start..self.offsets[row + 1];
            start = span.end;
            if self.columns[span.clone()].is_sorted_by(|left, right| left < right) {
                if kept != span.start {
                    self.columns.copy_within(span.clone(), kept);
                    self.values.copy_within(span.clone(), kept);
                }
                kept += span.len();
            } else {
                scratch.clear();
                scratch.extend(span.map(|at| (self.columns[at], self.values[at])));
                scratch.sort_by_key(|&(column, _)| column);
                for repeats in scratch.chunk_by(|left, right| left.0 == right.0) {
                    let (column, only) = repeats[0];
                    let place = || format!("row {}, column {column}", partition.to_global(row));
                    self.columns[kept] = column;
                    self.values[kept] = match repeats.len() {
                        1 => only,
                        _ => narrow::sum(
                            partition.context(),
                            repeats.iter().map(|&(_, value)| value),
                            place,
                        )?,
                    };
                    kept += 1;
                }
            }
            self.offsets[row + 1] = kept;
        }
        self.columns.truncate(kept);
        self.values.truncate(kept);
        Ok(())
    }
}

impl<T: Scalar> Default for Rows<T> {
    /// No rows yet.
    fn default() -> Self {
        Self::new(vec![0], Vec::new(), Vec::new())
    }
}
