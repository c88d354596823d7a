//! Estimates the largest eigenvalue of a level, by a few Lanczos steps in the level's own format.

use biloba_core::{Block, C64, Column, FusedDot, Pass, Product, Result, ScalarKind, Step};
use nalgebra::DMatrix;

use crate::Partition;
use crate::comm::ReduceOp;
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
    let mut vectors = comm.agree(blocks())?;
    let total = |local: Result<C64>| {
        let mut sum = [context.agree_on_kernel(local)?.re];
        comm.all_reduce_in_place(&mut sum, ReduceOp::Sum).map(|()| sum[0])
    };

    // The vectors are left unnormalised, and their norms go into the next coefficients.
    let (mut norm, mut earlier_norm) =
        (total(vectors[0].dot(&vectors[0], 0, true))?.sqrt(), f64::INFINITY);
    let (mut diagonal, mut beside) = (Vec::new(), Vec::new());
    for _ in 0..STEPS {
        let ([x, y], mut sums) = (&mut vectors, [C64::ZERO]);
        let product = Product {
            alpha: norm.recip().into(),
            beta: (-norm / earlier_norm).into(),
            ..Product::new(x, y)
        };
        let multiplied = a.multiply(product, Some(FusedDot { with: x, sums: &mut sums }));
        let alpha = total(multiplied.map(|()| sums[0]))? / norm;
        let (x, y) = (Column::new(0, 0), Column::new(1, 0));
        let steps = [
            Step::Update { y, alpha: (-alpha / norm).into(), x: x.into(), beta: C64::ONE },
            Step::Dot { x: y.into(), y: y.into(), conjugate: true },
        ];
        let next_norm =
            total(Pass::run(&steps, &mut vectors, &[], &mut sums).map(|()| sums[0]))?.sqrt();
        diagonal.push(alpha);
        if !(next_norm > 1e-3 * alpha.abs() && next_norm.is_finite()) {
            break;
        }
        beside.push(next_norm);
        (earlier_norm, norm) = (norm, next_norm);
        vectors.swap(0, 1);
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
