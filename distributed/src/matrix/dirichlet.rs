//! Rows whose unknowns have given values.

use biloba_core::{Result, Scalar};

use super::{Matrix, Structure};
use crate::vector::Fetch;
use crate::{Vector, narrow};

impl<T: Scalar> Matrix<T> {
    /// Zeroes `rows`, and puts `diagonal` on their diagonal. Any rank may name any row, also one
    /// that others name. The zeros stay stored, so the pattern is shared unless one of those
    /// diagonal entries is new. Collective.
    pub fn dirichlet_rows(&self, rows: &[u64], diagonal: T) -> Result<Self> {
        self.fix(&self.marks(rows)?, diagonal, false)
    }

    /// As [`dirichlet_rows`](Self::dirichlet_rows), and zeroes their columns too, which keeps
    /// symmetry. It corrects `b` so that the solution equals `x` in those rows; the rest of `x` is
    /// not read. After an error `b` is unchanged. Collective.
    pub fn dirichlet_symmetric(
        &self,
        rows: &[u64],
        diagonal: T,
        x: &Vector<T>,
        b: &mut Vector<T>,
    ) -> Result<Self> {
        let (structure, partition, context) =
            (&self.structure, self.row_partition(), self.context());
        let fixed = self.marks(rows)?;
        partition.expect(x.partition(), "x")?;
        partition.expect(b.partition(), "the right-hand side")?;
        b.block.expect_columns(&x.block)?;
        let matrix = self.fix(&fixed, diagonal, true)?;

        let (height, given) = (partition.local_len(), x.on_host()?);
        let mut corrected = b.on_host()?.into_owned();
        for column in 0..x.columns() {
            let span = column * height..(column + 1) * height;
            let x = structure.with_ghosts(given[span.clone()].to_vec())?;
            let correct = |(row, b): (usize, &mut T)| {
                let known = structure.row(row).filter(|&(slot, _)| fixed[slot] != 0);
                let known = known.map(|(slot, at)| self.value(at).widen() * x[slot].widen());
                let value = match fixed[row] {
                    0 => b.widen() - context.total(known),
                    _ => diagonal.widen() * x[row].widen(),
                };
                let place = || format!("row {} of the right-hand side", partition.to_global(row));
                narrow::round(value, place).map(|value| *b = value)
            };
            context.comm().agree(corrected[span].iter_mut().enumerate().try_for_each(correct))?;
        }
        context.agree_on_kernel(b.set_local(&corrected))?;
        Ok(matrix)
    }

    fn marks(&self, rows: &[u64]) -> Result<Vec<u8>> {
        self.expect_square("a Dirichlet condition")?;
        self.structure.marks(rows)
    }

    fn fix(&self, fixed: &[u8], diagonal: T, columns_too: bool) -> Result<Self> {
        let zeroed = self.try_map(|row, slot, at| {
            let gone = fixed[row] != 0 || (columns_too && fixed[slot] != 0);
            Ok(if gone { T::zero() } else { self.value(at) })
        })?;
        let rows = self.row_partition();
        zeroed.plus(|row| (fixed[row] != 0).then(|| (rows.to_global(row), diagonal.widen())))
    }
}

impl Structure {
    /// For each slot of a square matrix, 1 if some rank names it and otherwise 0. Collective.
    pub(crate) fn marks(&self, rows: &[u64]) -> Result<Vec<u8>> {
        let mut marks = vec![0; self.rows.local_len()];
        let named = Fetch::new(&self.rows, rows, "row")?;
        named.exports().iter().for_each(|&row| marks[row as usize] = 1);
        self.with_ghosts(marks)
    }
}
