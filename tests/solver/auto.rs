use std::time::Duration;

use biloba::comm::testing::rank_test;
use biloba::{
    Cause, Context, Matrix, Method, Partition, Precision, Precond, Reason, Report, Solver, Vector,
    View,
};

use crate::coupled::assembled;
use crate::fields::{self, Basis, Line};
use crate::layout::{context, iterative};
use crate::{LAPLACE, residual, stencil, vectors};

const INDEFINITE: [f64; 5] = [1.3, -1.0, -1.0, -1.0, -1.0];

fn attempt(method: &Method, a: &Matrix<f64>) -> (Report, View) {
    let (b, mut x) = vectors(a.row_partition());
    let mut solver = method.build(a).unwrap();
    let report = solver.try_solve(&b, &mut x).unwrap().report;
    assert!((residual(a, &b, &x) - report.true_residual).abs() < 1e-12);
    (report, solver.view())
}

rank_test!(the_choice_follows_the_matrix, [3], |comm| {
    let context = context(comm);
    for (edge, weights, expected) in [
        (50, [5.0, -1.0, -1.0, -1.0, -1.0], ["cg", "jacobi"]),
        (40, LAPLACE, ["cg", "ic"]),
        (100, LAPLACE, ["cg", "amg"]),
        (10, LAPLACE.map(|weight| -weight), ["cg", "cholesky"]),
        (200, [4.0, -1.02, -0.98, -1.0, -1.0], ["bicgstab", "amg"]),
        (10, [0.0, -1.0, 1.0, 2.0, -3.0], ["fgmres", "lu"]),
    ] {
        let method = if edge > 10 { iterative() } else { Method::auto() };
        let (report, view) = attempt(&method, &stencil(&context, edge, weights));
        assert!(report.converged() && [&view.name, &view.parts[0].name] == expected, "{view}");
    }
});

rank_test!(narrow_multigrid_costs_no_iterations_without_symmetry, [2], |comm| {
    let a = stencil(&context(comm), 120, [4.0, -1.1, -0.9, -1.0, -1.0]);
    let [narrow, wide] = [Precision::F32, Precision::F64].map(|precision| {
        let (report, _) = attempt(&Method::auto().precond(Precond::amg().precision(precision)), &a);
        assert!(report.converged(), "{report}");
        report.iterations
    });
    assert!(10 * narrow <= 11 * wide, "{narrow} and {wide}");
});

rank_test!(it_moves_on_by_its_forecast_and_says_why, [2], |comm| {
    let a = stencil(&context(comm), 46, INDEFINITE);
    let (report, view) = attempt(&Method::auto(), &a);
    let story = view.to_string();
    assert!(report.converged() && report.iterations < 100, "{report}\n{story}");
    assert!(view.parts[0].name == "ldlt" && story.contains("forecast for a direct"), "{story}");

    let limited = Method::auto().max_iters(300).precond(Precond::auto().memory_limit_mb(0));
    let (report, view) = attempt(&limited, &a);
    assert_eq!(report.cause, Some(Cause::MemoryLimit { megabytes: 0 }), "{view}");
});

rank_test!(an_easy_indefinite_matrix_gets_minres, [2], |comm| {
    let a = stencil(&context(comm), 50, [9.0, -1.0, -1.0, -1.0, -1.0]);
    let a = a.map(|i, j, value| if i == j && i % 2 == 0 { -value } else { value }).unwrap();
    let (report, view) = attempt(&iterative(), &a);
    assert!(
        report.converged() && [&view.name, &view.parts[0].name] == ["minres", "jacobi"],
        "{view}"
    );
});

rank_test!(no_stage_is_set_up_past_the_time_limit, [2], |comm| {
    let a = stencil(&context(comm), 50, [0.0, -1.0, 1.0, 2.0, -3.0]);
    let (report, view) = attempt(&Method::auto().max_time(Duration::ZERO), &a);
    assert_eq!((report.reason, view.entries), (Reason::TimeLimit, 0), "{view}");
});

rank_test!(a_named_method_is_never_swapped, [2], |comm| {
    let a = stencil(&context(comm), 10, INDEFINITE);
    let (report, view) = attempt(&Method::cg(), &a);
    assert_eq!((report.reason, view.name.as_str()), (Reason::Indefinite, "cg"));
    let (report, view) = attempt(&Method::auto().precond(Precond::none()), &a);
    assert!(
        report.converged() && [&view.name, &view.parts[0].name] == ["minres", "none"],
        "{view}"
    );
});

rank_test!(many_right_hand_sides_get_factors, [2], |comm| {
    let context = Context::builder().threads(4 / comm.size()).build(comm).unwrap();
    let a = stencil(&context, 100, LAPLACE);
    let (b, mut x) = vectors(a.row_partition());
    let chosen = |solver: &Solver<f64>| solver.view().parts[0].name.clone();
    assert_eq!(chosen(&Method::auto().expected_solves(100).build(&a).unwrap()), "ldlt");

    let mut solvers =
        [Method::auto(), Method::auto(), Method::cg()].map(|it| it.build(&a).unwrap());
    for step in 0..40 {
        solvers[1].set_matrix(&a.scale(1.0).unwrap()).unwrap();
        for solver in &mut solvers {
            x.fill(0.0).and_then(|()| solver.solve(&b, &mut x)).unwrap();
            assert!(step > 0 || chosen(solver) == "amg", "{}", solver.view());
        }
    }
    assert_eq!(solvers.each_ref().map(chosen), ["ldlt", "amg", "amg"]);

    let mut many = Vector::zeros_with_columns(a.row_partition(), 50).unwrap();
    let (mut solutions, mut solver) =
        (many.duplicate().unwrap(), Method::auto().build(&a).unwrap());
    many.fill(1.0).and_then(|()| solver.solve(&many, &mut solutions)).unwrap();
    assert_eq!(chosen(&solver), "ldlt");
});

rank_test!(the_discipline_is_told_from_the_matrix, [1, 2], |comm| {
    let context = context(comm);
    let line = Line { cells: 40, order: 4, basis: Basis::Hierarchical };
    // A zero on the diagonal would pass for a constraint.
    let mut transport = fields::transport(30, 4, |cell| cell);
    transport.iter_mut().filter(|it| it.0 == it.1 && it.2 == 0.0).for_each(|it| it.2 = 0.2);
    let nodal = Line { cells: 70, order: 2, basis: Basis::Nodal };
    for (entries, expected) in [
        (line.diffusion(), "pmg"),
        (fields::discontinuous(70), "pmg"),
        (nodal.diffusion(), "amg"),
        (nodal.on_square(nodal, [None; 2]), "jacobi"),
        (fields::flood(40, 0), "cpr"),
        (transport, "block-ilu"),
    ] {
        let rows = Partition::uniform(&context, fields::height(&entries) as u64).unwrap();
        let (report, view) = attempt(&iterative(), &assembled(&rows, &rows, &entries));
        assert!(report.converged() && view.parts[0].name == expected, "{report}\n{view}");
    }
});
