//! What is made is freed once, MPI starts and ends politely, and no failure hangs a job.

use std::sync::Arc;
use std::{process, thread};

use biloba::comm::rsmpi::traits::{Communicator as _, CommunicatorCollectives as _};
use biloba::comm::testing::{Job, launch, on_ranks};
use biloba::comm::{self, Communicator, MpiType, OpManager, ReduceOp, rsmpi};
use biloba::{ErrorKind, f16};
use bytemuck::{Pod, Zeroable};

use crate::model::for_each_type;
use crate::spy::{ALLOCATIONS, COMMS_FREED, ITEM_BYTES, OPS_FREED, OPS_MADE};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Colour([u8; 3]);

impl MpiType for Colour {}

fn keep_later<T: MpiType>() -> OpManager<T> {
    OpManager::custom(|_, _| {}, false)
}

#[test]
fn datatypes_have_the_size_of_their_types() {
    on_ranks(&[2], |comm| {
        for_each_type!(|T| {
            comm.all_reduce_in_place(&mut [T::zeroed()], ReduceOp::Sum).unwrap();
            assert_eq!(ITEM_BYTES.take() as usize, size_of::<T>());
            comm.all_reduce_in_place(&mut [T::zeroed()], &keep_later()).unwrap();
            assert_eq!(ITEM_BYTES.take() as usize, size_of::<T>());
        });
        comm.all_reduce_in_place(&mut [Colour::zeroed()], &keep_later()).unwrap();
        assert_eq!(ITEM_BYTES.take(), 3);
    });
}

#[test]
fn operations_are_made_once_and_freed_once() {
    on_ranks(&[2], |comm| {
        let made_and_freed = || (OPS_MADE.get(), OPS_FREED.get());
        let before = ALLOCATIONS.get();
        comm.all_reduce_in_place(&mut [1.0], &OpManager::new(ReduceOp::Sum).unwrap()).unwrap();
        comm.agree(Ok(())).unwrap();
        assert_eq!((made_and_freed(), ALLOCATIONS.get()), ((0, 0), before));

        let captured = Arc::new(());
        let held = captured.clone();
        let custom = OpManager::<u8>::custom(move |_, _| _ = Arc::strong_count(&held), false);
        let other = comm.duplicate().unwrap();
        let use_both = || {
            comm.all_reduce_in_place(&mut [0], &custom).unwrap();
            other.all_reduce(&[0], &mut [0], &custom).unwrap();
            other.all_reduce_in_place(&mut [f16::ONE], ReduceOp::Sum).unwrap();
            ALLOCATIONS.get()
        };
        assert_eq!(use_both(), use_both());
        assert_eq!((made_and_freed(), Arc::strong_count(&captured)), ((2, 0), 2));
        drop(custom);
        assert_eq!((made_and_freed(), Arc::strong_count(&captured)), ((2, 1), 1));
        drop(other);
        assert_eq!(made_and_freed(), (2, 2));

        for _ in 0..100_000 {
            comm.all_reduce_in_place(&mut [], &keep_later::<u8>()).unwrap();
        }
        assert_eq!(made_and_freed(), (100_002, 100_002));

        let survivor = keep_later::<u8>();
        comm.all_reduce_in_place(&mut [0], &survivor).unwrap();
        comm::finalize().unwrap();
        drop(survivor);
        assert_eq!(made_and_freed(), (100_003, 100_003));
        assert!(comm.barrier().unwrap_err().to_string().contains("finalised"));
        assert!(Communicator::world().is_err());
    });
}

#[test]
fn communicators_are_freed_once_all_ranks_have_dropped_them() {
    on_ranks(&[2], |comm| {
        let kept = Some(comm.duplicate().unwrap()).filter(|_| comm.rank() == 1);
        comm.duplicate().unwrap().close().unwrap();
        assert_eq!(COMMS_FREED.get(), 1);

        let shared = comm.duplicate().unwrap();
        shared.clone().close().unwrap();
        shared.barrier().unwrap();
        assert_eq!(COMMS_FREED.get(), 1);

        drop((kept, shared));
        // MPICH has room for about 2,000.
        for _ in 0..10_000 {
            comm.duplicate().unwrap();
        }
        assert_eq!(COMMS_FREED.get(), 3 + 9_999);
    });
}

#[test]
fn a_call_from_inside_an_operation_is_an_error() {
    on_ranks(&[2], |comm| {
        let inner = comm.duplicate().unwrap();
        let refused = OpManager::custom(move |_, later| later[0] = inner.barrier().is_err(), false);
        let mut flag = [false];
        comm.all_reduce_in_place(&mut flag, &refused).unwrap();
        assert_eq!(flag, [true]);
    });
}

#[test]
fn the_application_keeps_its_own_mpi() {
    let guest = || {
        assert!(comm::launched());
        let universe = rsmpi::initialize().unwrap();
        let world = universe.world();
        let comm = Communicator::wrap(&world).unwrap();
        assert_eq!((comm.rank(), comm.size()), (world.rank() as usize, 2));
        let mut sum = [f16::ONE];
        comm.all_reduce_in_place(&mut sum, ReduceOp::Sum).unwrap();
        assert_eq!(sum, [f16::from_f32(2.0)]);

        let elsewhere = thread::scope(|scope| scope.spawn(|| comm.barrier()).join().unwrap());
        assert!(elsewhere.unwrap_err().to_string().contains("thread that started MPI"));

        comm::finalize().unwrap();
        world.barrier();
        drop(universe);
        assert_eq!(comm.barrier().unwrap_err().kind(), ErrorKind::Communication);
    };
    let Some(job) = launch(2, guest) else { return };
    assert!(job.status.success() && job.completed == 2, "{job:?}");
}

#[test]
fn a_successful_exit_finalises() {
    let leave = || {
        Communicator::world().unwrap().barrier().unwrap();
        process::exit(0)
    };
    // A launcher reports a rank that exits without finalising as a failure.
    let Some(job) = launch(2, leave) else { return };
    assert!(job.status.success(), "{job:?}");
}

fn assert_ended(job: Option<Job>, cause: &str) {
    let Some(job) = job else { return };
    assert!(!job.status.success() && !job.timed_out && job.completed == 0, "{job:?}");
    assert!(job.output.contains(cause), "{job:?}");
}

/// Rank 1 calls `fail` while rank 0 waits for it.
fn wait_for_failure(comm: Communicator, fail: fn()) {
    if comm.rank() == 1 {
        fail();
    }
    comm.barrier().unwrap();
}

#[test]
fn a_failure_on_one_rank_ends_the_job() {
    let world = || Communicator::world().unwrap();
    let in_a_thread = || _ = thread::spawn(|| panic!("planted in a thread")).join();
    assert_ended(launch(2, || wait_for_failure(world(), in_a_thread)), "planted in a thread");

    let exit = || {
        eprintln!("planted exit");
        process::exit(3)
    };
    assert_ended(launch(2, || wait_for_failure(world(), exit)), "planted exit");

    let as_guest = || {
        let universe = rsmpi::initialize().unwrap();
        wait_for_failure(Communicator::wrap(&universe.world()).unwrap(), || {
            panic!("planted panic")
        });
    };
    assert_ended(launch(2, as_guest), "planted panic");
}
