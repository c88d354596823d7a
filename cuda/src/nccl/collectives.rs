//! The calls that move values between GPUs.

use biloba_core::Result;

use super::communicator::Nccl;
use super::interface::UINT8;
use super::op::NcclOp;
use crate::{Address, Stream};

/// A collective, for [`Nccl::run`].
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "these are NCCL's names")]
pub enum NcclCall<'a> {
    Broadcast { root: usize },
    AllGather,
    AllReduce(&'a NcclOp<'a>),
    Reduce { op: &'a NcclOp<'a>, root: usize },
    ReduceScatter(&'a NcclOp<'a>),
}

impl Nccl {
    /// Queues a collective on the compute stream. `bytes` is the size of one rank's share.
    ///
    /// # Safety
    /// The addresses are of this GPU's [`Allocation`](crate::Allocation)s, of the sizes that the
    /// call needs, and are apart or placed as NCCL defines for working in place.
    pub unsafe fn run(
        &self,
        call: NcclCall<'_>,
        send: Address,
        recv: Address,
        bytes: usize,
    ) -> Result<()> {
        self.call(|nccl, comm| {
            let stream = self.queue.expose(Stream::Compute)?;
            let parts = |op: &NcclOp| (bytes / op.reduction.bytes, op.reduction.datatype, op.code);
            // SAFETY: the caller's promise.
            nccl.check(unsafe {
                match call {
                    NcclCall::Broadcast { root } => {
                        (nccl.ncclBroadcast)(send, recv, bytes, UINT8, root as _, comm, stream)
                    }
                    NcclCall::AllGather => {
                        (nccl.ncclAllGather)(send, recv, bytes, UINT8, comm, stream)
                    }
                    NcclCall::AllReduce(op) => {
                        let (count, datatype, op) = parts(op);
                        (nccl.ncclAllReduce)(send, recv, count, datatype, op, comm, stream)
                    }
                    NcclCall::Reduce { op, root } => {
                        let (count, datatype, op) = parts(op);
                        (nccl.ncclReduce)(send, recv, count, datatype, op, root as _, comm, stream)
                    }
                    NcclCall::ReduceScatter(op) => {
                        let (count, datatype, op) = parts(op);
                        (nccl.ncclReduceScatter)(send, recv, count, datatype, op, comm, stream)
                    }
                }
            })
        })
    }

    /// Queues messages as one group. Each is a rank, an address and a number of bytes.
    ///
    /// # Safety
    /// The ranges are inside this GPU's [`Allocation`](crate::Allocation)s.
    pub unsafe fn exchange(
        &self,
        stream: Stream,
        mut sends: impl Iterator<Item = (usize, Address, usize)>,
        mut receives: impl Iterator<Item = (usize, Address, usize)>,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the group is ended whatever happens in it.
        self.call(|nccl, comm| unsafe {
            let stream = self.queue.expose(stream)?;
            nccl.check((nccl.ncclGroupStart)())?;
            let sent = sends.try_for_each(|(rank, start, bytes)| {
                nccl.check((nccl.ncclSend)(start, bytes, UINT8, rank as _, comm, stream))
            });
            let received = receives.try_for_each(|(rank, start, bytes)| {
                nccl.check((nccl.ncclRecv)(start, bytes, UINT8, rank as _, comm, stream))
            });
            sent.and(received).and(nccl.check((nccl.ncclGroupEnd)()))
        })
    }
}
