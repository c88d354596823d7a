//! What is missing or fails on one rank is an error on all.

use biloba::comm::Route;
use biloba::comm::testing::rank_test;
use biloba::{Context, ErrorKind, Method, Partition, Vector, problems};

use crate::emulator::Emulator;
use crate::layout::assert_fails;

rank_test!(a_route_that_is_not_there, [2], |comm| {
    let forced =
        |route| Context::builder().stand_in(Emulator::new(), false).route(route).build(comm);
    assert_fails(forced(Route::CudaAwareMpi), ErrorKind::Device, "CUDA-aware");
    assert!(forced(Route::Nccl).is_err());
    assert_eq!(forced(Route::Staged).unwrap().gpu().unwrap().route(), Route::Staged);
});

rank_test!(no_memory_left_on_one_rank, [2], |comm| {
    let emulator = Emulator::new();
    let context = Context::builder().stand_in(emulator.clone(), false).build(comm).unwrap();
    if comm.rank() == comm.size() - 1 {
        emulator.state.lock().unwrap().room = 100;
    }
    let partition = Partition::uniform(&context, 1000).unwrap();
    assert_fails(Vector::<f64>::zeros(&partition), ErrorKind::Limit, "out of memory");
});

rank_test!(a_gpu_that_fails_between_solves, [3], |comm| {
    for mpi_reads_it in [false, true] {
        let emulator = Emulator::new();
        let builder = Context::builder().stand_in(emulator.clone(), mpi_reads_it);
        let a = problems::poisson::<f64>(&builder.build(comm).unwrap(), &[9, 9]).unwrap();
        let b = Vector::from_fn(a.row_partition(), |_| 1.0).unwrap();
        let (mut x, mut solver) = (
            b.duplicate().unwrap(),
            Method::cg().precond(biloba::Precond::jacobi()).build(&a).unwrap(),
        );
        solver.solve(&b, &mut x).unwrap();
        emulator.state.lock().unwrap().broken = comm.rank() == comm.size() / 2;
        assert_fails(a.apply(&b, &mut x), ErrorKind::Device, "broken");
        assert_fails(solver.solve(&b, &mut x), ErrorKind::Device, "broken");
    }
});

#[test]
fn a_gpu_is_named_or_follows_the_local_rank() {
    use biloba_cuda::Choice::{ForLocalRank, Index};
    assert_eq!(
        [ForLocalRank(1), ForLocalRank(6), Index(3)].map(|it| it.among(4)),
        [Ok(1), Ok(2), Ok(3)]
    );
    assert_fails(Index(4).among(4), ErrorKind::Device, "there is no GPU 4");
    let on_cpu = Context::builder().gpu_index(1).build(&biloba::comm::Communicator::solo());
    assert_fails(on_cpu, ErrorKind::InvalidInput, "the device is the CPU");
}
