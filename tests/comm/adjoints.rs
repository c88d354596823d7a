//! Each adjoint satisfies `<F x, y> = <x, F* y>`, summed over the ranks.

use biloba::comm::testing::{check, rank_test};
use biloba::comm::{Communicator, ReduceOp};
use biloba::{C64, Complex, Result, Scalar, bf16, f16};
use proptest::prelude::*;

use crate::model::{RANKS, Sample, all_ops, values};

type Map<'a, T> = &'a dyn Fn(&[T], &mut [T]) -> Result<()>;

fn adjoints<T: Sample + Scalar>(
    comm: &Communicator,
    len: usize,
    seed: u64,
) -> Result<(), TestCaseError> {
    let (me, size, root) = (comm.rank(), comm.size(), seed as usize % comm.size());
    // Small multiples of the number of ranks, so that even a mean rounds nothing.
    let draw = |stream, len| {
        values(seed, 2 * me + stream, len, |noise| {
            T::from_c64(T::exact(noise).to_c64() * size as f64)
        })
    };
    let dot = |a: &[T], b: &[T]| {
        a.iter().zip(b).map(|(a, b)| a.to_c64().conj() * b.to_c64()).sum::<C64>()
    };
    let holds = |name: String, [inputs, outputs]: [usize; 2], forward: Map<T>, backward: Map<T>| {
        let (x, y) = (draw(0, inputs), draw(1, outputs));
        let (mut image, mut gradient) = (y.clone(), x.clone());
        forward(&x, &mut image)?;
        backward(&y, &mut gradient)?;
        let mut sides = [dot(&image, &y), dot(&x, &gradient)];
        comm.all_reduce_in_place(&mut sides, ReduceOp::Sum)?;
        prop_assert_eq!(sides[0], sides[1], "{} of {}", name, T::KIND);
        Ok(())
    };
    let in_place = |call: &dyn Fn(&mut [T]) -> Result<()>, from: &[T], to: &mut [T]| {
        to.copy_from_slice(from);
        call(to)
    };

    holds(
        "broadcast".into(),
        [len, len],
        &|x, y| in_place(&|values| comm.broadcast(values, root), x, y),
        &|y, x| in_place(&|gradient| comm.broadcast_adjoint(gradient, root), y, x),
    )?;
    holds("all-gather".into(), [len, len * size], &|x, y| comm.all_gather(x, y), &|y, x| {
        comm.all_gather_adjoint(y, x)
    })?;
    let factor = ReduceOp::PreMulSum([0.5, -1.0, 2.0][me % 3]);
    for op in [ReduceOp::Sum, ReduceOp::WideSum, ReduceOp::Mean, factor] {
        holds(
            format!("all-reduce by {op}"),
            [len, len],
            &|x, y| comm.all_reduce(x, y, op),
            &|y, x| in_place(&|gradient| comm.all_reduce_adjoint(gradient, op), y, x),
        )?;
        holds(
            format!("reduce by {op}"),
            [len, if me == root { len } else { 0 }],
            &|x, y| comm.reduce(x, y, op, root),
            &|y, x| comm.reduce_adjoint(y, x, op, root),
        )?;
        holds(
            format!("reduce-scatter by {op}"),
            [len * size, len],
            &|x, y| comm.reduce_scatter(x, y, op),
            &|y, x| comm.reduce_scatter_adjoint(y, x, op),
        )?;
    }
    Ok(())
}

rank_test!(inner_products_match, RANKS, |comm| {
    check(comm, 4, (0..30_usize, any::<u64>()), |(len, seed)| {
        adjoints::<f16>(comm, len, seed)?;
        adjoints::<Complex<bf16>>(comm, len, seed)?;
        adjoints::<f64>(comm, len, seed)
    });
    for &op in &all_ops(0)[1..4] {
        let refusal = comm.all_reduce_adjoint(&mut [1.0], op).unwrap_err();
        assert!(refusal.to_string().contains("not linear"));
    }
});
