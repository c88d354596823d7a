//! Lets a method queue several iterations on a GPU before the host synchronises with it.
//!
//! The method's code is the same either way. Its scalars then stand for [registers](Register), and
//! its tests become instructions. The device stops exactly where the host would have, and the host
//! replays the logged residuals through the usual rules.

use super::{PerColumn, Reason, Space};
use crate::recurrence::{BANKS, Instruction, LOG, REGISTERS, Recurrence, Register};
use crate::{C64, Device, Error, LinOp, Result};

/// The fewest iterations between synchronisations. Each idles the device, so long solves use more.
const LEAST_INTERVAL: usize = 4;

/// A value that only the device knows yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Pending {
    /// The iteration that wrote it.
    pub iteration: u32,
    pub register: Register,
}

/// The registers of the latest iterations.
pub(super) type Banks = [[C64; REGISTERS]; BANKS];
const EMPTY: Banks = [[C64::ZERO; REGISTERS]; BANKS];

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
        self.look_ahead_to(self.progress[0].target)
    }

    pub(super) fn can_look_ahead(&self) -> bool {
        self.work.device.recurrence().is_some()
            && self.work.columns == 1
            && !self.has_user_monitor
            && self.a.is_asynchronous()
            && self.preconditioner.is_none_or(LinOp::is_asynchronous)
            && self.work.reduction.sums_registers()
    }

    /// Runs `step` so many times with its scalars on the device, at most [`BANKS`], and waits once. A step counts
    /// as no iteration, and returns a value that must be finite. Returns the registers, in the order in which they
    /// were written, and how many steps were sound.
    pub(super) fn burst(
        &mut self,
        steps: usize,
        step: &mut dyn FnMut(&mut Self, usize) -> Result<PerColumn>,
    ) -> Result<(Banks, usize)> {
        self.flush();
        self.look_ahead_to(f64::NEG_INFINITY)?;
        if self.lookahead.is_none() {
            return Ok((EMPTY, 0));
        }
        for at in 0..steps {
            let value = step(self, at)?;
            self.flush();
            self.known_finished(value)?;
        }
        let (ahead, mut banks) = (self.lookahead.take().expect("it has begun"), EMPTY);
        let log = self.work.defer(ahead.recurrence().read(&mut banks));
        drop(ahead);
        let has_logged_a_fault =
            log.iterations > 0 && !log.residuals[log.iterations - 1].is_finite();
        self.work.settle().map(|()| (banks, log.iterations - usize::from(has_logged_a_fault)))
    }

    /// Ends the lookahead. Returns whether a division stopped it, in which case the solve runs again, for the
    /// host to look at its scalars.
    pub(super) fn take_over(&mut self) -> bool {
        self.flush();
        let has_failed =
            matches!(self.progress[0].ended, Some(Reason::Breakdown | Reason::NotFinite));
        let resumes = self.lookahead.take().is_some()
            && has_failed
            && self.progress[0].iterations < self.max_iterations;
        if resumes {
            self.progress[0].ended = self.interrupted;
        }
        resumes && self.interrupted.is_none()
    }

    fn look_ahead_to(&mut self, target: f64) -> Result<()> {
        let device = self.work.device.clone();
        let Some(recurrence) = device.recurrence().filter(|_| self.can_look_ahead()) else {
            return Ok(());
        };
        let begun = recurrence.begin(target);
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
        let log = self.work.defer(ahead.recurrence().read(&mut EMPTY.clone()));
        if let Err(error) = self.work.settle() {
            ahead.failure = Some(error);
            return self.stop_if(Reason::Stopped, |_| true);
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
