//! A time by which long set-up work gives up.

use std::time::{Duration, Instant};

use crate::{Result, ensure};

/// The default never expires. Clocks differ, so ranks must agree on the error from `check`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    /// The deadline `seconds` from now. `None` never expires.
    pub fn after(seconds: Option<f64>) -> Self {
        let limit = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Self(limit.and_then(|limit| Instant::now().checked_add(limit)))
    }

    /// Whether it has expired.
    pub fn has_passed(self) -> bool {
        self.0.is_some_and(|end| Instant::now() >= end)
    }

    /// An error of kind `Limit` once it has expired.
    pub fn check(self) -> Result<()> {
        ensure!(!self.has_passed(), Limit, "the time limit was reached");
        Ok(())
    }
}
