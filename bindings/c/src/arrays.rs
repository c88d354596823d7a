//! The caller's arrays and strings, checked and borrowed.

use std::ffi::{CStr, c_char, c_int, c_void};

use biloba::{Context, Csr, CsrIndex, Method, Partition, Result, Scalar, Transposition, Vector};

use crate::context::expect_same;
use crate::status::invalid;

/// Values of type double.
pub const BILOBA_F64: c_int = 1;
/// Values of type float.
pub const BILOBA_F32: c_int = 2;
/// Values of type double complex.
pub const BILOBA_C64: c_int = 3;
/// Values of type float complex.
pub const BILOBA_C32: c_int = 4;

/// The matrix itself.
pub const BILOBA_PLAIN: c_int = 0;
/// Its transpose.
pub const BILOBA_TRANSPOSED: c_int = 1;
/// Its conjugate transpose.
pub const BILOBA_ADJOINT: c_int = 2;

/// Collective.
pub(crate) fn transposition(context: &Context, code: c_int) -> Result<Transposition> {
    expect_same(context, code, "transpositions")?;
    match code {
        BILOBA_PLAIN => Ok(Transposition::Plain),
        BILOBA_TRANSPOSED => Ok(Transposition::Transposed),
        BILOBA_ADJOINT => Ok(Transposition::Adjoint),
        _ => Err(invalid(format!("{code} is not a transposition, such as BILOBA_PLAIN"))),
    }
}

/// Evaluates the body with `$T` set to the type that `$scalar` names.
macro_rules! with_scalar {
    ($scalar:expr, |$T:ident| $body:expr) => {
        with_scalar!(@among BILOBA_F64 f64, BILOBA_F32 f32, BILOBA_C64 biloba::C64, BILOBA_C32 biloba::C32; $scalar, $T, $body)
    };
    (@among $($name:ident $type:ty),+; $scalar:expr, $T:ident, $body:expr) => {
        match $scalar {
            $($crate::arrays::$name => {
                type $T = $type;
                $body
            })+
            other => Err($crate::status::invalid(format!("{other} is not a scalar type, such as BILOBA_F64"))),
        }
    };
}
pub(crate) use with_scalar;

/// A rank's rows as compressed sparse rows, with global columns. A row's entries may come in any order, and
/// repeated ones are summed.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct biloba_csr {
    /// The type of the values, such as BILOBA_F64.
    pub scalar: c_int,
    /// The size of an offset and of a column: 4 or 8. They are signed.
    pub index_bytes: c_int,
    /// What offsets and columns count from: 0 or 1.
    pub base: c_int,
    /// Those of this rank. There is one offset more.
    pub rows: i64,
    /// The length of `columns` and of `values`.
    pub entries: i64,
    /// Where each row starts, and then where the last one ends.
    pub offsets: *const c_void,
    /// The column of each entry.
    pub columns: *const c_void,
    /// The value of each entry.
    pub values: *const c_void,
}

impl biloba_csr {
    pub(crate) unsafe fn borrow<'a, T: Scalar>(self) -> Result<Csr<'a, T>> {
        // SAFETY: the caller's promise.
        let csr = unsafe {
            match self.index_bytes {
                4 => self.with_indices::<T, i32>(),
                8 => self.with_indices::<T, i64>(),
                other => Err(invalid(format!("an index has 4 or 8 bytes, not {other}"))),
            }
        };
        match self.base {
            0 => csr,
            1 => csr.map(Csr::one_based),
            other => Err(invalid(format!("indices count from 0 or 1, not from {other}"))),
        }
    }

    unsafe fn with_indices<'a, T: Scalar, I: CsrIndex + 'a>(self) -> Result<Csr<'a, T>> {
        let offsets = count(self.rows, "rows")?.saturating_add(1);
        let entries = count(self.entries, "entries")?;
        // SAFETY: the caller's promise.
        unsafe {
            Ok(Csr::new(
                slice::<I>(self.offsets, offsets, "offsets")?,
                slice::<I>(self.columns, entries, "columns")?,
                slice(self.values, entries, "values")?,
            ))
        }
    }
}

pub(crate) fn count(number: impl Into<i64>, what: &str) -> Result<usize> {
    let number = number.into();
    usize::try_from(number).map_err(|_| invalid(format!("there cannot be {number} {what}")))
}

/// Where `len` values start, or a stand-in if there are none.
fn start<T>(pointer: *const c_void, len: usize, what: &str) -> Result<*mut T> {
    let pointer = pointer.cast::<T>().cast_mut();
    match len {
        0 => Ok(std::ptr::dangling_mut()),
        _ if pointer.is_null() => Err(invalid(format!(
            "the array of {what} is a null pointer, or in Fortran has gaps or does not fit the others"
        ))),
        _ if !pointer.is_aligned() => Err(invalid(format!("the array of {what} is not aligned"))),
        _ if len > isize::MAX as usize / size_of::<T>() => {
            Err(invalid(format!("there cannot be {len} {what}")))
        }
        _ => Ok(pointer),
    }
}

pub(crate) unsafe fn slice<'a, T>(
    pointer: *const c_void,
    len: usize,
    what: &str,
) -> Result<&'a [T]> {
    // SAFETY: the caller's promise, as far as it cannot be checked.
    start(pointer, len, what).map(|start| unsafe { std::slice::from_raw_parts(start, len) })
}

/// An array to read and one to write, of `rows` values each, for an object of type `own`.
pub(crate) unsafe fn pair<'a, T>(
    [own, scalar]: [c_int; 2],
    rows: i64,
    (from, to): (*const c_void, *mut c_void),
) -> Result<(&'a [T], &'a mut [T])> {
    expect_scalar(own, scalar)?;
    let len = count(rows, "rows")?;
    let (from, to) = (start::<T>(from, len, "inputs")?, start::<T>(to, len, "results")?);
    if from.addr().abs_diff(to.addr()) < len * size_of::<T>() {
        return Err(invalid("the input and the result overlap"));
    }
    // SAFETY: the caller's promise, and they are apart.
    Ok(unsafe { (std::slice::from_raw_parts(from, len), std::slice::from_raw_parts_mut(to, len)) })
}

/// An array to write, of so many rows and columns, for vectors of type `own` on this `partition`.
pub(crate) unsafe fn room<'a, T>(
    [own, scalar]: [c_int; 2],
    partition: &Partition,
    (rows, columns): (i64, c_int),
    values: *mut c_void,
) -> Result<&'a mut [T]> {
    expect_scalar(own, scalar)?;
    let needed = partition.local_len();
    if rows != needed as i64 {
        return Err(invalid(format!("there is room for {rows} rows, where {needed} are needed")));
    }
    let len = needed.saturating_mul(count(columns, "vectors")?);
    // SAFETY: the caller's promise.
    start(values, len, "results").map(|start| unsafe { std::slice::from_raw_parts_mut(start, len) })
}

pub(crate) fn expect_scalar(own: c_int, given: c_int) -> Result<()> {
    let name = |scalar| with_scalar!(scalar, |T| Ok(T::KIND));
    match own == given {
        true => Ok(()),
        false => Err(invalid(format!(
            "values in {} were given for a matrix in {}",
            name(given)?,
            name(own)?
        ))),
    }
}

/// Of `rows` by `columns` values, column after column. Collective.
pub(crate) unsafe fn vector<T: Scalar>(
    partition: &Partition,
    (rows, columns): (i64, c_int),
    values: *const c_void,
) -> Result<Vector<T>> {
    let (comm, columns) = (partition.context().comm(), count(columns, "vectors"));
    let mut vector = Vector::zeros_with_columns(partition, comm.agree(columns)?)?;
    let len = count(rows, "rows").map(|rows| rows.saturating_mul(vector.columns()));
    // SAFETY: the caller's promise.
    let values = len.and_then(|len| unsafe { slice(values, len, "vectors") });
    comm.agree(values.and_then(|values| vector.set_local(values))).map(|()| vector)
}

/// Null stands for no options.
pub(crate) unsafe fn method(options: *const c_char) -> Result<Method> {
    if options.is_null() {
        return Ok(Method::auto());
    }
    // SAFETY: the caller's promise.
    Method::from_toml(&unsafe { CStr::from_ptr(options) }.to_string_lossy())
        .map_err(|error| error.at("the options"))
}
