//! Many small systems on one pattern.

use std::sync::Mutex;

use biloba::{C64, ErrorKind, WideScalar};
use numpy::{Element, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use crate::matrix::{Pattern, with_csr};
use crate::solver::{Ending, Method, ending};
use crate::{Context, detached};

enum Systems {
    Real(biloba::Batch<f64>),
    Complex(biloba::Batch<C64>),
}

/// The lock only makes the class shareable: the package lets one thread in at a time.
#[pyclass]
pub struct Batch(Mutex<Systems>);

fn solve<W: WideScalar + Element>(
    batch: &mut biloba::Batch<W>,
    [values, b, x]: [Bound<'_, PyAny>; 3],
) -> PyResult<Option<String>> {
    let (py, mut x) = (x.py(), x.extract::<PyReadwriteArray1<'_, W>>()?);
    let (values, b): (PyReadonlyArray1<'_, W>, PyReadonlyArray1<'_, W>) =
        (values.extract()?, b.extract()?);
    let (values, b, x) = (values.as_slice()?, b.as_slice()?, x.as_slice_mut()?);
    detached(py, || match batch.solve(values, b, x) {
        Err(error) if error.kind() == ErrorKind::NotConverged => Ok(Some(error.to_string())),
        outcome => outcome.map(|()| None),
    })
}

#[pymethods]
impl Batch {
    #[new]
    fn new(
        method: &Method,
        context: &Context,
        is_complex: bool,
        pattern: Pattern<'_>,
        values: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let (method, context, arrays) = (&method.0, &context.0, (pattern, values));
        Ok(Self(Mutex::new(match is_complex {
            false => Systems::Real(with_csr(arrays, |csr| method.build_batch(context, csr))?),
            true => Systems::Complex(with_csr(arrays, |csr| method.build_batch(context, csr))?),
        })))
    }

    /// Takes the values, `b` and `x`. Returns what went wrong, in words, unless all succeeded.
    fn solve(&mut self, arrays: [Bound<'_, PyAny>; 3]) -> PyResult<Option<String>> {
        match self.0.get_mut().expect("it is never locked") {
            Systems::Real(batch) => solve(batch, arrays),
            Systems::Complex(batch) => solve(batch, arrays),
        }
    }

    fn endings(&mut self) -> Vec<Ending> {
        let reports = match self.0.get_mut().expect("it is never locked") {
            Systems::Real(batch) => batch.reports(),
            Systems::Complex(batch) => batch.reports(),
        };
        reports.iter().map(ending).collect()
    }
}
