//! The outer restart loop for one batch of right-hand sides.
//!
//! Each round computes `r = b - A x` in f64, scales it by a power of two to about 1, and lets the
//! method find a correction. So methods are independent of the scale of `b`, convergence is judged
//! by the true residual, and `x` changes only to a finite value.

use super::candidates::{Blocks, Caller, Candidates};
use super::convergence::Convergence;
use super::engine::Source;
use super::iterate::Watch;
use super::per_column::BATCH;
use super::progress::Progress;
use super::{Cause, Engine, Gauge, Observer, Reason, Report, Stop, System};
use crate::{Block, C64, Result, ScaledSquares};

/// A round must reduce the true residual by this factor, or no restart follows.
const LEAST_PROGRESS: f64 = 0.9;

/// A candidate with this normwise backward error, besides that of its precision, solves the system,
/// even if its size leaves it a larger residual than `x = 0` has.
const SOLVED: f64 = 1e-10;

pub(super) type States = [Convergence; BATCH];

/// The solve of columns `first..first + columns`.
pub(super) struct Batch<'a, 'g> {
    pub(super) engine: &'a mut Engine,
    pub(super) system: System<'a>,
    pub(super) gauge: Option<&'a mut (dyn Gauge + 'g)>,
    pub(super) stop: Stop,
    pub(super) observer: Observer<'a>,
    pub(super) b: &'a Block,
    pub(super) x: &'a mut Block,
    pub(super) first: usize,
    pub(super) columns: usize,
    pub(super) blocks: Blocks,
    pub(super) progress: [Progress; BATCH],
    /// Why the observer ended the solve.
    pub(super) interrupted: Option<Reason>,
    /// Whether the blocks hold the caller's `x` and its residual.
    pub(super) is_current: bool,
    /// The block that keeps each `x` that was [outgrown](Convergence::outgrown).
    pub(super) earlier_x: Option<usize>,
}

impl Batch<'_, '_> {
    pub(super) fn solve(mut self, report: &mut Report) -> Result<()> {
        let (mut states, columns) = (States::default(), self.columns);
        self.is_current = self.candidates().begin(&mut states[..columns])?;
        let residuals = states.iter().take(self.columns).map(Convergence::relative);
        self.engine.first_residual = residuals.fold(self.engine.first_residual, f64::max);
        self.reduce_residual(&mut states)?;
        self.find_floors(&mut states)?;
        self.secure_accuracy(&mut states)?;
        self.end_at_floors(&mut states)?;
        for (state, progress) in states.iter().zip(self.progress).take(self.columns) {
            report.include(state.report(progress.iterations));
        }
        self.engine.work.settle()
    }

    pub(super) fn candidates(&mut self) -> Candidates<'_> {
        let Self { blocks, b, first, .. } = *self;
        let (work, exact) = (&mut self.engine.work, self.system.exact);
        Candidates { work, blocks, exact, b, x: self.x, first }
    }

    /// Runs rounds until each residual meets the tolerance, or cannot.
    fn reduce_residual(&mut self, states: &mut States) -> Result<()> {
        let mut restarted = false;
        loop {
            let mut is_new_run = restarted;
            for (state, progress) in states.iter_mut().zip(&mut self.progress).take(self.columns) {
                let verdict = state.verdict(self.stop, progress.iterations);
                state.ended = state.ended.or(verdict).or(self.interrupted);
                is_new_run &= progress.ended == Some(Reason::Converged) || state.ended.is_some();
                state.aim(progress, self.stop, self.x.kind(), restarted);
            }
            if self.progress.iter().all(|progress| progress.ended.is_some()) {
                return Ok(());
            }
            self.run_on_residual(states, is_new_run)?;
            (0..self.columns).for_each(|j| self.add_to_x(j, states[j].residual.scale()));
            self.judge(states)?;
            restarted = true;
        }
    }

    /// Runs the method on the scaled residual. See [`Observer`] for `is_new_run`.
    pub(super) fn run_on_residual(&mut self, states: &States, is_new_run: bool) -> Result<()> {
        let norms = states.map(|state| state.residual);
        self.run_method(self.system, &norms, (norms.map(|it| it.scale()), None), is_new_run)
    }

    /// Runs it on the wide residual, which has these `norms`. See [`Watch`] for the `units`.
    pub(super) fn run_method(
        &mut self,
        system: System<'_>,
        norms: &[ScaledSquares; BATCH],
        units: ([f64; BATCH], Option<&Block>),
        is_new_run: bool,
    ) -> Result<()> {
        let Blocks { correction, residual, wide_residual: block, .. } = self.blocks;
        let source = Source { other: None, block, first: 0, norms: &norms[..self.columns] };
        let watch = Some(Watch {
            observer: &mut *self.observer,
            is_new_run,
            x: self.x,
            first: self.first,
            units,
        });
        self.is_current = false;
        self.interrupted = self.engine.correct(
            system,
            self.stop,
            watch,
            source,
            [correction, residual],
            &mut self.progress,
        )?;
        Ok(())
    }

    /// Accepts the candidates that are better than `x`, and ends the right-hand sides that made too
    /// little progress to restart.
    fn judge(&mut self, states: &mut States) -> Result<()> {
        let mut trial = *states;
        self.measure_candidate(&mut trial)?;
        let gains: [f64; BATCH] = std::array::from_fn(|j| {
            let unit = states[j].residual.scale();
            trial[j].residual.norm_over(unit) / states[j].residual.norm_over(unit)
        });
        let has_outgrown: [bool; BATCH] = std::array::from_fn(|j| {
            let has_converged = self.progress[j].ended == Some(Reason::Converged);
            (states[j].ended.is_none() && states[j].outgrown.is_none() && has_converged)
                && (gains[j] > LEAST_PROGRESS && trial[j].is_finite())
                && trial[j].x.norm() > 2.0 * states[j].x.norm()
        });
        if has_outgrown.contains(&true) {
            let noise = self.rounding_noise()?;
            trial.iter_mut().zip(noise).for_each(|(trial, noise)| trial.noise = noise);
            self.measure_candidate(&mut trial)?;
            if self.earlier_x.is_none() {
                self.earlier_x = Some(self.engine.work.take(self.x.kind())?);
            }
        }
        let kind = self.x.kind();
        for (j, state) in states.iter_mut().enumerate().take(self.columns) {
            if state.ended.is_some() {
                continue;
            }
            let is_finite = trial[j].is_finite();
            let reason = self.reason_of_round(j, is_finite);
            let is_solved = has_outgrown[j]
                && trial[j].normwise_backward_error() <= SOLVED + kind.precision.epsilon();
            let is_asked_for = match reason {
                Reason::MaxIterations => self.stop.keeps_last || self.engine.descends(),
                _ => reason == Reason::Stopped,
            };
            if let Some(block) = self.earlier_x.filter(|_| is_solved) {
                self.candidates().import(block, j, Caller::X, C64::ZERO);
                state.outgrown = Some([state.residual, state.x]);
            }
            if is_finite && (gains[j] < 1.0 || is_solved || is_asked_for) {
                self.accept(state, &trial[j], j);
            } else {
                self.is_current = false;
            }
            let has_gained = is_finite && (gains[j] <= LEAST_PROGRESS || is_solved);
            if (!has_gained || reason == Reason::Indefinite) && !state.meets(self.stop) {
                state.ended = Some(reason);
                state.converged_falsely = self.progress[j].ended == Some(Reason::Converged);
                let has_overflowed = !is_finite && state.converged_falsely && kind != kind.wide();
                state.cause = has_overflowed.then_some(Cause::OutOfRange);
            }
        }
        Ok(())
    }

    /// Why column `j` ends, if no round follows the last.
    pub(super) fn reason_of_round(&self, j: usize, is_finite: bool) -> Reason {
        match self.progress[j].ended {
            _ if !is_finite => Reason::NotFinite,
            Some(Reason::Converged) | None => Reason::Stagnated,
            Some(reason) => reason,
        }
    }

    /// Makes column `j` of the candidate, whose state is `trial`, the caller's `x`.
    pub(super) fn accept(&mut self, state: &mut Convergence, trial: &Convergence, j: usize) {
        let block = self.blocks.correction;
        self.candidates().export(block, j);
        (state.residual, state.x, state.errors) = (trial.residual, trial.x, trial.errors);
    }

    /// Takes column `j` back to what it was before it was outgrown.
    pub(super) fn retract(&mut self, state: &mut Convergence, j: usize) {
        let Some((block, [residual, x])) = self.earlier_x.zip(state.outgrown) else { return };
        self.candidates().export(block, j);
        *state = Convergence { b: state.b, residual, x, ended: state.ended, ..Default::default() };
        self.is_current = false;
    }

    /// Makes the caller's `x` the candidate, and measures it, unless that is so already.
    pub(super) fn make_current(&mut self, states: &States) -> Result<()> {
        if self.is_current {
            return Ok(());
        }
        (0..self.columns).for_each(|j| self.add_to_x(j, 0.0));
        self.measure_candidate(&mut states.clone())
    }

    /// See [`Candidates::add_to_x`].
    pub(super) fn add_to_x(&mut self, j: usize, factor: f64) {
        self.candidates().add_to_x(j, factor);
    }

    /// See [`Candidates::measure`]. Whoever then rejects the candidate must unset `is_current`.
    pub(super) fn measure_candidate(&mut self, trial: &mut States) -> Result<()> {
        let trial = &mut trial[..self.columns];
        self.candidates().measure(trial).map(|()| self.is_current = true)
    }
}
