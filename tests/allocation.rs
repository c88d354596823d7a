//! A repeated solve allocates nothing. It is alone in its binary, since it counts all threads.

#[path = "support/coupled.rs"]
mod coupled;
#[path = "support/fields.rs"]
mod fields;

use std::alloc::System;
use std::sync::{Mutex, MutexGuard, PoisonError};

use biloba::comm::testing::rank_test;
use biloba::{
    AssemblyPlan, Context, Ghosts, Method, Partition, Precision, Precond, Scalar, Vector, f16,
    problems,
};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Makes the other tests of this process wait, since their allocations would be counted too.
fn run_alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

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
    let _alone = run_alone();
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
    // Under the last tolerance, the factors hand over to a method.
    for (precision, rtol) in [(Precision::F64, 1e-8), (Precision::F32, 1e-8), (Precision::F32, 0.0)]
    {
        let direct = Method::auto().rtol(rtol).precond(Precond::lu().precision(precision));
        assert_eq!(allocations::<f64>(&context, &direct, 4, 1), 0, "{direct:?}");
        assert_eq!(allocations::<f32>(&context, &direct, 4, 70), 0, "{direct:?}");
    }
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
    let _alone = run_alone();
    let context = Context::builder().threads(2).build(comm).unwrap();
    // The first is large enough for both threads.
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
    let _alone = run_alone();
    let context = Context::builder().threads(2).build(comm).unwrap();
    let flow =
        coupled::Flow { is_enclosed: true, ..coupled::Flow::stokes(24) }.with_fields(&context);
    let (split, eddies) = (Precond::field_split, coupled::eddy_currents(&context, (7, 3), |_| 1.0));
    let inner = [Precond::amg(), Precond::solver(Method::gmres().max_iters(2))];
    let line = fields::Line { cells: 6, order: 3, basis: fields::Basis::Nodal };
    let (solid, flood) =
        (line.solid(&context, 1.0), fields::matrix(&context, &fields::flood(20, 0)));
    let cases = [
        (&solid, Precond::pmg()),
        (&solid, Precond::spectral_schwarz().subdomains(8)),
        (&flood, Precond::cpr()),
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

/// The fewest allocations in a step of nonlinear heat flow, once the steps are steady.
fn allocations_of_a_step(
    context: &Context,
    precond: Precond,
    size: u64,
    reach: fn(u64) -> u64,
) -> usize {
    let rows = Partition::uniform(context, 18_000).unwrap();
    let ends = rows
        .owned()
        .filter(|row| row % size == 0)
        .flat_map(|i| [1, reach(i)].map(|step| Some([i, i.checked_sub(size * step)?])));
    let bars: Vec<Vec<_>> =
        ends.flatten().map(|ends| ends.into_iter().flat_map(|i| i..i + size).collect()).collect();
    // So large a diagonal hides the other rows from the residual.
    let mut plan =
        AssemblyPlan::from_elements(&rows, &bars).unwrap().with_dirichlet(&[0, 9000], 1e6).unwrap();
    let (mut ghosts, mut at_ends) =
        (Ghosts::new(&rows, &bars.concat()).unwrap(), vec![0.0; bars.concat().len()]);
    let (walls, len) = (Vector::from_fn(&rows, |_| 1.0).unwrap(), 2 * size as usize);
    let (mut u, mut b) = (Vector::zeros(&rows).unwrap(), Vector::zeros(&rows).unwrap());
    let (method, mut solver) = (Method::cg().precond(precond).projected_guess(3), None);
    let step = |step: usize| {
        let region = Region::new(ALLOCATOR);
        ghosts.fetch_into(&u, &mut at_ends).unwrap();
        let stiffness = |bar: usize, matrix: &mut [f64]| {
            let k = 1.0 + 0.01 * at_ends[len * bar];
            for i in 0..len {
                (matrix[i * len + i], matrix[i * len + (i + len / 2) % len]) = (k + 0.3, -k);
            }
        };
        let a = plan.assemble_with(stiffness).unwrap().with_block_size(size as usize).unwrap();
        plan.assemble_vector(&mut b, |bar, load| load[0] = 0.01 * ((bar * step) as f64).sin())
            .unwrap();
        plan.impose(&walls, &mut b).unwrap();
        let solver = solver.get_or_insert_with(|| method.build(&a).unwrap());
        solver.update(&a).unwrap();
        let report = solver.solve_slices(b.local().unwrap(), u.local_mut().unwrap()).unwrap();
        assert!(report.iterations > 0);
        region.change().allocations + region.change().reallocations
    };
    let steps: Vec<_> = (0..16).map(step).collect();
    // Two steps in a row, since two sets of values take turns.
    steps[6..].windows(2).map(|pair| pair[0] + pair[1]).min().unwrap()
}

rank_test!(a_steady_time_step_allocates_nothing, [1, 2], |comm| {
    let _alone = run_alone();
    let context = Context::builder().threads(2).build(comm).unwrap();
    assert_eq!(allocations_of_a_step(&context, Precond::amg(), 1, |i| 2 + i * i % 61), 0);
    assert_eq!(allocations_of_a_step(&context, Precond::amg(), 3, |i| 2 + i * i % 23), 0);
    assert_eq!(allocations_of_a_step(&context, Precond::jacobi(), 1, |_| 100), 0);
});
