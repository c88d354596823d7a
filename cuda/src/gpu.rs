//! The handle to a GPU, and how a kernel is launched on it.

use std::ffi::CStr;
use std::fmt;
use std::sync::{Arc, Mutex};

use biloba_core::cpu::Cpu;
use biloba_core::memory::cast;
use biloba_core::parallel::lock;
use biloba_core::{C64, Result, error};
use bytemuck::NoUninit;

use crate::control::{Control, Sums, reference};
use crate::scratch::Scratch;
use crate::{BLOCK, Driver, Launch, Module, Queue, Stream};

/// The most that the parameters of a kernel may take, before CUDA 12.1.
const PARAMETER_BYTES: usize = 4096;

/// The most blocks that fit on any multiprocessor, which runs up to 2048 threads.
const MOST_RESIDENT: usize = 2048 / BLOCK;

/// One GPU, and the host threads that prepare its matrices. Clones are cheap handles.
#[derive(Clone)]
pub struct Gpu {
    pub(crate) queue: Arc<Queue>,
    pub(crate) host: Cpu,
    /// Made by the first launch.
    scratch: Arc<Mutex<Option<Scratch>>>,
}

impl Gpu {
    /// The back end on `driver`'s GPU.
    pub fn new(driver: Arc<dyn Driver>, host: Cpu) -> Self {
        Self { queue: Arc::new(Queue::new(driver)), host, scratch: Arc::default() }
    }

    /// What orders its work.
    pub fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    /// The grid of a kernel that loops over `tiles` tiles: as many blocks as run at once, so that no last wave
    /// leaves multiprocessors idle.
    pub(crate) fn grid(
        &self,
        module: Module,
        kernel: &'static CStr,
        tiles: usize,
    ) -> Result<usize> {
        let resident = self.queue.occupancy(module, kernel)?.clamp(1, MOST_RESIDENT);
        Ok(tiles.min(resident * self.queue.card().processors as usize))
    }

    /// Queues a kernel, unless it has no blocks.
    ///
    /// # Safety
    /// `arguments` has the layout of the kernel's parameter, and points into [`Allocation`](crate::Allocation)s
    /// of this GPU that hold all that the kernel touches.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn launch(
        &self,
        module: Module,
        kernel: &'static CStr,
        blocks: usize,
        arguments: &impl NoUninit,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_or_merge(module, kernel, blocks, arguments, |_| false) }
    }

    /// As [`launch`](Self::launch), unless `merge` can add its work to the launch before.
    ///
    /// # Safety
    /// Likewise, also for what `merge` leaves.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn launch_or_merge<A: NoUninit>(
        &self,
        module: Module,
        kernel: &'static CStr,
        blocks: usize,
        arguments: &A,
        merge: impl FnOnce(Launch<&mut [u8]>) -> bool,
    ) -> Result<()> {
        const { assert!(size_of::<A>() <= PARAMETER_BYTES) };
        let blocks = i32::try_from(blocks).map_err(|_| error!(Limit, "too many rows for a GPU"))?;
        if blocks == 0 {
            return Ok(());
        }
        let launch = Launch {
            module,
            kernel,
            blocks: blocks as u32,
            arguments: bytemuck::bytes_of(arguments),
        };
        // SAFETY: the caller's promise, and memory is reused or freed only after the work that is queued.
        unsafe { self.queue.launch(launch, merge) }
    }

    pub(crate) fn with_scratch<R>(
        &self,
        work: impl FnOnce(&mut Scratch) -> Result<R>,
    ) -> Result<R> {
        match &mut *lock(&self.scratch) {
            Some(scratch) => work(scratch),
            empty => work(empty.insert(Scratch::new(
                &self.queue,
                MOST_RESIDENT * self.queue.card().processors as usize,
            )?)),
        }
    }

    /// Calls `launch` with a control for these `sums`, whose count it must set. A launch that sums has
    /// at most [`grid`](Self::grid) blocks, and at least one.
    #[allow(unsafe_code)]
    pub(crate) fn with_control(
        &self,
        sums: Sums<'_>,
        launch: impl FnOnce(Control) -> Result<()>,
    ) -> Result<()> {
        self.with_scratch(|scratch| {
            let control = scratch.control();
            match sums {
                Sums::None => launch(control),
                Sums::Registers(first) => {
                    scratch.expect_recurrence()?;
                    launch(Control { first_register: reference(first), ..control })
                }
                Sums::Host(sums) => {
                    let launched = launch(Control {
                        recurrence: 0,
                        totals: scratch.on_host.address(),
                        ..control
                    });
                    // Also after a failure, since it is the wait that tells other GPUs of one.
                    launched.and(self.queue.wait(Stream::Compute))?;
                    // SAFETY: the kernel has run, and each copy to it was waited for.
                    let totals = unsafe { scratch.on_host.settled_bytes() };
                    let totals = cast::<u8, C64>(&totals[..size_of_val(sums)]);
                    sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum += total);
                    Ok(())
                }
            }
        })
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.queue.card().name).finish()
    }
}
