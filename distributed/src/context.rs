//! Where a computation runs: which ranks, and which threads on each.

use std::fmt;
use std::sync::Arc;

use biloba_core::cpu::{Cpu, Simd};
use biloba_core::{Device, Reduction, Result, ScaledSquares, memory};
use bytemuck::{Pod, TransparentWrapper, Zeroable};

use crate::comm::{Communicator, MpiType, OpManager, ReduceOp};
use crate::cores;

/// The ranks that share vectors and matrices, and each rank's threads. Clones are cheap handles.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    comm: Communicator,
    cpu: Cpu,
    device: Device,
    merge_squares: OpManager<Squares>,
}

/// The choices that make a [`Context`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ContextBuilder {
    threads: Option<usize>,
}

impl ContextBuilder {
    /// The threads of this rank. The default is its share of the cores that it may run on.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads) }
    }

    /// Makes the context, on a duplicate of `comm`. Collective.
    pub fn build(self, comm: &Communicator) -> Result<Context> {
        let comm = comm.duplicate()?;
        let share = cores::share(&comm.split_by_node()?);
        let cpu = comm
            .agree(share.and_then(|share| Cpu::new(self.threads.unwrap_or(share), Simd::best())))?;
        let merge = |theirs: &[Squares], ours: &mut [Squares]| {
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| ours.0 = ours.0.merge(theirs.0));
        };
        let merge_squares = OpManager::custom(merge, true);
        Ok(Context(Arc::new(Shared { comm, device: Arc::new(cpu.clone()), cpu, merge_squares })))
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

    pub(crate) fn device(&self) -> &Device {
        &self.0.device
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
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

    pub(crate) fn reduction(&self) -> Arc<dyn Reduction> {
        Arc::new(Ranks(self.clone()))
    }

    /// Replaces each partial norm with the whole one. Collective.
    pub(crate) fn merge_squares(&self, squares: &mut [ScaledSquares]) -> Result<()> {
        self.comm().all_reduce_in_place(Squares::wrap_slice_mut(squares), &self.0.merge_squares)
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

/// A context as the Krylov methods see it.
struct Ranks(Context);

impl Reduction for Ranks {
    fn sum(&self, values: &mut [f64]) -> Result<()> {
        self.0.comm().all_reduce_in_place(values, ReduceOp::Sum)
    }

    fn merge_squares(&self, squares: &mut [ScaledSquares]) -> Result<()> {
        self.0.merge_squares(squares)
    }

    fn agree(&self, local: Result<()>) -> Result<()> {
        self.0.comm().agree(local)
    }
}
