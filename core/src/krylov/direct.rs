//! A solve by complete factors: apply them, check the result, and refine it while that is quick.
//!
//! It needs no Krylov space, so it takes many more right-hand sides at once. It applies the tests
//! of a [`Batch`](super::batch::Batch), and leaves to that each column which fails one.

use super::candidates::Candidates;
use super::convergence::Convergence;
use super::{Gauge, Observer, Reason, Report, Sample, Stop};
use crate::pass::larger_modulus;
use crate::{LinOp, Result};

/// The right-hand sides that the factors get at once. Dense kernels gain little from more.
pub(super) const WIDEST: usize = 64;

/// A step is kept if it leaves at most this share of the residual.
const PROGRESS: f64 = 0.9;

/// Another follows if it leaves at most this. From there on, a Krylov method would save steps.
const QUICK: f64 = 0.03;

/// The right-hand sides of the last direct solve.
#[derive(Default)]
pub(super) struct Outcomes {
    /// Those that are solved have ended, and no others.
    states: Vec<Convergence>,
    trial: Vec<Convergence>,
    pub(super) iterations: Vec<usize>,
    /// Whether its last step was discarded, or too slow for another.
    has_stalled: Vec<bool>,
    /// The worst relative residual of the guess.
    pub(super) first_residual: f64,
    /// Why the observer ended the solve. It holds for the later columns too.
    pub(super) interrupted: Option<Reason>,
}

impl Outcomes {
    /// That of column `j`, if it is solved.
    pub(super) fn report(&self, j: usize) -> Option<Report> {
        self.states[j].ended.map(|_| self.states[j].report(self.iterations[j]))
    }

    fn reset(&mut self, columns: usize) {
        fn refill<T: Clone + Default>(list: &mut Vec<T>, len: usize) {
            list.clear();
            list.resize(len, T::default());
        }
        refill(&mut self.states, columns);
        refill(&mut self.iterations, columns);
        refill(&mut self.has_stalled, columns);
    }

    fn needs_step(&self, j: usize, stop: Stop) -> bool {
        !self.has_stalled[j] && self.states[j].verdict(stop, self.iterations[j]).is_none()
    }
}

pub(super) struct Direct<'a> {
    pub(super) candidates: Candidates<'a>,
    pub(super) outcomes: &'a mut Outcomes,
    pub(super) factors: &'a dyn LinOp,
    pub(super) stop: Stop,
}

impl Direct<'_> {
    /// Collective.
    pub(super) fn solve(
        mut self,
        columns: usize,
        gauge: &mut dyn Gauge,
        observer: Observer<'_>,
    ) -> Result<()> {
        self.outcomes.reset(columns);
        let mut is_measured = self.candidates.begin(&mut self.outcomes.states)?;
        let residuals = self.outcomes.states.iter().map(Convergence::relative);
        self.outcomes.first_residual = residuals.fold(0.0, f64::max);
        while self.outcomes.interrupted.is_none()
            && (0..columns).any(|j| self.outcomes.needs_step(j, self.stop))
        {
            self.step(observer)?;
            is_measured = true;
        }
        if is_measured {
            self.judge(gauge)?;
        }
        self.candidates.work.settle()
    }

    /// Afterwards the blocks hold `x` and its residual, but for columns whose step was discarded.
    fn step(&mut self, observer: Observer<'_>) -> Result<()> {
        let Self { candidates, outcomes, stop, .. } = self;
        let (blocks, columns) = (candidates.blocks, outcomes.states.len());
        candidates.invert(self.factors, &outcomes.states, [blocks.residual, blocks.correction]);
        for (j, state) in outcomes.states.iter().enumerate() {
            let factor = if outcomes.needs_step(j, *stop) { state.residual.scale() } else { 0.0 };
            candidates.add_to_x(j, factor);
        }
        outcomes.trial.clone_from(&outcomes.states);
        candidates.measure(&mut outcomes.trial)?;

        let (mut iteration, mut worst) = (0, 0.0);
        for j in 0..columns {
            if !outcomes.needs_step(j, *stop) {
                continue;
            }
            let (before, after) = (outcomes.states[j].residual, outcomes.trial[j]);
            let left = after.residual.norm_over(before.scale()) / before.norm_over(before.scale());
            let is_kept = after.is_finite() && left <= PROGRESS;
            outcomes.has_stalled[j] = !is_kept || left > QUICK;
            if is_kept {
                candidates.export(blocks.correction, j);
                outcomes.states[j] = after;
                outcomes.iterations[j] += 1;
                iteration = iteration.max(outcomes.iterations[j]);
                worst = larger_modulus(worst, after.relative());
            }
        }
        if iteration > 0 {
            outcomes.interrupted =
                observer(iteration, worst, false, &mut |it| it.assign(candidates.x));
        }
        Ok(())
    }

    /// Ends the columns that meet the tolerance, and whose errors are small enough.
    fn judge(&mut self, gauge: &mut dyn Gauge) -> Result<()> {
        let (stop, kind) = (self.stop, self.candidates.x.kind());
        let Self { candidates, outcomes: Outcomes { states, iterations, .. }, .. } = self;
        let mut measure = |it: &Candidates<'_>, j, state: &Convergence, block: Option<usize>| {
            let correction = block.map(|at| ((&it.work.blocks[at], j), state.residual.scale()));
            let sample =
                Sample { correction, ..it.blocks.sample(it.work, (it.b, it.first + j), j) };
            gauge.measure(sample, state.demand(stop, kind))
        };
        let is_open = |state: &Convergence| state.meets(stop) && state.ended.is_none();
        for (j, state) in states.iter_mut().enumerate().filter(|(_, state)| is_open(state)) {
            state.set_slack(iterations[j], true);
            // Factors that needed refining have stopped at the tolerance, far above the floor.
            if iterations[j] > 1 {
                continue;
            }
            let errors = measure(candidates, j, state, None)?;
            // At the floor no estimate could ask for more, so the factors are spared making one.
            if errors.backward <= state.demand(stop, kind).floor && errors.backward_excess <= 1.0 {
                (state.errors, state.ended) = (Some(errors), Some(Reason::Converged));
            }
        }
        if !states.iter().any(is_open) {
            return Ok(());
        }
        let correction = candidates.estimate(self.factors, states)?;
        for (j, state) in states.iter_mut().enumerate().filter(|(_, state)| is_open(state)) {
            state.errors = Some(measure(candidates, j, state, Some(correction))?);
            state.ended = (state.need(stop, kind, true) <= 1.0).then_some(Reason::Converged);
        }
        Ok(())
    }
}
