//! The calls that move values, against a serial model.

use biloba::comm::testing::{on_ranks, rank_test};
use biloba::comm::{Communicator, ReduceOp};
use biloba::{Error, ErrorKind, Result};

use crate::forms::{Arguments, Move, Subject, sweep};
use crate::model::RANKS;
use crate::reductions::Affine;

fn moves(comm: &Communicator, subject: &Subject, len: usize, seed: u64) -> Result<()> {
    let (me, size) = (comm.rank(), comm.size());
    let (root, to, from) = (seed as usize % size, (me + 1) % size, (me + size - 1) % size);
    let block = |from: usize, to: usize, len| {
        // The inputs of a minimum have any bits at all.
        subject.tile(&(subject.input)(ReduceOp::Min, seed, from * size + to), len)
    };
    // A third of the pairs have no values.
    let count = |from: usize, to: usize| len * ((seed as usize % 3 + from + 2 * to) % 3) / 2;
    let (even, uneven) =
        (|from, to| block(from, to, len), |from, to| block(from, to, count(from, to)));
    let joined = |part: &dyn Fn(usize) -> Vec<u8>| (0..size).map(part).collect::<Vec<_>>().concat();
    let counts = |of: &dyn Fn(usize) -> usize| (0..size).map(of).collect::<Vec<_>>();
    let (sent, received) = (counts(&|to| count(me, to)), counts(&|from| count(from, me)));
    let to_root = counts(&|from| count(from, root));
    let at_root = |values| if me == root { values } else { Vec::new() };
    let root_counts = |counts| if me == root { counts } else { &[][..] };

    let calls = [
        (Move::Shift { to, from }, uneven(me, to), uneven(from, me)),
        (Move::Broadcast { root }, even(me, 0), even(root, 0)),
        (Move::Gather { root }, even(me, 0), at_root(joined(&|from| even(from, 0)))),
        (Move::Scatter { root }, at_root(joined(&|to| even(root, to))), even(root, me)),
        (Move::AllGather, even(me, 0), joined(&|from| even(from, 0))),
        (Move::AllToAll, joined(&|to| even(me, to)), joined(&|from| even(from, me))),
        (
            Move::GatherUneven { root, counts: root_counts(&to_root) },
            uneven(me, root),
            at_root(joined(&|from| uneven(from, root))),
        ),
        (
            Move::ScatterUneven { root, counts: root_counts(&sent) },
            at_root(joined(&|to| uneven(root, to))),
            uneven(root, me),
        ),
        (
            Move::AllGatherUneven { counts: &to_root },
            uneven(me, root),
            joined(&|from| uneven(from, root)),
        ),
        (
            Move::AllToAllUneven { sent: &sent, received: &received },
            joined(&|to| uneven(me, to)),
            joined(&|from| uneven(from, me)),
        ),
    ];
    let mut verdict = Ok(());
    for (call, send, want) in &calls {
        subject.compare(&mut verdict, &|| format!("{call:?}"), None, want, &|blocking| {
            (subject.moves)(*call, Arguments { comm, blocking, send, recv_bytes: want.len() })
        });
    }
    verdict
}

rank_test!(every_type_arrives_bit_for_bit, RANKS, |comm| {
    let mut subjects = Subject::built_in();
    subjects.push(Affine::subject());
    sweep(comm, &subjects, moves);

    let (me, last) = (comm.rank(), comm.size() - 1);
    assert_eq!(comm.broadcast_vec(vec![me; me], last), Ok(vec![last; last]));
});

rank_test!(errors_reach_every_rank, [2, 3], |comm| {
    let (me, last) = (comm.rank(), comm.size() - 1);
    assert_eq!(comm.agree(Ok(me)), Ok(me));
    let error = |rank| Error::new(ErrorKind::Format, format!(" líne {rank}:\n bad "));
    for first in 0..=last {
        let own = if me >= first { Err(error(me)) } else { Ok(()) };
        assert_eq!(comm.agree(own), Err(error(first)));
    }

    for derived in [comm.duplicate().unwrap(), comm.split_by_node().unwrap()] {
        let mut ranks = vec![0; derived.size()];
        derived.all_gather(&[me], &mut ranks).unwrap();
        assert_eq!((derived.rank(), ranks), (me, (0..=last).collect()));
        derived.close().unwrap();
    }
});

#[test]
#[ignore = "needs 7 GiB of memory"]
fn more_values_than_an_int_can_count() {
    on_ranks(&[2], |comm| {
        const LEN: usize = (1 << 31) + 4098;
        let me = comm.rank();
        let marks = [0, (1 << 30) - 1, 1 << 30, (1 << 31) - 1, 1 << 31, LEN - 1];
        let mut values = vec![0_i8; LEN];
        let mark = |values: &mut [i8], step: i8| {
            (1..).zip(marks).for_each(|(number, index)| values[index] = number * step);
        };
        let assert_marked = |values: &[i8], step: i8| {
            assert_eq!(marks.map(|index| values[index]), [1, 2, 3, 4, 5, 6].map(|it| it * step));
        };

        mark(&mut values, me as i8 + 1);
        comm.all_reduce_in_place(&mut values, ReduceOp::Max).unwrap();
        assert_marked(&values, 2);

        mark(&mut values, me as i8 + 4);
        values = comm.start_broadcast(values, 1).unwrap().wait().unwrap();
        assert_marked(&values, 5);

        mark(&mut values, me as i8 + 6);
        if me == 0 {
            comm.gather_uneven(&[], &mut values, &[0, LEN], 0).unwrap();
        } else {
            comm.gather_uneven(&values, &mut [], &[], 0).unwrap();
        }
        assert_marked(&values, 7);
    });
}
