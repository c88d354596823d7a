//! Counts where a process's time and traffic go, and tells `tracing` of it.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use tracing::span::EnteredSpan;
use tracing::{debug_span, trace_span};

/// A kind of work. The later ones happen within the earlier.
#[derive(Clone, Copy, Debug, strum::Display, strum::VariantArray, strum::EnumCount)]
#[strum(serialize_all = "kebab-case")]
#[allow(missing_docs, reason = "the names say it")]
pub enum Activity {
    Read,
    SetUp,
    Solve,
    Preconditioner,
    Product,
    VectorPass,
    Reduction,
}

/// What some calls cost.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Cost {
    pub calls: usize,
    pub seconds: f64,
    /// The least that must pass between the processor and its memory.
    pub memory_bytes: usize,
    pub messages: usize,
    pub message_bytes: usize,
}

/// One for each [`Activity`].
pub type Costs = [Cost; <Activity as strum::EnumCount>::COUNT];

/// Sums costs, if it is switched on. Clones share the sums.
#[derive(Clone, Default)]
pub struct Recorder(Option<Arc<Mutex<Costs>>>);

/// A call in progress. It ends when this is dropped.
#[must_use]
pub struct Event {
    record: Option<(Arc<Mutex<Costs>>, Activity, Cost, Instant)>,
    _span: EnteredSpan,
}

impl Recorder {
    /// One that is `on` or off.
    pub fn new(on: bool) -> Self {
        Self(on.then(Arc::default))
    }

    /// Starts a call. `traffic` is asked only if the recorder is on.
    #[inline]
    pub fn begin(&self, activity: Activity, traffic: impl FnOnce() -> Cost) -> Event {
        let span = match activity {
            Activity::Read => debug_span!(target: "biloba", "read"),
            Activity::SetUp => debug_span!(target: "biloba", "set-up"),
            Activity::Solve => debug_span!(target: "biloba", "solve"),
            Activity::Preconditioner => trace_span!(target: "biloba", "preconditioner"),
            Activity::Product => trace_span!(target: "biloba", "product"),
            Activity::VectorPass => trace_span!(target: "biloba", "vector-pass"),
            Activity::Reduction => trace_span!(target: "biloba", "reduction"),
        };
        let record = self.0.clone().map(|costs| (costs, activity, traffic(), Instant::now()));
        Event { record, _span: span.entered() }
    }

    /// The sums so far, if it is on.
    pub fn costs(&self) -> Option<Costs> {
        self.0.as_ref().map(|costs| *costs.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let Some((costs, activity, traffic, start)) = self.record.take() else { return };
        let sum = &mut costs.lock().unwrap_or_else(PoisonError::into_inner)[activity as usize];
        sum.calls += 1;
        sum.seconds += start.elapsed().as_secs_f64();
        sum.memory_bytes += traffic.memory_bytes;
        sum.messages += traffic.messages;
        sum.message_bytes += traffic.message_bytes;
    }
}
