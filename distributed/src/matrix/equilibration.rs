//! Scales of the rows and the columns that take a matrix out of its units.
//!
//! They start as those that give a unit diagonal, which is all that most matrices need. If that
//! leaves large entries, the logarithms of all entries are brought near zero (Curtis and Reid,
//! J. Inst. Math. Appl. 10, 1972), and then the largest of each row and column near 1 (Knight, Ruiz
//! and Uçar, SIAM J. Matrix Anal. Appl. 35(3), 2014). All arithmetic is on integers, so the result
//! does not depend on the partition.

use biloba_core::{Result, WideScalar, events, memory};
use bytemuck::{Pod, Zeroable};

use super::{Halo, Matrix};
use crate::comm::ReduceOp;
use crate::magnitude::{self, Magnitude, OCTAVE, ZERO, is_zero, short};

/// The largest entry of an equilibrated row or column is within this of 1.
const TOLERANCE: Magnitude = 4 * OCTAVE;

/// Each pass averages over one more layer of neighbours.
const AVERAGING_PASSES: i32 = 10;

/// They end sooner if at most one column in so many is still far from its limit.
const STRAGGLERS: u64 = 1000;

/// Each pass halves the logarithm of the imbalance.
const MOST_BALANCING_PASSES: usize = 12;

/// Where a tally of a column keeps the number of its entries, above their sum.
const COUNT: i64 = 1 << 38;

/// A row's scale, and what it looks like once scaled. `i16::MIN` stands for zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ScaledRow {
    pub scale: i16,
    pub diagonal: i16,
    /// The largest of the other entries.
    pub peak: i16,
    /// The largest entry as it was given.
    pub given: i16,
    /// That of the diagonal's real part: -1, 0 or 1.
    pub sign: i16,
}

impl ScaledRow {
    pub fn is_coupled(self) -> bool {
        self.peak > i16::MIN
    }
}

pub(crate) struct Equilibration {
    pub rows: Vec<ScaledRow>,
    /// For the ghost columns too.
    pub columns: Vec<i16>,
    /// Whether the scales are still those of the diagonal.
    pub keeps_diagonal: bool,
    halo: Halo,
    /// A sum or a maximum for each slot and then for each row, once that has been needed.
    tallies: Option<Vec<i64>>,
}

impl Equilibration {
    /// For a square matrix. Collective.
    pub fn of<W: WideScalar>(a: &Matrix<W>) -> Result<Self> {
        let height = a.row_partition().local_len();
        let room = || {
            Ok(Self {
                rows: memory::zeros(height)?,
                columns: memory::zeros(height + a.ghost_columns().len())?,
                keeps_diagonal: true,
                halo: Halo::new(a.structure())?,
                tallies: None,
            })
        };
        let mut scales = a.context().comm().agree(room())?;
        scales.fit(a).map(|()| scales)
    }

    /// Scales new values on the same pattern, in the same memory. Collective.
    pub fn fit<W: WideScalar>(&mut self, a: &Matrix<W>) -> Result<()> {
        let _step = events::step("equilibration");
        let has_zeros = self.start_from_diagonal(a)?;
        self.keeps_diagonal = self.describe_rows(a)? <= TOLERANCE;
        if self.keeps_diagonal && !has_zeros {
            return Ok(());
        }
        let slots = self.columns.len();
        let room =
            self.tallies.is_none().then(|| memory::zeros(slots + self.rows.len())).transpose();
        let mut tallies = a.context().comm().agree(room)?.or(self.tallies.take()).expect("one");
        for left in (0..if self.keeps_diagonal { 0 } else { AVERAGING_PASSES }).rev() {
            // No pass changes more than the one before it.
            if self.average(a, &mut tallies[..slots], TOLERANCE / left.max(1))?
                <= a.shape().0 / STRAGGLERS
            {
                break;
            }
        }
        let mut passes = 0;
        while passes < MOST_BALANCING_PASSES && self.balance(a, &mut tallies)? {
            passes += 1;
        }
        self.tallies = Some(tallies);
        if passes > 0 || !self.keeps_diagonal {
            self.describe_rows(a)?;
        }
        Ok(())
    }

    /// The scale of a local row and its column that keeps a symmetric matrix symmetric.
    pub fn symmetric(&self, row: usize) -> Magnitude {
        (i32::from(self.rows[row].scale) + i32::from(self.columns[row])) / 2
    }

    /// Scales to a unit diagonal. A row without one gets a largest entry of 1 in the columns that
    /// have one. Returns whether there is such a row. Collective.
    fn start_from_diagonal<W: WideScalar>(&mut self, a: &Matrix<W>) -> Result<bool> {
        let (context, entry, height) = (a.context(), a.diagonal_entry(), self.rows.len());
        context.cpu().fill(&mut self.rows, 1, |range, rows| {
            for (at, row) in range.zip(rows) {
                let entry = entry(at);
                let (size, real) = (magnitude::of(entry), entry.to_c64().re);
                row.scale = if is_zero(size) { i16::MIN } else { short(-size / 2) };
                row.sign = i16::from(real > 0.0) - i16::from(real < 0.0);
            }
        });
        let mut has_zeros = [self.copy_row_scales(a)?];
        context.comm().all_reduce_in_place(&mut has_zeros, ReduceOp::Max)?;
        if has_zeros[0] {
            let (columns, mut reader) = (&self.columns, a.row_reader());
            for (at, row) in self.rows.iter_mut().enumerate().take(height) {
                if row.scale == i16::MIN {
                    let (mut borrowed, mut own) = (ZERO, ZERO);
                    reader.for_each(at, |slot, value| match columns[slot] {
                        i16::MIN => own = own.max(magnitude::of(value)),
                        scale => borrowed = borrowed.max(magnitude::of(value) + i32::from(scale)),
                    });
                    let sizes = [borrowed, own / 2].into_iter().find(|&it| it > ZERO / 4);
                    row.scale = scale(-sizes.unwrap_or(0));
                }
            }
            self.copy_row_scales(a)?;
        }
        Ok(has_zeros[0])
    }

    /// Gives each column its row's scale, and returns whether one of this rank's lacks one.
    fn copy_row_scales<W: WideScalar>(&mut self, a: &Matrix<W>) -> Result<bool> {
        let mut least = 0;
        for (column, row) in self.columns.iter_mut().zip(&self.rows) {
            (*column, least) = (row.scale, least.min(row.scale));
        }
        self.halo.update(a.structure(), &mut self.columns).map(|()| least == i16::MIN)
    }

    /// Fills in what the rows look like, and returns the largest scaled entry. Collective.
    fn describe_rows<W: WideScalar>(&mut self, a: &Matrix<W>) -> Result<Magnitude> {
        let columns = &self.columns[..];
        a.context().cpu().fill(&mut self.rows, 1, |range, rows| {
            let mut reader = a.row_reader();
            for (at, row) in range.zip(rows) {
                let (mut diagonal, mut peak, mut given) = (ZERO, ZERO, ZERO);
                reader.for_each(at, |slot, value| {
                    let size = magnitude::of(value);
                    let scaled = size + i32::from(columns[slot]);
                    diagonal = if slot == at { scaled } else { diagonal };
                    (peak, given) =
                        (peak.max(if slot == at { ZERO } else { scaled }), given.max(size));
                });
                let scale = i32::from(row.scale);
                (row.diagonal, row.peak) = (short(diagonal + scale), short(peak + scale));
                row.given = short(given);
            }
        });
        let mut largest = [self.rows.iter().map(|row| row.peak.into()).fold(ZERO, i32::max)];
        a.context().comm().all_reduce_in_place(&mut largest, ReduceOp::Max).map(|()| largest[0])
    }

    /// Makes the geometric mean of each row 1, and then that of each column. Returns how many columns'
    /// scales changed by over `little`. Collective.
    fn average<W: WideScalar>(
        &mut self,
        a: &Matrix<W>,
        tallies: &mut [i64],
        little: Magnitude,
    ) -> Result<u64> {
        let inverse_mean = |tally: i64| {
            let count = (tally + COUNT / 2) / COUNT;
            // Exact, and quicker than a division of integers.
            (count > 0).then(|| scale(((count * COUNT - tally) as f64 / count as f64) as i32))
        };
        let term = |value: W, scale: i16| match magnitude::of(value) {
            ZERO => 0,
            size => COUNT + i64::from(size + i32::from(scale)),
        };
        let mut reader = a.row_reader();
        tallies.fill(0);
        for (at, row) in self.rows.iter_mut().enumerate() {
            let mut sum = 0i64;
            reader.for_each(at, |slot, value| {
                sum = sum.wrapping_add(term(value, self.columns[slot]))
            });
            row.scale = inverse_mean(sum).unwrap_or(row.scale);
            reader.for_each(at, |slot, value| {
                tallies[slot] = tallies[slot].wrapping_add(term(value, row.scale))
            });
        }
        self.halo.gather(a.structure(), tallies, i64::wrapping_add)?;
        let mut changed = [0];
        for (column, &tally) in self.columns.iter_mut().zip(&*tallies).take(self.rows.len()) {
            let old = std::mem::replace(column, inverse_mean(tally).unwrap_or(*column));
            changed[0] += u64::from(i32::from(old.abs_diff(*column)) > little);
        }
        self.halo.update(a.structure(), &mut self.columns)?;
        a.context().comm().all_reduce_in_place(&mut changed, ReduceOp::Sum).map(|()| changed[0])
    }

    /// Divides each row and column by the root of its largest entry, unless all those are near 1.
    /// Returns whether it did. Collective.
    fn balance<W: WideScalar>(&mut self, a: &Matrix<W>, tallies: &mut [i64]) -> Result<bool> {
        let (mut reader, height) = (a.row_reader(), self.rows.len());
        let (tallies, of_rows) = tallies.split_at_mut(self.columns.len());
        tallies.fill(ZERO.into());
        let scaled = |row: ScaledRow, slot: usize, value: W| {
            magnitude::of(value) + i32::from(row.scale) + i32::from(self.columns[slot])
        };
        let (is_off, mut is_needed) = (|it: i32| !is_zero(it) && it.abs() > TOLERANCE, [false]);
        for (at, &row) in self.rows.iter().enumerate() {
            let mut largest = ZERO;
            reader.for_each(at, |slot, value| {
                let size = scaled(row, slot, value);
                (largest, tallies[slot]) = (largest.max(size), tallies[slot].max(size.into()));
            });
            (is_needed[0], of_rows[at]) = (is_needed[0] | is_off(largest), largest.into());
        }
        self.halo.gather(a.structure(), tallies, i64::max)?;
        is_needed[0] |= tallies[..height].iter().any(|&largest| is_off(largest as i32));
        a.context().comm().all_reduce_in_place(&mut is_needed, ReduceOp::Max)?;
        if !is_needed[0] {
            return Ok(false);
        }
        let halved = |old: i16, largest: Magnitude| match is_zero(largest) {
            true => old,
            false => scale(i32::from(old) - largest / 2),
        };
        for (row, &largest) in self.rows.iter_mut().zip(&*of_rows) {
            row.scale = halved(row.scale, largest as i32);
        }
        for (column, &largest) in self.columns.iter_mut().zip(&tallies[..height]) {
            *column = halved(*column, largest as i32);
        }
        self.halo.update(a.structure(), &mut self.columns).map(|()| true)
    }
}

fn scale(magnitude: Magnitude) -> i16 {
    short(magnitude).max(-i16::MAX)
}
