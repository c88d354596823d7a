//! The harness notices what it is there to notice.

use biloba::comm::testing::{check, launch, on_ranks};
use biloba::comm::{Communicator, OpManager};
use proptest::prelude::*;

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature `mpi`")]
fn a_bug_on_one_rank_shrinks_to_the_smallest_case() {
    let planted = || {
        let comm = Communicator::world().unwrap();
        check(&comm, 64, prop::collection::vec(0..1000_u32, 0..50), |values| {
            comm.barrier()?;
            prop_assume!(comm.rank() == 1 || values.len() != 7);
            prop_assert!(comm.rank() == 0 || values.iter().all(|&value| value < 700));
            Ok(())
        });
    };
    let Some(job) = launch(2, planted) else { return };
    assert!(!job.status.success() && !job.timed_out, "{job:?}");
    let output: String = job.output.split_whitespace().collect();
    assert!(output.contains("rank1:") && output.contains("input:[700,]"), "{}", job.output);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature `mpi`")]
fn a_sum_that_loses_its_tail_shrinks_to_one_value_past_a_block() {
    let planted = || {
        let comm = Communicator::world().unwrap();
        let whole_blocks_only = |earlier: &[u32], later: &mut [u32]| {
            let len = if later.len() > 8 { later.len() / 8 * 8 } else { later.len() };
            later[..len].iter_mut().zip(earlier).for_each(|(b, a)| *b += a);
        };
        let sum = OpManager::custom(whole_blocks_only, true);
        check(&comm, 64, prop::collection::vec(1..1000_u32, 0..16), |values| {
            let sums = comm.start_scan(values.clone(), &sum)?.wait()?;
            prop_assert!(
                sums.iter().zip(values).all(|(&sum, x)| sum == x * (comm.rank() as u32 + 1))
            );
            Ok(())
        });
    };
    let Some(job) = launch(2, planted) else { return };
    let output: String = job.output.split_whitespace().collect();
    assert!(output.contains(&format!("input:[{}]", "1,".repeat(9))), "{}", job.output);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature `mpi`")]
#[should_panic = "1 of 2 ranks completed"]
fn a_rank_that_leaves_early_fails_the_test() {
    on_ranks(&[2], |comm| {
        if comm.rank() == 1 {
            std::process::exit(0);
        }
    });
}
