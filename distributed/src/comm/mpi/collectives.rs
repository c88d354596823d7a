//! MPI's blocking collectives, on bytes. Each asserts the lengths that its safety rests on.

use std::ffi::{c_int, c_void};
use std::ptr;

use biloba_core::Result;
use mpi::ffi;

use super::datatype::datatype;
use super::link::Link;
use super::runtime::call;
use crate::comm::collectives::Blocks;
use crate::comm::op::Operation;
use crate::comm::wire::{Item, mpi_count};

/// `MPI_IN_PLACE`, which the `mpi` crate lacks. It is -1 in the MPICH family, whose handles are
/// integers, and 1 in Open MPI and the standard ABI, whose handles are pointers.
const IN_PLACE: *const c_void =
    ptr::without_provenance(if size_of::<ffi::MPI_Comm>() == 4 { usize::MAX } else { 1 });
const _: () =
    assert!(size_of::<usize>() == 8, "the size of a handle must tell the MPI families apart");

/// An empty slice of bytes has address 1, which Open MPI would take for `MPI_IN_PLACE`, and MPICH
/// refuses two buffers at one address. So empty buffers point here, and are never touched.
static NOTHING: [u8; 2] = [0; 2];

fn source(buffer: &[u8]) -> *const c_void {
    if buffer.is_empty() { &raw const NOTHING[0] } else { buffer.as_ptr() }.cast()
}

fn target(buffer: &mut [u8]) -> *mut c_void {
    if buffer.is_empty() { (&raw const NOTHING[1]).cast_mut() } else { buffer.as_mut_ptr() }.cast()
}

impl Link {
    pub fn barrier(&self) -> Result<()> {
        let _permit = self.permit()?;
        // SAFETY: the permit allows the call.
        unsafe { call!(MPI_Barrier(self.raw())) }
    }

    pub fn broadcast(&self, item: &Item, values: &mut [u8], root: usize) -> Result<()> {
        let (permit, count) = (self.permit()?, mpi_count(item.count(values))?);
        let datatype = datatype(&permit, item.form)?;
        // SAFETY: the permit allows the call, and the buffer holds `count` items.
        unsafe { call!(MPI_Bcast(target(values), count, datatype, root as c_int, self.raw())) }
    }

    /// In place if there is no `send`.
    #[inline(always)]
    pub fn all_reduce(
        &self,
        item: &Item,
        send: Option<&[u8]>,
        recv: &mut [u8],
        operation: Operation,
    ) -> Result<()> {
        assert!(send.is_none_or(|send| send.len() == recv.len()));
        let (permit, count) = (self.permit()?, mpi_count(item.count(recv))?);
        let by = self.ops.handles(&permit, item, operation)?;
        let (send, recv) = (send.map_or(IN_PLACE, source), target(recv));
        // SAFETY: the permit allows the call, and each buffer holds `count` items.
        unsafe { call!(MPI_Allreduce(send, recv, count, by.datatype, by.op, self.raw())) }
    }

    pub fn all_gather(&self, item: &Item, send: &[u8], recv: &mut [u8]) -> Result<()> {
        assert_eq!(send.len() * self.size, recv.len());
        let (permit, count) = (self.permit()?, mpi_count(item.count(send))?);
        let (datatype, send, recv) = (datatype(&permit, item.form)?, source(send), target(recv));
        // SAFETY: the permit allows the call, and `recv` holds `count` items for each rank.
        unsafe { call!(MPI_Allgather(send, count, datatype, recv, count, datatype, self.raw())) }
    }

    /// Gathers to `root`, or to every rank if there is none.
    pub fn gather_uneven(
        &self,
        item: &Item,
        send: &[u8],
        recv: &mut [u8],
        blocks: &Blocks,
        root: Option<usize>,
    ) -> Result<()> {
        assert!(root.is_some_and(|root| root != self.rank) || self.fit(blocks, item, recv));
        let (permit, count) = (self.permit()?, mpi_count(item.count(send))?);
        let (of, send, recv) = (datatype(&permit, item.form)?, source(send), target(recv));
        let (counts, starts, comm) = (blocks.counts.as_ptr(), blocks.starts.as_ptr(), self.raw());
        // SAFETY: the permit allows the call, `send` holds `count` items, and the blocks fit
        // `recv` on the ranks where MPI looks at them.
        unsafe {
            match root.map(|root| root as c_int) {
                Some(root) => {
                    call!(MPI_Gatherv(send, count, of, recv, counts, starts, of, root, comm))
                }
                None => call!(MPI_Allgatherv(send, count, of, recv, counts, starts, of, comm)),
            }
        }
    }

    pub fn all_to_all(&self, item: &Item, send: &[u8], recv: &mut [u8]) -> Result<()> {
        assert_eq!(send.len(), recv.len());
        let (permit, count) = (self.permit()?, mpi_count(item.count(send) / self.size)?);
        let (datatype, send, recv) = (datatype(&permit, item.form)?, source(send), target(recv));
        // SAFETY: the permit allows the call, and each buffer holds `count` items for each rank.
        unsafe { call!(MPI_Alltoall(send, count, datatype, recv, count, datatype, self.raw())) }
    }

    pub fn all_to_all_uneven(
        &self,
        item: &Item,
        send: &[u8],
        sent: &Blocks,
        recv: &mut [u8],
        received: &Blocks,
    ) -> Result<()> {
        assert!(self.fit(sent, item, send) && self.fit(received, item, recv));
        let permit = self.permit()?;
        let datatype = datatype(&permit, item.form)?;
        // SAFETY: the permit allows the call, and the blocks fit their buffers.
        unsafe {
            call!(MPI_Alltoallv(
                source(send),
                sent.counts.as_ptr(),
                sent.starts.as_ptr(),
                datatype,
                target(recv),
                received.counts.as_ptr(),
                received.starts.as_ptr(),
                datatype,
                self.raw(),
            ))
        }
    }

    /// Whether there is a block for each rank, inside `buffer`.
    fn fit(&self, Blocks { counts, starts }: &Blocks, item: &Item, buffer: &[u8]) -> bool {
        let len = item.count(buffer);
        let inside = |(&count, &start): (&i32, &i32)| {
            count >= 0 && start >= 0 && count as usize + start as usize <= len
        };
        [counts.len(), starts.len()] == [self.size; 2] && counts.iter().zip(starts).all(inside)
    }
}
