//! Calls back into Python from a solve, which runs without the interpreter's lock.

use std::cell::RefCell;

use biloba::{Error, ErrorKind};
use pyo3::prelude::*;

thread_local! {
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// An exception becomes an error that ends the solve, and is kept for [`raise`].
pub fn attached<R>(work: impl FnOnce(Python<'_>) -> PyResult<R>) -> biloba::Result<R> {
    Python::attach(work).map_err(|exception| {
        let error = Error::new(ErrorKind::InvalidInput, exception.to_string());
        RAISED.with_borrow_mut(|first| _ = first.get_or_insert(exception));
        error
    })
}

/// The first exception since it was last called.
pub fn raise() -> PyResult<()> {
    RAISED.take().map_or(Ok(()), Err)
}
