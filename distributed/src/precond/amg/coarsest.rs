//! The last level's direct solve, as a dense inverse. A product applies it, on any device.

use biloba_core::{Block, Precision, Product, Result, ScalarKind, Storage, WideScalar, events};
use nalgebra::DMatrix;

use super::scaling::Scaling;
use crate::matrix::Multiplier;
use crate::precond::adapter::Adapter;
use crate::{Matrix, Rows};

const MOST_ROWS: u64 = 200;

/// Of a matrix scaled to a diagonal near 1, a smaller pivot is taken for a null vector's.
const LEAST_PIVOT: f64 = 1e-11;

/// Under f32 vectors, smaller pivots are raised to this. A correction along a nearly null vector
/// would otherwise be so large that its rounding drowned all else.
const LEAST_NARROW_PIVOT: f64 = 1e-5;

/// Whether the level is small enough to be the last.
pub(super) fn suits<W: WideScalar>(a: &Matrix<W>) -> bool {
    a.shape().0 <= MOST_ROWS
}

/// It is applied in f64, whatever the cycle's vectors: rounded, it might not be definite.
pub(super) struct Inverse {
    product: Multiplier,
    adapter: Adapter,
}

impl Inverse {
    /// For vectors of `kind`. Collective.
    pub fn new<W: WideScalar>(
        a: &Matrix<W>,
        scaling: &Scaling<W>,
        kind: ScalarKind,
    ) -> Result<Self> {
        let _step = events::step("coarsest");
        let floor = if kind == W::KIND { 0.0 } else { LEAST_NARROW_PIVOT };
        let product = inverse(a, scaling, floor)?.multiplier_in(Precision::F64)?;
        Ok(Self { product, adapter: Adapter::new(a.context(), W::KIND) })
    }

    pub fn storage(&self) -> Storage {
        self.product.storage()
    }

    /// Collective.
    pub fn apply(&mut self, b: &Block, x: &mut Block) -> Result<()> {
        self.adapter.apply(b, x, |b, x| self.product.multiply(Product::new(b, x), None))
    }
}

/// The inverse of the scaled matrix, or a generalised one if it is singular. Collective.
fn inverse<W: WideScalar>(a: &Matrix<W>, scaling: &Scaling<W>, floor: f64) -> Result<Matrix<W>> {
    let (rows, comm, n) = (a.row_partition(), a.context().comm(), a.shape().0 as usize);
    let mut whole = DMatrix::<W>::zeros(n, n);
    let view = a.own_rows()?;
    let global: Vec<_> = rows.owned().chain(view.ghosts.iter().copied()).collect();
    for (local, row) in rows.owned().enumerate() {
        let (columns, values) = view.rows.row(local);
        for (&column, &value) in columns.iter().zip(values) {
            let factor = scaling.left()[local] * scaling.right[column as usize];
            whole[(row as usize, global[column as usize] as usize)] = value * factor;
        }
    }
    // Each entry is zero on all ranks but one.
    comm.all_reduce_in_place(whole.as_mut_slice(), crate::comm::ReduceOp::Sum)?;
    let mut own = Rows::default();
    if rows.local_len() > 0 {
        let inverse = invert(whole, floor);
        rows.owned()
            .for_each(|row| own.push((0..n).map(|j| (j as u64, inverse[(row as usize, j)]))));
    }
    Matrix::from_rows(rows, rows, own)
}

/// Gauss-Jordan exchanges with complete pivoting, which stop at a negligible pivot. The rows and
/// columns that were never exchanged become zero. A pivot below `floor` is replaced by that.
fn invert<W: WideScalar>(mut a: DMatrix<W>, floor: f64) -> DMatrix<W> {
    let n = a.nrows();
    let (mut free_rows, mut free_columns): (Vec<_>, Vec<_>) = ((0..n).collect(), (0..n).collect());
    let mut pivots = Vec::new();
    loop {
        let mut best = (LEAST_PIVOT, None);
        for (column_at, &j) in free_columns.iter().enumerate() {
            for (row_at, &i) in free_rows.iter().enumerate() {
                if a[(i, j)].modulus() > best.0 {
                    best = (a[(i, j)].modulus(), Some((row_at, column_at)));
                }
            }
        }
        let Some((row_at, column_at)) = best.1 else { break };
        let (p, q) = (free_rows.remove(row_at), free_columns.remove(column_at));
        let pivot = if best.0 < floor { W::from_real(floor) } else { a[(p, q)] };
        let reciprocal = W::one().divide(pivot);
        let mut factors: Vec<W> = a.column(q).iter().map(|&entry| entry * reciprocal).collect();
        factors[p] = reciprocal;
        for (j, column) in a.as_mut_slice().chunks_mut(n).enumerate() {
            if j == q {
                column.copy_from_slice(&factors);
            } else {
                let top = std::mem::replace(&mut column[p], W::zero());
                column.iter_mut().zip(&factors).for_each(|(entry, &factor)| *entry -= factor * top);
            }
        }
        pivots.push((p, q));
    }
    let mut inverse = DMatrix::zeros(n, n);
    for &(p, q) in &pivots {
        pivots.iter().for_each(|&(other_p, other_q)| inverse[(q, other_p)] = a[(p, other_q)]);
    }
    inverse
}
