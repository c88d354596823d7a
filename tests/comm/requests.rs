//! Messages and requests: their order, and what dropping or leaking one does.

use std::mem;

use biloba::comm::testing::rank_test;
use biloba::comm::{Communicator, OpManager, ReduceOp, Request};
use biloba::f16;

/// Above MPI's eager limit, so that the buffers are still in use when a call returns.
const LONG: usize = 100_000;

fn ring(comm: &Communicator) -> (usize, usize) {
    ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size())
}

fn messages_match_by_tag_then_order(comm: &Communicator, to: usize, from: usize) {
    let mut first = comm.start_receive(vec![0], from, 1).unwrap();
    let second = comm.start_receive(vec![0], from, 1).unwrap();
    assert_eq!(first.test(), Ok(false));
    comm.barrier().unwrap();
    let sends =
        [(20, 32000), (10, 1), (11, 1)].map(|(value, tag)| comm.start_send(vec![value], to, tag));
    // A collective made of messages takes none of these.
    let ones = vec![1; comm.size()];
    assert_eq!(comm.start_all_to_all_uneven(ones.clone(), &ones, &ones).unwrap().wait(), Ok(ones));
    assert_eq!(second.wait(), Ok(vec![11]));
    while !first.test().unwrap() {}
    assert_eq!(first.wait(), Ok(vec![10]));
    assert_eq!(comm.receive_vec(from, 32000), Ok(vec![20]));
    sends.into_iter().for_each(|send| _ = send.unwrap().wait().unwrap());
}

fn collectives_finish_in_any_order(comm: &Communicator) {
    let (me, size) = (comm.rank(), comm.size());
    let start = |round: usize| {
        let op = [ReduceOp::Mean, ReduceOp::Max, ReduceOp::WideSum][round % 3];
        (round, comm.start_all_reduce(vec![f16::from_f32(round as f32); LONG], op).unwrap())
    };
    let mut requests: Vec<(usize, Request<f16>)> = (0..6).map(start).collect();
    requests.rotate_left(me);
    comm.start_barrier().unwrap().wait().unwrap();
    for (round, request) in requests {
        let want = if round % 3 == 2 { round * size } else { round };
        assert!(request.wait().unwrap() == vec![f16::from_f32(want as f32); LONG]);
    }
}

fn a_request_keeps_its_operation_and_communicator(comm: &Communicator) {
    let add = |a: &[usize], b: &mut [usize]| b.iter_mut().zip(a).for_each(|(b, a)| *b += a);
    let request =
        comm.duplicate().unwrap().start_all_reduce(vec![1; LONG], &OpManager::custom(add, true));
    // This frees what all ranks have dropped.
    comm.duplicate().unwrap();
    assert!(request.unwrap().wait().unwrap() == vec![comm.size(); LONG]);
}

rank_test!(requests_complete, [2, 3], |comm| {
    let (to, from) = ring(comm);
    messages_match_by_tag_then_order(comm, to, from);
    messages_match_by_tag_then_order(comm, comm.rank(), comm.rank());
    collectives_finish_in_any_order(comm);
    a_request_keeps_its_operation_and_communicator(comm);
});

rank_test!(dropped_and_leaked_requests_still_take_place, [2, 3], |comm| {
    let (me, (to, from)) = (comm.rank(), ring(comm));
    for let_go in [drop, mem::forget] as [fn(Request<usize>); 2] {
        let sum = comm.start_all_reduce(vec![1; LONG], ReduceOp::Mean).unwrap();
        let all = comm.start_all_gather(vec![me; LONG]).unwrap();
        let_go(comm.start_send(vec![7; LONG], to, 0).unwrap());
        let_go(comm.start_send(vec![8; LONG], to, 0).unwrap());
        let_go(comm.start_receive(vec![0; LONG], from, 0).unwrap());
        let waited =
            if me == 0 { Some([sum, all]) } else { [sum, all].map(let_go).first().and(None) };
        // Had the buffers been freed, these would take their place.
        let decoys = vec![vec![usize::MAX; LONG]; 8];

        assert!(comm.receive_vec::<usize>(from, 0).unwrap() == vec![8; LONG]);
        if let Some([sum, all]) = waited {
            assert!(sum.wait().unwrap() == vec![1; LONG]);
            assert!(all.wait().unwrap().iter().enumerate().all(|(i, &rank)| rank == i / LONG));
        }
        comm.barrier().unwrap();
        assert!(decoys == vec![vec![usize::MAX; LONG]; 8]);
    }

    // Finalising completes a dropped collective, and does not wait for a message that never comes.
    drop(comm.start_receive(vec![0], from, 9).unwrap());
    let last = comm.start_all_reduce(vec![f16::ONE; LONG], ReduceOp::Max).unwrap();
    if me == 0 {
        assert!(last.wait().unwrap() == vec![f16::ONE; LONG]);
    }
});

#[test]
#[cfg(feature = "mpi")]
fn a_repeated_all_reduce_allocates_nothing() {
    biloba::comm::testing::on_ranks(&[2], |world| {
        for comm in [world, &Communicator::solo()] {
            let mut sums = vec![1.0; 3];
            comm.barrier().unwrap();
            let before = crate::spy::ALLOCATIONS.get();
            for _ in 0..10 {
                sums = comm.start_all_reduce(sums, ReduceOp::Sum).unwrap().wait().unwrap();
            }
            assert_eq!(crate::spy::ALLOCATIONS.get(), before);
            assert_eq!(sums, [(comm.size() as f64).powi(10); 3]);
        }
    });
}
