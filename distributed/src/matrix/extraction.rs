//! Rows of any rank, and matrices made of another's entries.

use std::sync::Arc;

use biloba_core::{Result, Scalar, ensure};

use super::Matrix;
use super::structure::Structure;
use crate::vector::Fetch;
use crate::{Partition, Rows};

/// The number of a column that is left out.
const DROPPED: u64 = u64::MAX;

/// Peak bytes per source entry while an extraction is set up.
const BYTES_PER_ENTRY: usize = 80;

impl<T: Scalar> Matrix<T> {
    /// Copies of the global `rows`, of any rank, in the order given and each by ascending column.
    /// Each rank gives its own list. Collective.
    pub fn fetch_rows(&self, rows: &[u64]) -> Result<Rows<T>> {
        let plan = Fetch::new(self.row_partition(), rows, "row")?;
        let (offsets, columns) =
            plan.get_lists(|row, list| list.extend(self.row(row).map(|entry| entry.0)))?;
        let (_, values) =
            plan.get_lists(|row, list| list.extend(self.row(row).map(|entry| entry.1)))?;
        Ok(Rows::new(offsets, columns, values))
    }

    /// The entries in the global `rows` and `columns`. Each rank lists those that it will own, and
    /// they are numbered as listed, in rank order. No column may be listed twice. Collective.
    pub fn submatrix(&self, rows: &[u64], columns: &[u64]) -> Result<Self> {
        let partition = |list: &[u64]| Partition::from_local_len(self.context(), list.len());
        let (new_rows, new_columns) = (partition(rows)?, partition(columns)?);
        Extraction::submatrix(self, (rows, &new_rows), (columns, &new_columns))?.take(self)
    }
}

/// The pattern of a matrix made of another's entries, and where each of its values comes from.
pub(crate) struct Extraction {
    structure: Arc<Structure>,
    values: Fetch,
}

impl Extraction {
    /// See [`Matrix::submatrix`]. Each list comes with the partition of its new numbers. Collective.
    pub fn submatrix<T: Scalar>(
        a: &Matrix<T>,
        rows: (&[u64], &Partition),
        columns: (&[u64], &Partition),
    ) -> Result<Self> {
        let source = &*a.structure;
        let numbers = source.renumber(columns.0, columns.1)?;
        Self::new(source, rows, columns.1, |slot| numbers[slot], Some)
    }

    /// The ascending global `rows` and the same columns, as a matrix of this rank `alone`. Collective.
    pub fn subdomain<T: Scalar>(a: &Matrix<T>, rows: &[u64], alone: &Partition) -> Result<Self> {
        let number = |column| rows.binary_search(&column).ok().map(|at| at as u64);
        Self::new(&a.structure, (rows, alone), alone, |slot| a.structure.column(slot), number)
    }

    /// A slot becomes `label(slot)` on the rank that has the row, and then the column
    /// `number(label)` on the rank that wants it.
    fn new(
        source: &Structure,
        (wanted, rows): (&[u64], &Partition),
        columns: &Partition,
        label: impl Fn(usize) -> u64,
        number: impl Fn(u64) -> Option<u64>,
    ) -> Result<Self> {
        let context = source.rows.context();
        context.expect_room(BYTES_PER_ENTRY * source.len())?;
        let entries = Partition::from_local_len(context, source.len())?;
        let first = entries.owned().next().unwrap_or(0);
        let (offsets, lists) =
            Fetch::new(&source.rows, wanted, "row")?.get_lists(|row, list| {
                let labelled = source.row(row).map(|(slot, at)| [label(slot), first + at as u64]);
                list.extend(labelled.filter(|&[label, _]| label != DROPPED));
            })?;
        // Build a matrix whose values are the source entries' numbers, to learn where each one
        // lands.
        let mut numbered = Rows::default();
        for span in offsets.windows(2) {
            let entries = lists[span[0]..span[1]].iter();
            numbered
                .push(entries.filter_map(|&[label, entry]| Some((number(label)?, entry as f64))));
        }
        drop(lists);
        let Matrix { structure, values, .. } =
            context.comm().agree(Matrix::from_rows(rows, columns, numbered))?;
        let origins: Vec<_> =
            values.local.iter().chain(&values.halo).map(|&entry| entry as u64).collect();
        drop(values);
        Ok(Self { structure, values: Fetch::new(&entries, &origins, "entry")? })
    }

    /// With the values of `a`, which has the pattern that this was made from. Collective.
    pub fn take<T: Scalar>(&self, a: &Matrix<T>) -> Result<Matrix<T>> {
        a.context().expect_room(3 * size_of::<T>() * self.values.len())?;
        Ok(Matrix::from_stored(&self.structure, self.values.get(|at| a.value(at))?))
    }
}

impl Structure {
    /// For each slot, its number in `new` if some rank lists it, and otherwise `DROPPED`. Collective.
    pub(super) fn renumber(&self, listed: &[u64], new: &Partition) -> Result<Vec<u64>> {
        let plan = Fetch::new(&self.columns, listed, "column")?;
        let mut numbers = vec![DROPPED; self.columns.local_len()];
        let mut arrived = plan.exports().iter().zip(plan.put(new.owned())?);
        let distinct = arrived.try_for_each(|(&slot, number)| {
            let fresh = std::mem::replace(&mut numbers[slot as usize], number) == DROPPED;
            ensure!(fresh, InvalidInput, "column {} is listed twice", self.column(slot as usize));
            Ok(())
        });
        self.rows.context().comm().agree(distinct)?;
        self.with_ghosts(numbers)
    }
}
