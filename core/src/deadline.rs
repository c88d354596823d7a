//! A time by which long set-up work gives up.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::{Result, ensure};

thread_local! {
    /// The number of the job that this thread runs, or zero.
    static RUNNING: Cell<u64> = const { Cell::new(0) };
}

/// The number of the job that was last interrupted, while it runs.
static INTERRUPTED: AtomicU64 = AtomicU64::new(0);

/// Work that another thread may interrupt, as if its time had run out. One job at a time can be.
#[derive(Clone, Copy, Debug)]
pub struct Job(u64);

impl Default for Job {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

impl Job {
    /// What this thread does from now on belongs to the job.
    pub fn enter(self) {
        RUNNING.set(self.0);
    }

    /// Makes all its deadlines expire.
    pub fn interrupt(self) {
        INTERRUPTED.store(self.0, Relaxed);
    }

    /// Ends it, so that what it has built is free of the interruption.
    pub fn leave(self) {
        RUNNING.set(0);
        _ = INTERRUPTED.compare_exchange(self.0, 0, Relaxed, Relaxed);
    }
}

/// The default expires only with its thread's [`Job`]. Clocks differ, so ranks must agree on the error
/// from `check`.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    end: Option<Instant>,
    job: u64,
}

impl Default for Deadline {
    fn default() -> Self {
        Self::after(None)
    }
}

impl Deadline {
    /// The deadline `seconds` from now, if any are given.
    pub fn after(seconds: Option<f64>) -> Self {
        let limit = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Self { end: limit.and_then(|limit| Instant::now().checked_add(limit)), job: RUNNING.get() }
    }

    /// Whether it can ever expire.
    pub fn may_pass(self) -> bool {
        self.end.is_some() || self.job != 0
    }

    /// Whether it has expired.
    pub fn has_passed(self) -> bool {
        self.end.is_some_and(|end| Instant::now() >= end)
            || (self.job != 0 && self.job == INTERRUPTED.load(Relaxed))
    }

    /// An error of kind `Limit` once it has expired.
    pub fn check(self) -> Result<()> {
        ensure!(!self.has_passed(), Limit, "the time limit was reached");
        Ok(())
    }
}
