//! How many threads a rank can run without taking cores from the others on its node.

use std::num::NonZero;
use std::sync::Mutex;

use biloba_core::Result;
use biloba_core::cpu::thread_limit;
use biloba_core::parallel::lock;

use crate::comm::{Communicator, ReduceOp, launcher};

/// The threads and cores of all ranks on a node.
#[derive(Clone)]
pub(super) struct Node {
    /// The ranks' total threads, capped at the node's cores but never below this rank's own
    /// threads.
    pub threads: usize,
    /// The union of the ranks' affinity masks.
    pub cores: Vec<usize>,
}

impl Node {
    /// Surveys the node, and also returns this rank's thread count: `asked`, or else its share of
    /// the cores, up to what the environment allows. Collective over the ranks of one node.
    pub fn survey(node: &Communicator, asked: Option<usize>) -> Result<(usize, Self)> {
        let allowed = allowed_cores();
        let mut users: Vec<u32> = allowed.iter().map(|&allowed| allowed.into()).collect();
        node.all_reduce_in_place(&mut users, ReduceOp::Sum)?;
        let launched = launcher().ranks_on_node();
        let ranks = Ranks { seen: node.size(), all: launched.unwrap_or(0).max(node.size()) };
        let share = || divide(&allowed, &users, parallelism_on(&allowed), ranks);
        let own = asked.unwrap_or_else(|| share().min(most_by_environment()).min(thread_limit()));
        let cores: Vec<_> = (0..users.len()).filter(|&core| users[core] > 0).collect();
        let mut all = [own.min(cores.len())];
        node.all_reduce_in_place(&mut all, ReduceOp::Sum)?;
        Ok((own, Self { threads: all[0].min(cores.len()).max(own), cores }))
    }
}

/// Lets this thread run on any of `cores`.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn allow(cores: &[usize]) {
    #[cfg(target_os = "linux")]
    {
        let mut mask = rustix::thread::CpuSet::new();
        cores.iter().for_each(|&core| mask.set(core));
        // Where a batch system forbids it, the thread stays on its rank's cores, and is only slower.
        _ = rustix::thread::sched_setaffinity(None, &mask);
    }
}

/// Counts of the ranks on a node: those in the communicator, and all that were launched.
#[derive(Clone, Copy)]
struct Ranks {
    seen: usize,
    all: usize,
}

/// Each core is split evenly among the ranks that may use it. Ranks outside the communicator are
/// taken to use the same cores, and a CPU quota to be shared by all.
fn divide(allowed: &[bool], users: &[u32], parallelism: usize, ranks: Ranks) -> usize {
    let mine = || allowed.iter().zip(users).filter(|(allowed, _)| **allowed);
    let fraction: f64 = mine().map(|(_, &users)| 1.0 / f64::from(users)).sum();
    let cores = (fraction * ranks.seen as f64 / ranks.all as f64 + 1e-6) as usize;
    let quota = if parallelism < mine().count() { parallelism / ranks.all } else { parallelism };
    cores.min(quota).max(1)
}

/// OpenMP's variable may list the threads of nested levels, from the outermost.
fn most_by_environment() -> usize {
    let count = |name| std::env::var(name).ok()?.split(',').next()?.trim().parse().ok();
    let counts = ["RAYON_NUM_THREADS", "OMP_NUM_THREADS"].into_iter().filter_map(count);
    counts.map(NonZero::get).next().unwrap_or(usize::MAX)
}

/// The answer is kept while the `allowed` cores stay, since reading the quota from the control
/// group's files takes longer than a small solve.
fn parallelism_on(allowed: &[bool]) -> usize {
    static KNOWN: Mutex<(Vec<bool>, usize)> = Mutex::new((Vec::new(), 1));
    let mut known = lock(&KNOWN);
    if known.0 != allowed {
        *known = (allowed.to_vec(), parallelism());
    }
    known.1
}

fn parallelism() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// One flag for each core that a node might have.
fn allowed_cores() -> Vec<bool> {
    const MAX_CORES: usize = 1024;
    #[cfg(target_os = "linux")]
    if let Ok(mask) = rustix::thread::sched_getaffinity(None) {
        return (0..MAX_CORES).map(|core| mask.is_set(core)).collect();
    }
    let cores = parallelism();
    (0..MAX_CORES).map(|core| core < cores).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_share_cores_without_oversubscribing() {
        let all = |ranks| Ranks { seen: ranks, all: ranks };
        assert_eq!(divide(&[true; 12], &[1; 12], 12, all(1)), 12);
        assert_eq!(divide(&[true; 12], &[3; 12], 12, all(3)), 4);
        assert_eq!(divide(&[true; 2], &[4; 2], 2, all(4)), 1);
        assert_eq!(divide(&[true, true, false, false], &[1; 4], 2, all(2)), 2, "bound ranks");
        assert_eq!(divide(&[true; 12], &[2; 12], 4, all(2)), 2, "a quota of 4");
        assert_eq!(divide(&[true; 12], &[2; 12], 12, Ranks { seen: 2, all: 4 }), 3);
    }
}
