//! How a solve ended.

use serde::Serialize;

use super::Cause;
use crate::pass::larger_modulus;

/// Why a solve ended. It prints and serialises in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// The residual, recomputed in f64, meets the tolerance, and `x` is as accurate in any units.
    Converged,
    /// The iteration limit was reached.
    MaxIterations,
    /// The time limit was reached.
    TimeLimit,
    /// The application's callback asked for it.
    Stopped,
    /// The true residual stopped falling: the tolerance is below what the precision or the method allows.
    Stagnated,
    /// The method had to divide by a vanishing quantity. The matrix may be singular.
    Breakdown,
    /// The method needs a definite matrix and preconditioner, and found that one is not.
    Indefinite,
    /// A value overflowed, or an operator gave NaN.
    NotFinite,
    /// A success: `x` is as good as its precision allows, though its residual is above the tolerance.
    /// By default that counts only in f64, and if no tolerance was given.
    RoundingFloor,
}

impl Reason {
    /// The cause in words.
    fn explanation(self) -> &'static str {
        match self {
            Self::Converged => "the true residual meets the tolerance",
            Self::RoundingFloor => "x is as accurate as rounding allows",
            Self::MaxIterations => "the iteration limit was reached",
            Self::TimeLimit => "the time limit was reached",
            Self::Stopped => "the callback stopped it",
            Self::Stagnated => "the true residual stopped falling at this precision",
            Self::Breakdown => "the method broke down; the matrix may be singular",
            Self::Indefinite => "the matrix or the preconditioner is not definite",
            Self::NotFinite => "a value overflowed or became NaN",
        }
    }

    /// What to try next, unless the solve ended as was asked.
    fn advice(self) -> Option<&'static str> {
        Some(match self {
            Self::Converged | Self::RoundingFloor | Self::Stopped => return None,
            Self::MaxIterations | Self::TimeLimit => {
                "a higher limit, or a stronger preconditioner such as amg, ilut or lu"
            }
            Self::Stagnated => {
                "a wider precision, a looser tolerance, or a stronger preconditioner"
            }
            Self::Breakdown => "gmres; if the matrix is singular, b must be in its range",
            Self::Indefinite => "minres or gmres",
            Self::NotFinite => "a wider precision, or scaling the matrix",
        })
    }
}

/// The outcome of a solve, the same on every rank. With several right-hand sides it is the worst.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// Why it ended.
    pub reason: Reason,
    /// The iterations taken, over all restarts.
    pub iterations: usize,
    /// `|b - A x| / |b|` in the 2-norm, recomputed in f64 for the `x` that was returned.
    pub true_residual: f64,
    /// The largest residual of a row, relative to the size of the terms in that row and in those
    /// that it strongly depends on. Without the matrix's entries, it is taken in the 2-norm.
    pub backward_error: f64,
    /// The correction that the preconditioner or one more solve would still make to `x`, relative
    /// to the size of each field, and at most 1. Multigrid, splits and inner solvers always give one,
    /// and complete factors unless a direct solve leaves only rounding in the backward error.
    pub error_estimate: Option<f64>,
    /// What kept it from converging, where that was found out.
    pub cause: Option<Cause>,
}

impl Report {
    pub(super) const NOTHING_SOLVED: Self = Self {
        reason: Reason::Converged,
        iterations: 0,
        true_residual: 0.0,
        backward_error: 0.0,
        error_estimate: None,
        cause: None,
    };

    /// For a direct solve that has converged, with its backward error at the floor.
    pub(crate) fn direct(iterations: usize, true_residual: f64, backward_error: f64) -> Self {
        Self { iterations, true_residual, backward_error, ..Self::NOTHING_SOLVED }
    }

    /// For a system whose `x` is left at zero.
    #[doc(hidden)]
    pub fn unsolved(reason: Reason) -> Self {
        Self { reason, true_residual: 1.0, backward_error: 1.0, ..Self::NOTHING_SOLVED }
    }

    /// Whether the true residual meets the tolerance, and `x` is as accurate in any units.
    pub fn converged(&self) -> bool {
        self.reason == Reason::Converged
    }

    /// Whether it has converged, or reached the
    /// [rounding floor](Reason::RoundingFloor).
    pub fn succeeded(&self) -> bool {
        matches!(self.reason, Reason::Converged | Reason::RoundingFloor)
    }

    /// Accounts for one more right-hand side.
    pub(super) fn include(&mut self, other: Self) {
        let is_final = |report: &Self| report.cause.is_some_and(Cause::is_final);
        if self.succeeded() && !other.converged() {
            (self.reason, self.cause) = (other.reason, other.cause);
        } else if !other.succeeded() && !is_final(&other) && is_final(self) {
            // Another method may still help this right-hand side.
            (self.reason, self.cause) = (other.reason, other.cause);
        }
        self.iterations = self.iterations.max(other.iterations);
        self.true_residual = larger_modulus(self.true_residual, other.true_residual);
        self.backward_error = larger_modulus(self.backward_error, other.backward_error);
        self.error_estimate =
            self.error_estimate.into_iter().chain(other.error_estimate).reduce(larger_modulus);
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { reason, iterations, true_residual, error_estimate, cause, .. } = *self;
        let plural = if iterations == 1 { "" } else { "s" };
        let ending =
            format_args!("{iterations} iteration{plural}, relative residual {true_residual:.2e}");
        match (reason, cause) {
            (Reason::Converged, _) => write!(f, "converged in {ending}"),
            (Reason::RoundingFloor, _) => {
                write!(f, "reached the rounding floor in {ending}: {}", reason.explanation())?;
                error_estimate.map_or(Ok(()), |error| write!(f, ", to about {error:.0e}"))
            }
            (Reason::MaxIterations | Reason::TimeLimit | Reason::Stopped, Some(cause)) => {
                write!(f, "not converged after {ending}: {}, and {cause}", reason.explanation())
            }
            (_, Some(cause)) => write!(f, "not converged after {ending}: {cause}"),
            _ => {
                write!(f, "not converged after {ending}: {}", reason.explanation())?;
                reason.advice().map_or(Ok(()), |advice| write!(f, ". Try {advice}"))
            }
        }
    }
}
