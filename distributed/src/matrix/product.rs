//! Products with a matrix and with its adjoint.

use std::sync::Arc;

use biloba_core::parallel::lock;
use biloba_core::{
    Block, CsrView, FusedDot, LinOp, Precision, Product, Result, Scalar, Sense, Storage,
    WideScalar, with_scalar,
};
use num_traits::{One, Zero};

use super::{Matrix, Multiplier, Values};
use crate::Vector;

impl<T: Scalar> Matrix<T> {
    /// `y = A x`. Collective.
    pub fn apply(&self, x: &Vector<T>, y: &mut Vector<T>) -> Result<()> {
        self.apply_add(T::Wide::one(), x, T::Wide::zero(), y)
    }

    /// `y = alpha A x + beta y`. If `beta` is zero, `y` is not read. Collective.
    ///
    /// The compact formats pad rows with zeros, so NaN or infinity in `x` may reach rows that have
    /// no entry in its column.
    pub fn apply_add(
        &self,
        alpha: T::Wide,
        x: &Vector<T>,
        beta: T::Wide,
        y: &mut Vector<T>,
    ) -> Result<()> {
        self.column_partition().expect(x.partition(), "x")?;
        self.row_partition().expect(y.partition(), "y")?;
        y.block.expect_columns(&x.block)?;
        let product = Product {
            alpha: alpha.to_c64(),
            beta: beta.to_c64(),
            ..Product::new(&x.block, &mut y.block)
        };
        self.context()
            .agree_on_kernel(self.values.with_multiplier(|matrix| matrix.multiply(product, None)))
    }

    /// `y = A^H x`. The first call stores the [`adjoint`](Self::adjoint). Collective.
    pub fn apply_adjoint(&self, x: &Vector<T>, y: &mut Vector<T>) -> Result<()> {
        self.kept_adjoint()?.apply(x, y)
    }

    /// The [`adjoint`](Self::adjoint), which is made once. Collective.
    pub(crate) fn kept_adjoint(&self) -> Result<&Self> {
        self.values.adjoint()
    }

    /// Chooses the format for products now, if that is still to do, and describes this rank's.
    /// Collective.
    pub fn storage(&self) -> Result<Storage> {
        self.values.with_multiplier(|matrix| Ok(matrix.storage()))
    }

    /// As [`storage`](Self::storage), with no description to allocate. Collective.
    pub(crate) fn prepare(&self) -> Result<()> {
        self.values.with_multiplier(|_| Ok(()))
    }

    pub(crate) fn operator(&self) -> Arc<dyn LinOp> {
        self.values.clone()
    }

    /// The matrix rounded to `precision`, for products alone. Collective.
    pub(crate) fn operator_in(&self, precision: Precision) -> Result<Arc<dyn LinOp>> {
        with_scalar!(T::KIND.with(precision), |U| {
            let rounded = self.convert::<U>()?;
            rounded.storage().map(|_| rounded.operator())
        })
    }

    /// A new multiplier, with the values rounded to `precision`. Collective.
    pub(crate) fn multiplier_in(&self, precision: Precision) -> Result<Multiplier> {
        self.values.load(None, precision)
    }
}

impl<T: Scalar> Values<T> {
    fn adjoint(&self) -> Result<&Matrix<T>> {
        if let Some(adjoint) = self.adjoint.get() {
            return Ok(adjoint);
        }
        let adjoint = self.transpose(true)?;
        self.structure.context().comm().settle()?;
        Ok(self.adjoint.get_or_init(|| adjoint))
    }

    /// See [`Multiplier::load`]. Collective.
    pub(super) fn load(&self, old: Option<Multiplier>, precision: Precision) -> Result<Multiplier> {
        let Self { structure, local, halo, .. } = self;
        let local = CsrView::new(&structure.local, local).with_device_copy(self.copy_for(&old)?);
        Multiplier::load(old, structure, [local, CsrView::new(&structure.halo, halo)], precision)
    }

    /// The GPU copy of the local block, if any. It is uploaded if `old` is being reloaded.
    /// Collective.
    fn copy_for(&self, old: &Option<Multiplier>) -> Result<Option<&Block>> {
        match old.is_some() && !self.structure.rows.context().device().is_host() {
            true => self.device_copy().map(Some),
            false => Ok(self.on_device.get()),
        }
    }

    /// The local block's values on the device, in the order of its pattern. Collective.
    pub(super) fn device_copy(&self) -> Result<&Block> {
        let context = self.structure.rows.context();
        let upload = self
            .on_device
            .get()
            .is_none()
            .then(|| Block::from_slice(context.device(), &self.local));
        let fresh = context.comm().agree(upload.transpose())?;
        Ok(self.on_device.get_or_init(|| fresh.expect("it had none")))
    }

    fn with_multiplier<R>(&self, work: impl FnOnce(&mut Multiplier) -> Result<R>) -> Result<R> {
        match &mut *lock(&self.multiplier) {
            Some(multiplier) => work(multiplier),
            empty => {
                let loaded = self.load(None, T::KIND.precision)?;
                // The multiplier is cached, so settle deferred errors: all ranks must have it, or
                // none.
                self.structure.context().comm().settle()?;
                work(empty.insert(loaded))
            }
        }
    }
}

impl<W: WideScalar> Matrix<W> {
    /// `A x` for one column, straight from CSR, where converting to a device format would not pay.
    /// Collective.
    pub(crate) fn times_once(&self, x: &Vector<W>) -> Result<Vector<W>> {
        let (rows, x) =
            (self.own_rows()?.rows, self.structure.with_ghosts(x.on_host()?.into_owned())?);
        let sum = |row| {
            let (columns, values) = rows.row(row);
            columns
                .iter()
                .zip(values)
                .fold(W::zero(), |sum, (&at, &value)| sum + value * x[at as usize])
        };
        Vector::from_local(self.row_partition(), &(0..rows.height()).map(sum).collect::<Vec<_>>())
    }

    /// `vᴴ A v`, straight from CSR. Collective.
    pub(crate) fn energy(&self, v: &Vector<W>) -> Result<W> {
        v.conj_dot(&self.times_once(v)?)
    }

    /// A multiplier for `diag(left) A diag(right)`, stored in `precision`. `right` covers the ghost
    /// columns too. It reuses `old`, which has this pattern. Collective.
    pub(crate) fn scaled_multiplier(
        &self,
        old: Option<Multiplier>,
        left: &[W],
        right: &[W],
        precision: Precision,
    ) -> Result<Multiplier> {
        let Self { structure, values, .. } = self;
        let halo_left: Vec<_> = structure.halo_rows.iter().map(|&row| left[row as usize]).collect();
        let (right, halo_right) = right.split_at(structure.local.width());
        let local = CsrView::scaled(&structure.local, &values.local, left, right)
            .with_device_copy(values.copy_for(&old)?);
        let halo = CsrView::scaled(&structure.halo, &values.halo, &halo_left, halo_right);
        Multiplier::load(old, structure, [local, halo], precision)
    }
}

/// A matrix as solvers see it.
impl<T: Scalar> LinOp for Values<T> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        let values = if sense == Sense::Plain { self } else { &self.adjoint()?.values };
        values.with_multiplier(|matrix| matrix.multiply(Product::new(x, y), None))
    }

    fn apply_with_dot(&self, x: &Block, y: &mut Block, dot: FusedDot<'_>) -> Result<()> {
        self.with_multiplier(|matrix| matrix.multiply(Product::new(x, y), Some(dot)))
    }

    fn is_asynchronous(&self) -> bool {
        true
    }
}
