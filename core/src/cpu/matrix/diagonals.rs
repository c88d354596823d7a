//! Storage by diagonal, for stencils on structured grids: no indices at all.
//!
//! A symmetric matrix keeps one array for each pair of diagonals. The lower one reads what the
//! upper one read a little earlier, so it comes from cache, and nothing is scattered.

use std::collections::BTreeMap;

use super::Format;
use super::multiply::{Call, Operands};
use super::strays::Collector;
use super::strip::{Bits, Strip, StripPattern};
use crate::Result;
use crate::cpu::field::{Field, Stored, with_pair};
use crate::cpu::simd::{Isa, LANES, vectorize};
use crate::memory::Buffer;

/// Each is a stream from memory, and prefetchers follow only so many.
const MAX_DIAGONALS: usize = 32;

/// The rows whose sums stay in registers together.
const GROUP: usize = 2 * LANES;

/// How far ahead, in bytes, each stream is prefetched.
const PREFETCH: usize = 512;

pub(super) struct Diagonals {
    diagonals: Vec<Diagonal>,
    values: Buffer,
    symmetric: bool,
}

#[derive(Clone, Copy)]
struct Diagonal {
    /// The column of the strip's first row.
    column: isize,
    /// The position of that row's value.
    start: usize,
}

/// The offsets (column minus row) of the well-filled diagonals, if they hold nearly all entries.
pub(super) fn find_offsets(rows: &StripPattern<'_>) -> Option<Vec<isize>> {
    let sample = StripPattern::sample(rows.height, 512);
    let mut counts = BTreeMap::<isize, usize>::new();
    for row in sample.clone() {
        for &column in rows.columns(row) {
            *counts.entry(column as isize - (rows.first + row) as isize).or_default() += 1;
        }
        if counts.len() > 16 * MAX_DIAGONALS {
            return None;
        }
    }
    let (sampled_rows, sampled_entries) = (sample.count(), counts.values().sum::<usize>());
    counts.retain(|_, count| 2 * *count >= sampled_rows);
    let covered: usize = counts.values().sum();
    let suits = (1..=MAX_DIAGONALS).contains(&counts.len()) && 20 * covered >= 19 * sampled_entries;
    suits.then(|| counts.into_keys().collect())
}

impl Diagonals {
    pub(super) fn new<W: Bits>(
        strip: &Strip<'_, W>,
        offsets: &[isize],
        strays: &mut Collector<W>,
    ) -> Result<Self> {
        let StripPattern { first, height, .. } = strip.rows;
        let has_twin =
            |offset: isize| offset.unsigned_abs() < height / 2 && offsets.contains(&-offset);
        let symmetric =
            offsets.iter().any(|&offset| offset > 0 && has_twin(offset)) && strip.is_symmetric()?;
        let mut diagonals: Vec<Diagonal> = Vec::new();
        let mut len = 0;
        for &offset in offsets {
            let column = first as isize + offset;
            let shares = symmetric && has_twin(offset);
            if shares && offset > 0 {
                let lower = diagonals[offsets.partition_point(|&other| other < -offset)];
                diagonals.push(Diagonal { column, start: lower.start + offset as usize });
            } else {
                diagonals.push(Diagonal { column, start: len });
                let overhang = if shares { offset.unsigned_abs() } else { 0 };
                // The odd padding keeps the arrays out of each other's cache sets.
                len += (height + overhang).next_multiple_of(1024) + 11 * GROUP;
            }
        }

        let mut buffer = Buffer::zeros(len, size_of::<W>())?;
        let stored = buffer.view_mut::<W>();
        for row in 0..height {
            let (columns, values) = strip.row(row);
            let mut next = 0;
            for (&column, &value) in columns.iter().zip(values) {
                let shifted = column as isize - row as isize;
                while diagonals.get(next).is_some_and(|diagonal| diagonal.column < shifted) {
                    next += 1;
                }
                match diagonals.get(next) {
                    Some(diagonal) if diagonal.column == shifted => {
                        stored[diagonal.start + row] = value
                    }
                    _ => strays.push(row, column, value),
                }
            }
        }
        Ok(Self { diagonals, values: buffer, symmetric })
    }

    #[inline(always)]
    fn kernel<V: Stored<X>, X: Field>(&self, isa: impl Isa, operands: Operands<'_, X>) {
        let Operands { rows, scaling, x, y } = operands;
        let stored = self.values.view::<V>();
        let rightmost = self.diagonals.last().map_or(0, |diagonal| diagonal.column);
        for row in rows.step_by(GROUP) {
            for stream in [x.as_ptr().wrapping_offset(rightmost), y.as_ptr()] {
                isa.prefetch_ahead(stream.wrapping_add(row).cast::<[X; GROUP]>(), PREFETCH);
            }
            let mut sums = [X::zero(); GROUP];
            for diagonal in &self.diagonals {
                let (values, _) = stored[diagonal.start + row..][..GROUP].as_chunks::<LANES>();
                isa.prefetch_ahead(values.as_ptr().cast::<[V; GROUP]>(), PREFETCH);
                let column = diagonal.column + row as isize;
                let clipped;
                let x = match x.get(column as usize..).and_then(<[X]>::first_chunk::<GROUP>) {
                    Some(x) => x,
                    None => {
                        clipped = clip(x, column);
                        &clipped
                    }
                };
                for (half, &values) in values.iter().enumerate() {
                    let values = V::load(isa, values);
                    for (i, value) in (half * LANES..).zip(values) {
                        sums[i] = value.mul_add(isa, x[i], sums[i]);
                    }
                }
            }
            match y[row..].first_chunk_mut() {
                Some(y) => scaling.store(isa, sums, y),
                None => {
                    for (y, sum) in y[row..].iter_mut().zip(std::hint::black_box(sums)) {
                        scaling.store_one(isa, sum, y);
                    }
                }
            }
        }
    }
}

/// The values of `x` from `start` on, with zeros beyond its ends.
#[cold]
fn clip<X: Field>(x: &[X], start: isize) -> [X; GROUP] {
    std::array::from_fn(|i| x.get((start + i as isize) as usize).copied().unwrap_or(X::zero()))
}

impl Format for Diagonals {
    fn multiply(&self, call: Call<'_>) {
        with_pair!(call.stored, call.kind, |V, X| {
            vectorize!(call.simd, |isa| self.kernel::<V, X>(isa, call.typed()))
        });
    }

    fn name(&self) -> String {
        format!(
            "{} {}diagonals",
            self.diagonals.len(),
            if self.symmetric { "symmetric " } else { "" }
        )
    }

    fn bytes(&self) -> usize {
        self.values.view::<u8>().len()
    }
}
