//! Block Jacobi, Schwarz and reordering against dense models, on any device.

use biloba::comm::testing::check;
use biloba::{
    C64, Context, Matrix, Method, Operator, Partition, Precision, Precond, Scalar, Vector,
};
use nalgebra::DMatrix;
use nalgebra_sparse::CsrMatrix;
use proptest::prelude::*;

use crate::layout::{Layout, all_hold, whole_vector};
use crate::support::Noise;

/// A sparse matrix of whole numbers with a dominant diagonal, and no symmetry even of its pattern.
pub fn dominant<T: Scalar>(partition: &Partition, noise: &mut Noise) -> (Matrix<T>, DMatrix<C64>) {
    let n = partition.global_len() as usize;
    let mut whole = DMatrix::from_diagonal_element(n, n, C64::from(11.0));
    for i in 0..n {
        for j in [(i + 1) % n, (i + n - 1) % n, noise.below(n)] {
            whole[(i, j)] += noise.whole(T::KIND);
        }
    }
    let sparse = CsrMatrix::from(&whole.map(T::from_c64));
    (Matrix::from_nalgebra(partition, partition, &sparse).unwrap(), whole)
}

/// Whether this rank's entries are within `tolerance` of `expected`. Not collective.
pub fn near<T: Scalar>(vector: &Vector<T>, expected: &DMatrix<C64>, tolerance: f64) -> bool {
    let column = |j| vector.partition().owned().map(move |i| expected[(i as usize, j)]);
    let mut pairs =
        vector.to_local_vec().unwrap().into_iter().zip((0..expected.ncols()).flat_map(column));
    pairs.all(|(found, expected)| (found.to_c64() - expected).norm() <= tolerance)
}

fn solve(a: DMatrix<C64>, b: &DMatrix<C64>) -> DMatrix<C64> {
    if a.is_empty() { b.clone() } else { a.lu().solve(b).unwrap() }
}

fn block_diagonal(a: DMatrix<C64>, size: usize) -> DMatrix<C64> {
    a.map_with_location(|i, j, value| value * f64::from(i / size == j / size))
}

fn tolerance<T: Scalar>() -> f64 {
    16.0 * T::KIND.precision.epsilon()
}

pub fn block_jacobi_matches<T: Scalar>(context: &Context, cases: u32) {
    check(
        context.comm(),
        cases,
        (Layout::any(9), 1..8usize, any::<u64>()),
        |(layout, size, seed)| {
            let (partition, noise) = (layout.partition(context), &mut Noise(seed));
            let (a, whole) = dominant::<T>(&partition, noise);
            let (x, whole_x) = whole_vector::<T>(&partition, 2, noise);
            let (mut y, expected) = (x.duplicate()?, solve(block_diagonal(whole, size), &whole_x));
            let (adaptive, mut checks) = (Precond::block_jacobi().block_size(size), Vec::new());
            for (name, precond, error) in [
                ("f64 inverse", adaptive.clone().precision(Precision::F64), 0.0),
                ("bf16 inverse", adaptive.clone().precision(Precision::Bf16), 5e-3),
                ("adaptive inverse", adaptive, 1e-3),
            ] {
                precond.build(&a)?.apply(&x, &mut y)?;
                checks.push((name, near(&y, &expected, tolerance::<T>() + error)));
            }
            all_hold(&checks)
        },
    );
}

pub fn schwarz_matches<T: Scalar>(context: &Context, cases: u32) {
    let strategy = (Layout::any(9), 0..4usize, any::<bool>(), any::<u64>());
    check(context.comm(), cases, strategy, |(layout, overlap, restricted, seed)| {
        let (partition, noise) = (layout.partition(context), &mut Noise(seed));
        let (a, whole) = dominant::<T>(&partition, noise);
        let (x, whole_x) = whole_vector::<T>(&partition, 2, noise);
        let (n, owners) = (whole.nrows(), layout.owners(context.comm().size()));
        let (mut expected, mut entries) = (DMatrix::zeros(n, 2), 0);
        for rank in 0..context.comm().size() {
            let mut rows: Vec<_> = (0..n).filter(|&i| owners[i] == rank).collect();
            for _ in 0..overlap {
                rows =
                    (0..n).filter(|&j| rows.iter().any(|&i| whole[(i, j)] != C64::ZERO)).collect();
            }
            entries += rows.chunks(5).map(|block| block.len().pow(2) as u64).sum::<u64>();
            let local = block_diagonal(whole.select_rows(&rows).select_columns(&rows), 5);
            let local = solve(local, &whole_x.select_rows(&rows));
            for (at, &i) in
                rows.iter().enumerate().filter(|&(_, &i)| !restricted || owners[i] == rank)
            {
                (0..2).for_each(|j| expected[(i, j)] += local[(at, j)]);
            }
        }
        let local = Precond::block_jacobi().block_size(5).precision(Precision::F64);
        let schwarz = Precond::schwarz(local).overlap(overlap).restricted(restricted);
        let mut y = x.duplicate()?;
        schwarz.build(&a)?.apply(&x, &mut y)?;
        let view = Method::cg().precond(schwarz).build(&a)?.view();
        all_hold(&[
            ("result", near(&y, &expected, tolerance::<T>())),
            ("count", view.entries == entries),
        ])
    });
}

pub fn reordering_is_invisible<T: Scalar>(context: &Context, cases: u32) {
    check(
        context.comm(),
        cases,
        (Layout::any(9), 1..4usize, any::<u64>()),
        |(layout, size, seed)| {
            let (partition, noise) = (layout.partition(context), &mut Noise(seed));
            let (general, whole) = dominant::<T>(&partition, noise);
            let whole = &whole + whole.adjoint();
            let a = general.add_scaled(T::Wide::from_real(1.0), &general.adjoint()?)?;
            let a = a.with_block_size(if whole.nrows() % size == 0 { size } else { 1 })?;
            let (b, whole_b) = whole_vector::<T>(&partition, 2, noise);
            let (mut x, _) = whole_vector::<T>(&partition, 2, noise);
            let (expected, error) = (solve(whole, &whole_b), 1e3 * tolerance::<T>());
            let method = Method::cg().rtol(0.1 * error).reorder(true);
            let mut solver =
                method.clone().precond(Precond::schwarz(Precond::block_jacobi())).build(&a)?;
            solver.solve(&b, &mut x)?;
            let mut checks = vec![("solution", near(&x, &expected, error))];
            checks.push(("guess", solver.solve(&b, &mut x)?.iterations == 0));
            checks.push(("view", solver.view().to_string().contains("reordered")));

            let doubled = a.scale(T::Wide::from_real(2.0))?;
            solver.refresh(&doubled)?;
            solver.solve(&b, &mut x)?;
            checks.push(("refreshed solution", near(&x, &expected.scale(0.5), error)));
            let exact =
                doubled.convert::<T::Wide>()?.scale(T::Wide::from_real(1.0 + 1.0 / 64.0))?;
            let report = solver.try_solve_against(&exact, &b.convert()?, &mut x)?.report;
            let against = near(&x, &expected.scale(32.0 / 65.0), error);
            checks.push(("solution of the exact matrix", report.converged() && against));

            // An exact inverse ends the solve at once only if it sees the caller's order.
            let whole_block = Precond::block_jacobi().block_size(64).precision(Precision::F64);
            let own: Operator<T> = whole_block.build(&a)?;
            let report = method.build_with(&a, own)?.solve(&b, &mut x)?;
            checks
                .push(("own preconditioner", report.iterations <= 1 && near(&x, &expected, error)));
            all_hold(&checks)
        },
    );
}
