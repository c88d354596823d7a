//! Many small systems on one pattern.

use std::ffi::{c_char, c_int, c_void};

use biloba::{Batch, C64, ErrorKind, Result, WideScalar};

use crate::arrays::{self, BILOBA_C64, BILOBA_F64, biloba_csr, count};
use crate::context::biloba_context;
use crate::report::biloba_report;
use crate::status::{cleared, destroy, given, invalid, status_of};

/// A solver of independent systems that share a pattern, on this rank's threads. It suits 10 to 2000 rows.
pub struct biloba_batch {
    systems: Systems,
    rows: i64,
    entries: usize,
}

enum Systems {
    Real(Batch<f64>),
    Complex(Batch<C64>),
}

/// Prepares for systems like a `typical` one, in BILOBA_F64 or BILOBA_C64. `options` are a solver's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_batch_create(
    context: Option<&biloba_context>,
    typical: Option<&biloba_csr>,
    options: *const c_char,
    batch: Option<&mut *mut biloba_batch>,
) -> c_int {
    status_of(|| {
        let (place, context) = (cleared(batch)?, &given(context, "the context")?.0);
        let csr = *given(typical, "the CSR")?;
        // SAFETY: the caller's promise.
        let systems = unsafe {
            let method = arrays::method(options)?;
            match csr.scalar {
                BILOBA_F64 => Systems::Real(method.build_batch(context, csr.borrow()?)?),
                BILOBA_C64 => Systems::Complex(method.build_batch(context, csr.borrow()?)?),
                _ => return Err(invalid("a batch is in BILOBA_F64 or BILOBA_C64")),
            }
        };
        let (rows, entries) = (csr.rows, csr.entries as usize);
        *place = Box::into_raw(Box::new(biloba_batch { systems, rows, entries }));
        Ok(())
    })
}

/// Solves so many `systems`. They follow each other in all arrays, and the `values` of each are in the order of
/// the typical one's. After BILOBA_NOT_CONVERGED the others are solved all the same, and `reports`, which may be
/// null, tells them apart.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_batch_solve(
    batch: Option<&mut biloba_batch>,
    scalar: c_int,
    systems: i64,
    values: *const c_void,
    b: *const c_void,
    x: *mut c_void,
    reports: *mut biloba_report,
) -> c_int {
    status_of(|| {
        let handle = given(batch, "the batch")?;
        let values = (values, count(systems, "systems")?.saturating_mul(handle.entries));
        let vectors = (systems.saturating_mul(handle.rows), (b, x));
        // SAFETY: the caller's promise.
        unsafe {
            match &mut handle.systems {
                Systems::Real(it) => solve(it, [BILOBA_F64, scalar], values, vectors, reports),
                Systems::Complex(it) => solve(it, [BILOBA_C64, scalar], values, vectors, reports),
            }
        }
    })
}

unsafe fn solve<W: WideScalar>(
    batch: &mut Batch<W>,
    types: [c_int; 2],
    (values, entries): (*const c_void, usize),
    (rows, vectors): (i64, (*const c_void, *mut c_void)),
    reports: *mut biloba_report,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let ((b, x), values) =
        unsafe { (arrays::pair(types, rows, vectors)?, arrays::slice(values, entries, "values")?) };
    let outcome = batch.solve(values, b, x);
    let has_ended = outcome.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::NotConverged);
    if has_ended && !reports.is_null() {
        for (at, report) in batch.reports().iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { reports.add(at).write(report.into()) };
        }
    }
    outcome
}

/// See biloba_context_destroy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_batch_destroy(batch: Option<&mut *mut biloba_batch>) {
    // SAFETY: the caller's promise.
    unsafe { destroy(batch) }
}
