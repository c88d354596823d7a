//! The restarted cycles that GMRES and FGMRES share.

use super::basis::Basis;
use super::triangle::Triangle;
use super::{Columns, PerColumn, Reason, Space, Var};
use crate::recurrence::BANKS;
use crate::{Precision, Result};

/// Where a method keeps its preconditioned basis vectors, and how it combines them.
pub(super) trait Directions {
    /// The vector that is to hold `M v` for basis vector `k`.
    fn slot(&mut self, s: &mut Space<'_>, k: usize) -> Result<Var>;

    /// A vector that holds `M V y`. It may use `spare`.
    fn combine(&self, s: &mut Space<'_>, basis: &Basis, y: &[PerColumn], spare: Var) -> Var;
}

/// Arnoldi's process, with its least-squares problem kept triangular by Givens rotations.
#[derive(Debug)]
pub(super) struct Arnoldi {
    restart: usize,
    basis_precision: Option<Precision>,
    basis: Basis,
    rotations: Vec<Rotation>,
    triangle: Triangle,
}

impl Arnoldi {
    pub fn new(restart: usize, basis_precision: Option<Precision>) -> Self {
        let (basis, triangle) = (Basis::new(), Triangle::default());
        Self { restart, basis_precision, basis, rotations: Vec::new(), triangle }
    }

    pub fn iterate(
        &mut self,
        s: &mut Space<'_>,
        directions: &mut impl Directions,
        x: Var,
        r: Var,
    ) -> Result<()> {
        let [w] = s.vectors()?;
        let precision = self.basis_precision.unwrap_or(s.precision());
        // Operators cannot take vectors of another precision, so two working-precision vectors
        // alternate in holding the newest basis vector.
        let stand_ins =
            if precision == s.precision() { None } else { Some([w, s.vectors::<1>()?[0]]) };
        let mut norm = s.norm(r)?;
        // A device takes a dot for a coordinate, so its vectors have length 1. Half types lack the range for that.
        let looks_ahead = s.can_look_ahead()
            && stand_ins.is_none()
            && precision.bytes() >= Precision::F32.bytes();
        self.basis.begin(precision, if looks_ahead { PerColumn::ONE } else { norm });
        loop {
            let stepping = s.running();
            self.cycle(s, directions, r, (stand_ins, looks_ahead))?;
            let step = s.within(stepping, |s| {
                let step = directions.combine(s, &self.basis, self.triangle.solve(), w);
                s.axpy(x, PerColumn::ONE, step);
                step
            });
            if !s.running().any() {
                return Ok(());
            }
            let product = if step == w { directions.slot(s, 0)? } else { w };
            s.multiply(step, product);
            s.axpy(r, -PerColumn::ONE, product);
            let before = std::mem::replace(&mut norm, s.norm(r)?);
            s.expect_finite(&[norm]);
            s.stop_if(Reason::Converged, |j| norm[j].re == 0.0);
            // A cycle that gained nothing would repeat itself after the restart.
            s.stop_if(Reason::Stagnated, |j| norm[j].re >= before[j].re);
        }
    }

    /// Runs one restart cycle from `r`, building the basis and the triangular factor.
    fn cycle(
        &mut self,
        s: &mut Space<'_>,
        directions: &mut impl Directions,
        r: Var,
        (stand_ins, mut looks_ahead): (Option<[Var; 2]>, bool),
    ) -> Result<()> {
        let Self { restart, basis, rotations, triangle, .. } = self;
        basis.clear();
        rotations.clear();
        triangle.clear();
        let place = |s: &mut Space<'_>, basis: &mut Basis, k: usize| match stand_ins {
            Some(stand_ins) => Ok(stand_ins[k % 2]),
            None => basis.next(s),
        };
        let mut v = place(s, basis, 0)?;
        s.copy(v, r);
        basis.extend(s, v, [])?;
        let mut remaining = basis.coordinates[0];
        // A low-precision basis rounds `r`, so one cycle cannot reduce it below this floor.
        let rounding = self.basis_precision.map_or(0.0, Precision::epsilon);
        let floor =
            remaining * if rounding > s.precision().epsilon() { rounding } else { 0.0 }.into();

        // The steps that a device has made ahead: their registers, and the range that has yet to be used.
        let (mut banks, mut unused) = (None, 0..0);
        let (steps, mut pace) = (s.dimension().min(*restart), 0.5);
        for k in 0..steps {
            if looks_ahead && unused.is_empty() {
                let room = (steps.min(Basis::MOST_AHEAD).saturating_sub(k)).min(BANKS);
                let count = room.min(s.iterations_left(remaining[0].norm(), pace));
                // Taking vectors may wait for the device and the ranks.
                (k..k + count)
                    .try_for_each(|k| directions.slot(s, k).and(basis.place(s, k + 1)).map(drop))?;
                let (registers, sound) = s.burst(count, &mut |s, at| {
                    let [v, z, w] = [
                        basis.place(s, k + at)?,
                        directions.slot(s, k + at)?,
                        basis.place(s, k + at + 1)?,
                    ];
                    s.multiply_preconditioned(v, z, w);
                    basis.queue(s, k + at + 1)
                })?;
                (banks, unused) = (Some(registers), 0..sound);
            }
            let (z, w) = (directions.slot(s, k)?, place(s, basis, k + 1)?);
            // After a step that the device could not make well, the host makes the rest of the cycle.
            looks_ahead = looks_ahead
                && unused.next().zip(banks.as_ref()).is_some_and(|(at, it)| basis.admit(&it[at]));
            if !looks_ahead {
                s.multiply_preconditioned(v, z, w);
                basis.extend(s, w, [])?;
            }
            v = w;

            let column = &mut basis.coordinates;
            for (i, rotation) in rotations.iter().enumerate() {
                [column[i], column[i + 1]] = rotation.apply(column[i], column[i + 1]);
            }
            let length = column[k].hypot(column[k + 1]);
            let rotation = Rotation { cos: column[k] / length, sin: column[k + 1] / length };
            column[k] = length;
            let [right, left] = rotation.apply(remaining, PerColumn::ZERO);
            triangle.push(s, &column[..=k], right);
            rotations.push(rotation);
            (pace, remaining) = (left[0].norm() / remaining[0].norm(), left);

            let spent = Columns::from_fn(|j| remaining[j].norm() < floor[j].re);
            let step = &mut |s: &mut Space<'_>, spare| {
                directions.combine(s, basis, triangle.clone().solve(), spare)
            };
            if s.finished_before(spent.select(floor, remaining.abs()), Some(step))
                || (spent & s.running()).any()
            {
                break;
            }
        }
        Ok(())
    }
}

/// A Givens rotation with a real sine.
#[derive(Clone, Copy, Debug)]
struct Rotation {
    cos: PerColumn,
    sin: PerColumn,
}

impl Rotation {
    fn apply(&self, upper: PerColumn, lower: PerColumn) -> [PerColumn; 2] {
        [self.cos.conj() * upper + self.sin * lower, self.cos * lower - self.sin * upper]
    }
}

/// `sum = y[0] v[0] + y[1] v[1] + ...`, in one pass.
pub(super) fn combine(
    s: &mut Space<'_>,
    sum: Var,
    y: &[PerColumn],
    v: impl Fn(usize) -> Var,
) -> Var {
    s.clear(sum);
    y.iter().enumerate().for_each(|(k, &weight)| s.axpy(sum, weight, v(k)));
    sum
}
