//! Solvers.

use std::any::Any;
use std::ffi::{CString, c_char, c_int, c_void};

use biloba::{Context, Error, ErrorKind, Solver};

use crate::arrays::{self, BILOBA_PLAIN, count, with_scalar};
use crate::context::expect_same;
use crate::matrix::biloba_matrix;
use crate::report::biloba_report;
use crate::status::{c_string, cleared, destroy, given, invalid, status_of};

/// Keep, refresh or rebuild the preconditioner, whichever earlier solves say is cheapest.
pub const BILOBA_UPDATE_AUTO: c_int = 0;
/// Keep it as it is.
pub const BILOBA_UPDATE_KEEP: c_int = 1;
/// Give it the new values, reusing all that depends on the pattern.
pub const BILOBA_UPDATE_REFRESH: c_int = 2;
/// Build it anew.
pub const BILOBA_UPDATE_REBUILD: c_int = 3;

/// A method and its preconditioner, bound to a matrix.
pub struct biloba_solver {
    context: Context,
    pub(crate) scalar: c_int,
    pub(crate) solver: Box<dyn Any>,
    view: CString,
}

/// Evaluates the body with `$solver` set to the handle's solver, of type `$T`.
macro_rules! with_solver {
    ($handle:ident, |$solver:ident: $T:ident| $body:expr) => {
        with_scalar!($handle.scalar, |$T| {
            let $solver = $handle.solver.downcast_mut::<Solver<$T>>().expect("it has its own type");
            $body
        })
    };
}
pub(crate) use with_solver;

/// Chooses a method and builds its preconditioner: from `source`, or from `a` if that is null. `options` is
/// TOML, such as "solver = 'cg'\nrtol = 1e-6", or null. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_solver_create(
    a: Option<&biloba_matrix>,
    source: Option<&biloba_matrix>,
    options: *const c_char,
    solver: Option<&mut *mut biloba_solver>,
) -> c_int {
    status_of(|| {
        let (place, a) = (cleared(solver), given(a, "the matrix")?);
        // SAFETY: the caller's promise.
        let (method, place) = a
            .context
            .comm()
            .agree(unsafe { arrays::method(options) }.and_then(|it| Ok((it, place?))))?;
        expect_same(&a.context, source.is_some().into(), "sources")?;
        let solver = with_scalar!(a.scalar, |T| Ok(Box::new(match source {
            Some(source) => method.build_from(a.operator::<T>()?, source.get()?)?,
            None => method.build(a.operator::<T>()?)?,
        }) as _))?;
        let (context, view) = (a.context.clone(), CString::default());
        *place = Box::into_raw(Box::new(biloba_solver { context, scalar: a.scalar, solver, view }));
        Ok(())
    })
}

/// Solves with the values that `a` has now. `how` is such as BILOBA_UPDATE_AUTO, which alone takes another pattern
/// too. A solver that was made with a `source` is kept, or else refreshed from one. Collective.
#[unsafe(no_mangle)]
pub extern "C" fn biloba_solver_update(
    solver: Option<&mut biloba_solver>,
    a: Option<&biloba_matrix>,
    source: Option<&biloba_matrix>,
    how: c_int,
) -> c_int {
    status_of(|| {
        let handle = given(solver, "the solver")?;
        let is_known = (BILOBA_UPDATE_AUTO..=BILOBA_UPDATE_REBUILD).contains(&how);
        let unknown =
            || invalid(format!("{how} is not a way to update, such as BILOBA_UPDATE_AUTO"));
        let a = handle.context.comm().agree(if is_known {
            given(a, "the matrix")
        } else {
            Err(unknown())
        })?;
        expect_same(&handle.context, 2 * how + c_int::from(source.is_some()), "ways to update")?;
        with_solver!(handle, |solver: T| match (how, source) {
            (BILOBA_UPDATE_KEEP, _) => solver.set_matrix(a.get()?),
            (BILOBA_UPDATE_REBUILD, None) => solver.rebuild(a.get()?),
            (BILOBA_UPDATE_REBUILD, Some(_)) =>
                Err(invalid("to rebuild from a source, make a new solver")),
            (_, Some(source)) => solver.refresh_from(a.operator::<T>()?, source.get()?),
            (BILOBA_UPDATE_REFRESH, None) => solver.refresh(a.get()?),
            (_, None) => solver.update(a.get()?).map(drop),
        })
    })
}

/// From now on it stops at |b - A x| <= max(rtol |b|, atol), or after so many iterations. Collective.
#[unsafe(no_mangle)]
pub extern "C" fn biloba_solver_set_tolerances(
    solver: Option<&mut biloba_solver>,
    rtol: f64,
    atol: f64,
    max_iters: i64,
) -> c_int {
    status_of(|| {
        let handle = given(solver, "the solver")?;
        let max_iters = handle.context.comm().agree(count(max_iters, "iterations"))?;
        with_solver!(handle, |solver: T| solver.set_tolerances(rtol, atol, max_iters))
    })
}

/// Solves A x = b for this rank's `rows` of both, starting from `x`. After BILOBA_NOT_CONVERGED, `x` is the best
/// that was found. `report` may be null. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_solver_solve(
    solver: Option<&mut biloba_solver>,
    scalar: c_int,
    rows: i64,
    b: *const c_void,
    x: *mut c_void,
    report: *mut biloba_report,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { biloba_solver_solve_as(solver, BILOBA_PLAIN, scalar, rows, 1, b, x, report) }
}

/// The same with the `transposition`, such as BILOBA_TRANSPOSED, of A, on the same set-up. `b` and `x` hold
/// `columns` vectors in turn, and the report is of the worst. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_solver_solve_as(
    solver: Option<&mut biloba_solver>,
    transposition: c_int,
    scalar: c_int,
    rows: i64,
    columns: c_int,
    b: *const c_void,
    x: *mut c_void,
    report: *mut biloba_report,
) -> c_int {
    status_of(|| {
        let handle = given(solver, "the solver")?;
        let form = arrays::transposition(&handle.context, transposition)?;
        let ending = with_solver!(handle, |solver: T| {
            let (partition, len) =
                (solver.partition().clone(), rows.saturating_mul(columns.into()));
            // SAFETY: the caller's promise.
            let pair = unsafe { arrays::pair::<T>([handle.scalar, scalar], len, (b, x)) };
            let (from, to) = handle.context.comm().agree(count(columns, "vectors").and(pair))?;
            expect_same(&handle.context, columns, "numbers of vectors")?;
            if columns == 1 {
                solver.try_solve_slices_as(form, from, to)
            } else {
                // SAFETY: both have just been checked.
                let vector =
                    |values| unsafe { arrays::vector::<T>(&partition, (rows, columns), values) };
                let (b, mut x) = (vector(from.as_ptr().cast())?, vector(to.as_ptr().cast())?);
                let attempt = solver.try_solve_as(form, &b, &mut x)?;
                x.to_local_vec().map(|values| to.copy_from_slice(&values)).map(|()| attempt)
            }
        })?
        .report;
        if !report.is_null() {
            // SAFETY: the caller's promise.
            unsafe { report.write((&ending).into()) };
        }
        ending
            .succeeded()
            .then_some(())
            .ok_or_else(|| Error::new(ErrorKind::NotConverged, ending.to_string()))
    })
}

/// Sets `counts` to the numbers of positive, negative and zero eigenvalues. That takes `ldlt` or `cholesky` as the
/// preconditioner of a Hermitian matrix, and is BILOBA_NUMERICAL if rounding leaves them in doubt.
#[unsafe(no_mangle)]
pub extern "C" fn biloba_solver_inertia(
    solver: Option<&mut biloba_solver>,
    counts: Option<&mut [i64; 3]>,
) -> c_int {
    status_of(|| {
        let (handle, counts) =
            (given(solver, "the solver")?, given(counts, "the array of counts")?);
        let unknown = || Error::new(ErrorKind::Numerical, "the factors do not show the inertia");
        let found = with_solver!(handle, |solver: T| solver.inertia().ok_or_else(unknown))?;
        *counts = [found.positive, found.negative, found.zero].map(|it| it as i64);
        Ok(())
    })
}

/// What was chosen and built, for people to read. The text lasts until the solver is next used.
#[unsafe(no_mangle)]
pub extern "C" fn biloba_solver_view(solver: Option<&mut biloba_solver>) -> *const c_char {
    let Some(handle) = solver else { return c"".as_ptr() };
    status_of(|| {
        with_solver!(handle, |solver: T| Ok(solver.view()))
            .map(|view| handle.view = c_string(&view.to_string()))
    });
    handle.view.as_ptr()
}

/// See biloba_context_destroy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_solver_destroy(solver: Option<&mut *mut biloba_solver>) {
    // SAFETY: the caller's promise.
    unsafe { destroy(solver) }
}
