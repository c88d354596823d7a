//! Solvers, on numpy's arrays.

use std::any::Any;
use std::ops::ControlFlow;

use biloba::{Partition, Report, Scalar, Triangle, Vector};
use numpy::{Element, PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use crate::calls::attached;
use crate::matrix::{Matrix, vector};
use crate::operator::{Operator, transposition};
use crate::{detached, raised, with_scalar};

#[pyclass(frozen)]
pub struct Method(pub biloba::Method);

#[pymethods]
impl Method {
    /// From a `config` in TOML, or else a `solver`'s name. A `precond` overrides either.
    #[new]
    fn new(config: Option<&str>, solver: Option<&str>, precond: Option<&str>) -> PyResult<Self> {
        let precond = precond.map(str::parse).transpose().map_err(raised)?;
        let named = || solver.unwrap_or("auto").parse();
        let method = config.map_or_else(named, biloba::Method::from_toml).map_err(raised)?;
        Ok(Self(precond.into_iter().fold(method, biloba::Method::precond)))
    }

    fn stopping(&self, rtol: Option<f64>, atol: Option<f64>, max_iters: Option<usize>) -> Self {
        let method = rtol.into_iter().fold(self.0.clone(), biloba::Method::rtol);
        // Any residual meets an infinite tolerance, and the largest number does as well.
        let atol = atol.map(|it| if it == f64::INFINITY { f64::MAX } else { it });
        let method = atol.into_iter().fold(method, biloba::Method::atol);
        Self(max_iters.into_iter().fold(method, biloba::Method::max_iters))
    }
}

/// Lets `work` read one array and write another, each of so many columns. One column is not copied.
pub fn with_arrays<T: Scalar + Element, R: Send>(
    (from, to): (&Bound<'_, PyAny>, &Bound<'_, PyAny>),
    (rows, columns): (&Partition, usize),
    work: impl FnOnce(Arrays<'_, T>) -> biloba::Result<R> + Send,
) -> PyResult<R> {
    let (py, from, mut to) = (
        from.py(),
        from.extract::<PyReadonlyArray1<'_, T>>()?,
        to.extract::<PyReadwriteArray1<'_, T>>()?,
    );
    let (from, to) = (from.as_slice()?, to.as_slice_mut()?);
    detached(py, || {
        if columns == 1 {
            return work(Arrays::Slices(from, to));
        }
        let mut result = vector(rows, columns, to)?;
        let outcome = work(Arrays::Vectors(&vector(rows, columns, from)?, &mut result))?;
        match result.local() {
            Ok(values) => to.copy_from_slice(values),
            Err(_) => to.copy_from_slice(&result.to_local_vec()?),
        }
        Ok(outcome)
    })
}

pub enum Arrays<'a, T: Scalar> {
    Slices(&'a [T], &'a mut [T]),
    Vectors(&'a Vector<T>, &'a mut Vector<T>),
}

/// The fields of a report.
pub type Ending = (String, usize, f64, f64, Option<f64>, Option<String>);

pub fn ending(report: &Report) -> Ending {
    let Report { reason, iterations, true_residual, backward_error, error_estimate, cause, .. } =
        *report;
    let cause = cause.map(|it| it.to_string());
    (reason.to_string(), iterations, true_residual, backward_error, error_estimate, cause)
}

#[pyclass]
pub struct Solver {
    dtype: char,
    /// The lock is never taken: it only makes the class shareable, and the package lets one thread in at a time.
    solver: std::sync::Mutex<Box<dyn Any + Send>>,
    last: Option<Report>,
}

impl Solver {
    fn get<T: Scalar>(&mut self) -> &mut biloba::Solver<T> {
        self.solver
            .get_mut()
            .ok()
            .and_then(|solver| solver.downcast_mut())
            .expect("it has its own type")
    }
}

#[pymethods]
impl Solver {
    #[new]
    fn new(
        py: Python<'_>,
        method: &Method,
        a: &Operator,
        inverse: Option<&Operator>,
    ) -> PyResult<Self> {
        let solver: Box<dyn Any + Send> = with_scalar!(a.dtype, |T| {
            let (a, inverse) = (a.get::<T>()?, inverse.map(Operator::get::<T>).transpose()?);
            Ok(Box::new(detached(py, || match inverse {
                Some(inverse) => method.0.build_with(a, inverse),
                None => method.0.build(a),
            })?) as _)
        })?;
        Ok(Self { dtype: a.dtype, solver: solver.into(), last: None })
    }

    fn stop_as(&mut self, py: Python<'_>, method: &Method) -> PyResult<()> {
        with_scalar!(self.dtype, |T| {
            let solver = self.get::<T>();
            detached(py, || solver.stop_as(&method.0))
        })
    }

    /// What went wrong, in words, unless it succeeded. The `callback` gets each iterate. Without one, a solve that
    /// `looks` runs the signal handlers in each iteration.
    fn solve(
        &mut self,
        how: (char, Option<Py<PyAny>>, bool),
        b: &Bound<'_, PyAny>,
        x: &Bound<'_, PyAny>,
        columns: usize,
    ) -> PyResult<Option<String>> {
        let (trans, callback, looks) = how;
        let report = with_scalar!(self.dtype, |T| {
            let (solver, form) = (self.get::<T>(), transposition(trans));
            let rows = solver.partition().clone();
            if looks || callback.is_some() {
                let rows = rows.clone();
                solver.on_iterate(move |_, current| {
                    let called = callback.as_ref().map_or_else(
                        || attached(|py| py.check_signals()),
                        |callback| {
                            let mut x = Vector::<T>::zeros_with_columns(&rows, columns)?;
                            let x = current.copy_to(&mut x).and_then(|()| x.to_local_vec())?;
                            attached(|py| {
                                callback.call1(py, (PyArray1::from_vec(py, x),)).map(drop)
                            })
                        },
                    );
                    if called.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
                });
            }
            let attempt = with_arrays((b, x), (&rows, columns), |arrays| match arrays {
                Arrays::Slices(b, x) => solver.try_solve_slices_as(form, b, x),
                Arrays::Vectors(b, x) => solver.try_solve_as(form, b, x),
            });
            solver.clear_callback();
            attempt
        })?
        .report;
        self.last = Some(report);
        Ok((!report.succeeded()).then(|| report.to_string()))
    }

    fn ending(&self) -> Option<Ending> {
        self.last.as_ref().map(ending)
    }

    fn history(&mut self) -> PyResult<Vec<f64>> {
        with_scalar!(self.dtype, |T| Ok(self.get::<T>().history().to_vec()))
    }

    fn refresh(&mut self, py: Python<'_>, a: &Matrix) -> PyResult<()> {
        with_scalar!(self.dtype, |T| {
            let (solver, a) = (self.get::<T>(), a.get()?);
            detached(py, || solver.refresh(a))
        })
    }

    fn update(&mut self, py: Python<'_>, a: &Matrix) -> PyResult<String> {
        with_scalar!(self.dtype, |T| {
            let (solver, a) = (self.get::<T>(), a.get()?);
            detached(py, || solver.update(a)).map(|update| update.to_string())
        })
    }

    /// The sign's two parts, and the logarithm.
    fn log_determinant(&mut self, py: Python<'_>) -> PyResult<(f64, f64, f64)> {
        with_scalar!(self.dtype, |T| {
            let solver = self.get::<T>();
            let found = detached(py, || solver.log_determinant())?;
            Ok((found.sign.to_c64().re, found.sign.to_c64().im, found.logarithm))
        })
    }

    fn inertia(&mut self) -> PyResult<Option<(u64, u64, u64)>> {
        let inertia = with_scalar!(self.dtype, |T| Ok(self.get::<T>().inertia()))?;
        Ok(inertia.map(|it| (it.positive, it.negative, it.zero)))
    }

    fn solve_triangle(
        &mut self,
        is_lower: bool,
        b: &Bound<'_, PyAny>,
        x: &Bound<'_, PyAny>,
        columns: usize,
    ) -> PyResult<()> {
        let triangle = if is_lower { Triangle::Lower } else { Triangle::Upper };
        with_scalar!(self.dtype, |T| {
            let solver = self.get::<T>();
            let rows = solver.partition().clone();
            with_arrays((b, x), (&rows, columns), |arrays| match arrays {
                Arrays::Vectors(b, x) => solver.solve_triangle(triangle, b, x),
                Arrays::Slices(b, x) => {
                    let mut result = vector(&rows, 1, x)?;
                    solver.solve_triangle(triangle, &vector(&rows, 1, b)?, &mut result)?;
                    result.to_local_vec().map(|values| x.copy_from_slice(&values))
                }
            })
        })
    }

    fn view(&mut self) -> PyResult<String> {
        with_scalar!(self.dtype, |T| Ok(self.get::<T>().view().to_string()))
    }
}
