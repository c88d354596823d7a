//! Runs a method until the true residual meets the tolerance, or cannot.
//!
//! Each round computes `r = b - A x` in f64, scales it by a power of two to about 1, and lets the
//! method find a correction. So no method sees the size of `b`, no recurrence is believed, and
//! `x` changes only to a finite value.

use std::sync::Arc;

use super::per_column::BATCH;
use super::progress::Progress;
use super::space::Update;
use super::workspace::Workspace;
use super::{Method, Reason, Report, Space, Var};
use crate::{
    Block, C64, Column, Device, LinOp, Reduction, Result, ScalarKind, ScaledSquares, Step, ensure,
};

/// A round must cut the true residual to this share of what it was, or it is the last.
const LEAST_PROGRESS: f64 = 0.9;

/// When to stop: at `|b - A x| <= max(rtol |b|, atol)`, or after so many iterations.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the formula names the fields")]
pub struct Stop {
    pub rtol: f64,
    pub atol: f64,
    pub max_iterations: usize,
}

/// The operators of a solve.
#[derive(Clone, Copy)]
pub struct System<'a> {
    /// What the method iterates with.
    pub a: &'a dyn LinOp,
    /// What the result is judged by: `a`, or the operator that `a` was rounded from.
    pub exact: &'a dyn LinOp,
    /// An approximate inverse of `a`.
    pub preconditioner: Option<&'a dyn LinOp>,
}

/// Is told of each iteration's number and estimated relative residual, and may end the solve. It
/// must answer the same on every rank.
pub type Watch<'a> = &'a mut dyn FnMut(usize, f64) -> Option<Reason>;

/// A method with its vectors.
pub struct Engine {
    method: Box<dyn Method>,
    work: Workspace,
    queue: Vec<Update>,
}

/// The blocks of one batch. The wide ones are the others where the solve is in f64.
#[derive(Clone, Copy)]
struct Blocks {
    correction: usize,
    residual: usize,
    wide_x: usize,
    wide_residual: usize,
}

/// What is known of one right-hand side.
#[derive(Clone, Copy, Default)]
struct Standing {
    b: ScaledSquares,
    /// Of the `x` that the caller holds.
    residual: ScaledSquares,
    ended: Option<Reason>,
}

impl Engine {
    /// For vectors of which this process holds `rows` rows on `device`.
    pub fn new(
        method: Box<dyn Method>,
        device: Device,
        reduction: Arc<dyn Reduction>,
        rows: usize,
    ) -> Self {
        Self { method, work: Workspace::new(device, reduction, rows), queue: Vec::new() }
    }

    /// Improves `x` in its own precision. `b` may be wider. Collective.
    pub fn solve(
        &mut self,
        system: System<'_>,
        stop: Stop,
        watch: Watch<'_>,
        b: &Block,
        x: &mut Block,
    ) -> Result<Report> {
        x.expect_columns(b)?;
        let mut report = Report { reason: Reason::Converged, iterations: 0, true_residual: 0.0 };
        let width = batch_width(b.columns());
        for first in (0..b.columns()).step_by(width) {
            self.work.reset(width);
            let blocks = Blocks::take(&mut self.work, x.kind())?;
            let columns = width.min(b.columns() - first);
            Batch { engine: self, system, stop, watch, b, x, first, columns, blocks }
                .solve(&mut report)?;
        }
        Ok(report)
    }

    /// Sets `y` to what one run of the method, in vectors of `kind`, makes of `A y = b`. Nothing is
    /// checked or reported: this is for preconditioners. Collective.
    pub fn approximate(
        &mut self,
        system: System<'_>,
        stop: Stop,
        kind: ScalarKind,
        b: &Block,
        y: &mut Block,
    ) -> Result<()> {
        let width = batch_width(b.columns());
        for first in (0..b.columns()).step_by(width) {
            self.work.reset(width);
            let (correction, residual) = (self.work.take(kind)?, self.work.take(kind)?);
            let (columns, mut norms) =
                (width.min(b.columns() - first), [[ScaledSquares::default(); BATCH]]);
            for (norm, column) in norms[0][..columns].iter_mut().zip(first..) {
                *norm = self.work.defer(b.scaled_squares(column));
            }
            self.work.merge(&mut norms)?;
            let mut progress = [Progress::ABSENT; BATCH];
            for (j, (progress, &b_norm)) in
                progress.iter_mut().zip(&norms[0]).enumerate().take(columns)
            {
                let standing = Standing { b: b_norm, residual: b_norm, ended: None };
                progress.ended = standing.verdict(stop, 0);
                progress.target = standing.target(stop, kind, false);
                let shrink = if progress.ended.is_none() { b_norm.scale().recip() } else { 0.0 };
                let source = Column::new(self.work.blocks.len(), first + j);
                self.work.run(&start(correction, residual, j, shrink, source), &[b]);
            }
            self.run_method(system, stop, &mut |_, _| None, [correction, residual], &mut progress)?;
            for (j, b_norm) in norms[0].iter().enumerate().take(columns) {
                let step =
                    Step::assign(Column::new(0, first + j), b_norm.scale(), Column::new(1, j));
                let outcome = y.write(step, &[&self.work.blocks[correction]]);
                self.work.defer(outcome);
            }
            self.work.settle()?;
        }
        Ok(())
    }

    /// Drops what the method has learnt of the operators, which have changed.
    pub fn forget(&mut self) {
        self.method.forget();
    }

    /// Returns why the watch ended it, if it did.
    fn run_method(
        &mut self,
        system: System<'_>,
        stop: Stop,
        watch: Watch<'_>,
        [correction, residual]: [usize; 2],
        progress: &mut [Progress; BATCH],
    ) -> Result<Option<Reason>> {
        let Self { method, work, queue } = self;
        let (taken, kind) = (work.taken, work.blocks[correction].kind());
        queue.clear();
        let (System { a, preconditioner, .. }, max_iterations) = (system, stop.max_iterations);
        let mut space = Space {
            work,
            queue,
            a,
            preconditioner,
            kind,
            max_iterations,
            progress,
            watch,
            interrupted: None,
            chosen: None,
        };
        if space.running().any() {
            method.iterate(&mut space, Var(correction), Var(residual))?;
        }
        space.flush();
        space.work.taken = taken;
        Ok(space.interrupted)
    }
}

/// Equal batches, so that the workspace serves them all.
fn batch_width(columns: usize) -> usize {
    columns.div_ceil(columns.div_ceil(BATCH).max(1)).max(1)
}

/// Sets column `j` of the residual to `shrink` times `source`, and of the correction to zero.
fn start(correction: usize, residual: usize, j: usize, shrink: f64, source: Column) -> [Step; 2] {
    [
        Step::assign(Column::new(residual, j), shrink, source),
        Step::Fill { y: Column::new(correction, j), value: C64::ZERO },
    ]
}

impl Blocks {
    fn take(work: &mut Workspace, kind: ScalarKind) -> Result<Self> {
        let (correction, residual) = (work.take(kind)?, work.take(kind)?);
        let (wide_x, wide_residual) = match kind == kind.wide() {
            true => (correction, residual),
            false => (work.take(kind.wide())?, work.take(kind.wide())?),
        };
        Ok(Self { correction, residual, wide_x, wide_residual })
    }
}

/// The solve of columns `first..first + columns`.
struct Batch<'a> {
    engine: &'a mut Engine,
    system: System<'a>,
    stop: Stop,
    watch: Watch<'a>,
    b: &'a Block,
    x: &'a mut Block,
    first: usize,
    columns: usize,
    blocks: Blocks,
}

impl Batch<'_> {
    fn solve(mut self, report: &mut Report) -> Result<()> {
        let mut standings = self.begin()?;
        let mut progress = [Progress::ABSENT; BATCH];
        let (mut restarted, mut interrupted) = (false, None);
        loop {
            for (standing, progress) in standings.iter_mut().zip(&mut progress).take(self.columns) {
                standing.ended = standing
                    .ended
                    .or(standing.verdict(self.stop, progress.iterations))
                    .or(interrupted);
                progress.to_relative = standing.b.norm_over(standing.residual.scale()).recip();
                progress.ended = standing.ended;
                progress.target = standing.target(self.stop, self.x.kind(), restarted);
            }
            if progress.iter().all(|progress| progress.ended.is_some()) {
                break;
            }
            interrupted = self.iterate(&standings, &mut progress)?;
            self.judge(&mut standings, &progress)?;
            restarted = true;
        }
        for (standing, progress) in standings.iter().zip(progress).take(self.columns) {
            let reason = standing.ended.expect("all have ended");
            report.include(Report {
                reason,
                iterations: progress.iterations,
                true_residual: standing.relative(),
            });
        }
        self.engine.work.settle()
    }

    /// Checks `b` and the guess, and finds the first residual.
    fn begin(&mut self) -> Result<[Standing; BATCH]> {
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
            // No other guess could reach a tolerance relative to zero.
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
        Ok(std::array::from_fn(|j| Standing { b: b[j], residual: residual[j], ended: None }))
    }

    /// Runs the method on the scaled residual, and turns its correction into a candidate for `x`.
    fn iterate(
        &mut self,
        standings: &[Standing; BATCH],
        progress: &mut [Progress; BATCH],
    ) -> Result<Option<Reason>> {
        let Blocks { correction, residual, wide_residual, .. } = self.blocks;
        for (j, standing) in standings.iter().enumerate().take(self.columns) {
            let shrink =
                if standing.ended.is_none() { standing.residual.scale().recip() } else { 0.0 };
            self.engine
                .work
                .run(&start(correction, residual, j, shrink, Column::new(wide_residual, j)), &[]);
        }
        let interrupted = self.engine.run_method(
            self.system,
            self.stop,
            self.watch,
            [correction, residual],
            progress,
        )?;
        for (j, standing) in standings.iter().enumerate().take(self.columns) {
            self.import(correction, j, Caller::X, standing.residual.scale().into());
        }
        Ok(interrupted)
    }

    /// Keeps each candidate that deserves it, and ends the right-hand sides that made no headway.
    fn judge(
        &mut self,
        standings: &mut [Standing; BATCH],
        progress: &[Progress; BATCH],
    ) -> Result<()> {
        let [residuals, candidates] = self.measure_candidate()?;
        for (j, standing) in standings.iter_mut().enumerate().take(self.columns) {
            if standing.ended.is_some() {
                continue;
            }
            let unit = standing.residual.scale();
            let gain = residuals[j].norm_over(unit) / standing.residual.norm_over(unit);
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
                standing.residual = residuals[j];
            }
            let worth_a_restart = finite && gain <= LEAST_PROGRESS && reason != Reason::Indefinite;
            if !worth_a_restart && !standing.meets(self.stop) {
                standing.ended = Some(reason);
            }
        }
        Ok(())
    }

    /// Puts `b - A c` in the wide residual, for the `c` in the correction's block. Returns the
    /// norms of that residual and of `c`.
    fn measure_candidate(&mut self) -> Result<[[ScaledSquares; BATCH]; 2]> {
        let Blocks { correction, wide_x, wide_residual, .. } = self.blocks;
        let work = &mut self.engine.work;
        if wide_x != correction {
            let (narrow, wide) = work.pair(correction, wide_x);
            let outcome = wide.assign(narrow);
            work.defer(outcome);
        }
        let (candidate, product) = work.pair(wide_x, wide_residual);
        let outcome = self.system.exact.apply(candidate, product);
        work.defer(outcome);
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

impl Standing {
    fn relative(&self) -> f64 {
        match self.b.scale() {
            0.0 => 0.0,
            unit => self.residual.norm_over(unit) / self.b.norm_over(unit),
        }
    }

    /// The tolerance, in units of the residual's scale.
    fn tolerance(&self, stop: Stop) -> f64 {
        let unit = self.residual.scale();
        (stop.rtol * self.b.norm_over(unit)).max(stop.atol / unit)
    }

    fn meets(&self, stop: Stop) -> bool {
        // A relative residual can underflow to zero, but only a true zero meets `rtol = 0`.
        let relative = stop.rtol > 0.0 && self.relative() <= stop.rtol;
        self.residual.is_finite() && (relative || self.residual.norm() <= stop.atol)
    }

    fn verdict(&self, stop: Stop, iterations: usize) -> Option<Reason> {
        if self.meets(stop) {
            Some(Reason::Converged)
        } else if !self.residual.is_finite() {
            Some(Reason::NotFinite)
        } else {
            (iterations >= stop.max_iterations).then_some(Reason::MaxIterations)
        }
    }

    /// What the method should reduce the scaled residual to.
    fn target(&self, stop: Stop, kind: ScalarKind, restarted: bool) -> f64 {
        let start = self.residual.norm_over(self.residual.scale());
        // A recurrence that has misled once is asked for a margin.
        let wanted = self.tolerance(stop) * if restarted { 0.5 } else { 1.0 };
        // Below the rounding of its start, a recurrence says nothing of the true residual.
        wanted.max(start * kind.precision.epsilon())
    }
}
