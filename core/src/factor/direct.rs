//! Complete LU and Cholesky factorisations, under a memory limit.

use std::sync::Arc;

use super::arrangement::Arrangement;
use super::matching::Matching;
use super::sparse::{phase, probe};
use super::supernodal::{Plan, Solve};
use super::symbolic::Indices;
use super::{Split, Square};
use crate::cpu::field::with_field;
use crate::memory::Buffer;
use crate::{Precision, Result, Scalar, ScalarKind, WideScalar, ensure, error};

/// Mirrored entries may differ by this much, beside a unit diagonal, as rounding leaves them.
const ASYMMETRY: f64 = 1e-6;

/// The rows of the least sample from which the fill of a large matrix is foretold.
const FIRST_SAMPLE: usize = 1 << 13;

/// Which complete factorisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum DirectKind {
    /// With partial pivoting.
    #[strum(to_string = "LU")]
    Lu,
    /// For a Hermitian matrix that is positive or negative definite.
    Cholesky,
}

/// How to make a [`Direct`].
#[derive(Clone, Copy, Debug)]
pub struct DirectOptions {
    /// Which factorisation.
    pub kind: DirectKind,
    /// f32 or f64.
    pub precision: Precision,
    /// The megabytes that it may take.
    pub limit_mb: usize,
    /// Whether the matrix is known to have a null space.
    pub singular: bool,
}

impl DirectOptions {
    /// Refuses a matrix of `entries` that is plainly too large, from a block on its diagonal.
    ///
    /// Fill grows faster than a matrix does, so that of a leading part, scaled up, is about the
    /// least to expect. Small parts are tried first, since ordering a huge matrix takes long.
    pub fn screen<W: WideScalar>(&self, block: Square<'_, W>, entries: u64) -> Result<()> {
        let entries = entries as f64;
        self.afford::<W>(entries, entries / 2.0, "at least")?;
        let triangles = if self.kind == DirectKind::Lu { 2.0 } else { 1.0 };
        let mut rows = FIRST_SAMPLE;
        while rows <= block.len() && block.pattern.offsets()[rows] as f64 <= entries / 8.0 {
            let sample = Arrangement::plain(0..rows).extract(block)?.joined()?;
            let (_, fill) = Indices::of(&sample)?.minimum_degree()?;
            let share = block.pattern.offsets()[rows].max(rows) as f64 / entries;
            self.afford::<W>(entries, triangles * fill / share, "more than")?;
            rows *= 2;
        }
        Ok(())
    }

    /// An error if factors of `fill` entries, and the copies of the matrix, pass the limit.
    fn afford<W: WideScalar>(&self, entries: f64, fill: f64, about: &str) -> Result<()> {
        let copies = entries * 4.0 * (size_of::<W>() + size_of::<u32>()) as f64;
        let needed = (copies + fill * W::KIND.with(self.precision).bytes() as f64) / 1e6;
        ensure!(
            needed <= self.limit_mb as f64,
            Limit,
            "{} would take {about} {} MB, but memory_limit_mb is {}",
            self.kind,
            needed.ceil(),
            self.limit_mb
        );
        Ok(())
    }

    /// The shifts of the scaled diagonal to try in turn. The least is far above rounding, so that
    /// it hardly amplifies a null vector, and below most eigenvalues.
    fn shifts(&self, matched: bool) -> impl Iterator<Item = f64> {
        let least = self.precision.epsilon().powf(2.0 / 3.0);
        let decides_definiteness =
            self.kind == DirectKind::Cholesky && self.precision == Precision::F64 && !self.singular;
        // A shift of matched entries can miss the null space, as it does a saddle point's.
        let count = if matched || decides_definiteness { 1 } else { 3 };
        [0.0, least, 30.0 * least].into_iter().take(count).skip(self.singular.into())
    }

    /// An inverse of a greater norm shows a pivot to be mere rounding.
    fn greatest_norm(&self, shift: f64) -> f64 {
        let margin = if self.precision == Precision::F64 { 0.01 } else { 0.3 };
        (if shift == 0.0 { margin } else { 1e4 }) / self.precision.epsilon()
    }
}

/// The complete factors of a matrix with at least one row.
pub struct Direct {
    options: DirectOptions,
    arrangement: Arrangement,
    plan: Arc<Plan>,
    /// The factors are those of the matrix times this.
    sign: f64,
    shift: f64,
    solve: Solve,
    work: Buffer,
}

impl Direct {
    /// Factors `a`.
    pub fn new<W: WideScalar>(a: Square<'_, W>, options: DirectOptions) -> Result<Self> {
        let weak = a.survey(0..a.len())?.weak;
        if options.kind == DirectKind::Cholesky {
            a.definite_sign("Cholesky", options.singular)?;
        } else if weak && !options.singular {
            let matching = Matching::of(a)?;
            if let Some(place) = matching.unmatched.map(|row| a.place(row)) {
                return Err(error!(
                    Numerical,
                    "the matrix is singular: no pivot is left for {place}"
                ));
            }
            return Self::arranged(a, options, Arrangement::matched(matching));
        }
        Self::arranged(a, options, Arrangement::scaled(0..a.len()))
    }

    fn arranged<W: WideScalar>(
        a: Square<'_, W>,
        options: DirectOptions,
        arrangement: Arrangement,
    ) -> Result<Self> {
        let plan = Plan::new(options.kind, &arrangement.extract(a)?.joined()?)?;
        options.afford::<W>(a.values.len() as f64, plan.entries as f64, "about")?;
        Self::numeric(a, options, arrangement, Arc::new(plan))
    }

    /// The factors of new values on the same pattern, with no symbolic work.
    pub fn refreshed<W: WideScalar>(&self, a: Square<'_, W>) -> Result<Self> {
        a.survey(0..a.len())?;
        Self::numeric(a, self.options, self.arrangement.clone(), self.plan.clone())
    }

    fn numeric<W: WideScalar>(
        a: Square<'_, W>,
        options: DirectOptions,
        mut arrangement: Arrangement,
        plan: Arc<Plan>,
    ) -> Result<Self> {
        let hermitian = options.kind == DirectKind::Cholesky;
        let sign = if hermitian { a.definite_sign("Cholesky", options.singular)? } else { 1.0 };
        arrangement.equilibrate(a, hermitian)?;
        let kind = W::KIND.with(options.precision);
        let mut work = Buffer::zeros(a.len(), kind.bytes())?;
        let matched = arrangement.moves_diagonal();
        for shift in options.shifts(matched) {
            let mut b = arrangement.extract(a)?;
            if let Some(row) = hermitian.then(|| first_asymmetry(&b)).flatten() {
                let place = a.place(row);
                return Err(error!(
                    Numerical,
                    "Cholesky needs a Hermitian matrix, but {place} does not mirror its column"
                ));
            }
            b.update(|_, _, value| value * sign);
            b.diagonal.iter_mut().for_each(|entry| *entry += phase(*entry) * shift);
            let by_row = b.joined()?;
            drop(b);
            let Some(mut solve) = plan.factor(kind, &by_row)? else { continue };
            if inverse_norm(kind, &mut solve, &mut work) < options.greatest_norm(shift) {
                return Ok(Self { options, arrangement, plan, sign, shift, solve, work });
            }
        }
        if matched {
            return Self::arranged(a, options, Arrangement::scaled(0..a.len()));
        }
        Err(match options.kind {
            DirectKind::Lu => error!(Numerical, "the matrix is singular, even with a shift"),
            DirectKind::Cholesky => error!(
                Numerical,
                "Cholesky needs a definite matrix, but this one is indefinite or singular"
            ),
        })
    }

    /// `x = A⁻¹ b`, with no allocation.
    pub fn solve<W: WideScalar>(&mut self, b: &[W], x: &mut [W]) {
        with_field!(W::KIND.with(self.options.precision), |T| {
            let size = self.arrangement.enter::<W, T>(b, self.work.view_mut());
            (self.solve)(self.work.view_mut());
            self.arrangement.leave::<W, T>(self.work.view(), self.sign * size, x);
        });
    }

    /// The values in the factors: exact for Cholesky, and a bound for LU.
    pub fn entries(&self) -> usize {
        self.plan.entries
    }

    /// What was added to the scaled diagonal to make up for a singular matrix.
    pub fn shift(&self) -> f64 {
        self.shift
    }
}

fn first_asymmetry<W: WideScalar>(a: &Split<W>) -> Option<usize> {
    let mirror = |i: usize, j: usize| match j.cmp(&i) {
        std::cmp::Ordering::Less => a.upper.get(j, i).unwrap_or(W::zero()),
        std::cmp::Ordering::Equal => a.diagonal[i],
        std::cmp::Ordering::Greater => a.lower.get(j, i).unwrap_or(W::zero()),
    };
    let differs = |i, (j, value): (usize, W)| (value - mirror(i, j).conj()).modulus() > ASYMMETRY;
    (0..a.len()).find(|&i| a.row(i).any(|entry| differs(i, entry)))
}

/// A lower bound on the inverse's 2-norm, by two steps of inverse iteration. It is infinite or NaN
/// if the factors are.
fn inverse_norm(kind: ScalarKind, solve: &mut Solve, work: &mut Buffer) -> f64 {
    with_field!(kind, |T| {
        work.view_mut().iter_mut().enumerate().for_each(|(i, b)| *b = T::from_real(probe(i)));
        let normalize = |work: &mut Buffer| {
            let norm = work.view::<T>().iter().map(|x| x.to_c64().norm_sqr()).sum::<f64>().sqrt();
            work.view_mut::<T>().iter_mut().for_each(|x| *x = T::from_c64(x.to_c64() / norm));
            norm
        };
        normalize(work);
        let [first, second] = [(); 2].map(|()| {
            solve(work.view_mut());
            normalize(work)
        });
        if first > second { first } else { second }
    })
}
