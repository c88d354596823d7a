//! What simulation codes do to a matrix, and ghost values.

use biloba::ErrorKind::{InvalidInput, Overflow};
use biloba::comm::testing::{check, rank_test};
use biloba::{
    Assembly, C64, Complex, Context, Ghosts, Method, NullSpace, Partition, Precond, Scalar, Vector,
    f16,
};
use nalgebra::DMatrix;
use proptest::prelude::*;

use crate::layout::{Layout, all_hold, assert_fails, context, holds, whole_vector};
use crate::matrices::{assemble, has_rows};
use crate::support::Noise;

/// For each rank, some indices below `bound`, with repeats.
fn lists(context: &Context, bound: u64, noise: &mut Noise) -> Vec<Vec<u64>> {
    let mut list = |_| {
        let len = if bound == 0 { 0 } else { noise.below(7) };
        (0..len).map(|_| noise.below(bound as usize) as u64).collect()
    };
    (0..context.comm().size()).map(&mut list).collect()
}

fn values_match_nalgebra<T: Scalar>(context: &Context) {
    let strategy = (Layout::any(12), prop::option::of(Layout::any(12)), any::<u64>());
    check(context.comm(), 16, strategy, |(rows, columns, seed)| {
        let (rows, noise) = (rows.partition(context), &mut Noise(seed));
        let columns = columns.map_or(rows.clone(), |columns| columns.partition(context));
        let (a, whole) = assemble::<T>(&rows, &columns, noise);
        let (b, whole_b) = assemble::<T>(&rows, &columns, noise);
        let (left, whole_left) = whole_vector::<T>(&rows, 1, noise);
        let (right, whole_right) = whole_vector::<T>(&columns, 1, noise);
        let alpha = noise.whole(T::KIND);
        let (wide, (height, width)) = (T::Wide::from_c64(alpha), whole.shape());

        let negated: Vec<_> = a.local_values().into_iter().map(|value| -value).collect();
        let by_rows = (0..rows.local_len()).flat_map(|row| a.row(row)).map(|entry| -entry.1);
        let mut again = Assembly::rectangular(&rows, &columns);
        for (i, j) in (0..height).step_by(2).flat_map(|i| (0..width).map(move |j| (i, j))) {
            if whole[(i, j)] != C64::ZERO && j % context.comm().size() == context.comm().rank() {
                again.extend([(i as u64, j as u64, T::from_c64(whole[(i, j)])); 2]);
            }
        }
        let even = whole.map_with_location(|i, _, value| value * (2 - 2 * (i % 2)) as f64);
        let mapped = a.map(|i, j, value| value * T::from_real((i % 3 + j % 2) as f64))?;
        let whole_mapped = whole.map_with_location(|i, j, value| value * (i % 3 + j % 2) as f64);
        let scaled = whole.map_with_location(|i, j, value| whole_left[i] * value * whole_right[j]);
        let sum = a.add_scaled(wide, &b)?;
        let subset = sum.add_scaled(-wide, &b)?;
        let shifted = &whole + DMatrix::identity(height, width) * alpha;
        all_hold(&[
            ("order of values", by_rows.eq(negated.iter().copied())),
            ("new values", has_rows(&a.with_values(&negated)?, &-&whole)),
            ("assembly on a pattern", has_rows(&again.finish_on(&a)?, &even)),
            ("map", has_rows(&mapped, &whole_mapped)),
            ("sum", has_rows(&sum, &(&whole + whole_b * alpha))),
            ("sum with a subset", has_rows(&subset, &whole) && subset.entries() == sum.entries()),
            (
                "sum on one pattern",
                has_rows(&a.add_scaled(wide, &mapped)?, &(&whole + whole_mapped * alpha)),
            ),
            ("shift", has_rows(&a.shift(wide)?, &shifted)),
            ("multiple", has_rows(&a.scale(wide)?, &(&whole * alpha))),
            ("scaling", has_rows(&a.scale_by(Some(&left), Some(&right))?, &scaled)),
        ])
    });
}

fn parts_match_nalgebra<T: Scalar>(context: &Context) {
    let (me, ranks) = (context.comm().rank(), context.comm().size());
    check(context.comm(), 16, (Layout::any(12), any::<u64>()), |(layout, seed)| {
        let (partition, noise) = (layout.partition(context), &mut Noise(seed));
        let (a, whole) = assemble::<T>(&partition, &partition, noise);
        let (x, whole_x) = whole_vector::<T>(&partition, 2, noise);
        let (mut b, whole_b) = whole_vector::<T>(&partition, 2, noise);
        let (n, lists) = (whole.nrows(), lists(context, partition.global_len(), noise));
        let (own, all): (_, Vec<_>) =
            (&lists[me], lists.iter().flatten().map(|&i| i as usize).collect());

        let fetched = a.fetch_rows(own)?;
        let rows_hold = own.iter().enumerate().all(|(at, &i)| {
            let stored = fetched.row(at).map(|(j, value)| (j, value.to_c64()));
            let dense = (0..n).map(|j| (j as u64, whole[(i as usize, j)]));
            stored
                .filter(|entry| entry.1 != C64::ZERO)
                .eq(dense.filter(|entry| entry.1 != C64::ZERO))
        });
        let columns = |rank| (0..n).rev().filter(move |j| j % (ranks + 1) == rank);
        let part = a.submatrix(own, &columns(me).map(|j| j as u64).collect::<Vec<_>>())?;
        let all_columns: Vec<_> = (0..ranks).flat_map(columns).collect();

        let two = C64::from(2.0);
        let fix = |columns_too: bool| {
            whole.map_with_location(|i, j, value| {
                match all.contains(&i) || columns_too && all.contains(&j) {
                    true => two * f64::from(i == j),
                    false => value,
                }
            })
        };
        let known = whole_x.map_with_location(|i, _, value| value * f64::from(all.contains(&i)));
        let corrected = (whole_b - &whole * &known).map_with_location(|i, j, value| {
            if all.contains(&i) { two * known[(i, j)] } else { value }
        });
        let symmetric = a.dirichlet_symmetric(own, T::from_c64(two), &x, &mut b)?;

        let (ghosts, mut sum, mut whole_sum) =
            (Ghosts::new(&partition, own)?, x.duplicate()?, whole_x.clone());
        let values = ghosts.fetch(&x)?;
        let wanted = (0..2).flat_map(|j| own.iter().map(move |&i| (i as usize, j)));
        ghosts.add_to(&mut sum, &values)?;
        all.iter().for_each(|&i| (0..2).for_each(|j| whole_sum[(i, j)] += whole_x[(i, j)]));
        all_hold(&[
            ("fetched rows", rows_hold && fetched.height() == own.len()),
            ("submatrix", has_rows(&part, &whole.select_rows(&all).select_columns(&all_columns))),
            ("Dirichlet rows", has_rows(&a.dirichlet_rows(own, T::from_c64(two))?, &fix(false))),
            ("symmetric Dirichlet rows", has_rows(&symmetric, &fix(true))),
            ("corrected right-hand side", holds(&b, &corrected)),
            ("ghost values", wanted.map(|at| T::from_c64(whole_x[at])).eq(values)),
            ("added ghost values", holds(&sum, &whole_sum)),
        ])
    });
}

fn mistakes_reach_every_rank(context: &Context) {
    let partition = Partition::uniform(context, 3).unwrap();
    let last = context.comm().rank() + 1 == context.comm().size();
    let on_last = |list: &'static [u64]| if last { list } else { &[] };
    let mut a = Assembly::new(&partition);
    a.extend(partition.owned().map(|i| (i, i, f16::MAX)));
    let a = a.finish().unwrap();
    let mut outside = Assembly::new(&partition);
    outside.extend(last.then_some((0, 2, f16::ONE)));
    assert_fails(
        outside.finish_on(&a),
        InvalidInput,
        "row 0, column 2 (counting from 0) is outside",
    );
    assert_fails(a.with_values(&[f16::ONE; 4]), InvalidInput, "4 values were given");
    assert_fails(a.shift(1e3), Overflow, "row 0, column 0");
    assert_fails(a.scale(2.0), Overflow, "row 0, column 0");
    assert_fails(a.fetch_rows(on_last(&[3])), InvalidInput, "row 3 is out of range");
    assert_fails(a.dirichlet_rows(on_last(&[4]), f16::ONE), InvalidInput, "row 4 is out of range");
    assert_fails(a.submatrix(&[], on_last(&[1, 1])), InvalidInput, "column 1 is listed twice");

    let (ghosts, mut x) =
        (Ghosts::new(&partition, on_last(&[0, 1])).unwrap(), a.diagonal().unwrap());
    assert_fails(ghosts.add_to(&mut x, &[f16::ONE]), InvalidInput, "1 values were given");
    let values = [-f16::MAX, f16::MAX];
    assert_fails(ghosts.add_to(&mut x, if last { &values } else { &[] }), Overflow, "row 1");
    assert_eq!(x.to_local_vec(), Ok(a.local_values()));
}

fn hints_follow_while_they_hold(context: &Context) {
    let partition = Partition::uniform(context, 6).unwrap();
    let mut ring = Assembly::new(&partition);
    for i in partition.owned() {
        ring.add_block(&[i, (i + 1) % 6], &[i, (i + 1) % 6], &[1.0, -1.0, -1.0, 1.0]);
    }
    let ring = ring.finish().unwrap().with_block_size(3).unwrap();
    let ring = ring.with_null_space(&NullSpace::constants(&partition).unwrap()).unwrap();
    let method = Method::cg().precond(Precond::block_jacobi());
    let view = method.build(&ring.scale(2.0).unwrap()).unwrap().view().to_string();
    assert!(view.contains("null space") && view.contains("blocks of 3"), "{view}");
    let mut shifted = method.build(&ring.shift(1.0).unwrap()).unwrap();
    assert!(shifted.view().to_string().contains("blocks of 3"));
    let (ones, x) = (Vector::from_fn(&partition, |_| 1.0), Vector::zeros(&partition));
    shifted.solve(&ones.unwrap(), &mut x.unwrap()).unwrap();
}

rank_test!(operations_match_nalgebra, |comm| {
    let context = context(comm);
    values_match_nalgebra::<f64>(&context);
    values_match_nalgebra::<Complex<f16>>(&context);
    parts_match_nalgebra::<f64>(&context);
    parts_match_nalgebra::<Complex<f16>>(&context);
    mistakes_reach_every_rank(&context);
    hints_follow_while_they_hold(&context);
});
