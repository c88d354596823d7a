//! The seam between the launch code and what runs the kernels.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::fmt::Debug;

use biloba_core::Result;

use crate::Module;

/// An address on the device or the host. CUDA's unified addressing tells them apart.
pub type Address = u64;

/// A queue of work, which runs in order and apart from the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Kernels, and the copies that they wait for.
    Compute,
    /// Halos, which travel while kernels run.
    Transfer,
}

/// Where memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// On the GPU.
    Device,
    /// On the host, and locked there, so that copies need not block and kernels can write to it.
    Pinned,
}

/// What is known of a GPU.
#[derive(Clone, Debug)]
pub struct Card {
    /// Its model.
    pub name: String,
    /// The same for two ranks only if they share it.
    pub uuid: [u8; 16],
    /// Its streaming multiprocessors.
    pub processors: u32,
    /// The bytes that its memory moves in a second, at most.
    pub bandwidth: f64,
    /// The entries of a matrix that one block multiplies in about the time of a launch.
    pub one_block_entries: usize,
}

/// One run of a kernel, in `blocks` blocks of [`BLOCK`](crate::BLOCK) threads.
#[derive(Clone, Copy, Debug)]
pub struct Launch<Bytes> {
    /// It is compiled on first use.
    pub module: Module,
    /// The kernel's name.
    pub kernel: &'static CStr,
    /// At least one.
    pub blocks: u32,
    /// The kernel's one parameter.
    pub arguments: Bytes,
}

/// A driver's handle for several launches, which it can queue in one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Graph(pub usize);

/// The few calls that the back end makes of a GPU. [`Nvidia`](crate::Nvidia) is the real one.
///
/// # Safety
/// Allocations must be as large as was asked for and aligned to 16 bytes, and queued work must be
/// over when [`wait`](Self::wait) returns.
pub unsafe trait Driver: Debug + Send + Sync {
    /// The GPU.
    fn card(&self) -> &Card;

    /// At least one byte of memory, with any contents.
    fn allocate(&self, residence: Residence, bytes: usize) -> Result<Address>;

    /// # Safety
    /// The address is from `allocate`, and nothing uses it any more.
    unsafe fn free(&self, residence: Residence, address: Address);

    /// Queues the zeroing of device memory, on the compute stream.
    ///
    /// # Safety
    /// The range stays allocated until that has run.
    unsafe fn zero(&self, address: Address, bytes: usize) -> Result<()>;

    /// Queues a copy.
    ///
    /// # Safety
    /// The ranges are apart and stay allocated, and the host leaves them alone, until it has run.
    unsafe fn copy(&self, stream: Stream, to: Address, from: Address, bytes: usize) -> Result<()>;

    /// How many blocks of a kernel fit on one multiprocessor at a time.
    fn occupancy(&self, module: Module, kernel: &'static CStr) -> Result<usize>;

    /// Queues a kernel on the compute stream.
    ///
    /// # Safety
    /// All that its arguments point to stays allocated until it has run.
    unsafe fn launch(&self, launch: Launch<&[u8]>) -> Result<()>;

    /// A graph that runs these kernels one after another.
    fn build_graph(&self, launches: &[Launch<&[u8]>]) -> Result<Graph>;

    /// Queues a graph on the compute stream.
    ///
    /// # Safety
    /// It is this driver's, and not destroyed. The rest is as for [`launch`](Self::launch).
    unsafe fn launch_graph(&self, graph: Graph) -> Result<()>;

    /// What is queued of it still runs.
    ///
    /// # Safety
    /// It is this driver's, and is not used again.
    unsafe fn destroy_graph(&self, graph: Graph);

    /// Makes what is queued on `second` from now on wait for what is on `first` now.
    fn order(&self, first: Stream, second: Stream) -> Result<()>;

    /// Whether the stream is empty.
    fn is_idle(&self, stream: Stream) -> Result<bool>;

    /// Blocks until the stream is empty.
    fn wait(&self, stream: Stream) -> Result<()>;

    /// Makes the GPU current on this thread, for a library that is about to use it, and returns
    /// the stream as CUDA knows it.
    fn expose(&self, stream: Stream) -> Result<*mut c_void>;
}
