//! Transposes, by a counting sort of the local block. Only the halo block travels.

use biloba_core::{Result, Scalar, sparse};

use super::whole_rows::Numbering;
use crate::Matrix;
use crate::assembly::{Entry, route};
use crate::matrix::Values;

impl<T: Scalar> Matrix<T> {
    /// The transpose. Collective.
    pub fn transpose(&self) -> Result<Self> {
        self.values.transpose(false)
    }

    /// The conjugate transpose. Collective.
    pub fn adjoint(&self) -> Result<Self> {
        self.values.transpose(true)
    }
}

impl<T: Scalar> Values<T> {
    /// Collective.
    pub(in crate::matrix) fn transpose(&self, conjugates: bool) -> Result<Matrix<T>> {
        let (structure, values, context) = (&self.structure, self, self.structure.context());
        let mut leaving = Vec::with_capacity(values.halo.len());
        for (listed, &row) in structure.halo_rows.iter().enumerate() {
            let column = structure.rows.to_global(row as usize);
            leaving.extend(structure.halo.span(listed).map(|at| {
                let row = structure.ghosts[structure.halo.columns()[at] as usize];
                Entry { row, column, value: values.halo[at] }
            }));
        }
        let mut numbering = Numbering::new(&structure.rows, &[]);
        let locate = |entry: Entry<T>| {
            let row = structure.columns.to_local(entry.row).expect("routed to its owner");
            (row, numbering.number(entry.column), entry.value)
        };
        let arrived: Vec<_> =
            route(&structure.columns, leaving)?.into_iter().flatten().map(locate).collect();
        let csr = context.install(|| sparse::transpose(&structure.local, &values.local, &arrived));
        let csr = context.comm().agree_later(csr)?;
        let mut transpose =
            Matrix::from_slots(&structure.columns, &structure.rows, csr, &numbering.ghosts)?;
        if conjugates && T::KIND.complex {
            let values = std::sync::Arc::get_mut(&mut transpose.values).expect("just made");
            values.local.iter_mut().chain(&mut values.halo).for_each(|value| *value = value.conj());
        }
        Ok(transpose)
    }
}
