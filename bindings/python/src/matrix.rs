//! Matrices from scipy's arrays, and their hints.

use std::any::Any;

use biloba::{Csr, NullSpace, Partition, Scalar, Vector};
use numpy::{Element, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::{Context, detached, raised, with_scalar};

/// scipy's `indptr` and `indices`.
#[derive(FromPyObject)]
pub enum Pattern<'py> {
    Narrow(PyReadonlyArray1<'py, i32>, PyReadonlyArray1<'py, i32>),
    Wide(PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i64>),
}

/// Calls `work` with the arrays as CSR.
pub fn with_csr<T: Scalar + Element, R: Send>(
    (pattern, values): (Pattern<'_>, &Bound<'_, PyAny>),
    work: impl FnOnce(Csr<'_, T>) -> biloba::Result<R> + Send,
) -> PyResult<R> {
    let (py, values) = (values.py(), values.extract::<PyReadonlyArray1<'_, T>>()?);
    let csr = match &pattern {
        Pattern::Narrow(offsets, columns) => {
            Csr::new(offsets.as_slice()?, columns.as_slice()?, values.as_slice()?)
        }
        Pattern::Wide(offsets, columns) => {
            Csr::new(offsets.as_slice()?, columns.as_slice()?, values.as_slice()?)
        }
    };
    detached(py, || work(csr))
}

/// Of `values`, which go column after column. Collective.
pub fn vector<T: Scalar>(
    rows: &Partition,
    columns: usize,
    values: &[T],
) -> biloba::Result<Vector<T>> {
    let mut vector = Vector::zeros_with_columns(rows, columns)?;
    rows.context().comm().agree(vector.set_local(values)).map(|()| vector)
}

#[pyclass(frozen)]
pub struct Matrix {
    pub dtype: char,
    matrix: Box<dyn Any + Send + Sync>,
}

impl Matrix {
    pub fn get<T: Scalar>(&self) -> PyResult<&biloba::Matrix<T>> {
        self.matrix
            .downcast_ref()
            .ok_or_else(|| PyTypeError::new_err("the matrix has another dtype"))
    }

    fn like<T: Scalar>(&self, matrix: biloba::Matrix<T>) -> Self {
        Self { dtype: self.dtype, matrix: Box::new(matrix) }
    }

    fn hinted<T: Scalar>(
        &self,
        py: Python<'_>,
        hint: impl FnOnce(biloba::Matrix<T>) -> biloba::Result<biloba::Matrix<T>> + Send,
    ) -> PyResult<Self> {
        let a = self.get::<T>()?.clone();
        detached(py, || hint(a)).map(|a| self.like(a))
    }
}

/// The hints return a new handle to the same entries.
#[pymethods]
impl Matrix {
    /// `shape` is this rank's share of the rows and of the columns.
    #[new]
    fn new(
        context: &Context,
        dtype: char,
        shape: [usize; 2],
        pattern: Pattern<'_>,
        values: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let partition = |len| Partition::from_local_len(&context.0, len);
        with_scalar!(dtype, |T| with_csr::<T, _>((pattern, values), |csr| {
            let a = biloba::Matrix::from_csr(&partition(shape[0])?, &partition(shape[1])?, csr)?;
            Ok(Self { dtype, matrix: Box::new(a) })
        }))
    }

    fn with_values(&self, pattern: Pattern<'_>, values: &Bound<'_, PyAny>) -> PyResult<Self> {
        with_scalar!(self.dtype, |T| {
            let a = self.get::<T>()?;
            with_csr((pattern, values), |csr| a.with_csr(csr)).map(|a| self.like(a))
        })
    }

    /// This rank's values, columns and offsets.
    fn arrays<'py>(&self, py: Python<'py>) -> PyResult<[Bound<'py, PyAny>; 3]> {
        with_scalar!(self.dtype, |T| {
            let (a, mut offsets, mut columns, mut values) =
                (self.get::<T>()?, vec![0], Vec::new(), Vec::new());
            for row in 0..a.row_partition().local_len() {
                for (column, value) in a.row(row) {
                    columns.push(column as i64);
                    values.push(value);
                }
                offsets.push(values.len() as i64);
            }
            let [columns, offsets] =
                [columns, offsets].map(|it| PyArray1::from_vec(py, it).into_any());
            Ok([PyArray1::from_vec(py, values).into_any(), columns, offsets])
        })
    }

    fn with_block_size(&self, size: usize) -> PyResult<Self> {
        with_scalar!(self.dtype, |T| Ok(
            self.like(self.get::<T>()?.clone().with_block_size(size).map_err(raised)?)
        ))
    }

    /// With a `gradient`, they are those of its columns.
    fn with_coordinates(
        &self,
        values: PyReadonlyArray1<'_, f64>,
        shape: [usize; 2],
        gradient: Option<&Self>,
    ) -> PyResult<Self> {
        let (py, values, gradient) =
            (values.py(), values.as_slice()?, gradient.map(Self::get).transpose()?);
        with_scalar!(self.dtype, |T| self.hinted::<T>(py, |a| {
            let nodes = Partition::from_local_len(a.row_partition().context(), shape[0])?;
            let coordinates = vector(&nodes, shape[1], values)?;
            match gradient {
                Some(gradient) => a.with_gradient(gradient, &coordinates),
                None => a.with_coordinates(&coordinates),
            }
        }))
    }

    fn with_null_space(
        &self,
        values: &Bound<'_, PyAny>,
        columns: usize,
        is_near: bool,
    ) -> PyResult<Self> {
        with_scalar!(self.dtype, |T| {
            let array = values.extract::<PyReadonlyArray1<'_, T>>()?;
            let vectors = array.as_slice()?;
            self.hinted::<T>(values.py(), |a| {
                let space = NullSpace::new(&vector(a.row_partition(), columns, vectors)?)?;
                if is_near { a.with_near_null_space(&space) } else { a.with_null_space(&space) }
            })
        })
    }

    fn with_fields(&self, fields: PyReadonlyArray1<'_, usize>) -> PyResult<Self> {
        let (py, fields) = (fields.py(), fields.as_slice()?);
        with_scalar!(self.dtype, |T| self.hinted::<T>(py, |a| a.with_fields(fields)))
    }

    fn with_schur(&self, py: Python<'_>, schur: &Self) -> PyResult<Self> {
        with_scalar!(self.dtype, |T| {
            let schur = schur.get::<T>()?;
            self.hinted(py, |a| a.with_schur(schur))
        })
    }

    fn with_prolongation(&self, py: Python<'_>, prolongation: &Self) -> PyResult<Self> {
        let prolongation = prolongation.get::<f64>()?;
        with_scalar!(self.dtype, |T| self.hinted::<T>(py, |a| a.with_prolongation(prolongation)))
    }
}
