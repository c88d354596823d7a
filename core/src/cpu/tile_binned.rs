//! The summing steps on a tile, for reproducible sums. Each term is computed in f64, unfused.

use super::Simd;
use super::convert::convert_bytes;
use super::field::{Field, with_field};
use super::simd::vectorize;
use crate::memory::{cast, cast_mut};
use crate::{BinnedSum, Scalar, ScalarKind, Step};

/// Adds `values`, which are of `kind`, to `sum`.
pub fn add_binned(kind: ScalarKind, values: &[u8], sum: &mut BinnedSum) {
    const TILE: usize = 256;
    let simd = Simd::best();
    with_field!(kind.compute(), |X| {
        let mut tile = [X::default(); TILE];
        for values in values.chunks(TILE * kind.bytes()) {
            let tile = &mut tile[..values.len() / kind.bytes()];
            convert_bytes(simd, kind, values, X::KIND, cast_mut(tile));
            vectorize!(simd, |_isa| total(tile, sum));
        }
    });
}

/// Adds the terms of `step` to `sum`. Only a dot reads `y`.
#[inline(always)]
pub(super) fn add<X: Field>(step: &Step, x: &[X], y: &[X], sum: &mut BinnedSum) {
    let len = x.len();
    match *step {
        Step::Dot { conjugate, .. } if X::KIND.complex => {
            let (y, sign) = (&y[..len], if conjugate { -1.0 } else { 1.0 });
            sum.re.add_each(len, |i| re(x[i]) * re(y[i]) - sign * im(x[i]) * im(y[i]));
            sum.im.add_each(len, |i| re(x[i]) * im(y[i]) + sign * im(x[i]) * re(y[i]));
        }
        Step::Dot { .. } => {
            let y = &y[..len];
            sum.re.add_each(len, |i| re(x[i]) * re(y[i]));
        }
        Step::Squares { scale, .. } => {
            let parts: &[X::Part] = cast(x);
            sum.re.add_each(parts.len(), |i| (scale * re(parts[i])) * (scale * re(parts[i])));
        }
        Step::Total { .. } => total(x, sum),
        Step::Moduli { .. } => sum.re.add_each(len, |i| x[i].modulus()),
        _ => unreachable!("only sums are binned"),
    }
}

#[inline(always)]
fn total<X: Field>(x: &[X], sum: &mut BinnedSum) {
    sum.re.add_each(x.len(), |i| re(x[i]));
    if X::KIND.complex {
        sum.im.add_each(x.len(), |i| im(x[i]));
    }
}

#[inline(always)]
fn re(value: impl Scalar) -> f64 {
    value.to_c64().re
}

#[inline(always)]
fn im(value: impl Scalar) -> f64 {
    value.to_c64().im
}
