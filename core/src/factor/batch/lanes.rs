//! Factors, solves and checks one group of systems. No lane depends on another.

use std::array::from_fn;

use super::Member;
use super::symbolic::Symbolic;
use crate::cpu::Simd;
use crate::cpu::field::Field;
use crate::cpu::simd::{Isa, LANES, vectorize};
use crate::krylov::{Report, Stop};
use crate::memory::{self, cast, cast_mut};
use crate::{Result, Scalar, ScalarKind, WideScalar};

/// The backward error that rounding `x` and summing a row may leave.
const FLOOR: f64 = 16.0 * f64::EPSILON;

/// The first solve, and the steps of refinement.
const MOST_SOLVES: usize = 4;

type Lanes<W> = [W; LANES];

/// A thread's memory, which is cut into the arrays of a [`Group`].
pub(super) struct Workspace {
    room: Vec<f64>,
    /// Whether the last group needed refining. Only that reads `L`, without which the rest stays in the cache.
    keeps_lower: bool,
}

struct Group<'a, W> {
    symbolic: &'a Symbolic,
    a: &'a mut [Lanes<W>],
    lower: &'a mut [Lanes<W>],
    upper: &'a mut [Lanes<W>],
    inverse_pivots: &'a mut [Lanes<W>],
    b: &'a mut [Lanes<W>],
    x: &'a mut [Lanes<W>],
    keeps_lower: &'a mut bool,
    /// The row that is being reduced, and later the residual and the correction.
    work: &'a mut [Lanes<W>],
}

/// For each lane, in units of the largest entry of `b` where they are norms.
struct Errors {
    backward: Lanes<f64>,
    residual: Lanes<f64>,
}

impl Workspace {
    pub fn new(symbolic: &Symbolic, kind: ScalarKind) -> Result<Self> {
        let len = symbolic.places.len() + symbolic.values() + 3 * symbolic.rows.len();
        memory::zeros((len + 1) * LANES * kind.bytes() / size_of::<f64>())
            .map(|room| Self { room, keeps_lower: false })
    }

    pub fn solve<W: Field + WideScalar>(
        &mut self,
        simd: Simd,
        symbolic: &Symbolic,
        stop: Stop,
        members: &mut [Member<'_>],
    ) {
        // On a cache line, so that no register straddles two.
        let first = self.room.as_ptr().addr().wrapping_neg() % 64 / size_of::<f64>();
        let len = self.room.len() - size_of::<Lanes<W>>() / size_of::<f64>();
        let mut rest = cast_mut::<f64, Lanes<W>>(&mut self.room[first..][..len]);
        let (n, [lower, upper]) =
            (symbolic.rows.len(), symbolic.triangles.each_ref().map(|it| it.columns().len()));
        let [a, lower, upper, inverse_pivots, b, x, work] =
            [symbolic.places.len(), lower, upper, n, n, n, n]
                .map(|len| rest.split_off_mut(..len).expect("there is room"));
        let mut group = Group {
            symbolic,
            a,
            lower,
            upper,
            inverse_pivots,
            b,
            x,
            work,
            keeps_lower: &mut self.keeps_lower,
        };
        // One register then holds all lanes, which halves the loads and stores that bound the elimination.
        #[cfg(target_arch = "x86_64")]
        if let Simd::Avx512(wide) = simd {
            use crate::cpu::simd::{Fused, Portable};
            return wide.enter(
                #[inline(always)]
                || group.solve(Fused(Portable), stop, members),
            );
        }
        vectorize!(simd, |isa| group.solve(isa, stop, members));
    }
}

impl<W: Field + WideScalar> Group<'_, W> {
    #[inline(always)]
    fn solve(&mut self, isa: impl Isa, stop: Stop, members: &mut [Member<'_>]) {
        let (units, norms) = self.load(members);
        let has_lower = std::mem::take(self.keeps_lower);
        let mut is_open: Lanes<bool> = from_fn(|lane| lane < members.len());
        for solves in 1..=MOST_SOLVES.min(stop.max_iterations) {
            *self.keeps_lower = solves > 1;
            if solves == 1 || (solves == 2 && !has_lower) {
                self.factor(isa, has_lower || solves == 2);
                self.finish_first_solve(isa);
                if solves == 2 {
                    self.measure(isa, units);
                }
            }
            if solves > 1 {
                self.correct(isa);
            }
            let Errors { backward, residual } = self.measure(isa, units);
            for (lane, member) in members.iter_mut().enumerate() {
                let allowed = (stop.rtol * norms[lane]).max(stop.atol * units[lane]);
                if is_open[lane]
                    && backward[lane] <= FLOOR
                    && residual[lane] <= allowed
                    && allowed.is_finite()
                {
                    let x = cast_mut::<u8, W>(member.x);
                    self.symbolic
                        .columns
                        .iter()
                        .zip(&*self.x)
                        .for_each(|(&j, it)| x[j as usize] = it[lane]);
                    let relative = residual[lane] / norms[lane].max(f64::MIN_POSITIVE);
                    (*member.report, is_open[lane]) =
                        (Report::direct(solves, relative, backward[lane]), false);
                }
            }
            if !is_open.contains(&true) {
                break;
            }
        }
    }

    /// Spare lanes repeat the last system. Returns what brings each `b` to about 1, and its norm then.
    #[inline(always)]
    fn load(&mut self, members: &[Member<'_>]) -> (Lanes<f64>, Lanes<f64>) {
        let member = |lane: usize| &members[lane.min(members.len() - 1)];
        let values: Lanes<&[W]> = from_fn(|lane| &cast(member(lane).values)[..self.a.len()]);
        for (at, lanes) in self.a.iter_mut().enumerate() {
            *lanes = from_fn(|lane| values[lane][at]);
        }
        let (given, mut largest): (Lanes<&[W]>, _) =
            (from_fn(|lane| cast(member(lane).b)), [f64::MIN_POSITIVE; LANES]);
        for (b, &row) in self.b.iter_mut().zip(&self.symbolic.rows) {
            *b = from_fn(|lane| given[lane][row as usize]);
            largest = from_fn(|lane| larger(largest[lane], size(b[lane])));
        }
        let (units, mut squares) = (largest.map(f64::recip), [0.0; LANES]);
        for b in &*self.b {
            squares = from_fn(|lane| squares[lane] + (b[lane] * units[lane]).to_c64().norm_sqr());
        }
        (units, squares.map(f64::sqrt))
    }

    /// Row by row. `U` is stored negated, so that every step adds. It leaves `L⁻¹ b` in `x`.
    #[inline(always)]
    fn factor(&mut self, isa: impl Isa, keeps_lower: bool) {
        let (Symbolic { places, twins, triangles: [lower, upper], .. }, zeros) =
            (self.symbolic, [W::zero(); LANES]);
        let work = &mut *self.work;
        work.fill(zeros);
        for i in 0..work.len() {
            let span = self.symbolic.span(i);
            for (&j, value) in places[span.clone()].iter().zip(&self.a[span]) {
                work[j as usize] = from_fn(|lane| work[j as usize][lane] + value[lane]);
            }
            let mut rest = lower
                .row(i)
                .iter()
                .map(|&k| k as usize)
                .zip(&mut self.lower[lower.span(i)])
                .peekable();
            let mut known = zeros;
            while let Some((k, stored)) = rest.next() {
                let first = times(std::mem::replace(&mut work[k], zeros), self.inverse_pivots[k]);
                let (columns, values) = (upper.row(k), &self.upper[upper.span(k)]);
                known = mul_add(isa, first, self.x[k], known);
                if keeps_lower {
                    *stored = first;
                }
                // If the next row of `U` has the same columns, one pass over the row takes both.
                let is_twin = |&(next, _): &(usize, _)| twins[k] == next as u32;
                let Some((next, stored)) = rest.next_if(is_twin) else {
                    for (&j, &value) in columns.iter().zip(values) {
                        work[j as usize] = mul_add(isa, first, value, work[j as usize]);
                    }
                    continue;
                };
                let reduced =
                    mul_add(isa, first, values[0], std::mem::replace(&mut work[next], zeros));
                let second = times(reduced, self.inverse_pivots[next]);
                known = mul_add(isa, second, self.x[next], known);
                if keeps_lower {
                    *stored = second;
                }
                for ((&j, &one), &other) in
                    columns[1..].iter().zip(&values[1..]).zip(&self.upper[upper.span(next)])
                {
                    work[j as usize] =
                        mul_add(isa, second, other, mul_add(isa, first, one, work[j as usize]));
                }
            }
            self.x[i] = from_fn(|lane| self.b[i][lane] - known[lane]);
            let pivot = std::mem::replace(&mut work[i], zeros);
            self.inverse_pivots[i] = from_fn(|lane| W::one().divide(pivot[lane]));
            for (&j, stored) in upper.row(i).iter().zip(&mut self.upper[upper.span(i)]) {
                let value = std::mem::replace(&mut work[j as usize], zeros);
                *stored = from_fn(|lane| -value[lane]);
            }
        }
    }

    #[inline(always)]
    fn finish_first_solve(&mut self, isa: impl Isa) {
        let upper = &self.symbolic.triangles[1];
        for i in (0..self.x.len()).rev() {
            let sum = product(isa, upper.row(i), &self.upper[upper.span(i)], self.x);
            self.x[i] = times(from_fn(|lane| self.x[i][lane] + sum[lane]), self.inverse_pivots[i]);
        }
    }

    /// Adds the solution for the residual to `x`.
    #[inline(always)]
    fn correct(&mut self, isa: impl Isa) {
        let ([lower, upper], work) = (&self.symbolic.triangles, &mut *self.work);
        for i in 0..work.len() {
            let sum = product(isa, lower.row(i), &self.lower[lower.span(i)], work);
            work[i] = from_fn(|lane| work[i][lane] - sum[lane]);
        }
        for i in (0..work.len()).rev() {
            let sum = product(isa, upper.row(i), &self.upper[upper.span(i)], work);
            work[i] = times(from_fn(|lane| work[i][lane] + sum[lane]), self.inverse_pivots[i]);
            self.x[i] = from_fn(|lane| self.x[i][lane] + work[i][lane]);
        }
    }

    /// Leaves the residual in the work vector. Its norm is not finite if anything is not.
    #[inline(always)]
    fn measure(&mut self, isa: impl Isa, units: Lanes<f64>) -> Errors {
        let (mut backward, mut squares) = ([0.0; LANES], [0.0; LANES]);
        for (i, (rest, &b)) in self.work.iter_mut().zip(&*self.b).enumerate() {
            let (span, mut sum, mut terms) =
                (self.symbolic.span(i), [W::zero(); LANES], b.map(size));
            for (&j, &value) in self.symbolic.places[span.clone()].iter().zip(&self.a[span]) {
                let x = self.x[j as usize];
                sum = mul_add(isa, value, x, sum);
                terms = isa.mul_add_lanes(
                    from_fn(|it| size(value[it])),
                    from_fn(|it| size(x[it])),
                    terms,
                );
            }
            *rest = from_fn(|lane| b[lane] - sum[lane]);
            let share = |lane: usize| size(rest[lane]) / larger(terms[lane], f64::MIN_POSITIVE);
            backward = from_fn(|lane| larger(backward[lane], share(lane)));
            // An unknown that no row reads may be anything.
            let scaled = |lane: usize| rest[lane] * units[lane] + self.x[i][lane] * 0.0;
            squares = from_fn(|lane| squares[lane] + scaled(lane).to_c64().norm_sqr());
        }
        Errors { backward, residual: squares.map(f64::sqrt) }
    }
}

#[inline(always)]
fn size<W: Scalar>(value: W) -> f64 {
    let parts = value.to_c64();
    if W::KIND.complex { parts.re.abs() + parts.im.abs() } else { parts.re.abs() }
}

/// One instruction, unlike `max`, since it need not mind NaN.
#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[inline(always)]
fn times<W: Field>(a: Lanes<W>, b: Lanes<W>) -> Lanes<W> {
    from_fn(|lane| a[lane] * b[lane])
}

#[inline(always)]
fn mul_add<W: Field>(isa: impl Isa, a: Lanes<W>, b: Lanes<W>, sum: Lanes<W>) -> Lanes<W> {
    if W::KIND.complex {
        from_fn(|lane| a[lane].mul_add(isa, b[lane], sum[lane]))
    } else {
        isa.mul_add_lanes(a, b, sum)
    }
}

#[inline(always)]
fn product<W: Field>(
    isa: impl Isa,
    columns: &[u32],
    values: &[Lanes<W>],
    x: &[Lanes<W>],
) -> Lanes<W> {
    let mut sum = [W::zero(); LANES];
    for (&j, &value) in columns.iter().zip(values) {
        sum = mul_add(isa, value, x[j as usize], sum);
    }
    sum
}
