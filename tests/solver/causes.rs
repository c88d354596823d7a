//! Solves that cannot converge say why, and those that only seem to have converged go on.

use biloba::comm::testing::rank_test;
use biloba::{Cause, Matrix, Method, Norm, Precond, Reason, Report, Vector, f16};

use crate::layout::{context, iterative};
use crate::{LAPLACE, stencil, vectors};

fn attempt(method: Method, a: &Matrix<f64>) -> Report {
    let (b, mut x) = vectors(a.row_partition());
    method.build(a).unwrap().try_solve(&b, &mut x).unwrap().report
}

rank_test!(the_rounding_floor_ends_the_first_stage, [1, 2], |comm| {
    let a = stencil(&context(comm), 100, LAPLACE);
    let report = attempt(iterative().rtol(1e-17), &a);
    let Some(Cause::RoundingFloor { backward_error }) = report.cause else { panic!("{report}") };
    assert!(backward_error < 4.0 * f64::EPSILON && report.iterations < 100, "{report}");

    let b = Vector::from_fn(a.row_partition(), |_| f16::ONE).unwrap();
    let mut solver = iterative().rtol(1e-4).build(&a.convert::<f16>().unwrap()).unwrap();
    let report =
        solver.try_solve(&b, &mut Vector::zeros(a.row_partition()).unwrap()).unwrap().report;
    assert!(matches!(report.cause, Some(Cause::RoundingFloor { .. })), "{report}");
    assert_eq!(solver.view().parts[0].name, "amg");
});

rank_test!(penalty_rows_hide_no_error, [1, 3], |comm| {
    let grid = stencil(&context(comm), 50, LAPLACE);
    let exact = Vector::from_fn(grid.row_partition(), |i| 2.0 + (i as f64 / 99.0).sin()).unwrap();
    for penalty in [1e10, 1e30] {
        let a = grid.map(|i, j, value| if i == j && i < 50 { penalty } else { value }).unwrap();
        let mut b = exact.duplicate().unwrap();
        a.apply(&exact, &mut b).unwrap();
        for method in [
            Method::auto(),
            Method::cg().precond(Precond::jacobi()),
            Method::gmres().precond(Precond::ilu()),
        ] {
            let mut x = Vector::zeros(a.row_partition()).unwrap();
            method.build(&a).unwrap().solve(&b, &mut x).unwrap();
            x.axpy(-1.0, &exact).unwrap();
            assert!(x.norm(Norm::Max).unwrap() < 1e-4, "{penalty:e} under {method:?}");
        }
        let mut hasty = Method::cg().precond(Precond::jacobi()).max_iters(5).build(&a).unwrap();
        let report =
            hasty.try_solve(&b, &mut Vector::zeros(a.row_partition()).unwrap()).unwrap().report;
        assert_eq!(
            (report.reason, report.cause),
            (Reason::MaxIterations, Some(Cause::PenaltyRows))
        );
    }
});

rank_test!(the_advice_names_the_cause, [1, 2], |comm| {
    let grid = stencil(&context(comm), 8, LAPLACE);
    let emptied = grid.map(|i, j, value| if i == 41 || j == 41 { 0.0 } else { value }).unwrap();
    assert_eq!(attempt(Method::auto(), &emptied).cause, Some(Cause::Singular { row: Some(41) }));

    let neighbours = |i: u64| 4 - [i % 8, i / 8].iter().filter(|&&k| k % 7 == 0).count();
    let neumann =
        grid.map(|i, j, value| if i == j { neighbours(i) as f64 } else { value }).unwrap();
    for method in [Method::auto(), Method::cg().precond(Precond::jacobi())] {
        let report = attempt(method, &neumann);
        assert!(matches!(report.cause, Some(Cause::Singular { .. })), "{report}");
    }

    let cg = || Method::cg().precond(Precond::none()).max_iters(50);
    let half = grid.map(|i, j, value| if j > i { 0.0 } else { value }).unwrap();
    assert_eq!(attempt(cg(), &half).cause, Some(Cause::OneTriangle));
    let skewed = stencil(&context(comm), 8, [4.0, -3.0, 1.0, -1.0, -1.0]);
    assert_eq!(attempt(cg(), &skewed).cause, Some(Cause::NotHermitian));
});
