//! How a solve ended.

use serde::Serialize;

use super::Cause;

/// Why a solve ended. It prints and serialises in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// The residual, recomputed in f64, meets the tolerance.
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
}

impl Reason {
    /// The cause in words.
    fn explanation(self) -> &'static str {
        match self {
            Self::Converged => "the true residual meets the tolerance",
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
            Self::Converged | Self::Stopped => return None,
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
    /// What kept it from converging, where that was found out.
    pub cause: Option<Cause>,
}

impl Report {
    /// Whether the true residual meets the tolerance.
    pub fn converged(&self) -> bool {
        self.reason == Reason::Converged
    }

    /// Accounts for one more right-hand side.
    pub(super) fn include(&mut self, other: Self) {
        if self.converged() {
            (self.reason, self.cause) = (other.reason, other.cause);
        } else if !other.converged() && other.cause.is_none() && self.cause.is_some() {
            // Another method may still help this right-hand side.
            (self.reason, self.cause) = (other.reason, None);
        }
        self.iterations = self.iterations.max(other.iterations);
        self.true_residual = crate::pass::larger_modulus(self.true_residual, other.true_residual);
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { reason, iterations, true_residual, cause } = *self;
        let plural = if iterations == 1 { "" } else { "s" };
        let ending =
            format_args!("{iterations} iteration{plural}, relative residual {true_residual:.2e}");
        match (reason, cause) {
            (Reason::Converged, _) => write!(f, "converged in {ending}"),
            (Reason::MaxIterations, Some(cause)) => {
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
