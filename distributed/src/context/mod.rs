//! Where a computation runs: which ranks, and which threads and device on each.

mod budget;
mod builder;
mod cores;
mod root;
pub(crate) mod strategy;
mod subcontexts;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use biloba_core::cpu::Cpu;
use biloba_core::{Block, Device, Result, Scalar, faults, memory};

use self::budget::Budget;
pub use self::builder::{ContextBuilder, DeviceKind};
pub(crate) use self::root::ROOT;
use self::strategy::Strategy;
#[cfg(feature = "cuda")]
use crate::comm::GpuCommunicator;
use crate::comm::{Communicator, OpManager};

/// The ranks that share vectors and matrices, and each rank's threads. Clones are cheap handles.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

#[derive(Clone)]
struct Shared {
    comm: Communicator,
    cpu: Cpu,
    node: cores::Node,
    /// Whether the ranks of the context that was built lie on several nodes.
    spans_nodes: bool,
    budget: Budget,
    strategy: Strategy,
    /// The reduction operation for non-reproducible dots. A complex dot is sent as two reals.
    sum: Arc<OpManager<f64>>,
    subcontexts: subcontexts::Subcontexts,
    device: Device,
    #[cfg(feature = "cuda")]
    gpu: Option<Arc<GpuCommunicator>>,
}

impl Context {
    /// This process alone, on all of its cores. It needs no MPI. Not collective.
    pub fn local() -> Result<Self> {
        Self::builder().build(&Communicator::solo())
    }

    /// All ranks of the job, starting MPI if no one has. Collective.
    pub fn world() -> Result<Self> {
        Self::builder().build(&Communicator::world()?)
    }

    /// The ranks of an application's communicator, which is duplicated. Collective.
    ///
    /// Needs the feature `mpi`.
    #[cfg(feature = "mpi")]
    pub fn mpi(comm: &impl mpi::traits::Communicator) -> Result<Self> {
        Self::builder().build(&Communicator::wrap(comm)?)
    }

    /// A context with choices other than the defaults. Not collective.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// The communicator that this context's collective calls use. Not collective.
    pub fn comm(&self) -> &Communicator {
        &self.0.comm
    }

    /// The threads of this rank. Not collective.
    pub fn threads(&self) -> usize {
        self.0.cpu.threads()
    }

    /// Whether it was built [`reproducible`](ContextBuilder::reproducible). Not collective.
    pub fn is_reproducible(&self) -> bool {
        self.0.strategy == Strategy::REPRODUCIBLE
    }

    pub(crate) fn strategy(&self) -> Strategy {
        self.0.strategy
    }

    /// The megabytes that factors on the root may take, unless the user says.
    pub(crate) fn factors_limit_mb(&self) -> usize {
        self.0.budget.of_node
    }

    /// If factors on all ranks would have more room than on the root, the megabytes of each rank.
    pub(crate) fn spread_limit_mb(&self) -> Option<usize> {
        (self.0.spans_nodes && self.comm().size() > 1).then_some(self.0.budget.of_rank)
    }

    /// Where its vectors and matrices live. Not collective.
    pub fn device_kind(&self) -> DeviceKind {
        if self.device().is_host() { DeviceKind::Cpu } else { DeviceKind::Cuda }
    }

    /// The bytes that its GPU's memory moves in a second, if it has one.
    pub(crate) fn gpu_bandwidth(&self) -> Option<f64> {
        #[cfg(feature = "cuda")]
        return self.gpu().map(|gpu| gpu.backend().queue().card().bandwidth);
        #[cfg(not(feature = "cuda"))]
        None
    }

    /// The GPUs, if that is where its vectors and matrices live. Not collective.
    ///
    /// Needs the feature `cuda`.
    #[cfg(feature = "cuda")]
    pub fn gpu(&self) -> Option<&GpuCommunicator> {
        self.0.gpu.as_deref()
    }

    /// Waits for this rank's GPU, which calls that return no values leave running. Not collective.
    pub fn synchronize(&self) -> Result<()> {
        self.device().synchronize()
    }

    pub(crate) fn device(&self) -> &Device {
        &self.0.device
    }

    pub(crate) fn sum_op(&self) -> &OpManager<f64> {
        &self.0.sum
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// This rank's threads, also where its device is a GPU.
    pub(crate) fn cpu(&self) -> &Cpu {
        &self.0.cpu
    }

    /// Runs `work` with its forks on this rank's threads. `work` must not call MPI.
    pub(crate) fn install<R>(&self, work: impl FnOnce() -> R) -> R {
        let _guard = self.comm().guard();
        self.0.cpu.install(work)
    }

    /// One column of `entry(row)` on the device, made by all of this rank's threads. Not collective.
    pub(crate) fn tabulated<T: Scalar>(
        &self,
        rows: usize,
        entry: impl Fn(usize) -> T + Sync,
    ) -> Result<Block> {
        let fill = |rows: Range<usize>, values: &mut [T]| {
            rows.zip(values).for_each(|(row, value)| *value = entry(row))
        };
        let mut block = Block::zeros(self.device(), T::KIND, rows, 1)?;
        block.edit(|values| self.cpu().fill(values, 1, fill)).map(|()| block)
    }

    /// An error on all ranks unless each has `bytes` of memory free for allocations that would
    /// otherwise go unchecked. Collective.
    pub(crate) fn expect_room(&self, bytes: usize) -> Result<()> {
        self.comm().agree(memory::expect_room(bytes))
    }

    /// Reports one rank's kernel failure on all. CPU kernels cannot fail, so there nothing is sent.
    pub(crate) fn agree_on_kernel<R>(&self, local: Result<R>) -> Result<R> {
        let may_fail = !self.device().is_host() || faults::kernels_may_fail();
        if may_fail { self.comm().agree(local) } else { local }
    }

    /// See [`Communicator::deferring`]. On a GPU nothing is deferred, since its halos bypass MPI. Collective.
    pub(crate) fn deferring<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        if self.device().is_host() {
            self.comm().deferring(work)
        } else {
            self.comm().agree(work())
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("comm", self.comm()).field("device", self.device()).finish()
    }
}
