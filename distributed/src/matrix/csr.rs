//! A matrix from the arrays that an application already has.

use biloba_core::{Result, Scalar, ensure, error, memory, sparse};

use super::{Matrix, Numbering};
use crate::{Partition, narrow};

/// The type of an index in [`Csr`] arrays: `i32`, `u32`, `i64`, `u64` or `usize`. Sealed.
pub trait CsrIndex: Copy + sealed::Sealed {}

mod sealed {
    pub trait Sealed: Sized {
        fn erase(indices: &[Self]) -> Indices<'_>;
    }

    #[derive(Clone, Copy, Debug)]
    pub enum Indices<'a> {
        I32(&'a [i32]),
        U32(&'a [u32]),
        I64(&'a [i64]),
        U64(&'a [u64]),
        Usize(&'a [usize]),
    }
}
use sealed::Indices;

macro_rules! indices {
    ($($index:ty => $variant:ident),+) => {
        $(impl CsrIndex for $index {}

        impl sealed::Sealed for $index {
            fn erase(indices: &[Self]) -> Indices<'_> {
                Indices::$variant(indices)
            }
        })+

        impl Indices<'_> {
            fn len(self) -> usize {
                match self { $(Self::$variant(all) => all.len()),+ }
            }

            #[inline]
            fn get(self, at: usize) -> i128 {
                match self { $(Self::$variant(all) => all[at] as i128),+ }
            }

            /// Whether those in `span`, minus `base`, are the `others`.
            #[inline]
            fn equal(self, span: std::ops::Range<usize>, base: u8, others: &[u32]) -> bool {
                let plain = |index: u64| index.wrapping_sub(base.into());
                match self {
                    $(Self::$variant(all) => all[span].iter().map(|&it| plain(it as u64)).eq(others.iter().map(|&it| it.into()))),+
                }
            }

            /// Appends the indices in `span`, minus `first`, and returns whether they strictly
            /// ascend.
            #[inline]
            fn shift_into(self, span: std::ops::Range<usize>, first: u64, into: &mut Vec<u32>) -> bool {
                match self {
                    $(Self::$variant(all) => {
                        let row = &all[span];
                        into.extend(row.iter().map(|&index| (index as u64).wrapping_sub(first) as u32));
                        row.iter().zip(&row[1..]).fold(true, |all, (left, right)| all & (left < right))
                    })+
                }
            }
        }
    };
}
indices!(i32 => I32, u32 => U32, i64 => I64, u64 => U64, usize => Usize);

/// A rank's rows as compressed sparse rows, borrowed from the application.
///
/// Columns are global. A row's entries may come in any order, and repeated ones are summed.
///
/// ```
/// # use biloba_distributed::{Context, Csr, Matrix, Partition};
/// let rows = Partition::uniform(&Context::local()?, 2)?;
/// let (offsets, columns, values) = ([1, 3, 4], [1, 2, 2], [4.0, -1.0, 3.0]);
/// let a = Matrix::from_csr(&rows, &rows, Csr::new(&offsets, &columns, &values).one_based())?;
/// assert_eq!(a.row(1).collect::<Vec<_>>(), [(1, 3.0)]);
/// # Ok::<(), biloba_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Csr<'a, T: Scalar> {
    offsets: Indices<'a>,
    columns: Indices<'a>,
    values: &'a [T],
    base: u8,
}

impl<'a, T: Scalar> Csr<'a, T> {
    /// Local row `i` has the columns and values at `offsets[i]..offsets[i + 1]`. Not collective.
    pub fn new<O: CsrIndex, C: CsrIndex>(
        offsets: &'a [O],
        columns: &'a [C],
        values: &'a [T],
    ) -> Self {
        Self { offsets: O::erase(offsets), columns: C::erase(columns), values, base: 0 }
    }

    /// The same arrays, whose offsets and columns count from 1, as in Fortran. Not collective.
    #[must_use]
    pub fn one_based(self) -> Self {
        Self { base: 1, ..self }
    }

    pub(crate) fn height(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    /// The offsets and the columns, counting from 0. A matrix has been made of them, which checks them.
    pub(crate) fn indices(&self) -> (Vec<usize>, Vec<u32>) {
        let plain =
            |all: Indices<'a>| (0..all.len()).map(move |at| all.get(at) - i128::from(self.base));
        (
            plain(self.offsets).map(|it| it as usize).collect(),
            plain(self.columns).map(|it| it as u32).collect(),
        )
    }

    fn check(&self, height: usize) -> Result<()> {
        let (given, entries, values) = (self.offsets.len(), self.columns.len(), self.values.len());
        ensure!(
            given == height + 1,
            InvalidInput,
            "a rank that owns {height} rows gave {given} row offsets, not {}",
            height + 1
        );
        ensure!(entries == values, InvalidInput, "there are {entries} columns but {values} values");
        let (first, last, base) = (self.offsets.get(0), self.offsets.get(height), self.base);
        ensure!(
            first == base.into(),
            InvalidInput,
            "row offsets must start at {base}, not {first}"
        );
        let ascend = (0..height).all(|row| self.offsets.get(row) <= self.offsets.get(row + 1));
        ensure!(ascend, InvalidInput, "row offsets must not decrease");
        let spanned = last - first;
        ensure!(
            spanned == entries as i128,
            InvalidInput,
            "row offsets span {spanned} entries, but there are {entries}"
        );
        Ok(())
    }

    /// A copy of the values, if each row has the columns that `expected` gives.
    fn values_on<'p>(
        self,
        height: usize,
        mut expected: impl FnMut(usize) -> &'p [u32],
    ) -> Result<Vec<T>> {
        self.check(height)?;
        let place = |row| (self.offsets.get(row) - i128::from(self.base)) as usize;
        let is_same = (0..height)
            .all(|row| self.columns.equal(place(row)..place(row + 1), self.base, expected(row)));
        ensure!(is_same, InvalidInput, "the arrays have other entries than the matrix");
        memory::collect(self.values.iter().copied())
    }

    /// The rows as [`Matrix::from_slots`] takes them, and their ghost columns.
    fn to_slots(self, rows: &Partition, columns: &Partition) -> Result<(sparse::Csr<T>, Vec<u64>)> {
        self.check(rows.local_len())?;
        let (base, width) = (i128::from(self.base), columns.global_len());
        let mut slots = sparse::Csr::with_capacity(rows.local_len(), self.values.len())?;
        let (mut numbering, mut unsorted) = (Numbering::new(columns, &[]), Vec::new());
        let column = |at| u64::try_from(self.columns.get(at) - base).ok().filter(|&it| it < width);
        let own =
            |at| column(at).and_then(|global| Some((global, columns.to_local(global)? as u64)));
        for row in 0..rows.local_len() {
            let [start, end] = [row, row + 1].map(|row| (self.offsets.get(row) - base) as usize);
            // Fast path: most rows are sorted, and lie within one run of this rank's columns.
            let done = slots.columns.len();
            if start < end
                && let Some(((first, first_slot), (last, last_slot))) = own(start).zip(own(end - 1))
                && first - first_slot == last - last_slot
                && self.columns.shift_into(
                    start..end,
                    first - first_slot + base as u64,
                    &mut slots.columns,
                )
            {
                slots.values.extend_from_slice(&self.values[start..end]);
                slots.end_row();
                continue;
            }
            slots.columns.truncate(done);
            unsorted.clear();
            memory::reserve(&mut unsorted, end - start)?;
            for at in start..end {
                let global = column(at).ok_or_else(|| {
                    let (row, column) = (rows.to_global(row) + base as u64, self.columns.get(at));
                    error!(InvalidInput, "column {column} of row {row} is out of range: there are {width}, counting from {base}")
                })?;
                unsorted.push((numbering.number(global), self.values[at]));
            }
            unsorted.sort_by_key(|&(slot, _)| slot);
            for repeats in unsorted.chunk_by(|left, right| left.0 == right.0) {
                let (slot, only) = repeats[0];
                let place = || {
                    format!(
                        "row {}, column {} (counting from 0)",
                        rows.to_global(row),
                        numbering.global(slot as usize)
                    )
                };
                let terms = repeats.iter().map(|&(_, value)| value);
                slots.push(
                    slot,
                    if repeats.len() == 1 {
                        only
                    } else {
                        narrow::sum(rows.context(), terms, place)?
                    },
                );
            }
            slots.end_row();
        }
        Ok((slots, numbering.ghosts))
    }
}

impl<T: Scalar> Matrix<T> {
    /// From this rank's rows, which are read once, straight into the matrix's own storage. It
    /// multiplies vectors divided by `columns`, and gives ones divided by `rows`. Collective.
    pub fn from_csr(rows: &Partition, columns: &Partition, csr: Csr<'_, T>) -> Result<Self> {
        rows.expect_same_context(columns)?;
        let (slots, ghosts) = rows.context().comm().agree(csr.to_slots(rows, columns))?;
        Self::from_slots(rows, columns, slots, &ghosts)
    }

    /// As [`from_csr`](Self::from_csr), sharing this matrix's pattern, format and hints. It is an
    /// error if the arrays have another pattern. Collective.
    pub fn with_csr(&self, csr: Csr<'_, T>) -> Result<Self> {
        let slots = csr.to_slots(self.row_partition(), self.column_partition());
        let (slots, ghosts) = self.context().comm().agree(slots)?;
        self.with_slots(slots, &ghosts)
    }

    /// As [`with_csr`](Self::with_csr), from two blocks as PETSc and hypre keep them, with no copy on the way. The columns of
    /// `own` count among this rank's, and those of `halo` among its [ghost columns](Self::ghost_columns). Both have
    /// all its rows, each by ascending column. Collective.
    pub fn with_split_csr(&self, own: Csr<'_, T>, halo: Csr<'_, T>) -> Result<Self> {
        let (structure, height) = (self.structure(), self.row_partition().local_len());
        let mut listed = structure.halo_rows.iter().enumerate().peekable();
        let of_halo = |row: usize| {
            listed
                .next_if(|it| *it.1 as usize == row)
                .map_or(&[][..], |it| structure.halo.row(it.0))
        };
        let values = own
            .values_on(height, |row| structure.local.row(row))
            .and_then(|own| Ok((own, halo.values_on(height, of_halo)?)));
        let (own, halo) = self.context().comm().agree(values)?;
        Ok(Self { hints: self.hints.clone(), ..Self::from_parts(structure.clone(), own, halo) })
    }
}
