use biloba::ErrorKind::{Application, InvalidInput};
use biloba::comm::testing::rank_test;
use biloba::{
    Assembly, Error, Matrix, Method, Norm, NullSpace, Operator, Partition, Precision, Precond,
    Vector,
};

use crate::layout::{assert_fails, context};
use crate::{LAPLACE, residual, stencil, vectors};

rank_test!(closures_take_the_same_steps_as_matrices, [3], |comm| {
    let a = stencil(&context(comm), 15, LAPLACE);
    let (rows, copy) = (a.row_partition(), a.clone());
    let free = Operator::from_fn(rows, move |x, y| copy.apply(x, y));
    let quarter = Operator::from_fn(rows, |x, y| y.axpby(0.25, x, 0.0));
    let iterations = |solver: biloba::Result<biloba::Solver<f64>>| {
        let (b, mut x) = vectors(rows);
        let report = solver.unwrap().solve(&b, &mut x).unwrap();
        assert!(residual(&a, &b, &x) <= 1e-8);
        report.iterations
    };
    let plain = iterations(Method::cg().precond(Precond::jacobi()).build(&a));
    assert_eq!(iterations(Method::cg().build_with(&free, quarter)), plain);
    assert_eq!(iterations(Method::auto().build(&free)), plain);
    let exact = Precond::lu().precision(Precision::F64).build(&a).unwrap();
    assert_eq!(iterations(Method::auto().build_with(&free, exact)), 1);
    let inner = Method::cg().rtol(1e-3).build(&a).unwrap();
    assert!(iterations(Method::fcg().build_with(&free, inner)) <= 3);
    let impossible = Method::cg().precond(Precond::ic()).build(&free);
    assert_fails(impossible, InvalidInput, "without a matrix");
});

rank_test!(one_ranks_error_reaches_all, [3], |comm| {
    let a = stencil(&context(comm), 15, LAPLACE);
    let (copy, fails, mut calls) = (a.clone(), comm.rank() == comm.size() - 1, 0);
    let free = Operator::from_fn(a.row_partition(), move |x, y| {
        copy.apply(x, y)?;
        calls += 1;
        if fails && calls == 4 { Err(Error::new(Application, "mesh tangled")) } else { Ok(()) }
    });
    let (b, mut x) = vectors(a.row_partition());
    let mut solver = Method::cg().build(free).unwrap();
    assert_fails(solver.solve(&b, &mut x), Application, "mesh tangled");
    solver.solve(&b, &mut x).unwrap();
});

/// The Laplacian of two rings of nodes, whose null space is the constants on each.
fn two_rings(partition: &Partition) -> Matrix<f64> {
    let (mut rows, n) = (Assembly::new(partition), partition.global_len());
    for i in partition.owned() {
        let (nodes, weight) = ([i, (i + 2) % n], 1.0 + (i % 5) as f64);
        rows.add_block(&nodes, &nodes, &[weight, -weight, -weight, weight]);
    }
    rows.finish().unwrap()
}

rank_test!(a_singular_system_is_solved_outside_its_null_space, [3], |comm| {
    let partition = Partition::uniform(&context(comm), 60).unwrap();
    let spanning = nalgebra::DMatrix::from_fn(60, 2, |i, j| (i % 2 + j) as f64);
    let null_space =
        NullSpace::new(&Vector::from_nalgebra(&partition, &spanning).unwrap()).unwrap();
    let a = two_rings(&partition).with_null_space(&null_space).unwrap();
    let even = Vector::from_fn(&partition, |i| (1 - i % 2) as f64).unwrap();
    let methods = [
        Method::auto(),
        Method::cg().precond(Precond::jacobi()),
        Method::gmres().precond(Precond::ilu()),
    ];
    for method in methods {
        let (mut b, mut x) = vectors(&partition);
        let mut solver = method.max_iters(400).build(&a).unwrap();
        assert!(solver.solve(&b, &mut x.duplicate().unwrap()).is_err(), "b is outside the range");
        null_space.remove_from(&mut b).unwrap();
        solver.solve(&b, &mut x).unwrap();
        assert!(residual(&a, &b, &x) <= 1e-8);
        assert!(
            x.dot(&even).unwrap().abs().max(x.mean().unwrap().abs())
                < 1e-9 * x.norm(Norm::Two).unwrap()
        );
    }
    let twice = Vector::from_nalgebra(&partition, &spanning.map(|_| 1.0)).unwrap();
    assert_fails(NullSpace::new(&twice), InvalidInput, "null vector 1");
});

rank_test!(new_values_keep_or_refresh_the_preconditioner, [2], |comm| {
    let context = context(comm);
    let (old, new) =
        (stencil(&context, 9, LAPLACE), stencil(&context, 9, [6.0, -2.0, -1.0, -1.0, -1.5]));
    let mut solver =
        Method::gmres().precond(Precond::lu().precision(Precision::F64)).build(&old).unwrap();
    let iterations = |solver: &mut biloba::Solver<f64>| {
        let (b, mut x) = vectors(new.row_partition());
        let report = solver.solve(&b, &mut x).unwrap();
        assert!(residual(&new, &b, &x) <= 1e-8);
        report.iterations
    };
    solver.set_matrix(&new).unwrap();
    assert!(iterations(&mut solver) > 5);
    solver.refresh(&new).unwrap();
    assert_eq!(iterations(&mut solver), 1);
    assert_fails(solver.refresh(&two_rings(new.row_partition())), InvalidInput, "pattern");
    assert_eq!(iterations(&mut solver), 1);
});

rank_test!(narrow_inner_solves_refine_to_f64, [2], |comm| {
    let a = stencil(&context(comm), 8, LAPLACE);
    for precision in [Precision::F32, Precision::F16, Precision::Bf16] {
        let inner = Precond::solver(Method::cg().precond(Precond::jacobi())).precision(precision);
        let (mut b, mut x) = vectors(a.row_partition());
        b.scale(1e-200).unwrap();
        let report =
            Method::ir().rtol(1e-13).precond(inner).build(&a).unwrap().solve(&b, &mut x).unwrap();
        assert!(report.iterations <= 20 && residual(&a, &b, &x) <= 1e-13, "{precision}: {report}");
    }
});

#[test]
fn pipelined_cg_does_not_take_a_narrow_preconditioner_for_an_indefinite_one() {
    for edge in [12, 40] {
        let a = stencil(&biloba::Context::local().unwrap(), edge, LAPLACE);
        for precond in [Precond::amg(), Precond::ic(), Precond::cholesky()] {
            let method = Method::pipecg().rtol(1e-12).precond(precond.precision(Precision::F32));
            let (b, mut x) = vectors(a.row_partition());
            method.build(&a).unwrap().solve(&b, &mut x).unwrap();
        }
    }
}

rank_test!(a_preconditioner_on_its_own_is_linear_over_the_whole_range, [2], |comm| {
    let a = stencil(&context(comm), 20, LAPLACE);
    let rows = a.row_partition();
    for name in ["amg", "ilu", "ic", "ilut", "block-jacobi", "schwarz"] {
        let built = name.parse::<Precond>().unwrap().build(&a).unwrap();
        let units = [0, 1000, -1000, 140, -160].map(|power| 2f64.powi(power));
        let wave = |i: usize, j: usize| units[j] * (1 + i % 5) as f64;
        let x = Vector::from_nalgebra(rows, &nalgebra::DMatrix::from_fn(400, 5, wave)).unwrap();
        let mut y = x.duplicate().unwrap();
        built.apply(&x, &mut y).unwrap();
        let values = y.to_local_vec().unwrap();
        let columns = values.chunks(rows.local_len()).zip(units);
        let is_alike = |(column, unit): (&[f64], f64)| {
            column
                .iter()
                .zip(&values)
                .all(|(value, first)| (value / unit / first - 1.0).abs() < 1e-6)
        };
        assert!(columns.into_iter().all(is_alike), "{name}");
    }
});
