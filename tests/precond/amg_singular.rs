//! Multigrid on matrices that are singular, or nearly so.

use biloba::comm::testing::rank_test;
use biloba::{Context, Matrix, Method, NullSpace, Precision, Precond, Vector};

use crate::amg::{grid, irregular, solve, spring};
use crate::layout::context;

/// A floating grid with inclusions, and a right-hand side in its range.
fn floating(context: &Context, contrast: f64) -> (Matrix<f64>, Vector<f64>) {
    let weight = |i: u64| if i % 60 % 15 < 6 && i / 60 % 15 < 6 { contrast } else { 1.0 };
    let link = |i: u64, _| spring(weight(i) * (1.0 + (i % 7) as f64 / 3.0));
    let a = grid(context, 60, link).finish().unwrap();
    let mut b = irregular(a.row_partition());
    NullSpace::constants(a.row_partition()).unwrap().remove_from(&mut b).unwrap();
    (a, b)
}

rank_test!(a_null_space_need_not_be_declared_or_exact, [3], |comm| {
    let context = context(comm);
    let ((a, b), (even, _)) = (floating(&context, 1e3), floating(&context, 1.0));
    let constants = NullSpace::constants(a.row_partition()).unwrap();
    let cases = [
        ("declared", a.clone().with_null_space(&constants).unwrap()),
        ("undeclared", a.clone()),
        ("grounded faintly", a.shift(1e-9).unwrap()),
        ("assembled in f32", even.convert::<f32>().unwrap().convert().unwrap()),
    ];
    for (name, a) in cases {
        let taken = solve(&mut Method::cg().precond(Precond::amg()).build(&a).unwrap(), &b);
        assert!(taken <= 60, "{name}: {taken} iterations");
    }
});

// With the projection on one side only, the preconditioner would not be symmetric on such a b.
rank_test!(a_part_of_b_outside_the_range_does_not_derail_cg, [2], |comm| {
    let (a, mut b) = floating(&context(comm), 1e3);
    let a = a.clone().with_null_space(&NullSpace::constants(a.row_partition()).unwrap()).unwrap();
    let method = Method::cg().precond(Precond::amg().precision(Precision::F32));
    let clean = solve(&mut method.build(&a).unwrap(), &b);
    b.axpy(1e-8, &Vector::from_fn(a.row_partition(), |_| 1.0).unwrap()).unwrap();
    assert!(solve(&mut method.build(&a).unwrap(), &b) <= clean + 1);
});

// Rounded to f32, the rows of the stiff inclusions lose what ties them to the rest.
rank_test!(a_hierarchy_that_fails_in_f32_is_rebuilt_wider, [2], |comm| {
    let a = floating(&context(comm), 1e12).0.shift(1.0).unwrap();
    let (b, method) = (irregular(a.row_partition()), Method::cg().rtol(1e-3).max_iters(240));
    let mut solver = method.clone().precond(Precond::amg()).build(&a).unwrap();
    solve(&mut solver, &b);
    let view = solver.view().to_string();
    assert!(view.contains("rebuilt in f64") && !view.contains("f32"), "{view}");

    let mut narrow = method.precond(Precond::amg().precision(Precision::F32)).build(&a).unwrap();
    assert!(narrow.solve(&b, &mut Vector::zeros(a.row_partition()).unwrap()).is_err());
});
