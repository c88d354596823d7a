//! How to solve, as a plain value that is bound to a matrix later.

use std::str::FromStr;
use std::time::Duration;

use biloba_core::krylov::Stop;
use biloba_core::{Error, Precision, Result, ensure, parse_name};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::{Precond, text};

/// The largest number of earlier solutions that a projected guess may combine.
pub(crate) const MOST_SOLUTIONS: usize = 30;

/// A solver's configuration. It parses from a name such as `"cg"`, or [from TOML](Self::from_toml).
///
/// A setting that the method does not have, such as a restart for CG, is an error when it is built.
/// Only [`build`](Self::build) and its variants are collective.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[serde(expecting = "a table, such as { solver = \"cg\", rtol = 1e-6 }")]
#[must_use = "a method does nothing until it is built"]
pub struct Method {
    #[serde(deserialize_with = "text::any_case")]
    pub(crate) solver: Algorithm,
    pub(crate) rtol: Option<f64>,
    pub(crate) atol: Option<f64>,
    pub(crate) accept_floor: Option<bool>,
    pub(crate) max_iters: Option<usize>,
    pub(crate) max_seconds: Option<f64>,
    pub(crate) reorder: Option<bool>,
    pub(crate) projected_guess: Option<usize>,
    pub(crate) expected_solves: Option<usize>,
    pub(crate) restart: Option<usize>,
    #[serde(deserialize_with = "text::some_in_any_case")]
    pub(crate) basis_precision: Option<Precision>,
    pub(crate) shadows: Option<usize>,
    pub(crate) spectrum: Option<[f64; 2]>,
    pub(crate) precond: Precond,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Algorithm {
    #[default]
    Auto,
    Cg,
    Pipecg,
    Fcg,
    Minres,
    Bicgstab,
    Cgs,
    Gmres,
    Fgmres,
    Gcr,
    Idr,
    Chebyshev,
    Ir,
}

impl Algorithm {
    /// Whether it needs a Hermitian matrix, and a definite preconditioner.
    pub(crate) fn needs_symmetry(self) -> bool {
        matches!(self, Self::Cg | Self::Pipecg | Self::Fcg | Self::Minres | Self::Chebyshev)
    }

    /// Whether it needs the matrix to be definite too.
    pub(crate) fn needs_definite(self) -> bool {
        self.needs_symmetry() && self != Self::Minres
    }

    fn settings(self) -> &'static [&'static str] {
        match self {
            Self::Gmres | Self::Fgmres => &["restart", "basis_precision"],
            Self::Gcr => &["restart"],
            Self::Idr => &["shadows"],
            Self::Chebyshev => &["spectrum"],
            _ => &[],
        }
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])+ $name:ident => $algorithm:ident,)+) => {$(
        $(#[$doc])+
        pub fn $name() -> Self {
            Self::of(Algorithm::$algorithm)
        }
    )+};
}

impl Method {
    methods! {
        /// Lets biloba choose, and fall back to another method if progress stalls.
        auto => Auto,
        /// Conjugate gradients, for Hermitian definite matrices.
        cg => Cg,
        /// CG whose one reduction overlaps the product, for many ranks.
        pipecg => Pipecg,
        /// CG for a preconditioner that varies.
        fcg => Fcg,
        /// MINRES, for Hermitian matrices with a definite preconditioner.
        minres => Minres,
        /// BiCGStab, for any matrix in little memory.
        bicgstab => Bicgstab,
        /// Conjugate gradients squared.
        cgs => Cgs,
        /// Restarted GMRES, for any matrix.
        gmres => Gmres,
        /// GMRES for a preconditioner that varies.
        fgmres => Fgmres,
        /// Restarted GCR, which also allows a preconditioner that varies.
        gcr => Gcr,
        /// IDR(s), for matrices on which BiCGStab struggles.
        idr => Idr,
        /// Chebyshev iteration, for Hermitian definite matrices.
        chebyshev => Chebyshev,
        /// Iterative refinement: adds the preconditioned residual, again and again. See
        /// [`Precond::solver`] for an inner solver in a lower precision.
        ir => Ir,
    }

    fn of(solver: Algorithm) -> Self {
        Self { solver, ..Self::default() }
    }

    /// Stops at `|b - A x| <= rtol |b|`. The default is 1e-8 in f64, and otherwise the square root
    /// of the precision's epsilon. With no tolerance given in f64, an `x` at the
    /// [rounding floor](biloba_core::krylov::Reason::RoundingFloor) is a success too.
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol: Some(rtol), ..self }
    }

    /// Also stops at `|b - A x| <= atol`. The default is 0.
    pub fn atol(self, atol: f64) -> Self {
        Self { atol: Some(atol), ..self }
    }

    /// Whether a meaningful `x` at the rounding floor is a success, though it misses the tolerance. By
    /// default it is, in f64 and if no tolerance is given.
    pub fn accept_floor(self, accept: bool) -> Self {
        Self { accept_floor: Some(accept), ..self }
    }

    /// Gives up after this many iterations. The default is 10000.
    pub fn max_iters(self, max_iters: usize) -> Self {
        Self { max_iters: Some(text::storable(max_iters)), ..self }
    }

    /// Gives up once a solve has taken this long on any rank, also while `auto` sets up a stage.
    /// Its key in TOML is `max_seconds`.
    pub fn max_time(self, limit: Duration) -> Self {
        Self { max_seconds: Some(limit.as_secs_f64()), ..self }
    }

    /// Whether to reorder and repartition the system internally, for locality. The caller's vectors
    /// keep their order. By default only `auto` reorders, and only if the rows are scattered.
    pub fn reorder(self, reorder: bool) -> Self {
        Self { reorder: Some(reorder), ..self }
    }

    /// Starts each solve from the best combination of this many previous `solutions`, in place of
    /// the `x` given. It suits systems that change smoothly, and applies only to solves with one
    /// right-hand side. Each solution, of at most 30, costs two vectors and a product. The default
    /// is 0.
    pub fn projected_guess(self, solutions: usize) -> Self {
        Self { projected_guess: Some(text::storable(solutions)), ..self }
    }

    /// How many right-hand sides are likely for each set of values. `auto` weighs its set-up against them
    /// from the start. By default it expects one, and later as many as there have been.
    pub fn expected_solves(self, count: usize) -> Self {
        Self { expected_solves: Some(text::storable(count)), ..self }
    }

    /// The iterations between restarts of GMRES, FGMRES or GCR. The default is 30, and 100 around a
    /// field split.
    pub fn restart(self, iterations: usize) -> Self {
        Self { restart: Some(iterations), ..self }
    }

    /// The precision in which GMRES or FGMRES stores its basis. The default is the solve's.
    pub fn basis_precision(self, precision: Precision) -> Self {
        Self { basis_precision: Some(precision), ..self }
    }

    /// The `s` of IDR(s). The default is 4.
    pub fn shadows(self, s: usize) -> Self {
        Self { shadows: Some(s), ..self }
    }

    /// Bounds on the eigenvalues of the preconditioned matrix, which Chebyshev otherwise estimates.
    pub fn spectrum(self, least: f64, greatest: f64) -> Self {
        Self { spectrum: Some([least, greatest]), ..self }
    }

    /// The preconditioner. The default is [`Precond::auto`].
    pub fn precond(self, precond: Precond) -> Self {
        Self { precond, ..self }
    }

    /// The preconditioner that is set.
    pub fn get_precond(&self) -> &Precond {
        &self.precond
    }

    /// An error if a setting is out of range or does not apply, also in nested configurations.
    /// Building checks this too. Not collective.
    pub fn check(&self) -> Result<()> {
        let specific = [
            ("basis_precision", self.basis_precision.is_some()),
            ("restart", self.restart.is_some()),
            ("shadows", self.shadows.is_some()),
            ("spectrum", self.spectrum.is_some()),
        ];
        for (key, is_set) in specific {
            let applies = !is_set || self.solver.settings().contains(&key);
            ensure!(applies, InvalidInput, "{} has no setting `{key}`", self.solver);
        }
        let sizes = [("rtol", self.rtol), ("atol", self.atol), ("max_seconds", self.max_seconds)];
        text::expect_sizes(&sizes)?;
        text::expect_counts(&[("restart", self.restart), ("shadows", self.shadows)], 1000)?;
        text::expect_counts(&[("expected_solves", self.expected_solves)], u32::MAX as usize)?;
        let solutions = self.projected_guess.unwrap_or(0);
        ensure!(
            solutions <= MOST_SOLUTIONS,
            InvalidInput,
            "projected_guess must be from 0 to {MOST_SOLUTIONS}, but is {solutions}"
        );
        if let Some([least, greatest]) = self.spectrum {
            ensure!(
                least <= greatest
                    && (least > 0.0 || greatest < 0.0)
                    && (greatest - least).is_finite(),
                InvalidInput,
                "the spectrum must be an interval without zero, not {least} to {greatest}"
            );
        }
        self.precond.check()
    }

    /// Whether both the method and its preconditioner are named. A part of that may still be `auto`.
    pub(crate) fn is_named(&self) -> bool {
        self.solver != Algorithm::Auto && !self.precond.is_auto()
    }

    pub(super) fn has_outer_settings(&self) -> bool {
        self.max_seconds.is_some() || self.reorder.is_some() || self.projected_guess.is_some()
    }

    pub(crate) fn stop(&self, precision: Precision) -> Stop {
        let rtol = if precision == Precision::F64 { 1e-8 } else { precision.epsilon().sqrt() };
        Stop {
            rtol: self.rtol.unwrap_or(rtol),
            atol: self.atol.unwrap_or(0.0),
            max_iterations: self.max_iters.unwrap_or(10_000),
            accepts_floor: self
                .accept_floor
                .unwrap_or(precision == Precision::F64 && self.rtol.or(self.atol).is_none()),
            keeps_last: false,
        }
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name("solver", name, Algorithm::VARIANTS).map(Self::of)
    }
}
