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
    /// On the host, and locked there, so that copies need not block.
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
}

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

    /// Queues a kernel on the compute stream, in `blocks` blocks of [`BLOCK`](crate::BLOCK)
    /// threads. Its module is compiled on first use.
    ///
    /// # Safety
    /// `arguments` is the kernel's one parameter, and all that it points to stays allocated until
    /// the kernel has run.
    unsafe fn launch(
        &self,
        module: Module,
        kernel: &'static CStr,
        blocks: u32,
        arguments: &[u8],
    ) -> Result<()>;

    /// Makes what is queued on `second` from now on wait for what is on `first` now.
    fn order(&self, first: Stream, second: Stream) -> Result<()>;

    /// Blocks until the stream is empty.
    fn wait(&self, stream: Stream) -> Result<()>;

    /// Makes the GPU current on this thread, for a library that is about to use it, and returns
    /// the stream as CUDA knows it.
    fn expose(&self, stream: Stream) -> Result<*mut c_void>;
}
