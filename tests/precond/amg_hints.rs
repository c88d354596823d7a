//! Coordinates and modes: what they gain, and how wrong ones are refused.

use biloba::ErrorKind::InvalidInput;
use biloba::comm::testing::rank_test;
use biloba::{Assembly, C64, Context, Matrix, Method, NullSpace, Partition, Precond, Vector};
use nalgebra::DMatrix;

use crate::amg::{held, irregular, iterations, solve, spring};
use crate::layout::{assert_fails, context};

const NODES: u64 = 50 * 16;

fn position(node: u64) -> [f64; 3] {
    [node / 16, node / 4 % 4, node % 4].map(|at| at as f64)
}

/// A cantilever of bars between all neighbouring nodes. The rows are dealt out in runs of `run`.
fn truss(context: &Context, run: usize) -> Matrix<f64> {
    let owners: Vec<_> =
        (0..3 * NODES as usize).map(|row| row / run % context.comm().size()).collect();
    let partition = Partition::from_owners(context, &owners).unwrap();
    let mut rows = Assembly::new(&partition);
    for node in partition.owned().filter(|row| row % 3 == 0).map(|row| row / 3) {
        for other in node + 1..NODES.min(node + 22) {
            let along = [0, 1, 2].map(|axis| position(other)[axis] - position(node)[axis]);
            if along.iter().all(|step| step.abs() <= 1.0) {
                let unknowns = [node, other].map(|node| [0, 1, 2].map(|axis| 3 * node + axis));
                let (unknowns, bar) =
                    (unknowns.as_flattened(), [along, along.map(|x| -x)].concat());
                let block: Vec<_> =
                    bar.iter().flat_map(|i| bar.iter().map(move |j| i * j)).collect();
                rows.add_block(unknowns, unknowns, &block);
            }
        }
        (3 * node..3 * node + 3).filter(|_| node < 16).for_each(|row| rows.add(row, row, 10.0));
    }
    rows.finish().unwrap().with_block_size(3).unwrap()
}

fn points(context: &Context, shape: (u64, usize), at: impl Fn(u64, usize) -> f64) -> Vector<f64> {
    let whole = DMatrix::from_fn(shape.0 as usize, shape.1, |node, axis| at(node as u64, axis));
    Vector::from_nalgebra(&Partition::uniform(context, shape.0).unwrap(), &whole).unwrap()
}

// Runs of 301 rows split nodes between ranks, and give each rank several pieces.
rank_test!(coordinates_help_a_cantilever, [1, 3], |comm| {
    let context = context(comm);
    let a = truss(&context, 301);
    let count = |a: &Matrix<f64>| iterations(Method::cg().rtol(1e-6), Precond::amg(), a);
    let placed = |unit: f64, origin: f64| {
        let points =
            points(&context, (NODES, 3), |node, axis| origin + unit * position(node)[axis]);
        a.clone().with_coordinates(&points).unwrap()
    };
    let (without, with) = (count(&a), count(&placed(1.0, 0.0)));
    assert!(with <= 25 && 2 * with <= without, "{with} with coordinates, {without} without");
    assert!(
        count(&placed(1e-9, 0.0)).abs_diff(with) <= 1
            && count(&placed(1.0, 1e9)).abs_diff(with) <= 1
    );
    // Complex blocks take the general product, which checks the one on dense blocks.
    let complex = placed(1.0, 0.0).convert::<C64>().unwrap();
    assert!(iterations(Method::cg().rtol(1e-6), Precond::amg(), &complex).abs_diff(with) <= 1);
});

rank_test!(a_refresh_with_modes_finds_the_same_levels, [3], |comm| {
    let context = context(comm);
    let points = points(&context, (NODES, 3), |node, axis| position(node)[axis]);
    let a = truss(&context, 800).with_coordinates(&points).unwrap();
    let mut solver = Method::cg().rtol(1e-6).precond(Precond::amg()).build(&a).unwrap();
    let b = irregular(a.row_partition());
    solve(&mut solver, &b);
    let history = solver.history().to_vec();
    for values in [a.shift(1.0).unwrap(), a] {
        solver.refresh(&values).unwrap();
        solve(&mut solver, &b);
    }
    assert_eq!(solver.history(), history);
});

// With every other unknown turned round, the smooth error alternates in sign.
rank_test!(one_mode_of_any_shape, [2], |comm| {
    let a = held(&context(comm), 51, |_, _| spring(1.0));
    let signs = Vector::from_fn(a.row_partition(), |i| [1.0, -1.0][i as usize % 2]).unwrap();
    let turned = a.scale_by(Some(&signs), Some(&signs)).unwrap();
    let turned = turned.with_near_null_space(&NullSpace::new(&signs).unwrap()).unwrap();
    assert!(iterations(Method::cg(), Precond::amg(), &turned) <= 20);
});

rank_test!(wrong_hints_are_the_same_error_on_all_ranks, [3], |comm| {
    let (context, odd) = (context(comm), comm.rank() == 1);
    let a = truss(&context, 800);
    let place = |shape, at: &dyn Fn(u64, usize) -> f64| {
        a.clone().with_coordinates(&points(&context, shape, at))
    };
    assert_fails(place((NODES - 1, 3), &|_, _| 0.0), InvalidInput, "coordinates of 799 nodes");
    assert_fails(place((NODES, 4), &|_, _| 0.0), InvalidInput, "2 or 3 columns, not 4");
    assert_fails(
        place((NODES, 3), &|node, _| 1.0 / (node as f64 - 700.0)),
        InvalidInput,
        "node 700",
    );
    let short = NullSpace::<f64>::constants(&Partition::uniform(&context, 7).unwrap()).unwrap();
    assert_fails(a.clone().with_near_null_space(&short), InvalidInput, "has 7 rows");

    if comm.size() == 1 {
        return;
    }
    let one = NullSpace::constants(a.row_partition()).unwrap();
    let six = NullSpace::rigid_body_modes(a.row_partition(), position).unwrap();
    let either = if odd { &one } else { &six };
    for (a, words) in [
        (
            a.clone().with_block_size(if odd { 2 } else { 3 }),
            "block size differs between ranks: from 2 to 3",
        ),
        (
            a.clone().with_near_null_space(either),
            "near null vectors differs between ranks: from 1 to 6",
        ),
        (
            if odd { a.clone().with_null_space(&one) } else { Ok(a.clone()) },
            "of null vectors differs",
        ),
    ] {
        let a = a.unwrap();
        assert_fails(Method::auto().build(&a), InvalidInput, words);
        assert_fails(Precond::amg().build(&a), InvalidInput, words);
    }
});
