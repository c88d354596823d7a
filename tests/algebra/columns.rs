//! A vector's columns as a dense matrix.

use biloba::ErrorKind::{InvalidInput, Numerical};
use biloba::comm::testing::{check, rank_test};
use biloba::{C64, Context, Partition, Scalar, Vector};
use nalgebra::DMatrix;
use proptest::prelude::*;

use crate::layout::{Layout, all_hold, assert_fails, context, holds, whole_vector};
use crate::support::{Noise, for_each_scalar};

fn match_nalgebra<T: Scalar>(context: &Context) {
    let strategy = (Layout::any(20), 0..12usize, 0..4usize, 0..9usize, any::<u64>());
    check(context.comm(), 6, strategy, |(rows, from, skipped, to, seed)| {
        let (rows, noise) = (rows.partition(context), &mut Noise(seed));
        let (x, whole_x) = whole_vector::<T>(&rows, skipped + from, noise);
        let (mut y, mut whole_y) = whole_vector::<T>(&rows, to + 2, noise);
        let (x, whole_x) = (x.view(skipped..)?, whole_x.columns_range(skipped..));
        let dots = x.inner_products(&y)?.map(Scalar::to_c64) == whole_x.adjoint() * &whole_y;
        let (c, beta) =
            (DMatrix::from_fn(from, to, |_, _| noise.whole(T::KIND)), noise.whole(T::KIND));
        y.view_mut(1..=to)?.combine(&x, &c.map(T::Wide::from_c64), T::Wide::from_c64(beta))?;
        let combined = whole_x * c + whole_y.columns(1, to) * beta;
        whole_y.columns_mut(1, to).copy_from(&combined);
        all_hold(&[
            ("view", holds(&x, &whole_x.into())),
            ("inner products", dots),
            ("combination", holds(&y, &whole_y)),
        ])
    });
}

rank_test!(views_and_dense_products_match_nalgebra, [1, 3], |comm| {
    for_each_scalar!(match_nalgebra(&context(comm)));
    match_nalgebra::<C64>(&Context::builder().reproducible(true).build(comm).unwrap());
});

/// Of columns that differ from one vector by a `spread` alone.
fn is_factored<T: Scalar>(rows: &Partition, spread: f64, size: f64) {
    let (noise, epsilon) = (&mut Noise(2), T::KIND.precision.epsilon());
    let common: Vec<_> = (0..200).map(|_| noise.value(T::KIND)).collect();
    let whole = DMatrix::from_fn(200, 7, |i, _| {
        T::from_c64((common[i] + noise.value(T::KIND) * spread) * size)
    });
    let mut x = Vector::from_nalgebra(rows, &whole).unwrap();
    let r = x.orthonormalize().unwrap().map(|entry| entry.to_c64() / size);
    let Some(q) = x.gather(0).unwrap().map(|q| q.map(T::to_c64)) else { return };
    let case = format!("{} with a spread of {spread:e}", T::KIND);
    assert!((q.adjoint() * &q - DMatrix::identity(7, 7)).camax() < 10.0 * epsilon, "{case}");
    assert!((q * &r - whole.map(|entry| entry.to_c64() / size)).camax() < 30.0 * epsilon, "{case}");
    assert_eq!(r, r.upper_triangle());
}

rank_test!(nearly_parallel_columns_become_orthonormal, [1, 3], |comm| {
    let rows = Partition::uniform(&context(comm), 200).unwrap();
    for spread in [1.0, 1e-2] {
        for_each_scalar!(is_factored(&rows, spread, 1.0));
    }
    is_factored::<f32>(&rows, 1e-6, 1e30);
    for (spread, size) in [(1e-7, 1e200), (1e-10, 1e-200), (1e-15, 1.0)] {
        is_factored::<f64>(&rows, spread, size);
        is_factored::<C64>(&rows, spread, size);
    }
});

rank_test!(columns_that_do_not_fit_are_refused, [1, 3], |comm| {
    let rows = Partition::uniform(&context(comm), 3).unwrap();
    let of = |values: &[f64]| {
        Vector::from_nalgebra(&rows, &DMatrix::from_column_slice(3, values.len() / 3, values))
            .unwrap()
    };
    assert_fails(
        of(&[1.0, 0.0, 0.0, 0.0, 0.0, 0.0]).orthonormalize(),
        Numerical,
        "column 1 has the norm 0",
    );
    assert_fails(
        of(&[1.0, 0.0, 0.0, 2.0, 0.0, 0.0]).orthonormalize(),
        Numerical,
        "column 1 depends on those before it",
    );
    assert_fails(of(&[1.0; 12]).orthonormalize(), InvalidInput, "4 columns of 3 rows");
    assert_fails(of(&[1.0; 6]).view(1..3), InvalidInput, "1..3 are out of range: there are 2");
    assert_fails(
        of(&[1.0; 6]).combine(&of(&[1.0; 3]), &DMatrix::zeros(2, 1), 0.0),
        InvalidInput,
        "cannot combine 1 columns into 2",
    );
});
