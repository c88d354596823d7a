//! Every operation on every type, and operations of the user's own.

use biloba::comm::testing::{check, rank_test};
use biloba::comm::{Communicator, MpiType, OpManager, ReduceOp};
use biloba::{ErrorKind, Scalar, bf16, f16};
use bytemuck::{Pod, Zeroable};
use proptest::prelude::*;

use crate::model::{OPS, Sample, assert_same, for_each_type, length, values};

fn reduces<T: Sample>(
    comm: &Communicator,
    op: ReduceOp,
    input: impl Fn(usize) -> Vec<T>,
) -> Result<(), TestCaseError> {
    let mine = input(comm.rank());
    let (mut copied, mut in_place) = (vec![T::zeroed(); mine.len()], mine.clone());
    if T::apply(op, T::zeroed(), T::zeroed()).is_none() {
        let error = comm.all_reduce(&mine, &mut copied, op).unwrap_err();
        prop_assert!(error.to_string().contains("have no order"));
        prop_assert_eq!(OpManager::<T>::new(op).unwrap_err(), error);
        return Ok(());
    }
    comm.all_reduce(&mine, &mut copied, op)?;
    comm.all_reduce_in_place(&mut in_place, &OpManager::new(op)?)?;
    let at_root = comm.broadcast_vec(copied.clone(), 0)?;

    let step = |a: Vec<T>, b: Vec<T>| {
        a.into_iter().zip(b).map(|(a, b)| T::apply(op, a, b).unwrap()).collect()
    };
    let model = (0..comm.size()).map(input).reduce(step).unwrap();
    let canonical = |values: &[T]| values.iter().map(|it| it.canonical(op)).collect::<Vec<_>>();
    let verdict = assert_same(&op.to_string(), &canonical(&copied), &canonical(&model))
        .and(assert_same(&format!("{op} in place"), &in_place, &copied))
        .and(assert_same(&format!("{op} on rank 0"), &at_root, &copied));
    Ok(comm.agree(verdict)?)
}

fn reduces_seeded<T: Sample>(comm: &Communicator, op: ReduceOp) {
    let make = if matches!(op, ReduceOp::Min | ReduceOp::Max) { T::from_noise } else { T::exact };
    check(comm, 4, (0..80_usize, any::<u64>()), |(len, seed)| {
        reduces(comm, op, |rank| values(seed, rank, len, make))
    });
    // Above the eager limit of shared memory, and not a whole number of registers.
    for len in [0, 1, 20_000 / size_of::<T>() + 1] {
        reduces(comm, op, |rank| values(7, rank, len, make)).unwrap();
    }
}

/// Each special value on each rank in turn, against each other one on the rest.
fn orders_special_values<T: Sample + Scalar>(comm: &Communicator) {
    let special = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.0, -1.0];
    let input = |rank| {
        let pairs = special.iter().flat_map(|&one| special.map(|rest| (one, rest)));
        let spread =
            |(one, rest)| (0..comm.size()).map(move |r| if r == rank { one } else { rest });
        pairs.flat_map(spread).map(T::from_real).collect()
    };
    reduces(comm, ReduceOp::Min, input).unwrap();
    reduces(comm, ReduceOp::Max, input).unwrap();
}

rank_test!(built_in_operations_match_the_model, |comm| {
    for op in OPS {
        for_each_type!(|T| reduces_seeded::<T>(comm, op));
    }
    orders_special_values::<f16>(comm);
    orders_special_values::<bf16>(comm);
    orders_special_values::<f32>(comm);
    orders_special_values::<f64>(comm);
});

/// The map `x -> scale * x + shift`. Composing them is associative, but not commutative. MPI's
/// own buffers are not as aligned as this.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
struct Affine {
    scale: u64,
    shift: u64,
    unused: [u64; 6],
}

impl MpiType for Affine {}

impl Affine {
    fn from_noise(noise: u128) -> Self {
        Self { scale: noise as u64, shift: (noise >> 64) as u64, unused: [0; 6] }
    }

    fn compose(earlier: &[Self], later: &mut [Self]) {
        for (a, b) in earlier.iter().zip(later) {
            b.shift = b.scale.wrapping_mul(a.shift).wrapping_add(b.shift);
            b.scale = b.scale.wrapping_mul(a.scale);
        }
    }
}

rank_test!(a_custom_operation_sees_the_ranks_in_order, |comm| {
    let compose = OpManager::custom(Affine::compose, false);
    check(comm, 12, (length(), any::<u64>()), |(len, seed)| {
        let input = |rank| values(seed, rank, len, Affine::from_noise);
        let mut got = input(comm.rank());
        comm.all_reduce_in_place(&mut got, &compose)?;
        let moved = comm.broadcast_vec(input(comm.rank()), 0)?;
        let model = (0..comm.size()).map(input).reduce(|earlier, mut later| {
            Affine::compose(&earlier, &mut later);
            later
        });
        assert_same("compose", &got, &model.unwrap())?;
        Ok(assert_same("broadcast", &moved, &input(0))?)
    });
    let refused = comm.all_reduce_in_place(&mut [Affine::zeroed()], ReduceOp::Sum).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidInput);
    assert_eq!(OpManager::<Affine>::new(ReduceOp::Sum).unwrap_err(), refused);
});
