//! Building a matrix from entries that any rank may give.

use biloba_core::{Error, Result, Scalar, error, memory};

use crate::{Matrix, Partition, Rows};

/// One value and its place, in global numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry<T> {
    pub(crate) row: u64,
    pub(crate) column: u64,
    pub(crate) value: T,
}

/// A matrix under construction. Any rank may add to any row, in any order.
///
/// Values added at one place are summed wide and rounded once. Adding never fails and never
/// communicates: [`finish`](Self::finish) reports a bad index, on every rank.
#[derive(Debug)]
#[must_use = "nothing is built until `finish`"]
pub struct Assembly<T: Scalar> {
    rows: Partition,
    columns: Partition,
    /// Batches of entries in this rank's rows.
    own: Vec<Vec<Entry<T>>>,
    /// Entries of any row.
    unsorted: Vec<Entry<T>>,
    mistake: Option<Error>,
}

impl<T: Scalar> Assembly<T> {
    /// A square matrix, whose columns are divided like its rows.
    pub fn new(partition: &Partition) -> Self {
        Self::rectangular(partition, partition)
    }

    /// A matrix that multiplies vectors divided by `columns`, and gives ones divided by `rows`.
    pub fn rectangular(rows: &Partition, columns: &Partition) -> Self {
        let (rows, columns) = (rows.clone(), columns.clone());
        Self { rows, columns, own: Vec::new(), unsorted: Vec::new(), mistake: None }
    }

    /// Adds `value` at a global row and column.
    #[inline]
    pub fn add(&mut self, row: u64, column: u64, value: T) {
        self.unsorted.push(Entry { row, column, value });
    }

    /// Adds a dense block, such as an element's matrix, whose values go row by row.
    pub fn add_block(&mut self, rows: &[u64], columns: &[u64], values: &[T]) {
        let (height, width, given) = (rows.len(), columns.len(), values.len());
        if given != height * width {
            self.mistake.get_or_insert(error!(
                InvalidInput,
                "a {height} x {width} block was given {given} values"
            ));
            return;
        }
        let places = rows.iter().flat_map(|&row| columns.iter().map(move |&column| (row, column)));
        self.extend(places.zip(values).map(|((row, column), &value)| (row, column, value)));
    }

    /// Adds a batch of any rank's entries, without copying those of this rank.
    pub(crate) fn append(&mut self, mut batch: Vec<Entry<T>>) {
        self.unsorted.extend(batch.extract_if(.., |entry| self.rows.to_local(entry.row).is_none()));
        self.own.push(batch);
    }

    /// Sends the entries of other ranks' rows on now. Collective.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.own.extend(route(&self.rows, std::mem::take(&mut self.unsorted))?);
        Ok(())
    }

    /// Sends each entry to its owner, and builds the matrix. Collective.
    pub fn finish(mut self) -> Result<Matrix<T>> {
        let comm = self.rows.context().comm().clone();
        comm.agree(self.mistake.take().map_or(Ok(()), Err))?;
        self.flush()?;
        let rows = comm.agree(compress(&self.rows, self.own))?;
        Matrix::from_rows(&self.rows, &self.columns, rows)
    }
}

impl<T: Scalar> Extend<(u64, u64, T)> for Assembly<T> {
    /// Adds `(row, column, value)` triplets.
    fn extend<I: IntoIterator<Item = (u64, u64, T)>>(&mut self, triplets: I) {
        self.unsorted.extend(triplets.into_iter().map(|(row, column, value)| Entry {
            row,
            column,
            value,
        }));
    }
}

/// Sends entries to the owners of their rows, and returns those from each rank. Collective.
pub(crate) fn route<T: Scalar>(
    partition: &Partition,
    mut entries: Vec<Entry<T>>,
) -> Result<Vec<Vec<Entry<T>>>> {
    let (context, comm) = (partition.context(), partition.context().comm());
    let mut places = vec![Vec::<u64>::new(); comm.size()];
    let mut values = vec![Vec::<T>::new(); comm.size()];
    let mut foreign = entries.extract_if(.., |entry| partition.to_local(entry.row).is_none());
    let sorted = foreign.try_for_each(|Entry { row, column, value }| {
        let owner = partition.owner(row).ok_or_else(|| partition.out_of_range("row", row))?;
        places[owner].extend([row, column]);
        values[owner].push(value);
        Ok(())
    });
    drop(foreign);
    comm.agree(sorted)?;
    let join = |(places, values): (Vec<u64>, Vec<T>)| {
        let entry = |(&[row, column], value): (&[u64; 2], T)| Entry { row, column, value };
        places.as_chunks().0.iter().zip(values).map(entry).collect()
    };
    let mut incoming: Vec<_> =
        context.route(places)?.into_iter().zip(context.route(values)?).map(join).collect();
    incoming[comm.rank()] = entries;
    Ok(incoming)
}

/// Sorts this rank's entries by row, keeping their order within each.
fn compress<T: Scalar>(partition: &Partition, batches: Vec<Vec<Entry<T>>>) -> Result<Rows<T>> {
    let local = |entry: &Entry<T>| partition.to_local(entry.row).expect("routed to its owner");
    let mut offsets = memory::zeros::<usize>(partition.local_len() + 1)?;
    batches.iter().flatten().for_each(|entry| offsets[local(entry) + 1] += 1);
    // Until the entries are placed, `offsets[i + 1]` is the next free place in row `i`.
    let mut total = 0;
    for offset in &mut offsets {
        total += std::mem::replace(offset, total);
    }
    let (mut columns, mut values) = (memory::zeros(total)?, memory::zeros(total)?);
    for entry in batches.into_iter().flatten() {
        let next = &mut offsets[local(&entry) + 1];
        (columns[*next], values[*next]) = (entry.column, entry.value);
        *next += 1;
    }
    Ok(Rows::new(offsets, columns, values))
}
