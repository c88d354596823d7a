//! Transposes, by a counting sort of the local block. Only the halo block travels.

use biloba_core::sparse::Csr;
use biloba_core::{Result, Scalar, memory};

use super::whole_rows::Numbering;
use crate::Matrix;
use crate::assembly::{Entry, route};

impl<T: Scalar> Matrix<T> {
    /// The transpose. Collective.
    pub fn transpose(&self) -> Result<Self> {
        let (structure, values) = (&self.structure, &self.values);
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
        let csr = self.context().comm().agree(self.transpose_with(&arrived))?;
        Self::from_slots(&structure.columns, &structure.rows, csr, &numbering.ghosts)
    }

    /// The conjugate transpose. Collective.
    pub fn adjoint(&self) -> Result<Self> {
        let mut transpose = self.transpose()?;
        if T::KIND.complex {
            let values = std::sync::Arc::get_mut(&mut transpose.values).expect("just made");
            values.local.iter_mut().chain(&mut values.halo).for_each(|value| *value = value.conj());
        }
        Ok(transpose)
    }

    /// The transpose of the local block, with these `(row, column, value)` entries added.
    fn transpose_with(&self, arrived: &[(usize, u32, T)]) -> Result<Csr<T>> {
        let local = &self.structure.local;
        // Shifted by one, so that filling a row moves its start to the next row's.
        let mut offsets = memory::zeros::<usize>(local.width() + 2)?;
        local.columns().iter().for_each(|&column| offsets[column as usize + 2] += 1);
        arrived.iter().for_each(|&(row, ..)| offsets[row + 2] += 1);
        (1..offsets.len()).for_each(|row| offsets[row] += offsets[row - 1]);
        let entries = offsets.pop().expect("there are two at least");
        let (mut columns, mut values) = (memory::zeros(entries)?, memory::zeros(entries)?);
        let mut place = |row: usize, column, value| {
            let at = &mut offsets[row + 1];
            (columns[*at], values[*at]) = (column, value);
            *at += 1;
        };
        let mut entries = local.columns().iter().zip(&self.values.local);
        for (row, ends) in local.offsets().windows(2).enumerate() {
            for (&column, &value) in entries.by_ref().take(ends[1] - ends[0]) {
                place(column as usize, row as u32, value);
            }
        }
        arrived.iter().for_each(|&(row, column, value)| place(row, column, value));
        Ok(Csr { offsets, columns, values })
    }
}
