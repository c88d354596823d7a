//! Multigrid, judged by its iterations on problems whose difficulty is known.

use biloba::comm::testing::rank_test;
use biloba::{
    Assembly, C64, Context, ErrorKind, Matrix, Method, NullSpace, Partition, Precision, Precond,
    Scalar, Smoother, Solver, Vector, problems,
};

use crate::layout::{assert_fails, context};
use crate::support::Noise;

pub fn solve<T: Scalar>(solver: &mut Solver<T>, b: &Vector<T>) -> usize {
    let mut x = Vector::zeros_with_columns(b.partition(), b.columns()).unwrap();
    solver.solve(b, &mut x).unwrap_or_else(|error| panic!("{error}\n{}", solver.view())).iterations
}

pub fn irregular<T: Scalar>(partition: &Partition) -> Vector<T> {
    Vector::from_fn(partition, |i| T::from_real((i * i % 13) as f64 - 2.0)).unwrap()
}

pub fn iterations<T: Scalar>(method: Method, amg: Precond, a: &Matrix<T>) -> usize {
    solve(&mut method.max_iters(200).precond(amg).build(a).unwrap(), &irregular(a.row_partition()))
}

/// A square grid on which `link(node, axis)` gives the element matrix of each edge.
pub fn grid<T: Scalar>(
    context: &Context,
    side: u64,
    link: impl Fn(u64, usize) -> [T; 4],
) -> Assembly<T> {
    let partition = Partition::uniform(context, side * side).unwrap();
    let mut rows = Assembly::new(&partition);
    for i in partition.owned() {
        let edges = [(i % side + 1 < side, i + 1), (i / side + 1 < side, i + side)];
        for (axis, (_, j)) in edges.into_iter().enumerate().filter(|(_, (inside, _))| *inside) {
            rows.add_block(&[i, j], &[i, j], &link(i, axis));
        }
    }
    rows
}

/// The grid, held at one corner of each line along the second axis.
pub fn held<T: Scalar>(
    context: &Context,
    side: u64,
    link: impl Fn(u64, usize) -> [T; 4],
) -> Matrix<T> {
    let mut rows = grid(context, side, &link);
    (0..side).filter(|_| context.comm().rank() == 0).for_each(|i| rows.add(i, i, link(i, 1)[0]));
    rows.finish().unwrap()
}

pub fn spring(weight: f64) -> [f64; 4] {
    [weight, -weight, -weight, weight]
}

rank_test!(iterations_hardly_grow_in_any_precision, [3], |comm| {
    let context = context(comm);
    let [small, large] =
        [12, 24].map(|side| problems::poisson::<f64>(&context, &[side; 3]).unwrap());
    let amg = |precision| Precond::amg().precision(precision);
    let wide = iterations(Method::cg(), amg(Precision::F64), &large);
    assert!(
        wide <= 16 && wide <= iterations(Method::cg(), amg(Precision::F64), &small) * 3 / 2,
        "{wide}"
    );
    for precision in [Precision::F32, Precision::F16] {
        assert!(iterations(Method::cg(), amg(precision), &large) <= wide + 1, "{precision}");
    }
    assert!(iterations(Method::cg(), Precond::amg(), &small.convert::<f32>().unwrap()) <= 8);
});

rank_test!(every_smoother_works, [2], |comm| {
    let a = held(&context(comm), 60, |_, _| spring(1.0));
    for smoother in
        [Smoother::Chebyshev, Smoother::L1Jacobi, Smoother::GaussSeidel, Smoother::Jacobi]
    {
        for (sweeps, plain_levels) in [(1, 0), (3, 1)] {
            let amg = Precond::amg().smoother(smoother).sweeps(sweeps).plain_levels(plain_levels);
            let taken = iterations(Method::cg(), amg, &a);
            assert!(taken <= 30, "{taken} iterations with {sweeps} of {smoother}");
        }
    }
});

// Three nodes that push each other give one eigenvalue above all others, which an estimate may miss.
rank_test!(more_sweeps_do_not_amplify_a_lone_eigenvalue, [1], |comm| {
    for push in [4.0, 6.0, 8.0, 12.0] {
        let mut rows = grid(&context(comm), 120, |_, _| spring(1.0));
        let nodes = [3030, 7260, 11490];
        rows.add_block(&nodes, &nodes, &[push; 9]);
        let a = rows.finish().unwrap();
        let taken = [2, 4, 7].map(|n| iterations(Method::cg(), Precond::amg().sweeps(n), &a));
        assert!(taken[0] <= 25 && taken.is_sorted_by(|a, b| a >= b), "{push}: {taken:?}");
    }
});

rank_test!(hard_coefficients, [3], |comm| {
    let context = context(comm);
    let rough = |i: u64, axis| 10f64.powi(Noise(i.pow(3) * 2 + axis as u64 * 77).below(4) as i32);
    type Link<'a> = &'a dyn Fn(u64, usize) -> [f64; 4];
    let cases: [(&str, Link); 4] = [
        ("anisotropic", &|_, axis| spring([1.0, 1000.0][axis])),
        ("jumping", &|i, axis| spring(rough(i, axis))),
        ("tiny", &|_, _| spring(1e-120)),
        ("negative", &|_, _| spring(-1e120)),
    ];
    for (name, link) in cases {
        let taken = iterations(Method::cg(), Precond::amg(), &held(&context, 60, link));
        assert!(taken < 40, "{name}: {taken} iterations");
    }
    let upwind = held(&context, 60, |_, _| [1.0, -1.0, -1.5, 1.5]);
    assert!(iterations(Method::bicgstab(), Precond::amg(), &upwind) <= 20);
    let turned = held(&context, 40, |_, axis| {
        spring(1.0).map(|weight| weight * C64::new(1.0, 2.0 - 0.3 * axis as f64))
    });
    let real =
        iterations(Method::fgmres(), Precond::amg(), &held(&context, 40, |_, _| spring(1.0)));
    let complex = iterations(Method::fgmres(), Precond::amg(), &turned);
    assert!(
        complex <= real + 5 && real <= 22,
        "{complex} iterations, and {real} without the phases"
    );
});

rank_test!(a_singular_system, [3], |comm| {
    let a = grid(&context(comm), 50, |_, _| spring(1.0)).finish().unwrap();
    let constants = NullSpace::constants(a.row_partition()).unwrap();
    let mut b = irregular(a.row_partition());
    constants.remove_from(&mut b).unwrap();
    let a = a.with_null_space(&constants).unwrap();
    assert!(solve(&mut Method::cg().precond(Precond::amg()).build(&a).unwrap(), &b) <= 20);
});

// Each run of four nodes floats freely, and shrinks to one coarse row that is zero but for rounding.
rank_test!(many_floating_parts, [2], |comm| {
    let weight =
        |i: u64, axis| if axis == 0 && i % 4 != 3 { 0.1 + (i % 7) as f64 / 3.0 } else { 0.0 };
    let a = grid(&context(comm), 40, |i, axis| spring(weight(i, axis))).finish().unwrap();
    let mut b = Vector::zeros(a.row_partition()).unwrap();
    a.apply(&irregular(a.row_partition()), &mut b).unwrap();
    for plain_levels in [0, 1] {
        let method = Method::cg().max_iters(40).precond(Precond::amg().plain_levels(plain_levels));
        assert!(solve(&mut method.build(&a).unwrap(), &b) <= 30);
    }
});

// A slender braced beam bends, which translations alone describe badly. On 3 ranks, some nodes
// have their two unknowns on different ranks.
rank_test!(rigid_body_modes_help_a_beam, [3], |comm| {
    let (length, depth) = (143, 7);
    let partition = Partition::uniform(&context(comm), 2 * length * depth).unwrap();
    let position = |node: u64| [(node / depth) as f64, (node % depth) as f64];
    let mut rows = Assembly::new(&partition);
    for node in partition.owned().filter(|row| row % 2 == 0).map(|row| row / 2) {
        for other in [1, depth - 1, depth, depth + 1].map(|step| node + step) {
            let [x, y] = [0, 1].map(|axis| position(other)[axis] - position(node)[axis]);
            if other < length * depth && y.abs() <= 1.0 {
                let (unknowns, bar) =
                    ([2 * node, 2 * node + 1, 2 * other, 2 * other + 1], [x, y, -x, -y]);
                rows.add_block(
                    &unknowns,
                    &unknowns,
                    bar.map(|i| bar.map(|j| i * j)).as_flattened(),
                );
            }
        }
        (2 * node..2 * node + 2).filter(|_| node < depth).for_each(|row| rows.add(row, row, 1.0));
    }
    let a = rows.finish().unwrap().with_block_size(2).unwrap();
    let modes = NullSpace::rigid_body_modes(&partition, position).unwrap();
    let count = |a: &Matrix<f64>| {
        iterations(Method::cg().rtol(1e-6), Precond::amg().precision(Precision::F64), a)
    };
    let (without, with) = (count(&a), count(&a.clone().with_near_null_space(&modes).unwrap()));
    assert!(with <= 25 && 3 * with <= 2 * without, "{with} with rotations, {without} without");
});

rank_test!(a_refresh_follows_new_values, [2], |comm| {
    let context = context(comm);
    let new = held(&context, 50, |i, _| spring(1e3 * (2.0 + (i as f64 / 300.0).sin())));
    let mut solver = Method::cg()
        .precond(Precond::amg())
        .build(&held(&context, 50, |_, _| spring(1.0)))
        .unwrap();
    let before = solver.view().parts[0].entries;
    solver.refresh(&new).unwrap();
    assert_eq!(solver.view().parts[0].entries, before);
    let mut b = Vector::zeros_with_columns(new.row_partition(), 3).unwrap();
    b.fill(1.0).unwrap();
    assert!(solve(&mut solver, &b) <= iterations(Method::cg(), Precond::amg(), &new) + 4);
    assert!(solver.view().to_string().contains("level 1: "));
});

// A refresh works out only values, so it must find the very ones that a set-up does.
rank_test!(a_refresh_back_gives_the_first_levels_again, [3], |comm| {
    let context = context(comm);
    let first = held(&context, 70, |i, axis| spring(1.0 + ((i * i + axis as u64) % 5) as f64));
    let other = first.map(|i, j, value| if i == j { 1.5 * value } else { value }).unwrap();
    let hollow = first.map(|i, j, value| if (i, j) == (9, 9) { 0.0 } else { value }).unwrap();
    let b = irregular(first.row_partition());
    for plain_levels in [0, 1, 2] {
        let method = Method::cg().precond(Precond::amg().plain_levels(plain_levels));
        let mut solver = method.build(&first).unwrap();
        solve(&mut solver, &b);
        let history = solver.history().to_vec();
        solver.refresh(&other).unwrap();
        assert!(solve(&mut solver, &b) <= solve(&mut method.build(&other).unwrap(), &b) + 1);
        assert_fails(solver.refresh(&hollow), ErrorKind::Numerical, "row 9");
        solver.refresh(&first).unwrap();
        solve(&mut solver, &b);
        assert_eq!(solver.history(), history);
    }
});

rank_test!(matrices_that_will_not_coarsen, [2], |comm| {
    let partition = Partition::uniform(&context(comm), 3000).unwrap();
    let graph = |diagonal: f64, neighbour: &dyn Fn(u64, u64) -> u64| {
        let mut rows = Assembly::new(&partition);
        for i in partition.owned() {
            rows.add(i, i, diagonal);
            (0..3)
                .map(|k| [i, neighbour(i, k)])
                .for_each(|edge| rows.add_block(&edge, &edge, &spring(1.0)));
        }
        rows.finish().unwrap()
    };
    let random = |i: u64, k: u64| Noise((i * 3 + k).pow(3)).below(3000) as u64;
    for a in
        [graph(1e3, &random), graph(0.01, &random), graph(0.01, &|_, k| k), graph(1.0, &|i, _| i)]
    {
        let mut solver = Method::cg().precond(Precond::amg().plain_levels(0)).build(&a).unwrap();
        assert!(solve(&mut solver, &irregular(&partition)) <= 30);
        assert!(solver.view().entries <= 8 * a.entries() + (1 << 19), "{}", solver.view());
    }
    let hollow =
        graph(0.0, &random).map(|i, j, value| if (i, j) == (7, 7) { 0.0 } else { value }).unwrap();
    assert_fails(Precond::amg().build(&hollow), ErrorKind::Numerical, "row 7");
});

// On 8 ranks the second level moves to two of them, and the third from those to one.
rank_test!(levels_on_fewer_ranks_solve_columns_and_refresh, [8], |comm| {
    let poisson = |context: &Context| problems::poisson::<f64>(context, &[34; 3]).unwrap();
    let a = poisson(&Context::builder().threads(1).build(comm).unwrap());
    let alone =
        poisson(&Context::builder().threads(1).build(&biloba::comm::Communicator::solo()).unwrap());
    let most = iterations(Method::cg(), Precond::amg(), &alone) * 3 / 2;
    let mut solver = Method::cg().precond(Precond::amg()).build(&a).unwrap();
    let one = irregular::<f64>(a.row_partition());
    let mut three = Vector::zeros_with_columns(a.row_partition(), 3).unwrap();
    three.set_local(&one.local().unwrap().repeat(3)).unwrap();
    let first = solve(&mut solver, &one);
    assert!(first <= most, "{first} against {most}");
    assert!(solve(&mut solver, &three).abs_diff(first) <= 1);
    let weights = Vector::from_fn(a.row_partition(), |_| 3.0).unwrap();
    solver.refresh(&a.scale_by(Some(&weights), Some(&weights)).unwrap()).unwrap();
    assert!(solve(&mut solver, &one).abs_diff(first) <= 1);
});
