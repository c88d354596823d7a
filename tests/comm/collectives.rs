//! The collectives that move values, and `agree`.

use biloba::comm::testing::{check, rank_test};
use biloba::comm::{Communicator, ReduceOp};
use biloba::{Error, ErrorKind, Result};
use proptest::prelude::*;

use crate::model::{Sample, assert_same, for_each_type, length, values};

/// How many values rank `from` has for rank `to`: none for a third of the pairs.
fn uneven(len: usize, seed: u64, from: usize, to: usize) -> usize {
    len * ((seed as usize % 3 + from + 2 * to) % 3) / 2
}

fn moves<T: Sample>(comm: &Communicator, len: usize, seed: u64) -> Result<(), TestCaseError> {
    let (me, size) = (comm.rank(), comm.size());
    let root = (seed >> 8) as usize % size;
    let block = |from: usize, to: usize, len| values(seed, from * size + to, len, T::from_noise);
    let joined = |part: &dyn Fn(usize) -> Vec<T>| (0..size).map(part).collect::<Vec<_>>().concat();
    let blank = |len| vec![T::zeroed(); len];
    let mut results = Vec::new();

    let mut got = block(me, 0, len);
    comm.broadcast(&mut got, root)?;
    results.push(("broadcast", got, block(root, 0, len)));

    let got = comm.broadcast_vec(block(me, 0, len + me), root)?;
    results.push(("broadcast_vec", got, block(root, 0, len + root)));

    let mut got = blank(len * size);
    comm.all_gather(&block(me, 0, len), &mut got)?;
    results.push(("all_gather", got, joined(&|from| block(from, 0, len))));

    let mut got = blank(len * size);
    comm.all_to_all(&joined(&|to| block(me, to, len)), &mut got)?;
    results.push(("all_to_all", got, joined(&|from| block(from, me, len))));

    let part = |from, to| block(from, to, uneven(len, seed, from, to));
    let counts_to = |to| (0..size).map(|from| uneven(len, seed, from, to)).collect::<Vec<_>>();

    let expected = joined(&|from| part(from, 0));
    let mut got = blank(expected.len());
    comm.all_gather_uneven(&part(me, 0), &mut got, &counts_to(0))?;
    results.push(("all_gather_uneven", got, expected.clone()));

    let (expected, counts) = if me == root { (expected, counts_to(0)) } else { (vec![], vec![]) };
    let mut got = blank(expected.len());
    comm.gather_uneven(&part(me, 0), &mut got, &counts, root)?;
    results.push(("gather_uneven", got, expected));

    let expected = joined(&|from| part(from, me));
    let mut got = blank(expected.len());
    let send_counts: Vec<_> = (0..size).map(|to| uneven(len, seed, me, to)).collect();
    comm.all_to_all_uneven(&joined(&|to| part(me, to)), &send_counts, &mut got, &counts_to(me))?;
    results.push(("all_to_all_uneven", got, expected));

    let verdict = results.iter().try_for_each(|(call, got, want)| assert_same(call, got, want));
    Ok(comm.agree(verdict)?)
}

rank_test!(every_type_arrives_bit_for_bit, |comm| {
    for_each_type!(|T| {
        check(comm, 5, (0..40_usize, any::<u64>()), |(len, seed)| moves::<T>(comm, len, seed));
        moves::<T>(comm, 0, 1).unwrap();
    });
    check(comm, 6, (length(), any::<u64>()), |(len, seed)| moves::<biloba::C64>(comm, len, seed));
});

rank_test!(errors_reach_every_rank, [2, 3], |comm| {
    let (me, last) = (comm.rank(), comm.size() - 1);
    assert_eq!(comm.agree(Ok(me)), Ok(me));
    let error = |rank| Error::new(ErrorKind::Format, format!(" líne {rank}:\n bad "));
    for first in 0..=last {
        let own = if me >= first { Err(error(me)) } else { Ok(()) };
        assert_eq!(comm.agree(own), Err(error(first)));
    }

    let refused = |result: Result<()>, cause: &str| {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{error}");
    };
    refused(comm.broadcast(&mut [0], last + 1), "root");
    refused(comm.all_reduce(&[1, 2], &mut [0], ReduceOp::Sum), "holds 1 values, but should hold 2");
    refused(comm.all_gather(&[1], &mut []), "receive buffer");
    refused(comm.all_to_all(&vec![1; last + 1], &mut []), "receive buffer");

    // Only the last rank is wrong.
    let ones = vec![1; last + 1];
    let mut room = vec![0; last + 1 + usize::from(me == last)];
    refused(comm.all_gather_uneven(&[1], &mut room, &ones), "receive buffer");
    refused(comm.gather_uneven(&[1], &mut room, &ones, last), "receive buffer");
    refused(comm.all_to_all_uneven(&ones, &ones, &mut room, &ones), "receive buffer");
    refused(comm.all_gather_uneven(&[1], &mut room, &[]), "0 receive counts");

    for derived in [comm.duplicate().unwrap(), comm.split_by_node().unwrap()] {
        let mut ranks = vec![0; derived.size()];
        derived.all_gather(&[me], &mut ranks).unwrap();
        assert_eq!((derived.rank(), ranks), (me, (0..=last).collect()));
        derived.close().unwrap();
    }
});
