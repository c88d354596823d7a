//! The module `biloba._core`. The package's Python code brings arrays into the forms that it takes.

mod batch;
mod calls;
mod matrix;
mod operator;
mod solver;
mod threads;

use biloba::comm::Communicator;
use biloba::{Error, ErrorKind};
use pyo3::exceptions::{PyArithmeticError, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// Evaluates the body with `$T` set to the scalar of a numpy dtype's character code.
macro_rules! with_scalar {
    ($code:expr, |$T:ident| $body:expr) => {
        with_scalar!(@among 'd' f64, 'f' f32, 'D' biloba::C64, 'F' biloba::C32; $code, $T, $body)
    };
    (@among $($each:literal $type:ty),+; $code:expr, $T:ident, $body:expr) => {
        match $code {
            $($each => {
                type $T = $type;
                $body
            })+
            other => Err(pyo3::exceptions::PyTypeError::new_err(format!("biloba has no dtype {other}"))),
        }
    };
}
use with_scalar;

/// Runs `work` without the interpreter's lock, and raises its error, or that of a function that it called.
fn detached<R: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> biloba::Result<R> + Send,
) -> PyResult<R> {
    let outcome = py.detach(work);
    calls::raise().and(outcome.map_err(raised))
}

fn raised(error: Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::InvalidInput | ErrorKind::Format => PyValueError::new_err(message),
        ErrorKind::Numerical | ErrorKind::Overflow => PyArithmeticError::new_err(message),
        ErrorKind::Limit => PyMemoryError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

#[pyclass(frozen)]
struct Context(biloba::Context);

#[pymethods]
impl Context {
    #[new]
    fn new(
        py: Python<'_>,
        threads: Option<usize>,
        comm: Option<i32>,
        device: &str,
    ) -> PyResult<Self> {
        detached(py, || {
            #[allow(unsafe_code)]
            // SAFETY: the package passes the handle of a live mpi4py communicator. If that is of
            // another MPI, this one has not been initialised, which is an error.
            let comm =
                comm.map(|handle| unsafe { Communicator::wrap_fortran(handle) }).transpose()?;
            let builder = threads
                .into_iter()
                .fold(biloba::Context::builder().device(device.parse()?), |builder, it| {
                    builder.threads(it)
                });
            builder.build(&comm.unwrap_or_else(Communicator::solo)).map(Self)
        })
    }
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::Context;
    #[pymodule_export]
    use super::batch::Batch;
    #[pymodule_export]
    use super::matrix::Matrix;
    #[pymodule_export]
    use super::operator::Operator;
    #[pymodule_export]
    use super::solver::{Method, Solver};
    #[pymodule_export]
    use super::threads::Job;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
