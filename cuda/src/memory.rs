//! Memory on the GPU, and pinned memory to stage it through.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use biloba_core::memory::cast;
use biloba_core::{Block, DeviceMemory, Memory, Result, ensure, error};
use bytemuck::Pod;

use crate::{Address, Queue, Residence, Stream};

/// Bytes that are freed on drop. Work that was queued before may still use them.
#[derive(Debug)]
struct Region {
    queue: Arc<Queue>,
    residence: Residence,
    address: Address,
    bytes: usize,
    /// Whether it is a part of another, which frees it.
    is_alias: bool,
}

impl Region {
    fn new(queue: &Arc<Queue>, residence: Residence, bytes: usize) -> Result<Self> {
        let address = queue.allocate(residence, bytes.max(1))?;
        Ok(Self { queue: queue.clone(), residence, address, bytes, is_alias: false })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if !self.is_alias {
            // SAFETY: this was its only owner.
            unsafe { self.queue.free(self.residence, self.address, self.bytes.max(1)) };
        }
    }
}

/// Bytes on a GPU.
#[derive(Debug)]
pub struct Allocation(Region);

impl Allocation {
    /// So many zero bytes.
    pub fn zeros(queue: &Arc<Queue>, bytes: usize) -> Result<Self> {
        let region = Region::new(queue, Residence::Device, bytes)?;
        // SAFETY: the region has at least this size, and waits before it is freed.
        unsafe { queue.zero(region.address, bytes.max(1))? };
        Ok(Self(region))
    }

    /// A copy of `values`.
    pub fn from_slice<T: Pod>(queue: &Arc<Queue>, values: &[T]) -> Result<Self> {
        let mut allocation = Self(Region::new(queue, Residence::Device, size_of_val(values))?);
        allocation.upload(cast(values))?;
        Ok(allocation)
    }

    /// The memory of a block, if it is on the GPU of `queue`.
    pub fn of<'a>(queue: &Arc<Queue>, block: &'a Block) -> Result<&'a Self> {
        let found = match block.memory() {
            Memory::Device(memory) => (&**memory as &dyn Any).downcast_ref::<Self>(),
            Memory::Host(_) => None,
        };
        found.filter(|found| Arc::ptr_eq(&found.0.queue, queue)).ok_or_else(elsewhere)
    }

    /// Where it starts.
    pub fn address(&self) -> Address {
        self.0.address
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// A copy of all of it.
    pub(crate) fn to_host(&self) -> Result<biloba_core::memory::Buffer> {
        let mut copy = biloba_core::memory::Buffer::zeros(self.bytes(), 1)?;
        self.span().download(copy.view_mut()).map(|()| copy)
    }

    /// All of its bytes.
    pub fn span(&self) -> Span<'_> {
        Span { queue: &self.0.queue, address: self.0.address, bytes: self.0.bytes }
    }
}

/// A part of an [`Allocation`]. The host never refers to its bytes, so shared spans may be written:
/// the streams put the writes in order.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    queue: &'a Arc<Queue>,
    address: Address,
    bytes: usize,
}

impl Span<'_> {
    /// Where it starts.
    pub fn address(self) -> Address {
        self.address
    }

    /// Its size.
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// Some of its bytes.
    ///
    /// # Panics
    /// If the range is not inside it.
    #[must_use]
    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.bytes, "a range outside the buffer");
        Self { address: self.address + range.start as Address, bytes: range.len(), ..self }
    }

    /// Its address, if it is on the GPU of `queue` and has this size.
    pub fn expect(self, queue: &Arc<Queue>, bytes: usize) -> Result<Address> {
        ensure!(Arc::ptr_eq(self.queue, queue), InvalidInput, "{}", elsewhere());
        ensure!(bytes == self.bytes, InvalidInput, "{bytes} bytes do not fit {}", self.bytes);
        Ok(self.address)
    }

    /// Queues a copy of `source`, which is apart from this span or the same, on the compute stream.
    pub fn copy_from(self, source: Span<'_>) -> Result<()> {
        let from = source.expect(self.queue, self.bytes)?;
        // SAFETY: both have this size, and their allocations wait for the streams.
        unsafe { self.copy(Stream::Compute, self.address, from) }
    }

    /// Queues its overwriting, on the compute stream.
    pub fn upload(self, source: &[u8]) -> Result<()> {
        let to = self.expect(self.queue, source.len())?;
        // SAFETY: the slice has this size, and the allocation outlasts queued work.
        unsafe { self.queue.upload(to, source) }
    }

    /// Copies it out, once the queued kernels have run.
    pub fn download(self, target: &mut [u8]) -> Result<()> {
        let from = self.expect(self.queue, target.len())?;
        // The driver would wait inside the copy, where no failure of the network is noticed.
        self.queue.wait(Stream::Compute)?;
        // SAFETY: the slice has this size, and is borrowed until the wait is over.
        let queued = unsafe { self.copy(Stream::Compute, target.as_mut_ptr() as Address, from) };
        queued.and(self.queue.wait(Stream::Compute))
    }

    /// # Safety
    /// As for [`Queue::copy`], with this span's size, unless the addresses are the same.
    unsafe fn copy(self, stream: Stream, to: Address, from: Address) -> Result<()> {
        if self.bytes == 0 || to == from {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.queue.copy(stream, to, from, self.bytes) }
    }
}

fn elsewhere() -> biloba_core::Error {
    error!(InvalidInput, "the values are not on this GPU")
}

impl DeviceMemory for Allocation {
    unsafe fn alias(&self, bytes: Range<usize>) -> Box<dyn DeviceMemory> {
        let (Span { address, bytes, .. }, queue) = (self.span().part(bytes), self.0.queue.clone());
        Box::new(Self(Region { queue, address, bytes, is_alias: true, ..self.0 }))
    }

    fn upload(&mut self, source: &[u8]) -> Result<()> {
        self.span().upload(source)
    }

    fn download(&self, target: &mut [u8]) -> Result<()> {
        self.span().download(target)
    }
}

/// Host memory that the transfer stream copies to and from while the host goes on.
#[derive(Debug)]
pub struct Pinned(Region);

impl Pinned {
    /// So many zero bytes.
    pub fn zeros(queue: &Arc<Queue>, bytes: usize) -> Result<Self> {
        let region = Region::new(queue, Residence::Pinned, bytes)?;
        // SAFETY: this is host memory of that size, and nothing else knows of it yet.
        unsafe { (region.address as *mut u8).write_bytes(0, bytes) };
        Ok(Self(region))
    }

    /// Queues a copy of `source` to its start, after the kernels queued so far.
    pub fn download(&mut self, source: Span<'_>) -> Result<()> {
        let from = source.expect(&self.0.queue, source.bytes.min(self.0.bytes))?;
        self.0.queue.order(Stream::Compute, Stream::Transfer)?;
        // SAFETY: there is room, and `bytes` and the drops wait for the copy.
        unsafe { source.copy(Stream::Transfer, self.0.address, from) }
    }

    /// Queues a copy of its start to `target`, before the kernels queued from now on. It does not
    /// wait for those since the last [`download`](Self::download), which must not use `target`.
    pub fn upload(&self, target: Span<'_>) -> Result<()> {
        let to = target.expect(&self.0.queue, target.bytes.min(self.0.bytes))?;
        // SAFETY: as for `download`.
        unsafe { target.copy(Stream::Transfer, to, self.0.address)? };
        self.0.queue.order(Stream::Transfer, Stream::Compute)
    }

    /// Its size.
    pub fn capacity(&self) -> usize {
        self.0.bytes
    }

    /// The bytes, once the queued copies have run.
    pub fn bytes(&mut self) -> Result<&mut [u8]> {
        // SAFETY: no copy is under way after the wait.
        self.0.queue.wait(Stream::Transfer).map(|()| unsafe { self.settled_bytes() })
    }

    /// Where kernels find it.
    pub(crate) fn address(&self) -> Address {
        self.0.address
    }

    /// # Safety
    /// No queued copy or kernel uses it.
    pub(crate) unsafe fn settled_bytes(&mut self) -> &mut [u8] {
        // SAFETY: the caller's promise, and none can be queued while the borrow lasts.
        unsafe { std::slice::from_raw_parts_mut(self.0.address as *mut u8, self.0.bytes) }
    }
}
