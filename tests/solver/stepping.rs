//! Many solves on one pattern: the policy of `update`, and the projected guess.

use biloba::comm::testing::rank_test;
use biloba::{
    AssemblyPlan, C64, Context, ErrorKind, Matrix, Method, Partition, Precond, Scalar, Solver,
    Update, Vector,
};

use crate::layout::{assert_fails, context};
use crate::{LAPLACE, residual, stencil, vectors};

const EDGE: u64 = 64;

/// A grid whose links along x conduct `ratio` times as well as those along y.
fn grid(context: &Context) -> impl FnMut(f64) -> Matrix<f64> + use<> {
    let rows = Partition::uniform(context, EDGE * EDGE).unwrap();
    let links = rows
        .owned()
        .flat_map(|i| [(i % EDGE > 0).then(|| [i - 1, i]), (i >= EDGE).then(|| [i - EDGE, i])]);
    let links: Vec<_> = links.flatten().collect();
    let mut plan = AssemblyPlan::from_elements(&rows, &links).unwrap();
    move |ratio| {
        let compute = |link: usize, matrix: &mut [f64]| {
            let k = if links[link][1] - links[link][0] == 1 { ratio } else { 1.0 };
            matrix.copy_from_slice(&[k + 1e-3, -k, -k, k + 1e-3]);
        };
        plan.assemble_with(compute).unwrap()
    }
}

/// From zero, so that counts compare.
fn iterations(solver: &mut Solver<f64>, a: &Matrix<f64>) -> usize {
    let (b, mut x) = vectors(a.row_partition());
    let report = solver.solve(&b, &mut x).unwrap();
    assert!(residual(a, &b, &x) <= 1e-8);
    report.iterations
}

rank_test!(drifting_values_get_a_new_hierarchy_in_time, [1, 2], |comm| {
    let (mut matrix, method) = (grid(&context(comm)), Method::cg().precond(Precond::amg()));
    let [mut updated, mut refreshed, mut rebuilt] =
        [(); 3].map(|()| method.build(&matrix(1.0)).unwrap());
    let (mut totals, mut updates) = ([0; 3], Vec::new());
    for step in 0..30 {
        let a = matrix(1.4f64.powi((step - 5).max(0)));
        if step > 0 {
            updated.update(&a).unwrap();
            refreshed.refresh(&a).and(rebuilt.rebuild(&a)).unwrap();
        }
        for (total, solver) in totals.iter_mut().zip([&mut updated, &mut refreshed, &mut rebuilt]) {
            *total += iterations(solver, &a);
        }
        updates.extend(updated.last_update());
    }
    let count = |update| updates.iter().filter(|&&it| it == update).count();
    let story = format!("{totals:?} {updates:?}");
    assert!(
        updates[..5] == [Update::Kept; 5] && (1..10).contains(&count(Update::Rebuilt)),
        "{story}"
    );
    assert!(2 * totals[0] < totals[1] && 2 * totals[0] < 3 * totals[2], "{story}");
    assert!(
        updated
            .view()
            .to_string()
            .contains(&format!("kept the preconditioner {} times", count(Update::Kept)))
    );
    assert_eq!(refreshed.last_update(), None);
});

rank_test!(a_sudden_change_is_met_within_the_solve, [1, 3], |comm| {
    let mut matrix = grid(&context(comm));
    let (before, after) = (matrix(1.0), matrix(1e4));
    let cases = [
        (Method::auto().precond(Precond::amg()), Update::Rebuilt),
        (Method::cg().precond(Precond::amg()), Update::Rebuilt),
        (Method::ir().precond(Precond::cholesky()), Update::Refreshed),
    ];
    for (method, expected) in cases {
        let mut solver = method.build(&before).unwrap();
        assert_eq!(solver.update(&before), Ok(Update::Kept));
        iterations(&mut solver, &before);
        assert_eq!(solver.update(&after), Ok(Update::Kept));
        assert!(iterations(&mut solver, &after) < 90, "{method:?}");
        assert_eq!(solver.last_update(), Some(expected), "{method:?}");
        assert_eq!(solver.view().parts[0].name == "amg", expected == Update::Rebuilt);
    }
    // The caller's own choice stands.
    let mut solver = Method::cg().precond(Precond::amg()).build(&before).unwrap();
    iterations(&mut solver, &before);
    solver.refresh(&after).unwrap();
    assert!(iterations(&mut solver, &after) > 150);
});

rank_test!(multigrid_within_an_inner_solver_is_rebuilt, [1, 3], |comm| {
    let mut matrix = grid(&context(comm));
    let (before, after) = (matrix(1.0), matrix(1e4));
    for precond in [Precond::amg(), Precond::auto()] {
        let inner = Precond::solver(Method::cg().max_iters(2).precond(precond));
        let mut solver = Method::fcg().precond(inner).build(&before).unwrap();
        iterations(&mut solver, &before);
        solver.update(&after).unwrap();
        iterations(&mut solver, &after);
        assert_eq!(solver.last_update(), Some(Update::Rebuilt), "{}", solver.view());
        assert!(iterations(&mut solver, &after) < 30);
    }
});

rank_test!(an_update_follows_a_change_of_kind, [1, 3], |comm| {
    let a = stencil(&context(comm), 12, LAPLACE);
    let (mut solver, indefinite) = (Method::auto().build(&a).unwrap(), a.shift(-2.1).unwrap());
    iterations(&mut solver, &a);
    solver.update(&indefinite).unwrap();
    assert!(iterations(&mut solver, &indefinite) < 60);

    let (mut solver, windy) = (
        Method::auto().build(&a).unwrap(),
        a.map(|i, j, value| if j > i { -3.0 * value } else { value }).unwrap(),
    );
    solver.set_matrix(&windy).unwrap();
    assert!(
        iterations(&mut solver, &windy) < 500
            && solver.view().to_string().contains("not Hermitian")
    );
});

rank_test!(a_cheap_preconditioner_is_always_refreshed, [1], |comm| {
    let mut matrix = grid(&context(comm));
    let mut solver = Method::cg().precond(Precond::jacobi()).build(&matrix(1.0)).unwrap();
    iterations(&mut solver, &matrix(1.0));
    assert_eq!(solver.update(&matrix(1.1)), Ok(Update::Refreshed));
});

/// The iterations of each step, where the solutions lie in a space of three dimensions.
fn in_a_small_space<T: Scalar>(context: &Context, method: &Method, size: f64) -> Vec<usize> {
    let laplace = stencil(context, 20, LAPLACE).convert::<T>().unwrap();
    let (rows, mut solver) = (laplace.row_partition(), method.build(&laplace).unwrap());
    let step = |step: u64| {
        let a = laplace.shift(T::Wide::from_real(0.1 * step as f64)).unwrap();
        let term = |i: u64, k: u64| C64::cis((step * k) as f64) * C64::cis((i * i * k) as f64).re;
        let exact =
            Vector::from_fn(rows, |i| T::from_c64((1..4).map(|k| term(i, k)).sum::<C64>() * size))
                .unwrap();
        let (mut b, mut x) = (exact.duplicate().unwrap(), Vector::zeros(rows).unwrap());
        a.apply(&exact, &mut b).and(solver.set_matrix(&a)).unwrap();
        solver.solve(&b, &mut x).unwrap().iterations
    };
    (0..9).map(step).collect()
}

rank_test!(a_guess_finds_what_earlier_solutions_span, [1, 3], |comm| {
    let (context, plain) = (context(comm), Method::cg().precond(Precond::jacobi()));
    let method = plain.clone().projected_guess(4);
    let without = in_a_small_space::<f64>(&context, &plain, 1.0);
    let cases = [
        in_a_small_space::<f64>(&context, &method, 1.0),
        in_a_small_space::<f64>(&context, &method.clone().reorder(true), 1e200),
        in_a_small_space::<C64>(&context, &method.clone().projected_guess(30), 1e-200),
        in_a_small_space::<f32>(&context, &method, 1.0),
    ];
    for with in cases {
        // What is left is the earlier solves' own error.
        assert!(
            with[0] > 10
                && with[3..].iter().zip(&without[3..]).all(|(with, without)| 4 * with < *without),
            "{with:?} {without:?}"
        );
    }
});

rank_test!(a_guess_leaves_other_solves_as_they_are, [1, 3], |comm| {
    let a = stencil(&context(comm), 20, LAPLACE);
    let (rows, mut solver) =
        (a.row_partition(), Method::cg().projected_guess(2).build(&a).unwrap());
    let (mut b, mut x) = vectors(rows);
    solver.solve(&x.duplicate().unwrap(), &mut x).unwrap();
    let counts = [(); 4].map(|()| iterations(&mut solver, &a));
    assert!(counts[0] > 0 && counts[1..] == [0; 3], "{counts:?}");
    let mut two = Vector::zeros_with_columns(rows, 2).unwrap();
    two.view_mut(1..).unwrap().copy_from(&b).unwrap();
    assert_eq!(
        solver.solve(&two, &mut Vector::zeros_with_columns(rows, 2).unwrap()).unwrap().iterations,
        counts[0]
    );
    b.fill(f64::NAN).unwrap();
    assert_fails(
        solver.solve(&b, &mut x),
        ErrorKind::InvalidInput,
        "the right-hand side holds NaN",
    );
    assert_fails(Method::cg().projected_guess(31).check(), ErrorKind::InvalidInput, "from 0 to 30");
});

rank_test!(tolerances_change_between_solves, [1, 3], |comm| {
    let a = stencil(&context(comm), 20, LAPLACE);
    let ((b, mut x), mut solver) =
        (vectors(a.row_partition()), Method::cg().precond(Precond::jacobi()).build(&a).unwrap());
    for rtol in [1e-2, 1e-11] {
        solver.set_tolerances(rtol, 0.0, 500).and(solver.rebuild(&a)).unwrap();
        solver.solve(&b, &mut x).unwrap();
        assert!((0.1 * rtol..=rtol).contains(&residual(&a, &b, &x)));
    }
    assert!(solver.view().to_string().contains("rtol 1e-11, at most 500 iterations"));
    let rtol = if comm.rank() == 0 { -1.0 } else { 0.1 };
    assert_fails(solver.set_tolerances(rtol, 0.0, 1), ErrorKind::InvalidInput, "rtol must be");
});

rank_test!(a_preconditioner_on_its_own_is_refreshed, [1, 3], |comm| {
    let context = context(comm);
    let a = stencil(&context, 20, LAPLACE);
    let (b, _) = vectors(a.row_partition());
    let applied = |operator: &biloba::Operator<f64>| {
        let mut y = vec![0.0; a.row_partition().local_len()];
        operator.apply_slices(b.local().unwrap(), &mut y).map(|()| y).unwrap()
    };
    let mut operator = Precond::amg().build(&a).unwrap();
    let first = applied(&operator);
    let is_scaled = |y: Vec<f64>, factor: f64| {
        y.iter().zip(&first).all(|(y, first)| (y * factor - first).abs() < 1e-3)
    };
    operator.refresh(&a.scale(4.0).unwrap()).unwrap();
    // A clone that only one rank holds keeps the old values.
    let clone = (comm.rank() == 0).then(|| operator.clone());
    assert!(is_scaled(applied(&operator), 4.0));
    operator.refresh(&a.scale(16.0).unwrap()).unwrap();
    assert!(is_scaled(applied(&operator), 16.0));
    assert!(clone.filter(|_| comm.size() == 1).is_none_or(|clone| is_scaled(applied(&clone), 4.0)));
    assert_eq!(operator.view().unwrap().name, "amg");
    assert_fails(
        operator.refresh(&stencil(&context, 9, LAPLACE)),
        ErrorKind::InvalidInput,
        "lacks the pattern",
    );
});

rank_test!(an_update_recovers_from_failures, [1, 3], |comm| {
    let mut matrix = grid(&context(comm));
    let (good, (b, mut x)) = (matrix(1.0), vectors(matrix(1.0).row_partition()));
    let mut solver = Method::cg().precond(Precond::cholesky()).build(&good).unwrap();
    iterations(&mut solver, &good);
    assert_eq!(solver.update(&good.shift(-2.0).unwrap()), Ok(Update::Kept));
    assert_fails(solver.solve(&b, &mut x), ErrorKind::Numerical, "");
    assert_eq!(solver.update(&good), Ok(Update::Refreshed));
    assert!(iterations(&mut solver, &good) < 5);

    // The limit leaves no room for old values to show how slow they are.
    let mut solver = Method::cg().precond(Precond::cholesky()).max_iters(1).build(&good).unwrap();
    iterations(&mut solver, &good);
    let drifted = matrix(3.0);
    assert_eq!(solver.update(&drifted), Ok(Update::Kept));
    x.fill(0.0).unwrap();
    assert_fails(solver.solve(&b, &mut x), ErrorKind::NotConverged, "after 1 iteration");
    assert_eq!(solver.update(&drifted), Ok(Update::Refreshed));
});

rank_test!(a_refreshed_preconditioner_keeps_its_hints, [1, 3], |comm| {
    let a = stencil(&context(comm), 20, LAPLACE);
    let fields: Vec<_> = a.row_partition().owned().map(|row| row as usize % 3).collect();
    let mut operator =
        Precond::field_split().build(&a.clone().with_fields(&fields).unwrap()).unwrap();
    operator.refresh(&a).unwrap();
    assert_eq!(operator.view().unwrap().parts.len(), 3);
});

rank_test!(update_takes_other_patterns, [1, 3], |comm| {
    let context = context(comm);
    let full = stencil(&context, 24, [5.0, -1.5, -0.5, -1.0, -1.0]);
    let rows = full.row_partition().clone();
    let with_links = |steps: &[u64]| {
        let mut assembly = biloba::Assembly::new(&rows);
        for i in rows.owned() {
            assembly.add(i, i, 3.0);
            steps.iter().filter(|&&it| i >= it).for_each(|it| assembly.add(i, i - it, -1.0));
        }
        assembly.finish().unwrap()
    };
    let lu = Method::auto().precond(Precond::lu());
    for method in [Method::auto(), lu, Method::gmres().precond(Precond::ilu()).reorder(true)] {
        let mut solver = method.build(&full).unwrap();
        iterations(&mut solver, &full);
        let fewer = with_links(&[24]);
        solver.update(&fewer).unwrap();
        iterations(&mut solver, &fewer);
        // Only a solver that has kept the first pattern can be refreshed with it.
        solver.refresh(&full).unwrap();
        let others = with_links(&[2, 100]);
        assert_eq!(solver.update(&others).unwrap(), Update::Rebuilt);
        iterations(&mut solver, &others);
    }
});
