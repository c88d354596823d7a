//! The last level's direct solve, as a dense inverse. A product applies it, on any device.

use biloba_core::dense::gauss_jordan::generalized_inverse;
use biloba_core::{Block, Precision, Product, Result, Sense, Storage, WideScalar, events};

use super::scaling::Scaling;
use super::tuning::coarsest::{LEAST_NARROW_PIVOT, LEAST_PIVOT, MOST_ROWS};
use crate::matrix::Multiplier;
use crate::precond::adapter::Adapter;
use crate::{Matrix, Rows};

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
    /// For a cycle whose other levels are `stored` so. Collective.
    pub fn new<W: WideScalar>(
        a: &Matrix<W>,
        scaling: &Scaling<W>,
        stored: Precision,
    ) -> Result<Self> {
        let _step = events::step("coarsest");
        let floor = if stored == Precision::F64 { 0.0 } else { LEAST_NARROW_PIVOT };
        let product = inverse(a, scaling, floor)?.multiplier_in(Precision::F64)?;
        Ok(Self { product, adapter: Adapter::new(a.context(), W::KIND) })
    }

    pub fn storage(&self) -> Storage {
        self.product.storage()
    }

    /// Collective.
    pub fn apply(&mut self, sense: Sense, b: &Block, x: &mut Block) -> Result<()> {
        let product = self.product.in_sense(sense)?;
        self.adapter.apply(b, x, |b, x| product.multiply(Product::new(b, x), None))
    }
}

/// The inverse of the scaled matrix, or a generalised one if it is singular. Collective.
fn inverse<W: WideScalar>(a: &Matrix<W>, scaling: &Scaling<W>, floor: f64) -> Result<Matrix<W>> {
    let (rows, comm, n) = (a.row_partition(), a.context().comm(), a.shape().0 as usize);
    // By column, as its inverse will be.
    let mut whole = vec![W::zero(); n * n];
    let view = a.own_rows()?;
    let global: Vec<_> = rows.owned().chain(view.ghosts.iter().copied()).collect();
    for (local, row) in rows.owned().enumerate() {
        let (columns, values) = view.rows.row(local);
        for (&column, &value) in columns.iter().zip(values) {
            let factor = scaling.left()[local] * scaling.right[column as usize];
            whole[global[column as usize] as usize * n + row as usize] = value * factor;
        }
    }
    // Each entry is zero on all ranks but one.
    comm.all_reduce_in_place(&mut whole[..], crate::comm::ReduceOp::Sum)?;
    let mut own = Rows::default();
    if rows.local_len() > 0 {
        let inverse = generalized_inverse(a.context().cpu(), n, &whole, LEAST_PIVOT, floor);
        rows.owned()
            .for_each(|row| own.push((0..n).map(|j| (j as u64, inverse[j * n + row as usize]))));
    }
    Matrix::from_rows(rows, rows, own)
}
