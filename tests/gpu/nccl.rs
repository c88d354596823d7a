//! The NCCL route, on the emulator and the stand-in in `nccl.c`.
#![allow(unsafe_code)]

use std::env;
use std::ffi::c_int;
use std::process::Command;

use biloba::comm::testing::on_ranks;
use biloba::comm::{ReduceOp, Route};
use biloba::{Context, ErrorKind, Method, Precond, Vector, problems};
use libloading::Library;

use crate::Machine::EmulatedWithNccl;
use crate::emulator::Emulator;
use crate::layout::assert_fails;
use crate::{collectives, launches, solves};

/// Statuses of `nccl.h`.
const SUCCESS: c_int = 0;
const SYSTEM_ERROR: c_int = 2;
const IN_PROGRESS: c_int = 7;

/// Once it is loaded, the loader answers every request for `libnccl.so.2` with it.
fn load_stand_in() -> Library {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = scratch.path().join("libnccl.so.2");
    let mut compiler = Command::new(env::var_os("MPICC").unwrap_or("mpicc".into()));
    compiler.args(["-shared", "-fPIC", "-Wl,-soname,libnccl.so.2"]);
    compiler.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu/nccl.c")).args(["-lm", "-o"]);
    assert!(compiler.arg(&path).status().expect("mpicc").success());
    // SAFETY: the library has no initialisers.
    unsafe { Library::new(path) }.unwrap()
}

fn count(nccl: &Library, what: &str) -> c_int {
    // SAFETY: this is the signature of its counters.
    unsafe { nccl.get::<extern "C" fn() -> c_int>(what) }.unwrap()()
}

fn fail_with(nccl: &Library, status: c_int) {
    // SAFETY: this is its signature.
    unsafe { nccl.get::<extern "C" fn(c_int)>("fail_with") }.unwrap()(status);
}

#[test]
fn collectives_and_halos() {
    on_ranks(&[3], |comm| {
        let _nccl = load_stand_in();
        let context = EmulatedWithNccl.builder().build(comm).unwrap();
        assert_eq!(context.gpu().unwrap().route(), Route::Nccl);
        collectives::results_match_the_host(EmulatedWithNccl, comm);
        collectives::adjoints_match_the_host(EmulatedWithNccl, comm);
        collectives::a_group_has_its_own(EmulatedWithNccl, comm);
        solves::cg_follows_the_cpu(EmulatedWithNccl, comm);
        solves::multigrid_follows_the_cpu(EmulatedWithNccl, comm);
    });
}

#[test]
fn a_drop_waits_for_no_one_and_leaks_nothing() {
    on_ranks(&[2], |comm| {
        let nccl = load_stand_in();
        let alive = || count(&nccl, "communicators_alive");
        let open = || EmulatedWithNccl.builder().build(comm).unwrap();

        let kept_by_one = Some(open()).filter(|_| comm.rank() == 1);
        comm.barrier().unwrap();
        let second = open();
        assert_eq!(alive(), 2);
        drop((kept_by_one, second));
        let _third = open();
        assert_eq!(alive(), 1);
    });
}

#[test]
fn means_and_scaled_sums_go_by_nccl_and_free_their_operations() {
    on_ranks(&[2], |comm| {
        let (nccl, context) = (load_stand_in(), EmulatedWithNccl.builder().build(comm).unwrap());
        let (gpu, own) = (context.gpu().unwrap(), comm.rank() as f32 + 1.0);
        let (send, mut recv) = (gpu.upload(&[own, 4.0]).unwrap(), gpu.zeros::<f32>(2).unwrap());
        assert_eq!(gpu.all_reduce(&send, &mut recv, ReduceOp::Mean), Ok(Route::Nccl));
        assert_eq!((recv.to_vec().unwrap(), count(&nccl, "operations_made")), (vec![1.5, 4.0], 0));
        assert_eq!(
            gpu.all_reduce(&send, &mut recv, ReduceOp::PreMulSum(-f64::from(own))),
            Ok(Route::Nccl)
        );
        assert_eq!(recv.to_vec().unwrap(), [-5.0, -12.0]);
        assert_eq!(gpu.all_reduce_scaled(&send, send.slice(0..1), &mut recv), Ok(Route::Nccl));
        assert_eq!(recv.to_vec().unwrap(), [5.0, 12.0]);
        assert_eq!(["operations_made", "operations_alive"].map(|what| count(&nccl, what)), [2, 0]);
    });
}

#[test]
fn cg_waits_as_rarely_as_on_one_rank() {
    on_ranks(&[2], |comm| {
        let (_nccl, emulator) = (load_stand_in(), Emulator::for_nccl());
        let context = Context::builder().stand_in(emulator.clone(), false).build(comm).unwrap();
        let steady = launches::of_eight_iterations(
            &context,
            &emulator,
            Method::cg().precond(Precond::jacobi()),
        );
        assert!(steady.waits <= 2 && steady.allocations == 0, "{steady:?}");
    });
}

#[test]
fn a_transport_that_cannot_connect_takes_the_next_route() {
    on_ranks(&[2], |comm| {
        let (nccl, status) =
            (load_stand_in(), if comm.rank() == 1 { SYSTEM_ERROR } else { IN_PROGRESS });
        // SAFETY: this is its signature.
        unsafe { nccl.get::<extern "C" fn(c_int)>("fail_to_connect") }.unwrap()(status);
        let context = EmulatedWithNccl.builder().build(comm).unwrap();
        assert_eq!(context.gpu().unwrap().route(), Route::Staged);
        let ones =
            biloba::Vector::from_fn(&biloba::Partition::uniform(&context, 9).unwrap(), |_| 1.0);
        assert_eq!(ones.unwrap().norm(biloba::Norm::Two), Ok(3.0));
    });
}

#[test]
fn a_failure_to_start_takes_the_next_route() {
    on_ranks(&[3], |comm| {
        // The others would wait for that rank for ever.
        let nccl = load_stand_in();
        fail_with(&nccl, if comm.rank() == 1 { SYSTEM_ERROR } else { IN_PROGRESS });
        assert_eq!(
            EmulatedWithNccl.builder().build(comm).unwrap().gpu().unwrap().route(),
            Route::Staged
        );
        solves::cg_follows_the_cpu(EmulatedWithNccl, comm);
        assert_fails(
            EmulatedWithNccl.builder().route(Route::Nccl).build(comm),
            ErrorKind::Communication,
            "NCCL failed",
        );
    });
}

#[test]
fn a_network_that_fails_is_an_error_on_all_ranks() {
    on_ranks(&[3], |comm| {
        let (nccl, emulator) = (load_stand_in(), Emulator::for_nccl());
        let context = Context::builder().stand_in(emulator.clone(), false).build(comm).unwrap();
        let a = problems::poisson::<f64>(&context, &[9, 9]).unwrap();
        let b = Vector::from_fn(a.row_partition(), |_| 1.0).unwrap();
        let (mut x, mut solver) =
            (b.duplicate().unwrap(), Method::cg().precond(Precond::jacobi()).build(&a).unwrap());
        solver.solve(&b, &mut x).unwrap();
        // Only one rank is told, and no GPU ever finishes.
        fail_with(&nccl, if comm.rank() == 1 { SYSTEM_ERROR } else { SUCCESS });
        emulator.state.lock().unwrap().stalled = true;
        assert_fails(solver.solve(&b, &mut x), ErrorKind::Communication, "NCCL");
        assert_fails(a.apply(&b, &mut x), ErrorKind::Communication, "NCCL");
    });
}
