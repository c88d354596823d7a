//! Storage by diagonal, for stencils on structured grids: no indices at all.
//!
//! A symmetric matrix keeps one array for each pair of diagonals. The lower one reads what the
//! upper one read a little earlier, so it comes from cache, and nothing is scattered.

use std::collections::BTreeMap;

use super::multiply::{Call, Operands};
use super::sparse_rows::Collector;
use super::strip::{Bits, Strip, StripPattern};
use super::{Format, Layout, WINDOW, with_bits};
use crate::Result;
use crate::cpu::field::{Field, Stored, with_pair};
use crate::cpu::simd::{Isa, LANES, vectorize};
use crate::memory::{Buffer, cast, cast_mut};

/// Each is a stream from memory, and prefetchers follow only so many.
const MAX_DIAGONALS: usize = 32;

/// The rows that the kernel reads at a time. With more, its requests come in bursts and queue.
const GROUP: usize = 2 * LANES;

/// How far ahead, in bytes, each stream is prefetched.
const PREFETCH: usize = 512;

pub(super) struct Diagonals {
    diagonals: Vec<Diagonal>,
    values: Buffer,
    /// The bytes of the main diagonal, if it is constant.
    unread: usize,
}

#[derive(Clone, Copy)]
struct Diagonal {
    /// The column of the strip's first row.
    column: isize,
    /// The position of that row's value.
    start: usize,
    /// Applied to a row. It is zero if all values are the same, so that only the first are read.
    mask: usize,
    /// From this row on, the values are those that an upper diagonal has stored.
    mirrored_from: usize,
}

pub(super) struct DiagonalLayout {
    /// Column minus row, ascending.
    offsets: Vec<isize>,
    /// The rows that do not have one entry on each diagonal and no other.
    irregular: Vec<u32>,
}

impl DiagonalLayout {
    /// The well-filled diagonals, if they hold nearly all entries.
    pub(super) fn find(rows: &StripPattern<'_>) -> Option<Self> {
        let sample = StripPattern::sample(rows.height, 512);
        let mut counts = BTreeMap::<isize, usize>::new();
        for row in sample.clone() {
            for &column in rows.columns(row).iter().take(16 * MAX_DIAGONALS + 1) {
                *counts.entry(column as isize - (rows.first + row) as isize).or_default() += 1;
            }
            if counts.len() > 16 * MAX_DIAGONALS {
                return None;
            }
        }
        let (sampled_rows, sampled_entries) = (sample.count(), counts.values().sum::<usize>());
        counts.retain(|_, count| 2 * *count >= sampled_rows);
        let covered: usize = counts.values().sum();
        if !(1..=MAX_DIAGONALS).contains(&counts.len()) || 20 * covered < 19 * sampled_entries {
            return None;
        }
        let offsets: Vec<_> = counts.into_keys().collect();
        let (mut irregular, mut row) = (Vec::new(), 0);
        while row < rows.height {
            let run = regular_rows(rows, row, &offsets);
            irregular.extend((run == 0).then_some(row as u32));
            row += run.max(1);
        }
        Some(Self { offsets, irregular })
    }

    pub(super) fn leaves_remainder(&self, rows: &StripPattern<'_>) -> bool {
        self.irregular.iter().any(|&row| {
            let origin = (rows.first + row as usize) as isize;
            let is_stray = |&column: &u32| !self.offsets.contains(&(column as isize - origin));
            rows.columns(row as usize).iter().any(is_stray)
        })
    }
}

/// Some number of regular rows from `row` on, which is zero only if that one is irregular.
fn regular_rows(rows: &StripPattern<'_>, row: usize, offsets: &[isize]) -> usize {
    let (origin, count) = ((rows.first + row) as isize, offsets.len());
    if !rows.columns(row).iter().map(|&column| column as isize - origin).eq(offsets.iter().copied())
    {
        return 0;
    }
    let (starts, columns) = rows.of_rows(&(row..rows.height.min(row + WINDOW)));
    let run = starts.windows(2).take_while(|pair| pair[1] - pair[0] == count).count();
    let steps = columns[count..run * count].iter().zip(columns);
    let mut misfits = steps.map(|(later, earlier)| later ^ (earlier + 1));
    // There mostly is none, and a search that may stop early does not vectorise.
    match misfits.clone().fold(0, |any, misfit| any | misfit) {
        0 => run,
        _ => 1 + misfits.position(|misfit| misfit != 0).expect("there is one") / count,
    }
}

impl Diagonals {
    pub(super) fn new<W: Bits>(
        strip: &mut Strip<'_>,
        layout: &DiagonalLayout,
        remainder: &mut Collector<W>,
    ) -> Result<Self> {
        let mut this = Self::zeros::<W>(&strip.rows, &layout.offsets, true)?;
        if !this.fill(strip, &layout.irregular, remainder)? {
            (this.values, *remainder) = Default::default();
            this = Self::zeros::<W>(&strip.rows, &layout.offsets, false)?;
            this.fill(strip, &layout.irregular, remainder)?;
        }
        this.skip_constant_diagonal::<W>(&strip.rows);
        Ok(this)
    }

    fn skip_constant_diagonal<W: Bits>(&mut self, rows: &StripPattern<'_>) {
        let is_main = |diagonal: &&mut Diagonal| diagonal.column == rows.first as isize;
        let Some(main) = self.diagonals.iter_mut().find(is_main) else { return };
        let values = &self.values.view::<W>()[main.start..][..rows.height];
        let is_constant = rows.height >= GROUP
            && cast::<_, u8>(&values[1..]) == cast::<_, u8>(&values[..rows.height - 1]);
        (main.mask, self.unread) =
            if is_constant { (0, size_of_val(values)) } else { (usize::MAX, 0) };
    }

    fn zeros<W>(rows: &StripPattern<'_>, offsets: &[isize], symmetric: bool) -> Result<Self> {
        let (mut diagonals, mut len) = (Vec::<Diagonal>::new(), 0);
        for &offset in offsets {
            let (column, distance) = (rows.first as isize + offset, offset.unsigned_abs());
            let own = Diagonal { column, start: len, mask: usize::MAX, mirrored_from: usize::MAX };
            let shares =
                symmetric && (1..rows.height / 2).contains(&distance) && offsets.contains(&-offset);
            if shares && offset > 0 {
                let lower = &mut diagonals[offsets.partition_point(|&other| other < -offset)];
                lower.mirrored_from = distance;
                let start = lower.start + distance;
                diagonals.push(Diagonal { start, ..own });
            } else {
                diagonals.push(own);
                let overhang = if shares { distance } else { 0 };
                // The odd padding keeps the arrays out of each other's cache sets, and ends a group.
                len += (rows.height + overhang).next_multiple_of(1024) + 11 * 2 * LANES;
            }
        }
        Ok(Self { diagonals, values: Buffer::zeros(len, size_of::<W>())?, unread: 0 })
    }

    /// Gives up, and says so, at the first value that differs from its mirror image.
    fn fill<W: Bits>(
        &mut self,
        strip: &mut Strip<'_>,
        irregular: &[u32],
        remainder: &mut Collector<W>,
    ) -> Result<bool> {
        let (rows, count) = (strip.rows, self.diagonals.len());
        let mut irregular = irregular.iter().map(|&row| row as usize).peekable();
        for window in rows.windows() {
            let (mut values, mut row) = (strip.values::<W>(window.clone())?, window.start);
            while row < window.end {
                let mut spread = [W::default(); MAX_DIAGONALS];
                let mut take = |len| values.split_off(..len).expect("the rows' values");
                let run = if irregular.next_if_eq(&row).is_some() {
                    for (&column, &value) in
                        rows.columns(row).iter().zip(take(rows.columns(row).len()))
                    {
                        let shifted = column as isize - row as isize;
                        match self.diagonals.iter().position(|diagonal| diagonal.column == shifted)
                        {
                            Some(at) => spread[at] = value,
                            None => remainder.push(row, column, value),
                        }
                    }
                    &spread[..count]
                } else {
                    take((window.end.min(*irregular.peek().unwrap_or(&window.end)) - row) * count)
                };
                if !self.store(row, run) {
                    return Ok(false);
                }
                row += run.len() / count;
            }
        }
        Ok(true)
    }

    /// `run` has a value on each diagonal, for the rows from `first` on.
    fn store<W: Bits>(&mut self, first: usize, run: &[W]) -> bool {
        let (stored, count) = (self.values.view_mut::<W>(), self.diagonals.len());
        let (len, mut agrees) = (run.len() / count, true);
        for (at, diagonal) in self.diagonals.iter().enumerate().rev() {
            let own = diagonal.mirrored_from.saturating_sub(first).min(len);
            let (slots, mirrored) = stored[diagonal.start + first..][..len].split_at_mut(own);
            for (slot, row) in slots.iter_mut().zip(run.chunks_exact(count)) {
                *slot = row[at];
            }
            for (slot, row) in mirrored.iter().zip(run[own * count..].chunks_exact(count)) {
                agrees &= *slot == row[at];
            }
        }
        agrees
    }

    /// The sums of `GROUP` rows stay in registers together.
    #[inline(always)]
    fn kernel<V: Stored<X>, X: Field>(&self, isa: impl Isa, operands: Operands<'_, X>) {
        let Operands { rows, x, mut output } = operands;
        let (stored, ahead) = (self.values.view::<V>(), PREFETCH / size_of::<X>());
        let mut clipped = [X::zero(); GROUP];
        for row in rows.step_by(GROUP) {
            output.prefetch::<GROUP>(isa, row + ahead);
            let mut sums = [X::zero(); GROUP];
            for diagonal in &self.diagonals {
                let start = diagonal.start + (row & diagonal.mask);
                let (values, _) = stored[start..start + GROUP].as_chunks::<LANES>();
                isa.prefetch_ahead(values.as_ptr().cast::<[V; GROUP]>(), PREFETCH & diagonal.mask);
                let column = diagonal.column + row as isize;
                let x = match x.get(column as usize..).and_then(<[X]>::first_chunk::<GROUP>) {
                    Some(x) => x,
                    None => {
                        clip(x, column, &mut clipped);
                        &clipped
                    }
                };
                isa.prefetch_ahead(x, PREFETCH);
                for (part, &values) in values.iter().enumerate() {
                    let values = V::load(isa, values);
                    for (i, value) in values.iter().enumerate() {
                        let at = part * LANES + i;
                        sums[at] = value.mul_add(isa, x[at], sums[at]);
                    }
                }
            }
            if row + GROUP <= output.y.len() {
                output.store(isa, row, sums);
            } else {
                output.store_last(isa, row, &{ sums });
            }
        }
    }
}

/// Copies the values of `x` from `start` on, with zeros beyond its ends.
#[cold]
fn clip<X: Field>(x: &[X], start: isize, clipped: &mut [X]) {
    for (value, at) in clipped.iter_mut().zip(start..) {
        *value = x.get(at as usize).copied().unwrap_or(X::zero());
    }
}

impl Format for Diagonals {
    fn multiply(&self, call: Call<'_>) {
        with_pair!(call.stored, call.kind, |V, X| {
            vectorize!(call.simd, |isa| self.kernel::<V, X>(isa, call.typed()))
        });
    }

    fn refill(&mut self, strip: &mut Strip<'_>, layout: &Layout) -> Result<bool> {
        let Layout::Diagonals(layout) = layout else { unreachable!("the layout is its own") };
        with_bits!(strip.kind(), |W| {
            let suits = self.fill::<W>(strip, &layout.irregular, &mut Collector::discarding())?;
            self.skip_constant_diagonal::<W>(&strip.rows);
            Ok(suits)
        })
    }

    fn unpack(&self, rows: StripPattern<'_>, bytes: usize, values: &mut [u8]) {
        with_bits!(bytes bytes, |W| {
            let (mut values, stored) = (cast_mut::<u8, W>(values).iter_mut(), self.values.view::<W>());
            for row in 0..rows.height {
                let mut diagonals = self.diagonals.iter().peekable();
                for (&column, value) in rows.columns(row).iter().zip(&mut values) {
                    let shifted = column as isize - row as isize;
                    while let Some(diagonal) = diagonals.next_if(|it| it.column <= shifted) {
                        *value = stored[diagonal.start + row];
                    }
                }
            }
        });
    }

    fn name(&self) -> String {
        let symmetric = self.diagonals.iter().any(|diagonal| diagonal.mirrored_from < usize::MAX);
        format!("{} {}diagonals", self.diagonals.len(), if symmetric { "symmetric " } else { "" })
    }

    fn bytes(&self) -> usize {
        self.values.view::<u8>().len() - self.unread
    }
}
