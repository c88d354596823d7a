//! The solves. Blocks off the diagonal are stored negated, so that every step adds.

use super::fill::Triangle;
use super::lanes::{block, load, mul_add, sums};
use crate::cpu::field::Stored;
use crate::cpu::simd::Isa;

/// Bytes by which the values are prefetched.
const AHEAD: usize = 1536;

/// The product of the blocks in `span` with `x`.
#[inline(always)]
fn product<V: Stored<f64>, const B: usize, const L: usize, const BACK: bool>(
    isa: impl Isa,
    (columns, values): (&[u32], &[V]),
    span: std::ops::Range<usize>,
    x: &[[f64; L]],
) -> [f64; L] {
    let mut rows = [[0.0; L]; B];
    for (at, &column) in (span.start..).zip(&columns[span]) {
        let (block, x) = (block::<V, B, L>(values, at), x[column as usize]);
        prefetch::<V, B, BACK>(isa, block);
        for (row, sum) in rows.iter_mut().enumerate() {
            *sum = mul_add(isa, load(isa, &block[row * B..]), x, *sum);
        }
    }
    sums(rows)
}

#[inline(always)]
fn prefetch<V, const B: usize, const BACK: bool>(isa: impl Isa, block: &[V]) {
    let distance = if BACK { AHEAD.wrapping_neg() } else { AHEAD };
    for line in 0..(B * B * size_of::<V>()).div_ceil(64) {
        isa.prefetch(block.as_ptr().wrapping_byte_add(distance).wrapping_byte_add(64 * line));
    }
}

#[inline(always)]
fn add<const L: usize>(x: &mut [f64; L], change: [f64; L]) {
    (0..L).for_each(|lane| x[lane] += change[lane]);
}

/// Each row of both triangles has been multiplied by the inverse of its pivot, which ends the lower.
#[inline(always)]
pub(super) fn lu<V: Stored<f64>, const B: usize, const L: usize>(
    isa: impl Isa,
    [lower, upper]: &[Triangle; 2],
    values: [&[V]; 2],
    overlap: usize,
    x: &mut [[f64; L]],
) {
    for i in 1..x.len() {
        x[i] = product::<V, B, L, false>(isa, (&lower.columns, values[0]), lower.span(i), x);
    }
    x[..=overlap].fill([0.0; L]);
    for i in (1..x.len()).rev() {
        let change = product::<V, B, L, true>(isa, (&upper.columns, values[1]), upper.span(i), x);
        add(&mut x[i], change);
    }
}

/// `L D Lᵀ`. The second triangle holds only the inverse of `D`.
#[inline(always)]
pub(super) fn cholesky<V: Stored<f64>, const B: usize, const L: usize>(
    isa: impl Isa,
    [lower, diagonal]: &[Triangle; 2],
    [values, inverses]: [&[V]; 2],
    overlap: usize,
    x: &mut [[f64; L]],
) {
    for i in 1..x.len() {
        let change = product::<V, B, L, false>(isa, (&lower.columns, values), lower.span(i), x);
        add(&mut x[i], change);
    }
    x[..=overlap].fill([0.0; L]);
    for i in overlap + 1..x.len() {
        x[i] = product::<V, B, L, false>(isa, (&diagonal.columns, inverses), i - 1..i, x);
    }
    for i in (1..x.len()).rev() {
        scatter::<V, B, L, true>(isa, (&lower.columns, values), lower.span(i), x[i], x);
    }
}

/// The steps of [`lu`] in reverse, each transposed.
#[inline(always)]
pub(super) fn lu_transposed<V: Stored<f64>, const B: usize, const L: usize>(
    isa: impl Isa,
    [lower, upper]: &[Triangle; 2],
    values: [&[V]; 2],
    overlap: usize,
    x: &mut [[f64; L]],
) {
    for i in 1..x.len() {
        scatter::<V, B, L, false>(isa, (&upper.columns, values[1]), upper.span(i), x[i], x);
    }
    x[..=overlap].fill([0.0; L]);
    for i in (1..x.len()).rev() {
        let own = std::mem::replace(&mut x[i], [0.0; L]);
        scatter::<V, B, L, true>(isa, (&lower.columns, values[0]), lower.span(i), own, x);
    }
}

/// Adds the transpose of each block in `span`, times `own`, to `x`. Lanes past `B` then mean nothing.
#[inline(always)]
fn scatter<V: Stored<f64>, const B: usize, const L: usize, const BACK: bool>(
    isa: impl Isa,
    (columns, values): (&[u32], &[V]),
    span: std::ops::Range<usize>,
    own: [f64; L],
    x: &mut [[f64; L]],
) {
    for (at, &column) in (span.start..).zip(&columns[span]) {
        let (block, target) = (block::<V, B, L>(values, at), &mut x[column as usize]);
        prefetch::<V, B, BACK>(isa, block);
        let mut sum = *target;
        for row in 0..B {
            sum = mul_add(isa, load(isa, &block[row * B..]), [own[row]; L], sum);
        }
        *target = sum;
    }
}
