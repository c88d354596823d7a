//! Which preconditioner to use, as a plain value.

use std::str::FromStr;

use biloba_core::{Error, Precision, Result, ensure, parse_name};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::{Coarsening, Smoother};
use crate::Method;
use crate::solver::config;

/// A preconditioner's configuration. It parses from a name such as `"jacobi"`.
///
/// A setting that the preconditioner does not have is an error when it is built. The defaults of
/// settings are tuning, and later releases may choose better ones. Only [`build`](Self::build) is
/// collective.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Precond {
    #[serde(rename = "type", deserialize_with = "config::any_case")]
    pub(crate) kind: Kind,
    #[serde(deserialize_with = "config::some_in_any_case")]
    pub(crate) precision: Option<Precision>,
    pub(crate) absolute: Option<bool>,
    pub(crate) block_size: Option<usize>,
    pub(crate) drop_tolerance: Option<f64>,
    pub(crate) fill: Option<f64>,
    pub(crate) matching: Option<bool>,
    pub(crate) memory_limit_mb: Option<usize>,
    #[serde(deserialize_with = "config::some_in_any_case")]
    pub(crate) smoother: Option<Smoother>,
    pub(crate) sweeps: Option<usize>,
    pub(crate) threshold: Option<f64>,
    pub(crate) plain_levels: Option<usize>,
    #[serde(deserialize_with = "config::some_in_any_case")]
    pub(crate) coarsening: Option<Coarsening>,
    pub(crate) adaptive: Option<bool>,
    pub(crate) overlap: Option<usize>,
    pub(crate) restricted: Option<bool>,
    pub(crate) local: Option<Box<Precond>>,
    pub(crate) method: Option<Box<Method>>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Kind {
    #[default]
    Auto,
    None,
    Jacobi,
    BlockJacobi,
    Ic,
    Ilu,
    Ilut,
    Lu,
    Cholesky,
    Ldlt,
    Mumps,
    Amg,
    Schwarz,
    Solver,
}

impl Kind {
    /// Whether what it computes depends on how the rows are divided among ranks and threads.
    pub(crate) fn follows_partition(self) -> bool {
        matches!(self, Self::Ic | Self::Ilu | Self::Ilut | Self::Schwarz | Self::Mumps)
    }

    /// Whether it factors the whole matrix on one rank.
    pub(crate) fn is_gathered(self) -> bool {
        matches!(self, Self::Lu | Self::Cholesky | Self::Ldlt)
    }

    fn settings(self) -> &'static [&'static str] {
        match self {
            Self::Jacobi => &["absolute"],
            Self::BlockJacobi => &["block_size"],
            Self::Ilu => &["matching"],
            Self::Ilut => &["drop_tolerance", "fill", "matching"],
            Self::Auto | Self::Lu | Self::Cholesky | Self::Ldlt | Self::Mumps => {
                &["memory_limit_mb"]
            }
            Self::Amg => {
                &["smoother", "sweeps", "threshold", "plain_levels", "coarsening", "adaptive"]
            }
            Self::Schwarz => &["overlap", "restricted", "local"],
            Self::Solver => &["method"],
            _ => &[],
        }
    }
}

macro_rules! preconditioners {
    ($($(#[$doc:meta])+ $name:ident => $kind:ident,)+) => {$(
        $(#[$doc])+
        pub fn $name() -> Self {
            Self::of(Kind::$kind)
        }
    )+};
}

impl Precond {
    preconditioners! {
        /// Lets biloba choose, and change course if progress stalls or a direct solver would be quicker.
        auto => Auto,
        /// No preconditioner.
        none => None,
        /// The inverse of the diagonal.
        jacobi => Jacobi,
        /// The inverses of blocks on the diagonal, each as narrow as its conditioning allows.
        block_jacobi => BlockJacobi,
        /// Incomplete Cholesky with no fill, of each rank's own rows and columns.
        ic => Ic,
        /// Incomplete LU with no fill, of each rank's own rows and columns.
        ilu => Ilu,
        /// Incomplete LU that drops by size, of each rank's own rows and columns.
        ilut => Ilut,
        /// Sparse LU of the whole matrix, which is gathered on one rank.
        lu => Lu,
        /// Sparse Cholesky of the whole matrix, which is gathered on one rank.
        cholesky => Cholesky,
        /// Sparse LDLᵀ with pivoting, of a whole matrix that is Hermitian or complex symmetric and
        /// need not be definite. It is gathered on one rank.
        ldlt => Ldlt,
        /// A factorisation by MUMPS, which is spread over all ranks. Building it needs the feature
        /// `mumps`.
        mumps => Mumps,
        /// Algebraic multigrid, for large elliptic problems.
        amg => Amg,
    }

    /// Applies `local` to each rank's rows and those near them, as a matrix of their own.
    pub fn schwarz(local: Self) -> Self {
        Self { local: Some(Box::new(local)), ..Self::of(Kind::Schwarz) }
    }

    /// An inner solve, in the preconditioner's [`precision`](Self::precision). It stops by its
    /// own estimate, by default at a tolerance of 0.01. Use it under `ir` or a flexible method.
    pub fn solver(method: Method) -> Self {
        Self { method: Some(Box::new(method)), ..Self::of(Kind::Solver) }
    }

    pub(crate) fn of(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// The precision that it is stored in. The default is its own choice.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Whether Jacobi divides by the moduli of the diagonal, and by an estimate of the Schur
    /// complement where that is zero. It is then definite, as MINRES needs. The default is false.
    pub fn absolute(self, absolute: bool) -> Self {
        Self { absolute: Some(absolute), ..self }
    }

    /// The rows of each block of block Jacobi. The default is the matrix's block size, or 4.
    pub fn block_size(self, rows: usize) -> Self {
        Self { block_size: Some(rows), ..self }
    }

    /// ILUT drops entries below this share of their row's largest. The default is 1e-5.
    pub fn drop_tolerance(self, tolerance: f64) -> Self {
        Self { drop_tolerance: Some(tolerance), ..self }
    }

    /// ILUT keeps at most this many times the matrix's entries, and its pivots in any case. The
    /// default is 10.
    pub fn fill(self, ratio: f64) -> Self {
        Self { fill: Some(ratio), ..self }
    }

    /// Whether ILU or ILUT first permutes large entries onto the diagonal, and scales them to 1.
    /// By default it does if the diagonal is too weak to factor.
    pub fn matching(self, matching: bool) -> Self {
        Self { matching: Some(matching), ..self }
    }

    /// The megabytes that a direct factorisation may take, also one that `auto` ends at. The
    /// default is 2000. For MUMPS it is on each rank, and there is no default.
    pub fn memory_limit_mb(self, megabytes: usize) -> Self {
        Self { memory_limit_mb: Some(config::storable(megabytes)), ..self }
    }

    /// How AMG coarsens. By default it chooses from the matrix, and its view says why.
    pub fn coarsening(self, coarsening: Coarsening) -> Self {
        Self { coarsening: Some(coarsening), ..self }
    }

    /// Whether AMG searches for the smooth error by relaxation, in place of assuming constants. By
    /// default it does if the matrix looks scaled. With a block size or modes it never does.
    pub fn adaptive(self, adaptive: bool) -> Self {
        Self { adaptive: Some(adaptive), ..self }
    }

    /// How AMG smooths. The default follows the [coarsening](Self::coarsening).
    pub fn smoother(self, smoother: Smoother) -> Self {
        Self { smoother: Some(smoother), ..self }
    }

    /// AMG's smoothing steps before each correction, and after it. The default is 1 or 2,
    /// by the coarsening and the smoother.
    pub fn sweeps(self, sweeps: usize) -> Self {
        Self { sweeps: Some(sweeps), ..self }
    }

    /// The share of two nodes' strongest couplings above which AMG takes the one between them for
    /// strong. The default follows the [coarsening](Self::coarsening).
    pub fn threshold(self, threshold: f64) -> Self {
        Self { threshold: Some(threshold), ..self }
    }

    /// On how many of the finest levels AMG leaves its interpolation unsmoothed. For diffusion the
    /// default is 1. With 0, set-up takes longer, and solves take fewer iterations.
    pub fn plain_levels(self, levels: usize) -> Self {
        Self { plain_levels: Some(config::storable(levels)), ..self }
    }

    /// The layers of neighbouring rows that Schwarz adds to each rank's own. The default is 1.
    pub fn overlap(self, layers: usize) -> Self {
        Self { overlap: Some(config::storable(layers)), ..self }
    }

    /// Whether Schwarz discards its results in the overlap. That is faster but not symmetric, so
    /// it is the default except under methods that need symmetry and in [`build`](Self::build).
    pub fn restricted(self, restricted: bool) -> Self {
        Self { restricted: Some(restricted), ..self }
    }

    /// Whether it is one of `kinds`, or applies one to its subdomains.
    pub(crate) fn has(&self, kinds: &[Kind]) -> bool {
        kinds.contains(&self.kind) || self.local.as_ref().is_some_and(|local| local.has(kinds))
    }

    pub(crate) fn check(&self) -> Result<()> {
        config::expect_only(self, self.kind, &[&["type", "precision"], self.kind.settings()])?;
        config::expect_sizes(&[
            ("drop_tolerance", self.drop_tolerance),
            ("fill", self.fill),
            ("threshold", self.threshold),
        ])?;
        config::expect_counts(&[("block_size", self.block_size), ("sweeps", self.sweeps)], 64)?;
        if let Some(method) = &self.method {
            ensure!(
                !method.has_outer_settings(),
                InvalidInput,
                "an inner solver cannot have a time limit or an order of its own"
            );
            method.check()?;
        }
        self.local.as_deref().map_or(Ok(()), Self::check)
    }
}

impl FromStr for Precond {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name("preconditioner", name, Kind::VARIANTS).map(Self::of)
    }
}
