//! The threads that share a pass or a product.
//!
//! Set-up work runs on rayon. A solve cannot: entering a rayon pool from outside allocates and
//! sleeps, and stolen work lands on a core that has none of its data. Here part `i` runs on thread
//! `i`, the caller takes part 0, and threads spin briefly between passes. The caller also takes any part
//! that has not begun by the time that its own is done, since a sleeping core can be slow to wake.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::process::PerProcess;
use crate::parallel::lock;
use crate::{C64, MAX_STEPS};

/// One part's share of a job's sums.
pub(super) type Sums = [C64; MAX_STEPS];

type Job<'a> = &'a (dyn Fn(usize, &mut Sums) + Sync);

/// Long enough to bridge a reduction between two passes, and short enough to be a good guest.
const AWAKE: Duration = Duration::from_micros(500);

pub(crate) struct Team {
    helpers: PerProcess<Helpers>,
    size: usize,
}

/// The threads of all parts but the first, or none if they could not be started.
#[derive(Default)]
struct Helpers(Mutex<Vec<Helper>>);

struct Helper {
    mailbox: Arc<Mailbox>,
    thread: JoinHandle<()>,
}

#[repr(align(128))]
struct Mailbox {
    /// Whether it has work that is not done, and whether no thread has taken that yet.
    busy: AtomicBool,
    open: AtomicBool,
    work: Mutex<Work>,
}

struct Work {
    /// `None` tells the helper to end.
    job: Option<Job<'static>>,
    sums: Sums,
    outcome: thread::Result<()>,
}

impl Helpers {
    fn start(size: usize) -> std::io::Result<Self> {
        let helpers = Self::default();
        for part in 1..size {
            let work = Work { job: None, sums: [C64::ZERO; MAX_STEPS], outcome: Ok(()) };
            let mailbox =
                Arc::new(Mailbox { busy: false.into(), open: false.into(), work: work.into() });
            let theirs = mailbox.clone();
            let thread = thread::Builder::new()
                .name(format!("biloba-{part}"))
                .spawn(move || theirs.serve(part))?;
            lock(&helpers.0).push(Helper { mailbox, thread });
        }
        Ok(helpers)
    }

    /// `None` if there are none, or they are busy.
    fn claim(&self) -> Option<MutexGuard<'_, Vec<Helper>>> {
        let helpers = match self.0.try_lock() {
            Ok(helpers) => helpers,
            Err(TryLockError::Poisoned(after_panic)) => after_panic.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        (!helpers.is_empty()).then_some(helpers)
    }
}

impl Team {
    pub(super) fn new(size: usize) -> Self {
        Self { helpers: PerProcess::new(), size }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Runs `job` on each of `parts`, from zero sums, and hands the sums to `merge` in order. If the
    /// team is busy, the caller does all parts itself.
    pub(super) fn run(&self, parts: usize, job: Job<'_>, mut merge: impl FnMut(&Sums)) {
        // A job may be the application's own, and call back here. It must not wait for itself.
        let claim = || self.helpers.get(|| Helpers::start(self.size).unwrap_or_default()).claim();
        let Some(helpers) = (parts > 1 && self.size <= super::thread_limit()).then(claim).flatten()
        else {
            return (0..parts.max(1)).for_each(|part| {
                let mut sums = [C64::ZERO; MAX_STEPS];
                job(part, &mut sums);
                merge(&sums);
            });
        };
        let _shared = crate::events::Parallel::begin(parts);
        let (helpers, mut sums) = (&helpers[..parts - 1], [C64::ZERO; MAX_STEPS]);
        // SAFETY: only the lifetime changes. A helper uses the job while it is busy, and nothing
        // below can return or unwind before every helper is idle again.
        let shared = unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) };
        helpers.iter().for_each(|helper| helper.assign(Some(shared)));
        let mut outcome = catch_unwind(AssertUnwindSafe(|| job(0, &mut sums)));
        (1..).zip(helpers).for_each(|(part, helper)| _ = helper.mailbox.try_work(part));
        for helper in helpers {
            spin_until(|| !helper.mailbox.busy.load(Ordering::Acquire));
        }
        merge(&sums);
        for helper in helpers {
            let mut work = lock(&helper.mailbox.work);
            outcome = outcome.and(std::mem::replace(&mut work.outcome, Ok(())));
            merge(&work.sums);
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// Runs `job` on each piece of `bytes`, where piece `i` lies between `cuts[i]` and the next.
    pub(crate) fn run_on_pieces(
        &self,
        bytes: &mut [u8],
        cuts: &[usize],
        job: &(dyn Fn(usize, &mut [u8]) + Sync),
    ) {
        assert!(cuts.is_sorted() && cuts.len() > 1 && cuts.last() == Some(&bytes.len()));
        let start = AtomicPtr::new(bytes.as_mut_ptr());
        let on_piece = |part: usize, _: &mut Sums| {
            // SAFETY: the cuts ascend within `bytes`, which is borrowed for the whole call, and
            // each part runs once.
            let piece = unsafe {
                let first = start.load(Ordering::Relaxed).add(cuts[part]);
                std::slice::from_raw_parts_mut(first, cuts[part + 1] - cuts[part])
            };
            job(part, piece);
        };
        self.run(cuts.len() - 1, &on_piece, |_| {});
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        for helper in lock(&self.0).drain(..) {
            helper.assign(None);
            helper.thread.join().expect("helpers catch their jobs' panics");
        }
    }
}

impl Helper {
    fn assign(&self, job: Option<Job<'static>>) {
        lock(&self.mailbox.work).job = job;
        self.mailbox.busy.store(true, Ordering::Relaxed);
        self.mailbox.open.store(true, Ordering::Release);
        self.thread.thread().unpark();
    }
}

impl Mailbox {
    fn serve(&self, part: usize) {
        while self.try_work(part) {
            wait_until(|| self.open.load(Ordering::Relaxed), thread::park);
        }
    }

    /// Does the work, unless another thread has taken it. Returns whether more may come.
    fn try_work(&self, part: usize) -> bool {
        if !(self.open.load(Ordering::Relaxed) && self.open.swap(false, Ordering::Acquire)) {
            return true;
        }
        let mut work = lock(&self.work);
        let Some(job) = work.job.take() else { return false };
        work.sums.fill(C64::ZERO);
        work.outcome = catch_unwind(AssertUnwindSafe(|| job(part, &mut work.sums)));
        drop(work);
        self.busy.store(false, Ordering::Release);
        true
    }
}

/// Waits for another thread that is at work.
pub(crate) fn spin_until(ready: impl Fn() -> bool) {
    if !ready() {
        wait_until(ready, thread::yield_now);
    }
}

/// Spins, yielding now and then in case cores are oversubscribed, and in the end calls `rest`.
fn wait_until(ready: impl Fn() -> bool, rest: fn()) {
    let start = Instant::now();
    loop {
        for _ in 0..64 {
            if ready() {
                return;
            }
            std::hint::spin_loop();
        }
        if start.elapsed() < AWAKE { thread::yield_now() } else { rest() }
    }
}
