//! When each right-hand side ends, and why.

use super::iterate::Unformed;
use super::{Columns, PerColumn, Reason, Space};
use crate::pass::larger_modulus;
use crate::recurrence::Instruction;

/// How one right-hand side is doing within a call of a method.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// The residual norm to reach.
    pub(super) target: f64,
    /// What turns a residual norm into one relative to `b`.
    pub(super) to_relative: f64,
    /// The iterations so far, including those of earlier calls.
    pub(super) iterations: usize,
    /// Here `Converged` is only the method's own estimate.
    pub(super) ended: Option<Reason>,
}

impl Progress {
    /// For the columns past the last right-hand side.
    pub(super) const ABSENT: Self =
        Self { target: 0.0, to_relative: 0.0, iterations: 0, ended: Some(Reason::Converged) };
}

impl Space<'_> {
    /// The right-hand sides that have not ended.
    pub fn running(&self) -> Columns {
        let mut running = Columns::from_fn(|j| self.progress[j].ended.is_none());
        running.as_of = self.lookahead.as_ref().map_or(0, |ahead| ahead.checks);
        running
    }

    /// The most iterations that any right-hand side may take.
    pub fn max_iterations(&self) -> usize {
        self.max_iterations
    }

    /// Those that the first right-hand side is likely to take, from this `residual` and with this share of it left
    /// by each. It is at least one.
    pub(super) fn iterations_left(&self, residual: f64, pace: f64) -> usize {
        let Progress { target, iterations, .. } = self.progress[0];
        let needed = if pace < 1.0 {
            ((target / residual).ln() / pace.ln()).ceil() as usize
        } else {
            usize::MAX
        };
        needed.min(self.max_iterations - iterations).max(1)
    }

    /// The running columns in which the dot of two vectors of these norms is mere rounding.
    pub fn orthogonal(&self, dot: PerColumn, [first, second]: [PerColumn; 2]) -> Columns {
        let noise = 2.0 * self.precision().epsilon() / (self.dimension() as f64).sqrt();
        let lost = |j: usize| dot[j].norm() <= noise * first[j].re * second[j].re;
        self.running() & Columns::from_fn(lost)
    }

    /// Ends the right-hand sides for which one of `values` is NaN or infinite.
    pub fn expect_finite(&mut self, values: &[PerColumn]) {
        self.stop_if(Reason::NotFinite, |j| values.iter().any(|value| !value[j].is_finite()));
    }

    /// Ends as indefinite the right-hand sides for which `value` differs in sign from the `first`
    /// one. With definite operators its sign never changes.
    pub fn expect_sign(&mut self, value: PerColumn, first: &mut Option<PerColumn>) {
        if self.lookahead.is_some() {
            return self.execute([value], |[value]| Instruction::ExpectSign(value));
        }
        let first = *first.get_or_insert(value);
        self.stop_if(Reason::Indefinite, |j| (value[j].re < 0.0) != (first[j].re < 0.0));
    }

    /// `numerator / denominator`, ending the right-hand sides for which that is not finite.
    pub fn quotient(&mut self, numerator: PerColumn, denominator: PerColumn) -> PerColumn {
        if let Some(ahead) = &mut self.lookahead {
            let to = ahead.allocate(1);
            let quotient = ahead.value(to, 0);
            let divide = |[numerator, denominator]: [_; 2]| Instruction::Divide {
                to,
                numerator,
                denominator,
            };
            self.execute([numerator, denominator], divide);
            return quotient;
        }
        let quotient = numerator / denominator;
        self.expect_finite(&[numerator, denominator]);
        self.stop_if(Reason::Breakdown, |j| !quotient[j].is_finite());
        quotient
    }

    /// Ends each running right-hand side `j` for which `condition(j)` holds.
    pub fn stop_if(&mut self, reason: Reason, condition: impl Fn(usize) -> bool) {
        for (column, progress) in self.progress.iter_mut().enumerate() {
            if progress.ended.is_none() && condition(column) {
                progress.ended = Some(reason);
            }
        }
    }

    /// Counts an iteration that left these residual norms, and says whether all have ended.
    pub fn finished(&mut self, residual: PerColumn) -> bool {
        self.finished_before(residual, None)
    }

    /// The same for a method whose latest steps are still `unformed`.
    pub(super) fn finished_before(
        &mut self,
        residual: PerColumn,
        unformed: Option<Unformed<'_>>,
    ) -> bool {
        self.count_iteration(residual, unformed);
        if let Some(reason) = self.interrupted {
            self.stop_if(reason, |_| true);
        }
        !self.running().any()
    }

    /// Counts an iteration and calls the monitor. A request to stop is only recorded, in
    /// `interrupted`.
    pub(super) fn count_iteration(&mut self, residual: PerColumn, unformed: Option<Unformed<'_>>) {
        let (mut iteration, mut worst) = (0, 0.0);
        for (j, progress) in
            self.progress.iter_mut().enumerate().filter(|(_, it)| it.ended.is_none())
        {
            progress.iterations += 1;
            iteration = iteration.max(progress.iterations);
            worst = larger_modulus(worst, residual[j].re * progress.to_relative);
        }
        if iteration > 0 {
            let reason = self.tell((iteration, worst), unformed);
            self.interrupted = self.interrupted.or(reason);
        }
        let (progress, limit) = (*self.progress, self.max_iterations);
        self.expect_finite(&[residual]);
        self.stop_if(Reason::Converged, |j| residual[j].re <= progress[j].target);
        self.stop_if(Reason::MaxIterations, |j| progress[j].iterations >= limit);
    }

    /// As [`finished`](Self::finished), in the midst of an iteration, which counts only for the
    /// right-hand sides that have converged.
    pub fn finished_early(&mut self, residual: PerColumn) -> bool {
        let running = self.running();
        let met = running & Columns::from_fn(|j| residual[j].re <= self.progress[j].target);
        if met == running {
            return self.finished(residual);
        }
        for (j, progress) in self.progress.iter_mut().enumerate() {
            progress.iterations += usize::from(met[j]);
        }
        self.stop_if(Reason::Converged, |j| met[j]);
        false
    }
}
