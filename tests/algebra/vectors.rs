use biloba::ErrorKind::{InvalidInput, Overflow};
use biloba::comm::testing::{check, rank_test};
use biloba::{C64, Context, Norm, Partition, Scalar, Vector, bf16, f16};
use nalgebra::DMatrix;
use proptest::prelude::*;

use crate::layout::{Layout, all_hold, assert_fails, close, context, holds, whole_vector};
use crate::support::{Noise, for_each_scalar};

fn match_nalgebra<T: Scalar>(context: &Context) {
    let comm = context.comm();
    check(comm, 12, (Layout::any(150), 1..4usize, any::<u64>()), |(layout, columns, seed)| {
        let (partition, noise) = (layout.partition(context), &mut Noise(seed));
        let (x, whole_x) = whole_vector::<T>(&partition, columns, noise);
        let (mut y, mut whole_y) = whole_vector::<T>(&partition, columns, noise);
        let (alpha, beta, wide) = (noise.whole(T::KIND), noise.whole(T::KIND), T::Wide::from_c64);
        let (moduli, rows, root) =
            (whole_x.map(C64::norm), whole_x.nrows(), noise.below(comm.size()));
        let column_norms = x.column_norms(Norm::Two)?.into_iter().zip(whole_x.column_iter());
        let column_dots = x.column_conj_dots(&y)?.into_iter().enumerate();
        let mut checks = vec![
            ("dot", x.dot(&y)?.to_c64() == whole_x.dot(&whole_y)),
            ("conjugate dot", x.conj_dot(&y)?.to_c64() == whole_x.dotc(&whole_y)),
            (
                "column dots",
                { column_dots }
                    .all(|(j, dot)| dot.to_c64() == whole_x.column(j).dotc(&whole_y.column(j))),
            ),
            ("1-norm", close(x.norm(Norm::One)?, moduli.sum())),
            ("2-norm", close(x.norm(Norm::Two)?, whole_x.norm())),
            ("max-norm", close(x.norm(Norm::Max)?, moduli.fold(0.0, f64::max))),
            ("column norms", { column_norms }.all(|(norm, column)| close(norm, column.norm()))),
            (
                "mean",
                (x.mean()?.to_c64() - whole_x.sum() / whole_x.len() as f64).norm() < 1e-14
                    || rows == 0,
            ),
            ("gather", x.gather(root)? == (comm.rank() == root).then(|| whole_x.map(T::from_c64))),
            ("conversion", holds(&x.convert::<C64>()?, &whole_x)),
            ("duplicate", holds(&x.duplicate()?, &whole_x)),
        ];

        y.axpy(wide(alpha), &x)?;
        y.scale(wide(beta))?;
        y.axpby(wide(beta), &x, wide(-C64::ONE))?;
        whole_y = &whole_x * beta - (whole_y + &whole_x * alpha) * beta;
        checks.push(("updates", holds(&y, &whole_y)));

        let mut mine = Vec::new();
        for _ in 0..rows {
            let (row, column, value) =
                (noise.below(rows), noise.below(columns), noise.whole(T::KIND));
            whole_y[(row, column)] += value;
            if noise.below(comm.size()) == comm.rank() {
                mine.push((row as u64, column, T::from_c64(value)));
            }
        }
        y.add_entries(mine)?;
        checks.push(("additions", holds(&y, &whole_y)));
        y.fill(T::from_c64(alpha))?;
        checks.push(("fill", holds(&y, &DMatrix::from_element(rows, columns, alpha))));
        all_hold(&checks)
    });
}

fn sums_are_wide(context: &Context) {
    let (two, many) =
        (Partition::uniform(context, 2).unwrap(), Partition::uniform(context, 100_000).unwrap());
    let sides = Vector::from_fn(&two, |i| f16::from_f32([300.0, 400.0][i as usize])).unwrap();
    assert_eq!((sides.norm(Norm::Two), sides.dot(&sides)), (Ok(500.0), Ok(250_000.0)));
    let ones = Vector::from_fn(&many, |_| f16::ONE).unwrap();
    assert_eq!(
        (ones.norm(Norm::Two), ones.norm(Norm::One), ones.mean()),
        (Ok(1e5f64.sqrt()), Ok(1e5), Ok(1.0))
    );

    for size in [1e200, 1e-200, 3e307, 5e-324] {
        let sides = Vector::from_fn(&two, |i| size * (3 + i) as f64).unwrap();
        assert!(close(sides.norm(Norm::Two).unwrap(), 5.0 * size));
        let sides = Vector::from_fn(&two, |i| C64::new(0.0, size * (3 + i) as f64)).unwrap();
        assert!(close(sides.norm(Norm::Two).unwrap(), 5.0 * size));
    }
    let pair = |values: [f64; 2]| Vector::from_fn(&two, |i| values[i as usize]).unwrap();
    assert_eq!(pair([1e-200, 1e200]).norm(Norm::Two), Ok(1e200));
    assert_eq!(pair([1e300, f64::INFINITY]).norm(Norm::Two), Ok(f64::INFINITY));
    for norm in [Norm::One, Norm::Two, Norm::Max] {
        assert!(pair([f64::NAN, 1e300]).norm(norm).unwrap().is_nan());
    }

    // Added one at a time in bf16, each 1 would be lost.
    let mut counter = Vector::from_fn(&two, |_| bf16::from_f32(256.0)).unwrap();
    counter.add_values([(1, bf16::ONE); 4]).unwrap();
    assert_eq!(counter.norm(Norm::Max), Ok(256.0 + 4.0 * context.comm().size() as f64));
}

fn mistakes_reach_every_rank(context: &Context) {
    let partition = Partition::uniform(context, 5).unwrap();
    let mut x = Vector::from_fn(&partition, |i| 20_000.0 * i as f64).unwrap();
    assert_fails(x.convert::<f16>(), Overflow, "row 4");
    assert_fails(x.convert::<C64>().unwrap().convert::<f64>(), InvalidInput, "cannot hold complex");
    let last = context.comm().rank() + 1 == context.comm().size();
    assert_fails(
        x.add_values([(0, 1.0), (if last { 5 } else { 1 }, 1.0)]),
        InvalidInput,
        "row 5 is out of range",
    );
    assert_fails(
        x.add_entries([(0, 0, 1.0), (4, 1, 1.0)]),
        InvalidInput,
        "column 1 is out of range",
    );
    assert_fails(x.add_values([(0, 1.0), (4, f64::MAX), (4, f64::MAX)]), Overflow, "row 4");
    assert_eq!(x.norm(Norm::One), Ok(200_000.0), "a failed addition changes nothing");
    let shorter = Vector::zeros(&Partition::uniform(context, 4).unwrap()).unwrap();
    assert_fails(x.dot(&shorter), InvalidInput, "4 rows, where 5");
    assert_fails(
        x.axpy(1.0, &Vector::zeros_with_columns(&partition, 2).unwrap()),
        InvalidInput,
        "2 columns",
    );
    let values = vec![0.0; partition.local_len() + usize::from(last)];
    assert_fails(Vector::from_local(&partition, &values), InvalidInput, "values were given");
}

rank_test!(vectors_match_nalgebra, |comm| {
    let context = context(comm);
    for_each_scalar!(match_nalgebra(&context));
});

rank_test!(vectors_at_the_edges, |comm| {
    let context = context(comm);
    sums_are_wide(&context);
    mistakes_reach_every_rank(&context);
});

rank_test!(dots_reduce_through_the_contexts_op_manager, [2], |comm| {
    // It drops all terms but the last rank's, so no sum that bypassed it could give these results.
    let last = biloba::comm::OpManager::<f64>::custom(|_, _| {}, false);
    let context = Context::builder().summing_by(last).build(comm).unwrap();
    let rows = Partition::uniform(&context, 5 * comm.size() as u64).unwrap();
    let x = Vector::from_fn(&rows, |_| C64::new(1.0, 2.0)).unwrap();
    assert_eq!((x.conj_dot(&x), x.dot(&x)), (Ok(25.0.into()), Ok(C64::new(-15.0, 20.0))));

    // The first step of CG is as long as the last rank's rows call for.
    let mut entries = biloba::Assembly::new(&rows);
    rows.owned().for_each(|i| entries.add(i, i, (1 + i / 5) as f64));
    let (a, b) = (entries.finish().unwrap(), Vector::from_fn(&rows, |_| 1.0).unwrap());
    for method in [biloba::Method::cg(), biloba::Method::pipecg()] {
        let mut solver = method.precond(biloba::Precond::none()).max_iters(1).build(&a).unwrap();
        let mut x = Vector::zeros(&rows).unwrap();
        assert_eq!(solver.try_solve(&b, &mut x).unwrap().report.iterations, 1);
        assert_eq!(x.to_local_vec().unwrap(), [1.0 / comm.size() as f64; 5]);
    }
});
