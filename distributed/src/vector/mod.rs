//! Distributed vectors.

mod dense;
mod exchange;
mod fetch;
mod ghosts;
mod reductions;
mod view;

use std::fmt;
use std::marker::PhantomData;

use biloba_core::{Block, C64, Result, Scalar, ensure};

pub(crate) use self::fetch::{Fetch, values_at};
pub use self::ghosts::Ghosts;
pub use self::reductions::Norm;
pub(crate) use self::view::with_slices;
pub use self::view::{ColumnView, ColumnViewMut};
use crate::comm::ReduceOp;
use crate::{Context, Partition, narrow};

/// One or more dense columns, whose rows are divided among ranks.
///
/// Coefficients and sums have the scalar's wide type: f64 or complex f64.
pub struct Vector<T: Scalar> {
    partition: Partition,
    pub(crate) block: Block,
    scalar: PhantomData<T>,
}

impl<T: Scalar> Vector<T> {
    /// One column of zeros. Collective.
    pub fn zeros(partition: &Partition) -> Result<Self> {
        Self::zeros_with_columns(partition, 1)
    }

    /// `columns` columns of zeros. Collective.
    pub fn zeros_with_columns(partition: &Partition, columns: usize) -> Result<Self> {
        let context = partition.context();
        let mut extremes = [columns, !columns];
        context.comm().all_reduce_in_place(&mut extremes, ReduceOp::Max)?;
        let (least, most) = (!extremes[1], extremes[0]);
        ensure!(least == most, InvalidInput, "the ranks ask for {least} to {most} columns");
        Self::agreed(
            partition,
            Block::zeros(context.device(), T::KIND, partition.local_len(), columns),
        )
    }

    /// One column, of which this rank's entries are `values`. Collective.
    pub fn from_local(partition: &Partition, values: &[T]) -> Result<Self> {
        let mut vector = Self::zeros(partition)?;
        partition.context().comm().agree(vector.set_local(values))?;
        Ok(vector)
    }

    /// One column, which holds `entry(i)` in global row `i`. Collective.
    pub fn from_fn(partition: &Partition, entry: impl FnMut(u64) -> T) -> Result<Self> {
        let _guard = partition.context().comm().guard();
        Self::from_local(partition, &partition.owned().map(entry).collect::<Vec<_>>())
    }

    /// As [`from_fn`](Self::from_fn), on all of this rank's threads. Collective.
    pub(crate) fn tabulated(
        partition: &Partition,
        entry: impl Fn(u64) -> T + Sync,
    ) -> Result<Self> {
        Self::agreed(
            partition,
            partition
                .context()
                .tabulated(partition.local_len(), |row| entry(partition.to_global(row))),
        )
    }

    /// A copy. Collective, since it may run out of memory.
    pub fn duplicate(&self) -> Result<Self> {
        Self::agreed(&self.partition, self.block.converted(T::KIND))
    }

    /// A copy in another scalar type. A value that overflows it is an error, and so is a change
    /// from complex to real. Collective.
    pub fn convert<U: Scalar>(&self) -> Result<Vector<U>> {
        let (partition, rows) = (&self.partition, self.block.rows());
        let place = |at: usize| format!("row {}", partition.to_global(at % rows));
        let converted = self.to_local_vec().and_then(|values| {
            let mut block = Block::zeros(self.block.device(), U::KIND, rows, self.columns())?;
            block.upload(&narrow::convert::<T, U>(&values, place)?)?;
            Ok(block)
        });
        Vector::agreed(partition, converted)
    }

    fn agreed(partition: &Partition, block: Result<Block>) -> Result<Self> {
        partition.context().comm().agree(block).map(|block| Self::of(partition, block))
    }

    fn of(partition: &Partition, block: Block) -> Self {
        Self { partition: partition.clone(), block, scalar: PhantomData }
    }

    /// How the rows are divided. Not collective.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// The number of columns. Not collective.
    pub fn columns(&self) -> usize {
        self.block.columns()
    }

    /// This rank's entries, column after column. An error if they are not in host memory. Not
    /// collective.
    pub fn local(&self) -> Result<&[T]> {
        self.block.values()
    }

    /// This rank's entries, column after column. An error if they are not in host memory. Not
    /// collective.
    pub fn local_mut(&mut self) -> Result<&mut [T]> {
        self.block.values_mut()
    }

    /// A copy of this rank's entries, column after column, from any device. Not collective.
    pub fn to_local_vec(&self) -> Result<Vec<T>> {
        self.block.download()
    }

    /// Overwrites this rank's entries, column after column, on any device. Not collective.
    pub fn set_local(&mut self, values: &[T]) -> Result<()> {
        self.block.upload(values)
    }

    /// Lets `work` change this rank's entries, on any device, and spreads its error. Collective.
    pub(crate) fn edit(&mut self, work: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
        if let Ok(values) = self.block.values_mut() {
            return self.partition.context().comm().agree(work(values));
        }
        // `work` may communicate, so all ranks call it or none.
        let mut values = self.context().comm().agree(self.to_local_vec())?;
        let outcome = work(&mut values).and_then(|()| self.set_local(&values));
        self.context().comm().agree(outcome)
    }

    /// Sets every entry. Not collective.
    pub fn fill(&mut self, value: T) -> Result<()> {
        self.block.fill(value.to_c64())
    }

    /// `self = alpha self`. Not collective.
    pub fn scale(&mut self, alpha: T::Wide) -> Result<()> {
        self.block.scale(alpha.to_c64())
    }

    /// `self = x`. Not collective.
    pub fn copy_from(&mut self, x: &Self) -> Result<()> {
        self.update(C64::ONE, x, C64::ZERO)
    }

    /// `self += alpha x`. Not collective.
    pub fn axpy(&mut self, alpha: T::Wide, x: &Self) -> Result<()> {
        self.update(alpha.to_c64(), x, C64::ONE)
    }

    /// `self = alpha x + beta self`. Not collective.
    pub fn axpby(&mut self, alpha: T::Wide, x: &Self, beta: T::Wide) -> Result<()> {
        self.update(alpha.to_c64(), x, beta.to_c64())
    }

    fn update(&mut self, alpha: C64, x: &Self, beta: C64) -> Result<()> {
        self.expect_shape(x)?;
        self.block.update(alpha, &x.block, beta)
    }

    fn expect_shape(&self, other: &Self) -> Result<()> {
        self.partition.expect(&other.partition, "the other vector")?;
        self.block.expect_columns(&other.block)
    }

    fn context(&self) -> &Context {
        self.partition.context()
    }
}

impl<T: Scalar> fmt::Debug for Vector<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Vector({} x {} of {})", self.partition.global_len(), self.columns(), T::KIND)
    }
}
