//! The back end's way to its GPU: it holds launches back to send them as graphs, reuses memory, and
//! lets uploads run while the host goes on.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use biloba_core::parallel::lock;
use biloba_core::{Error, Result};

use crate::graph::{Graphs, Launches};
use crate::pool::Pool;
use crate::{Address, Card, Driver, Launch, Module, Residence, Stream};

/// The least and the greatest size of the pinned buffer that uploads pass through.
const STAGING_BYTES: [usize; 2] = [1 << 16, 1 << 24];

/// A driver whose queue is full blocks the next call, where no watchdog is asked. So many orders between
/// streams, with the halos and kernels among them, come to about half of its room.
const MOST_ORDERS_AHEAD: usize = 128;

/// Knows whether queued work may never end, since it waits for other GPUs.
pub(crate) trait Watchdog: Send + Sync {
    fn check(&self) -> Result<()>;

    /// Tells the other GPUs not to wait for this one.
    fn abandon(&self, cause: &Error);
}

/// Work for one GPU, in the order of the calls of all threads.
pub struct Queue {
    driver: Arc<dyn Driver>,
    state: Mutex<State>,
    pub(crate) watchdog: OnceLock<Weak<dyn Watchdog>>,
    /// Since the last wait.
    orders: AtomicUsize,
    pool: Mutex<Pool>,
    staging: Mutex<Staging>,
}

#[derive(Default)]
struct State {
    /// How many captures are open. Launches are held back during any.
    captures: usize,
    held: Launches,
    /// Whether the next launch begins a new graph.
    is_cut: bool,
    graphs: Graphs,
    /// A held launch fails during some later call, which may be a drop. So the failure is kept.
    failure: Option<Error>,
}

#[derive(Default)]
struct Staging {
    start: Address,
    bytes: usize,
    /// Copies from this much of it may still be queued.
    used: usize,
}

impl State {
    fn flush(&mut self, driver: &dyn Driver) -> Result<()> {
        self.is_cut = false;
        if self.failure.is_none() && !self.held.is_empty() {
            // SAFETY: the promises made for each launch, and memory is freed only after a flush.
            self.failure = unsafe { self.graphs.launch(driver, &self.held) }.err();
        }
        self.held.clear();
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl Queue {
    pub(crate) fn new(driver: Arc<dyn Driver>) -> Self {
        let (state, watchdog, orders, pool, staging) = Default::default();
        Self { driver, state, watchdog, orders, pool, staging }
    }

    /// The GPU.
    pub fn card(&self) -> &Card {
        self.driver.card()
    }

    pub(crate) fn occupancy(
        &self,
        module: Module,
        kernel: &'static std::ffi::CStr,
    ) -> Result<usize> {
        self.driver.occupancy(module, kernel)
    }

    pub(crate) fn is_idle(&self, stream: Stream) -> Result<bool> {
        self.flushed()?.is_idle(stream)
    }

    /// The driver, once it has been given all launches so far.
    fn flushed(&self) -> Result<&dyn Driver> {
        lock(&self.state).flush(&*self.driver).map(|()| &*self.driver)
    }

    pub(crate) fn begin_capture(&self) {
        lock(&self.state).captures += 1;
    }

    pub(crate) fn end_capture(&self) -> Result<()> {
        let mut state = lock(&self.state);
        state.captures -= 1;
        if state.captures == 0 { state.flush(&*self.driver) } else { Ok(()) }
    }

    pub(crate) fn is_capturing(&self) -> bool {
        lock(&self.state).captures > 0
    }

    /// Ends the graph that is being captured, once no more is merged into its last launch.
    pub(crate) fn cut(&self) {
        lock(&self.state).is_cut = true;
    }

    /// Queues a kernel, unless `merge` can add its work to the last launch that is held back.
    ///
    /// # Safety
    /// As for [`Driver::launch`], also for what `merge` leaves.
    pub(crate) unsafe fn launch(
        &self,
        launch: Launch<&[u8]>,
        merge: impl FnOnce(Launch<&mut [u8]>) -> bool,
    ) -> Result<()> {
        let mut state = lock(&self.state);
        if state.held.last_mut().is_some_and(merge) {
            return Ok(());
        }
        if state.is_cut {
            state.flush(&*self.driver)?;
        }
        state.held.push(launch);
        if state.captures == 0 { state.flush(&*self.driver) } else { Ok(()) }
    }

    /// # Safety
    /// As for [`Driver::zero`].
    pub(crate) unsafe fn zero(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.flushed()?.zero(address, bytes) }
    }

    /// # Safety
    /// As for [`Driver::copy`].
    pub(crate) unsafe fn copy(
        &self,
        stream: Stream,
        to: Address,
        from: Address,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.flushed()?.copy(stream, to, from, bytes) }
    }

    /// Queues a copy on the compute stream. It waits only when the staging buffer is full.
    ///
    /// # Safety
    /// `to` has room, and stays allocated until the copy has run.
    pub(crate) unsafe fn upload(&self, to: Address, source: &[u8]) -> Result<()> {
        let (mut staging, [least, most]) = (lock(&self.staging), STAGING_BYTES);
        // Several copies fit in the buffer, so that one runs while the next is filled.
        for (part, offset) in source.chunks(most / 8).zip((0..).step_by(most / 8)) {
            if staging.used + part.len() > staging.bytes {
                self.wait(Stream::Compute)?;
                staging.used = 0;
                let bytes = (2 * staging.bytes.max(source.len())).clamp(least, most);
                if bytes > staging.bytes {
                    let start = self.driver.allocate(Residence::Pinned, bytes)?;
                    let old = std::mem::replace(&mut *staging, Staging { start, bytes, used: 0 });
                    // SAFETY: its copies have run.
                    unsafe { old.free(&*self.driver) };
                }
            }
            let from = staging.start + staging.used as Address;
            staging.used += part.len();
            // SAFETY: no copy reads this part of the buffer yet. The rest is the caller's promise.
            unsafe {
                (from as *mut u8).copy_from_nonoverlapping(part.as_ptr(), part.len());
                self.copy(Stream::Compute, to + offset as Address, from, part.len())?;
            }
        }
        Ok(())
    }

    /// As [`Driver::order`].
    pub fn order(&self, first: Stream, second: Stream) -> Result<()> {
        if self.watchdog.get().is_some()
            && self.orders.fetch_add(1, Ordering::Relaxed) >= MOST_ORDERS_AHEAD
        {
            self.wait(first)?;
        }
        self.flushed()?.order(first, second)
    }

    /// As [`Driver::wait`], but it is an error if NCCL fails meanwhile, on any rank.
    pub fn wait(&self, stream: Stream) -> Result<()> {
        if let Some(watchdog) = self.watchdog.get().and_then(Weak::upgrade) {
            self.orders.store(0, Ordering::Relaxed);
            self.poll(stream, &*watchdog)?;
        }
        self.flushed()?.wait(stream)
    }

    /// Waits until the stream is empty, or the watchdog says that it may never be.
    pub(crate) fn poll(&self, stream: Stream, watchdog: &dyn Watchdog) -> Result<()> {
        loop {
            let is_idle = self.is_idle(stream).inspect_err(|error| watchdog.abandon(error))?;
            watchdog.check()?;
            if is_idle {
                return Ok(());
            }
            std::hint::spin_loop();
        }
    }

    /// Makes all later calls fail, so that none waits for work that will never end.
    pub(crate) fn fail(&self, error: &Error) {
        lock(&self.state).failure.get_or_insert(error.clone());
    }

    /// As [`Driver::expose`].
    pub fn expose(&self, stream: Stream) -> Result<*mut c_void> {
        self.flushed()?.expose(stream)
    }

    fn wait_for_both(&self) -> Result<()> {
        self.wait(Stream::Compute).and_then(|()| self.wait(Stream::Transfer))
    }

    /// At least one byte, with any contents. Device memory is for the compute stream to use first.
    pub(crate) fn allocate(&self, residence: Residence, bytes: usize) -> Result<Address> {
        if residence == Residence::Pinned {
            return self.driver.allocate(residence, bytes);
        }
        let mut pool = lock(&self.pool);
        let address = pool.take(bytes).map(Ok).unwrap_or_else(|| {
            self.driver.allocate(residence, bytes).or_else(|_| {
                self.release(residence, pool.shrink_to(0));
                self.driver.allocate(residence, bytes)
            })
        })?;
        pool.in_use += bytes;
        Ok(address)
    }

    /// # Safety
    /// It is from `allocate`, with this size, and no more work on it will be queued.
    pub(crate) unsafe fn free(&self, residence: Residence, address: Address, bytes: usize) {
        if residence == Residence::Pinned {
            return self.release(residence, [address]);
        }
        // The next owner's work then comes after all of this one's, on either stream.
        if self.order(Stream::Transfer, Stream::Compute).is_ok() {
            let mut pool = lock(&self.pool);
            pool.give(address, bytes);
            // What lies idle never exceeds what is in use, so a program that drops all gets all back.
            let limit = pool.in_use;
            self.release(residence, pool.shrink_to(limit));
        }
    }

    /// Gives memory that no one owns back to the driver.
    fn release(&self, residence: Residence, addresses: impl IntoIterator<Item = Address>) {
        for address in addresses {
            // After a failure nothing is known to have finished, and a leak is the safe way out.
            if self.wait_for_both().is_ok() {
                // SAFETY: the streams are empty.
                unsafe { self.driver.free(residence, address) };
            }
        }
    }
}

impl Staging {
    /// # Safety
    /// No copy from it is queued.
    unsafe fn free(self, driver: &dyn Driver) {
        if self.bytes > 0 {
            // SAFETY: the caller's promise.
            unsafe { driver.free(Residence::Pinned, self.start) };
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.wait_for_both().is_ok() {
            lock(&self.state).graphs.clear(&*self.driver);
            // SAFETY: the streams are empty.
            unsafe { std::mem::take(&mut *lock(&self.staging)).free(&*self.driver) };
        }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.card().name).finish()
    }
}
