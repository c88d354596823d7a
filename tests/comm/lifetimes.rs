//! What is made is freed once, MPI starts and ends politely, and no failure hangs a job.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::{env, fs, panic, process, thread};

use biloba::comm::testing::{Job, launch, on_ranks};
use biloba::comm::{self, Communicator, Groups, Lock, MpiType, OpManager, ReduceOp, Window};
use biloba::io::Writer;
use biloba::rsmpi;
use biloba::rsmpi::traits::{Communicator as _, CommunicatorCollectives as _};
use biloba::{Context, ErrorKind, Partition, Vector, f16};
use bytemuck::{Pod, Zeroable};

use crate::model::for_each_type;
use crate::spy::{ALLOCATIONS, COMMS_FREED, ITEM_BYTES, OPS_FREED, OPS_MADE};
use crate::threads::assert_completes;
use crate::window_faults::WINDOWS_FREED;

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
fn splits_and_groups_exhaust_nothing() {
    on_ranks(&[2], |comm| {
        for round in 0..2_500 {
            let order = [round % 2, 1 - round % 2];
            comm.split(0, order[comm.rank()] as i64).unwrap();
            let groups = Groups::new(comm).unwrap();
            groups.get(&order).unwrap();
            groups.get(&[order[1], order[0]]).unwrap();
        }
        // All but the last cache and its two groups.
        assert_eq!(COMMS_FREED.get(), 10_000 - 3);
    });
}

#[test]
fn windows_are_freed_once_all_ranks_have_dropped_them() {
    on_ranks(&[2], |comm| {
        // Each is two of MPI's.
        let freed = || WINDOWS_FREED.get() / 2;
        let new = || Window::new(comm, &[comm.rank() + 5]).unwrap();
        let kept = Some(new()).filter(|_| comm.rank() == 1);
        new().close().unwrap();
        assert_eq!(freed(), 1);
        if let Some(mut window) = kept {
            let read = window.lock(0, Lock::Shared, |at| at.fetch_and_op(0, 0, 1, ReduceOp::Max));
            assert_eq!(read, Ok(5));
        }
        // Each takes three of the 2,000 or so communicators that MPICH has room for.
        (0..1_000).for_each(|_| drop(new()));
        assert_eq!(freed(), 2 + 999);
        comm::finalize().unwrap();
        assert_eq!(freed(), 2 + 1_000);
    });
}

fn outlive(comm: &Communicator, finalize: impl FnOnce()) {
    let (all, groups) = (Vec::from_iter(0..comm.size()), Groups::new(comm).unwrap());
    let (split, group) = (comm.split(0, 0).unwrap(), groups.get(&all).unwrap());
    // Windows of overlapping pairs, which a wrong order of freeing would deadlock.
    let next = |rank| [rank, (rank + 1) % comm.size()];
    let pairs = (0..comm.size()).map(next).filter(|pair| pair.contains(&comm.rank()));
    let mut windows =
        Vec::from_iter(pairs.map(|it| Window::new(&groups.get(&it).unwrap(), &[0_u8]).unwrap()));
    let custom = keep_later();
    group.all_reduce_in_place(&mut [0], &custom).unwrap();

    let refused =
        |error: biloba::Error| assert!(error.to_string().contains("finalised"), "{error}");
    let inside = windows[0].lock(0, Lock::Exclusive, |epoch| {
        finalize();
        epoch.accumulate(0, 0, &[1], &custom)
    });
    refused(inside.unwrap_err());
    refused(windows[1].fence(|_| Ok(())).unwrap_err());
    refused(windows[1].to_local_vec().unwrap_err());
    refused(windows.remove(1).close().unwrap_err());
    refused(Window::new(&split, &[0]).unwrap_err());
    refused(groups.get(&all).unwrap().barrier().unwrap_err());
    refused(split.split(0, 0).unwrap_err());
    refused(group.close().unwrap_err());
}

#[test]
fn everything_may_outlive_mpi() {
    on_ranks(&[2, 3], |comm| outlive(comm, || comm::finalize().unwrap()));
    assert_completes(launch(2, || {
        let universe = rsmpi::initialize().unwrap();
        outlive(&Communicator::wrap(&universe.world()).unwrap(), || drop(universe));
    }));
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
    assert_completes(launch(2, guest));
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

pub fn assert_ended(job: Option<Job>, cause: &str) {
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

    // This one unwinds to `MPI_Finalize` without dropping a communicator.
    let past_a_static = || {
        let universe = rsmpi::initialize().unwrap();
        let comm = Box::leak(Box::new(Communicator::wrap(&universe.world()).unwrap()));
        assert!(comm.rank() == 0, "planted panic");
        comm.barrier().unwrap();
    };
    assert_ended(launch(2, past_a_static), "planted panic");

    let caught_with_a_lock = || {
        let universe = rsmpi::initialize().unwrap();
        let comm = Communicator::wrap(&universe.world()).unwrap();
        let mut window = Window::new(&comm, &[0]).unwrap();
        let mut lock = |fail: bool| {
            window.lock(0, Lock::Exclusive, |_| if fail { panic!("planted panic") } else { Ok(()) })
        };
        _ = panic::catch_unwind(panic::AssertUnwindSafe(|| lock(comm.rank() == 1)));
        comm.barrier().unwrap();
        lock(false).unwrap();
    };
    assert_ended(launch(2, caught_with_a_lock), "planted panic");
}

#[test]
fn a_guest_ends_the_job_also_if_the_application_would_catch_the_panic() {
    let in_operator = |rows: &Partition, plant: &dyn Fn() -> f64| {
        let planted = rows.context().comm().rank() == 1;
        let a = biloba::Operator::from_fn(rows, move |x, y| {
            if planted { panic!("planted panic") } else { y.copy_from(x) }
        });
        _ = (plant, biloba::Method::auto().build::<f64>(a));
    };
    let in_entries =
        |rows: &Partition, plant: &dyn Fn() -> f64| _ = Vector::from_fn(rows, |_| plant());
    for work in [in_operator, in_entries] {
        let guest = || {
            let universe = rsmpi::initialize().unwrap();
            let rows = Partition::uniform(&Context::mpi(&universe.world()).unwrap(), 4).unwrap();
            let rank = rows.context().comm().rank();
            let plant = || if rank == 1 { panic!("planted panic") } else { 1.0 };
            _ = panic::catch_unwind(panic::AssertUnwindSafe(|| work(&rows, &plant)));
            universe.world().barrier();
        };
        assert_ended(launch(2, guest), "planted panic");
    }
}

#[test]
fn a_killed_rank_leaves_no_half_written_file() {
    // The ranks run this test again, and must find the folder of the process that launched them.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("killed-rank");
    for (victim, name) in [(0, "old.mtx"), (1, "old.mtx"), (0, "new.petsc"), (1, "new.mtx.gz")] {
        if !comm::launched() {
            _ = fs::remove_dir_all(&folder);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("old.mtx"), "old").unwrap();
        }
        let job = launch(2, || {
            let context = Context::world().unwrap();
            let rows = Partition::uniform(&context, 100_000).unwrap();
            let mut writer = Writer::create(&context, folder.join(name)).unwrap();
            writer.vector(&Vector::from_fn(&rows, |i| i as f64).unwrap()).unwrap();
            if context.comm().rank() == victim {
                eprintln!("planted kill");
                let own = process::id().to_string();
                process::Command::new("sh").args(["-c", "kill -KILL $0", &own]).status().unwrap();
            }
            context.comm().barrier().unwrap();
            writer.finish().unwrap();
        });
        let ran = job.is_some();
        assert_ended(job, "planted kill");
        if ran {
            // Elsewhere the unfinished file has a hidden name, where on Linux it has none.
            let names = fs::read_dir(&folder).unwrap().map(|it| it.unwrap().file_name());
            let counts =
                |name: &OsString| cfg!(target_os = "linux") || name.as_encoded_bytes()[0] != b'.';
            assert_eq!(Vec::from_iter(names.filter(counts)), ["old.mtx"]);
            assert_eq!(fs::read(folder.join("old.mtx")).unwrap(), b"old");
        }
    }
}
