//! One process's share of a vector.

use std::ops::Range;
use std::slice;

use crate::Summation;
use crate::memory::{Buffer, cast, cast_mut};
use crate::{
    BinnedSum, C64, Column, Device, Memory, Pass, Result, Scalar, ScalarKind, ScaledSquares, Step,
    ensure, error, memory,
};

/// Dense columns of one scalar type on one device, stored one after another.
#[derive(Debug)]
pub struct Block {
    device: Device,
    kind: ScalarKind,
    rows: usize,
    columns: usize,
    memory: Memory,
    is_alias: bool,
}

impl Block {
    /// A block of zeros.
    pub fn zeros(device: &Device, kind: ScalarKind, rows: usize, columns: usize) -> Result<Self> {
        let memory = device.allocate(rows.saturating_mul(columns), kind.bytes())?;
        Ok(Self { device: device.clone(), kind, rows, columns, memory, is_alias: false })
    }

    /// One column that holds `values`.
    pub fn from_slice<T: Scalar>(device: &Device, values: &[T]) -> Result<Self> {
        let mut block = Self::zeros(device, T::KIND, values.len(), 1)?;
        block.upload(values)?;
        Ok(block)
    }

    /// A one-column view of `values`, on a `device` that is the host.
    ///
    /// # Safety
    /// `values` must stay borrowed while the block lives: mutably, if the block is ever used
    /// mutably.
    #[allow(unsafe_code)]
    pub unsafe fn alias_of<T: Scalar>(device: &Device, values: *mut [T]) -> Self {
        assert!(device.is_host());
        let bytes =
            std::ptr::slice_from_raw_parts_mut(values.cast(), values.len() * size_of::<T>());
        // SAFETY: the caller's promise.
        let memory = Memory::Host(unsafe { Buffer::alias(bytes) });
        Self {
            device: device.clone(),
            kind: T::KIND,
            rows: values.len(),
            columns: 1,
            memory,
            is_alias: true,
        }
    }

    /// A view of some of this block's columns.
    ///
    /// # Safety
    /// `self` must stay borrowed while the view lives: mutably, if the view is ever used mutably.
    #[allow(unsafe_code)]
    pub unsafe fn alias(&self, columns: Range<usize>) -> Self {
        assert!(columns.start <= columns.end && columns.end <= self.columns);
        let stride = self.rows * self.kind.bytes();
        let bytes = columns.start * stride..columns.end * stride;
        // SAFETY: the caller's promise, and the columns lie within the memory.
        let memory = unsafe {
            match &self.memory {
                Memory::Host(buffer) => {
                    let start = buffer.as_raw().cast::<u8>().add(bytes.start);
                    Memory::Host(Buffer::alias(std::ptr::slice_from_raw_parts_mut(
                        start,
                        bytes.len(),
                    )))
                }
                Memory::Device(memory) => Memory::Device(memory.alias(bytes)),
            }
        };
        Self {
            device: self.device.clone(),
            columns: columns.len(),
            memory,
            is_alias: true,
            ..*self
        }
    }

    /// Whether it is a view of memory that it does not own, and so must not be swapped with another
    /// block.
    pub fn is_alias(&self) -> bool {
        self.is_alias
    }

    /// A copy, rounded to `kind`. Too large a value becomes infinite.
    pub fn converted(&self, kind: ScalarKind) -> Result<Self> {
        let mut copy = Self::zeros(&self.device, kind, self.rows, self.columns)?;
        copy.assign(self)?;
        Ok(copy)
    }

    /// The device that holds the values.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether `device` can work on the values: it holds them, or both use ordinary memory.
    pub fn is_on(&self, device: &Device) -> bool {
        Device::ptr_eq(&self.device, device) || (self.device.is_host() && device.is_host())
    }

    /// The type of the values.
    pub fn kind(&self) -> ScalarKind {
        self.kind
    }

    /// The length of a column.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Takes the same values as columns of another length.
    ///
    /// # Panics
    /// Unless the total number of values stays the same.
    pub fn reshape(&mut self, rows: usize, columns: usize) {
        assert_eq!(rows * columns, self.rows * self.columns);
        (self.rows, self.columns) = (rows, columns);
    }

    /// The memory, for a back end.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The memory, for a back end. It must keep its size.
    pub fn memory_mut(&mut self) -> &mut Memory {
        &mut self.memory
    }

    /// All values as bytes, if they are in ordinary memory.
    pub fn bytes(&self) -> Result<&[u8]> {
        match &self.memory {
            Memory::Host(buffer) => Ok(buffer.view()),
            Memory::Device(_) => Err(not_on_host()),
        }
    }

    /// All values as bytes, if they are in ordinary memory.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        match &mut self.memory {
            Memory::Host(buffer) => Ok(buffer.view_mut()),
            Memory::Device(_) => Err(not_on_host()),
        }
    }

    /// All values, if they are in ordinary memory.
    pub fn values<T: Scalar>(&self) -> Result<&[T]> {
        self.expect_kind(T::KIND)?;
        self.bytes().map(cast)
    }

    /// All values, if they are in ordinary memory.
    pub fn values_mut<T: Scalar>(&mut self) -> Result<&mut [T]> {
        self.expect_kind(T::KIND)?;
        self.bytes_mut().map(cast_mut)
    }

    /// Overwrites all values, on any device.
    pub fn upload<T: Scalar>(&mut self, values: &[T]) -> Result<()> {
        self.expect_kind(T::KIND)?;
        let (given, held) = (values.len(), self.rows * self.columns);
        ensure!(given == held, InvalidInput, "{given} values were given for {held} local entries");
        match &mut self.memory {
            Memory::Host(buffer) => buffer.view_mut().copy_from_slice(values),
            Memory::Device(memory) => memory.upload(cast(values))?,
        }
        Ok(())
    }

    /// Lets `work` change all values, on any device. On the host nothing is copied.
    pub fn edit<T: Scalar, R>(&mut self, work: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        if self.device.is_host() {
            return self.values_mut().map(work);
        }
        let mut values = self.download()?;
        let result = work(&mut values);
        self.upload(&values).map(|()| result)
    }

    /// A copy of all values, from any device.
    pub fn download<T: Scalar>(&self) -> Result<Vec<T>> {
        self.expect_kind(T::KIND)?;
        let mut values = memory::zeros(self.rows * self.columns)?;
        match &self.memory {
            Memory::Host(buffer) => values.copy_from_slice(buffer.view()),
            Memory::Device(memory) => memory.download(cast_mut(&mut values))?,
        }
        Ok(values)
    }

    /// Sets every value.
    pub fn fill(&mut self, value: C64) -> Result<()> {
        (0..self.columns)
            .try_for_each(|j| self.write(Step::Fill { y: Column::new(0, j), value }, &[]))
    }

    /// `self = alpha self`.
    pub fn scale(&mut self, alpha: C64) -> Result<()> {
        (0..self.columns)
            .map(|j| Column::new(0, j))
            .try_for_each(|y| self.write(Step::assign(y, alpha, y), &[]))
    }

    /// Conjugates every value. On a GPU they go by way of the host.
    pub fn conjugate(&mut self) -> Result<()> {
        if !self.kind.complex {
            return Ok(());
        }
        crate::with_scalar!(self.kind, |T| self.edit(|values: &mut [T]| {
            values.iter_mut().for_each(|value| *value = Scalar::conj(*value));
        }))
    }

    /// `self = x`, rounded if `x` is wider.
    pub fn assign(&mut self, x: &Self) -> Result<()> {
        self.update(C64::ONE, x, C64::ZERO)
    }

    /// `self = x`, where `x` may be on the host if `self` is not, or the reverse. Then both have
    /// one type.
    pub fn transfer(&mut self, x: &Self) -> Result<()> {
        if self.is_on(&x.device) {
            return self.assign(x);
        }
        self.expect_kind(x.kind)?;
        match (&mut self.memory, &x.memory) {
            (Memory::Device(target), _) => target.upload(x.bytes()?),
            (Memory::Host(target), Memory::Device(source)) => source.download(target.view_mut()),
            (Memory::Host(_), Memory::Host(_)) => unreachable!("the host is one device"),
        }
    }

    /// `self = alpha x + beta self`.
    pub fn update(&mut self, alpha: C64, x: &Self, beta: C64) -> Result<()> {
        self.expect_columns(x)?;
        (0..self.columns).try_for_each(|j| {
            let step =
                Step::Update { y: Column::new(0, j), alpha, x: Column::new(1, j).into(), beta };
            self.write(step, &[x])
        })
    }

    /// Runs one step whose target is in `self`, which is block 0. `sources` count from 1.
    pub fn write(&mut self, step: Step, sources: &[&Self]) -> Result<()> {
        Pass::run(&[step], slice::from_mut(self), sources, &mut [])
    }

    /// The result of one summing step over `blocks`.
    pub fn sum(step: Step, blocks: &[&Self]) -> Result<C64> {
        let mut sum = [C64::ZERO];
        Pass::run(&[step], &mut [], blocks, &mut sum)?;
        Ok(sum[0])
    }

    /// As [`sum`](Self::sum), in a form that can be merged reproducibly.
    pub fn binned_sum(step: Step, blocks: &[&Self]) -> Result<BinnedSum> {
        let mut sum = [BinnedSum::default()];
        Pass::run_binned(&[step], &mut [], blocks, &mut sum)?;
        Ok(sum[0])
    }

    /// The local sum of `conj(self) other`, or of `self other`, in one column.
    pub fn dot(&self, other: &Self, column: usize, conjugate: bool) -> Result<C64> {
        let (x, y) = (Column::new(0, column).into(), Column::new(1, column).into());
        Self::sum(Step::Dot { x, y, conjugate }, &[self, other])
    }

    /// The local sum of squares of one column, in a form that neither overflows nor underflows.
    pub fn scaled_squares(&self, column: usize) -> Result<ScaledSquares> {
        let x = Column::new(0, column).into();
        if self.device.summation() == Summation::Binned {
            let largest = Self::sum(Step::Largest { x }, &[self])?.re;
            return ScaledSquares::binned(largest, |scale| {
                Self::binned_sum(Step::Squares { x, scale }, &[self])
            });
        }
        let mut sums = [C64::ZERO; 2];
        Pass::run(
            &[Step::Squares { x, scale: 1.0 }, Step::Largest { x }],
            &mut [],
            &[self],
            &mut sums,
        )?;
        ScaledSquares::new(sums[0].re, sums[1].re, |scale| {
            Ok(Self::sum(Step::Squares { x, scale }, &[self])?.re)
        })
    }

    /// An error unless both have the same number of columns.
    pub fn expect_columns(&self, other: &Self) -> Result<()> {
        let (mine, theirs) = (self.columns, other.columns);
        ensure!(
            mine == theirs,
            InvalidInput,
            "a vector of {theirs} columns does not fit one of {mine}"
        );
        Ok(())
    }

    fn expect_kind(&self, kind: ScalarKind) -> Result<()> {
        ensure!(kind == self.kind, InvalidInput, "the values are {}, not {kind}", self.kind);
        Ok(())
    }
}

fn not_on_host() -> crate::Error {
    error!(Device, "the values are on a GPU: copy them with `to_local_vec` or `set_local`")
}
