//! A repeated solve allocates nothing. It is alone in its binary, since it counts all threads.

use std::alloc::System;

use biloba::comm::testing::rank_test;
use biloba::{Context, Method, Precond, Scalar, Vector, f16, problems};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn allocations<T: Scalar>(context: &Context, method: Method, columns: usize) -> usize {
    let a = problems::poisson::<T>(context, &[30, 30, 30]).unwrap();
    let mut b = Vector::zeros_with_columns(a.row_partition(), columns).unwrap();
    let mut x = b.duplicate().unwrap();
    b.fill(T::one()).unwrap();
    let mut solver = method.max_iters(40).build(&a).unwrap();
    let first = solver.try_solve(&b, &mut x).unwrap();
    let mut again = || {
        x.fill(T::zero()).unwrap();
        let region = Region::new(ALLOCATOR);
        assert_eq!(solver.try_solve(&b, &mut x).unwrap(), first);
        region.change().allocations + region.change().reallocations
    };
    // The test harness's own threads allocate now and then. A solve that did would every time.
    (0..4).map(|_| again()).min().unwrap()
}

rank_test!(a_repeated_solve_allocates_nothing, [2], |comm| {
    let context = Context::builder().threads(2).build(comm).unwrap();
    assert_eq!(allocations::<f64>(&context, Method::cg(), 1), 0);
    assert_eq!(allocations::<f16>(&context, Method::cg(), 2), 0);
    let nested = Method::cg().reorder(true).precond(Precond::schwarz(Precond::block_jacobi()));
    assert_eq!(allocations::<f16>(&context, nested, 2), 0);
});

rank_test!(applying_factors_again_allocates_nothing, [2], |comm| {
    let context = Context::builder().threads(2).build(comm).unwrap();
    // The first is large enough for both threads, and the second for dense kernels in `faer`.
    let cases = [(&["ic", "ilu"][..], [12, 12, 440]), (&["ilut", "lu", "cholesky"], [9, 9, 9])];
    for (names, extents) in cases {
        let a = problems::poisson::<f32>(&context, &extents).unwrap();
        let b = Vector::zeros_with_columns(a.row_partition(), 2).unwrap();
        let mut x = b.duplicate().unwrap();
        for name in names {
            let factors = name.parse::<biloba::Precond>().unwrap().build(&a).unwrap();
            let mut apply = || {
                let region = Region::new(ALLOCATOR);
                factors.apply(&b, &mut x).unwrap();
                region.change().allocations + region.change().reallocations
            };
            assert_eq!((0..4).map(|_| apply()).min(), Some(0), "{name}");
        }
    }
});
