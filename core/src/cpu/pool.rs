//! The threads of a process. All that ask for the same number share them, and they start at the
//! first work that is worth dividing.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::process::PerProcess;
use super::team::Team;
use crate::parallel::lock;

/// Cores that the threads may run on besides those of their process, and what moves a thread there.
pub type Placement<'a> = (&'a [usize], fn(&[usize]));

/// Some threads. They last as long as the process, and sleep while they have no work.
pub struct Pool {
    cores: Vec<usize>,
    place: fn(&[usize]),
    /// For passes and products.
    pub(crate) team: Team,
    /// For set-up. If they cannot be started, the caller does their work.
    workers: PerProcess<Option<ThreadPool>>,
}

thread_local! {
    static CURRENT: Cell<Option<&'static Pool>> = const { Cell::new(None) };
}

static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

/// From now on, no work in this process takes more `threads`. New contexts get at most that many by default,
/// and one that has more works on a single thread. `None` lifts the limit.
pub fn limit_threads(threads: Option<usize>) {
    LIMIT.store(threads.map_or(usize::MAX, |it| it.max(1)), Relaxed);
}

/// What [`limit_threads`] has set, or `usize::MAX`.
pub fn thread_limit() -> usize {
    LIMIT.load(Relaxed)
}

impl Pool {
    /// The process's pool of this many `threads`.
    pub fn of(threads: usize) -> &'static Self {
        Self::placed(threads, (&[], |_| ()))
    }

    /// The same, with its set-up work on other cores.
    pub fn placed(threads: usize, (cores, place): Placement<'_>) -> &'static Self {
        static ALL: Mutex<Vec<&'static Pool>> = Mutex::new(Vec::new());
        let mut all = lock(&ALL);
        let known = all.iter().find(|pool| pool.threads() == threads && pool.cores == cores);
        known.copied().unwrap_or_else(|| {
            let (team, workers) = (Team::new(threads), PerProcess::new());
            all.push(Box::leak(Box::new(Self { cores: cores.to_vec(), place, team, workers })));
            all[all.len() - 1]
        })
    }

    /// The one that this thread's forks go to.
    pub(crate) fn current() -> Option<&'static Self> {
        CURRENT.get()
    }

    /// How many threads work at once.
    pub fn threads(&self) -> usize {
        self.team.size()
    }

    /// Runs `work` on this thread, and its [forks](crate::parallel) on the pool.
    pub fn install<R>(&'static self, work: impl FnOnce() -> R) -> R {
        struct Restore(Option<&'static Pool>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let _outer = Restore(CURRENT.replace(Some(self)));
        work()
    }

    /// Runs all of `work` on the pool. That suits work with many forks, since each one from outside
    /// puts the caller to sleep.
    pub fn enter<R: Send>(&'static self, work: impl FnOnce() -> R + Send) -> R {
        let (mut work, mut result) = (Some(work), None);
        let mut run = || result = work.take().map(|work| self.install(work));
        if !self.try_enter(&mut run) {
            run();
        }
        result.expect("the work has run")
    }

    /// Runs `work` on each of at most so many `threads` of the current pool, with no allocation. They
    /// may run one after another.
    pub(crate) fn share(threads: usize, work: &(dyn Fn() + Sync)) {
        match Self::current().filter(|_| threads > 1) {
            Some(pool) => pool.team.run(threads.min(pool.threads()), &|_, _| work(), |_| {}),
            None => work(),
        }
    }

    /// Runs `work` on one of the threads, and waits without doing anything else. Returns `false`
    /// if there are no threads to run it.
    #[inline(never)]
    pub(crate) fn try_enter(&'static self, work: &mut (dyn FnMut() + Send)) -> bool {
        if self.threads() == 1 || self.threads() > thread_limit() {
            return false;
        }
        let Some(workers) = self.workers.get(|| self.start()) else { return false };
        if rayon::current_thread_index().is_none() || workers.current_thread_index().is_some() {
            workers.install(work);
            return true;
        }
        // A worker of the application's own pool would steal other tasks while it waited. Such a task
        // may need a lock that the worker holds, or make a collective call out of order.
        std::thread::scope(|scope| {
            let waiter = std::thread::Builder::new().spawn_scoped(scope, || workers.install(work));
            let joined = waiter.map(|waiter| waiter.join());
            joined.map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).is_ok()
        })
    }

    fn start(&'static self) -> Option<ThreadPool> {
        let (started, all_started) = std::sync::mpsc::channel();
        let workers = ThreadPoolBuilder::new()
            .num_threads(self.threads())
            .thread_name(|index| format!("biloba-setup-{index}"))
            .start_handler(move |_| {
                CURRENT.set(Some(self));
                (self.place)(&self.cores);
                _ = started.send(());
            })
            .build()
            .ok()?;
        // A thread that started late would allocate in the midst of a later solve.
        all_started.iter().take(self.threads()).for_each(drop);
        Some(workers)
    }
}
