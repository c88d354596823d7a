//! Vectors that borrow their values: from some columns of another, or from the application.
//!
//! Such a vector has no lifetime of its own. So it is never handed out by `&mut`, through which it
//! could be swapped for another and outlive the borrow.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Bound, Deref, Range, RangeBounds};

use biloba_core::{Block, Result, Scalar, ensure};
use nalgebra::DMatrix;

use super::Vector;
use crate::Partition;

/// Some columns of a [`Vector`], not copied. It dereferences to a vector, and so goes wherever one
/// is read.
#[derive(Debug)]
pub struct ColumnView<'a, T: Scalar>(Vector<T>, PhantomData<&'a Vector<T>>);

/// Some columns of a [`Vector`], to be changed in place. It dereferences to a vector for reading, and
/// its own methods are those of a vector.
#[derive(Debug)]
pub struct ColumnViewMut<'a, T: Scalar>(Vector<T>, PhantomData<&'a mut Vector<T>>);

impl<T: Scalar> Vector<T> {
    /// These columns, as in `x.view(2..4)?`. Not collective, but all ranks must name the same.
    pub fn view(&self, columns: impl RangeBounds<usize>) -> Result<ColumnView<'_, T>> {
        // SAFETY: the view borrows `self`, and is only read.
        let block = unsafe { self.block.alias(self.range(columns)?) };
        Ok(ColumnView(Self::of(&self.partition, block), PhantomData))
    }

    /// As [`view`](Self::view), to change them. Not collective.
    pub fn view_mut(&mut self, columns: impl RangeBounds<usize>) -> Result<ColumnViewMut<'_, T>> {
        // SAFETY: the view borrows `self` mutably, and never lets go of the block.
        let block = unsafe { self.block.alias(self.range(columns)?) };
        Ok(ColumnViewMut(Self::of(&self.partition, block), PhantomData))
    }

    fn range(&self, columns: impl RangeBounds<usize>) -> Result<Range<usize>> {
        let start = match columns.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match columns.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.columns(),
        };
        let count = self.columns();
        ensure!(
            start <= end && end <= count,
            InvalidInput,
            "the columns {start}..{end} are out of range: there are {count}"
        );
        Ok(start..end)
    }
}

impl<T: Scalar> Deref for ColumnView<'_, T> {
    type Target = Vector<T>;

    fn deref(&self) -> &Vector<T> {
        &self.0
    }
}

impl<T: Scalar> Deref for ColumnViewMut<'_, T> {
    type Target = Vector<T>;

    fn deref(&self) -> &Vector<T> {
        &self.0
    }
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
        #[doc = concat!("See [`Vector::", stringify!($name), "`].")]
        pub fn $name(&mut self, $($argument: $type),*) -> Result<$result> {
            self.0.$name($($argument),*)
        }
    )+};
}

impl<T: Scalar> ColumnViewMut<'_, T> {
    forward! {
        local_mut() -> &mut [T];
        set_local(values: &[T]) -> ();
        fill(value: T) -> ();
        scale(alpha: T::Wide) -> ();
        copy_from(x: &Vector<T>) -> ();
        axpy(alpha: T::Wide, x: &Vector<T>) -> ();
        axpby(alpha: T::Wide, x: &Vector<T>, beta: T::Wide) -> ();
        combine(x: &Vector<T>, c: &DMatrix<T::Wide>, beta: T::Wide) -> ();
        orthonormalize() -> DMatrix<T::Wide>;
    }
}

/// Calls `solve` with `b` and `x` as one column each, which are copied only if the device cannot work
/// on them where they lie. `solve` must not move an [alias](Block::is_alias). Collective.
pub(crate) fn with_slices<T: Scalar, R>(
    partition: &Partition,
    names: [&str; 2],
    (b, x): (&[T], &mut [T]),
    solve: impl FnOnce(&Vector<T>, &mut Vector<T>) -> Result<R>,
) -> Result<R> {
    let (context, rows) = (partition.context(), partition.local_len());
    let device = context.device();
    // Kernels move a complex value as one word.
    let is_aligned = |values: &[T]| values.as_ptr().addr().is_multiple_of(size_of::<T>().min(8));
    let is_in_place = device.is_host() && is_aligned(b) && is_aligned(x);
    let mut blocks = || {
        for (what, len) in names.into_iter().zip([b.len(), x.len()]) {
            ensure!(
                len == rows,
                InvalidInput,
                "{what} has {len} values, on a rank that owns {rows} rows"
            );
        }
        match is_in_place {
            // SAFETY: both are borrowed until this function returns, and `b` is only read.
            true => Ok(unsafe {
                [
                    Block::alias_of(device, std::ptr::from_ref(b).cast_mut()),
                    Block::alias_of(device, x),
                ]
            }),
            false => Ok([Block::from_slice(device, b)?, Block::from_slice(device, x)?]),
        }
    };
    let [own_b, mut own_x] =
        context.comm().agree(blocks())?.map(|block| Vector::of(partition, block));
    let result = solve(&own_b, &mut own_x)?;
    let copied =
        (!is_in_place).then(|| own_x.to_local_vec().map(|values| x.copy_from_slice(&values)));
    context.comm().agree(copied.transpose()).map(|_| result)
}
