//! NCCL's collectives, such that a failure on one rank leaves no other waiting.
//!
//! No call of the communicator blocks. Whoever waits for one, or for the GPU, polls NCCL for errors,
//! and polls an [`Alarm`] for those that only other ranks have seen.
#![allow(unsafe_code)]

mod interface;
mod op;

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use biloba_core::parallel::lock;
use biloba_core::{Error, Result, ensure};

pub use self::interface::NcclId;
use self::interface::{Config, Handle, IN_PROGRESS, Interface};
pub use self::op::{NcclOp, NcclReduction};
use crate::queue::Watchdog;
use crate::{Address, Gpu, Queue, Stream};

const UINT8: c_int = 1;

/// A way to tell all ranks of a failure that does not depend on NCCL. Neither call waits.
pub trait Alarm: Send + Sync {
    /// Tells the others.
    fn raise(&self);

    /// Whether another has.
    fn is_raised(&self) -> bool;
}

/// A collective, for [`Nccl::run`].
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "these are NCCL's names")]
pub enum NcclCall<'a> {
    Broadcast { root: usize },
    AllGather,
    AllReduce(&'a NcclOp<'a>),
    Reduce { op: &'a NcclOp<'a>, root: usize },
    ReduceScatter(&'a NcclOp<'a>),
}

/// A communicator of ranks that each have a GPU of their own.
pub struct Nccl {
    interface: &'static Interface,
    queue: Arc<Queue>,
    /// The handle's address, or why it was aborted. NCCL allows one thread at a time.
    comm: Mutex<Result<usize>>,
    alarm: Box<dyn Alarm>,
    id: NcclId,
    size: usize,
}

/// A communicator that this rank has dropped, and that others may still use.
struct Dropped {
    queue: Arc<Queue>,
    comm: usize,
    id: NcclId,
    size: usize,
}

/// Destroying a communicator waits for its other ranks. A drop must not.
static DROPPED: Mutex<Vec<Dropped>> = Mutex::new(Vec::new());

impl Nccl {
    /// An error unless NCCL can be loaded.
    pub fn require() -> Result<()> {
        Interface::get().map(drop)
    }

    /// What one rank makes, for all to pass to [`join`](Self::join).
    pub fn unique_id() -> Result<NcclId> {
        let (interface, mut id) = (Interface::get()?, NcclId([0; 128]));
        // SAFETY: the pointer is to a live value.
        interface.check(unsafe { (interface.ncclGetUniqueId)(&mut id) })?;
        Ok(id)
    }

    /// Collective. `agree` must give all ranks the error of any. After one, the GPU is still of use.
    pub fn join(
        gpu: &Gpu,
        id: NcclId,
        (rank, size): (usize, usize),
        alarm: Box<dyn Alarm>,
        agree: impl FnOnce(Result<()>) -> Result<()>,
    ) -> Result<Arc<Self>> {
        let (interface, mut comm, mut config) =
            (Interface::get()?, std::ptr::null_mut(), Config::NON_BLOCKING);
        let started = gpu.queue.expose(Stream::Compute).and_then(|_| {
            // SAFETY: the GPU is current, and the pointers are to live values.
            interface.check(unsafe {
                (interface.ncclCommInitRankConfig)(&mut comm, size as _, id, rank as _, &mut config)
            })
        });
        let queue = gpu.queue.clone();
        let nccl = Arc::new(Self {
            interface,
            queue,
            comm: Mutex::new(Ok(comm as usize)),
            alarm,
            id,
            size,
        });
        // A rank that hears the alarm leaves it to the one that raised it to name the cause.
        let joined = started.and_then(|()| nccl.complete(comm)).or_else(|error| {
            match nccl.alarm.is_raised() {
                true => Ok(()),
                false => Err(error),
            }
        });
        if let Err(error) = agree(joined.inspect_err(|_| nccl.alarm.raise())) {
            nccl.abort(&mut lock(&nccl.comm), &error);
            return Err(error);
        }
        gpu.queue.watchdog.get_or_init(|| Arc::<Self>::downgrade(&nccl));
        Ok(nccl)
    }

    /// The communicators of `size` ranks that this rank has dropped, and not yet destroyed.
    pub fn dropped(size: usize) -> Vec<NcclId> {
        lock(&DROPPED).iter().filter(|it| it.size == size).map(|it| it.id).collect()
    }

    /// Frees a communicator that all of its ranks have dropped. Collective over them.
    pub fn destroy(id: NcclId) -> Result<()> {
        let found = lock(&DROPPED).extract_if(.., |it| it.id == id).next();
        let Some(Dropped { queue, comm, .. }) = found else { return Ok(()) };
        let (interface, is_current) = (Interface::get()?, queue.expose(Stream::Compute));
        // SAFETY: the handle is alive, and has left the only list that had it.
        interface
            .check(unsafe { (interface.ncclCommDestroy)(comm as Handle) })
            .and(is_current.map(drop))
    }

    /// Waits until the last call has queued its work. It is an error if any rank has failed.
    fn complete(&self, comm: Handle) -> Result<()> {
        loop {
            let mut status = 0;
            // SAFETY: the handle is alive, and the pointer is to a live value.
            let asked = unsafe { (self.interface.ncclCommGetAsyncError)(comm, &mut status) };
            self.interface.check(asked).and(self.interface.check(status))?;
            ensure!(
                !self.alarm.is_raised(),
                Communication,
                "NCCL or the GPU has failed on another rank"
            );
            if status != IN_PROGRESS {
                return Ok(());
            }
            std::thread::yield_now();
        }
    }

    /// Runs `work` on the communicator. A failure ends that, the GPU's queue, and those of all ranks.
    fn call(&self, work: impl FnOnce(&Interface, Handle) -> Result<()>) -> Result<()> {
        let mut state = lock(&self.comm);
        let comm = state.clone()? as Handle;
        work(self.interface, comm).and_then(|()| self.complete(comm)).inspect_err(|error| {
            if !self.alarm.is_raised() {
                self.alarm.raise();
            }
            self.abort(&mut state, error);
            self.queue.fail(error);
        })
    }

    fn abort(&self, state: &mut Result<usize>, cause: &Error) {
        if let Ok(comm @ 1..) = std::mem::replace(state, Err(cause.clone())) {
            let abort = self.interface.ncclCommAbort;
            // It may wait for the other ranks to abort too, so it gets a thread of its own.
            // SAFETY: the handle is alive, and nothing else has it any more.
            drop(std::thread::Builder::new().spawn(move || unsafe { abort(comm as Handle) }));
        }
    }

    /// Queues a collective on the compute stream. `bytes` is the size of one rank's share.
    ///
    /// # Safety
    /// The addresses are of this GPU's [`Allocation`](crate::Allocation)s, of the sizes that the
    /// call needs, and are apart or placed as NCCL defines for working in place.
    pub unsafe fn run(
        &self,
        call: NcclCall<'_>,
        send: Address,
        recv: Address,
        bytes: usize,
    ) -> Result<()> {
        self.call(|nccl, comm| {
            let stream = self.queue.expose(Stream::Compute)?;
            let parts = |op: &NcclOp| (bytes / op.reduction.bytes, op.reduction.datatype, op.code);
            // SAFETY: the caller's promise.
            nccl.check(unsafe {
                match call {
                    NcclCall::Broadcast { root } => {
                        (nccl.ncclBroadcast)(send, recv, bytes, UINT8, root as _, comm, stream)
                    }
                    NcclCall::AllGather => {
                        (nccl.ncclAllGather)(send, recv, bytes, UINT8, comm, stream)
                    }
                    NcclCall::AllReduce(op) => {
                        let (count, datatype, op) = parts(op);
                        (nccl.ncclAllReduce)(send, recv, count, datatype, op, comm, stream)
                    }
                    NcclCall::Reduce { op, root } => {
                        let (count, datatype, op) = parts(op);
                        (nccl.ncclReduce)(send, recv, count, datatype, op, root as _, comm, stream)
                    }
                    NcclCall::ReduceScatter(op) => {
                        let (count, datatype, op) = parts(op);
                        (nccl.ncclReduceScatter)(send, recv, count, datatype, op, comm, stream)
                    }
                }
            })
        })
    }

    /// Queues messages as one group. Each is a rank, an address and a number of bytes.
    ///
    /// # Safety
    /// The ranges are inside this GPU's [`Allocation`](crate::Allocation)s.
    pub unsafe fn exchange(
        &self,
        stream: Stream,
        mut sends: impl Iterator<Item = (usize, Address, usize)>,
        mut receives: impl Iterator<Item = (usize, Address, usize)>,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the group is ended whatever happens in it.
        self.call(|nccl, comm| unsafe {
            let stream = self.queue.expose(stream)?;
            nccl.check((nccl.ncclGroupStart)())?;
            let sent = sends.try_for_each(|(rank, start, bytes)| {
                nccl.check((nccl.ncclSend)(start, bytes, UINT8, rank as _, comm, stream))
            });
            let received = receives.try_for_each(|(rank, start, bytes)| {
                nccl.check((nccl.ncclRecv)(start, bytes, UINT8, rank as _, comm, stream))
            });
            sent.and(received).and(nccl.check((nccl.ncclGroupEnd)()))
        })
    }
}

impl Watchdog for Nccl {
    fn check(&self) -> Result<()> {
        self.call(|_, _| Ok(()))
    }

    fn abandon(&self, cause: &Error) {
        let _ = self.call(|_, _| Err(cause.clone()));
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        // The queue can no longer reach this watchdog by itself. After a failure, a leak is the safe way out.
        let drained = lock(&self.comm).is_ok()
            && [Stream::Compute, Stream::Transfer]
                .iter()
                .all(|&stream| self.queue.poll(stream, self).is_ok());
        if let (true, &Ok(comm)) = (drained, &*lock(&self.comm)) {
            lock(&DROPPED).push(Dropped {
                queue: self.queue.clone(),
                comm,
                id: self.id,
                size: self.size,
            });
        }
    }
}
