//! Where a context's time and traffic went, over all ranks.

use std::fmt;

use biloba_core::events::{Activity, Cost, Event};
use biloba_core::{Block, LinOp, Result, Sense, error};
use serde::Serialize;
use strum::VariantArray;

use crate::Context;
use crate::comm::{PanicGuard, ReduceOp};

/// The costs of each phase since a [profiling](crate::ContextBuilder::profile) context was made. It
/// prints as a table.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// Phases may nest: a preconditioner's products count under both phases.
    pub phases: Vec<Phase>,
    /// The most memory that any rank's whole process has held at once. `None` except on Linux.
    pub peak_resident_bytes: Option<u64>,
}

/// One line of a [`Profile`]. Each figure but the total is that of the rank which has the most.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Phase {
    /// `read`, `set-up`, `solve`, `preconditioner`, `product`, `vector-pass` or `reduction`; or within
    /// a preconditioner, `field-block`, `schur-block` or `auxiliary-space`.
    pub name: String,
    /// How often it began.
    pub calls: u64,
    /// On a GPU, products and passes that return no sums count only until they are queued.
    pub seconds: f64,
    /// The part of `seconds` in which a rank used one thread or waited. Direct solvers count in
    /// full.
    pub serial_seconds: f64,
    /// The slowest rank's time over the mean.
    pub imbalance: f64,
    /// For products and passes, the least that had to be read and written.
    pub memory_bytes: u64,
    /// The same, summed over the ranks.
    pub total_memory_bytes: u64,
    /// The messages sent to single ranks, such as halos.
    pub messages: u64,
    /// The bytes in those messages.
    pub message_bytes: u64,
    /// The collective calls among several ranks, such as all-reduces. MPI chooses their messages.
    pub collectives: u64,
    /// The bytes in those collectives, counting the larger of each one's send and receive buffers.
    pub collective_bytes: u64,
}

impl Context {
    /// An error unless the context is [profiling](crate::ContextBuilder::profile). Collective.
    pub fn profile(&self) -> Result<Profile> {
        let off = || error!(InvalidInput, "the context was built without `profile(true)`");
        let (comm, costs) = (self.comm(), self.cpu().recorder().costs().ok_or_else(off));
        let costs = comm.agree(costs)?;
        let mut counts = costs.map(|it| {
            [
                it.calls,
                it.memory_bytes,
                it.messages,
                it.message_bytes,
                it.collectives,
                it.collective_bytes,
            ]
        });
        let [mut most, mut mean] = [costs.map(|cost| cost.seconds); 2];
        comm.all_reduce_in_place(counts.as_flattened_mut(), ReduceOp::Max)?;
        let mut totals = costs.map(|cost| cost.memory_bytes as u64);
        comm.all_reduce_in_place(&mut totals, ReduceOp::Sum)?;
        comm.all_reduce_in_place(&mut most, ReduceOp::Max)?;
        let mut serial = costs.map(|cost| cost.serial_seconds);
        comm.all_reduce_in_place(&mut serial, ReduceOp::Max)?;
        comm.all_reduce_in_place(&mut mean, ReduceOp::Mean)?;
        let phase = |(at, activity): (usize, &Activity)| {
            let [calls, memory_bytes, messages, message_bytes, collectives, collective_bytes] =
                counts[at].map(|count| count as u64);
            let (seconds, imbalance) =
                (most[at], if mean[at] > 0.0 { most[at] / mean[at] } else { 1.0 });
            Phase {
                name: activity.to_string(),
                calls,
                seconds,
                serial_seconds: serial[at],
                imbalance,
                memory_bytes,
                total_memory_bytes: totals[at],
                messages,
                message_bytes,
                collectives,
                collective_bytes,
            }
        };
        let mut peak = [peak_resident_bytes().unwrap_or(0)];
        comm.all_reduce_in_place(&mut peak, ReduceOp::Max)?;
        Ok(Profile {
            phases: Activity::VARIANTS.iter().enumerate().map(phase).collect(),
            peak_resident_bytes: (peak[0] > 0).then_some(peak[0]),
        })
    }

    /// Starts profiling a collective phase and guards it against panics, until the result is
    /// dropped.
    pub(crate) fn begin(&self, activity: Activity) -> (Event, PanicGuard) {
        (self.cpu().recorder().begin(activity, Cost::default), self.comm().guard())
    }
}

/// Linux's high-water mark of this process.
fn peak_resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(1024 * kibibytes.parse::<u64>().ok()?)
}

/// A preconditioner whose applications are recorded.
pub(crate) struct Recorded<'a>(pub &'a dyn LinOp, pub &'a Context);

impl LinOp for Recorded<'_> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        let _event = self.1.begin(Activity::Preconditioner);
        self.0.apply_as(sense, x, y)
    }

    fn as_diagonal(&self) -> Option<&Block> {
        self.0.as_diagonal()
    }

    fn is_asynchronous(&self) -> bool {
        self.0.is_asynchronous()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let talks = self.phases.iter().any(|phase| phase.messages + phase.collectives > 0);
        let traffic = if talks { "  messages       MB  collectives       MB" } else { "" };
        writeln!(f, "phase              calls  seconds  imbalance  memory MB   GB/s{traffic}")?;
        let mb = |bytes: u64| bytes as f64 / 1e6;
        for phase in self.phases.iter().filter(|phase| phase.calls > 0) {
            let Phase { name, calls, seconds, imbalance, messages, collectives, .. } = phase;
            let mut line = format!("{name:15}{calls:9}{seconds:9.3}{imbalance:11.2}");
            line += &match mb(phase.memory_bytes) {
                0.0 => " ".repeat(18),
                moved => format!("{moved:11.1}{:7.1}", moved / 1e3 / seconds),
            };
            if talks {
                line += &format!("{messages:10}{:9.3}", mb(phase.message_bytes));
                line += &format!("{collectives:13}{:9.3}", mb(phase.collective_bytes));
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        let peak = self.peak_resident_bytes;
        peak.map_or(Ok(()), |peak| writeln!(f, "peak memory of a rank: {:.1} MB", mb(peak)))
    }
}
