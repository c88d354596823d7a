//! Preconditioners on their own, for the caller's Krylov method.

use std::any::Any;
use std::ffi::{CString, c_char, c_int, c_void};

use biloba::{Context, Operator};

use crate::arrays::{self, BILOBA_PLAIN, with_scalar};
use crate::matrix::biloba_matrix;
use crate::status::{c_string, cleared, destroy, given, status_of};

/// An approximate inverse of a matrix.
pub struct biloba_preconditioner {
    context: Context,
    scalar: c_int,
    operator: Box<dyn Any>,
    view: CString,
}

/// Evaluates the body with `$operator` set to the handle's operator, of type `$T`.
macro_rules! with_operator {
    ($handle:ident, |$operator:ident: $T:ident| $body:expr) => {
        with_scalar!($handle.scalar, |$T| {
            let $operator =
                $handle.operator.downcast_mut::<Operator<$T>>().expect("it has its own type");
            $body
        })
    };
}

/// Builds the one that a solver's `options` name, such as "precond.type = 'amg'". They may be null. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_preconditioner_create(
    a: Option<&biloba_matrix>,
    options: *const c_char,
    preconditioner: Option<&mut *mut biloba_preconditioner>,
) -> c_int {
    status_of(|| {
        let (place, a) = (cleared(preconditioner), given(a, "the matrix")?);
        // SAFETY: the caller's promise.
        let (method, place) = a
            .context
            .comm()
            .agree(unsafe { arrays::method(options) }.and_then(|it| Ok((it, place?))))?;
        let operator = with_scalar!(a.scalar, |T| Ok(Box::new(
            method.get_precond().build(a.get::<T>()?)?
        ) as _))?;
        let (context, view) = (a.context.clone(), CString::default());
        *place = Box::into_raw(Box::new(biloba_preconditioner {
            context,
            scalar: a.scalar,
            operator,
            view,
        }));
        Ok(())
    })
}

/// Takes the values that `a` has now, on the same pattern. Collective.
#[unsafe(no_mangle)]
pub extern "C" fn biloba_preconditioner_refresh(
    preconditioner: Option<&mut biloba_preconditioner>,
    a: Option<&biloba_matrix>,
) -> c_int {
    status_of(|| {
        let handle = given(preconditioner, "the preconditioner")?;
        let a = handle.context.comm().agree(given(a, "the matrix"))?;
        with_operator!(handle, |operator: T| operator.refresh(a.get()?))
    })
}

/// Sets this rank's `rows` of `y` to about the inverse of the matrix times `x`. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_preconditioner_apply(
    preconditioner: Option<&mut biloba_preconditioner>,
    scalar: c_int,
    rows: i64,
    x: *const c_void,
    y: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { biloba_preconditioner_apply_as(preconditioner, BILOBA_PLAIN, scalar, rows, x, y) }
}

/// The same with its `transposition`, such as BILOBA_TRANSPOSED. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_preconditioner_apply_as(
    preconditioner: Option<&mut biloba_preconditioner>,
    transposition: c_int,
    scalar: c_int,
    rows: i64,
    x: *const c_void,
    y: *mut c_void,
) -> c_int {
    status_of(|| {
        let handle = given(preconditioner, "the preconditioner")?;
        let form = arrays::transposition(&handle.context, transposition)?;
        with_operator!(handle, |operator: T| {
            // SAFETY: the caller's promise.
            let (x, y) = handle
                .context
                .comm()
                .agree(unsafe { arrays::pair([handle.scalar, scalar], rows, (x, y)) })?;
            operator.apply_slices_as(form, x, y)
        })
    })
}

/// As biloba_solver_view.
#[unsafe(no_mangle)]
pub extern "C" fn biloba_preconditioner_view(
    preconditioner: Option<&mut biloba_preconditioner>,
) -> *const c_char {
    let Some(handle) = preconditioner else { return c"".as_ptr() };
    status_of(|| {
        let view = with_operator!(handle, |operator: T| Ok(operator.view()))?;
        handle.view = c_string(&view.map_or(String::new(), |view| view.to_string()));
        Ok(())
    });
    handle.view.as_ptr()
}

/// See biloba_context_destroy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_preconditioner_destroy(
    preconditioner: Option<&mut *mut biloba_preconditioner>,
) {
    // SAFETY: the caller's promise.
    unsafe { destroy(preconditioner) }
}
