//! One-sided calls on every type against a serial model, and their atomicity under contention.

use biloba::comm::testing::{check, rank_test};
use biloba::comm::{Communicator, Epoch, Lock, MpiType, OpManager, ReduceOp, Window};
use biloba::{C64, Complex, ErrorKind, Result, Scalar, bf16, f16};
use bytemuck::{Pod, Zeroable};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::model::{Sample, assert_same, for_each_type, values};

const UPDATES: [ReduceOp; 4] = [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max];
const EPOCHS: usize = 4;

/// Runs `body` in one of the kinds of epoch that reach `target`, between fences. Collective.
fn in_epoch<T: MpiType>(
    window: &mut Window<T>,
    kind: usize,
    target: usize,
    body: &mut dyn FnMut(&mut Epoch<T>) -> Result<()>,
) -> Result<()> {
    if kind == 0 {
        return window.fence(body);
    }
    window.fence(|_| Ok(()))?;
    let result = match kind {
        1 => window.lock_all(body),
        2 => window.lock(target, Lock::Shared, body),
        _ => window.lock(target, Lock::Exclusive, body),
    };
    window.fence(|_| result)
}

/// A call that each rank makes on the rank `shift` after it, so that no two meet.
#[derive(Clone, Debug)]
struct Step {
    epoch: usize,
    shift: usize,
    ends: [Index; 2],
}

/// Every call with every operation in turn, in the epochs and places that `steps` choose.
fn follows_the_model<T: Sample>(
    comm: &Communicator,
    lens: &[usize],
    steps: &[Step],
    seed: u64,
) -> Result<()> {
    let (own, size) = (comm.rank(), comm.size());
    let initial = |rank: usize| values(seed, rank, lens[rank], T::from_noise);
    let mut window = Window::new(comm, &initial(own))?;
    let mut verdict = assert_same("lens", window.lens(), lens);
    verdict = verdict.and(assert_same("new", &window.to_local_vec()?, &initial(own)));
    let mut model: Vec<_> = (0..size).map(initial).collect();

    for (step, op) in steps.iter().zip(UPDATES) {
        let ordered = matches!(op, ReduceOp::Min | ReduceOp::Max);
        let make = if ordered { T::from_noise } else { T::exact };
        let defined = T::apply(op, T::zeroed(), T::zeroed()).is_some();
        let plan = |rank: usize| {
            let target = (rank + step.shift) % size;
            let [a, b] = step.ends.map(|end| end.index(lens[target] + 1));
            let inputs = [1, 2, 3, 4].map(|it| values(seed, it * size + rank, a.abs_diff(b), make));
            (target, a.min(b), inputs)
        };

        let (target, start, [first, second, third, fourth]) = plan(own);
        let (mut read, mut old, mut fetched) = (second.clone(), second.clone(), vec![]);
        in_epoch(&mut window, step.epoch, target, &mut |epoch| {
            epoch.put(target, start, &first)?;
            epoch.get(target, start, &mut read)?;
            if !defined {
                let refused = epoch.accumulate(target, start, &second, op).unwrap_err();
                assert!(refused.to_string().contains("have no order"));
                return Ok(());
            }
            epoch.accumulate(target, start, &second, op)?;
            epoch.get_accumulate(target, start, &third, &mut old, &OpManager::new(op)?)?;
            if let Some(&value) = fourth.first() {
                fetched.push(epoch.fetch_and_op(target, start, value, op)?);
            }
            Ok(())
        })?;
        verdict = verdict.and(assert_same("put, get", &read, &first));

        let canonical = |all: &[T]| Vec::from_iter(all.iter().map(|it| it.canonical(op)));
        let same = |call, got: &[T], want: &[T]| {
            assert_same(&format!("{op}: {call}"), &canonical(got), &canonical(want))
        };
        for rank in 0..size {
            let (target, start, [first, second, third, fourth]) = plan(rank);
            let part = &mut model[target][start..][..first.len()];
            part.copy_from_slice(&first);
            let mut apply = |operands: &[T]| {
                let before = part[..operands.len()].to_vec();
                part.iter_mut().zip(operands).for_each(|(a, &b)| *a = T::apply(op, *a, b).unwrap());
                before
            };
            if defined {
                let before = [&second, &third, &fourth[..fourth.len().min(1)]].map(&mut apply);
                if rank == own {
                    verdict = verdict.and(same("get_accumulate", &old, &before[1])).and(same(
                        "fetch_and_op",
                        &fetched,
                        &before[2],
                    ));
                }
            }
        }
        let local = window.to_local_vec()?;
        verdict = verdict.and(same("contents", &local, &model[own]));
        // Only this rank's part is compared, and it may differ in what `canonical` ignores.
        model[own] = local;
    }
    window.close()?;
    comm.agree(verdict)
}

fn steps(size: usize) -> impl Strategy<Value = [Step; 4]> {
    let step = (0..EPOCHS, 0..size, any::<[Index; 2]>());
    prop::array::uniform4(step.prop_map(|(epoch, shift, ends)| Step { epoch, shift, ends }))
}

pub fn every_type_follows_the_model(comm: &Communicator, cases: u32) {
    let lens = prop::collection::vec(prop_oneof![1 => Just(0), 6 => 1..70_usize], comm.size());
    check(comm, cases, (lens, steps(comm.size()), any::<u64>()), |(lens, steps, seed)| {
        for_each_type!(|T| follows_the_model::<T>(comm, &lens, &steps, seed)?);
        Ok(())
    });
}

rank_test!(every_call_matches_the_model, [1, 2, 3, 4, 7], |comm| {
    every_type_follows_the_model(comm, if comm.size() > 3 { 2 } else { 6 });
});

/// All ranks count on the same two elements of one rank, in a different kind of epoch each. An
/// update that is not atomic loses a count, or hands out a ticket twice.
fn counts<T: MpiType + std::fmt::Debug>(comm: &Communicator, number: fn(usize) -> T) {
    // bf16 counts to 256.
    let (each, target) = (252 / comm.size(), comm.size() - 1);
    let total = each * comm.size();
    let mut window = Window::new(comm, &[number(0); 3]).unwrap();
    for round in 0..EPOCHS {
        let mut tickets = Vec::new();
        let kind = if round == 0 { 0 } else { 1 + (round + comm.rank()) % (EPOCHS - 1) };
        in_epoch(&mut window, kind, target, &mut |epoch| {
            (0..each).try_for_each(|_| {
                tickets.push(epoch.fetch_and_op(target, 0, number(1), ReduceOp::Sum)?);
                epoch.accumulate(target, 1, &[number(1); 2], ReduceOp::Sum)
            })
        })
        .unwrap();
        let mut all = vec![number(0); total];
        comm.all_gather(&tickets, &mut all).unwrap();
        let sorted = |values: &[T]| {
            let mut bits = Vec::from_iter(values.iter().map(|it| bytemuck::bytes_of(it).to_vec()));
            bits.sort();
            bits
        };
        assert_eq!(sorted(&all), sorted(&Vec::from_iter((0..total).map(number))));
        let mut ends = [number(0); 3];
        window.fence(|epoch| epoch.get(target, 0, &mut ends)).unwrap();
        assert_same("counts", &ends, &[number(total); 3]).unwrap();
        window.fence(|epoch| epoch.put(comm.rank(), 0, &[number(0); 3])).unwrap();
    }
}

fn scalar<T: Scalar>(count: usize) -> T {
    T::from_c64(C64::new(count as f64, 0.0 - count as f64))
}

pub fn every_counter_is_exact(comm: &Communicator) {
    counts(comm, scalar::<f16>);
    counts(comm, scalar::<bf16>);
    counts(comm, scalar::<Complex<f16>>);
    counts(comm, scalar::<Complex<bf16>>);
    counts(comm, scalar::<C64>);
    counts(comm, |count| count as u8);
    counts(comm, |count| count as i64);
    counts(comm, |count| count as u128 * ((1 << 64) + 1));
}

rank_test!(updates_are_atomic_under_contention, [1, 2, 3, 4, 7], every_counter_is_exact);

rank_test!(an_exclusive_lock_makes_an_epoch_atomic, [2, 4], |comm| {
    let mut window = Window::new(comm, &[0_usize]).unwrap();
    for _ in 0..50 {
        let increment = |epoch: &mut Epoch<usize>| {
            let mut count = [0];
            epoch.get(0, 0, &mut count)?;
            std::thread::sleep(std::time::Duration::from_micros(100));
            epoch.put(0, 0, &[count[0] + 1])
        };
        window.lock(0, Lock::Exclusive, increment).unwrap();
    }
    let mut count = [0];
    window.fence(|epoch| epoch.get(0, 0, &mut count)).unwrap();
    assert_eq!(count, [50 * comm.size()]);
});

/// Three bytes, which divide no piece of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct History([u8; 3]);

impl MpiType for History {}

rank_test!(an_own_operation_is_atomic_and_takes_the_window_first, [2, 3], |comm| {
    let append = |earlier: &[History], later: &mut [History]| {
        // Any other rank that could get in now would.
        std::thread::sleep(std::time::Duration::from_millis(5));
        for (History([_, b, c]), new) in earlier.iter().zip(later) {
            *new = History([*b, *c, new.0[2]]);
        }
    };
    let append = OpManager::custom(append, false);
    let mut window = Window::new(comm, &vec![History([0; 3]); 100_001]).unwrap();
    let mine = vec![History([0, 0, 1 + comm.rank() as u8]); 100_000];
    window.fence(|epoch| epoch.accumulate(0, 1, &mine, &append)).unwrap();
    let mut all = vec![History([9; 3]); 100_001];
    window.lock_all(|epoch| epoch.get(0, 0, &mut all)).unwrap();
    assert_eq!(all[0], History([0; 3]));
    for History(mut seen) in all.into_iter().skip(1) {
        let ranks = &mut seen[3 - comm.size()..];
        ranks.sort();
        assert!(ranks.iter().copied().eq(1..=comm.size() as u8), "{seen:?}");
    }
    let refused = window.lock_all(|epoch| epoch.accumulate(0, 0, &mine, ReduceOp::Sum));
    assert!(refused.unwrap_err().to_string().contains("OpManager::custom"));
});

rank_test!(long_transfers_lose_no_piece, [2], |comm| {
    const LEN: usize = (1 << 19) + 4097;
    let next = (comm.rank() + 1) % comm.size();
    let mut window = Window::new(comm, &vec![0; LEN + 1]).unwrap();
    let numbers = Vec::from_iter(0..LEN as u64);
    let [mut once, mut twice, mut last] = [(); 3].map(|()| vec![0; LEN]);
    let thrice = Vec::from_iter(numbers.iter().map(|it| 3 * it));
    let work = |epoch: &mut Epoch<u64>| {
        epoch.put(next, 1, &numbers)?;
        epoch.get_accumulate(next, 1, &numbers, &mut once, ReduceOp::Sum)?;
        epoch.get_accumulate(next, 1, &thrice, &mut twice, ReduceOp::Max)?;
        epoch.get(next, 1, &mut last)
    };
    window.fence(work).unwrap();
    assert!(once == numbers && last == thrice);
    assert!(twice.into_iter().eq(numbers.iter().map(|it| 2 * it)));
});

#[test]
#[ignore = "takes 7 GB"]
#[cfg(feature = "mpi")]
fn a_transfer_past_2_gib_arrives() {
    biloba::comm::testing::on_ranks(&[2], |comm| {
        const LEN: usize = (1 << 31) + 5;
        let len = |rank| if comm.rank() == rank { LEN } else { 0 };
        let mut window = Window::new(comm, &vec![0_u8; len(0)]).unwrap();
        let mut values = vec![3; len(1)];
        values.last_mut().into_iter().for_each(|last| *last = 4);
        window.fence(|epoch| epoch.put(0, 0, &values)).unwrap();
        window.fence(|epoch| epoch.accumulate(0, 0, &values, ReduceOp::Product)).unwrap();
        window.fence(|epoch| epoch.get(0, 0, &mut values)).unwrap();
        if let Some((last, rest)) = values.split_last() {
            let nines = [9; 4096];
            assert!(*last == 16 && rest.chunks(4096).all(|piece| piece == &nines[..piece.len()]));
        }
    });
}

rank_test!(windows_of_disjoint_groups_share_nothing, [4, 2], |comm| {
    let half = comm.split(comm.rank() % 2, 0).unwrap();
    for round in 0..20 {
        let mut window = Window::new(&half, &[round, comm.rank()]).unwrap();
        comm.barrier().unwrap();
        assert_eq!(window.to_local_vec().unwrap(), [round, comm.rank()]);
    }
});

rank_test!(a_mistake_is_an_error_that_changes_nothing, [2, 3], |comm| {
    let (size, last) = (comm.size(), comm.size() - 1);
    let mut window = Window::new(comm, &[7_i32; 4]).unwrap();
    let fails = |result: Result<()>, cause: &str| {
        let error = result.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause),
            "{error}"
        );
    };
    fails(window.lock(size, Lock::Shared, |_| unreachable!()), "is not one of");
    fails(window.lock_all(|at| at.put(size, 0, &[1])), "is not one of");
    fails(window.lock_all(|at| at.get(0, usize::MAX, &mut [0; 2])), "do not fit the 4");
    fails(window.lock_all(|at| at.fetch_and_op(0, 4, 1, ReduceOp::Sum).map(drop)), "from index 4");
    let short = |at: &mut Epoch<i32>| at.get_accumulate(0, 0, &[1; 2], &mut [0], ReduceOp::Sum);
    fails(window.lock(0, Lock::Exclusive, short), "should hold 2");
    fails(window.lock_all(|at| at.accumulate(0, 0, &[1], ReduceOp::Mean)), "values of all ranks");
    // One rank's mistake in a fence is every rank's error.
    let len = if comm.rank() == last { 3 } else { 0 };
    fails(window.fence(|at| at.put(0, 2, &[1; 3][..len])), "3 values from index 2");
    if size > 1 {
        fails(window.lock(0, Lock::Exclusive, |at| at.put(1, 0, &[1])), "the lock is on rank 0");
        let mixed = match comm.rank() {
            1 => Window::new(comm, &[0_u8]).map(drop),
            _ => Window::new(comm, &[0_u64]).map(drop),
        };
        fails(mixed, "8 bytes on rank 0, but 1 on rank 1");
    }
    assert_eq!(window.to_local_vec().unwrap(), [7; 4]);
});
