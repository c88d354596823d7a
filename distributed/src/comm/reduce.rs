//! The collectives that combine values.

use biloba_core::Result;
use bytemuck::cast_slice;

use super::mpi::receive_into;
use super::op::{Operation, resolve};
use super::wire::Item;
use super::{Communicator, MpiType, Reduction};

impl Communicator {
    /// Combines the `send` of all ranks element by element, into every `recv`. Collective.
    pub fn all_reduce<T: MpiType>(
        &self,
        send: &[T],
        recv: &mut [T],
        op: impl Reduction<T>,
    ) -> Result<()> {
        let send = Some(cast_slice(send));
        receive_into(recv, |recv| self.all_reduce_bytes(&T::WIRE.item, send, recv, op.operation()))
    }

    /// As [`all_reduce`](Self::all_reduce), with the result replacing the input. Collective.
    pub fn all_reduce_in_place<T: MpiType>(
        &self,
        values: &mut [T],
        op: impl Reduction<T>,
    ) -> Result<()> {
        receive_into(values, |io| self.all_reduce_bytes(&T::WIRE.item, None, io, op.operation()))
    }

    // Inlined, so that the choice of datatype and operation is made at compile time.
    #[inline(always)]
    fn all_reduce_bytes(
        &self,
        item: &Item,
        send: Option<&[u8]>,
        recv: &mut [u8],
        op: Operation,
    ) -> Result<()> {
        if let Some(send) = send.filter(|send| send.len() != recv.len()) {
            item.expect("receive", recv, item.count(send))?;
        }
        return_if_linked!(self, |link| link.all_reduce(item, send, recv, op));
        if let Operation::BuiltIn(op) = op {
            resolve(item, op)?;
        }
        if let Some(send) = send {
            recv.copy_from_slice(send);
        }
        Ok(())
    }
}
