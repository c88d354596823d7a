//! Goes on from where the residual's 2-norm ends, until `x` is right in any units.
//!
//! A [`Gauge`](super::Gauge) measures the backward error row by row, and the correction that the
//! preconditioner would still make. While either is too large, the method runs again in a norm in
//! which all rows count alike. Where the preconditioner is too weak to show the error, the steps of
//! those further runs show it.

use super::batch::{Batch, States};
use super::per_column::BATCH;
use super::weighted::{Weighting, product};
use super::{Cause, Errors, Reason, Sample, System};
use crate::{Column, Result, ScaledSquares, Step};

/// A weighted round aims this far beyond what it needs, since its norm is not the gauge's.
const OVERSHOOT: f64 = 8.0;

/// The sizes of the rows come from `x`, which may still be wrong. So a round gains at most this.
const LONGEST_ROUND: f64 = 1e10;

/// What a round gains that only looks for the error. Its step overstates what it leaves by as much.
const LOOSE_ROUND: f64 = 30.0;

/// A round must reduce the weighted residual or the excess by this factor, or no other follows.
const LEAST_PROGRESS: f64 = 0.5;

/// Enough to cross the range of f64 twice.
const MOST_ROUNDS: usize = 64;

/// What summing a long row may add to the backward error, in epsilons of f64.
const SUMMATION: f64 = 1e3;

/// A block of the workspace whose columns, times their factors, estimate the errors of `x`.
#[derive(Clone, Copy)]
pub(super) struct Correction {
    block: usize,
    factors: [f64; BATCH],
}

impl Correction {
    /// One that was found for the scaled residuals.
    pub fn of_residual(block: usize, states: &States) -> Self {
        Self { block, factors: states.map(|state| state.residual.scale()) }
    }
}

impl Batch<'_, '_> {
    /// Measures the errors, and lowers them where they are too large.
    pub(super) fn secure_accuracy(&mut self, states: &mut States) -> Result<()> {
        let Some(is_graded) = self.gauge.as_ref().map(|gauge| gauge.is_graded()) else {
            return Ok(());
        };
        let (columns, is_interrupted) = (self.columns, self.interrupted.is_some());
        // Whether a column may go on, and whether it can still hope to meet the tolerance.
        let [mut is_open, mut has_hope] = [[false; BATCH]; 2];
        for (j, state) in states.iter_mut().enumerate().take(columns) {
            state.set_slack(self.progress[j].iterations, self.system.has_inverse);
            let blames_units = is_graded && state.ended != Some(Reason::Indefinite);
            let has_stalled = state.has_stalled() && !is_interrupted;
            has_hope[j] = state.meets(self.stop) || (blames_units && !state.is_at_floor);
            is_open[j] = state.meets(self.stop)
                || (has_stalled && (state.converged_falsely || state.is_at_floor || blames_units));
        }
        if self.interrupted == Some(Reason::Stagnated) && !is_open.contains(&true) {
            // Another method takes over.
            return Ok(());
        }
        self.make_current(states)?;
        let mut trial = *states;
        let is_cleared = self.assess_candidate(&mut trial, is_open, None)?;
        for j in 0..columns {
            states[j].errors = trial[j].errors;
            if is_cleared[j] {
                self.accept(&mut states[j], &trial[j], j);
            }
            states[j].review_slack(self.stop, self.x.kind());
        }

        let (was_open, mut endings, mut is_futile) = (is_open, [None; BATCH], [false; BATCH]);
        for _ in 0..MOST_ROUNDS {
            let mut needs = [0.0; BATCH];
            for j in 0..columns {
                needs[j] = states[j].need(self.stop, self.x.kind(), has_hope[j]);
                is_open[j] &= needs[j] > 1.0;
                let is_spent = self.progress[j].iterations >= self.stop.max_iterations;
                let limit = self.interrupted.or(is_spent.then_some(Reason::MaxIterations));
                if is_open[j] && limit.is_some() {
                    (is_open[j], endings[j]) = (false, limit);
                }
            }
            if !is_open.contains(&true) {
                break;
            }
            self.make_current(states)?;
            let mut weighting = self.take_weighting()?;
            let round = self.weighted_round(&mut weighting, states, is_open, needs);
            self.engine.weighting = Some(weighting);
            let (trial, gains) = round?;
            for j in 0..columns {
                if !is_open[j] {
                    continue;
                }
                let need = trial[j].need(self.stop, self.x.kind(), has_hope[j]);
                let (gain, is_finite) = (gains[j].min(need / needs[j]), trial[j].is_finite());
                if is_finite && gain < 1.0 {
                    self.accept(&mut states[j], &trial[j], j);
                }
                let reason = self.reason_of_round(j, is_finite);
                is_open[j] = is_finite && gain <= LEAST_PROGRESS && reason != Reason::Indefinite;
                is_futile[j] = !is_open[j] && self.progress[j].ended == Some(Reason::Converged);
                endings[j] = Some(reason);
            }
        }

        let mut has_moved = false;
        for (j, state) in states.iter_mut().enumerate().take(columns) {
            let Some(errors) = state.errors.filter(|_| was_open[j]) else { continue };
            let demand = state.demand(self.stop, self.x.kind());
            // A round that met its target, and yet gained nothing, shows what is only rounding.
            let noise = SUMMATION * f64::EPSILON;
            state.is_inaccurate = errors.excess(demand) > 1.0
                && !(is_futile[j] && errors.backward <= demand.floor + noise);
            state.ended = match state.meets(self.stop) {
                true if !state.is_inaccurate => Some(Reason::Converged),
                _ => endings[j].or(state.ended).map(|reason| match reason {
                    Reason::Converged => Reason::Stagnated,
                    reason => reason,
                }),
            };
            if state.is_inaccurate && state.meets(self.stop) {
                let is_hidden = errors.backward_excess > 1.0;
                state.cause = Some(if is_hidden { Cause::PenaltyRows } else { Cause::LargeError });
            }
            has_moved |= endings[j].is_some() || is_cleared[j];
        }
        if has_moved { self.find_floors(states) } else { Ok(()) }
    }

    fn take_weighting(&mut self) -> Result<Weighting> {
        let (kind, work) = (self.x.kind(), &self.engine.work);
        if let Some(kept) = self.engine.weighting.take().filter(|it| it.fits(kind, work.columns)) {
            return Ok(kept);
        }
        let made = Weighting::new(&work.device, kind, self.x.rows(), work.columns);
        work.reduction.agree(made.as_ref().map(drop).map_err(Clone::clone))?;
        made
    }

    /// Reduces the weighted residual of each open column by what it `needs`. Returns the states of
    /// the candidates, and the share of that residual which each has left.
    fn weighted_round(
        &mut self,
        weighting: &mut Weighting,
        states: &States,
        is_open: [bool; BATCH],
        needs: [f64; BATCH],
    ) -> Result<(States, [f64; BATCH])> {
        let correction = self.blocks.correction;
        let (kind, gauge) = (self.x.kind(), self.gauge.as_mut().expect("it has measured"));
        for j in (0..self.columns).filter(|&j| is_open[j]) {
            let sample = self.blocks.sample(&self.engine.work, (self.b, self.first + j), j);
            gauge.weigh(sample, states[j].demand(self.stop, kind), &mut weighting.weights, j)?;
        }
        let before = self.weigh_residual(weighting, states)?;
        for (j, progress) in self.progress.iter_mut().enumerate().take(self.columns) {
            let is_in_doubt = !self.system.has_inverse
                && states[j].meets(self.stop)
                && states[j].errors.is_some_and(|errors| errors.backward_excess <= 1.0);
            let gain = if is_in_doubt { LOOSE_ROUND } else { OVERSHOOT * needs[j] };
            let gain = gain.min(LONGEST_ROUND).min(1.0 / kind.precision.epsilon());
            let start = before[j].norm_over(before[j].scale());
            progress.ended = (!is_open[j] || before[j].scale() == 0.0).then_some(Reason::Converged);
            progress.target = start / gain;
            progress.to_relative = states[j].relative_tolerance(self.stop) / progress.target;
        }
        let a = weighting.operator(self.system.a);
        let preconditioner = weighting.preconditioner(self.system.preconditioner);
        let system = System { a: &a, preconditioner: Some(&preconditioner), ..self.system };
        let units: [f64; BATCH] =
            std::array::from_fn(|j| before[j].scale() * states[j].residual.scale());
        self.run_method(system, &before, (units, Some(&weighting.weights.forward)), true)?;

        let (taken, block) = (self.engine.work.taken, self.engine.work.take(kind)?);
        let weights = self.engine.work.blocks.len();
        for (j, &unit) in units.iter().enumerate().take(self.columns) {
            let (y, step) = (Column::new(correction, j), Column::new(block, j));
            let steps = [
                Step::assign(step, 1.0, product(correction, weights, j)),
                Step::assign(y, 1.0, step),
            ];
            self.engine.work.run(&steps, &[&weighting.weights.forward]);
            self.add_to_x(j, unit);
        }
        let step = Correction { block, factors: units.map(|unit| unit / LOOSE_ROUND) };
        let mut trial = *states;
        self.measure_candidate(&mut trial)?;
        // The preconditioner's estimate reuses the block of the step.
        self.engine.work.taken = taken;
        self.assess_candidate(&mut trial, is_open, Some(step))?;
        let after = self.weigh_residual(weighting, states)?;
        let left = |j: usize| {
            after[j].norm_over(before[j].scale()) / before[j].norm_over(before[j].scale())
        };
        Ok((trial, std::array::from_fn(left)))
    }

    /// Weighs the residual in place, in the units of that of `states`, and returns its norms.
    fn weigh_residual(
        &mut self,
        weighting: &Weighting,
        states: &States,
    ) -> Result<[ScaledSquares; BATCH]> {
        let (work, block) = (&mut self.engine.work, self.blocks.wide_residual);
        let (weights, mut norms) = (work.blocks.len(), [[ScaledSquares::default(); BATCH]]);
        for (j, norm) in norms[0].iter_mut().enumerate().take(self.columns) {
            let y = Column::new(block, j);
            let steps = [
                Step::assign(y, states[j].shrink(), y),
                Step::assign(y, 1.0, product(block, weights, j)),
            ];
            work.run(&steps, &[&weighting.weights.masked]);
            *norm = work.defer(work.blocks[block].scaled_squares(j));
        }
        self.is_current = false;
        work.merge(&mut norms).map(|()| norms[0])
    }

    /// Sets the errors of the candidate. Returns the columns that it has changed on the way, which
    /// are among those that `may_change`. `step` is the one that led to it.
    fn assess_candidate(
        &mut self,
        trial: &mut States,
        may_change: [bool; BATCH],
        step: Option<Correction>,
    ) -> Result<[bool; BATCH]> {
        self.estimate_errors(trial, step)?;
        let mut is_cleared = [false; BATCH];
        for j in (0..self.columns).filter(|&j| may_change[j]) {
            let demand = trial[j].demand(self.stop, self.x.kind());
            if let Some(gauge) = &mut self.gauge
                && trial[j].errors.is_some_and(|errors| errors.excess(demand) > 1.0)
            {
                let candidate = &mut self.engine.work.blocks[self.blocks.correction];
                is_cleared[j] = gauge.clear_unloaded((self.b, self.first + j), candidate, j)?;
            }
        }
        if is_cleared.contains(&true) {
            self.measure_candidate(trial)?;
            self.estimate_errors(trial, step)?;
        }
        Ok(is_cleared)
    }

    fn estimate_errors(&mut self, trial: &mut States, step: Option<Correction>) -> Result<()> {
        let Some(inverse) = self.system.preconditioner.filter(|_| self.system.has_inverse) else {
            return self.measure_errors(trial, step);
        };
        let states = &trial[..self.columns];
        let correction = self.candidates().estimate(inverse, states)?;
        let correction = Correction::of_residual(correction, trial);
        self.measure_errors(trial, Some(correction))
    }

    pub(super) fn measure_errors(
        &mut self,
        trial: &mut States,
        correction: Option<Correction>,
    ) -> Result<()> {
        let (Some(gauge), work) = (&mut self.gauge, &self.engine.work) else { return Ok(()) };
        for (j, state) in trial.iter_mut().enumerate().take(self.columns) {
            let sample = Sample {
                correction: correction.map(|it| ((&work.blocks[it.block], j), it.factors[j])),
                ..self.blocks.sample(work, (self.b, self.first + j), j)
            };
            let measure = || gauge.measure(sample, state.demand(self.stop, self.x.kind()));
            state.errors = state.is_finite().then(measure).transpose()?;
        }
        Ok(())
    }
}

impl Errors {
    /// By how much the residual must still fall, as far as rounding lets it.
    pub(super) fn excess(self, demand: super::Demand) -> f64 {
        let forward = self.forward.map_or(0.0, |forward| forward / demand.forward);
        self.backward_excess.max(forward.min(self.backward / demand.floor))
    }
}
