//! What a device must do for vectors, matrices and solvers to run on it.

use std::any::Any;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use crate::Summation;
use crate::memory::Buffer;
use crate::recurrence::{Recurrence, Register};
use crate::sparse::{Beyond, DeviceFactor};
use crate::{BinnedSum, Block, C64, CsrView, Pass, Pattern, Precision, Result, error};

/// A shared handle to a back end.
pub type Device = Arc<dyn Backend>;

/// One process's device. Scalar types are run-time values, and coefficients are complex f64.
pub trait Backend: Debug + Send + Sync {
    /// Whether it works on ordinary memory.
    fn is_host(&self) -> bool;

    /// Zeroed room for `len` values of `bytes` bytes each.
    fn allocate(&self, len: usize, bytes: usize) -> Result<Memory>;

    /// Runs the steps in one sweep over memory, and writes the result of each summing step.
    fn run(&self, pass: Pass<'_>, sums: &mut [C64]) -> Result<()>;

    /// How sums over a vector must be made: by [`run`](Self::run) or [`run_binned`](Self::run_binned).
    fn summation(&self) -> Summation {
        Summation::Rounded
    }

    /// As [`run`](Self::run), for sums that do not depend on how the rows are divided.
    fn run_binned(&self, _pass: Pass<'_>, _sums: &mut [BinnedSum]) -> Result<()> {
        Err(error!(Device, "this back end has no reproducible sums"))
    }

    /// Waits for all work that calls have queued.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// Runs `work`, whose calls are likely to recur exactly, and may be launched as one.
    fn capture(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        work()
    }

    /// Device-side storage for a Krylov method's scalars, if reading them back would stall the
    /// device.
    fn recurrence(&self) -> Option<&dyn Recurrence> {
        None
    }

    /// The values of the product of two matrices, whose entries are known to be those of `own` and then
    /// those of `beyond`. The host has [`SparseProduct`](crate::sparse::SparseProduct) instead.
    fn multiply_on_pattern(
        &self,
        _factors: [DeviceFactor<'_>; 2],
        _own: &Pattern,
        _beyond: &Beyond<'_>,
    ) -> Result<Block> {
        Err(error!(Device, "this back end does not multiply matrices"))
    }

    /// Stores a matrix for fast products, in `precision` or in a narrower one that loses nothing.
    fn load_matrix(
        &self,
        matrix: CsrView<'_>,
        precision: Precision,
    ) -> Result<Box<dyn DeviceMatrix>>;

    /// Stores what couples this process's rows to those of others.
    fn load_halo(&self, halo: HaloView<'_>, precision: Precision) -> Result<Box<dyn DeviceHalo>>;
}

/// The bytes behind a [`Block`].
#[derive(Debug)]
pub enum Memory {
    /// Ordinary memory.
    Host(Buffer),
    /// Memory that only its back end can address.
    Device(Box<dyn DeviceMemory>),
}

/// Memory on an accelerator.
pub trait DeviceMemory: Any + Debug + Send + Sync {
    /// Overwrites all of it.
    fn upload(&mut self, source: &[u8]) -> Result<()>;

    /// Copies all of it out.
    fn download(&self, target: &mut [u8]) -> Result<()>;

    /// These bytes of it, without owning them.
    ///
    /// # Safety
    /// The result is dropped before `self` is.
    #[allow(unsafe_code)]
    unsafe fn alias(&self, bytes: Range<usize>) -> Box<dyn DeviceMemory>;
}

/// The operands of `y = alpha A x + beta y + addends`, column by column.
#[derive(Debug)]
pub struct Product<'a> {
    /// The factor of `A x`.
    pub alpha: C64,
    /// The vectors to multiply.
    pub x: &'a Block,
    /// The factor of `y`. If it is zero, `y` is not read.
    pub beta: C64,
    /// Up to two vectors like `y`, with their factors. They make a residual or a smoothing step one sweep.
    pub addends: &'a [(C64, &'a Block)],
    /// The result.
    pub y: &'a mut Block,
}

impl<'a> Product<'a> {
    /// `y = A x`.
    pub fn new(x: &'a Block, y: &'a mut Block) -> Self {
        Self { alpha: C64::ONE, x, beta: C64::ZERO, addends: &[], y }
    }

    /// Reborrows the operands.
    pub fn reborrow(&mut self) -> Product<'_> {
        Product { y: self.y, ..*self }
    }
}

/// A request to sum `conj(with) y` while a product's result `y` is still in cache.
#[derive(Debug)]
pub struct FusedDot<'a> {
    /// The other operand, of the same shape and type as `y`.
    pub with: &'a Block,
    /// One local sum for each column, which is added to.
    pub sums: &'a mut [C64],
    /// Where the sum of the only column goes instead, during a [`Recurrence`].
    pub register: Option<Register>,
}

impl FusedDot<'_> {
    /// Reborrows the request.
    pub fn reborrow(&mut self) -> FusedDot<'_> {
        FusedDot { sums: self.sums, ..*self }
    }
}

/// A local matrix in a device's own format.
///
/// `x` and `y` have one type, which is f32 or f64 (complex if the matrix is), and at least as wide
/// as the precision that the matrix was loaded in.
pub trait DeviceMatrix: Send + Sync {
    /// Computes the product, and the dot if one is asked for.
    fn multiply(&self, product: Product<'_>, dot: Option<FusedDot<'_>>) -> Result<()>;

    /// Overwrites the values in place, on the same pattern and in the same precision. Returns
    /// `false` if they do not suit the chosen format, so that the matrix must be loaded anew.
    fn reload(&mut self, _matrix: CsrView<'_>) -> Result<bool> {
        Ok(false)
    }

    /// The stored values in the order of the matrix's `pattern`, and in their stored precision.
    fn unpack(&self, pattern: &Pattern) -> Result<Buffer>;

    /// The format that was chosen.
    fn storage(&self) -> Storage;
}

/// How a rank stores its local block for products.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Storage {
    /// The format's name, for people to read.
    pub format: String,
    /// The precision of the stored values.
    pub precision: Precision,
    /// The bytes of values and indices, which is what one product reads of the matrix.
    pub bytes: usize,
}

impl Storage {
    #[doc(hidden)]
    pub fn new(format: String, precision: Precision, bytes: usize) -> Self {
        Self { format, precision, bytes }
    }
}

/// The coupling between one process's rows and the others'.
#[derive(Clone, Copy, Debug)]
pub struct HaloView<'a> {
    /// The local entries that others need, in the order they are sent.
    pub exports: &'a [u32],
    /// The local rows that have entries in ghost columns, ascending.
    pub rows: &'a [u32],
    /// Those entries: one row for each of `rows`, and one column for each ghost.
    pub entries: CsrView<'a>,
}

/// A [`HaloView`] on a device.
///
/// Packed blocks have one column, in which the values of all of a vector's columns at one index
/// stand side by side, so that each neighbour gets one message.
pub trait DeviceHalo: Send + Sync {
    /// As [`DeviceMatrix::reload`].
    fn reload(&mut self, _entries: CsrView<'_>) -> Result<bool> {
        Ok(false)
    }

    /// As [`DeviceMatrix::unpack`], in the precision that it was loaded in.
    fn unpack(&self) -> Result<Buffer>;

    /// Copies the exported entries of `x` into `packed`.
    fn pack(&self, x: &Block, packed: &mut Block) -> Result<()>;

    /// Adds `alpha H ghosts` to `y`, and the dot with that change to `dot`.
    fn add_product(
        &self,
        alpha: C64,
        ghosts: &Block,
        y: &mut Block,
        dot: Option<FusedDot<'_>>,
    ) -> Result<()>;
}
