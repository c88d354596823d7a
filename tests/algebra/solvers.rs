use biloba::ErrorKind::{InvalidInput, NotConverged, Numerical, Overflow};
use biloba::comm::testing::{check, rank_test};
use biloba::{C64, Context, Matrix, Method, Partition, Precision, Precond, Scalar, Vector};
use nalgebra::DMatrix;
use nalgebra_sparse::CsrMatrix;
use proptest::prelude::*;

use crate::layout::{Layout, all_hold, assert_fails, context, whole_vector};
use crate::support::{Noise, for_each_scalar};

fn distribute<T: Scalar>(partition: &Partition, whole: &DMatrix<T>) -> Matrix<T> {
    Matrix::from_nalgebra(partition, partition, &CsrMatrix::from(whole)).unwrap()
}

fn everywhere<T: Scalar>(x: &Vector<T>) -> DMatrix<C64> {
    let gathered = x.gather(0).unwrap().map_or(Vec::new(), |whole| whole.as_slice().to_vec());
    let values = x.partition().context().comm().broadcast_vec(gathered, 0).unwrap();
    DMatrix::from_vec(x.partition().global_len() as usize, x.columns(), values).map(T::to_c64)
}

/// A Hermitian matrix of whole numbers, with twice the diagonal that would make it dominant.
fn definite<T: Scalar>(n: usize, noise: &mut Noise) -> DMatrix<C64> {
    let mut a = DMatrix::<C64>::zeros(n, n);
    for (i, j) in (0..n).flat_map(|i| [(i, i / 2), (i, i * 2 / 3)]).filter(|(i, j)| i != j) {
        a[(i, j)] = noise.whole(T::KIND);
        a[(j, i)] = a[(i, j)].conj();
    }
    for i in 0..n {
        a[(i, i)] = (2.0 * a.row(i).map(C64::norm).sum().ceil() + 1.0).into();
    }
    a
}

fn reports_are_true<T: Scalar>(context: &Context) {
    let strategy = (Layout::any(15), prop_oneof![1..3usize, Just(11)], any::<bool>(), any::<u64>());
    check(context.comm(), 6, strategy, |(layout, columns, jacobi, seed)| {
        let (partition, noise) = (layout.partition(context), &mut Noise(seed));
        let whole = definite::<T>(partition.global_len() as usize, noise);
        let (b, whole_b) = whole_vector::<T>(&partition, columns, noise);
        let (mut x, _) = whole_vector::<T>(&partition, columns, noise);
        let rtol = (4.0 * T::KIND.precision.epsilon()).max(1e-12);
        let method = Method::cg().rtol(rtol).precond(if jacobi {
            Precond::jacobi()
        } else {
            Precond::none()
        });
        let report =
            method.build(&distribute(&partition, &whole.map(T::from_c64)))?.solve(&b, &mut x)?;

        let residual = &whole_b - whole * everywhere(&x);
        let relative = |j| residual.column(j).norm() / whole_b.column(j).norm().max(1e-300);
        let worst = (0..columns).map(relative).fold(0.0, f64::max);
        all_hold(&[
            ("claim", worst <= rtol),
            ("residual", (report.true_residual - worst).abs() <= 1e-14),
            // Jacobi leaves a condition number of at most 3, and so gains a factor of 3.7 a step.
            ("iterations", !jacobi || report.iterations <= 26),
        ])
    });
}

fn a_rounded_matrix_is_judged_as_given(context: &Context) {
    let partition = Partition::uniform(context, 2).unwrap();
    let whole = DMatrix::from_row_slice(2, 2, &[1.0 + 1.4 * 2f64.powi(-23), -1.0, -1.0, 1.0]);
    let (exact, b) =
        (distribute(&partition, &whole), Vector::from_fn(&partition, |i| 1.0 - i as f64).unwrap());
    let mut x = Vector::<f32>::zeros(&partition).unwrap();
    let mut solver = Method::cg().rtol(1e-3).build(&exact.convert().unwrap()).unwrap();
    let report = solver.try_solve_against(&exact, &b, &mut x).unwrap().report;
    let residual = (everywhere(&b) - whole.map(C64::from) * everywhere(&x)).norm();
    assert!(
        (report.true_residual - residual).abs() < 1e-8 && report.converged() == (residual <= 1e-3),
        "{report}"
    );
}

fn mistakes_reach_every_rank(context: &Context) {
    let partition = Partition::uniform(context, 3).unwrap();
    let diagonal =
        |last| distribute(&partition, &DMatrix::from_diagonal(&nalgebra::dvector![1.0, 2.0, last]));
    let jacobi = Method::cg().precond(Precond::jacobi());
    assert_fails(jacobi.build(&diagonal(0.0)), Numerical, "zero on the diagonal in row 2");
    let narrow = Method::cg().precond(Precond::jacobi().precision(Precision::F16));
    assert_fails(narrow.build(&diagonal(1e-9)), Overflow, "row 2");
    assert_fails(Method::cg().rtol(f64::NAN).build(&diagonal(1.0)), InvalidInput, "rtol");
    assert_fails("gmress".parse::<Method>(), InvalidInput, "use auto, cg");

    let mut solver =
        Method::cg().precond(Precond::none()).max_iters(1).build(&diagonal(3.0)).unwrap();
    let vector = |last| Vector::from_fn(&partition, |i| if i == 2 { last } else { 1.0 }).unwrap();
    assert_fails(solver.solve(&vector(1.0), &mut vector(0.0)), NotConverged, "iteration limit");
    assert_fails(
        solver.solve(&vector(f64::NAN), &mut vector(0.0)),
        InvalidInput,
        "right-hand side holds NaN",
    );
    assert_fails(
        solver.solve(&vector(1.0), &mut vector(f64::INFINITY)),
        InvalidInput,
        "guess holds NaN",
    );
}

rank_test!(solves_are_checked_by_nalgebra, |comm| {
    let context = context(comm);
    for_each_scalar!(reports_are_true(&context));
});

rank_test!(solves_at_the_edges, |comm| {
    let context = context(comm);
    a_rounded_matrix_is_judged_as_given(&context);
    mistakes_reach_every_rank(&context);
});
