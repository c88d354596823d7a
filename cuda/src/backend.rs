//! A GPU as a [`Backend`].

use std::ffi::CStr;
use std::fmt;
use std::sync::{Arc, Mutex};

use biloba_core::cpu::Cpu;
use biloba_core::{
    Backend, C64, CsrView, DeviceHalo, DeviceMatrix, HaloView, Memory, Pass, Precision, Result,
    error,
};
use bytemuck::NoUninit;

use crate::halo::GpuHalo;
use crate::matrix::GpuMatrix;
use crate::{Allocation, Driver, Module, Stream, pass};

/// Kernels that loop over their rows get this many blocks for each multiprocessor: a multiple of
/// however many fit on one at a time, so that the last wave is as full as the first.
const BLOCKS_PER_PROCESSOR: usize = 12;

/// One GPU, and the host threads that prepare its matrices. Clones are cheap handles.
#[derive(Clone)]
pub struct Gpu {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) host: Cpu,
    /// Made by the first pass that sums.
    pub(crate) sums: Arc<Mutex<Option<pass::Sums>>>,
}

impl Gpu {
    /// The back end on `driver`'s GPU.
    pub fn new(driver: Arc<dyn Driver>, host: Cpu) -> Self {
        Self { driver, host, sums: Arc::default() }
    }

    /// What runs the kernels.
    pub fn driver(&self) -> &Arc<dyn Driver> {
        &self.driver
    }

    /// The grid of a kernel that loops over `tiles` tiles.
    pub(crate) fn grid(&self, tiles: usize) -> usize {
        tiles.min(BLOCKS_PER_PROCESSOR * self.driver.card().processors as usize)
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
        let blocks = i32::try_from(blocks).map_err(|_| error!(Limit, "too many rows for a GPU"))?;
        if blocks == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise, and allocations wait for the streams before they go.
        unsafe { self.driver.launch(module, kernel, blocks as u32, bytemuck::bytes_of(arguments)) }
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.driver.card().name).finish()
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
        pass::run(self, &pass, sums)
    }

    fn synchronize(&self) -> Result<()> {
        self.driver.wait(Stream::Compute)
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
