//! The outer restart loop for one batch of right-hand sides.
//!
//! Each round computes `r = b - A x` in f64, scales it by a power of two to about 1, and lets the
//! method find a correction. So methods are independent of the scale of `b`, convergence is judged
//! by the true residual, and `x` changes only to a finite value.

use super::convergence::Convergence;
use super::engine::Source;
use super::per_column::BATCH;
use super::progress::Progress;
use super::workspace::Workspace;
use super::{Cause, Columns, Engine, Monitor, Reason, Report, Stop, System};
use crate::{Block, C64, Column, Operand, Result, ScalarKind, ScaledSquares, Step, ensure};

/// A round must reduce the true residual by this factor, or no restart follows.
const LEAST_PROGRESS: f64 = 0.9;

/// A backward error of at most this many epsilons is at the rounding floor.
const FLOOR: f64 = 2.0;

/// Workspace blocks of one batch. In an f64 solve the wide ones alias the other two.
#[derive(Clone, Copy)]
pub(super) struct Blocks {
    correction: usize,
    residual: usize,
    wide_x: usize,
    wide_residual: usize,
}

impl Blocks {
    pub(super) fn take(work: &mut Workspace, kind: ScalarKind) -> Result<Self> {
        let (correction, residual) = (work.take(kind)?, work.take(kind)?);
        let (wide_x, wide_residual) = match kind == kind.wide() {
            true => (correction, residual),
            false => (work.take(kind.wide())?, work.take(kind.wide())?),
        };
        Ok(Self { correction, residual, wide_x, wide_residual })
    }
}

/// The solve of columns `first..first + columns`.
pub(super) struct Batch<'a> {
    pub(super) engine: &'a mut Engine,
    pub(super) system: System<'a>,
    pub(super) stop: Stop,
    pub(super) monitor: Monitor<'a>,
    pub(super) b: &'a Block,
    pub(super) x: &'a mut Block,
    pub(super) first: usize,
    pub(super) columns: usize,
    pub(super) blocks: Blocks,
}

impl Batch<'_> {
    pub(super) fn solve(mut self, report: &mut Report) -> Result<()> {
        let mut convergences = self.begin()?;
        let residuals = convergences.iter().take(self.columns).map(Convergence::relative);
        self.engine.first_residual = residuals.fold(self.engine.first_residual, f64::max);
        let mut progress = [Progress::ABSENT; BATCH];
        let (mut restarted, mut interrupted) = (false, None);
        loop {
            for (convergence, progress) in
                convergences.iter_mut().zip(&mut progress).take(self.columns)
            {
                convergence.ended = convergence
                    .ended
                    .or(convergence.verdict(self.stop, progress.iterations))
                    .or(interrupted);
                progress.to_relative =
                    convergence.b.norm_over(convergence.residual.scale()).recip();
                progress.ended = convergence.ended;
                progress.target = convergence.target(self.stop, self.x.kind(), restarted);
            }
            if progress.iter().all(|progress| progress.ended.is_some()) {
                break;
            }
            interrupted = self.iterate(&convergences, &mut progress)?;
            self.judge(&mut convergences, &progress)?;
            restarted = true;
        }
        let causes = self.causes(&convergences)?;
        for ((convergence, progress), cause) in
            convergences.iter().zip(progress).zip(causes).take(self.columns)
        {
            let reason = convergence.ended.expect("all have ended");
            report.include(Report {
                reason,
                iterations: progress.iterations,
                true_residual: convergence.relative(),
                cause,
            });
        }
        self.engine.work.settle()
    }

    /// Checks `b` and the guess, and finds the first residual.
    fn begin(&mut self) -> Result<[Convergence; BATCH]> {
        let mut norms = [[ScaledSquares::default(); BATCH]; 2];
        for (norms, block) in norms.iter_mut().zip([self.b, self.x]) {
            for (norm, column) in norms[..self.columns].iter_mut().zip(self.first..) {
                *norm = self.engine.work.defer(block.scaled_squares(column));
            }
        }
        self.engine.work.merge(&mut norms)?;
        let [b, mut guess] = norms;
        ensure!(
            b.iter().all(|b| b.is_finite()),
            InvalidInput,
            "the right-hand side holds NaN or infinity"
        );
        ensure!(
            guess.iter().all(|x| x.is_finite()),
            InvalidInput,
            "the starting guess holds NaN or infinity"
        );
        for j in (0..self.columns).filter(|&j| b[j].scale() == 0.0) {
            // For `b = 0` only `x = 0` can meet a relative tolerance.
            let outcome = self
                .x
                .write(Step::Fill { y: Column::new(0, self.first + j), value: C64::ZERO }, &[]);
            self.engine.work.defer(outcome);
            guess[j] = ScaledSquares::default();
        }

        let mut residual = b;
        if guess.iter().all(|x| x.scale() == 0.0) {
            (0..self.columns)
                .for_each(|j| self.import(self.blocks.wide_residual, j, Caller::B, C64::ZERO));
        } else {
            (0..self.columns)
                .for_each(|j| self.import(self.blocks.correction, j, Caller::X, C64::ZERO));
            [residual, _] = self.measure_candidate()?;
        }
        Ok(std::array::from_fn(|j| Convergence {
            b: b[j],
            residual: residual[j],
            ..Convergence::default()
        }))
    }

    /// Runs the method on the scaled residual, and turns its correction into a candidate for `x`.
    fn iterate(
        &mut self,
        convergences: &[Convergence; BATCH],
        progress: &mut [Progress; BATCH],
    ) -> Result<Option<Reason>> {
        let Blocks { correction, residual, wide_residual, .. } = self.blocks;
        let norms = &convergences.map(|convergence| convergence.residual)[..self.columns];
        let source = Source { other: None, block: wide_residual, first: 0, norms };
        let interrupted = self.engine.correct(
            self.system,
            self.stop,
            self.monitor,
            source,
            [correction, residual],
            progress,
        )?;
        for (j, convergence) in convergences.iter().enumerate().take(self.columns) {
            self.import(correction, j, Caller::X, convergence.residual.scale().into());
        }
        Ok(interrupted)
    }

    /// Accepts candidates that lower the true residual or hit a limit, and ends the right-hand
    /// sides that made too little progress to restart.
    fn judge(
        &mut self,
        convergences: &mut [Convergence; BATCH],
        progress: &[Progress; BATCH],
    ) -> Result<()> {
        let [residuals, candidates] = self.measure_candidate()?;
        for (j, convergence) in convergences.iter_mut().enumerate().take(self.columns) {
            if convergence.ended.is_some() {
                continue;
            }
            let unit = convergence.residual.scale();
            let gain = residuals[j].norm_over(unit) / convergence.residual.norm_over(unit);
            let finite = residuals[j].is_finite() && candidates[j].is_finite();
            let reason = match progress[j].ended {
                _ if !finite => Reason::NotFinite,
                Some(Reason::Converged) | None => Reason::Stagnated,
                Some(reason) => reason,
            };
            if finite
                && (gain < 1.0
                    || matches!(
                        reason,
                        Reason::MaxIterations | Reason::TimeLimit | Reason::Stopped
                    ))
            {
                let step = Step::assign(Column::new(0, self.first + j), 1.0, Column::new(1, j));
                let outcome =
                    self.x.write(step, &[&self.engine.work.blocks[self.blocks.correction]]);
                self.engine.work.defer(outcome);
                convergence.residual = residuals[j];
            }
            let worth_a_restart = finite && gain <= LEAST_PROGRESS && reason != Reason::Indefinite;
            if !worth_a_restart && !convergence.meets(self.stop) {
                convergence.ended = Some(reason);
                convergence.converged_falsely = progress[j].ended == Some(Reason::Converged);
            }
        }
        Ok(())
    }

    /// For each right-hand side that failed, whether the precision of `x` is to blame.
    ///
    /// Rounding perturbs each entry of `x` by a random relative error, so the residual that it
    /// leaves is about epsilon times `A` applied to `x` with random signs.
    fn causes(&mut self, convergences: &[Convergence; BATCH]) -> Result<[Option<Cause>; BATCH]> {
        use Reason::{Breakdown, Indefinite, NotFinite, Stagnated};
        let Blocks { correction, wide_x, wide_residual, .. } = self.blocks;
        let (kind, mut causes) = (self.x.kind(), [None; BATCH]);
        for (cause, convergence) in causes.iter_mut().zip(convergences) {
            let overflowed = convergence.ended == Some(NotFinite)
                && convergence.converged_falsely
                && kind != kind.wide();
            *cause = overflowed.then_some(Cause::OutOfRange);
        }
        let has_stalled =
            |&j: &usize| matches!(convergences[j].ended, Some(Stagnated | Breakdown | Indefinite));
        if !(0..self.columns).any(|j| has_stalled(&j)) {
            return Ok(causes);
        }
        // A candidate that the method reported as converged has the solution's size, even if
        // rejected.
        for j in (0..self.columns).filter(|&j| !convergences[j].converged_falsely) {
            self.import(correction, j, Caller::X, C64::ZERO);
        }
        self.widen_candidate();
        let work = &mut self.engine.work;
        let outcome = work.randomize(wide_residual, Columns::from_fn(|_| true), 3);
        work.defer(outcome);
        for j in 0..self.columns {
            let (values, weights) = (Column::new(wide_x, j), Some(Column::new(wide_residual, j)));
            // The random values have a mean square of a third.
            work.run(&[Step::assign(values, 3f64.sqrt(), Operand { values, weights })], &[]);
        }
        self.multiply_candidate();
        let (work, mut noise) = (&mut self.engine.work, [[ScaledSquares::default(); BATCH]]);
        for (j, norm) in noise[0].iter_mut().enumerate().take(self.columns) {
            *norm = work.defer(work.blocks[wide_residual].scaled_squares(j));
        }
        work.merge(&mut noise)?;
        for j in (0..self.columns).filter(has_stalled).filter(|&j| noise[0][j].is_finite()) {
            let backward_error =
                convergences[j].relative() / (1.0 + convergences[j].over_b(noise[0][j]));
            let is_at_floor = backward_error <= FLOOR * kind.precision.epsilon();
            causes[j] = is_at_floor.then_some(Cause::RoundingFloor { backward_error });
        }
        Ok(causes)
    }

    fn widen_candidate(&mut self) {
        let (Blocks { correction, wide_x, .. }, work) = (self.blocks, &mut self.engine.work);
        if wide_x != correction {
            let (narrow, wide) = work.pair(correction, wide_x);
            let outcome = wide.assign(narrow);
            work.defer(outcome);
        }
    }

    /// Applies the exact operator to the `wide_x` block, into the `wide_residual` block.
    fn multiply_candidate(&mut self) {
        let (candidate, product) =
            self.engine.work.pair(self.blocks.wide_x, self.blocks.wide_residual);
        let outcome = self.system.exact.apply(candidate, product);
        self.engine.work.defer(outcome);
    }

    /// Puts `b - A c` in the wide residual, for the `c` in the correction's block. Returns the
    /// norms of that residual and of `c`.
    fn measure_candidate(&mut self) -> Result<[[ScaledSquares; BATCH]; 2]> {
        let Blocks { correction, wide_residual, .. } = self.blocks;
        self.widen_candidate();
        self.multiply_candidate();
        let mut norms = [[ScaledSquares::default(); BATCH]; 2];
        for j in 0..self.columns {
            self.import(wide_residual, j, Caller::B, -C64::ONE);
            let work = &mut self.engine.work;
            for (norms, block) in norms.iter_mut().zip([wide_residual, correction]) {
                norms[j] = work.defer(work.blocks[block].scaled_squares(j));
            }
        }
        self.engine.work.merge(&mut norms)?;
        Ok(norms)
    }

    /// Sets column `j` of a block to the caller's vector plus `beta` times itself.
    fn import(&mut self, block: usize, j: usize, from: Caller, beta: C64) {
        let source = match from {
            Caller::B => self.b,
            Caller::X => &*self.x,
        };
        let x = Column::new(self.engine.work.blocks.len(), self.first + j).into();
        self.engine
            .work
            .run(&[Step::Update { y: Column::new(block, j), alpha: C64::ONE, x, beta }], &[source]);
    }
}

#[derive(Clone, Copy)]
enum Caller {
    B,
    X,
}
