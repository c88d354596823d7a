//! Spreads the sizes of a solution along the couplings of the matrix.
//!
//! No method finds the far tail of a pulse to many digits of its own size, and nobody asks that. So
//! a row is judged at the size of the largest row on which it strongly depends, directly or through
//! others. A field in other units is not reached in that way, and keeps its own size.

use arrayvec::ArrayVec;
use biloba_core::{Result, WideScalar, memory};

use crate::Matrix;
use crate::comm::ReduceOp;
use crate::magnitude::{self, Magnitude, OCTAVE, ZERO, whole};
use crate::matrix::{Equilibration, Halo};

/// A coupling this close to its row's strongest loses nothing. A weaker one loses the difference.
const STRONG: Magnitude = 3 * OCTAVE;

/// A row's strongest coupling counts as at least this, so that a lone weak one stays weak.
const LEAST_PEAK: Magnitude = -7 * OCTAVE;

/// The most rows that one climb passes.
const LONGEST_CLIMB: usize = 512;

#[derive(Clone, Copy)]
pub(super) enum Couplings {
    Strong,
    All,
}

pub(super) struct Levels {
    /// For each slot.
    pub values: Vec<Magnitude>,
    /// The rows of which a neighbour has risen.
    is_due: Vec<bool>,
}

impl Levels {
    /// Not collective.
    pub fn new<W: WideScalar>(a: &Matrix<W>) -> Result<Self> {
        let slots = a.row_partition().local_len() + a.ghost_columns().len();
        Ok(Self { values: memory::zeros(slots)?, is_due: memory::zeros(slots)? })
    }

    /// Raises each row to the level that it `needs`, by a walk uphill. Few rows need any, so this
    /// is far quicker than a [`spread`](Self::spread) in full, and never gives more. Collective.
    pub fn climb<W: WideScalar>(
        &mut self,
        (a, scales): (&Matrix<W>, &Equilibration),
        halo: &mut Halo,
        needs: impl Fn(usize) -> Magnitude,
    ) -> Result<()> {
        let (Self { values, is_due: is_on_path }, mut reader) = (&mut *self, a.row_reader());
        let height = scales.rows.len();
        // Each row on the path, with the loss on the way to it.
        let (mut path, mut steps_left) =
            (ArrayVec::<_, LONGEST_CLIMB>::new(), height + LONGEST_CLIMB);
        is_on_path.fill(false);
        let mut climb = |mut row: usize, need: Magnitude, values: &mut [Magnitude]| {
            let (mut lost, mut found) = (0, None);
            while found.is_none() && steps_left > 0 && path.try_push((row, lost)).is_ok() {
                (is_on_path[row], steps_left) = (true, steps_left - 1);
                let (strong, mut best) = (least_strong(scales, row), (Magnitude::MIN, row, 0));
                reader.for_each(row, |slot, value| {
                    let size = magnitude::of(value) + i32::from(scales.columns[slot]);
                    let loss = lost + (strong - size).max(0);
                    let is_open = slot < height || values[slot] - loss >= need;
                    if is_open && !is_on_path[slot] && !magnitude::is_zero(size) {
                        best = best.max((values[slot] - loss, slot, loss));
                    }
                });
                if best.1 == row {
                    break;
                }
                (found, row, lost) = (Some(best.0).filter(|&level| level >= need), best.1, best.2);
            }
            for (row, lost) in path.drain(..) {
                is_on_path[row] = false;
                values[row] = found.map_or(values[row], |level| values[row].max(level + lost));
            }
            found.is_some()
        };
        halo.update(a.structure(), values)?;
        let (mut unmet, mut waiting) = (ZERO, height..0);
        for row in 0..height {
            let need = needs(row);
            if need > values[row] && !climb(row, need, values) {
                (unmet, waiting) = (need.max(unmet), waiting.start.min(row)..row + 1);
            }
        }
        // A walk may end on a low hill, or where the way up leads through another rank's rows.
        let mut most = [unmet, values.iter().copied().fold(ZERO, Magnitude::max)];
        a.context().comm().all_reduce_in_place(&mut most, ReduceOp::Max)?;
        let level = whole(most[0] + OCTAVE - 1);
        if most[0] == ZERO || level > most[1] {
            return Ok(());
        }
        let is_met = |values: &[Magnitude]| waiting.clone().all(|row| needs(row) <= values[row]);
        self.flood((a, scales), halo, Couplings::Strong, [level; 2], &is_met)
    }

    /// Raises each row to the level that reaches it, but no higher than `enough`. The result does
    /// not depend on the order of the rows. Collective.
    pub fn spread<W: WideScalar>(
        &mut self,
        (a, scales): (&Matrix<W>, &Equilibration),
        halo: &mut Halo,
        couplings: Couplings,
        enough: Magnitude,
    ) -> Result<()> {
        // The highest level floods first, so that the rows which it reaches rise only once.
        for least in [whole(enough), ZERO] {
            self.flood((a, scales), halo, couplings, [least, whole(enough)], &|_| false)?;
        }
        Ok(())
    }

    /// Makes the rises of a spread that reach `least`, or only so many that each rank's want `is_met`. Collective.
    fn flood<W: WideScalar>(
        &mut self,
        (a, scales): (&Matrix<W>, &Equilibration),
        halo: &mut Halo,
        couplings: Couplings,
        [least, enough]: [Magnitude; 2],
        is_met: &dyn Fn(&[Magnitude]) -> bool,
    ) -> Result<()> {
        let (Self { values, is_due }, mut reader) = (self, a.row_reader());
        let mut raise = |row: usize, wakes: bool, values: &mut [Magnitude], is_due: &mut [bool]| {
            if !std::mem::take(&mut is_due[row]) || values[row] >= enough {
                return false;
            }
            let (strong, start) = (least_strong(scales, row), values[row].max(least - 1));
            let mut reached = start;
            reader.for_each(row, |slot, value| {
                if whole(values[slot]) > reached {
                    let size = magnitude::of(value) + i32::from(scales.columns[slot]);
                    let loss = match couplings {
                        Couplings::All if !magnitude::is_zero(size) => 0,
                        _ => (strong - size).max(0),
                    };
                    reached = reached.max(whole(values[slot] - loss)).min(enough);
                }
            });
            let has_risen = reached > start && !magnitude::is_zero(reached);
            if has_risen {
                values[row] = reached;
            }
            if has_risen && wakes {
                reader.for_each(row, |slot, _| is_due[slot] |= slot != row);
            }
            has_risen
        };
        let height = scales.rows.len();
        for round in 0.. {
            halo.update(a.structure(), values)?;
            let mut has_risen = false;
            for sweep in 0.. {
                // Rows are woken through the mirrored entry, so each round also tries them all once. At
                // first so many rise that trying all again is quicker than waking them.
                let wakes = round + sweep > 0;
                if sweep == 0 || round + sweep == 1 {
                    is_due.fill(true);
                }
                if round == 0 && is_met(values) {
                    break;
                }
                let any = |any: bool, row| raise(row, wakes, values, is_due) | any;
                let is_rising = match sweep % 2 {
                    0 => (0..height).fold(false, any),
                    _ => (0..height).rev().fold(false, any),
                };
                if !is_rising {
                    break;
                }
                has_risen = true;
            }
            // A rank that had its own want met has yet to help the others.
            let is_met = is_met(values);
            let mut flags = [has_risen || (round == 0 && is_met), !is_met];
            a.context().comm().all_reduce_in_place(&mut flags, ReduceOp::Max)?;
            if flags != [true; 2] {
                break;
            }
        }
        Ok(())
    }
}

/// The least strong entry of a row, once its columns are scaled.
fn least_strong(scales: &Equilibration, row: usize) -> Magnitude {
    let scaled = scales.rows[row];
    i32::from(scaled.peak).max(LEAST_PEAK) - STRONG - i32::from(scaled.scale)
}
