//! Device memory that has been dropped, and is kept for the next request of its size.
//!
//! `cuMemFree` waits for the whole GPU. CUDA's own pools would spare that, but a CUDA-aware MPI
//! cannot share their memory between processes by `cuIpcGetMemHandle`.

use std::collections::VecDeque;

use crate::Address;

#[derive(Default)]
pub(crate) struct Pool {
    /// The address and the size of each, oldest first.
    idle: VecDeque<(Address, usize)>,
    idle_bytes: usize,
    /// The bytes that have owners.
    pub in_use: usize,
}

impl Pool {
    pub fn take(&mut self, bytes: usize) -> Option<Address> {
        let found = self.idle.iter().rposition(|&(_, size)| size == bytes)?;
        self.idle_bytes -= bytes;
        self.idle.remove(found).map(|(address, _)| address)
    }

    pub fn give(&mut self, address: Address, bytes: usize) {
        self.idle.push_back((address, bytes));
        (self.idle_bytes, self.in_use) = (self.idle_bytes + bytes, self.in_use - bytes);
    }

    /// Yields the oldest, until no more than `bytes` lie idle.
    pub fn shrink_to(&mut self, bytes: usize) -> impl Iterator<Item = Address> {
        std::iter::from_fn(move || {
            let (address, size) = (self.idle_bytes > bytes).then(|| self.idle.pop_front())??;
            self.idle_bytes -= size;
            Some(address)
        })
    }
}
