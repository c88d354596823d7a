//! What a report says of `x`, and which `x` is returned.

use std::time::Duration;

use biloba::comm::testing::rank_test;
use biloba::{Cause, Context, Matrix, Method, Norm, Operator, Precond, Reason, Report, Vector};

use crate::coupled::{assembled, dealt};
use crate::layout::{context, iterative};
use crate::{LAPLACE, residual, stencil, vectors};

/// A simply supported beam: the square of a second difference.
fn beam(context: &Context, n: usize) -> Matrix<f64> {
    let weight = |i: usize, j: usize| {
        [6.0, -4.0, 1.0][i.abs_diff(j)] - f64::from(i == j && (i == 0 || i == n - 1))
    };
    let row = |i: usize| (i.saturating_sub(2)..n.min(i + 3)).map(move |j| (i, j, weight(i, j)));
    let rows = dealt(context, n);
    assembled(&rows, &rows, &(0..n).flat_map(row).collect::<Vec<_>>())
}

/// Solves from `x`, and returns the relative error too.
fn solve(
    method: &Method,
    a: &Matrix<f64>,
    b: &Vector<f64>,
    [mut x, exact]: [Vector<f64>; 2],
) -> (Report, f64) {
    let report = method.build(a).unwrap().try_solve(b, &mut x).unwrap().report;
    x.axpy(-1.0, &exact).unwrap();
    (report, x.norm(Norm::Max).unwrap() / exact.norm(Norm::Max).unwrap())
}

/// Under a load of 1 on each row, whose deflection is a quartic.
fn solve_beam(context: &Context, method: &Method, n: usize) -> (Report, f64) {
    let (a, len) = (beam(context, n), (n + 1) as f64);
    let quartic = |t: f64| t * (len - t) * (len * len + t * (len - t) + 1.0) / 24.0;
    let of = |entry: &dyn Fn(f64) -> f64| {
        Vector::from_fn(a.row_partition(), |i| entry((i + 1) as f64)).unwrap()
    };
    solve(method, &a, &of(&|_| 1.0), [of(&|_| 0.0), of(&quartic)])
}

rank_test!(the_floor_is_a_success_only_without_a_tolerance, [1, 3], |comm| {
    let context = context(comm);
    let (report, error) = solve_beam(&context, &Method::auto(), 400);
    assert_eq!((report.reason, report.cause), (Reason::RoundingFloor, None));
    assert!(report.succeeded() && !report.converged() && report.true_residual > 1e-8, "{report}");
    assert!(error < 1e-6 && report.error_estimate.unwrap() < 1e-6, "{report}: {error:e}");
    assert!(report.backward_error < 1e-14, "{report:?}");

    let (report, error) = solve_beam(&context, &Method::auto().rtol(1e-8), 400);
    assert!(matches!(report.cause, Some(Cause::RoundingFloor { .. })), "{report}");
    assert!(!report.succeeded() && error < 1e-6, "{report}: {error:e}");
});

rank_test!(the_best_x_is_returned_whatever_its_residual, [1], |comm| {
    let (report, error) = solve_beam(&context(comm), &Method::auto(), 25_000);
    assert!(report.true_residual > 1.0 && error < 0.1, "{report}: {error:e}");
    assert!(report.backward_error < 1e-14 && !report.converged(), "{report:?}");
    assert!(!report.succeeded() || error < 1e-3, "{report}: {error:e}");
});

rank_test!(a_limit_leaves_no_worse_a_residual, [1, 2], |comm| {
    let a = beam(&context(comm), 300);
    let ones = Vector::from_fn(a.row_partition(), |_| 1.0).unwrap();
    let cases = [
        (Method::cg().max_time(Duration::ZERO), Reason::TimeLimit),
        (Method::cgs().max_iters(3), Reason::MaxIterations),
    ];
    for (method, reason) in cases {
        let mut x = Vector::zeros(a.row_partition()).unwrap();
        let mut solver = method.precond(Precond::none()).build(&a).unwrap();
        let report = solver.try_solve(&ones, &mut x).unwrap().report;
        assert!(solver.history().last().unwrap() > &1.0, "{:?}", solver.history());
        assert_eq!((report.reason, report.true_residual), (reason, 1.0));
        assert_eq!((residual(&a, &ones, &x), report.backward_error), (1.0, 1.0));
    }
});

rank_test!(a_solver_as_an_operator_gives_its_last_iterate, [2], |comm| {
    let a = beam(&context(comm), 300);
    let ones = Vector::from_fn(a.row_partition(), |_| 1.0).unwrap();
    let inner = Method::cgs().max_iters(3).precond(Precond::none()).build(&a).unwrap();
    let mut x = Vector::zeros(a.row_partition()).unwrap();
    Operator::from(inner).apply(&ones, &mut x).unwrap();
    assert!(residual(&a, &ones, &x) > 1.0);
});

rank_test!(an_incompatible_b_never_passes_as_the_floor, [1, 2], |comm| {
    // Weights that no binary fraction holds leave the constants a null vector only up to rounding.
    let (context, n) = (context(comm), 200);
    let link = |i: usize| {
        let weight = 1.0 / (3.0 + (i % 7) as f64);
        [(i, i, weight), (i, i + 1, -weight), (i + 1, i, -weight), (i + 1, i + 1, weight)]
    };
    let (rows, unit) = (dealt(&context, n), |i: usize| 1.0 + (i % 5) as f64 / 3.0);
    let entries = (0..n - 1).flat_map(link).map(|(i, j, it)| (i, j, unit(i) * unit(j) * it));
    let a = assembled(&rows, &rows, &entries.collect::<Vec<_>>());
    let named =
        [Precond::jacobi(), Precond::ic(), Precond::lu()].map(|it| Method::auto().precond(it));
    for (mean, method) in
        [1.0, 1e-6].iter().flat_map(|it| named.iter().map(move |method| (it, method)))
    {
        let load = |i: u64| unit(i as usize) * (mean + i as f64 - 99.5);
        let (b, mut x) = (Vector::from_fn(&rows, load).unwrap(), Vector::zeros(&rows).unwrap());
        let mut solver = method.clone().max_iters(600).build(&a).unwrap();
        let report = solver.try_solve(&b, &mut x).unwrap().report;
        assert!(!report.succeeded(), "{mean} under {method:?}: {report}");
        let is_limited = report.reason == Reason::MaxIterations;
        assert!(is_limited || report.true_residual <= 1.0, "{mean} under {method:?}: {report}");
    }
});

rank_test!(the_estimate_follows_the_error, [1, 3], |comm| {
    let a = stencil(&context(comm), 100, LAPLACE);
    let (exact, zero) = vectors(a.row_partition());
    let mut b = zero.duplicate().unwrap();
    a.apply(&exact, &mut b).unwrap();
    let from_zero = || [&zero, &exact].map(|it| it.duplicate().unwrap());
    for rtol in [1e-3, 1e-6, 1e-9] {
        let (report, error) = solve(&iterative().rtol(rtol), &a, &b, from_zero());
        let ratio = report.error_estimate.unwrap() / error;
        assert!((0.1..100.0).contains(&ratio), "{report:?}: {error:e}");
        assert!((rtol / 1e3..50.0 * rtol).contains(&report.backward_error), "{report:?}");
    }
    let (report, _) = solve(&Method::cg().precond(Precond::jacobi()), &a, &b, from_zero());
    assert_eq!(report.error_estimate, None);
});

rank_test!(a_tail_costs_no_iterations, [1, 3], |comm| {
    let context = context(comm);
    for (centre, precond) in
        [(14.0, Precond::jacobi()), (14.0, Precond::amg()), (3e2, Precond::jacobi())]
    {
        let a = stencil(&context, 60, [centre, -1.0, -1.0, -1.0, -1.0]);
        let pulse = Vector::from_fn(a.row_partition(), |i| f64::from(i == 1830)).unwrap();
        let mut solver = Method::cg().precond(precond).build(&a).unwrap();
        let report = solver.solve(&pulse, &mut Vector::zeros(a.row_partition()).unwrap()).unwrap();
        let needed = solver.history().iter().position(|&residual| residual <= 1e-8);
        assert_eq!(Some(report.iterations - 1), needed);
    }
});

rank_test!(a_field_without_a_load_becomes_zero, [1, 3], |comm| {
    // The second half of the rows is in tiny units, and on its own.
    let grid = stencil(&context(comm), 20, LAPLACE);
    let is_small = |i: u64| i >= 200;
    let scale =
        |i, j| f64::from(is_small(i) == is_small(j)) * if is_small(i) { 1e-20 } else { 1.0 };
    let a = grid.map(|i, j, value| scale(i, j) * value).unwrap();
    let exact = Vector::from_fn(a.row_partition(), |i| f64::from(!is_small(i))).unwrap();
    let (mut b, guess) = (exact.duplicate().unwrap(), vectors(a.row_partition()).0);
    a.apply(&exact, &mut b).unwrap();
    let (report, error) = solve(&Method::cg().precond(Precond::none()), &a, &b, [guess, exact]);
    assert!(report.converged() && error < 1e-6, "{report}: {error:e}");
});

rank_test!(a_loose_tolerance_holds_beside_a_penalty_too, [1, 2], |comm| {
    let grid = stencil(&context(comm), 40, LAPLACE);
    let exact = Vector::from_fn(grid.row_partition(), |_| 1.0).unwrap();
    let a = grid.map(|i, j, value| if i == j && i < 40 { 1e10 } else { value }).unwrap();
    let (mut b, zero) = vectors(a.row_partition());
    a.apply(&exact, &mut b).unwrap();
    for method in [Method::auto(), Method::gmres().precond(Precond::ilu())] {
        let start = [&zero, &exact].map(|it| it.duplicate().unwrap());
        let (report, error) = solve(&method.rtol(3e-4), &a, &b, start);
        assert!(report.converged() && error < 2e-2, "{report}: {error:e}");
    }
});

rank_test!(a_penalty_hides_no_asymmetry, [1, 3], |comm| {
    let grid = stencil(&context(comm), 10, [4.0, -1.5, -0.5, -1.0, -1.0]);
    let a = grid.map(|i, j, value| if i == j && i < 10 { 1e30 } else { value }).unwrap();
    let view = Method::auto().build(&a).unwrap().view();
    assert!(view.to_string().contains("not Hermitian, with a strong diagonal"), "{view}");
});

rank_test!(auto_sees_a_dominant_diagonal_in_any_units, [1, 3], |comm| {
    let grid = stencil(&context(comm), 60, [8.0, -1.0, -1.0, -1.0, -1.0]);
    let unit = |i: u64| 10f64.powi((i * i % 13) as i32);
    let a = grid.map(|i, j, value| unit(i) * unit(j) * value).unwrap();
    let view = Method::auto().build(&a).unwrap().view();
    assert!(view.to_string().contains("rows, Hermitian, with a dominant diagonal"), "{view}");
});

rank_test!(a_refresh_chooses_again_if_it_must, [1, 2], |comm| {
    let context = context(comm);
    for edge in [12, 50] {
        for weights in [[6.0, -3.0, -1.0, -1.0, -1.0], [3.7, -1.0, -1.0, -1.0, -1.0]] {
            let before = stencil(&context, edge, LAPLACE);
            let weight =
                |i: u64, j: u64| weights[usize::from(i != j) + usize::from(i != j && j + 1 != i)];
            let after = before.map(|i, j, _| weight(i, j)).unwrap();
            let (b, mut x) = vectors(before.row_partition());
            let mut solver = Method::auto().build(&before).unwrap();
            solver.refresh(&after).unwrap();
            solver.solve(&b, &mut x).unwrap();
            assert!(residual(&after, &b, &x) <= 1e-8);
            let mut named = Method::auto().precond(Precond::cholesky()).build(&before).unwrap();
            assert!(named.refresh(&after).is_err());
        }
    }
});
