//! Runs a method until the true residual meets the tolerance, or cannot.

use std::sync::Arc;

use super::batch::Batch;
use super::candidates::{Blocks, Candidates};
use super::convergence::Convergence;
use super::direct::{Direct, Outcomes, WIDEST};
use super::iterate::Watch;
use super::per_column::BATCH;
use super::progress::Progress;
use super::space::Update;
use super::weighted::Weighting;
use super::workspace::Workspace;
use super::{Gauge, KrylovMethod, Observer, Reason, Report, Space, Stop, Var};
use crate::{
    Block, C64, Column, Device, LinOp, Reduction, Result, ScalarKind, ScaledSquares, Step,
};

/// The operators of a solve.
#[derive(Clone, Copy)]
pub struct System<'a> {
    /// What the method iterates with.
    pub a: &'a dyn LinOp,
    /// What the result is judged by: `a`, or the operator that `a` was rounded from.
    pub exact: &'a dyn LinOp,
    /// An approximate inverse of `a`.
    pub preconditioner: Option<&'a dyn LinOp>,
    /// Whether that is so close that it turns a residual into an estimate of the error.
    pub has_inverse: bool,
}

/// Where the residuals of a batch are, from column `first` of a `block` on.
pub(super) struct Source<'a> {
    /// A block outside the workspace, indexed after the workspace's own.
    pub other: Option<&'a Block>,
    pub block: usize,
    pub first: usize,
    pub norms: &'a [ScaledSquares],
}

/// A method with its vectors.
pub struct Engine {
    method: Box<dyn KrylovMethod>,
    pub(super) work: Workspace,
    queue: Vec<Update>,
    /// The wider vectors of direct solves, and how the last one ended.
    direct: (Workspace, Outcomes),
    /// Kept from the last solve that needed weights.
    pub(super) weighting: Option<Weighting>,
    /// The worst relative residual from which the last solve started.
    pub first_residual: f64,
    /// Whether the monitor must see each iteration before the next begins, or may use the device.
    /// If not, a GPU may run a few iterations ahead, and these are reported even after a request to
    /// stop.
    pub has_user_monitor: bool,
    /// Whether the preconditioner is the operator's own complete factors. The method then runs only
    /// where those, with plain refinement, fall short.
    pub is_direct: bool,
}

impl Engine {
    /// For vectors of which this process holds `rows` rows on `device`.
    pub fn new(
        method: Box<dyn KrylovMethod>,
        device: Device,
        reduction: Arc<dyn Reduction>,
        rows: usize,
    ) -> Self {
        Self {
            method,
            direct: (Workspace::new(device.clone(), reduction.clone(), rows), Outcomes::default()),
            work: Workspace::new(device, reduction, rows),
            queue: Vec::new(),
            weighting: None,
            first_residual: 0.0,
            has_user_monitor: false,
            is_direct: false,
        }
    }

    /// Improves `x` in its own precision. `b` may be wider. Collective.
    pub fn solve(
        &mut self,
        system: System<'_>,
        mut gauge: Option<&mut dyn Gauge>,
        stop: Stop,
        observer: Observer<'_>,
        b: &Block,
        x: &mut Block,
    ) -> Result<Report> {
        x.expect_columns(b)?;
        let mut report = Report::NOTHING_SOLVED;
        let factors = system.preconditioner.filter(|_| self.is_direct && gauge.is_some());
        let wide = batch_width(b.columns(), if factors.is_some() { WIDEST } else { usize::MAX });
        let width = batch_width(wide, BATCH);
        (self.first_residual, self.direct.1.interrupted) = (0.0, None);
        for start in (0..b.columns()).step_by(wide) {
            let end = b.columns().min(start + wide);
            if let Some((factors, gauge)) = factors.zip(gauge.as_deref_mut()) {
                let (work, outcomes) = &mut self.direct;
                work.reset(wide);
                let blocks = Blocks::take(work, x.kind())?;
                let candidates =
                    Candidates { work, blocks, exact: system.exact, b, x, first: start };
                Direct { candidates, outcomes, factors, stop }.solve(
                    end - start,
                    gauge,
                    observer,
                )?;
                self.first_residual = self.first_residual.max(outcomes.first_residual);
            }
            for first in (start..end).step_by(width) {
                let (columns, mut progress) = (width.min(end - first), [Progress::ABSENT; BATCH]);
                let mut interrupted = None;
                if factors.is_some() {
                    let (outcomes, own) = (&self.direct.1, first - start..first - start + columns);
                    let reports = own.clone().map_while(|j| outcomes.report(j));
                    if reports.clone().count() == columns {
                        reports.for_each(|solved| report.include(solved));
                        continue;
                    }
                    for (progress, &spent) in progress.iter_mut().zip(&outcomes.iterations[own]) {
                        progress.iterations = spent;
                    }
                    interrupted = outcomes.interrupted;
                }
                self.work.reset(width);
                let blocks = Blocks::take(&mut self.work, x.kind())?;
                let batch = Batch {
                    engine: self,
                    system,
                    gauge: gauge.as_deref_mut(),
                    stop,
                    observer,
                    b,
                    x,
                    first,
                    columns,
                    blocks,
                    progress,
                    interrupted,
                    is_current: false,
                    earlier_x: None,
                };
                batch.solve(&mut report)?;
            }
        }
        Ok(report)
    }

    /// Approximates `A y = b` by one run of the method in vectors of `kind`, for use as a
    /// preconditioner. The true residual is not checked and nothing is reported. Collective.
    pub fn approximate(
        &mut self,
        system: System<'_>,
        stop: Stop,
        kind: ScalarKind,
        b: &Block,
        y: &mut Block,
    ) -> Result<()> {
        let width = batch_width(b.columns(), BATCH);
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
            for (progress, &b_norm) in progress.iter_mut().zip(&norms[0]).take(columns) {
                let convergence =
                    Convergence { b: b_norm, residual: b_norm, ..Convergence::default() };
                progress.ended = convergence.verdict(stop, 0);
                progress.target = convergence.target(stop, kind, false);
            }
            let source = Source {
                other: Some(b),
                block: self.work.blocks.len(),
                first,
                norms: &norms[0][..columns],
            };
            self.correct(system, stop, None, source, [correction, residual], &mut progress)?;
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

    pub(super) fn descends(&self) -> bool {
        self.method.descends()
    }

    /// Scales each residual to about 1 (nothing else scales a right-hand side) and runs the method
    /// for a correction in those units. Returns the monitor's reason for stopping, if any.
    pub(super) fn correct(
        &mut self,
        system: System<'_>,
        stop: Stop,
        watch: Option<Watch<'_>>,
        source: Source<'_>,
        [correction, residual]: [usize; 2],
        progress: &mut [Progress; BATCH],
    ) -> Result<Option<Reason>> {
        let Self { method, work, queue, has_user_monitor, .. } = self;
        for (j, norm) in source.norms.iter().enumerate() {
            let shrink = if progress[j].ended.is_none() { norm.scale().recip() } else { 0.0 };
            let steps = [
                Step::assign(
                    Column::new(residual, j),
                    shrink,
                    Column::new(source.block, source.first + j),
                ),
                Step::Fill { y: Column::new(correction, j), value: C64::ZERO },
            ];
            work.run(&steps, source.other.as_slice());
        }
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
            // The observer's borrow is shortened to that of the rest.
            watch: watch.map(|it| Watch { observer: &mut *it.observer, ..it }),
            correction: Var(correction),
            owed: None,
            interrupted: None,
            chosen: None,
            has_user_monitor: *has_user_monitor,
            lookahead: None,
        };
        if space.running().any() {
            method.iterate(&mut space, Var(correction), Var(residual))?;
        }
        space.flush();
        space.work.taken = taken;
        Ok(space.interrupted)
    }
}

/// Splits `columns` into batches of equal width, at most `widest`, so that they can share one workspace.
fn batch_width(columns: usize, widest: usize) -> usize {
    columns.div_ceil(columns.div_ceil(widest).max(1)).max(1)
}
