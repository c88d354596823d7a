//! Sparse rows as set-up work makes and reads them.

mod accumulator;
mod ball;
mod block_product;
mod block_rows;
mod patched;
mod product;
mod transpose;

use std::ops::Range;

pub use self::accumulator::{Accumulator, SPARE_COLUMNS};
pub use self::ball::ball;
pub use self::block_product::BlockProduct;
pub use self::block_rows::{BlockRows, ColumnNodes};
pub use self::patched::{DeviceFactor, Patched};
pub use self::product::{Beyond, Factor, SHORT_ROW, SparseProduct};
pub use self::transpose::transpose;
use crate::{Result, Scalar, memory, parallel};

/// Fewer rows than this do not repay a thread and its accumulator.
const LEAST_ROWS_PER_THREAD: usize = 1024;

/// Unless they are so long that they have this many entries.
const LEAST_ENTRIES_PER_THREAD: usize = 16384;

/// A row's columns and values.
pub type Row<'a, V> = (&'a [u32], &'a [V]);

/// Compressed rows, whose columns may be in any order.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "as in a `Pattern`")]
pub struct Csr<V> {
    pub offsets: Vec<usize>,
    pub columns: Vec<u32>,
    pub values: Vec<V>,
}

impl<V: Copy + Send + Sync> Csr<V> {
    /// No rows yet, and room for so many.
    pub fn with_capacity(rows: usize, entries: usize) -> Result<Self> {
        let mut offsets = memory::with_capacity(rows + 1)?;
        offsets.push(0);
        let (columns, values) = (memory::with_capacity(entries)?, memory::with_capacity(entries)?);
        Ok(Self { offsets, columns, values })
    }

    /// Joins the rows that `fill` appends for consecutive ranges, one for each of the pool's threads.
    /// `entries` is a generous guess: room that is not used costs nothing.
    pub fn build(
        rows: usize,
        entries: usize,
        fill: impl Fn(Range<usize>, &mut Self) -> Result<()> + Sync,
    ) -> Result<Self> {
        Self::build_erased(rows, entries, &fill)
    }

    #[inline(never)]
    fn build_erased(
        rows: usize,
        entries: usize,
        fill: &(dyn Fn(Range<usize>, &mut Self) -> Result<()> + Sync),
    ) -> Result<Self> {
        let ranges = strips_with_entries(rows, entries);
        let part = |range: &Range<usize>| {
            let share = if range.start == 0 { 1 } else { ranges.len() };
            let mut part = Self::with_capacity(rows / share, entries / share)?;
            fill(range.clone(), &mut part).map(|()| part)
        };
        let mut parts = parallel::try_map(&ranges, part)?.into_iter();
        let mut whole = parts.next().expect("there is a strip");
        for Self { offsets, columns, values } in parts {
            let start = whole.columns.len();
            let ends = |rows: Range<usize>| offsets[1..][rows].iter().map(move |end| start + end);
            memory::extend_in_strips(&mut whole.offsets, offsets.len() - 1, ends)?;
            memory::extend_in_strips(&mut whole.columns, columns.len(), |part| {
                columns[part].iter().copied()
            })?;
            memory::extend_in_strips(&mut whole.values, values.len(), |part| {
                values[part].iter().copied()
            })?;
        }
        Ok(whole)
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.offsets.len() - 1
    }

    /// One row.
    #[inline(always)]
    pub fn row(&self, row: usize) -> Row<'_, V> {
        let span = self.offsets[row]..self.offsets[row + 1];
        (&self.columns[span.clone()], &self.values[span])
    }

    /// Removes all rows, and keeps their room.
    pub fn clear(&mut self) {
        self.offsets.truncate(1);
        self.columns.clear();
        self.values.clear();
    }

    /// Makes room for so many more entries.
    #[inline(always)]
    pub fn reserve(&mut self, entries: usize) -> Result<()> {
        memory::reserve(&mut self.columns, entries).and(memory::reserve(&mut self.values, entries))
    }

    /// Adds an entry to the row that is being made.
    #[inline(always)]
    pub fn push(&mut self, column: u32, value: V) {
        self.columns.push(column);
        self.values.push(value);
    }

    /// Ends the row that is being made.
    #[inline(always)]
    pub fn end_row(&mut self) {
        self.offsets.push(self.columns.len());
    }
}

/// `0..rows` in one range for each of the pool's threads that is worth using.
pub fn strips(rows: usize) -> Vec<Range<usize>> {
    strips_with_entries(rows, 0)
}

/// As [`strips`], for rows that may be few but long.
pub fn strips_with_entries(rows: usize, entries: usize) -> Vec<Range<usize>> {
    let worthwhile = (rows / LEAST_ROWS_PER_THREAD).max(entries / LEAST_ENTRIES_PER_THREAD);
    let count = worthwhile.min(rows).clamp(1, crate::parallel::threads());
    (0..count).map(|strip| rows * strip / count..rows * (strip + 1) / count).collect()
}

/// Runs `work(rows, part)` on each thread's strip of `values`, and returns the results in order.
pub fn in_strips<V: Send, R: Send>(
    values: &mut [V],
    work: impl Fn(Range<usize>, &mut [V]) -> R + Sync,
) -> Vec<R> {
    in_strips_erased(values, &work)
}

#[inline(never)]
fn in_strips_erased<V: Send, R: Send>(
    mut values: &mut [V],
    work: &(dyn Fn(Range<usize>, &mut [V]) -> R + Sync),
) -> Vec<R> {
    let ranges = strips(values.len()).into_iter();
    let parts = ranges.filter_map(|rows| Some((values.split_off_mut(..rows.len())?, rows)));
    parallel::map(parts, |(part, rows)| work(rows, part))
}

/// Asks the cache for the rows that lie a little after a short one. On its own, the hardware keeps
/// too few lines in flight.
#[inline(always)]
pub fn prefetch_after<V>((columns, values): Row<'_, V>) {
    const ENTRIES: usize = 192;
    memory::prefetch(columns, ENTRIES);
    memory::prefetch(values, ENTRIES);
    memory::prefetch(values, ENTRIES + 8);
}

/// Whether a row couples to nothing: it has only zeros, except perhaps in column `own`.
#[inline]
pub fn is_decoupled<V: Scalar>(own: usize, (columns, values): Row<'_, V>) -> bool {
    columns.iter().zip(values).all(|(&column, value)| column as usize == own || value.is_zero())
}

/// A row's diagonal entry, and the moduli of its others.
#[derive(Clone, Copy, Debug)]
pub struct RowSizes<V> {
    /// Zero if there is none.
    pub diagonal: V,
    /// The sum of the others.
    pub rest: f64,
    /// The largest of the others.
    pub peak: f64,
}

impl<V: Scalar> RowSizes<V> {
    /// Of a row whose diagonal entry is in column `own`.
    #[inline(always)]
    pub fn of(own: usize, (columns, values): Row<'_, V>) -> Self {
        prefetch_after((columns, values));
        let mut sizes = Self { diagonal: V::zero(), rest: 0.0, peak: 0.0 };
        for (&column, &value) in columns.iter().zip(values) {
            if column as usize == own {
                sizes.diagonal = value;
            } else {
                let size = value.modulus();
                (sizes.rest, sizes.peak) =
                    (sizes.rest + size, if size > sizes.peak { size } else { sizes.peak });
            }
        }
        sizes
    }
}
