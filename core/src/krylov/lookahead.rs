//! Lets a method queue several iterations on a GPU before the host synchronises with it.
//!
//! The method's code is the same either way. Its scalars then stand for [registers](Register), and
//! its tests become instructions. The device stops exactly where the host would have, and the host
//! replays the logged residuals through the usual rules.

use super::{PerColumn, Space};
use crate::recurrence::{BANKS, Instruction, LOG, REGISTERS, Recurrence, Register};
use crate::{Device, Error, LinOp, Result};

/// The fewest iterations between synchronisations. Each idles the device, so long solves use more.
const LEAST_INTERVAL: usize = 4;

/// A value that only the device knows yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Pending {
    /// The iteration that wrote it.
    pub iteration: u32,
    pub register: Register,
}

pub(super) struct Lookahead {
    device: Device,
    /// The iterations queued, and how many of them there were at the last wait.
    queued: usize,
    seen: usize,
    /// How many registers this iteration has written.
    written: usize,
    /// How many instructions have been queued.
    pub checks: u32,
    /// An error that all ranks agreed on at a synchronisation, not yet returned to the method.
    failure: Option<Error>,
}

impl Lookahead {
    pub fn recurrence(&self) -> &dyn Recurrence {
        self.device.recurrence().expect("it has begun one")
    }

    /// The first of `count` fresh registers.
    pub fn allocate(&mut self, count: usize) -> Register {
        self.written += count;
        assert!(self.written <= REGISTERS, "an iteration keeps too many scalars");
        Register { index: (self.written - count) as u8, ..Register::default() }
    }

    /// A scalar that refers to the register `offset` places after the newly allocated `first`.
    pub fn value(&self, first: Register, offset: usize) -> PerColumn {
        let register = Register { index: first.index + offset as u8, ..first };
        PerColumn::from_pending(Pending { iteration: self.queued as u32, register })
    }

    /// The register that holds `value`, or `None` if it is a host value.
    pub fn register(&self, value: PerColumn) -> Option<Register> {
        let Pending { iteration, register } = value.pending()?;
        let age = (self.queued as u32).wrapping_sub(iteration);
        assert!((age as usize) < BANKS, "a scalar is kept for too many iterations");
        Some(Register { age: age as u8, ..register })
    }
}

impl Drop for Lookahead {
    fn drop(&mut self) {
        // Safe to ignore: a failed device reports the error again at its next use.
        let _ = self.recurrence().end();
    }
}

impl Space<'_> {
    /// Keeps later scalars on the device, if the device and the operators allow it.
    ///
    /// The method may then only negate and conjugate them, take real parts, and pass them to updates,
    /// to [`quotient`](Self::quotient) and to [`expect_sign`](Self::expect_sign). It must count its
    /// iterations by [`precondition_unless_finished`](Self::precondition_unless_finished).
    pub fn look_ahead(&mut self) -> Result<()> {
        let device = self.work.device.clone();
        let suits = self.work.columns == 1
            && !self.has_user_monitor
            && self.a.is_asynchronous()
            && self.preconditioner.is_none_or(LinOp::is_asynchronous)
            && self.work.reduction.sums_registers();
        let Some(recurrence) = device.recurrence().filter(|_| suits) else { return Ok(()) };
        let begun = recurrence.begin(self.progress[0].target);
        if begun == Ok(true) {
            let (queued, seen, written, checks, failure) = Default::default();
            self.lookahead = Some(Lookahead { device, queued, seen, written, checks, failure });
        }
        self.work.reduction.agree(begun.map(drop))
    }

    /// Queues the `instruction` on the registers of `values`, unless the solve is known to have ended.
    pub(super) fn execute<const N: usize>(
        &mut self,
        values: [PerColumn; N],
        instruction: impl FnOnce([Register; N]) -> Instruction,
    ) {
        let is_running = self.running().any();
        let Some(ahead) = self.lookahead.as_mut().filter(|_| is_running) else { return };
        let registers = values.map(|value| ahead.register(value).expect("a sum or a quotient"));
        ahead.checks = ahead.checks.wrapping_add(1);
        let outcome = ahead.recurrence().execute(instruction(registers));
        self.work.defer(outcome);
    }

    /// As [`finished`](Self::finished), but with lookahead the answer may lag by some iterations.
    pub(super) fn known_finished(&mut self, residual: PerColumn) -> Result<bool> {
        self.execute([residual], |[residual]| Instruction::EndIteration(residual));
        let Some(ahead) = &mut self.lookahead else { return Ok(self.finished(residual)) };
        (ahead.queued, ahead.written) = (ahead.queued + 1, 0);
        ahead.failure.take().map_or(Ok(!self.running().any()), Err)
    }

    /// Synchronises with the device when due. Called before a launch, not right after the
    /// convergence test, so that the instructions that follow the test can share its kernel.
    pub(super) fn catch_up_if_due(&mut self) {
        let (is_running, progress) = (self.running().any(), self.progress[0]);
        let Some(ahead) = self.lookahead.as_mut().filter(|_| is_running) else { return };
        let interval = (ahead.seen / 4).clamp(LEAST_INTERVAL, LOG);
        if ahead.queued - ahead.seen < interval.min(self.max_iterations - progress.iterations) {
            return;
        }
        let first = std::mem::replace(&mut ahead.seen, ahead.queued);
        let log = self.work.defer(ahead.recurrence().read());
        if let Err(error) = self.work.settle() {
            ahead.failure = Some(error);
            return self.stop_if(super::Reason::Stopped, |_| true);
        }
        for iteration in first..log.iterations {
            // These iterations have already run, so the monitor can stop the solve only after the
            // last.
            self.count_iteration(log.residuals[iteration % LOG].into(), None);
        }
        log.ending
            .or(self.interrupted)
            .into_iter()
            .for_each(|reason| self.stop_if(reason, |_| true));
    }
}
