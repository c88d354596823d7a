//! What complete factors tell besides solutions: the determinant, and solves with one triangle.

use biloba::ErrorKind::{InvalidInput, Limit};
use biloba::comm::testing::{check, rank_test};
use biloba::{
    C64, Context, Matrix, Method, Partition, Precond, Scalar, Solver, Triangle, Vector, problems,
};
use nalgebra::DMatrix;
use proptest::prelude::*;

use crate::direct::hollow;
use crate::factors::{says, small, spread};
use crate::layout::{all_hold, assert_fails, context};
use crate::support::Noise;

fn by<T: Scalar>(precond: Precond, a: &Matrix<T>) -> Solver<T> {
    Method::auto().precond(precond).build(a).unwrap()
}

fn match_dense_determinants<T: Scalar>(context: &Context) {
    check(context.comm(), 6, (1..40usize, any::<u64>()), |(half, seed)| {
        let (n, noise) = (2 * half, &mut Noise(seed));
        let (a, partition) = (hollow::<T>(n, noise), Partition::uniform(context, n as u64)?);
        let definite = &a * a.adjoint() + DMatrix::identity(n, n);
        let general = &a - a.adjoint() * C64::from(0.5);
        // Three diagonal blocks, of which one is a single row, with the rows out of order.
        let block = |i: usize| usize::from(i > 0) + usize::from(i > 3 * n / 4);
        let triangular = |i, j| if block(j) > block(i) { C64::ZERO } else { definite[(i, j)] };
        let reducible = DMatrix::from_fn(n, n, |i, j| triangular((i + 1) % n, j));
        let holds = |precond: Precond, a: &DMatrix<C64>| {
            let found = by(precond, &spread::<T>(&partition, a)).log_determinant().unwrap();
            (found.sign.to_c64() * found.logarithm.exp() / a.determinant() - 1.0).norm() < 1e-8
        };
        all_hold(&[
            ("definite", holds(Precond::cholesky(), &definite)),
            ("negative", holds(Precond::cholesky(), &-&definite)),
            ("Hermitian", holds(Precond::ldlt(), &(&a + a.adjoint()))),
            ("symmetric", holds(Precond::ldlt(), &(&a + a.transpose()))),
            ("general", holds(Precond::lu(), &general)),
            ("reducible", holds(Precond::lu(), &reducible)),
        ])
    });
}

rank_test!(determinants_match_dense_ones, [1, 3], |comm| {
    match_dense_determinants::<f64>(&context(comm));
    match_dense_determinants::<C64>(&context(comm));
    let of = |values: &[f64]| {
        let found = by(Precond::ldlt(), &small(&context(comm), values)).log_determinant().unwrap();
        found.sign * found.logarithm.exp()
    };
    assert_eq!(of(&[1.0, 1.0, 1.0, 1.0]), 0.0);
    let negative = small(&context(comm), &[-4.0]);
    assert_eq!(by(Precond::cholesky(), &negative).log_determinant().unwrap().sign, -1.0);
});

#[test]
fn a_determinant_takes_current_factors_in_f64() {
    let edge = 36;
    let a = problems::poisson::<f64>(&Context::local().unwrap(), &[edge; 3]).unwrap();
    let wave = |k: u64| {
        2.0 - 2.0 * (std::f64::consts::PI * (k % edge + 1) as f64 / (edge + 1) as f64).cos()
    };
    let eigenvalues = (0..edge.pow(3)).map(|k| wave(k) + wave(k / edge) + wave(k / edge / edge));
    let exact: f64 = eigenvalues.map(f64::ln).sum();
    let mut solver = by(Precond::cholesky(), &a);
    assert!(says(&solver.view().parts[0], "in f32"));
    let found = solver.log_determinant().unwrap();
    assert!(found.sign == 1.0 && (found.logarithm - exact).abs() < 1e-8, "{found:?}");

    solver.set_matrix(&a.shift(1.0).unwrap()).unwrap();
    assert_fails(solver.log_determinant(), InvalidInput, "refresh");
    assert_fails(by(Precond::jacobi(), &a).log_determinant(), InvalidInput, "no factors");
    let short = Precond::cholesky().memory_limit_mb(70);
    assert_fails(by(short, &a).log_determinant(), Limit, "memory_limit_mb");
}

rank_test!(triangles_multiply_to_the_matrix, [1, 3], |comm| {
    let (n, context) = (45, context(comm));
    let (a, rows) = (hollow::<C64>(n, &mut Noise(1)), Partition::uniform(&context, 45).unwrap());
    let identity = DMatrix::<C64>::identity(n, n);
    let definite = &a * a.adjoint() + &identity;
    let b = Vector::from_nalgebra(&rows, &identity).unwrap();
    let mut solver = by(Precond::cholesky(), &spread::<C64>(&rows, &definite));
    let mut inverse = |triangle| {
        let mut x = b.duplicate().unwrap();
        solver.solve_triangle(triangle, &b, &mut x).unwrap();
        x.gather(0).unwrap()
    };
    if let (Some(lower), Some(upper)) = (inverse(Triangle::Lower), inverse(Triangle::Upper)) {
        assert!((&lower - upper.adjoint()).norm() < 1e-12);
        assert!((lower * &definite * upper - identity).norm() < 1e-12);
    }
    for (precond, a) in [(Precond::lu(), definite.clone()), (Precond::cholesky(), -definite)] {
        let mut other = by(precond, &spread::<C64>(&rows, &a));
        let refused = other.solve_triangle(Triangle::Upper, &b, &mut b.duplicate().unwrap());
        assert_fails(refused, InvalidInput, "positive definite");
    }
});
