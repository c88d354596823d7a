//! Errors and panics, as status codes with a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use biloba::{Error, ErrorKind, Result};

/// Success. Later releases may add errors to those below.
pub const BILOBA_OK: c_int = 0;
/// An argument is null, is out of range, or does not fit another.
pub const BILOBA_INVALID_INPUT: c_int = 1;
/// A solve ended without meeting its tolerance.
pub const BILOBA_NOT_CONVERGED: c_int = 2;
/// The numbers rule the method out, or overflow their precision.
pub const BILOBA_NUMERICAL: c_int = 3;
/// A size is past a stated limit, or memory ran out.
pub const BILOBA_LIMIT: c_int = 4;
/// MPI failed, or this build lacks it.
pub const BILOBA_COMMUNICATION: c_int = 5;
/// A fault in biloba. Destroy the handles that the call was given.
pub const BILOBA_INTERNAL: c_int = 6;
/// The GPU failed or is missing, or this build lacks it.
pub const BILOBA_DEVICE: c_int = 7;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// The cause of this thread's last error. It lasts until its next.
#[unsafe(no_mangle)]
pub extern "C" fn biloba_error_message() -> *const c_char {
    MESSAGE.with_borrow(|message| message.as_ptr())
}

pub(crate) fn status_of(work: impl FnOnce() -> Result<()>) -> c_int {
    let (status, message) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return BILOBA_OK,
        Ok(Err(error)) => (code(error.kind()), error.to_string()),
        Err(_) => (BILOBA_INTERNAL, "biloba panicked, as standard error tells".into()),
    };
    MESSAGE.set(c_string(&message));
    status
}

fn code(kind: ErrorKind) -> c_int {
    match kind {
        ErrorKind::InvalidInput | ErrorKind::Format => BILOBA_INVALID_INPUT,
        ErrorKind::NotConverged => BILOBA_NOT_CONVERGED,
        ErrorKind::Numerical | ErrorKind::Overflow => BILOBA_NUMERICAL,
        ErrorKind::Limit => BILOBA_LIMIT,
        ErrorKind::Communication => BILOBA_COMMUNICATION,
        ErrorKind::Device => BILOBA_DEVICE,
        _ => BILOBA_INTERNAL,
    }
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("it has no zero")
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// The target of a pointer, which is `what`.
pub(crate) fn given<P>(target: Option<P>, what: &str) -> Result<P> {
    target.ok_or_else(|| invalid(format!("{what} is a null pointer")))
}

/// The place for a new handle, which is null unless one is made.
pub(crate) fn cleared<H>(place: Option<&mut *mut H>) -> Result<&mut *mut H> {
    given(place, "the place for the handle").map(|place| {
        *place = std::ptr::null_mut();
        place
    })
}

/// Frees a handle, and makes it null.
pub(crate) unsafe fn destroy<H>(place: Option<&mut *mut H>) {
    let handle = place.map(|place| std::mem::replace(place, std::ptr::null_mut()));
    if let Some(handle) = handle.filter(|handle| !handle.is_null()) {
        // SAFETY: a handle comes from `Box::into_raw`.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(unsafe { Box::from_raw(handle) })));
    }
}
