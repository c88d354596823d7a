//! A GPU as a [`Backend`].

use std::ffi::CStr;
use std::fmt;
use std::sync::{Arc, Mutex};

use biloba_core::cpu::Cpu;
use biloba_core::recurrence::Recurrence;
use biloba_core::sparse::{Beyond, DeviceFactor};
use biloba_core::{
    Backend, Block, C64, CsrView, DeviceHalo, DeviceMatrix, HaloView, Memory, Pass, Pattern,
    Precision, Result, error,
};
use bytemuck::NoUninit;

use crate::control::{Scratch, Sums};
use crate::halo::GpuHalo;
use crate::matrix::{GpuMatrix, refresh};
use crate::{Allocation, Driver, Launch, Module, Queue, Stream, pass};

/// The most that the parameters of a kernel may take, before CUDA 12.1.
const PARAMETER_BYTES: usize = 4096;

/// Kernels that loop over their rows get this many blocks for each multiprocessor: a multiple of
/// however many fit on one at a time, so that the last wave is as full as the first.
const BLOCKS_PER_PROCESSOR: usize = 12;

/// One GPU, and the host threads that prepare its matrices. Clones are cheap handles.
#[derive(Clone)]
pub struct Gpu {
    pub(crate) queue: Arc<Queue>,
    pub(crate) host: Cpu,
    /// Made by the first launch.
    pub(crate) scratch: Arc<Mutex<Option<Scratch>>>,
}

impl Gpu {
    /// The back end on `driver`'s GPU.
    pub fn new(driver: Arc<dyn Driver>, host: Cpu) -> Self {
        Self { queue: Arc::new(Queue::new(driver)), host, scratch: Arc::default() }
    }

    /// What orders its work.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The grid of a kernel that loops over `tiles` tiles.
    pub(crate) fn grid(&self, tiles: usize) -> usize {
        tiles.min(BLOCKS_PER_PROCESSOR * self.queue.card().processors as usize)
    }

    /// Queues a kernel, unless it has no blocks.
    ///
    /// # Safety
    /// `arguments` has the layout of the kernel's parameter, and points into [`Allocation`]s of
    /// this GPU that hold all that the kernel touches.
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
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.queue.card().name).finish()
    }
}

impl Backend for Gpu {
    fn is_host(&self) -> bool {
        false
    }

    fn allocate(&self, len: usize, bytes: usize) -> Result<Memory> {
        Ok(Memory::Device(Box::new(Allocation::zeros(self, len.saturating_mul(bytes))?)))
    }

    fn run(&self, pass: Pass<'_>, sums: &mut [C64]) -> Result<()> {
        let _event = pass.begin(self.host.recorder());
        sums.fill(C64::ZERO);
        pass::run(self, &pass, &[], if sums.is_empty() { Sums::None } else { Sums::Host(sums) })
    }

    fn capture(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.queue.begin_capture();
        work().and(self.queue.end_capture())
    }

    fn recurrence(&self) -> Option<&dyn Recurrence> {
        Some(self)
    }

    fn multiply_on_pattern(
        &self,
        factors: [DeviceFactor<'_>; 2],
        own: &Pattern,
        beyond: &Beyond<'_>,
    ) -> Result<Block> {
        refresh::multiply_on_pattern(self, factors, own, beyond)
    }

    fn synchronize(&self) -> Result<()> {
        self.queue.wait(Stream::Compute)
    }

    fn load_matrix(
        &self,
        matrix: CsrView<'_>,
        precision: Precision,
    ) -> Result<Box<dyn DeviceMatrix>> {
        Ok(Box::new(self.host.install(|| GpuMatrix::new(self, matrix, precision))?))
    }

    fn load_halo(&self, halo: HaloView<'_>, precision: Precision) -> Result<Box<dyn DeviceHalo>> {
        Ok(Box::new(GpuHalo::new(self, halo, precision)?))
    }
}
