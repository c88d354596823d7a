//! Scales each level to a constant diagonal. Its values then fit any precision, and Jacobi steps
//! read no diagonal.

use biloba_core::{Result, WideScalar, ensure, memory};
use rayon::prelude::*;

use crate::Matrix;
use crate::comm::ReduceOp;

/// `diag(left) A diag(right)` has `unit` wherever `A` has `diagonal`.
pub(super) struct Scaling<W> {
    /// The matrix's own, or its rows' sums of moduli with the phases of its own.
    pub diagonal: Vec<W>,
    pub left: Vec<W>,
    /// For the ghost columns too. It is real, and zero for an empty row.
    pub right: Vec<W>,
    /// From 1 to 4, and such that a constant diagonal is scaled by a power of two. That keeps the
    /// values which a narrower type holds exactly.
    pub unit: f64,
    /// The least and the greatest modulus on the diagonal, over all ranks.
    pub range: [f64; 2],
    /// Gershgorin's bound on the eigenvalues of `D^-1 A`.
    pub bound: f64,
}

impl<W: WideScalar> Scaling<W> {
    /// A row whose moduli add up to no more than its floor, if it has one, counts as empty.
    /// Collective.
    pub fn new(a: &Matrix<W>, by_row_sums: bool, floors: &[f64]) -> Result<Self> {
        let (context, rows, height) =
            (a.context(), a.whole_rows(&[])?, a.row_partition().local_len());
        let mut diagonal = context.comm().agree(memory::zeros::<W>(height))?;
        let examine = |(row, diagonal): (usize, &mut W)| {
            let (columns, values) = rows.rows.row(row);
            let (mut entry, mut sum) = (W::zero(), 0.0);
            for (&column, &value) in columns.iter().zip(values) {
                entry = if column as usize == row { value } else { entry };
                sum += value.modulus();
            }
            if sum <= floors.get(row).copied().unwrap_or(0.0) {
                return [f64::MIN; 4];
            }
            *diagonal = if by_row_sums && !entry.is_zero() {
                entry * (sum / entry.modulus())
            } else {
                entry
            };
            match diagonal.modulus() {
                size if size > 0.0 && sum.is_finite() => [-size, size, sum / size, f64::MIN],
                _ => [f64::MIN, f64::MIN, f64::MIN, -(a.row_partition().to_global(row) as f64)],
            }
        };
        let most = |a: [f64; 4], b: [f64; 4]| {
            std::array::from_fn(|i| if b[i] > a[i] { b[i] } else { a[i] })
        };
        let mut extremes = context.install(|| {
            diagonal.par_iter_mut().enumerate().map(examine).reduce(|| [f64::MIN; 4], most)
        });
        context.comm().all_reduce_in_place(&mut extremes, ReduceOp::Max)?;
        let [least, greatest, bound, bad_row] = extremes;
        ensure!(
            bad_row == f64::MIN,
            Numerical,
            "AMG cannot smooth row {} (counting from 0), which has a zero on the diagonal or is not finite",
            bad_row.abs()
        );
        let [least, greatest] = if greatest > 0.0 { [-least, greatest] } else { [1.0; 2] };
        let unit = greatest / 4f64.powi((greatest.log2() / 2.0).floor() as i32);

        let factor =
            |entry: &W| if entry.is_zero() { 0.0 } else { (unit / entry.modulus()).sqrt() };
        let mut right =
            context.comm().agree(memory::with_capacity(height + a.ghost_columns().len()))?;
        right.extend(diagonal.iter().map(factor).map(W::from_real));
        let turned = |(entry, &factor): (&W, &W)| match W::KIND.complex && !factor.is_zero() {
            true => entry.conj() / entry.modulus() * factor,
            false => W::from_real(factor.modulus().copysign(entry.to_c64().re)),
        };
        let left =
            context.comm().agree(memory::collect(diagonal.iter().zip(&right).map(turned)))?;
        right.extend(a.at_ghosts(|column| right[column])?);
        Ok(Self { diagonal, left, right, unit, range: [least, greatest], bound: bound.max(1.0) })
    }
}
