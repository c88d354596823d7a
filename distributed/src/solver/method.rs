//! How to solve, as a plain value that is bound to a matrix later.

use std::str::FromStr;

use biloba_core::krylov::Stop;
use biloba_core::{Error, Precision, Result, Scalar, ensure, parse_name};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::{Precond, Solver};
use crate::Matrix;

/// A solver's configuration. It parses from a name such as `"cg"`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use = "a method does nothing until it is built"]
pub struct Method {
    pub(super) solver: Algorithm,
    #[serde(skip_serializing_if = "Option::is_none")]
    rtol: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    atol: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_iters: Option<usize>,
    pub(super) precond: Precond,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Algorithm {
    #[default]
    Auto,
    Cg,
}

impl Method {
    /// Lets biloba choose.
    pub fn auto() -> Self {
        Self::default()
    }

    /// Conjugate gradients, for Hermitian definite matrices.
    pub fn cg() -> Self {
        Self::of(Algorithm::Cg)
    }

    fn of(solver: Algorithm) -> Self {
        Self { solver, ..Self::default() }
    }

    /// Stops at `|b - A x| <= rtol |b|`. The default is 1e-8 in f64, and otherwise the square root
    /// of the precision's epsilon.
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol: Some(rtol), ..self }
    }

    /// Also stops at `|b - A x| <= atol`. The default is 0.
    pub fn atol(self, atol: f64) -> Self {
        Self { atol: Some(atol), ..self }
    }

    /// Gives up after this many iterations. The default is 10000.
    pub fn max_iters(self, max_iters: usize) -> Self {
        Self { max_iters: Some(max_iters), ..self }
    }

    /// The preconditioner. The default is [`Precond::auto`].
    pub fn precond(self, precond: Precond) -> Self {
        Self { precond, ..self }
    }

    /// Prepares to solve with `a`: chooses its format, and builds the preconditioner. Collective.
    pub fn build<T: Scalar>(&self, a: &Matrix<T>) -> Result<Solver<T>> {
        Solver::new(self, a)
    }

    pub(super) fn stop(&self, precision: Precision) -> Result<Stop> {
        let default_rtol =
            if precision == Precision::F64 { 1e-8 } else { precision.epsilon().sqrt() };
        let (rtol, atol) = (self.rtol.unwrap_or(default_rtol), self.atol.unwrap_or(0.0));
        for (name, value) in [("rtol", rtol), ("atol", atol)] {
            ensure!(
                value.is_finite() && value >= 0.0,
                InvalidInput,
                "{name} must be finite and not negative, but is {value}"
            );
        }
        Ok(Stop { rtol, atol, max_iterations: self.max_iters.unwrap_or(10_000) })
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name("solver", name, Algorithm::VARIANTS).map(Self::of)
    }
}
