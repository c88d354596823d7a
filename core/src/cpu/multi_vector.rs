//! Kernels that take one vector against several, as Gram-Schmidt does.
//!
//! One stream from memory reaches about half the bandwidth of four that are read side by side.

use bytemuck::cast_slice;

use super::field::{Field, Stored};
use super::simd::{Isa, LANES};
use crate::{C64, Scalar};

/// How many vectors are read side by side.
pub(super) const VECTORS: usize = 4;

/// How many bytes ahead each of them is prefetched.
const AHEAD: usize = 1024;

/// `y += alphas[0] xs[0] + alphas[1] xs[1] + ...`, rounded as if done one after another.
#[inline(always)]
pub(super) fn combine<V: Stored<X>, X: Field>(
    isa: impl Isa,
    y: &mut [X],
    alphas: [X; VECTORS],
    xs: [&[V]; VECTORS],
) {
    let (chunks, tail) = y.as_chunks_mut::<LANES>();
    let (xs, tails) = split(xs, chunks.len());
    for (at, chunk) in chunks.iter_mut().enumerate() {
        let mut y = *chunk;
        for k in 0..VECTORS {
            isa.prefetch_stream(&xs[k][at], AHEAD);
            let x = V::load(isa, xs[k][at]);
            for i in 0..LANES {
                y[i] = alphas[k].mul_add(isa, x[i], y[i]);
            }
        }
        *chunk = y;
    }
    for (alpha, x) in alphas.into_iter().zip(tails) {
        for (y, x) in tail.iter_mut().zip(x) {
            *y = alpha.mul_add(isa, x.load_one(isa), *y);
        }
    }
}

/// The sum of `conj(x) y` for each of `xs`.
#[inline(always)]
pub(super) fn dots<V: Stored<X>, X: Field>(
    isa: impl Isa,
    xs: [&[V]; VECTORS],
    y: &[X],
) -> [C64; VECTORS] {
    let (chunks, tail) = y.as_chunks::<LANES>();
    let (xs, tails) = split(xs, chunks.len());
    // Products of parts in the same place, and of each part with its neighbour.
    let (mut straight, mut crossed) = ([[0.0; LANES]; VECTORS], [[0.0; LANES]; VECTORS]);
    for (at, y) in chunks.iter().enumerate() {
        let y: &[X::Part] = cast_slice(y);
        for k in 0..VECTORS {
            isa.prefetch_stream(&xs[k][at], AHEAD);
            let x = V::load(isa, xs[k][at]);
            let x: &[X::Part] = cast_slice(&x);
            for start in 0..x.len() / LANES {
                for i in 0..LANES {
                    let (x, at) = (x[start * LANES + i].widen(), start * LANES + i);
                    straight[k][i] = Field::mul_add(x, isa, y[at].widen(), straight[k][i]);
                    if X::KIND.complex {
                        crossed[k][i] = Field::mul_add(x, isa, y[at ^ 1].widen(), crossed[k][i]);
                    }
                }
            }
        }
    }
    // Seeing how they are folded, the compiler would keep the loop's sums in narrower vectors.
    let (straight, crossed) = std::hint::black_box((straight, crossed));
    let mut sums = [C64::ZERO; VECTORS];
    for k in 0..VECTORS {
        let imaginary = crossed[k].chunks(2).map(|pair| pair[0] - pair[1]).sum();
        sums[k] = C64::new(straight[k].iter().sum(), imaginary);
        for (x, y) in tails[k].iter().zip(tail) {
            let (x, y) = (x.to_c64(), y.to_c64());
            sums[k] += if X::KIND.complex { x.conj() * y } else { (x.re * y.re).into() };
        }
    }
    sums
}

/// The first `chunks` chunks of each vector, and the rest.
#[inline(always)]
fn split<V>(xs: [&[V]; VECTORS], chunks: usize) -> ([&[[V; LANES]]; VECTORS], [&[V]; VECTORS]) {
    let mut parts: ([&[[V; LANES]]; VECTORS], _) = ([&[]; VECTORS], xs);
    for (k, x) in xs.into_iter().enumerate() {
        let (whole, tail) = x.as_chunks();
        (parts.0[k], parts.1[k]) = (&whole[..chunks], tail);
    }
    parts
}
