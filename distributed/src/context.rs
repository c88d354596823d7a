//! Where a computation runs: which ranks, and which threads and device on each.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use biloba_core::cpu::{Cpu, Simd};
use biloba_core::events::Recorder;
use biloba_core::{Device, Error, Result, ScaledSquares, ensure, memory, parse_name};
use bytemuck::{Pod, TransparentWrapper, Zeroable};
use strum::VariantArray;

use crate::comm::{Communicator, MpiType, OpManager, ReduceOp, Route};
#[cfg(feature = "cuda")]
use crate::comm::{GpuCommunicator, StandIn};
use crate::cores;

/// The ranks that share vectors and matrices, and each rank's threads. Clones are cheap handles.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

#[derive(Clone)]
struct Shared {
    comm: Communicator,
    cpu: Cpu,
    device: Device,
    #[cfg(feature = "cuda")]
    gpu: Option<Arc<GpuCommunicator>>,
    merge_squares: Arc<OpManager<Squares>>,
}

/// Where vectors and matrices live. It prints and parses as `cpu` or `cuda`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, strum::Display, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum DeviceKind {
    /// The rank's threads.
    #[default]
    Cpu,
    /// An NVIDIA GPU, which needs the feature `cuda`. A node's ranks take its GPUs in turn.
    Cuda,
}

impl FromStr for DeviceKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name("device", name, Self::VARIANTS)
    }
}

/// The choices that make a [`Context`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ContextBuilder {
    threads: Option<usize>,
    profile: bool,
    device: DeviceKind,
    route: Option<Route>,
    reproducible: bool,
    simd: Option<Simd>,
    #[cfg(feature = "cuda")]
    stand_in: Option<StandIn>,
}

impl ContextBuilder {
    /// The threads of this rank. The default is its share of the cores that it may run on.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Where vectors and matrices live. If a rank lacks the device, building fails on all.
    pub fn device(self, device: DeviceKind) -> Self {
        Self { device, ..self }
    }

    /// Counts time, calls, bytes and messages, for [`Context::profile`].
    pub fn profile(self, profile: bool) -> Self {
        Self { profile, ..self }
    }

    /// Forces the way that values travel between GPUs. If it is not there, building fails.
    pub fn route(self, route: Route) -> Self {
        Self { route: Some(route), ..self }
    }

    /// Whether results have the same bits on any number of ranks and threads, with any partition.
    /// It costs some speed, and rules out GPUs and the preconditioners that follow the partition.
    pub fn reproducible(self, reproducible: bool) -> Self {
        Self { reproducible, ..self }
    }

    /// Runs the kernels that any processor has, for biloba's own tests.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn portable(self, portable: bool) -> Self {
        Self { simd: portable.then_some(Simd::Portable), ..self }
    }

    /// Runs the CUDA back end on `driver`, for biloba's own tests.
    #[cfg(all(feature = "cuda", feature = "testing"))]
    #[doc(hidden)]
    pub fn stand_in(self, driver: Arc<dyn biloba_cuda::Driver>, mpi_reads_it: bool) -> Self {
        Self { device: DeviceKind::Cuda, stand_in: Some(StandIn { driver, mpi_reads_it }), ..self }
    }

    /// Makes the context, on a duplicate of `comm`. Collective.
    pub fn build(self, comm: &Communicator) -> Result<Context> {
        let comm = comm.duplicate()?;
        self.check(&comm)?;
        let node = comm.split_by_node()?;
        let share = cores::share(&node);
        let simd = self.simd.unwrap_or_else(Simd::best);
        let cpu = comm
            .agree(share.and_then(|share| Cpu::new(self.threads.unwrap_or(share), simd)))?
            .reproducible(self.reproducible)
            .recorded(Recorder::new(self.profile));
        let device: Device = Arc::new(cpu.clone());
        #[cfg(feature = "cuda")]
        let gpu = (self.device == DeviceKind::Cuda)
            .then(|| {
                GpuCommunicator::open(&comm, node.rank(), cpu.clone(), self.route, self.stand_in)
            })
            .transpose()?;
        #[cfg(feature = "cuda")]
        let device = gpu.as_ref().map_or(device, |gpu| Arc::new(gpu.backend().clone()));
        let merge = |theirs: &[Squares], ours: &mut [Squares]| {
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| ours.0 = ours.0.merge(theirs.0));
        };
        let merge_squares = Arc::new(OpManager::custom(merge, true));
        Ok(Context(Arc::new(Shared {
            comm,
            cpu,
            device,
            #[cfg(feature = "cuda")]
            gpu: gpu.map(Arc::new),
            merge_squares,
        })))
    }

    /// Collective.
    fn check(&self, comm: &Communicator) -> Result<()> {
        let route = self.route.map_or(u8::MAX, |route| route as u8);
        let choices = [self.device as u8, route, self.reproducible.into()];
        let mut extremes = [choices, choices.map(|choice| !choice)];
        comm.all_reduce_in_place(extremes.as_flattened_mut(), ReduceOp::Max)?;
        let alike = extremes[0] == extremes[1].map(|choice| !choice);
        let both = extremes[0][2] != !extremes[1][2];
        ensure!(!both, InvalidInput, "only some ranks ask for reproducible results");
        ensure!(alike, InvalidInput, "the ranks ask for different devices or routes");
        let on_cpu = self.device == DeviceKind::Cpu;
        ensure!(!on_cpu || self.route.is_none(), InvalidInput, "only GPUs have a route to choose");
        ensure!(
            on_cpu || !self.reproducible,
            InvalidInput,
            "the CUDA back end has no reproducible mode: use the CPU"
        );
        ensure!(
            on_cpu || cfg!(feature = "cuda"),
            Device,
            "this build cannot use the NVIDIA driver: it lacks the feature `cuda`"
        );
        Ok(())
    }
}

impl Context {
    /// This process alone, on all of its cores. It needs no MPI.
    pub fn local() -> Result<Self> {
        Self::builder().build(&Communicator::solo())
    }

    /// All ranks of the job, starting MPI if no one has. Collective.
    pub fn world() -> Result<Self> {
        Self::builder().build(&Communicator::world()?)
    }

    /// The ranks of an application's communicator, which is duplicated. Collective.
    #[cfg(feature = "mpi")]
    pub fn mpi(comm: &impl mpi::traits::Communicator) -> Result<Self> {
        Self::builder().build(&Communicator::wrap(comm)?)
    }

    /// A context with choices other than the defaults.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// The communicator that this context's collective calls use.
    pub fn comm(&self) -> &Communicator {
        &self.0.comm
    }

    /// The threads of this rank.
    pub fn threads(&self) -> usize {
        self.0.cpu.threads()
    }

    /// Whether it was built [`reproducible`](ContextBuilder::reproducible).
    pub fn is_reproducible(&self) -> bool {
        self.device().is_reproducible()
    }

    /// Where its vectors and matrices live.
    pub fn device_kind(&self) -> DeviceKind {
        if self.device().is_host() { DeviceKind::Cpu } else { DeviceKind::Cuda }
    }

    /// The GPUs, if that is where its vectors and matrices live.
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
        self.0.cpu.install(work)
    }

    /// Spreads the failure of a kernel. The CPU's cannot fail, so there it sends nothing.
    pub(crate) fn agree_on_kernel<R>(&self, local: Result<R>) -> Result<R> {
        if self.device().is_host() { local } else { self.comm().agree(local) }
    }

    /// Sends `outgoing[r]` to rank `r`, and returns what each rank sent here. Collective.
    pub(crate) fn route<T: MpiType>(&self, mut outgoing: Vec<Vec<T>>) -> Result<Vec<Vec<T>>> {
        let comm = self.comm();
        let own = std::mem::take(&mut outgoing[comm.rank()]);
        let send_counts: Vec<_> = outgoing.iter().map(Vec::len).collect();
        let mut counts = vec![0; comm.size()];
        comm.all_to_all(&send_counts, &mut counts)?;
        let buffers = memory::with_capacity(send_counts.iter().sum())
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

    /// Replaces each partial norm with the whole one. Collective.
    pub(crate) fn merge_squares(&self, squares: &mut [ScaledSquares]) -> Result<()> {
        self.comm().all_reduce_in_place(Squares::wrap_slice_mut(squares), &*self.0.merge_squares)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("comm", self.comm()).field("device", self.device()).finish()
    }
}

#[derive(Clone, Copy, Pod, Zeroable, TransparentWrapper)]
#[repr(transparent)]
struct Squares(ScaledSquares);

impl MpiType for Squares {}
