//! Sums of sparse rows, in an array as wide as the matrix.

use super::{Csr, Row};
use crate::{Result, WideScalar, memory};

/// Up to this length, counting the smaller columns beats a sort, whose branches cannot be foreseen.
const LONGEST_RANKED: usize = 96;

/// How far the list of columns is read past a place in it.
const AHEAD: usize = 32;

/// The columns from the width on that take terms which are to be dropped.
pub const SPARE_COLUMNS: usize = 5;

/// A sum of sparse rows. Each column's terms are added in the order given, and columns are listed
/// in the order in which they first came, so neither depends on how columns are numbered.
pub struct Accumulator<W> {
    sums: Vec<W>,
    seen: Vec<bool>,
    /// Longer than it can get, so that it can be written to without a branch, and read in chunks.
    listed: Vec<u32>,
    len: usize,
}

impl<W: WideScalar> Accumulator<W> {
    /// For columns below `width`, and the [spare](SPARE_COLUMNS) ones.
    pub fn new(width: usize) -> Result<Self> {
        let mut seen = memory::zeros(width + SPARE_COLUMNS)?;
        seen[width..].fill(true);
        Ok(Self { sums: memory::zeros(seen.len())?, seen, listed: vec![0; width + AHEAD], len: 0 })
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
        self.add_with::<true>(|terms| terms.extend(entries));
    }

    /// Lets `work` add terms. Unless their columns are `LISTED`, only [`take`](Self::take) finds them.
    #[inline(always)]
    pub(super) fn add_with<const LISTED: bool>(
        &mut self,
        work: impl FnOnce(&mut Terms<'_, W, LISTED>),
    ) {
        let (seen, listed) = (&mut self.seen[..self.sums.len()], &mut self.listed[..]);
        let mut terms = Terms { sums: &mut self.sums, seen, listed, len: self.len };
        work(&mut terms);
        self.len = terms.len;
    }

    /// The columns that are listed.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Moves the sums of `columns`, which were not listed, to `values`.
    #[inline(always)]
    pub(super) fn take(&mut self, columns: &[u32], values: &mut [W]) {
        let sums = &mut self.sums[..];
        for (value, &column) in values.iter_mut().zip(columns) {
            *value = std::mem::replace(&mut sums[column as usize], W::zero());
        }
    }

    /// Hands over each column and its sum, and starts again.
    #[inline(always)]
    pub fn drain(&mut self, take: impl FnMut(u32, W)) {
        self.drain_with_hints(|_| {}, take);
    }

    /// The same, and tells `hint` of most columns some time before they come.
    #[inline(always)]
    pub(super) fn drain_with_hints(&mut self, hint: impl Fn(u32), mut take: impl FnMut(u32, W)) {
        let (seen, sums) = (&mut self.seen[..self.sums.len()], &mut self.sums[..]);
        for (&column, &later) in
            self.listed[..std::mem::take(&mut self.len)].iter().zip(&self.listed[AHEAD..])
        {
            hint(later);
            seen[column as usize] = false;
            take(column, std::mem::replace(&mut sums[column as usize], W::zero()));
        }
    }

    /// Appends the sum to `result` as a row with ascending columns, and starts again.
    #[inline(always)]
    pub fn drain_into(&mut self, result: &mut Csr<W>) {
        let start = result.columns.len();
        append_sorted(&self.listed, std::mem::take(&mut self.len), &mut result.columns);
        let (seen, sums) = (&mut self.seen[..self.sums.len()], &mut self.sums[..]);
        result.values.extend(result.columns[start..].iter().map(|&column| {
            seen[column as usize] = false;
            std::mem::replace(&mut sums[column as usize], W::zero())
        }));
        result.end_row();
    }
}

/// An accumulator's arrays, borrowed so that their addresses stay in registers.
pub(super) struct Terms<'a, W, const LISTED: bool> {
    sums: &'a mut [W],
    seen: &'a mut [bool],
    listed: &'a mut [u32],
    len: usize,
}

impl<W: WideScalar, const LISTED: bool> Terms<'_, W, LISTED> {
    #[inline(always)]
    pub(super) fn extend(&mut self, entries: impl Iterator<Item = (u32, W)>) {
        for (column, value) in entries {
            self.sums[column as usize] += value;
            if LISTED {
                self.listed[self.len] = column;
                self.len += usize::from(!std::mem::replace(&mut self.seen[column as usize], true));
            }
        }
    }
}

/// Appends the first `len` of `listed`, which differ from each other, in ascending order.
fn append_sorted(listed: &[u32], len: usize, columns: &mut Vec<u32>) {
    const CHUNK: usize = 16;
    let start = columns.len();
    columns.extend_from_slice(&listed[..len]);
    let sorted = &mut columns[start..];
    if len > LONGEST_RANKED {
        return sorted.sort_unstable();
    }
    // The baseline instruction set compares only signed numbers.
    let signed = |column: u32| (column ^ 1 << 31) as i32;
    for first in (0..len).step_by(CHUNK) {
        let chunk = listed[first..].first_chunk::<CHUNK>().expect("room to spare").map(signed);
        let mut ranks = [0u32; CHUNK];
        for &other in &listed[..len] {
            for i in 0..CHUNK {
                ranks[i] += u32::from(signed(other) < chunk[i]);
            }
        }
        for (&column, &rank) in listed[first..len].iter().zip(&std::hint::black_box(ranks)) {
            sorted[rank as usize] = column;
        }
    }
}
