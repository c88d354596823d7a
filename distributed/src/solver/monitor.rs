//! Monitors the iteration: residual history, time limit, user callback and stall detection.

use std::ops::ControlFlow;
use std::sync::Arc;

use biloba_core::krylov::{Iterate, Reason};
use biloba_core::{Deadline, Product, Result, Scalar};

use crate::Vector;
use crate::comm::{Communicator, ReduceOp};
use crate::matrix::VectorScatter;

/// A low-precision preconditioner must gain a digit in this many iterations, as it is cheap to
/// rebuild in f64.
pub(super) const NARROW_PATIENCE: usize = 100;

/// Where a solve stands after an iteration, the same on every rank.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The iterations so far.
    pub iteration: usize,
    /// The method's own estimate of `|b - A x| / |b|`, for the worst right-hand side. Once the
    /// solve goes on for the sake of small rows, it is that of their residual, scaled so that it
    /// ends at `rtol` again.
    pub residual: f64,
}

/// The solution so far. It costs nothing unless it is asked for.
pub struct Current<'a> {
    iterate: Iterate<'a>,
    posing: &'a Posing,
}

/// How the system that is solved differs from the caller's.
#[derive(Default)]
pub(crate) struct Posing {
    /// From the solver's order to the caller's.
    pub outward: Option<Arc<VectorScatter>>,
    pub is_conjugate: bool,
}

impl Current<'_> {
    /// Writes it to `x`, which is like the solve's own. Collective, so all ranks' callbacks must ask.
    pub fn copy_to<T: Scalar>(&mut self, x: &mut Vector<T>) -> Result<()> {
        let context = x.partition().context().clone();
        let copied = match &self.posing.outward {
            None => (self.iterate)(&mut x.block),
            Some(outward) => {
                outward.forward.rows().expect(x.partition(), "the iterate")?;
                let mut own = Vector::<T>::zeros_with_columns(outward.reverse.rows(), x.columns())?;
                let found = (self.iterate)(&mut own.block);
                found.and(outward.forward.multiply(Product::new(&own.block, &mut x.block)))
            }
        };
        let turned = if self.posing.is_conjugate { x.block.conjugate() } else { Ok(()) };
        context.comm().agree(copied.and(turned))
    }
}

impl std::fmt::Debug for Current<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Current")
    }
}

pub(crate) type Callback = Box<dyn FnMut(Progress, &mut Current<'_>) -> ControlFlow<()> + Send>;

pub(crate) struct Monitor {
    pub comm: Communicator,
    pub max_seconds: Option<f64>,
    pub callback: Option<Callback>,
    pub posing: Posing,
    pub history: Vec<f64>,
    /// Whether any rank has a callback or a time limit, in this solve.
    asks_ranks: bool,
    /// Whether any rank has a callback, which may stop at the very iteration that it sees.
    pub has_callback: bool,
    /// Why the callback or the clock ended this solve. It holds for all later batches too.
    pub ended: Option<Reason>,
    pub deadline: Deadline,
    /// Where in the history the latest run of a method starts, and the number of its last iteration.
    run: (usize, usize),
    stall: Option<Stall>,
}

/// Detects stagnation: the least residual so far, and the least as of `patience` iterations ago.
struct Stall {
    patience: usize,
    least: f64,
    earlier: f64,
}

impl Monitor {
    pub fn new(comm: &Communicator, max_seconds: Option<f64>, max_iterations: usize) -> Self {
        Self {
            comm: comm.clone(),
            max_seconds,
            callback: None,
            posing: Posing::default(),
            history: Vec::with_capacity(max_iterations.min(1 << 16)),
            asks_ranks: false,
            has_callback: false,
            ended: None,
            deadline: Deadline::default(),
            run: (0, usize::MAX),
            stall: None,
        }
    }

    /// Collective.
    pub fn begin_solve(&mut self) -> Result<()> {
        let deadline = Deadline::after(self.max_seconds);
        let mut asks = [deadline.may_pass() || self.callback.is_some(), self.callback.is_some()];
        self.comm.all_reduce_in_place(&mut asks, ReduceOp::Max)?;
        (self.asks_ranks, self.ended, self.deadline) = (asks[0], None, deadline);
        self.has_callback = asks[1];
        self.history.clear();
        Ok(())
    }

    /// With a `patience`, the stage ends as stagnated if it gains no digit in that many iterations.
    pub fn begin_stage(&mut self, patience: Option<usize>) {
        (self.run.1, self.stall) =
            (usize::MAX, patience.map(|patience| Stall { patience, least: 0.0, earlier: 0.0 }));
    }

    /// The residuals of this stage, for the current batch of right-hand sides.
    pub fn latest_run(&self) -> &[f64] {
        &self.history[self.run.0..]
    }

    /// Records an iteration, and returns the reason to stop, if any. Collective.
    pub fn observe(
        &mut self,
        iteration: usize,
        residual: f64,
        is_new_run: bool,
        iterate: Iterate<'_>,
    ) -> Option<Reason> {
        if iteration <= std::mem::replace(&mut self.run.1, iteration) || is_new_run {
            self.run.0 = self.history.len();
        }
        self.history.push(residual);
        if self.asks_ranks && self.ended.is_none() {
            let progress = Progress { iteration, residual };
            let current = &mut Current { iterate, posing: &self.posing };
            let mut wishes = [
                self.callback
                    .as_mut()
                    .is_some_and(|callback| callback(progress, current).is_break()),
                self.deadline.has_passed(),
            ];
            // If MPI has failed, the reductions that end the solve will say so.
            match self.comm.all_reduce_in_place(&mut wishes, ReduceOp::Max).map(|()| wishes) {
                Ok([false, false]) => {}
                Ok([false, true]) => self.ended = Some(Reason::TimeLimit),
                _ => self.ended = Some(Reason::Stopped),
            }
        }
        let iterations = self.latest_run().len();
        self.ended.or_else(|| {
            self.stall.as_mut()?.has_stalled(iterations, residual).then_some(Reason::Stagnated)
        })
    }
}

impl Stall {
    fn has_stalled(&mut self, iterations: usize, residual: f64) -> bool {
        if iterations == 1 {
            (self.least, self.earlier) = (residual, residual);
        }
        self.least = self.least.min(residual);
        iterations.is_multiple_of(self.patience)
            && self.least > 0.1 * std::mem::replace(&mut self.earlier, self.least)
    }
}
