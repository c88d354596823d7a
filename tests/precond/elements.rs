//! Multigrid for elements of high order, for discontinuous ones, and on given spaces.

use biloba::ErrorKind::InvalidInput;
use biloba::comm::testing::rank_test;
use biloba::{C64, Context, Matrix, Method, Partition, Precond, Vector};

use crate::coupled::assembled;
use crate::fields::{Basis, Entries, Line, discontinuous, matrix};
use crate::known::{iterations, taken_by};
use crate::layout::{assert_fails, context, iterative};

fn pmg() -> Method {
    Method::cg().precond(Precond::pmg())
}

/// Checks the `space` that is found, and that finer cells cost few iterations.
fn check(context: &Context, entries: impl Fn(usize) -> Entries, space: &str, most: usize) {
    let [coarse, fine] = [6, 14].map(|cells| matrix(context, &entries(cells)));
    let mut solver = pmg().build(&fine).unwrap();
    let (few, taken) = (iterations(pmg(), &coarse), taken_by(&mut solver, &fine));
    let view = solver.view().to_string();
    assert!(view.contains(space), "{view}");
    // Several ranks get strips of only two cells, which weaken the smoother.
    let is_flat = taken <= most && 2 * taken <= 3 * few;
    assert!(
        is_flat || (context.comm().size() > 1 && taken <= 2 * most),
        "{few} and {taken} iterations\n{view}"
    );

    let changed = fine.scale(-1e12).unwrap();
    solver.refresh(&changed).unwrap();
    assert!(taken_by(&mut solver, &changed) <= taken + 1);
}

rank_test!(the_linear_elements_are_found_in_any_basis, [1, 3], |comm| {
    let context = context(comm);
    for (basis, space) in
        [(Basis::Nodal, "a nodal basis"), (Basis::Hierarchical, "a hierarchical basis")]
    {
        for order in [2, 4] {
            check(&context, |cells| Line { cells, order, basis }.diffusion(), space, 30);
        }
        check(&context, |cells| Line { cells, order: 3, basis }.elasticity(1.5), space, 40);
    }
    check(&context, |cells| discontinuous(3 * cells), "constant mode, of 1764 rows", 40);
});

rank_test!(components_are_told_in_any_order_where_zeros_were_dropped, [1, 4], |comm| {
    let context = context(comm);
    let line = Line { cells: 12, order: 3, basis: Basis::Hierarchical };
    let (side, entries) = (line.len(), line.elasticity(1.5));
    // Every fourth vertex swaps its components, and lacks an entry that vanishes.
    let is_odd = |node: usize| [node % side, node / side].iter().all(|at| at % 6 == 2);
    let turned = |row: usize| row ^ usize::from(is_odd(row / 2));
    let is_dropped =
        |i: usize, j: usize| is_odd(i / 2) && i.is_multiple_of(2) && j == i + 2 * side + 1;
    let kept = entries.iter().filter(|&&(i, j, _)| !is_dropped(i, j) && !is_dropped(j, i));
    let scrambled: Entries = kept.map(|&(i, j, value)| (turned(i), turned(j), value)).collect();
    let method = Method::cg().precond(Precond::pmg().parts([Precond::cholesky()]));
    let [plain, mixed] = [&entries, &scrambled].map(|entries| {
        let a = matrix(&context, entries);
        let mut solver = method.build(&a).unwrap();
        (taken_by(&mut solver, &a), solver.view().parts[0].parts[0].notes[0].clone())
    });
    assert!(mixed.0 <= plain.0 + 5 && mixed.1 == plain.1, "{plain:?} and {mixed:?}");
});

rank_test!(complex_and_low_order_matrices_are_taken_too, [2], |comm| {
    let (context, line) = (context(comm), Line { cells: 8, order: 3, basis: Basis::Hierarchical });
    let damped = matrix(&context, &line.diffusion()).convert::<C64>().unwrap();
    let damped = damped.shift(C64::new(0.0, 1e-3)).unwrap();
    assert!(iterations(Method::fgmres().precond(Precond::pmg()), &damped) <= 30);

    let linear = matrix(&context, &Line { order: 1, cells: 20, ..line }.diffusion());
    let mut solver = pmg().build(&linear).unwrap();
    assert!(taken_by(&mut solver, &linear) <= 20);
    assert!(solver.view().to_string().contains("no space of lower order"));
});

/// Onto linear elements with so many `cells` along a side, from half as many.
fn bilinear(context: &Context, cells: usize) -> Matrix<f64> {
    let hat = |node: usize| [(2 * node, 0.5), (2 * node + 1, 1.0), (2 * node + 2, 0.5)];
    let line = (0..cells / 2).flat_map(|node| hat(node).map(|(row, value)| (row, node, value)));
    let line: Vec<_> = line.filter(|entry| entry.0 < cells).collect();
    let pair = |&(i, j, a): &(usize, usize, f64)| {
        line.iter().map(move |&(k, l, b)| (i * cells + k, j * cells / 2 + l, a * b))
    };
    let [fine, coarse] = [cells, cells / 2].map(|it| Partition::uniform(context, (it * it) as u64));
    assembled(&fine.unwrap(), &coarse.unwrap(), &line.iter().flat_map(pair).collect::<Vec<_>>())
}

rank_test!(given_prolongations_make_geometric_multigrid, [1, 3], |comm| {
    let context = context(comm);
    let plain = matrix(&context, &Line { cells: 64, order: 1, basis: Basis::Nodal }.diffusion());
    let give = |a: Matrix<f64>, cells| a.with_prolongation(&bilinear(&context, cells));
    let a = [64, 32, 16].into_iter().try_fold(plain.clone(), give).unwrap();
    for method in [pmg(), pmg().reorder(true), iterative(), Method::cg().precond(Precond::amg())] {
        let mut solver = method.build(&a).unwrap();
        let (taken, view) = (taken_by(&mut solver, &a), solver.view().to_string());
        let is_geometric =
            view.contains("the given space, of 64 rows") || view.contains("level 1: 1024 rows");
        assert!(taken <= 12 && is_geometric, "{taken}\n{view}");
    }
    assert_fails(give(plain, 32), InvalidInput, "1024 x 256, but needs 4096 rows");
});

rank_test!(a_given_space_leaves_dirichlet_rows_alone, [1, 3], |comm| {
    let (context, is_fixed) = (context(comm), |row: u64| row.is_multiple_of(32));
    let free = matrix(&context, &Line { cells: 32, order: 1, basis: Basis::Nodal }.diffusion());
    let entry = |i, j, value| if is_fixed(i) || is_fixed(j) { f64::from(i == j) } else { value };
    let a = free.map(entry).unwrap().with_prolongation(&bilinear(&context, 32)).unwrap();
    let rows = a.row_partition();
    let b = Vector::from_fn(rows, |row| f64::from(!is_fixed(row))).unwrap();
    let mut x = Vector::zeros(rows).unwrap();
    let mut solver = Method::cg().precond(Precond::amg()).max_iters(2).build(&a).unwrap();
    assert!(!solver.try_solve(&b, &mut x).unwrap().report.succeeded());
    for (row, value) in rows.owned().zip(x.to_local_vec().unwrap()) {
        assert_eq!(value == 0.0, is_fixed(row), "{value} in row {row}");
    }
});
