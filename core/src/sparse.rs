//! Sparse rows as set-up work makes and reads them, and their products.
//!
//! Gustavson, "Two fast algorithms for sparse matrices: multiplication and permuted
//! transposition", ACM Trans. Math. Software 4(3), 1978.

use std::ops::Range;

use rayon::prelude::*;

use crate::memory::prefetch;
use crate::{Result, WideScalar, ensure, memory};

/// Fewer rows than this do not repay a thread and its accumulator.
const LEAST_ROWS_PER_THREAD: usize = 1024;

/// Up to this length, counting the smaller columns beats a sort, whose branches cannot be foreseen.
const LONGEST_RANKED: usize = 96;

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

impl<V: Copy + Send> Csr<V> {
    /// No rows yet, and room for so many.
    pub fn with_capacity(rows: usize, entries: usize) -> Result<Self> {
        let mut offsets = memory::with_capacity(rows + 1)?;
        offsets.push(0);
        let (columns, values) = (memory::with_capacity(entries)?, memory::with_capacity(entries)?);
        Ok(Self { offsets, columns, values })
    }

    /// Joins the rows that `fill` appends for consecutive ranges, one for each of rayon's threads.
    /// `entries` is a generous guess: room that is not used costs nothing.
    pub fn build(
        rows: usize,
        entries: usize,
        fill: impl Fn(Range<usize>, &mut Self) -> Result<()> + Sync,
    ) -> Result<Self> {
        let ranges = strips(rows);
        let part = |range: &Range<usize>| {
            let share = if range.start == 0 { 1 } else { ranges.len() };
            let mut part = Self::with_capacity(rows / share, entries / share)?;
            fill(range.clone(), &mut part).map(|()| part)
        };
        let mut parts = ranges.par_iter().map(part).collect::<Result<Vec<_>>>()?.into_iter();
        let mut whole = parts.next().expect("there is a strip");
        for Self { offsets, columns, values } in parts {
            let start = whole.columns.len();
            whole.offsets.extend(offsets[1..].iter().map(|end| start + end));
            whole.columns.extend(columns);
            whole.values.extend(values);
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

/// `0..rows` in one range for each of rayon's threads that is worth using.
pub fn strips(rows: usize) -> Vec<Range<usize>> {
    let count = (rows / LEAST_ROWS_PER_THREAD).clamp(1, rayon::current_num_threads());
    (0..count).map(|strip| rows * strip / count..rows * (strip + 1) / count).collect()
}

/// Borrowed rows, of which a few are replaced, and to which a few are added.
#[derive(Clone, Debug)]
pub struct Patched<'a, V> {
    offsets: &'a [usize],
    columns: &'a [u32],
    values: &'a [V],
    /// For each row, one more than its number in `patches`, or zero.
    slots: Vec<u32>,
    /// The rows that stand in for others. End each with [`replace`](Self::replace).
    pub patches: Csr<V>,
}

impl<'a, V: Copy + Send> Patched<'a, V> {
    /// With room to add `extra` rows, all of which must then be given.
    pub fn new(offsets: &'a [usize], (columns, values): Row<'a, V>, extra: usize) -> Result<Self> {
        let slots = vec![0; offsets.len() - 1 + extra];
        Ok(Self { offsets, columns, values, slots, patches: Csr::with_capacity(0, 0)? })
    }

    /// Ends the patch that is being made, as row `row`.
    pub fn replace(&mut self, row: usize) {
        self.patches.end_row();
        self.slots[row] = self.patches.height() as u32;
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.slots.len()
    }

    /// At least the number of entries.
    pub fn entries(&self) -> usize {
        self.columns.len() + self.patches.columns.len()
    }

    /// One row.
    #[inline(always)]
    pub fn row(&self, row: usize) -> Row<'_, V> {
        match self.slots[row] {
            0 => {
                let span = self.offsets[row]..self.offsets[row + 1];
                (&self.columns[span.clone()], &self.values[span])
            }
            slot => self.patches.row(slot as usize - 1),
        }
    }

    /// Asks the cache for the rows that `first`'s rows after `row` name. A product reads rows in
    /// an order that the hardware does not foresee, and would wait for each in turn.
    #[inline(always)]
    fn prefetch_for(&self, first: &Self, row: usize) {
        if row + 4 < first.height() {
            first.row(row + 4).0.iter().for_each(|&row| prefetch(self.offsets, row as usize));
            self.prefetch_rows(first.row(row + 2).0);
        }
    }

    #[inline(always)]
    fn prefetch_rows(&self, rows: &[u32]) {
        for &start in rows.iter().filter_map(|&row| self.offsets.get(row as usize)) {
            prefetch(self.columns, start);
            prefetch(self.values, start);
            prefetch(self.values, start + 7);
        }
    }
}

/// A sum of sparse rows. Each column's terms are added in the order given, and columns are listed
/// in the order in which they first came, so neither depends on how columns are numbered.
pub struct Accumulator<W> {
    sums: Vec<W>,
    seen: Vec<bool>,
    /// One longer than it can get, so that it can be written to without a branch.
    listed: Vec<u32>,
    len: usize,
}

impl<W: WideScalar> Accumulator<W> {
    /// For columns below `width`.
    pub fn new(width: usize) -> Result<Self> {
        let (sums, seen) = (memory::zeros(width)?, memory::zeros(width)?);
        Ok(Self { sums, seen, listed: vec![0; width + 1], len: 0 })
    }

    /// Adds `factor` times a row.
    #[inline(always)]
    pub fn add(&mut self, factor: W, (columns, values): Row<'_, W>) {
        self.add_entries(
            columns.iter().zip(values).map(|(&column, &value)| (column, factor * value)),
        );
    }

    /// Adds `(column, value)` pairs.
    #[inline(always)]
    pub fn add_entries(&mut self, entries: impl Iterator<Item = (u32, W)>) {
        let (sums, listed, mut len) = (&mut self.sums[..], &mut self.listed[..], self.len);
        let seen = &mut self.seen[..sums.len()];
        for (column, value) in entries {
            listed[len] = column;
            len += usize::from(!std::mem::replace(&mut seen[column as usize], true));
            sums[column as usize] += value;
        }
        self.len = len;
    }

    /// Hands over each column and its sum, and starts again.
    #[inline(always)]
    pub fn drain(&mut self, mut take: impl FnMut(u32, W)) {
        for &column in &self.listed[..std::mem::take(&mut self.len)] {
            self.seen[column as usize] = false;
            take(column, std::mem::replace(&mut self.sums[column as usize], W::zero()));
        }
    }

    /// Appends the sum to `result` as a row with ascending columns, and starts again.
    #[inline(always)]
    pub fn drain_into(&mut self, result: &mut Csr<W>) {
        let (listed, start) =
            (&mut self.listed[..std::mem::take(&mut self.len)], result.columns.len());
        if listed.len() > LONGEST_RANKED {
            listed.sort_unstable();
        }
        result.columns.extend_from_slice(listed);
        let sorted = &mut result.columns[start..];
        if listed.len() <= LONGEST_RANKED {
            for &column in &*listed {
                sorted
                    [listed.iter().map(|&other| u32::from(other < column)).sum::<u32>() as usize] =
                    column;
            }
        }
        result.values.extend(sorted.iter().map(|&column| {
            self.seen[column as usize] = false;
            std::mem::replace(&mut self.sums[column as usize], W::zero())
        }));
        result.end_row();
    }
}

/// `first` times each of `factors` in turn, each of which comes with its width. No partial product
/// is stored. It is an error once the result has more than `most_entries`.
pub fn product<W: WideScalar>(
    first: &Patched<'_, W>,
    factors: &[(&Patched<'_, W>, usize)],
    most_entries: usize,
) -> Result<Csr<W>> {
    let guess = first.entries() + factors.iter().map(|(rows, _)| rows.entries()).sum::<usize>();
    Csr::build(first.height(), guess.min(most_entries), |rows, result| {
        let new = |&(_, width): &(_, usize)| Accumulator::new(width);
        let mut sums = factors.iter().map(new).collect::<Result<Vec<_>>>()?;
        for row in rows {
            let (mut sum, later) = sums.split_first_mut().expect("there is a factor");
            factors[0].0.prefetch_for(first, row);
            let (columns, values) = first.row(row);
            for (&column, &value) in columns.iter().zip(values) {
                sum.add(value, factors[0].0.row(column as usize));
            }
            for (next, (factor, _)) in later.iter_mut().zip(&factors[1..]) {
                factor.prefetch_rows(&sum.listed[..sum.len]);
                sum.drain(|column, value| next.add(value, factor.row(column as usize)));
                sum = next;
            }
            sum.drain_into(result);
            let fits = result.columns.len() <= most_entries;
            ensure!(fits, Limit, "a sparse product has more than {most_entries} entries");
        }
        Ok(())
    })
}

/// The sums of `rows` over groups of rows and of columns. `members` lists each group's rows, and
/// `groups` each column's group, which is below `width`, if it has one.
pub fn group_sums<W: WideScalar>(
    members: &Patched<'_, W>,
    rows: &Patched<'_, W>,
    groups: &Patched<'_, W>,
    width: usize,
) -> Result<Csr<W>> {
    let group = |column| groups.row(column).0.first().copied().unwrap_or(u32::MAX);
    let groups = memory::collect((0..groups.height()).map(group))?;
    Csr::build(members.height(), rows.entries(), |range, result| {
        let mut sum = Accumulator::new(width)?;
        for group in range {
            rows.prefetch_for(members, group);
            for &row in members.row(group).0 {
                let (columns, values) = rows.row(row as usize);
                let entries = columns
                    .iter()
                    .zip(values)
                    .map(|(&column, &value)| (groups[column as usize], value));
                sum.add_entries(entries.filter(|&(group, _)| group != u32::MAX));
            }
            sum.drain_into(result);
        }
        Ok(())
    })
}
