//! Lets a method queue several iterations before the host learns how the first one went.
//!
//! The method's code is the same either way. Its scalars then stand for [registers](Register), and
//! its tests become instructions. The device stops exactly where the host would have, and the host
//! replays the logged residuals through the usual rules.

use super::{PerColumn, Space};
use crate::recurrence::{BANKS, Instruction, LOG, REGISTERS, Recurrence, Register};
use crate::{Device, Error, LinOp, Result};

/// The fewest iterations between two waits. Long solves wait more rarely, since each wait idles the device.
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
    /// The registers that this iteration has written.
    written: usize,
    /// The instructions queued.
    pub checks: u32,
    /// What a wait found, on all ranks, and no caller has been told yet.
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

    /// What stands for the register `offset` places after a fresh one.
    pub fn value(&self, first: Register, offset: usize) -> PerColumn {
        let register = Register { index: first.index + offset as u8, ..first };
        PerColumn::from_pending(Pending { iteration: self.queued as u32, register })
    }

    /// Where `value` is now, unless the host knows it.
    pub fn register(&self, value: PerColumn) -> Option<Register> {
        let Pending { iteration, register } = value.pending()?;
        let age = (self.queued as u32).wrapping_sub(iteration);
        assert!((age as usize) < BANKS, "a scalar is kept for too many iterations");
        Some(Register { age: age as u8, ..register })
    }
}

impl Drop for Lookahead {
    fn drop(&mut self) {
        // A device that has failed says so again at its next use.
        let _ = self.recurrence().end();
    }
}

impl Space<'_> {
    /// Keeps later scalars on the device, if that and the operators allow it.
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

    /// As [`finished`](Self::finished), but an ending may be learnt some iterations late.
    pub(super) fn known_finished(&mut self, residual: PerColumn) -> Result<bool> {
        self.execute([residual], |[residual]| Instruction::EndIteration(residual));
        let Some(ahead) = &mut self.lookahead else { return Ok(self.finished(residual)) };
        (ahead.queued, ahead.written) = (ahead.queued + 1, 0);
        ahead.failure.take().map_or(Ok(!self.running().any()), Err)
    }

    /// Waits for the device, if it is time to. This comes before a launch, and not straight after an
    /// iteration's test, so that the instructions after that test can share its kernel.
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
            // The device has made all of these, so the watch can end the solve only after the last.
            self.count_iteration(log.residuals[iteration % LOG].into());
        }
        log.ending
            .or(self.interrupted)
            .into_iter()
            .for_each(|reason| self.stop_if(reason, |_| true));
    }
}
