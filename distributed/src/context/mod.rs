//! Where a computation runs: which ranks, and which threads and device on each.

mod builder;
mod cores;
mod root;

use std::fmt;
use std::sync::Arc;

use biloba_core::cpu::Cpu;
use biloba_core::{Device, Result, faults, memory};

pub use self::builder::{ContextBuilder, DeviceKind};
pub(crate) use self::root::ROOT;
#[cfg(feature = "cuda")]
use crate::comm::GpuCommunicator;
use crate::comm::{Communicator, MpiType, OpManager};

/// The ranks that share vectors and matrices, and each rank's threads. Clones are cheap handles.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

#[derive(Clone)]
struct Shared {
    comm: Communicator,
    cpu: Cpu,
    node: cores::Node,
    /// What all plain dots are reduced by. A complex one is two numbers.
    sum: Arc<OpManager<f64>>,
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
        self.device().is_reproducible()
    }

    /// Where its vectors and matrices live. Not collective.
    pub fn device_kind(&self) -> DeviceKind {
        if self.device().is_host() { DeviceKind::Cpu } else { DeviceKind::Cuda }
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

    /// This rank as a context of its own, with the same threads and device. Not collective.
    pub(crate) fn alone(&self) -> Self {
        Self(Arc::new(Shared { comm: Communicator::solo(), ..Shared::clone(&self.0) }))
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// This rank's threads, also where its device is a GPU.
    pub(crate) fn cpu(&self) -> &Cpu {
        &self.0.cpu
    }

    /// Runs `work` where rayon keeps to this rank's threads. It must not call MPI.
    pub(crate) fn install<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        let _guard = self.comm().guard();
        self.0.cpu.install(work)
    }

    /// An error on all ranks unless each has the `bytes` that it is about to take in ordinary lists.
    /// Collective.
    pub(crate) fn expect_room(&self, bytes: usize) -> Result<()> {
        self.comm().agree(memory::expect_room(bytes))
    }

    /// Spreads the failure of a kernel. The CPU's cannot fail, so there it sends nothing.
    pub(crate) fn agree_on_kernel<R>(&self, local: Result<R>) -> Result<R> {
        let may_fail = !self.device().is_host() || faults::kernels_may_fail();
        if may_fail { self.comm().agree(local) } else { local }
    }

    /// Sends `outgoing[r]` to rank `r`, and returns what each rank sent here. Collective.
    pub(crate) fn route<T: MpiType>(&self, mut outgoing: Vec<Vec<T>>) -> Result<Vec<Vec<T>>> {
        let comm = self.comm();
        let own = std::mem::take(&mut outgoing[comm.rank()]);
        let send_counts: Vec<_> = outgoing.iter().map(Vec::len).collect();
        let mut counts = vec![0; comm.size()];
        comm.all_to_all(&send_counts, &mut counts)?;
        // What arrives is then copied into a list for each rank, and often once more by the caller.
        let buffers = memory::expect_room(3 * size_of::<T>() * counts.iter().sum::<usize>())
            .and_then(|()| memory::with_capacity(send_counts.iter().sum()))
            .and_then(|send| Ok((send, memory::zeros(counts.iter().sum())?)));
        let (mut send, mut received) = comm.agree(buffers)?;
        outgoing.into_iter().for_each(|batch| send.extend(batch));
        comm.all_to_all_uneven(&send, &send_counts, &mut received, &counts)?;
        drop(send);
        let mut rest = &received[..];
        let take = |&count| rest.split_off(..count).expect("the counts add up").to_vec();
        let mut incoming: Vec<_> = counts.iter().map(take).collect();
        incoming[comm.rank()] = own;
        Ok(incoming)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("comm", self.comm()).field("device", self.device()).finish()
    }
}
