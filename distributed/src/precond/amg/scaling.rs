//! Scales each level to a constant diagonal. Its values then fit any precision, and Jacobi steps
//! read no diagonal.

use std::ops::Range;

use biloba_core::sparse::{self, RowSizes};
use biloba_core::{Result, WideScalar, ensure, events, memory};

use super::strength::DiagonalPhase;
use crate::Matrix;
use crate::comm::Summary;

/// `diag(left) A diag(right)` has `unit` wherever `A` has `diagonal`.
pub(super) struct Scaling<W> {
    /// The matrix's own, or a larger one with the same phases.
    pub diagonal: Vec<W>,
    /// The left factors, unless the diagonal is positive: then they are the right ones.
    turned: Option<Vec<W>>,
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
    /// Diagonal entries are raised to `share` of their rows' sums of moduli. A row whose sum is no
    /// more than its floor, if it has one, counts as empty. Collective.
    pub fn new(a: &Matrix<W>, share: f64, floors: &[f64]) -> Result<Self> {
        let _step = events::step("scaling");
        let (context, rows, height) = (a.context(), a.own_rows()?, a.row_partition().local_len());
        let mut diagonal = context.comm().agree_later(memory::zeros::<W>(height))?;
        let examine = |strip: Range<usize>, diagonals: &mut [W]| {
            let mut extremes = [f64::MIN; 4];
            for (row, diagonal) in strip.zip(diagonals) {
                let RowSizes { diagonal: entry, rest, .. } = RowSizes::of(row, rows.rows.row(row));
                let sum = entry.modulus() + rest;
                if sum <= floors.get(row).copied().unwrap_or(0.0) {
                    continue;
                }
                *diagonal = if entry.modulus() < share * sum && !entry.is_zero() {
                    entry * (share * sum / entry.modulus())
                } else {
                    entry
                };
                let size = diagonal.modulus();
                extremes = most(
                    extremes,
                    match size > 0.0 && sum.is_finite() {
                        true => [-size, size, sum / size, f64::MIN],
                        false => [
                            f64::MIN,
                            f64::MIN,
                            f64::MIN,
                            -(a.row_partition().to_global(row) as f64),
                        ],
                    },
                );
            }
            extremes
        };
        let extremes = context.install(|| sparse::in_strips(&mut diagonal, examine));
        let maxima = extremes.into_iter().fold([f64::MIN; 4], most);
        let [least, greatest, bound, bad_row] =
            context.comm().summarize(Summary { sum: 0, maxima })?.maxima;
        ensure!(
            bad_row == f64::MIN,
            Numerical,
            "AMG cannot smooth row {} (counting from 0), which has a zero on the diagonal or is not finite",
            bad_row.abs()
        );
        let range = if greatest > 0.0 { [-least, greatest] } else { [1.0; 2] };
        Self::to_diagonal(a, diagonal, range, bound.max(1.0))
    }

    /// The same scaling, where the level has moved to `a`, and its diagonal with it. Collective.
    pub fn moved(&self, a: &Matrix<W>, diagonal: Vec<W>) -> Result<Self> {
        Self::to_diagonal(a, diagonal, self.range, self.bound)
    }

    fn to_diagonal(a: &Matrix<W>, diagonal: Vec<W>, range: [f64; 2], bound: f64) -> Result<Self> {
        let (context, height, greatest) = (a.context(), diagonal.len(), range[1]);
        let unit = greatest / 4f64.powi((greatest.log2() / 2.0).floor() as i32);

        let factor =
            |entry: &W| if entry.is_zero() { 0.0 } else { (unit / entry.modulus()).sqrt() };
        let right = context.cpu().tabulate([height, a.ghost_columns().len()], |row| {
            W::from_real(factor(&diagonal[row]))
        });
        let right = context.comm().agree_later(right)?;
        let turned = |(&entry, &factor): (&W, &W)| DiagonalPhase::of(entry).0 * factor;
        let is_positive = |entry: &W| entry.to_c64().re >= 0.0 && entry.to_c64().im == 0.0;
        let turn = || memory::collect(diagonal.iter().zip(&right).map(turned));
        let turned = context
            .comm()
            .agree_later((!diagonal.iter().all(is_positive)).then(turn).transpose())?;
        let right = a.structure().with_ghosts(right)?;
        Ok(Self { diagonal, turned, right, unit, range, bound })
    }

    /// Whether this rank's left and right factors are the same.
    pub fn is_symmetric(&self) -> bool {
        self.turned.is_none()
    }

    /// The diagonal, or nothing if that is positive on this rank.
    pub fn signs(&self) -> &[W] {
        if self.is_symmetric() { &[] } else { &self.diagonal }
    }

    pub fn left(&self) -> &[W] {
        self.turned.as_deref().unwrap_or(self.own_right())
    }

    pub fn own_right(&self) -> &[W] {
        &self.right[..self.diagonal.len()]
    }
}

#[inline(always)]
fn most(a: [f64; 4], b: [f64; 4]) -> [f64; 4] {
    let larger = |i: usize| if b[i] > a[i] { b[i] } else { a[i] };
    [larger(0), larger(1), larger(2), larger(3)]
}
