//! Block Jacobi, Schwarz, and the order that subdomains depend on.

use biloba::ErrorKind::{InvalidInput, Numerical, Overflow};
use biloba::comm::testing::rank_test;
use biloba::{
    Assembly, C32, Context, Matrix, Method, Norm, NullSpace, Operator, Partition, Precision,
    Precond, Solver, Vector, f16, problems,
};

use crate::layout::{assert_fails, context};
use crate::models::{block_jacobi_matches, dominant, reordering_is_invisible, schwarz_matches};
use crate::support::Noise;

fn iterations(solver: &mut Solver<f64>) -> usize {
    let b = Vector::from_fn(solver.partition(), |i| (i % 7) as f64 - 3.0).unwrap();
    solver.solve(&b, &mut Vector::zeros(b.partition()).unwrap()).unwrap().iterations
}

fn of_blocks(context: &Context, blocks: &[[f64; 4]]) -> Matrix<f64> {
    let mut a = Assembly::new(&Partition::uniform(context, 2 * blocks.len() as u64).unwrap());
    for (i, block) in (0..).step_by(2).zip(blocks).filter(|_| context.comm().rank() == 0) {
        a.add_block(&[i, i + 1], &[i, i + 1], block);
    }
    a.finish().unwrap()
}

fn blocks_take_the_precision_that_they_need(context: &Context) {
    let (easy, near) = ([3.0, 1.0, 1.0, 4.0], |gap: f64| [0.7, 0.7, 0.7, 0.7 + gap]);
    let tiny = easy.map(|value| value * 1e-20);
    let pairs = Precond::block_jacobi().block_size(2);
    let method = Method::cg().precond(pairs.clone());
    let mut solver =
        method.build(&of_blocks(context, &[easy, tiny, near(1.1e-3), near(1.1e-9), easy])).unwrap();
    let notes = [
        "blocks of 2 rows",
        "8 values in f16",
        "4 values in bf16",
        "4 values in f32",
        "4 values in f64",
    ];
    assert_eq!(solver.view().parts[0].notes, notes);
    solver.refresh(&of_blocks(context, &[easy; 5])).unwrap();
    assert_eq!(solver.view().parts[0].notes[1..], ["20 values in f16"]);

    for singular in [[0.0; 4], [0.1, 0.3, 0.3, 0.9]] {
        assert_fails(pairs.build(&of_blocks(context, &[easy, singular])), Numerical, "rows 2 to 3");
    }
    pairs.build(&of_blocks(context, &[[0.0, 1e-100, 1e100, 1.0]])).unwrap();
    let half = pairs.precision(Precision::F16);
    assert_fails(half.build(&of_blocks(context, &[easy, tiny])), Overflow, "f16 cannot hold");
    let schwarz = Precond::schwarz(Precond::jacobi());
    assert_fails(
        schwarz.build(&of_blocks(context, &[easy, [1.0, 1.0, 1.0, 0.0]])),
        Numerical,
        "subdomain",
    );
}

fn a_refresh_equals_a_new_build(context: &Context) {
    let a = problems::poisson::<f64>(context, &[9, 7]).unwrap();
    let weights = Vector::from_fn(a.row_partition(), |i| (1 + i % 5) as f64).unwrap();
    let new = a.scale_by(Some(&weights), Some(&weights)).unwrap();
    for precond in
        [Precond::block_jacobi().precision(Precision::F32), Precond::schwarz(Precond::jacobi())]
    {
        let method = Method::cg().precond(precond);
        let (mut refreshed, mut fresh) = (method.build(&a).unwrap(), method.build(&new).unwrap());
        refreshed.refresh(&new).unwrap();
        assert_eq!(iterations(&mut refreshed), iterations(&mut fresh));
        assert_eq!(refreshed.history(), fresh.history());
    }
}

fn on_its_own_it_suits_cg(context: &Context) {
    let a = problems::poisson::<f64>(context, &[9, 7]).unwrap();
    let schwarz = Precond::schwarz(Precond::cholesky());
    let mut apart = Method::cg().build_with(&a, schwarz.build(&a).unwrap()).unwrap();
    let mut together = Method::cg().precond(schwarz).build(&a).unwrap();
    assert_eq!(iterations(&mut apart), iterations(&mut together));
}

/// The Laplacian of `edges`, with the nodes in a random order.
fn shuffled(context: &Context, n: u64, edges: impl Iterator<Item = [u64; 2]>) -> Matrix<f64> {
    let mut a = Assembly::new(&Partition::uniform(context, n).unwrap());
    let (mut order, noise) = ((0..n).collect::<Vec<_>>(), &mut Noise(1));
    (1..order.len()).for_each(|i| order.swap(i, noise.below(i + 1)));
    for edge in edges.skip(context.comm().rank()).step_by(context.comm().size()) {
        let edge = edge.map(|node| order[node as usize]);
        a.add_block(&edge, &edge, &[1.0, -1.0, -1.0, 1.0]);
    }
    a.finish().unwrap()
}

fn scattered_rows_are_gathered(context: &Context) {
    let side = if context.comm().size() == 1 { 365 } else { 150 };
    let n = side * side;
    let edges = (0..n).flat_map(|i| [[i, i + 1], [i, i + side]]).filter(|edge| edge[1] < n);
    let a = shuffled(context, n, edges).shift(1.0).unwrap();
    let schwarz = Method::auto().precond(Precond::schwarz(Precond::jacobi()));
    let view = schwarz.build(&a).unwrap().view();
    assert!(view.to_string().contains("scattered"), "{view}");
    // Each cut adds about one line of the grid to either side.
    assert!(view.entries <= n + 5 * side * (context.comm().size() as u64 - 1), "{view}");
    let ordered = problems::poisson::<f64>(context, &[30, 30, 30]).unwrap();
    let plain = Method::auto().precond(Precond::jacobi());
    for solver in [plain.build(&ordered), plain.reorder(false).build(&a)] {
        assert!(!solver.unwrap().view().to_string().contains("reordered"));
    }
}

fn any_graph_can_be_ordered(context: &Context) {
    let method = Method::cg().precond(Precond::jacobi()).reorder(true);
    let path = shuffled(context, 4500, (1..4500).map(|i| [i - 1, i]));
    let star = shuffled(context, 300, (1..300).map(|i| [0, i]));
    let pairs = shuffled(context, 900, (0..300).map(|i| [3 * i, 3 * i + 1]));
    for a in [&path, &star, &pairs] {
        assert!(iterations(&mut method.build(&a.shift(1.0).unwrap()).unwrap()) < 40);
    }

    // With no symmetry CG cannot converge, but one step must be that of the caller's order.
    let (one_way, _) = dominant::<f64>(star.row_partition(), &mut Noise(2));
    let b = one_way.diagonal().unwrap();
    let [mut x, y] = [false, true].map(|reorder| {
        let mut x = Vector::zeros(b.partition()).unwrap();
        let mut solver = method.clone().reorder(reorder).max_iters(1).build(&one_way).unwrap();
        assert_eq!(solver.try_solve(&b, &mut x).unwrap().report.iterations, 1);
        x
    });
    x.axpy(-1.0, &y).unwrap();
    assert!(x.norm(Norm::Max).unwrap() < 1e-13);

    // A null vector that is not constant must move with the rows.
    let weights = Vector::from_fn(b.partition(), |i| f64::from(1 << (i % 3))).unwrap();
    let null = Vector::from_fn(b.partition(), |i| 1.0 / f64::from(1 << (i % 3))).unwrap();
    let (null_space, mut b) = (NullSpace::new(&null).unwrap(), b);
    let singular =
        star.scale_by(Some(&weights), Some(&weights)).unwrap().with_null_space(&null_space);
    null_space.remove_from(&mut b).unwrap();
    x.fill(0.0).unwrap();
    method.build(&singular.unwrap()).unwrap().solve(&b, &mut x).unwrap();
    assert!(x.conj_dot(&null).unwrap().abs() < 1e-9);

    let free = Operator::<f64>::from_fn(b.partition(), |x, y| y.copy_from(x));
    assert_fails(Method::cg().reorder(true).build(free), InvalidInput, "cannot be reordered");
}

rank_test!(block_jacobi_inverts_its_blocks, |comm| {
    let context = context(comm);
    block_jacobi_matches::<f64>(&context, 12);
    block_jacobi_matches::<C32>(&context, 8);
    block_jacobi_matches::<f16>(&context, 4);
    blocks_take_the_precision_that_they_need(&context);
});

rank_test!(schwarz_sums_its_subdomains, |comm| {
    let context = context(comm);
    schwarz_matches::<f64>(&context, 16);
    schwarz_matches::<C32>(&context, 8);
    schwarz_matches::<f16>(&context, 4);
    a_refresh_equals_a_new_build(&context);
    on_its_own_it_suits_cg(&context);
});

rank_test!(reordering_changes_only_locality, |comm| {
    let context = context(comm);
    reordering_is_invisible::<f64>(&context, 10);
    reordering_is_invisible::<C32>(&context, 5);
    scattered_rows_are_gathered(&context);
    any_graph_can_be_ordered(&context);
});
