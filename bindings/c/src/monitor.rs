//! The caller's functions that watch a solve.

use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::ptr::with_exposed_provenance_mut;

use biloba::{Progress, Result, Solver, Vector};

use crate::arrays::{self, with_scalar};
use crate::solver::{biloba_solver, with_solver};
use crate::status::{given, status_of};

/// Is told the method's own estimate of |b - A x| / |b| after each iteration. If it returns other than zero on any
/// rank, the solve stops on all. It must not use the solver, throw or jump out.
pub type biloba_monitor =
    Option<unsafe extern "C" fn(data: *mut c_void, iteration: i64, residual: f64) -> c_int>;

/// The solution so far, during one call of a biloba_watcher.
pub struct biloba_iterate<'a>(&'a mut dyn FnMut(c_int, (i64, c_int), *mut c_void) -> Result<()>);

/// A biloba_monitor that may also ask for the `iterate`.
pub type biloba_watcher = Option<
    unsafe extern "C" fn(
        data: *mut c_void,
        iteration: i64,
        residual: f64,
        iterate: *mut biloba_iterate,
    ) -> c_int,
>;

fn flow(answer: c_int) -> ControlFlow<()> {
    if answer == 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

/// Sets a function to call with `data` in later solves.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_solver_set_monitor(
    solver: Option<&mut biloba_solver>,
    monitor: biloba_monitor,
    data: *mut c_void,
) -> c_int {
    status_of(|| {
        let (handle, monitor) = (given(solver, "the solver")?, given(monitor, "the monitor")?);
        let data = data.expose_provenance();
        let callback = move |Progress { iteration, residual, .. }| {
            // SAFETY: the caller's promise. It is called on the thread that solves.
            flow(unsafe { monitor(with_exposed_provenance_mut(data), iteration as i64, residual) })
        };
        with_solver!(handle, |solver: T| {
            solver.on_iteration(callback);
            Ok(())
        })
    })
}

/// The same for a `watcher`, which takes the monitor's place. Null removes either.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_solver_set_watcher(
    solver: Option<&mut biloba_solver>,
    watcher: biloba_watcher,
    data: *mut c_void,
) -> c_int {
    status_of(|| {
        let (handle, data) = (given(solver, "the solver")?, data.expose_provenance());
        let own = handle.scalar;
        with_solver!(handle, |solver: T| {
            solver.clear_callback();
            let (rows, Some(watcher)) = (solver.partition().clone(), watcher) else {
                return Ok(());
            };
            solver.on_iterate(move |Progress { iteration, residual, .. }, current| {
                let iterate = &mut biloba_iterate(&mut |scalar, shape, x| {
                    let comm = rows.context().comm();
                    // SAFETY: the promise of biloba_iterate_get's caller.
                    let x =
                        comm.agree(unsafe { arrays::room::<T>([own, scalar], &rows, shape, x) })?;
                    let mut vector = Vector::zeros_with_columns(&rows, shape.1 as usize)?;
                    current.copy_to(&mut vector)?;
                    vector.to_local_vec().map(|values| x.copy_from_slice(&values))
                });
                // SAFETY: the caller's promise. It is called on the thread that solves.
                flow(unsafe {
                    watcher(with_exposed_provenance_mut(data), iteration as i64, residual, iterate)
                })
            });
            Ok(())
        })
    })
}

/// Puts it together in `x`, which is like that of the solve. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_iterate_get(
    iterate: Option<&mut biloba_iterate>,
    scalar: c_int,
    rows: i64,
    columns: c_int,
    x: *mut c_void,
) -> c_int {
    status_of(|| given(iterate, "the iterate")?.0(scalar, (rows, columns), x))
}
