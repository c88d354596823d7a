//! Building a matrix from entries that any rank may give.

mod dirichlet;
mod merging;
mod plan;
mod scatter;
mod triplets;

use biloba_core::Summation;
use biloba_core::{Error, Result, Scalar, error};

use self::merging::MergedRows;
pub use self::plan::AssemblyPlan;
pub(crate) use self::triplets::{Entry, Triplets, route};
use crate::{Matrix, Partition};

/// A matrix under construction. Any rank may add to any row, in any order.
///
/// Values added at one place are summed wide and rounded once. Only [`finish`](Self::finish) and
/// [`finish_on`](Self::finish_on) are collective, and they report a bad index, on every rank. To
/// assemble on one pattern many times, make an [`AssemblyPlan`].
#[derive(Debug)]
#[must_use = "nothing is built until `finish`"]
pub struct Assembly<T: Scalar> {
    rows: Partition,
    columns: Partition,
    /// The first error is kept for `finish` to report, and later entries are ignored.
    entries: Result<Entries<T>>,
}

#[derive(Debug)]
enum Entries<T: Scalar> {
    Merged(MergedRows<T>),
    /// Unsummed, for a reproducible context: a running sum would depend on which rank adds what.
    Kept(Triplets<T>),
}

impl<T: Scalar> Assembly<T> {
    /// A square matrix, whose columns are divided like its rows.
    pub fn new(partition: &Partition) -> Self {
        Self::rectangular(partition, partition)
    }

    /// A matrix that multiplies vectors divided by `columns`, and gives ones divided by `rows`.
    pub fn rectangular(rows: &Partition, columns: &Partition) -> Self {
        let entries = match rows.context().strategy().summation {
            Summation::Binned => Entries::Kept(Triplets::new(rows)),
            Summation::Rounded => Entries::Merged(MergedRows::new(rows, columns)),
        };
        Self { rows: rows.clone(), columns: columns.clone(), entries: Ok(entries) }
    }

    /// Adds `value` at a global row and column.
    #[inline]
    pub fn add(&mut self, row: u64, column: u64, value: T) {
        self.add_row(row, &[column], &[value]);
    }

    /// Adds a dense block, such as an element's matrix, whose values go row by row.
    pub fn add_block(&mut self, rows: &[u64], columns: &[u64], values: &[T]) {
        let (height, width, given) = (rows.len(), columns.len(), values.len());
        if given != height * width {
            return self
                .fail(error!(InvalidInput, "a {height} x {width} block was given {given} values"));
        }
        for (&row, values) in rows.iter().zip(values.chunks(width.max(1))) {
            self.add_row(row, columns, values);
        }
    }

    #[inline]
    fn add_row(&mut self, row: u64, columns: &[u64], values: &[T]) {
        let added = match &mut self.entries {
            Ok(Entries::Merged(rows)) => {
                rows.add(row, columns, values.iter().map(|value| value.widen()))
            }
            Ok(Entries::Kept(triplets)) => {
                let mut entries = columns.iter().zip(values);
                entries.try_for_each(|(&column, &value)| triplets.add(Entry { row, column, value }))
            }
            Err(_) => Ok(()),
        };
        added.unwrap_or_else(|mistake| self.fail(mistake));
    }

    #[cold]
    fn fail(&mut self, mistake: Error) {
        if self.entries.is_ok() {
            self.entries = Err(mistake);
        }
    }

    /// Sends each entry to its owner, and builds the matrix. Collective.
    pub fn finish(self) -> Result<Matrix<T>> {
        let Self { rows, columns, entries } = self;
        rows.expect_same_context(&columns)?;
        match rows.context().comm().agree(entries)? {
            Entries::Merged(merged) => {
                let (own, numbering) = merged.finish()?;
                Matrix::from_slots(&rows, &columns, own, &numbering.ghosts)
            }
            Entries::Kept(triplets) => Matrix::from_rows(&rows, &columns, triplets.into_rows()?),
        }
    }

    /// As [`finish`](Self::finish), sharing the pattern and the hints of `pattern`. An entry outside
    /// it is an error, and one that was given nothing is zero. Collective.
    pub fn finish_on(self, pattern: &Matrix<T>) -> Result<Matrix<T>> {
        let Self { rows, columns, entries } = self;
        rows.expect(pattern.row_partition(), "the pattern")?;
        columns.expect(pattern.column_partition(), "the pattern's transpose")?;
        let comm = rows.context().comm();
        match comm.agree(entries)? {
            Entries::Merged(merged) => {
                let (own, numbering) = merged.finish()?;
                let global = |&slot: &u32| numbering.global(slot as usize);
                pattern.with_rows(|row| {
                    let (slots, values) = own.row(row);
                    slots.iter().map(global).zip(values.iter().copied())
                })
            }
            Entries::Kept(triplets) => {
                let mut own = triplets.into_rows()?;
                comm.agree(own.normalize(&rows))?;
                pattern.with_rows(|row| own.row(row))
            }
        }
    }
}

impl<T: Scalar> Extend<(u64, u64, T)> for Assembly<T> {
    /// Adds `(row, column, value)` triplets.
    fn extend<I: IntoIterator<Item = (u64, u64, T)>>(&mut self, triplets: I) {
        triplets.into_iter().for_each(|(row, column, value)| self.add(row, column, value));
    }
}
