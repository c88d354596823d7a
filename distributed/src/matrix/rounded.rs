//! A matrix kept only for products, scaled by a power of two so that it fits any precision.

use std::sync::Mutex;

use biloba_core::parallel::lock;
use biloba_core::{Block, C64, LinOp, Precision, Product, Result, Sense, WideScalar};

use super::{Matrix, Multiplier};

pub(crate) struct Rounded {
    multiplier: Mutex<Multiplier>,
    /// The power of two by which the stored values were divided.
    unit: f64,
    pub entries: u64,
}

impl Rounded {
    /// Collective.
    pub fn new<W: WideScalar>(a: &Matrix<W>, precision: Precision) -> Result<Self> {
        let largest = a.largest_entry()?;
        let unit = if largest.is_normal() { largest.log2().floor().exp2() } else { 1.0 };
        let left = vec![W::from_real(unit.recip()); a.row_partition().local_len()];
        let right = vec![W::one(); a.column_partition().local_len() + a.ghost_columns().len()];
        let multiplier = Mutex::new(a.scaled_multiplier(None, &left, &right, precision)?);
        Ok(Self { multiplier, unit, entries: a.entries() })
    }

    /// Collective. A kernel's failure is returned only on its own rank.
    pub fn multiply(&self, sense: Sense, product: Product<'_>) -> Result<()> {
        let product = Product { alpha: product.alpha * self.unit, ..product };
        lock(&self.multiplier).in_sense(sense)?.multiply(product, None)
    }

    /// `y += A x`, with the same contract as `multiply`.
    pub fn add(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.multiply(sense, Product { beta: C64::ONE, ..Product::new(x, y) })
    }

    /// `y -= A x`, likewise.
    pub fn subtract(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.multiply(sense, Product { alpha: -C64::ONE, beta: C64::ONE, ..Product::new(x, y) })
    }
}

impl LinOp for Rounded {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.multiply(sense, Product::new(x, y))
    }
}
