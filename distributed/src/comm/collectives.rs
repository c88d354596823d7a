//! The collectives that move values unchanged.

use biloba_core::{Result, ensure, error};
use bytemuck::cast_slice;

use super::mpi::receive_into;
use super::wire::{Item, mpi_count};
use super::{Communicator, MpiType};

impl Communicator {
    /// Returns once every rank has called it. Collective.
    pub fn barrier(&self) -> Result<()> {
        return_if_linked!(self, |link| link.barrier());
        Ok(())
    }

    /// Copies the `values` of rank `root` into those of the others. Collective.
    pub fn broadcast<T: MpiType>(&self, values: &mut [T], root: usize) -> Result<()> {
        receive_into(values, |values| self.broadcast_bytes(&T::WIRE.item, values, root))
    }

    /// Returns the `values` of rank `root`, whose length only it knows. Collective.
    pub fn broadcast_vec<T: MpiType>(&self, mut values: Vec<T>, root: usize) -> Result<Vec<T>> {
        let mut len = [values.len()];
        self.broadcast(&mut len, root)?;
        mpi_count(len[0])?;
        values.resize(len[0], T::zeroed());
        self.broadcast(&mut values, root)?;
        Ok(values)
    }

    /// Joins the equally long `send` of all ranks, in rank order, in every `recv`. Collective.
    pub fn all_gather<T: MpiType>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        receive_into(recv, |recv| self.all_gather_bytes(&T::WIRE.item, cast_slice(send), recv))
    }

    /// As [`all_gather`](Self::all_gather), where rank `r` sends `counts[r]` values. Collective.
    ///
    /// A count that does not fit its buffer is an error on every rank.
    pub fn all_gather_uneven<T: MpiType>(
        &self,
        send: &[T],
        recv: &mut [T],
        counts: &[usize],
    ) -> Result<()> {
        let send = cast_slice(send);
        receive_into(recv, |recv| self.gather_uneven_bytes(&T::WIRE.item, send, recv, counts, None))
    }

    /// As [`all_gather_uneven`](Self::all_gather_uneven), to rank `root` only. The other ranks'
    /// `recv` and `counts` are ignored, and may be empty. Collective.
    pub fn gather_uneven<T: MpiType>(
        &self,
        send: &[T],
        recv: &mut [T],
        counts: &[usize],
        root: usize,
    ) -> Result<()> {
        let (send, root) = (cast_slice(send), Some(root));
        receive_into(recv, |recv| self.gather_uneven_bytes(&T::WIRE.item, send, recv, counts, root))
    }

    /// Cuts `send` into one equal block for each rank, and joins the blocks meant for this rank,
    /// in rank order, in `recv`. Collective.
    pub fn all_to_all<T: MpiType>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        receive_into(recv, |recv| self.all_to_all_bytes(&T::WIRE.item, cast_slice(send), recv))
    }

    /// As [`all_to_all`](Self::all_to_all), sending `send_counts[r]` values to rank `r` and
    /// receiving `recv_counts[r]` from it. Collective.
    ///
    /// A count that does not fit its buffer is an error on every rank.
    pub fn all_to_all_uneven<T: MpiType>(
        &self,
        send: &[T],
        send_counts: &[usize],
        recv: &mut [T],
        recv_counts: &[usize],
    ) -> Result<()> {
        let send = cast_slice(send);
        receive_into(recv, |recv| {
            self.all_to_all_uneven_bytes(&T::WIRE.item, send, send_counts, recv, recv_counts)
        })
    }

    fn broadcast_bytes(&self, item: &Item, values: &mut [u8], root: usize) -> Result<()> {
        self.check_rank("root", root)?;
        return_if_linked!(self, |link| link.broadcast(item, values, root));
        Ok(())
    }

    fn all_gather_bytes(&self, item: &Item, send: &[u8], recv: &mut [u8]) -> Result<()> {
        item.expect("receive", recv, item.count(send).saturating_mul(self.size()))?;
        return_if_linked!(self, |link| link.all_gather(item, send, recv));
        recv.copy_from_slice(send);
        Ok(())
    }

    /// Gathers to `root`, or to every rank if there is none.
    fn gather_uneven_bytes(
        &self,
        item: &Item,
        send: &[u8],
        recv: &mut [u8],
        counts: &[usize],
        root: Option<usize>,
    ) -> Result<()> {
        let check = || {
            root.map_or(Ok(()), |root| self.check_rank("root", root))?;
            mpi_count(item.count(send))?;
            if root.is_some_and(|root| root != self.rank()) {
                return Ok(Blocks::default());
            }
            let blocks = self.blocks(item, "receive", recv, counts)?;
            item.expect("send", send, counts[self.rank()])?;
            Ok(blocks)
        };
        let blocks = self.agree(check())?;
        return_if_linked!(self, |link| link.gather_uneven(item, send, recv, &blocks, root));
        recv.copy_from_slice(send);
        Ok(())
    }

    fn all_to_all_bytes(&self, item: &Item, send: &[u8], recv: &mut [u8]) -> Result<()> {
        let (count, size) = (item.count(send), self.size());
        ensure!(count % size == 0, InvalidInput, "{count} values do not divide among {size} ranks");
        item.expect("receive", recv, count)?;
        return_if_linked!(self, |link| link.all_to_all(item, send, recv));
        recv.copy_from_slice(send);
        Ok(())
    }

    fn all_to_all_uneven_bytes(
        &self,
        item: &Item,
        send: &[u8],
        send_counts: &[usize],
        recv: &mut [u8],
        recv_counts: &[usize],
    ) -> Result<()> {
        let check = || {
            let sent = self.blocks(item, "send", send, send_counts)?;
            let received = self.blocks(item, "receive", recv, recv_counts)?;
            let (out, back) = (send_counts[self.rank()], recv_counts[self.rank()]);
            ensure!(
                out == back,
                InvalidInput,
                "a rank sends itself {out} values, but takes {back}"
            );
            Ok((sent, received))
        };
        let (sent, received) = self.agree(check())?;
        return_if_linked!(self, |link| link.all_to_all_uneven(item, send, &sent, recv, &received));
        recv.copy_from_slice(send);
        Ok(())
    }

    pub(super) fn check_rank(&self, role: &str, rank: usize) -> Result<()> {
        let size = self.size();
        ensure!(rank < size, InvalidInput, "{role} {rank} is not one of the {size} ranks");
        Ok(())
    }

    /// Cuts all of `buffer` into consecutive blocks, one for each rank.
    fn blocks(&self, item: &Item, name: &str, buffer: &[u8], counts: &[usize]) -> Result<Blocks> {
        let (given, size) = (counts.len(), self.size());
        ensure!(given == size, InvalidInput, "{given} {name} counts for {size} ranks");
        let total = counts.iter().try_fold(0_usize, |total, &count| total.checked_add(count));
        let total = total.ok_or_else(|| error!(InvalidInput, "the {name} counts overflow"))?;
        item.expect(name, buffer, total)?;
        mpi_count(total)?;
        let counts: Vec<_> = counts.iter().map(|&count| count as i32).collect();
        let starts = counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count)));
        Ok(Blocks { starts: starts.collect(), counts })
    }
}

/// Where each rank's items lie in a buffer.
#[derive(Default)]
pub(super) struct Blocks {
    pub counts: Vec<i32>,
    pub starts: Vec<i32>,
}
