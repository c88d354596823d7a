//! New values on the pattern of a matrix, which need no new halo plan.

use std::sync::Arc;

use biloba_core::{Result, Scalar, ensure, error, memory};

use super::Matrix;
use super::structure::Structure;

impl<T: Scalar> Matrix<T> {
    /// This rank's values, row after row, each by ascending column. Not collective.
    pub fn local_values(&self) -> Vec<T> {
        self.structure.in_row_order().map(|at| self.value(at)).collect()
    }

    /// The same pattern with other values, in the order of [`local_values`](Self::local_values).
    /// Collective.
    pub fn with_values(&self, values: &[T]) -> Result<Self> {
        let stored = self.context().comm().agree(self.structure.arrange(values))?;
        Ok(self.with_stored(stored))
    }

    /// As [`with_values`](Self::with_values), from values on the GPU. The host gets a copy too. Collective.
    ///
    /// Needs the feature `cuda`.
    #[cfg(feature = "cuda")]
    pub fn with_gpu_values<'a>(
        &self,
        values: impl Into<crate::comm::GpuSlice<'a, T>>,
    ) -> Result<Self> {
        let (context, given) = (self.context(), values.into().span());
        let copies = || {
            let gpu =
                context.gpu().ok_or_else(|| error!(InvalidInput, "the matrix is not on a GPU"))?;
            let block = biloba_core::Block::zeros(
                context.device(),
                T::KIND,
                given.bytes() / size_of::<T>(),
                1,
            )?;
            biloba_cuda::Allocation::of(gpu.backend().queue(), &block)?.span().copy_from(given)?;
            Ok((self.structure.arrange(&block.download()?)?, block))
        };
        let (stored, block) = context.comm().agree(copies())?;
        let matrix = self.with_stored(stored);
        // Without a halo block, the given values are already in the local block's order.
        if self.structure.halo_rows.is_empty() {
            matrix.values.on_device.get_or_init(|| block);
        }
        Ok(matrix)
    }

    /// The same matrix on a `pattern` with the same partitions, with zeros in the further places. `None` if
    /// that lacks some of its entries. Collective.
    pub(crate) fn padded_to(&self, pattern: &Arc<Structure>) -> Result<Option<Self>> {
        if self.entries() > pattern.entries {
            return Ok(None);
        }
        let (comm, [local, halo]) = (self.context().comm(), pattern.sizes().map(memory::zeros));
        let (mut local, mut halo) = comm.agree(local.and_then(|local| Ok((local, halo?))))?;
        let mut put = |row: usize, (slot, value)| {
            let at = pattern.find(row, self.structure.column(slot))?;
            *(if at < local.len() { &mut local[at] } else { &mut halo[at - local.len()] }) = value;
            Some(())
        };
        let mut rows = 0..self.row_partition().local_len();
        let mut fits = [rows.all(|row| self.slots(row).all(|entry| put(row, entry).is_some()))];
        comm.all_reduce_in_place(&mut fits, crate::comm::ReduceOp::Min)?;
        let padded =
            Self { hints: self.hints.clone(), ..Self::from_parts(pattern.clone(), local, halo) };
        Ok(fits[0].then_some(padded))
    }

    /// The same pattern with `value(row, column, old value)` at each stored entry, in global
    /// numbers. Each rank sees its own rows. Collective.
    pub fn map(&self, mut value: impl FnMut(u64, u64, T) -> T) -> Result<Self> {
        let (Structure { rows, .. }, _guard) = (&*self.structure, self.context().comm().guard());
        self.try_map(|row, slot, at| {
            Ok(value(rows.to_global(row), self.structure.column(slot), self.value(at)))
        })
    }

    /// With `value(local row, slot, old value)` at each entry, and no hints. Collective.
    pub(crate) fn map_slots(&self, value: impl Fn(usize, usize, T) -> T) -> Result<Self> {
        let (Structure { local, halo, halo_rows, .. }, old) = (&*self.structure, &*self.values);
        let mut new = self.context().comm().agree(memory::with_capacity(old.local.len()))?;
        for row in 0..local.height() {
            let entries = local.row(row).iter().zip(&old.local[local.span(row)]);
            new.extend(entries.map(|(&column, &old)| value(row, column as usize, old)));
        }
        let mut beyond = Vec::with_capacity(old.halo.len());
        for (listed, &row) in halo_rows.iter().enumerate() {
            let entries = halo.row(listed).iter().zip(&old.halo[halo.span(listed)]);
            beyond
                .extend(entries.map(|(&ghost, &old)| {
                    value(row as usize, local.width() + ghost as usize, old)
                }));
        }
        Ok(Self::from_parts(self.structure.clone(), new, beyond))
    }

    /// With `value(local row, slot, position)` at each entry. Collective.
    pub(super) fn try_map(
        &self,
        mut value: impl FnMut(usize, usize, usize) -> Result<T>,
    ) -> Result<Self> {
        let stored = memory::zeros(self.structure.len()).and_then(|mut stored| {
            let Structure { local, halo, halo_rows, .. } = &*self.structure;
            let mut listed = halo_rows.iter().enumerate().peekable();
            for row in 0..local.height() {
                for (at, &column) in local.span(row).zip(local.row(row)) {
                    stored[at] = value(row, column as usize, at)?;
                }
                if let Some((listed, _)) = listed.next_if(|&(_, &listed)| listed as usize == row) {
                    for (at, &ghost) in halo.span(listed).zip(halo.row(listed)) {
                        let at = local.columns().len() + at;
                        stored[at] = value(row, local.width() + ghost as usize, at)?;
                    }
                }
            }
            Ok(stored)
        });
        Ok(self.with_stored(self.context().comm().agree(stored)?))
    }

    /// The same pattern with the `(column, value)` pairs `given` for each local row, and zeros
    /// elsewhere. Collective.
    pub(crate) fn with_rows<R: Iterator<Item = (u64, T)>>(
        &self,
        given: impl Fn(usize) -> R,
    ) -> Result<Self> {
        let rows = self.row_partition();
        let stored = memory::zeros(self.structure.len()).and_then(|mut stored| {
            for (local, row) in rows.owned().enumerate() {
                for (column, value) in given(local) {
                    let at = self.structure.find(local, column).ok_or_else(|| {
                        error!(
                            InvalidInput,
                            "row {row}, column {column} (counting from 0) is outside the pattern"
                        )
                    })?;
                    stored[at] = value;
                }
            }
            Ok(stored)
        });
        Ok(self.with_stored(self.context().comm().agree(stored)?))
    }

    /// The value at a [position](Structure::row).
    #[inline]
    pub(super) fn value(&self, at: usize) -> T {
        let local = &self.values.local;
        local.get(at).copied().unwrap_or_else(|| self.values.halo[at - local.len()])
    }

    /// The same pattern and hints, with a value for each position.
    pub(super) fn with_stored(&self, stored: Vec<T>) -> Self {
        Self { hints: self.hints.clone(), ..Self::from_stored(&self.structure, stored) }
    }

    /// With values in the order of [`local_values`](Self::local_values), and no hints. Collective.
    pub(crate) fn on_structure(structure: &Arc<Structure>, values: &[T]) -> Result<Self> {
        let stored = structure.context().comm().agree_later(structure.arrange(values))?;
        Ok(Self::from_stored(structure, stored))
    }

    pub(super) fn from_stored(structure: &Arc<Structure>, mut stored: Vec<T>) -> Self {
        let halo = stored.split_off(structure.local.columns().len());
        stored.shrink_to_fit();
        Self::from_parts(structure.clone(), stored, halo)
    }
}

impl Structure {
    /// The positions of all entries, by row and then by global column.
    fn in_row_order(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.local.height()).flat_map(|row| {
            let (mut own, mut mixed) = (self.local.span(row), Vec::new());
            if !self.halo_span(row).is_empty() {
                mixed.extend(self.row(row).map(|(slot, at)| (self.column(slot), at)));
                mixed.sort_unstable();
                own = 0..0;
            }
            own.chain(mixed.into_iter().map(|(_, at)| at))
        })
    }

    /// Puts values that go row after row at their positions.
    pub(super) fn arrange<T: Scalar>(&self, values: &[T]) -> Result<Vec<T>> {
        let (given, held) = (values.len(), self.len());
        ensure!(given == held, InvalidInput, "{given} values were given for {held} local entries");
        let mut stored = memory::zeros(held)?;
        self.in_row_order().zip(values).for_each(|(at, &value)| stored[at] = value);
        Ok(stored)
    }
}
