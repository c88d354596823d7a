//! Agreements that ride on the next call, so that work of many small steps needs few collectives.
//!
//! Within [`deferring`](Communicator::deferring), a rank whose step has succeeded just goes on. One whose
//! step has failed at once joins a [sparse exchange](super::sparse). The others come to that same exchange
//! before they next wait for anyone: their next call either is one, or is preceded by an empty one.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use biloba_core::parallel::lock;
use biloba_core::{Error, Result};

use super::sparse::Summary;
use super::{Communicator, checked};

#[derive(Default)]
pub(super) struct Deferral {
    is_open: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Whether a step has been passed that may have failed on another rank.
    is_pending: bool,
    /// Ranks learn of it at different steps, so all later calls fail too, until the work has unwound.
    failure: Option<Error>,
}

impl Deferral {
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Relaxed)
    }
}

impl Communicator {
    /// Runs `work`, in which all ranks make the same calls, and gives all ranks the error of any. Collective.
    pub(crate) fn deferring<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        if self.size() == 1
            || checked::is_on()
            || self.deferral.is_open.swap(true, Ordering::Relaxed)
        {
            return self.agree(work());
        }
        let outcome = self.agree(work());
        *lock(&self.deferral.state) = State::default();
        self.deferral.is_open.store(false, Ordering::Relaxed);
        outcome
    }

    /// As [`agree`](Self::agree), but while [`deferring`](Self::deferring), the other ranks get the error from
    /// their next call. So nothing that outlasts the work may depend on its success. Collective.
    pub(crate) fn agree_later<R>(&self, result: Result<R>) -> Result<R> {
        if !self.deferral.is_open() {
            return self.agree(result);
        }
        match &result {
            Ok(_) => lock(&self.deferral.state).is_pending = true,
            Err(error) => _ = self.vote(Summary::default(), Some((error, true)))?,
        }
        result
    }

    /// An error if a step has failed on any rank, whose agreement was deferred. Collective.
    #[inline]
    pub(crate) fn settle(&self) -> Result<()> {
        let is_due = |state: &State| state.is_pending || state.failure.is_some();
        if self.deferral.is_open() && is_due(&lock(&self.deferral.state)) {
            self.summarize(Summary::default())?;
        }
        Ok(())
    }

    /// Runs an `exchange`, which settles all that is pending. It also says whether its error is late.
    pub(super) fn settling<R>(&self, exchange: impl FnOnce() -> (Result<R>, bool)) -> Result<R> {
        if !self.deferral.is_open() {
            return exchange().0;
        }
        lock(&self.deferral.state).failure.clone().map_or(Ok(()), Err)?;
        self.deferral.is_open.store(false, Ordering::Relaxed);
        let (outcome, is_late) = exchange();
        self.deferral.is_open.store(true, Ordering::Relaxed);
        let failure = outcome.as_ref().err().filter(|_| is_late).cloned();
        *lock(&self.deferral.state) = State { is_pending: false, failure };
        outcome
    }
}

#[cfg(test)]
mod tests {
    use biloba_core::{error, events};

    use crate::comm::testing::rank_test;
    use crate::comm::{Neighbors, ReduceOp};

    rank_test!(a_deferred_error_reaches_all_ranks_whatever_comes_next, [3], |comm| {
        let (me, size) = (comm.rank(), comm.size());
        let ring = Neighbors::new(vec![((me + 1) % size, 1)], vec![((me + size - 1) % size, 1)]);
        let next: [&dyn Fn() -> biloba_core::Result<()>; 5] = [
            &|| Ok(()),
            &|| comm.agree(Ok(())),
            &|| comm.all_reduce_in_place(&mut [1.0; 9], ReduceOp::Sum),
            &|| comm.exchange_sparse(vec![vec![5u64; 9000]; size]).map(drop),
            &|| ring.swap(comm, &[1u8]).map(drop),
        ];
        for next in next {
            let work = |fails: bool| {
                comm.agree_later(if fails && me == size - 1 {
                    Err(error!(Limit, "no room"))
                } else {
                    Ok(())
                })?;
                comm.agree_later(Ok(()))?;
                // Even a rank that goes on after the error waits for no one.
                next().and(next())
            };
            assert_eq!(comm.deferring(|| work(true)), Err(error!(Limit, "no room")));
            assert_eq!(comm.deferring(|| work(false)), Ok(()));
        }

        let recorder = events::Recorder::new(true);
        let event = recorder.begin(events::Activity::SetUp, Default::default);
        comm.deferring(|| (0..9).try_for_each(|_| comm.agree_later(Ok(())))).unwrap();
        drop(event);
        assert_eq!(
            recorder.costs().unwrap()[events::Activity::SetUp as usize].collectives,
            usize::from(size > 1)
        );
    });
}
