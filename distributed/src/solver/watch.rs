//! What looks on while a method iterates: the history, the clock, the user, and `auto`.

use std::ops::ControlFlow;
use std::time::Instant;

use biloba_core::krylov::Reason;

use crate::comm::{Communicator, ReduceOp};

/// A stage that has a successor must gain a digit in every so many iterations.
const PATIENCE: usize = 200;

/// Where a solve stands after an iteration, the same on every rank.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The iterations so far.
    pub iteration: usize,
    /// The method's own estimate of `|b - A x| / |b|`, for the worst right-hand side.
    pub residual: f64,
}

pub(super) type Callback = Box<dyn FnMut(Progress) -> ControlFlow<()> + Send>;

pub(super) struct Watch {
    pub comm: Communicator,
    pub max_seconds: Option<f64>,
    pub callback: Option<Callback>,
    pub history: Vec<f64>,
    /// Whether any rank has a callback or a time limit, in this solve.
    asks_ranks: bool,
    /// Why the callback or the clock ended this solve. It holds for all later batches too.
    pub ended: Option<Reason>,
    started: Instant,
    stall: Option<Stall>,
}

/// The least residuals of the current run of iterations, and of all before it.
struct Stall {
    /// The number of the latest iteration.
    latest: usize,
    iterations: usize,
    least: f64,
    earlier: f64,
}

impl Watch {
    pub fn new(comm: &Communicator, max_seconds: Option<f64>, max_iterations: usize) -> Self {
        Self {
            comm: comm.clone(),
            max_seconds,
            callback: None,
            history: Vec::with_capacity(max_iterations.min(1 << 16)),
            asks_ranks: false,
            ended: None,
            started: Instant::now(),
            stall: None,
        }
    }

    /// Collective.
    pub fn begin_solve(&mut self) -> biloba_core::Result<()> {
        let mut asks = [self.max_seconds.is_some() || self.callback.is_some()];
        self.comm.all_reduce_in_place(&mut asks, ReduceOp::Max)?;
        (self.asks_ranks, self.ended, self.started) = (asks[0], None, Instant::now());
        self.history.clear();
        Ok(())
    }

    /// An impatient stage is ended as stagnated when it stalls.
    pub fn begin_stage(&mut self, impatient: bool) {
        self.stall = impatient.then_some(Stall {
            latest: usize::MAX,
            iterations: 0,
            least: 0.0,
            earlier: 0.0,
        });
    }

    /// Why to stop, if there is a reason. Collective.
    pub fn observe(&mut self, iteration: usize, residual: f64) -> Option<Reason> {
        self.history.push(residual);
        if self.asks_ranks && self.ended.is_none() {
            let progress = Progress { iteration, residual };
            let mut wishes = [
                self.callback.as_mut().is_some_and(|callback| callback(progress).is_break()),
                self.max_seconds.is_some_and(|most| self.started.elapsed().as_secs_f64() >= most),
            ];
            // If MPI has failed, the reductions that end the solve will say so.
            match self.comm.all_reduce_in_place(&mut wishes, ReduceOp::Max).map(|()| wishes) {
                Ok([false, false]) => {}
                Ok([false, true]) => self.ended = Some(Reason::TimeLimit),
                _ => self.ended = Some(Reason::Stopped),
            }
        }
        self.ended.or_else(|| {
            self.stall.as_mut()?.has_stalled(iteration, residual).then_some(Reason::Stagnated)
        })
    }
}

impl Stall {
    fn has_stalled(&mut self, iteration: usize, residual: f64) -> bool {
        // Each batch of right-hand sides starts afresh.
        if iteration <= std::mem::replace(&mut self.latest, iteration) {
            (self.iterations, self.least, self.earlier) = (0, residual, residual);
        }
        self.iterations += 1;
        self.least = self.least.min(residual);
        self.iterations.is_multiple_of(PATIENCE)
            && self.least > 0.1 * std::mem::replace(&mut self.earlier, self.least)
    }
}
