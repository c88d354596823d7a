//! A repeated solve allocates nothing. It is alone in its binary, since it counts all threads.

#[path = "support/coupled.rs"]
mod coupled;

use std::alloc::System;

use biloba::comm::testing::rank_test;
use biloba::{Context, Method, Precision, Precond, Scalar, Vector, f16, problems};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn allocations<T: Scalar>(context: &Context, method: &Method, side: u64, columns: usize) -> usize {
    let a = problems::poisson::<T>(context, &[side; 3]).unwrap();
    let mut b = Vector::zeros_with_columns(a.row_partition(), columns).unwrap();
    let mut x = b.duplicate().unwrap();
    b.fill(T::one()).unwrap();
    let mut solver = method.clone().max_iters(12).build(&a).unwrap();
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
    // Large enough for both threads.
    assert_eq!(allocations::<f64>(&context, &Method::cg().precond(Precond::amg()), 24, 1), 0);
    assert_eq!(allocations::<f16>(&context, &Method::cg().precond(Precond::jacobi()), 30, 2), 0);
    let nested = Method::cg().reorder(true).precond(Precond::schwarz(Precond::block_jacobi()));
    assert_eq!(allocations::<f16>(&context, &nested, 30, 2), 0);
    let inner =
        Precond::solver(Method::gmres().precond(Precond::jacobi())).precision(Precision::F32);
    let methods = [
        Method::cg(),
        Method::fcg(),
        Method::pipecg(),
        Method::minres(),
        Method::bicgstab(),
        Method::cgs(),
        Method::idr(),
        Method::gmres().restart(5),
        Method::gmres().basis_precision(Precision::F16),
        Method::fgmres().restart(5),
        Method::gcr().restart(5),
        Method::chebyshev(),
        Method::ir(),
    ];
    let reproducible = Context::builder().threads(2).reproducible(true).build(comm).unwrap();
    assert_eq!(
        allocations::<f16>(&reproducible, &Method::cg().precond(Precond::jacobi()), 30, 2),
        0
    );
    for method in methods {
        for precond in [Precond::jacobi(), inner.clone()] {
            let method = method.clone().precond(precond);
            assert_eq!(allocations::<f64>(&context, &method, 6, 1), 0, "{method:?}");
            assert_eq!(allocations::<f64>(&reproducible, &method, 6, 1), 0, "{method:?}");
        }
        let method = method.precond(Precond::jacobi());
        assert_eq!(allocations::<f16>(&context, &method, 6, 2), 0, "{method:?}");
    }
});

rank_test!(applying_factors_again_allocates_nothing, [2], |comm| {
    let context = Context::builder().threads(2).build(comm).unwrap();
    // The first is large enough for both threads, and the second for dense kernels in `faer`.
    let cases =
        [(&["ic", "ilu"][..], [12, 12, 440]), (&["ilut", "lu", "cholesky", "ldlt"], [9, 9, 9])];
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

rank_test!(applying_a_nested_preconditioner_again_allocates_nothing, [2], |comm| {
    let context = Context::builder().threads(2).build(comm).unwrap();
    let flow =
        coupled::Flow { is_enclosed: true, ..coupled::Flow::stokes(24) }.with_fields(&context);
    let (split, eddies) = (Precond::field_split, coupled::eddy_currents(&context, (7, 3), |_| 1.0));
    let inner = [Precond::amg(), Precond::solver(Method::gmres().max_iters(2))];
    let cases = [
        (&flow, Precond::sequence([split(), split().schur(biloba::Schur::Lsc).parts(inner)])),
        (&eddies, Precond::ams()),
    ];
    for (a, precond) in cases {
        let (built, b) = (precond.build(a).unwrap(), coupled::consistent(a));
        let mut x = b.duplicate().unwrap();
        let mut apply = || {
            let region = Region::new(ALLOCATOR);
            built.apply(&b, &mut x).unwrap();
            region.change().allocations + region.change().reallocations
        };
        assert_eq!((0..4).map(|_| apply()).min(), Some(0), "{precond:?}");
    }
});
