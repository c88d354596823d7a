//! Contexts of some of a context's ranks.

use std::sync::Arc;

use biloba_core::Result;
use biloba_core::parallel::lock;

use super::{Context, Shared};
use crate::comm::Communicator;

/// MPI may have room for only a few thousand communicators.
const MOST_KEPT: usize = 16;

/// The members of each, and its communicator if this rank is one. All ranks have the same list.
pub(super) type Kept = Vec<(Vec<usize>, Option<Communicator>)>;

impl Context {
    /// This rank as a context of its own, with the same threads and device. Not collective.
    pub(crate) fn alone(&self) -> Self {
        self.over(Communicator::solo())
    }

    /// That of these ranks, if this is one of them. The device must be the host. Collective.
    pub(crate) fn among(&self, members: &[usize]) -> Result<Option<Self>> {
        let (comm, mut kept) = (self.comm(), lock(&self.0.subcontexts));
        comm.settle()?;
        if !kept.iter().any(|(known, _)| known == members) {
            if kept.len() == MOST_KEPT {
                kept.remove(0).1.map_or(Ok(()), Communicator::close)?;
            }
            let own = members.contains(&comm.rank()).then(|| comm.subset(members));
            kept.push((members.to_vec(), own.transpose()?));
        }
        let found = kept.iter().find(|(known, _)| known == members);
        Ok(found.and_then(|(_, comm)| comm.clone()).map(|comm| self.over(comm)))
    }

    fn over(&self, comm: Communicator) -> Self {
        Self(Arc::new(Shared { comm, subcontexts: Arc::default(), ..Shared::clone(&self.0) }))
    }
}
