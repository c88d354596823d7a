//! A real GPU, through NVIDIA's driver.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex, PoisonError};

use biloba_core::parallel::lock;
use biloba_core::{Error, Result, ensure, error};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError, result};

use crate::{Address, BLOCK, Card, Driver, Graph, Launch, Module, Residence, Stream, nvrtc};

/// The first version of the driver's interface that the kernels and `cudarc` work with: 12.0.
const LEAST_VERSION: i32 = 12_000;

/// What one multiprocessor issues in the 2 microseconds of a launch, at 1.7 GHz and for 4 warps a cycle, over the
/// instructions of `small.cu` on sm_90: at most 14 for an entry, and roughly 160 around the 4 entries of a thread.
const ONE_BLOCK_ENTRIES: usize = 3400 * 4 * 32 / (14 + 160 / 4);

/// Which of the visible GPUs to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// That of this rank of the node. Ranks past the last GPU start again from the first.
    ForLocalRank(usize),
    /// This one, counting from 0.
    Index(usize),
}

impl Choice {
    /// The GPU's index, where there are `count`.
    pub fn among(self, count: usize) -> Result<usize> {
        ensure!(count > 0, Device, "the NVIDIA driver finds no GPU");
        match self {
            Self::ForLocalRank(rank) => Ok(rank % count),
            Self::Index(index) if index < count => Ok(index),
            Self::Index(index) => Err(error!(
                Device,
                "there is no GPU {index}: the NVIDIA driver finds {count}, counting from 0"
            )),
        }
    }
}

/// One GPU's primary context, with streams of biloba's own.
#[derive(Debug)]
pub struct Nvidia {
    context: Arc<CudaContext>,
    card: Card,
    capability: i32,
    /// By [`Stream`], each with the event that marks it.
    streams: [(Arc<CudaStream>, Mutex<CudaEvent>); 2],
    loaded: Mutex<Loaded>,
}

#[derive(Debug, Default)]
struct Loaded {
    modules: HashMap<Module, sys::CUmodule>,
    /// Each with its occupancy.
    kernels: HashMap<(Module, &'static CStr), (sys::CUfunction, usize)>,
}

// SAFETY: the driver's handles may be used on any thread on which their context is current.
unsafe impl Send for Loaded {}

impl Nvidia {
    /// An error that names what is missing, unless kernels can be compiled and run on the GPU.
    pub fn open(choice: Choice) -> Result<Self> {
        // SAFETY: loading NVIDIA's library has no other effect.
        let present = unsafe { sys::is_culib_present() };
        ensure!(present, Device, "the NVIDIA driver (libcuda.so.1) was not found");
        let mut version = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failed)?;
        let (major, minor) = (version / 1000, version % 1000 / 10);
        ensure!(
            version >= LEAST_VERSION,
            Device,
            "the NVIDIA driver supports CUDA {major}.{minor}, but 12.0 is needed"
        );
        let count = match CudaContext::device_count() {
            Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
            count => count.map_err(failed)?,
        };
        let (index, (compiler, _)) = (choice.among(count as usize)?, nvrtc::version()?);
        ensure!(
            compiler <= major,
            Device,
            "the NVIDIA driver supports CUDA {major}.{minor}, and cannot load what NVRTC {compiler} \
             compiles: put NVRTC {major} in its place, or update the driver"
        );
        let gpu = Self::start(index).map_err(failed)?;
        nvrtc::architecture_for(gpu.capability).map(|_| gpu)
    }

    fn start(ordinal: usize) -> Result<Self, DriverError> {
        let context = CudaContext::new(ordinal)?;
        let asked = std::env::var("BILOBA_GPU_SMALL_ENTRIES").ok().and_then(|it| it.parse().ok());
        let card = Card {
            name: context.name()?,
            uuid: bytemuck::cast(context.uuid()?.bytes),
            processors: context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
                as u32,
            // The clock is in kilohertz, and a bit moves on both of its edges.
            bandwidth: 250.0
                * f64::from(context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?)
                * f64::from(
                    context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
                ),
            one_block_entries: asked.unwrap_or(ONE_BLOCK_ENTRIES),
        };
        let (major, minor) = context.compute_capability()?;
        let stream = |priority| {
            Ok((context.new_stream_with_priority(priority)?, Mutex::new(context.new_event(None)?)))
        };
        // NCCL's transfers are kernels. At the same priority, they would start only when the
        // product that they should overlap has no blocks left to start. Lower numbers go first.
        let streams = [stream(0)?, stream(-1)?];
        Ok(Self {
            card,
            capability: 10 * major + minor,
            streams,
            context,
            loaded: Mutex::default(),
        })
    }

    fn bind(&self) -> Result<()> {
        self.context.bind_to_thread().map_err(failed)
    }

    /// Also makes the context current.
    fn stream(&self, stream: Stream) -> Result<sys::CUstream> {
        self.bind().map(|()| self.streams[stream as usize].0.cu_stream())
    }

    /// The context must be current.
    fn kernel(&self, module: Module, name: &'static CStr) -> Result<(sys::CUfunction, usize)> {
        let Loaded { modules, kernels } = &mut *lock(&self.loaded);
        if let Some(&kernel) = kernels.get(&(module, name)) {
            return Ok(kernel);
        }
        let handle = match modules.entry(module) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                let compiled = nvrtc::load(module, self.capability)?;
                // SAFETY: this is a whole cubin, or PTX that ends in NUL.
                let loaded = unsafe { result::module::load_data(compiled.image.as_ptr().cast()) };
                *entry.insert(loaded.map_err(failed)?)
            }
        };
        // SAFETY: the module stays loaded until `self` is dropped.
        let kernel =
            unsafe { result::module::get_function(handle, name.into()) }.map_err(failed)?;
        let mut resident = 0;
        // SAFETY: the pointer is to a live integer.
        let asked = unsafe {
            sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut resident, kernel, BLOCK as i32, 0)
        };
        asked.result().map_err(failed)?;
        Ok(*kernels.entry((module, name)).or_insert((kernel, resident as usize)))
    }
}

// SAFETY: CUDA aligns allocations to at least 256 bytes, and synchronising empties a stream.
unsafe impl Driver for Nvidia {
    fn card(&self) -> &Card {
        &self.card
    }

    fn allocate(&self, residence: Residence, bytes: usize) -> Result<Address> {
        self.bind()?;
        // SAFETY: the context is current, and callers expect any contents.
        let (address, memory) = unsafe {
            match residence {
                Residence::Device => (result::malloc_sync(bytes), &*self.card.name),
                Residence::Pinned => {
                    (result::malloc_host(bytes, 0).map(|start| start as Address), "the host")
                }
            }
        };
        address.map_err(|cause| match cause.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                error!(Limit, "out of memory: CUDA cannot allocate {bytes} bytes on {memory}")
            }
            _ => failed(cause),
        })
    }

    unsafe fn free(&self, residence: Residence, address: Address) {
        if self.bind().is_ok() {
            // SAFETY: the caller's promise. Only a dead context fails, and it holds no memory.
            let _ = unsafe {
                match residence {
                    Residence::Device => result::free_sync(address),
                    Residence::Pinned => result::free_host(address as *mut c_void),
                }
            };
        }
    }

    unsafe fn zero(&self, address: Address, bytes: usize) -> Result<()> {
        let stream = self.stream(Stream::Compute)?;
        // SAFETY: the caller's promise.
        unsafe { sys::cuMemsetD8Async(address, 0, bytes, stream) }.result().map_err(failed)
    }

    unsafe fn copy(&self, stream: Stream, to: Address, from: Address, bytes: usize) -> Result<()> {
        let stream = self.stream(stream)?;
        // SAFETY: the caller's promise.
        unsafe { sys::cuMemcpyAsync(to, from, bytes, stream) }.result().map_err(failed)
    }

    fn occupancy(&self, module: Module, kernel: &'static CStr) -> Result<usize> {
        self.bind().and_then(|()| self.kernel(module, kernel)).map(|(_, resident)| resident)
    }

    unsafe fn launch(
        &self,
        Launch { module, kernel, blocks, arguments }: Launch<&[u8]>,
    ) -> Result<()> {
        let stream = self.stream(Stream::Compute)?;
        let kernel = self.kernel(module, kernel)?.0;
        let (grid, block) = ((blocks, 1, 1), (BLOCK as u32, 1, 1));
        let parameters = &mut [arguments.as_ptr().cast_mut().cast()];
        // SAFETY: the caller's promise. The driver copies the parameter before it returns.
        unsafe { result::launch_kernel(kernel, grid, block, 0, stream, parameters) }.map_err(failed)
    }

    fn build_graph(&self, launches: &[Launch<&[u8]>]) -> Result<Graph> {
        self.bind()?;
        let (mut graph, mut executable, mut last) = (null_mut(), null_mut(), null_mut());
        // SAFETY: the pointers are to live values, and the driver copies each kernel's parameter. An
        // executable graph does not need the one that it was made from.
        unsafe {
            sys::cuGraphCreate(&mut graph, 0).result().map_err(failed)?;
            let added = launches.iter().try_for_each(|launch| {
                let mut parameter = launch.arguments.as_ptr().cast_mut().cast();
                let node = sys::CUDA_KERNEL_NODE_PARAMS {
                    func: self.kernel(launch.module, launch.kernel)?.0,
                    gridDimX: launch.blocks,
                    gridDimY: 1,
                    gridDimZ: 1,
                    blockDimX: BLOCK as u32,
                    blockDimY: 1,
                    blockDimZ: 1,
                    kernelParams: &mut parameter,
                    ..std::mem::zeroed()
                };
                let before: sys::CUgraphNode = last;
                let (needs, count) =
                    if before.is_null() { (null(), 0) } else { (&raw const before, 1) };
                sys::cuGraphAddKernelNode_v2(&mut last, graph, needs, count, &node)
                    .result()
                    .map_err(failed)
            });
            let built = added.and_then(|()| {
                sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result().map_err(failed)
            });
            let _ = sys::cuGraphDestroy(graph);
            built.map(|()| Graph(executable as usize))
        }
    }

    unsafe fn launch_graph(&self, graph: Graph) -> Result<()> {
        let stream = self.stream(Stream::Compute)?;
        // SAFETY: the caller's promise.
        unsafe { sys::cuGraphLaunch(graph.0 as sys::CUgraphExec, stream) }.result().map_err(failed)
    }

    unsafe fn destroy_graph(&self, graph: Graph) {
        if self.bind().is_ok() {
            // SAFETY: the caller's promise. The driver frees one that is in flight when it has run.
            let _ = unsafe { sys::cuGraphExecDestroy(graph.0 as sys::CUgraphExec) };
        }
    }

    fn is_idle(&self, stream: Stream) -> Result<bool> {
        // SAFETY: the stream is alive.
        match unsafe { sys::cuStreamQuery(self.stream(stream)?) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => status.result().map(|()| true).map_err(failed),
        }
    }

    fn order(&self, first: Stream, second: Stream) -> Result<()> {
        // A wait is for the record before it, so the event can be recorded again at once.
        let (first, event) = &self.streams[first as usize];
        let event = lock(event);
        event
            .record(first)
            .and_then(|()| self.streams[second as usize].0.wait(&event))
            .map_err(failed)
    }

    fn wait(&self, stream: Stream) -> Result<()> {
        self.streams[stream as usize].0.synchronize().map_err(failed)
    }

    fn expose(&self, stream: Stream) -> Result<*mut c_void> {
        self.stream(stream).map(<*mut _>::cast)
    }
}

impl Drop for Nvidia {
    fn drop(&mut self) {
        if self.wait(Stream::Compute).is_ok() {
            let loaded = self.loaded.get_mut().unwrap_or_else(PoisonError::into_inner);
            for (_, module) in loaded.modules.drain() {
                // SAFETY: none of its kernels is running, and none can be launched any more.
                let _ = unsafe { result::module::unload(module) };
            }
        }
    }
}

fn failed(cause: DriverError) -> Error {
    let words = cause.error_string().unwrap_or(c"unknown").to_string_lossy();
    error!(Device, "the NVIDIA driver failed: {words} ({:?})", cause.0)
}
