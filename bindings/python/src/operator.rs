//! Operators: a matrix's, a preconditioner, or the user's functions.

use std::any::Any;

use biloba::{Partition, Scalar, Transposition, Vector};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::calls::attached;
use crate::matrix::Matrix;
use crate::solver::{Arrays, Method, with_arrays};
use crate::{Context, detached, with_scalar};

#[pyclass(frozen)]
pub struct Operator {
    pub dtype: char,
    operator: Box<dyn Any + Send + Sync>,
}

impl Operator {
    pub fn get<T: Scalar>(&self) -> PyResult<&biloba::Operator<T>> {
        self.operator
            .downcast_ref()
            .ok_or_else(|| PyTypeError::new_err("the operator has another dtype"))
    }
}

/// By SuperLU's letters.
pub fn transposition(letter: char) -> Transposition {
    match letter {
        'T' => Transposition::Transposed,
        'H' => Transposition::Adjoint,
        _ => Transposition::Plain,
    }
}

#[pymethods]
impl Operator {
    /// The two functions take an array of so many columns, and give the product with it or with the adjoint.
    #[new]
    fn new(
        py: Python<'_>,
        context: &Context,
        dtype: char,
        rows: usize,
        products: [Py<PyAny>; 2],
    ) -> PyResult<Self> {
        let rows = detached(py, || Partition::from_local_len(&context.0, rows))?;
        with_scalar!(dtype, |T| {
            let [plain, adjoint] = products.map(|product| {
                move |x: &Vector<T>, y: &mut Vector<T>| {
                    let given = x.to_local_vec()?;
                    attached(|py| {
                        let image =
                            product.bind(py).call1((PyArray1::from_vec(py, given), x.columns()))?;
                        Ok(y.set_local(image.extract::<PyReadonlyArray1<'_, T>>()?.as_slice()?))
                    })?
                }
            });
            let operator = biloba::Operator::from_fn(&rows, plain).with_adjoint(adjoint);
            Ok(Self { dtype, operator: Box::new(operator) })
        })
    }

    #[staticmethod]
    fn of(a: &Matrix) -> PyResult<Self> {
        with_scalar!(a.dtype, |T| Ok(Self {
            dtype: a.dtype,
            operator: Box::new(biloba::Operator::from(a.get::<T>()?))
        }))
    }

    #[staticmethod]
    fn preconditioner(py: Python<'_>, method: &Method, a: &Matrix) -> PyResult<Self> {
        with_scalar!(a.dtype, |T| {
            let (dtype, a) = (a.dtype, a.get::<T>()?);
            Ok(Self {
                dtype,
                operator: Box::new(detached(py, || method.0.get_precond().build(a))?),
            })
        })
    }

    fn with_null_space(&self, values: &Bound<'_, PyAny>, columns: usize) -> PyResult<Self> {
        with_scalar!(self.dtype, |T| {
            let (a, array) =
                (self.get::<T>()?.clone(), values.extract::<PyReadonlyArray1<'_, T>>()?);
            let vectors = array.as_slice()?;
            let operator = detached(values.py(), || {
                let vectors = crate::matrix::vector(a.partition(), columns, vectors)?;
                a.with_null_space(&biloba::NullSpace::new(&vectors)?)
            })?;
            Ok(Self { dtype: self.dtype, operator: Box::new(operator) })
        })
    }

    fn apply(
        &self,
        trans: char,
        x: &Bound<'_, PyAny>,
        y: &Bound<'_, PyAny>,
        columns: usize,
    ) -> PyResult<()> {
        with_scalar!(self.dtype, |T| {
            let (operator, form) = (self.get::<T>()?, transposition(trans));
            with_arrays((x, y), (operator.partition(), columns), |arrays| match arrays {
                Arrays::Slices(x, y) => operator.apply_slices_as(form, x, y),
                Arrays::Vectors(x, y) => operator.apply_as(form, x, y),
            })
        })
    }
}
