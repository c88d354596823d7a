//! The life of an NCCL communicator, and how a failure ends it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use biloba_core::parallel::lock;
use biloba_core::{Error, Result, ensure};

use super::interface::{Config, Handle, IN_PROGRESS, Interface, NcclId, SUM, UINT8};
use crate::queue::Watchdog;
use crate::{Allocation, Gpu, Queue, Stream};

/// A transport that has moved no byte after so long is taken for broken.
const FIRST_MESSAGE: Duration = Duration::from_secs(60);

/// A way to tell all ranks of a failure that does not depend on NCCL. Neither call waits.
pub trait Alarm: Send + Sync {
    /// Tells the others.
    fn raise(&self);

    /// Whether another has.
    fn is_raised(&self) -> bool;
}

/// A communicator of ranks that each have a GPU of their own.
pub struct Nccl {
    pub(super) interface: &'static Interface,
    pub(super) queue: Arc<Queue>,
    /// The handle's address, or why it was aborted. NCCL allows one thread at a time.
    pub(super) comm: Mutex<Result<usize>>,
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
        let room = Allocation::zeros(&gpu.queue, 3);
        let connect = |()| nccl.try_messages(comm, rank, room.as_ref().map_err(Error::clone)?);
        let joined = started.and_then(|()| nccl.complete(comm)).and_then(connect).or_else(
            |error| match nccl.alarm.is_raised() {
                true => Ok(()),
                false => Err(error),
            },
        );
        if let Err(error) = agree(joined.inspect_err(|_| nccl.alarm.raise())) {
            nccl.abort(&mut lock(&nccl.comm), &error);
            return Err(error);
        }
        gpu.queue.watchdog.get_or_init(|| Arc::<Self>::downgrade(&nccl));
        Ok(nccl)
    }

    /// NCCL connects on first use. So a byte goes round the ranks and another is summed, while there is still
    /// another route to take.
    fn try_messages(&self, comm: Handle, rank: usize, room: &Allocation) -> Result<()> {
        let (nccl, stream, start) =
            (self.interface, self.queue.expose(Stream::Compute)?, room.address());
        let [next, previous] = [rank + 1, rank + self.size - 1].map(|it| (it % self.size) as _);
        // SAFETY: the handle is alive, each message has a byte of the room, and the group is ended.
        unsafe {
            nccl.check((nccl.ncclGroupStart)())?;
            let sent = nccl.check((nccl.ncclSend)(start, 1, UINT8, next, comm, stream));
            let received = nccl.check((nccl.ncclRecv)(start + 1, 1, UINT8, previous, comm, stream));
            sent.and(received).and(nccl.check((nccl.ncclGroupEnd)()))?;
            self.complete(comm)?;
            nccl.check((nccl.ncclAllReduce)(start + 2, start + 2, 1, UINT8, SUM, comm, stream))?;
        }
        let begun = Instant::now();
        while !self.complete(comm).and_then(|()| self.queue.is_idle(Stream::Compute))? {
            ensure!(
                begun.elapsed() < FIRST_MESSAGE,
                Communication,
                "NCCL's first messages do not arrive"
            );
        }
        Ok(())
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
    pub(super) fn call(&self, work: impl FnOnce(&Interface, Handle) -> Result<()>) -> Result<()> {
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
