//! Incomplete and complete factorisations, against dense ones.

use biloba::ErrorKind::Numerical;
use biloba::comm::testing::{check, rank_test};
use biloba::{
    C32, C64, Context, Matrix, Method, NullSpace, Partition, Precision, Precond, Result, Scalar,
    Vector, View, problems,
};
use nalgebra::DMatrix;
use nalgebra_sparse::CsrMatrix;
use proptest::prelude::*;

use crate::layout::{Layout, all_hold, assert_fails, context, whole_vector};
use crate::support::{Noise, any_precision};

type Dense = DMatrix<C64>;

pub fn spread<T: Scalar>(partition: &Partition, whole: &Dense) -> Matrix<T> {
    Matrix::from_nalgebra(partition, partition, &CsrMatrix::from(&whole.map(T::from_c64))).unwrap()
}

pub fn small(context: &Context, entries: &[f64]) -> Matrix<f64> {
    let n = entries.len().isqrt();
    let whole = DMatrix::from_row_slice(n, n, entries).map(C64::from);
    spread(&Partition::uniform(context, n as u64).unwrap(), &whole)
}

/// Whole numbers on some diagonals and at scattered places, with a dominant diagonal.
fn dominant<T: Scalar>(n: usize, hermitian: bool, noise: &mut Noise) -> Dense {
    let bands = [&[1, 4][..], &[1, 3, 7], &[2], &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10]][noise.below(4)];
    let mut a = Dense::from_fn(n, n, |i, j| match bands.contains(&i.abs_diff(j)) {
        true => noise.whole(T::KIND) + 3.0,
        false if i != j && noise.below(60) == 0 => noise.whole(T::KIND),
        false => C64::ZERO,
    });
    if hermitian {
        a += a.adjoint();
    }
    for i in 0..n {
        a[(i, i)] = (1.5 * a.row(i).map(C64::norm).sum() + 1.0).ceil().into();
    }
    a
}

/// Without the entries between ranks.
fn own_blocks(a: &Dense, owners: &[usize]) -> Dense {
    a.map_with_location(|i, j, value| if owners[i] == owners[j] { value } else { C64::ZERO })
}

/// `L U`, by Gaussian elimination that updates no zero.
fn without_fill(a: &Dense) -> Dense {
    let (n, mut factors) = (a.nrows(), a.clone());
    for (k, i) in (0..n).flat_map(|k| (k + 1..n).map(move |i| (k, i))) {
        let multiple = factors[(i, k)] / factors[(k, k)];
        factors[(i, k)] = multiple;
        for j in (k + 1..n).filter(|&j| a[(i, j)] != C64::ZERO) {
            let update = multiple * factors[(k, j)];
            factors[(i, j)] -= update;
        }
    }
    let upper = factors.upper_triangle();
    (factors - &upper + Dense::identity(n, n)) * upper
}

/// Whether the preconditioner of `a` is the inverse of `model`, on this rank's rows. Collective.
pub fn inverts<T: Scalar>(
    precond: Precond,
    a: &Matrix<T>,
    model: &Dense,
    error: f64,
) -> Result<bool> {
    let partition = a.row_partition();
    let (b, whole_b) = whole_vector::<T>(partition, 2, &mut Noise(5));
    let mut x = b.duplicate()?;
    precond.build(a)?.apply(&b, &mut x)?;
    if model.is_empty() {
        return Ok(true);
    }
    let expected = &model.clone().lu().solve(&whole_b).expect("the model is regular");
    let allowed = error * expected.iter().map(|value| value.norm()).fold(0.0, f64::max);
    let own = (0..2).flat_map(|j| partition.owned().map(move |i| expected[(i as usize, j)]));
    Ok(x.to_local_vec()?.into_iter().zip(own).all(|(x, own)| (x.to_c64() - own).norm() <= allowed))
}

fn equal_dense_factors<T: Scalar>(context: &Context) {
    let strategy = (Layout::any(14), any_precision(), -1..=1, any::<u64>());
    check(context.comm(), 10, strategy, |(layout, stored, power, seed)| {
        let (partition, noise) = (layout.partition(context), &mut Noise(seed));
        let owners = layout.owners(context.comm().size());
        let range = if T::KIND.precision == Precision::F64 { 400 } else { 60 };
        let scale = C64::from(2f64.powi(power * range));
        let general = dominant::<T>(owners.len(), false, noise) * scale;
        let sign = if noise.below(2) == 0 { scale } else { -scale };
        let definite = dominant::<T>(owners.len(), true, noise) * sign;
        // Each rank's rows move one place round, which leaves its diagonal weak.
        let next = |i: usize| (i + 1..owners.len()).chain(0..=i).find(|&k| owners[k] == owners[i]);
        let rotated = general.map_with_location(|i, j, _| general[(next(i).unwrap(), j)]);

        let error = 100.0 * T::KIND.precision.epsilon() + 8.0 * stored.epsilon();
        let holds = |precond: Precond, a: &Dense, model: &Dense| {
            inverts::<T>(precond.precision(stored), &spread(&partition, a), model, error)
        };
        let blocks = |a: &Dense| own_blocks(a, &owners);
        let zero_fill = without_fill(&blocks(&general));
        let rotated_factors =
            zero_fill.map_with_location(|i, j, _| zero_fill[(next(i).unwrap(), j)]);
        let complete = Precond::ilut().drop_tolerance(0.0).fill(1000.0).matching(true);
        all_hold(&[
            ("ILU", holds(Precond::ilu(), &general, &zero_fill)?),
            ("matched ILU", holds(Precond::ilu().matching(true), &rotated, &rotated_factors)?),
            ("IC", holds(Precond::ic(), &definite, &without_fill(&blocks(&definite)))?),
            ("ILUT", holds(complete, &rotated, &blocks(&rotated))?),
            ("LU", holds(Precond::lu(), &rotated, &rotated)?),
            ("LDLT", holds(Precond::ldlt(), &definite, &definite)?),
            ("Cholesky", holds(Precond::cholesky(), &definite, &definite)?),
        ])
    });
}

rank_test!(factors_equal_dense_ones, [1, 3], |comm| {
    let context = context(comm);
    equal_dense_factors::<f64>(&context);
    equal_dense_factors::<C64>(&context);
    equal_dense_factors::<f32>(&context);
    equal_dense_factors::<C32>(&context);
});

/// The iterations of a solve that must converge, and the preconditioner's view.
pub fn solve(method: Method, a: &Matrix<f64>) -> (usize, View) {
    let exact = Vector::from_fn(a.row_partition(), |i| (i % 7) as f64 + 1.0).unwrap();
    let (mut b, mut x) = (exact.duplicate().unwrap(), Vector::zeros(a.row_partition()).unwrap());
    a.apply(&exact, &mut b).unwrap();
    let mut solver = method.build(a).unwrap();
    let iterations = solver.solve(&b, &mut x).unwrap().iterations;
    (iterations, solver.view().parts.remove(0))
}

pub fn says(view: &View, words: &str) -> bool {
    view.notes.iter().any(|note| note.contains(words))
}

rank_test!(one_rank_s_failure_reaches_all, [1, 3], |comm| {
    let context = context(comm);
    let fails = |precond: Precond, entries: &[f64], words| {
        assert_fails(precond.build(&small(&context, entries)), Numerical, words);
    };
    for precond in [Precond::ic(), Precond::cholesky()] {
        fails(precond, &[1.0, 0.0, 0.0, 0.0], "has a zero in row 1");
    }
    for name in ["ic", "ilu", "ilut", "lu", "cholesky", "ldlt"] {
        fails(name.parse().unwrap(), &[1.0, 0.0, 0.0, f64::NAN], "NaN in row 1");
    }
    fails(Precond::cholesky(), &[1.0, 0.0, 0.0, -1.0], "changes sign in row 1");
    fails(Precond::cholesky(), &[1.0, 2.0, 2.0, 1.0], "indefinite or singular");
    fails(Precond::cholesky(), &[0.3, -0.3, -0.3, 0.3], "indefinite or singular");
    fails(Precond::cholesky(), &[2.0, 1.0, 0.0, 2.0], "Hermitian");
    fails(Precond::lu(), &[1.0, 0.0, 1.0, 0.0], "singular");
});

rank_test!(consistent_singular_systems_are_solved, [1, 2], |comm| {
    let context = context(comm);
    let mut path = DMatrix::from_fn(30, 30, |i, j| -f64::from(i.abs_diff(j) == 1));
    path.set_diagonal(&-path.column_sum());
    let a = small(&context, path.as_slice());
    let (iterations, view) = solve(Method::gmres().precond(Precond::lu()), &a);
    assert!(iterations <= 2 && says(&view, "singular"), "{iterations}, {view}");
    // A saddle point, whose two constraints are one.
    let rows = [[2, 1, 3, -3], [1, 2, 5, -5], [3, 5, 0, 0], [-3, -5, 0, 0]];
    let saddle = small(&context, rows.map(|row| row.map(|x| f64::from(x) / 7.0)).as_flattened());
    let (iterations, view) = solve(Method::gmres().precond(Precond::lu()), &saddle);
    assert!(iterations <= 2 && says(&view, "singular"), "{iterations}, {view}");

    let a = a.clone().with_null_space(&NullSpace::constants(a.row_partition()).unwrap()).unwrap();
    for precond in [Precond::cholesky(), Precond::cholesky().precision(Precision::F32)] {
        assert!(solve(Method::cg().precond(precond), &a).0 <= 4);
    }
    assert!(solve(Method::cg().precond(Precond::ic()), &a).0 <= 6);
});

#[test]
fn bad_pivots_are_shifted_and_weak_diagonals_matched() {
    let context = Context::local().unwrap();
    // Definite, yet its IC has a negative pivot: Kershaw, J. Comput. Phys. 26(1), 1978.
    let rows = [[3, -2, 0, 2], [-2, 3, -2, 0], [0, -2, 3, -2], [2, 0, -2, 3]];
    let kershaw = small(&context, rows.map(|row| row.map(f64::from)).as_flattened());
    let (iterations, view) = solve(Method::cg().precond(Precond::ic()), &kershaw);
    assert!(iterations <= 4 && says(&view, "shifted"), "{iterations}, {view}");

    let hollow = small(&context, &[0.0, 1.0, 0.0, 0.0, 0.0, 1e30, 1e-30, 0.0, 0.0]);
    for precond in [Precond::ilu(), Precond::ilut().precision(Precision::F16)] {
        let (iterations, view) = solve(Method::gmres().precond(precond), &hollow);
        assert!(iterations == 1 && says(&view, "matching"), "{iterations}, {view}");
    }
    let swap = small(&context, &[0.0, 1.0, 1.0, 0.0]);
    let (_, view) = solve(Method::gmres().precond(Precond::ilu().matching(false)), &swap);
    assert!(says(&view, "shifted") && !says(&view, "matching"), "{view}");
}

#[test]
fn a_dense_row_changes_nothing() {
    let mut whole = dominant::<f64>(400, true, &mut Noise(1));
    whole = whole.map_with_location(|i, j, value| match (i == 200, j == 200) {
        (true, true) => 2000.0.into(),
        (false, false) if i.abs_diff(j) > 1 => C64::ZERO,
        (false, false) => value,
        _ => C64::ONE,
    });
    let a = spread::<f64>(&Partition::uniform(&Context::local().unwrap(), 400).unwrap(), &whole);
    let model = without_fill(&whole);
    for precond in [Precond::ic(), Precond::ilu()] {
        assert!(inverts(precond.precision(Precision::F64), &a, &model, 1e-13).unwrap());
    }
}

rank_test!(constraints_whose_unknowns_are_on_other_ranks_get_pivots, [2, 3], |comm| {
    let (unknowns, n) = (120, 179);
    let lower = DMatrix::from_fn(n, n, |i, j| match (i.checked_sub(unknowns), j < unknowns) {
        (None, _) => 1.1 * f64::from(i == j) - f64::from(i == j + 1),
        (Some(k), true) => f64::from(j == 2 * k) - f64::from(j == 2 * k + 2),
        _ => 0.0,
    });
    let a = small(&context(comm), (&lower + lower.transpose()).as_slice());
    for precond in [Precond::ilu(), Precond::ilut()] {
        assert!(solve(Method::gmres().restart(100).precond(precond), &a).0 <= 100);
    }
});

#[test]
fn ic_is_shifted_until_it_is_useful() {
    let line = problems::poisson::<f64>(&Context::local().unwrap(), &[30, 30]).unwrap();
    let plate = line.multiply(&line).unwrap();
    let (iterations, view) = solve(Method::cg().precond(Precond::ic()), &plate);
    let (plain, _) = solve(Method::cg().precond(Precond::jacobi()), &plate);
    assert!(says(&view, "shifted") && 3 * iterations < 2 * plain, "{iterations}, {plain}, {view}");
}

#[test]
fn ilut_keeps_to_its_fill() {
    let a = problems::poisson::<f64>(&Context::local().unwrap(), &[10, 10, 10]).unwrap();
    let iterations = [1.0, 2.0, 5.0].map(|fill| {
        let (iterations, view) = solve(Method::gmres().precond(Precond::ilut().fill(fill)), &a);
        let share = view.entries as f64 / (fill * a.entries() as f64);
        assert!((0.5..=1.0).contains(&share), "{share} of a fill of {fill}");
        iterations
    });
    assert!(iterations.is_sorted_by(|weaker, stronger| weaker > stronger), "{iterations:?}");
}

#[test]
fn threads_take_a_strip_each() {
    let iterations = [1, 2].map(|threads| {
        let context = Context::builder().threads(threads);
        let context = context.build(&biloba::comm::Communicator::solo()).unwrap();
        let a = problems::poisson::<f64>(&context, &[20, 20, 80]).unwrap();
        let (iterations, view) = solve(Method::cg().precond(Precond::ic()), &a);
        // Two strips lose the entries between two planes.
        assert_eq!(view.entries, a.entries() - (threads as u64 - 1) * 800, "{view}");
        iterations
    });
    assert!(iterations[0] <= iterations[1] && 2 * iterations[1] <= 3 * iterations[0]);
}

rank_test!(a_refresh_equals_a_new_build, [1, 3], |comm| {
    let partition = Partition::uniform(&context(comm), 40).unwrap();
    let old = dominant::<f64>(40, true, &mut Noise(3));
    let new = old.map_with_location(|i, j, value| value * -1e9 * ((i + 1) * (j + 1)) as f64);
    let (old, new) = (spread::<f64>(&partition, &old), spread::<f64>(&partition, &new));
    let b = Vector::from_fn(&partition, |i| (i % 3) as f64).unwrap();
    for name in ["ic", "ilu", "ilut", "lu", "cholesky", "ldlt"] {
        let method = Method::gmres().precond(name.parse().unwrap());
        let mut refreshed = method.build(&old).unwrap();
        refreshed.refresh(&new).unwrap();
        let [refreshed, fresh] = [refreshed, method.build(&new).unwrap()].map(|mut solver| {
            solver.solve(&b, &mut Vector::zeros(&partition).unwrap()).unwrap().iterations
        });
        assert_eq!(refreshed, fresh, "{name}");
    }
});
