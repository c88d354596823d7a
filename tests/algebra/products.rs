//! Products and transposes of matrices.

use biloba::comm::testing::{check, rank_test};
use biloba::{C64, Context, ErrorKind, Scalar, problems};
use proptest::prelude::*;

use crate::layout::{Layout, all_hold, assert_fails, context};
use crate::matrices::{assemble, has_rows};
use crate::support::Noise;

fn match_nalgebra<T: Scalar>(context: &Context) {
    check(
        context.comm(),
        16,
        (Layout::any(20), Layout::any(12), any::<u64>()),
        |(fine, coarse, seed)| {
            let (fine, coarse, noise) =
                (fine.partition(context), coarse.partition(context), &mut Noise(seed));
            let ((a, whole_a), (p, whole_p)) =
                (assemble::<T>(&fine, &fine, noise), assemble::<T>(&fine, &coarse, noise));
            let rounded = |value| T::from_c64(value).to_c64();
            all_hold(&[
                ("transpose", has_rows(&p.transpose()?, &whole_p.transpose())),
                ("product", has_rows(&a.multiply(&p)?, &(&whole_a * &whole_p).map(rounded))),
                (
                    "Galerkin product",
                    has_rows(
                        &a.galerkin(&p)?,
                        &(whole_p.adjoint() * whole_a * whole_p).map(rounded),
                    ),
                ),
            ])
        },
    );
}

rank_test!(sparse_products, |comm| {
    let context = context(comm);
    match_nalgebra::<biloba::bf16>(&context);
    match_nalgebra::<C64>(&context);
    let [five, six] = [5, 6].map(|rows| problems::poisson::<C64>(&context, &[rows]).unwrap());
    assert_fails(five.multiply(&six), ErrorKind::InvalidInput, "6 rows, where 5");
});
