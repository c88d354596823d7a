//! Matrices kept only for products, and the vector scatters built from them.

use std::sync::{Arc, Mutex};

use biloba_core::parallel::lock;
use biloba_core::{Block, Precision, Product, Result, ScalarKind, Sense, WideScalar};

use super::structure::Structure;
use super::{Matrix, Multiplier};
use crate::{Partition, Rows};

/// A matrix whose values exist only in its device's format.
pub(crate) struct Compact {
    structure: Arc<Structure>,
    multiplier: Mutex<Multiplier>,
    pub precision: Precision,
}

impl Compact {
    /// `precision` must hold the values exactly. Collective.
    pub fn new<W: WideScalar>(a: &Matrix<W>, precision: Precision) -> Result<Self> {
        let multiplier = Mutex::new(a.multiplier_in(precision)?);
        Ok(Self { structure: a.structure.clone(), multiplier, precision })
    }

    /// The matrix whose local row `i` picks the global row `picks[i]` of a vector, or nothing.
    /// Collective.
    pub fn selection<W: WideScalar>(
        rows: &Partition,
        columns: &Partition,
        picks: impl IntoIterator<Item = Option<u64>>,
    ) -> Result<Matrix<W>> {
        let mut ones =
            rows.context().comm().agree(Rows::with_capacity(rows.local_len(), rows.local_len()))?;
        picks.into_iter().for_each(|pick| ones.push(pick.map(|column| (column, W::one()))));
        Matrix::from_rows(rows, columns, ones)
    }

    pub fn rows(&self) -> &Partition {
        &self.structure.rows
    }

    /// As [`Matrix::with_values`]. Collective.
    pub fn with_values<W: WideScalar>(&self, values: &[W]) -> Result<Self> {
        Self::new(&Matrix::on_structure(&self.structure, values)?, self.precision)
    }

    /// Collective. A kernel's failure is returned only on its own rank.
    pub fn multiply(&self, product: Product<'_>) -> Result<()> {
        self.multiply_as(Sense::Plain, product)
    }

    /// The same in either `sense`.
    pub fn multiply_as(&self, sense: Sense, product: Product<'_>) -> Result<()> {
        lock(&self.multiplier).in_sense(sense)?.multiply(product, None)
    }
}

/// Copies vectors to another set of rows, and results back, as PETSc's `VecScatter` does.
pub(crate) struct VectorScatter {
    pub forward: Arc<Compact>,
    pub reverse: Arc<Compact>,
    buffers: Mutex<Vec<[Block; 2]>>,
}

impl VectorScatter {
    /// A solve uses two shapes of vector, and twice that if its last batch is smaller.
    const KEPT_SHAPES: usize = 4;

    /// Both matrices hold only ones. Collective.
    pub fn new<W: WideScalar>(forward: &Matrix<W>, reverse: &Matrix<W>) -> Result<Self> {
        let compact = |a| Compact::new(a, Precision::F16).map(Arc::new);
        Ok(Self {
            forward: compact(forward)?,
            reverse: compact(reverse)?,
            buffers: Mutex::default(),
        })
    }

    /// The same scatter, with its directions exchanged.
    pub fn reversed(&self) -> Self {
        Self {
            forward: self.reverse.clone(),
            reverse: self.forward.clone(),
            buffers: Mutex::default(),
        }
    }

    /// `y = reverse work(forward x)`, or `forwardᴴ work(reverseᴴ x)`. Every step runs even after a failure, since other ranks may wait
    /// for it. Collective.
    pub fn apply(
        &self,
        sense: Sense,
        x: &Block,
        y: &mut Block,
        work: impl FnOnce(&Block, &mut Block) -> Result<()>,
    ) -> Result<()> {
        let [there, back] = match sense {
            Sense::Plain => [&self.forward, &self.reverse],
            Sense::Adjoint => [&self.reverse, &self.forward],
        };
        self.with_buffers(x, y, |y, [far_x, far_y]| {
            let worked = there.multiply_as(sense, Product::new(x, far_x)).and(work(far_x, far_y));
            worked.and(back.multiply_as(sense, Product::new(far_y, y)))
        })
    }

    /// Calls `work` with `y`, and with buffers like `x` and `y` on the target rows. Collective.
    pub fn with_buffers<R>(
        &self,
        x: &Block,
        y: &mut Block,
        work: impl FnOnce(&mut Block, &mut [Block; 2]) -> Result<R>,
    ) -> Result<R> {
        let shape = |block: &Block| -> (ScalarKind, usize) { (block.kind(), block.columns()) };
        let shapes = [shape(x), shape(y)];
        let mut buffers = lock(&self.buffers);
        if let Some(pair) = buffers.iter_mut().find(|pair| pair.each_ref().map(shape) == shapes) {
            return work(y, pair);
        }
        let (rows, context) = (self.forward.rows(), self.forward.rows().context());
        let [far_x, far_y] = shapes
            .map(|(kind, columns)| Block::zeros(context.device(), kind, rows.local_len(), columns));
        buffers.truncate(Self::KEPT_SHAPES - 1);
        buffers.insert(0, context.comm().agree(far_x.and_then(|far_x| Ok([far_x, far_y?])))?);
        work(y, &mut buffers[0])
    }
}
