//! What complete factorisations have beyond incomplete ones: pivoting, inertia, precision and limits.

use biloba::ErrorKind::{Limit, Numerical};
use biloba::comm::testing::{check, rank_test};
use biloba::{C64, Context, Matrix, Method, Partition, Precision, Precond, Rows, Scalar, problems};
use nalgebra::DMatrix;
use proptest::prelude::*;

use crate::factors::{inverts, says, small, solve, spread};
use crate::inertia::inertia;
use crate::layout::{all_hold, assert_fails, context};
use crate::support::Noise;

/// Banded with scattered entries, and mostly zeros on the diagonal, so that pivots are delayed.
pub fn hollow<T: Scalar>(n: usize, noise: &mut Noise) -> DMatrix<C64> {
    DMatrix::from_fn(n, n, |i, j| {
        let is_stored = i == j + 1 || noise.below(if i == j { 4 } else { n }) == 0;
        if is_stored { noise.value(T::KIND) } else { C64::ZERO }
    })
}

fn signs(hermitian: &DMatrix<C64>) -> [u64; 3] {
    let spectrum = hermitian.symmetric_eigenvalues();
    let count = |sign: f64| spectrum.iter().filter(|&&value| sign * value > 1e-11).count() as u64;
    [count(1.0), count(-1.0), spectrum.len() as u64 - count(1.0) - count(-1.0)]
}

fn pivot_like_dense_factors<T: Scalar>(context: &Context, [symmetric, general]: [&Precond; 2]) {
    check(context.comm(), 6, (1..40usize, any::<u64>()), |(half, seed)| {
        let a = hollow::<T>(2 * half, &mut Noise(seed));
        let partition = Partition::uniform(context, 2 * half as u64)?;
        let (hermitian, mirrored) = (&a + a.adjoint(), &a + a.transpose());
        let skewed = &a - a.adjoint() * C64::from(0.5);
        let holds = |precond: &Precond, a: &DMatrix<C64>| {
            inverts::<T>(precond.clone(), &spread(&partition, a), a, 1e-7)
        };
        all_hold(&[
            ("Hermitian", holds(symmetric, &hermitian)?),
            ("symmetric", holds(symmetric, &mirrored)?),
            ("general", holds(general, &skewed)?),
            ("inertia", inertia(&spread::<T>(&partition, &hermitian)) == Some(signs(&hermitian))),
        ])
    });
}

rank_test!(indefinite_matrices_are_pivoted, [1, 2], |comm| {
    pivot_like_dense_factors::<f64>(&context(comm), [&Precond::ldlt(), &Precond::lu()]);
    pivot_like_dense_factors::<C64>(&context(comm), [&Precond::ldlt(), &Precond::lu()]);
});

// Never in this process: MUMPS would start MPI here, and no later test could launch ranks.
#[cfg(feature = "mumps")]
#[test]
fn mumps_factors_the_distributed_matrix() {
    biloba::comm::testing::on_ranks(&[1, 2, 3], factor_by_mumps);
}

#[cfg(feature = "mumps")]
fn factor_by_mumps(comm: &biloba::comm::Communicator) {
    let context = context(comm);
    pivot_like_dense_factors::<f64>(&context, [&Precond::mumps(); 2]);
    pivot_like_dense_factors::<C64>(&context, [&Precond::mumps(); 2]);

    let a = problems::poisson::<f64>(&context, &[12, 12, 12]).unwrap();
    let b = biloba::Vector::from_fn(a.row_partition(), |i| (i % 5) as f64).unwrap();
    let mut solver = Method::gmres().precond(Precond::mumps()).build(&a).unwrap();
    let skewed = a.map(|i, j, value| if i < j { 0.5 * value } else { value }).unwrap();
    for changed in [a.shift(-0.5).unwrap(), skewed] {
        solver.refresh(&changed).unwrap();
        assert_eq!(solver.solve(&b, &mut b.duplicate().unwrap()).unwrap().iterations, 1);
    }
    let with_nan = small(&context, &[1.0, 0.0, 0.0, f64::NAN]);
    assert_fails(Precond::mumps().build(&with_nan), Numerical, "NaN in row 1");
}

#[test]
fn the_inertia_counts_the_modes_below_a_shift() {
    let (edge, shift) = (14, 1.234);
    let a = problems::poisson::<f64>(&Context::local().unwrap(), &[edge; 3]).unwrap();
    let wave = |k: u64| {
        2.0 - 2.0 * (std::f64::consts::PI * (k % edge + 1) as f64 / (edge + 1) as f64).cos()
    };
    let below =
        (0..edge.pow(3)).filter(|k| wave(*k) + wave(k / edge) + wave(k / edge / edge) < shift);
    let below = below.count() as u64;
    assert_eq!(inertia(&a.shift(-shift).unwrap()), Some([edge.pow(3) - below, below, 0]));

    let context = Context::local().unwrap();
    assert_eq!(inertia(&small(&context, &[1.0, 1.0, 1.0, 1.0])), Some([1, 0, 1]));
    let general = small(&context, &[2.0, 1.0, 0.0, 2.0]);
    assert_fails(Precond::ldlt().build(&general), Numerical, "symmetric or Hermitian");
}

#[test]
fn factors_are_narrow_only_where_refinement_converges() {
    let edge = 36;
    let context = Context::builder().threads(2).build(&biloba::comm::Communicator::solo()).unwrap();
    let a = problems::poisson::<f64>(&context, &[edge; 3]).unwrap();
    let least = 6.0 - 6.0 * (std::f64::consts::PI / (edge + 1) as f64).cos();
    for (a, precision) in [(a.clone(), "in f32"), (a.shift(1e-10 - least).unwrap(), "in f64")] {
        let (iterations, view) = solve(Method::gmres().precond(Precond::ldlt()), &a);
        assert!(iterations <= 4 && says(&view, precision), "{iterations}, {view}");
    }
}

rank_test!(the_memory_limit_is_close_to_the_factors, [1, 3], |comm| {
    let a = problems::poisson::<f64>(&context(comm), &[16, 16, 16]).unwrap();
    for precond in [Precond::lu(), Precond::cholesky(), Precond::ldlt()] {
        let precond = precond.precision(Precision::F64);
        let megabytes =
            solve(Method::gmres().precond(precond.clone()), &a).1.entries as usize * 8 / 1_000_000;
        assert_fails(
            precond.clone().memory_limit_mb(megabytes).build(&a),
            Limit,
            "memory_limit_mb",
        );
        assert!(precond.memory_limit_mb(2 * megabytes + 2).build(&a).is_ok());
    }
});

#[test]
fn a_mean_constraint_adds_only_its_own_row_and_column() {
    let context = Context::local().unwrap();
    let (grid, n) = (problems::poisson::<f64>(&context, &[70, 70]).unwrap(), 4900);
    let mut rows = Rows::default();
    (0..n).for_each(|i| rows.push(grid.row(i as usize).chain([(n, 1.0)])));
    rows.push((0..n).map(|j| (j, 1.0)));
    let partition = Partition::uniform(&context, n + 1).unwrap();
    let bordered = Matrix::from_rows(&partition, &partition, rows).unwrap();
    for precond in [Precond::lu(), Precond::ldlt()] {
        let method = Method::gmres().precond(precond.memory_limit_mb(10));
        let [plain, with_mean] = [&grid, &bordered].map(|a| solve(method.clone(), a).1.entries);
        assert!(with_mean <= plain + plain / 5, "{plain} and {with_mean}");
    }
}
