//! Every reduction, by every operation, on every type, against a serial model.

use biloba::comm::testing::rank_test;
use biloba::comm::{Communicator, MpiType, OpManager, ReduceOp};
use biloba::{Complex, ErrorKind, Result, Scalar, bf16, f16};
use bytemuck::{Pod, Zeroable};

use crate::forms::{Arguments, Combine, Subject, combines, sweep};
use crate::model::{RANKS, Sample, all_ops, assert_same, for_each_type, values};

/// Every kind of reduction by `op`.
fn reduces_by(
    comm: &Communicator,
    subject: &Subject,
    op: ReduceOp,
    len: usize,
    seed: u64,
) -> Result<()> {
    let (me, size, root) = (comm.rank(), comm.size(), seed as usize % comm.size());
    let inputs: Vec<_> = (0..size).map(|rank| (subject.input)(op, seed, rank)).collect();
    let send = subject.tile(&inputs[me], len);
    let Some(all) = (subject.model)(op, &inputs).map(|all| subject.tile(&all, len)) else {
        for blocking in [true, false] {
            let arguments = Arguments { comm, blocking, send: &send, recv_bytes: send.len() };
            let refusal = (subject.combines)(Combine::AllReduce, arguments, op).unwrap_err();
            assert!(
                refusal.kind() == ErrorKind::InvalidInput
                    && refusal.to_string().contains(op.name())
            );
        }
        return Ok(());
    };
    let prefix = |ranks| match ranks {
        0 => Vec::new(),
        _ => subject.tile(&(subject.model)(op, &inputs[..ranks]).unwrap(), len),
    };
    let part =
        |start: usize, len: usize| all[start * subject.bytes..][..len * subject.bytes].to_vec();
    // Every third rank has no values, and the root has the rest.
    let mut counts: Vec<_> = (0..size).map(|rank| (rank + root) % 3 * len / (2 * size)).collect();
    counts[root] += len - counts.iter().sum::<usize>();
    let (counts, own) = (&counts[..], part(counts[..me].iter().sum(), counts[me]));
    let block = len / size;

    let calls = [
        (Combine::Reduce { root }, len, if me == root { all.clone() } else { Vec::new() }),
        (Combine::AllReduce, len, all.clone()),
        (Combine::AllReduceInPlace, len, all.clone()),
        (Combine::ReduceScatter, block * size, part(me * block, block)),
        (Combine::ReduceScatterUneven { counts }, len, own.clone()),
        (Combine::ReduceScatterInPlace { counts }, len, own),
        (Combine::Scan, len, prefix(me + 1)),
        (Combine::ExclusiveScan, len, prefix(me)),
    ];
    let mut verdict = Ok(());
    for (call, len, want) in &calls {
        let send = &send[..len * subject.bytes];
        subject.compare(
            &mut verdict,
            &|| format!("{call:?} by {op}"),
            Some(op),
            want,
            &|blocking| {
                (subject.combines)(
                    *call,
                    Arguments { comm, blocking, send, recv_bytes: want.len() },
                    op,
                )
            },
        );
    }
    verdict
}

fn reduces(comm: &Communicator, subject: &Subject, len: usize, seed: u64) -> Result<()> {
    let verdicts =
        all_ops(comm.rank()).into_iter().map(|op| reduces_by(comm, subject, op, len, seed));
    verdicts.collect::<Vec<_>>().into_iter().collect()
}

rank_test!(built_in_operations_match_the_model, RANKS, |comm| {
    sweep(comm, &Subject::built_in(), reduces);
});

#[test]
fn one_rank_keeps_the_tail_of_every_length() {
    for subject in Subject::built_in() {
        for len in (0..18).chain([4095, 4096, 4097]) {
            reduces_by(&Communicator::solo(), &subject, all_ops(0)[6], len, 9).unwrap();
        }
    }
}

/// An `OpManager` gives the bits that its `ReduceOp` does, on every rank, NaN payloads included.
fn managed_operations_agree<T: Sample>(comm: &Communicator) {
    for op in all_ops(comm.rank()) {
        let mut direct = values(3, comm.rank(), 37, |noise| T::input(op, noise));
        let mut managed = direct.clone();
        let by_manager =
            OpManager::new(op).and_then(|op| comm.all_reduce_in_place(&mut managed, &op));
        assert_eq!(comm.all_reduce_in_place(&mut direct, op), by_manager);
        if by_manager.is_ok() {
            comm.broadcast(&mut direct, 0).unwrap();
            assert_same(op.name(), &managed, &direct).unwrap();
        }
    }
}

/// Each special value on each rank in turn, against each other one on the rest.
fn orders_special_values<T: Sample + Scalar>(comm: &Communicator) {
    let special = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.0, -1.0];
    let mut columns = Vec::new();
    for (one, rest) in special.iter().flat_map(|&one| special.map(|rest| (one, rest))) {
        for holder in 0..comm.size() {
            let value = |rank| T::from_real(if rank == holder { one } else { rest });
            columns.push((0..comm.size()).map(value).collect::<Vec<_>>());
        }
    }
    for op in [ReduceOp::Min, ReduceOp::Max] {
        let mut got: Vec<_> = columns.iter().map(|column| column[comm.rank()]).collect();
        comm.all_reduce_in_place(&mut got, op).unwrap();
        for (got, column) in got.into_iter().zip(&columns) {
            let want = T::reduce(op, column).unwrap();
            assert_same(op.name(), &[got.canonical(op)], &[want.canonical(op)]).unwrap();
        }
    }
}

/// The mean of equal values is that value, at both ends of the range, in short and long buffers.
fn mean_keeps<T: Sample>(comm: &Communicator, extremes: &[T]) {
    for repeats in [1, 10_000] {
        let (values, mut mean) = (extremes.repeat(repeats), extremes.repeat(repeats));
        comm.all_reduce_in_place(&mut mean, ReduceOp::Mean).unwrap();
        assert_same("mean", &mean, &values).unwrap();
        let mean = comm.start_all_reduce(mean, ReduceOp::Mean).unwrap().wait().unwrap();
        assert_same("started mean", &mean, &values).unwrap();
    }
}

rank_test!(extreme_values_survive, [2, 4, 7], |comm| {
    for_each_type!(|T| managed_operations_agree::<T>(comm));
    orders_special_values::<f16>(comm);
    orders_special_values::<bf16>(comm);
    orders_special_values::<f32>(comm);
    orders_special_values::<f64>(comm);

    mean_keeps(comm, &[f16::from_f32(60000.0), f16::from_f32(2f32.powi(-24)), -f16::ZERO]);
    mean_keeps(comm, &[bf16::MAX, bf16::MIN, bf16::MIN_POSITIVE_SUBNORMAL]);
    mean_keeps(comm, &[i128::MIN, i128::MAX, -1]);
    mean_keeps(comm, &[u64::MAX, 0, 1]);

    // Long enough to be added up in several pieces.
    let ops = all_ops(comm.rank());
    reduces_by(comm, &Subject::of::<bf16>(), ops[5], 300_001, 5).unwrap();
    reduces_by(comm, &Subject::of::<Complex<f16>>(), ops[6], 150_001, 6).unwrap();
});

#[test]
fn operations_parse_from_their_names() {
    for op in all_ops(0).into_iter().chain([ReduceOp::PreMulSum(0.1)]) {
        assert_eq!(op.to_string().parse(), Ok(op));
    }
    assert_eq!("SUM".parse(), Ok(ReduceOp::Sum));
    for unknown in ["", "average", "premul-sum", "premul-sum:x", "sum:2"] {
        let message = unknown.parse::<ReduceOp>().unwrap_err().to_string();
        assert!(message.ends_with("use sum, wide-sum, product, min, max, mean, premul-sum:FACTOR"));
    }
}

/// The map `x -> scale * x + shift`. Composing them is associative, but not commutative. MPI's
/// own buffers are not as aligned as this.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Affine {
    scale: u64,
    shift: u64,
    unused: [u64; 6],
}

impl MpiType for Affine {}

/// Whatever the operation, it composes.
impl Sample for Affine {
    fn from_noise(noise: u128) -> Self {
        Self { scale: noise as u64, shift: (noise >> 64) as u64, unused: [0; 6] }
    }

    fn apply(_: ReduceOp, first: Self, then: Self) -> Option<Self> {
        let shift = then.scale.wrapping_mul(first.shift).wrapping_add(then.shift);
        Some(Self { scale: then.scale.wrapping_mul(first.scale), shift, ..then })
    }

    fn reduce(op: ReduceOp, values: &[Self]) -> Option<Self> {
        values[1..].iter().try_fold(values[0], |first, &then| Self::apply(op, first, then))
    }
}

impl Affine {
    pub fn subject() -> Subject {
        let combines = |call: Combine, arguments: Arguments, op| {
            let compose = move |earlier: &[Self], later: &mut [Self]| {
                later
                    .iter_mut()
                    .zip(earlier)
                    .for_each(|(b, a)| *b = Self::apply(op, *a, *b).unwrap());
            };
            combines(call, arguments, &OpManager::custom(compose, false))
        };
        Subject { combines, ..Subject::of::<Self>() }
    }
}

rank_test!(a_custom_operation_sees_the_ranks_in_order, RANKS, |comm| {
    sweep(comm, &[Affine::subject()], |comm, subject, len, seed| {
        reduces_by(comm, subject, ReduceOp::Product, len, seed)
    });
    let refused = comm.all_reduce_in_place(&mut [Affine::zeroed()], ReduceOp::Sum).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidInput);
    assert_eq!(OpManager::<Affine>::new(ReduceOp::Sum).unwrap_err(), refused);
});
