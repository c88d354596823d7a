//! Estimates the largest eigenvalue of a level, by a few Lanczos steps in the level's own format.

use biloba_core::{Block, C64, Product, Result, ScalarKind};
use nalgebra::DMatrix;

use crate::Partition;
use crate::matrix::Multiplier;

const STEPS: usize = 8;

/// A little below the true value for a Hermitian matrix, and rough for others. Collective.
pub(super) fn largest_eigenvalue(
    a: &mut Multiplier,
    rows: &Partition,
    kind: ScalarKind,
) -> Result<f64> {
    let (context, comm) = (rows.context(), rows.context().comm());
    let blocks = || {
        let zeros = || Block::zeros(context.device(), kind, rows.local_len(), 1);
        let hash = |row: u64| {
            (row ^ row >> 9)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(31)
                .wrapping_mul(0xbf58_476d_1ce4_e5b9)
        };
        let start: Vec<_> =
            rows.owned().map(|row| (hash(row + 1) >> 40) as f32 / 8388608.0 - 1.0).collect();
        let mut first = zeros()?;
        first.assign(&Block::from_slice(context.device(), &start)?)?;
        Ok([first, zeros()?])
    };
    let [mut x, mut y] = comm.agree(blocks())?;
    let dot = |earlier: Result<()>, x: &Block, y: &Block| {
        let mut sum = [C64::ZERO];
        context.agree_on_kernel(earlier.and(context.dots(x, y, true, &mut sum))).map(|()| sum[0].re)
    };

    // The vectors are left unnormalised, and their norms go into the next coefficients.
    let (mut norm, mut earlier_norm) = (dot(Ok(()), &x, &x)?.sqrt(), f64::INFINITY);
    let (mut diagonal, mut beside) = (Vec::new(), Vec::new());
    for _ in 0..STEPS {
        let (alpha, beta) = (norm.recip().into(), (-norm / earlier_norm).into());
        let multiplied = a.multiply(Product { alpha, beta, ..Product::new(&x, &mut y) }, None);
        let alpha = dot(multiplied, &x, &y)? / norm;
        let next_norm = dot(y.update((-alpha / norm).into(), &x, C64::ONE), &y, &y)?.sqrt();
        diagonal.push(alpha);
        if !(next_norm > 1e-3 * alpha.abs() && next_norm.is_finite()) {
            break;
        }
        beside.push(next_norm);
        (earlier_norm, norm) = (norm, next_norm);
        std::mem::swap(&mut x, &mut y);
    }
    let entry = |i: usize, j: usize| match i.abs_diff(j) {
        0 => diagonal[i],
        1 => beside[i.min(j)],
        _ => 0.0,
    };
    let finite = diagonal.iter().all(|alpha| alpha.is_finite());
    let tridiagonal = DMatrix::from_fn(diagonal.len(), diagonal.len(), entry);
    Ok(if finite { tridiagonal.symmetric_eigenvalues().amax() } else { f64::INFINITY })
}
