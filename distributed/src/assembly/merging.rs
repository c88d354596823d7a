//! Sums entries as they are added, so that memory scales with the matrix and not with its elements.

use biloba_core::sparse::{Accumulator, Csr};
use biloba_core::{Result, Scalar, WideScalar, ensure, memory, parallel};

use super::{Entry, route};
use crate::Partition;
use crate::comm::ReduceOp;
use crate::matrix::Numbering;

/// The number of rows merged together. A well-ordered mesh touches few bands between two merges.
const BAND: usize = 512;

/// Entries are buffered until there are this many, or 1 / `WAITING_SHARE` of those already merged.
const LEAST_WAITING: usize = 1 << 15;
const WAITING_SHARE: usize = 8;

/// Merging uses few threads, since each needs an accumulator as wide as the matrix.
const MOST_THREADS: usize = 4;

/// Rows and columns use local numbers: the owned ones first, then ghosts as they are encountered.
#[derive(Debug)]
pub(super) struct MergedRows<T: Scalar> {
    partition: Partition,
    rows: Numbering,
    columns: Numbering,
    bands: Vec<Band<T::Wide>>,
    /// How many more entries may be buffered before the next merge.
    allowance: usize,
    /// Whether every value added so far is finite.
    is_finite: bool,
}

#[derive(Debug)]
struct Band<W> {
    /// The summed entries of the band's `BAND` rows. `None` before its first merge.
    merged: Option<Csr<W>>,
    /// Buffered entries, as row within the band, column and value.
    waiting: Vec<(u32, u32, W)>,
}

impl<T: Scalar> MergedRows<T> {
    pub fn new(rows: &Partition, columns: &Partition) -> Self {
        Self {
            partition: rows.clone(),
            rows: Numbering::new(rows, &[]),
            columns: Numbering::new(columns, &[]),
            bands: Vec::new(),
            allowance: LEAST_WAITING,
            is_finite: true,
        }
    }

    #[inline]
    pub fn add(
        &mut self,
        row: u64,
        columns: &[u64],
        values: impl Iterator<Item = T::Wide>,
    ) -> Result<()> {
        let row = self.rows.number(row) as usize;
        if self.bands.len() <= row / BAND {
            self.bands.resize_with(row / BAND + 1, || Band { merged: None, waiting: Vec::new() });
        }
        let waiting = &mut self.bands[row / BAND].waiting;
        memory::reserve(waiting, columns.len())?;
        for (&column, value) in columns.iter().zip(values) {
            self.is_finite &= value.is_finite();
            waiting.push(((row % BAND) as u32, self.columns.number(column), value));
        }
        self.allowance = self.allowance.saturating_sub(columns.len());
        if self.allowance == 0 { self.merge() } else { Ok(()) }
    }

    #[inline(never)]
    fn merge(&mut self) -> Result<()> {
        let (context, width) = (self.partition.context(), self.columns.len());
        let mut bands: Vec<_> =
            self.bands.iter_mut().filter(|band| !band.waiting.is_empty()).collect();
        let each = bands.len().div_ceil(context.threads().min(MOST_THREADS)).max(1);
        let merge = |bands: &mut [&mut Band<T::Wide>]| {
            let mut sum = Accumulator::new(width)?;
            let (mut sorted, mut rows) = (Vec::new(), Csr::with_capacity(BAND, 0)?);
            bands.iter_mut().try_for_each(|band| band.merge(&mut sum, &mut sorted, &mut rows))
        };
        match bands.len() > each {
            true => drop(context.install(|| parallel::try_map(bands.chunks_mut(each), merge))?),
            false => merge(&mut bands)?,
        }
        let merged: usize =
            self.bands.iter().flat_map(|band| &band.merged).map(|rows| rows.columns.len()).sum();
        self.allowance = LEAST_WAITING.max(merged / WAITING_SHARE).max(width / 2);
        Ok(())
    }

    fn row(&self, row: usize) -> (&[u32], &[T::Wide]) {
        let merged = self.bands.get(row / BAND).and_then(|band| band.merged.as_ref());
        merged.map_or((&[], &[]), |rows| rows.row(row % BAND))
    }

    /// This rank's rows, including other ranks' contributions, and the numbering of their columns.
    /// Collective.
    pub fn finish(mut self) -> Result<(Csr<T>, Numbering)> {
        let partition = self.partition.clone();
        let comm = partition.context().comm();
        let foreign = comm.agree(self.foreign_entries())?;
        let mut is_finite = [self.is_finite];
        comm.all_reduce_in_place(&mut is_finite, ReduceOp::Min)?;
        let mut arrived = route(&partition, foreign)?.into_iter().flatten();
        let added =
            arrived.try_for_each(|it| self.add(it.row, &[it.column], [it.value].into_iter()));
        let own = added.and_then(|()| self.merge()).and_then(|()| self.own_rows(is_finite[0]));
        Ok((comm.agree(own)?, self.columns))
    }

    fn foreign_entries(&mut self) -> Result<Vec<Entry<T::Wide>>> {
        self.rows.check("row").and(self.columns.check("column"))?;
        self.merge()?;
        let mut entries = Vec::new();
        for (&row, number) in self.rows.ghosts.iter().zip(self.partition.local_len()..) {
            let (columns, values) = self.row(number);
            memory::reserve(&mut entries, columns.len())?;
            let columns = columns.iter().map(|&column| self.columns.global(column as usize));
            entries.extend(columns.zip(values).map(|(column, &value)| Entry {
                row,
                column,
                value,
            }));
        }
        Ok(entries)
    }

    /// Rounds the sums, which must be finite if all terms were.
    fn own_rows(&mut self, must_be_finite: bool) -> Result<Csr<T>> {
        let height = self.partition.local_len();
        let entries = (0..height).map(|row| self.row(row).0.len()).sum();
        let mut own = Csr::with_capacity(height, entries)?;
        for row in 0..height {
            let (columns, sums) = self.row(row);
            for (&column, &sum) in columns.iter().zip(sums) {
                let value = T::narrow(sum);
                ensure!(
                    value.is_finite() || !(must_be_finite || sum.is_finite()),
                    Overflow,
                    "row {}, column {}: the sum of the values added there overflows {}",
                    self.rows.global(row),
                    self.columns.global(column as usize),
                    T::KIND
                );
                own.push(column, value);
            }
            own.end_row();
            if let Some(band) = self.bands.get_mut(row / BAND).filter(|_| row % BAND == BAND - 1) {
                band.merged = None;
            }
        }
        Ok(own)
    }
}

impl<W: WideScalar> Band<W> {
    /// Merges the buffered entries, in the order in which they were added. The arguments are
    /// scratch.
    fn merge(
        &mut self,
        sum: &mut Accumulator<W>,
        sorted: &mut Vec<(u32, W)>,
        rows: &mut Csr<W>,
    ) -> Result<()> {
        let (waiting, mut ends) = (std::mem::take(&mut self.waiting), [0; BAND]);
        waiting.iter().for_each(|&(row, ..)| ends[row as usize] += 1);
        // A counting sort: `ends` starts at each row's first slot, and advances as entries are
        // placed.
        ends.iter_mut().fold(0, |start, end| start + std::mem::replace(end, start));
        sorted.clear();
        memory::reserve(sorted, waiting.len())?;
        sorted.resize(waiting.len(), (0, W::zero()));
        for (row, column, value) in waiting {
            sorted[ends[row as usize]] = (column, value);
            ends[row as usize] += 1;
        }

        rows.clear();
        let mut start = 0;
        for (row, end) in ends.into_iter().enumerate() {
            let (columns, values) =
                self.merged.as_ref().map_or((&[][..], &[][..]), |old| old.row(row));
            rows.reserve(columns.len() + end - start)?;
            if start == end {
                rows.columns.extend_from_slice(columns);
                rows.values.extend_from_slice(values);
                rows.end_row();
            } else {
                sum.add_entries(columns.iter().copied().zip(values.iter().copied()));
                sum.add_entries(sorted[std::mem::replace(&mut start, end)..end].iter().copied());
                sum.drain_into(rows);
            }
        }
        self.merged = None;
        memory::expect_room(size_of_val(&rows.columns[..]) + size_of_val(&rows.values[..]))?;
        self.merged = Some(rows.clone());
        Ok(())
    }
}
