//! Graph partitions, against the halos of blocks cut by hand.

use std::collections::BTreeSet;

use biloba::comm::Communicator;
use biloba::comm::testing::rank_test;
use biloba::{Assembly, ErrorKind, Matrix, Partition, Partitioner};

use crate::layout::{assert_fails, context};

const EDGE: u64 = 48;

/// The number of a grid's point, which scatters its neighbours.
fn shuffled(point: u64) -> u64 {
    point * 1013 % (EDGE * EDGE)
}

fn edges() -> impl Iterator<Item = [u64; 2]> {
    let earlier =
        |point: u64| [(!point.is_multiple_of(EDGE)).then(|| point - 1), point.checked_sub(EDGE)];
    (0..EDGE * EDGE).flat_map(move |point| {
        earlier(point).into_iter().flatten().map(move |other| [point, other].map(shuffled))
    })
}

/// With `size` rows for each point. Only the lower triangle is stored unless it is `symmetric`.
fn grid(comm: &Communicator, size: u64, symmetric: bool) -> Matrix<f64> {
    let rows = Partition::uniform(&context(comm), size * EDGE * EDGE).unwrap();
    let mut entries = Assembly::new(&rows);
    for ([i, j], k) in
        edges().filter(|_| comm.rank() == 0).flat_map(|ends| (0..size).map(move |k| (ends, k)))
    {
        entries.add(size * i + k, size * j + k, -1.0);
        if symmetric {
            entries.add(size * j + k, size * i + k, -1.0);
        }
    }
    rows.owned().for_each(|row| entries.add(row, row, 4.0));
    entries.finish().unwrap().with_block_size(size as usize).unwrap()
}

/// Those of all rows.
fn owners(a: &Matrix<f64>, partitioner: Partitioner) -> Vec<usize> {
    let mut all = vec![0; a.shape().0 as usize];
    a.row_partition()
        .owned()
        .zip(a.balanced_owners(partitioner).unwrap())
        .for_each(|(row, owner)| all[row as usize] = owner);
    a.row_partition()
        .context()
        .comm()
        .all_reduce_in_place(&mut all, biloba::comm::ReduceOp::Sum)
        .unwrap();
    all
}

fn assert_balanced(owners: impl Iterator<Item = usize> + Clone, ranks: usize) {
    let most =
        (0..ranks).map(|rank| owners.clone().filter(|&owner| owner == rank).count()).max().unwrap();
    assert!((most * ranks) as f64 <= 1.12 * owners.count() as f64, "a rank has {most}");
}

rank_test!(parts_are_balanced_and_compact, [4, 9], |comm| {
    let across = comm.size().isqrt() as u64;
    for (size, symmetric) in [(1, true), (1, false), (3, true)] {
        let a = grid(comm, size, symmetric);
        for partitioner in [Partitioner::Auto, Partitioner::Metis, Partitioner::PtScotch] {
            if partitioner == Partitioner::PtScotch && !cfg!(feature = "ptscotch") {
                assert_fails(
                    a.balanced_owners(partitioner),
                    ErrorKind::InvalidInput,
                    "lacks the feature `ptscotch`",
                );
                continue;
            }
            let owners = owners(&a, partitioner);
            assert!(
                owners.chunks(size as usize).all(|node| node.iter().all(|&owner| owner == node[0]))
            );
            assert_balanced(owners.iter().copied(), comm.size());
            let owner = |point: u64| owners[(size * point) as usize];
            let cut = edges().filter(|&[i, j]| owner(i) != owner(j));
            let ghosts: BTreeSet<_> =
                cut.flat_map(|[i, j]| [(owner(i), j), (owner(j), i)]).collect();
            // Squares have this halo, and slabs of 9 ranks have twice that.
            let of_squares = 4 * (across - 1) * EDGE;
            assert!(
                ghosts.len() as f64 <= 1.3 * of_squares as f64,
                "{partitioner:?} has {} ghosts",
                ghosts.len()
            );
        }
    }
});

rank_test!(each_field_is_balanced, [4], |comm| {
    // The second field lies in one corner, which a plain partition would give to one rank.
    let corner: BTreeSet<_> = (0..EDGE * EDGE)
        .filter(|point| point / EDGE < 20 && point % EDGE < 20)
        .map(shuffled)
        .collect();
    let a = grid(comm, 1, true);
    let fields: Vec<_> =
        a.row_partition().owned().map(|row| corner.contains(&row).into()).collect();
    let owners = owners(&a.with_fields(&fields).unwrap(), Partitioner::Auto);
    assert_balanced(corner.iter().map(|&row| owners[row as usize]), comm.size());
    assert_balanced(owners.iter().copied(), comm.size());
});

rank_test!(a_tiny_or_empty_graph_is_divided_too, [3], |comm| {
    for (rows, partitioner) in
        [(0, Partitioner::Auto), (2, Partitioner::Metis), (600, Partitioner::Auto)]
    {
        let a = Assembly::<f64>::new(&Partition::uniform(&context(comm), rows).unwrap())
            .finish()
            .unwrap();
        let owners = owners(&a, partitioner);
        assert!(owners.iter().all(|&owner| owner < comm.size()));
        if rows == 600 {
            assert_balanced(owners.into_iter(), comm.size());
        }
    }
});
