//! The elimination of multipliers, and the fixed-stress split.

use biloba::ErrorKind::InvalidInput;
use biloba::comm::testing::rank_test;
use biloba::{Context, Matrix, Method, Precond, Schur, Vector, problems};

use crate::coupled::consistent;
use crate::fields::{Basis, Entries, Line, height, matrix};
use crate::known::{iterations, taken_by};
use crate::layout::{assert_fails, context};

/// The rows from `first` on are field 1.
fn in_two_fields(context: &Context, entries: &Entries, first: usize) -> Matrix<f64> {
    let a = matrix(context, entries);
    let fields: Vec<_> =
        a.row_partition().owned().map(|row| (row as usize >= first).into()).collect();
    a.with_fields(&fields).unwrap()
}

/// A floating membrane. Multipliers fix its first line, tie its last, and hang nodes between two others.
fn constrained(side: usize, repeats_one: bool) -> Entries {
    let (nodes, mut entries) = (side * side, Vec::new());
    let pairs = (0..nodes).flat_map(|i| [(i, i + 1), (i, i + side)]);
    for (i, j) in pairs.filter(|&(i, j)| j < nodes && (j > i + 1 || j % side > 0)) {
        entries.extend([(i, i, 1.0), (j, j, 1.0), (i, j, -1.0), (j, i, -1.0)]);
    }
    let mut rows: Vec<_> = (0..side).map(|i| vec![(i, 1.0)]).collect();
    rows.extend((nodes - side + 1..nodes).map(|i| vec![(i, 1.0), (i - 1, -1.0)]));
    let hanging = (nodes / 2 + 1..nodes / 2 + side - 1).step_by(2);
    rows.extend(hanging.map(|i| vec![(i, 1.0), (i - 1, -0.5), (i + 1, -0.5)]));
    rows.extend(repeats_one.then(|| vec![(0, 2.0), (1, 2.0)]));
    for (row, terms) in (nodes..).zip(rows) {
        entries.extend(terms.into_iter().flat_map(|(i, value)| [(row, i, value), (i, row, value)]));
    }
    entries
}

fn elimination() -> Method {
    Method::fgmres().precond(Precond::elimination())
}

rank_test!(constraints_are_eliminated_exactly, [1, 3], |comm| {
    let (context, entries) = (context(comm), constrained(12, false));
    let exact = Method::fgmres().precond(Precond::elimination().parts([Precond::lu()]));
    assert_eq!(iterations(exact.clone(), &in_two_fields(&context, &entries, 144)), 1);
    assert_eq!(iterations(exact.clone(), &matrix(&context, &entries)), 1);

    let redundant = in_two_fields(&context, &constrained(12, true), 144);
    let (mut solver, b) = (exact.build(&redundant).unwrap(), consistent(&redundant));
    solver.solve(&b, &mut Vector::zeros(b.partition()).unwrap()).unwrap();
    assert!(solver.view().to_string().contains("29 constraints, of which 28 are independent"));

    let free = problems::poisson::<f64>(&context, &[9, 9]).unwrap();
    assert_fails(elimination().build(&free), InvalidInput, "shows no constraints");
});

rank_test!(multigrid_takes_what_constraints_leave, [3], |comm| {
    let context = context(comm);
    let [small, large] =
        [100, 140].map(|it| in_two_fields(&context, &constrained(it, false), it * it));
    let mut solver = elimination().build(&large).unwrap();
    let (few, taken) = (iterations(elimination(), &small), taken_by(&mut solver, &large));
    assert!(taken <= 35 && 2 * taken <= 3 * few, "{few} and {taken} iterations\n{}", solver.view());
    let changed = large.scale(4.0).unwrap();
    solver.refresh(&changed).unwrap();
    assert!(taken_by(&mut solver, &changed) <= taken + 1);
});

rank_test!(the_fixed_stress_split_minds_neither_mesh_nor_mobility, [1, 3], |comm| {
    let context = context(comm);
    let split = Precond::field_split().schur(Schur::FixedStress).parts([Precond::pmg()]);
    for basis in [Basis::Nodal, Basis::Hierarchical] {
        for (cells, mobility) in [(6, 1e-8), (14, 1e-8), (14, 1e-14)] {
            let entries = Line { cells, order: 2, basis }.poroelasticity(mobility);
            let a = in_two_fields(&context, &entries, height(&entries) - cells * cells);
            let taken = iterations(Method::fgmres().precond(split.clone()), &a);
            assert!(taken <= 45, "{taken} iterations on {cells} cells, {basis:?}, {mobility:e}");
        }
    }
});
