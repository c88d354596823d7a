//! Relaxation: the steps on one level that damp the errors which the next cannot represent.

use std::f64::consts::PI;

use biloba_core::cpu::GaussSeidel;
use biloba_core::{Block, C64, Precision, Product, Result, ScalarKind, Sense, WideScalar};

use super::scaling::Scaling;
use super::spectrum;
use super::tuning::relaxation::{
    JACOBI_SHARE_OF_ROW_SUM, JACOBI_WEIGHT, L1_JACOBI_WEIGHT, LEAST_RADIUS, MARGIN, SMOOTHED_FROM,
    TIGHT_BOUND,
};
use crate::matrix::Multiplier;
use crate::precond::adapter::Adapter;
use crate::{Context, Matrix, Smoother};

impl Smoother {
    pub(super) fn expect_fit_for(self, context: &Context) -> Result<()> {
        if self != Self::GaussSeidel {
            return Ok(());
        }
        context.strategy().methods.admit_dependent("Gauss-Seidel", "use chebyshev or l1-jacobi")
    }

    /// The share of a row's sum of moduli that it divides by, if the diagonal is smaller.
    pub(super) fn share_of_row_sum(self) -> f64 {
        match self {
            Self::L1Jacobi => 1.0,
            Self::Jacobi => JACOBI_SHARE_OF_ROW_SUM,
            Self::Chebyshev | Self::GaussSeidel => 0.0,
        }
    }
}

/// A level's right-hand side, solution, and room for the next solution or the residual.
pub(super) struct Vectors {
    pub b: Block,
    pub x: Block,
    pub spare: Block,
    /// What a sweep adds to the solution.
    pub change: Option<Block>,
}

/// A scaled matrix and its smoother. Its methods are collective, and go on after a kernel's
/// failure, since other ranks wait for this one's messages.
pub(super) struct Relaxation {
    pub a: Multiplier,
    scheme: Scheme,
}

enum Scheme {
    /// The steps `x += weight (b - A x)`, before the correction and, in reverse, after it.
    Polynomial(Vec<f64>),
    /// So many sweeps: forward before the correction, and backward after it. They run on the host.
    GaussSeidel { count: usize, triangles: GaussSeidel, adapter: Adapter },
}

impl Relaxation {
    /// Stored in `precision`, for vectors of `kind`, in the place of an `old` one. Collective.
    pub fn new<W: WideScalar>(
        old: Option<Self>,
        a: &Matrix<W>,
        scaling: &Scaling<W>,
        (smoother, sweeps): (Smoother, usize),
        (precision, kind): (Precision, ScalarKind),
        finest: bool,
    ) -> Result<Self> {
        let (context, left, Scaling { right, unit, bound, .. }) =
            (a.context(), scaling.left(), scaling);
        let mut product = a.scaled_multiplier(old.map(|old| old.a), left, right, precision)?;
        let scheme = match smoother {
            // For the stencils of diagonally dominant problems, the bound is about as good.
            Smoother::Chebyshev if finest && *bound <= TIGHT_BOUND => {
                Scheme::Polynomial(chebyshev(sweeps, bound * unit))
            }
            Smoother::Chebyshev => {
                // The polynomial for `[low, high]` stays below 1 up to `low + high`, so `high` needs less margin.
                let safety = MARGIN / (1.0 + smoothed_from(sweeps.max(2)));
                let estimate = spectrum::largest_eigenvalue(&mut product, a.row_partition(), kind)?;
                let radius = (safety * estimate / unit).min(*bound).max(LEAST_RADIUS);
                Scheme::Polynomial(chebyshev(sweeps, radius * unit))
            }
            Smoother::L1Jacobi => Scheme::Polynomial(vec![L1_JACOBI_WEIGHT / unit; sweeps]),
            Smoother::Jacobi => Scheme::Polynomial(vec![JACOBI_WEIGHT / unit; sweeps]),
            Smoother::GaussSeidel => {
                let triangles =
                    GaussSeidel::new(context.cpu(), &a.own_rows()?.rows, left, right, kind);
                let (triangles, adapter) =
                    (context.comm().agree(triangles)?, Adapter::on_host(context, kind));
                Scheme::GaussSeidel { count: sweeps, triangles, adapter }
            }
        };
        Ok(Self { a: product, scheme })
    }

    /// Whether it needs [`Vectors::change`].
    pub fn is_gauss_seidel(&self) -> bool {
        matches!(self.scheme, Scheme::GaussSeidel { .. })
    }

    /// Puts `b - A x` in the spare vector.
    pub fn residual(&mut self, sense: Sense, own: &mut Vectors) -> Result<()> {
        residual(self.a.in_sense(sense)?, own)
    }

    /// Improves `x`, which counts as zero if `from_zero`.
    pub fn smooth(
        &mut self,
        sense: Sense,
        own: &mut Vectors,
        from_zero: bool,
        backward: bool,
    ) -> Result<()> {
        let a = self.a.in_sense(sense)?;
        match &self.scheme {
            Scheme::Polynomial(weights) if backward => steps(a, weights.iter().rev(), own),
            Scheme::Polynomial(weights) => {
                let (started, done) = match (from_zero, &weights[..]) {
                    // From zero, two steps take one product.
                    (true, &[first, second, ..]) => {
                        let addends = [((first + second).into(), &own.b)];
                        (multiply(a, -first * second, &own.b, &addends, &mut own.x), 2)
                    }
                    (true, &[only]) => (own.x.update(only.into(), &own.b, C64::ZERO), 1),
                    _ => (Ok(()), 0),
                };
                started.and(steps(a, weights[done..].iter(), own))
            }
            Scheme::GaussSeidel { count, triangles, adapter } => {
                let solve = |b: &Block, x: &mut Block| {
                    adapter.apply(b, x, |b, x| triangles.solve(sense, backward, b, x))
                };
                let mut outcome = if from_zero { solve(&own.b, &mut own.x) } else { Ok(()) };
                for _ in usize::from(from_zero)..*count {
                    outcome = outcome.and(residual(a, own));
                    let change = own.change.as_mut().expect("a level that sweeps has one");
                    outcome = outcome.and(solve(&own.spare, change));
                    outcome = outcome.and(own.x.update(C64::ONE, change, C64::ONE));
                }
                outcome
            }
        }
    }
}

fn residual(a: &mut Multiplier, Vectors { b, x, spare, .. }: &mut Vectors) -> Result<()> {
    multiply(a, -1.0, x, &[(C64::ONE, b)], spare)
}

fn steps<'a>(
    a: &mut Multiplier,
    weights: impl Iterator<Item = &'a f64>,
    Vectors { b, x, spare, .. }: &mut Vectors,
) -> Result<()> {
    let mut outcome = Ok(());
    for &weight in weights {
        outcome = outcome.and(multiply(a, -weight, x, &[(C64::ONE, x), (weight.into(), b)], spare));
        std::mem::swap(x, spare);
    }
    outcome
}

fn multiply(
    a: &mut Multiplier,
    alpha: f64,
    x: &Block,
    addends: &[(C64, &Block)],
    y: &mut Block,
) -> Result<()> {
    a.multiply(Product { alpha: alpha.into(), addends, ..Product::new(x, y) }, None)
}

/// Where the upper part of the spectrum starts, as a share of its radius.
fn smoothed_from(degree: usize) -> f64 {
    SMOOTHED_FROM / degree as f64
}

/// The weights of the steps whose product is least on the upper part of the spectrum: the
/// reciprocals of the roots of a Chebyshev polynomial.
fn chebyshev(degree: usize, radius: f64) -> Vec<f64> {
    let least = radius * smoothed_from(degree);
    let (centre, half_width) = ((radius + least) / 2.0, (radius - least) / 2.0);
    let angle = |root: usize| PI * (root as f64 + 0.5) / degree as f64;
    (0..degree).map(|root| (centre + half_width * angle(root).cos()).recip()).collect()
}
