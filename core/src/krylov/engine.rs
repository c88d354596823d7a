//! Runs a method until the true residual meets the tolerance, or cannot.

use std::sync::Arc;

use super::batch::{Batch, Blocks};
use super::convergence::Convergence;
use super::per_column::BATCH;
use super::progress::Progress;
use super::space::Update;
use super::workspace::Workspace;
use super::{Method, Reason, Report, Space, Stop, Var};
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
}

/// Is told of each iteration's number and estimated relative residual, and may end the solve. It
/// must answer the same on every rank.
pub type Watch<'a> = &'a mut dyn FnMut(usize, f64) -> Option<Reason>;

/// Where the residuals of a batch are, from column `first` of a `block` on.
pub(super) struct Source<'a> {
    /// A block that is numbered after the workspace's own.
    pub other: Option<&'a Block>,
    pub block: usize,
    pub first: usize,
    pub norms: &'a [ScaledSquares],
}

/// A method with its vectors.
pub struct Engine {
    method: Box<dyn Method>,
    pub(super) work: Workspace,
    queue: Vec<Update>,
    /// The worst relative residual from which the last solve started.
    pub first_residual: f64,
    /// Whether the watch must see each iteration before the next begins, or may use the device itself.
    /// Otherwise a device may be a few ahead, which the watch is shown even after it has asked to stop.
    pub has_user_monitor: bool,
}

impl Engine {
    /// For vectors of which this process holds `rows` rows on `device`.
    pub fn new(
        method: Box<dyn Method>,
        device: Device,
        reduction: Arc<dyn Reduction>,
        rows: usize,
    ) -> Self {
        Self {
            method,
            work: Workspace::new(device, reduction, rows),
            queue: Vec::new(),
            first_residual: 0.0,
            has_user_monitor: false,
        }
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
        let mut report =
            Report { reason: Reason::Converged, iterations: 0, true_residual: 0.0, cause: None };
        let width = batch_width(b.columns());
        self.first_residual = 0.0;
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
            self.correct(
                system,
                stop,
                &mut |_, _| None,
                source,
                [correction, residual],
                &mut progress,
            )?;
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

    /// Lets the method find a correction for each residual, in units of that one's scale. This is the
    /// only place where a right-hand side is scaled. Returns why the watch ended it, if it did.
    pub(super) fn correct(
        &mut self,
        system: System<'_>,
        stop: Stop,
        watch: Watch<'_>,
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
            watch,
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

/// Equal batches, so that the workspace serves them all.
fn batch_width(columns: usize) -> usize {
    columns.div_ceil(columns.div_ceil(BATCH).max(1)).max(1)
}
