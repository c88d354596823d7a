//! The stopping rule, and the test of one right-hand side against it.

use super::Reason;
use crate::{ScalarKind, ScaledSquares};

/// When to stop: at `|b - A x| <= max(rtol |b|, atol)`, or after `max_iterations`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the formula names the fields")]
pub struct Stop {
    pub rtol: f64,
    pub atol: f64,
    pub max_iterations: usize,
}

/// The convergence state of one right-hand side.
#[derive(Clone, Copy, Default)]
pub(super) struct Convergence {
    pub(super) b: ScaledSquares,
    /// The true residual norm of the caller's current `x`.
    pub(super) residual: ScaledSquares,
    pub(super) ended: Option<Reason>,
    /// Whether the method's own estimate had met its target when it ended.
    pub(super) converged_falsely: bool,
}

impl Convergence {
    pub(super) fn relative(&self) -> f64 {
        self.over_b(self.residual)
    }

    pub(super) fn over_b(&self, norm: ScaledSquares) -> f64 {
        match self.b.scale() {
            0.0 => 0.0,
            unit => norm.norm_over(unit) / self.b.norm_over(unit),
        }
    }

    /// The tolerance, in units of the residual's scale.
    fn tolerance(&self, stop: Stop) -> f64 {
        let unit = self.residual.scale();
        (stop.rtol * self.b.norm_over(unit)).max(stop.atol / unit)
    }

    pub(super) fn meets(&self, stop: Stop) -> bool {
        // A relative residual can underflow to zero, but only a true zero meets `rtol = 0`.
        let relative = stop.rtol > 0.0 && self.relative() <= stop.rtol;
        self.residual.is_finite() && (relative || self.residual.norm() <= stop.atol)
    }

    pub(super) fn verdict(&self, stop: Stop, iterations: usize) -> Option<Reason> {
        if self.meets(stop) {
            Some(Reason::Converged)
        } else if !self.residual.is_finite() {
            Some(Reason::NotFinite)
        } else {
            (iterations >= stop.max_iterations).then_some(Reason::MaxIterations)
        }
    }

    /// What the method should reduce the scaled residual to.
    pub(super) fn target(&self, stop: Stop, kind: ScalarKind, restarted: bool) -> f64 {
        let start = self.residual.norm_over(self.residual.scale());
        // A restart shows that the recursive residual was optimistic, so aim lower.
        let wanted = self.tolerance(stop) * if restarted { 0.5 } else { 1.0 };
        // Below epsilon times its initial value, the recursive residual no longer tracks the true
        // one.
        wanted.max(start * kind.precision.epsilon())
    }
}
