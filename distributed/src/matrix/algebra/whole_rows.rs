//! A rank's rows with their local and halo entries together, and rows fetched from other ranks.

use std::ops::Range;

use biloba_core::sparse::{Csr, Factor, Patched};
use biloba_core::{Result, Scalar, memory, parallel, sparse};
use rustc_hash::FxHashMap;

use crate::Matrix;
use crate::comm::Summary;
use crate::matrix::Values;
use crate::vector::Fetch;

/// Entries stand by ascending global column. Columns are numbered from the rank's own on to its
/// `ghosts`, and so are rows, from its own on to those fetched.
pub(crate) struct WholeRows<'a, T> {
    pub rows: Patched<'a, T>,
    pub own_columns: usize,
    /// The matrix's ghost columns, and then those that only fetched rows have.
    pub ghosts: Vec<u64>,
}

impl<T> WholeRows<'_, T> {
    pub fn width(&self) -> usize {
        self.own_columns + self.ghosts.len()
    }

    pub fn factor(&self) -> Factor<'_, T> {
        (&self.rows, self.width())
    }
}

/// A matrix with a one or nothing in each row. Rows and columns are numbered as in [`WholeRows`].
pub(crate) struct Groups {
    /// The column of each row's one, or else the width.
    pub of_row: Vec<u32>,
    pub width: usize,
    pub ghosts: Vec<u64>,
}

/// Numbers columns as [`WholeRows`] does.
#[derive(Debug)]
pub(crate) struct Numbering {
    columns: crate::Partition,
    known: FxHashMap<u64, u32>,
    pub ghosts: Vec<u64>,
}

impl Numbering {
    pub fn new(columns: &crate::Partition, ghosts: &[u64]) -> Self {
        let known = ghosts.iter().copied().zip(columns.local_len() as u32..).collect();
        Self { columns: columns.clone(), known, ghosts: ghosts.to_vec() }
    }

    #[inline(always)]
    pub fn number(&mut self, global: u64) -> u32 {
        self.columns.to_local(global).map_or_else(|| self.ghost(global), |local| local as u32)
    }

    /// That of a column that has been numbered, or that is this rank's.
    #[inline(always)]
    pub fn known(&self, global: u64) -> u32 {
        self.columns.to_local(global).map_or_else(|| self.known[&global], |local| local as u32)
    }

    /// How many numbers there are so far.
    pub fn len(&self) -> usize {
        self.columns.local_len() + self.ghosts.len()
    }

    /// The reverse of [`number`](Self::number).
    pub fn global(&self, number: usize) -> u64 {
        match number.checked_sub(self.columns.local_len()) {
            Some(ghost) => self.ghosts[ghost],
            None => self.columns.to_global(number),
        }
    }

    /// An error if one of those numbered, each of which is a `what`, does not exist.
    pub fn check(&self, what: &str) -> Result<()> {
        let invalid = self.ghosts.iter().find(|&&ghost| ghost >= self.columns.global_len());
        invalid.map_or(Ok(()), |&invalid| Err(self.columns.out_of_range(what, invalid)))
    }

    #[inline(never)]
    fn ghost(&mut self, global: u64) -> u32 {
        *self.known.entry(global).or_insert_with(|| {
            self.ghosts.push(global);
            (self.columns.local_len() + self.ghosts.len() - 1) as u32
        })
    }
}

impl<T: Scalar> Matrix<T> {
    /// This rank's rows. Collective.
    pub(crate) fn own_rows(&self) -> Result<WholeRows<'_, T>> {
        self.rows_with_room(0)
    }

    fn rows_with_room(&self, extra: usize) -> Result<WholeRows<'_, T>> {
        let (structure, mut ghosts) = (&self.structure, Vec::new());
        let entries = (structure.local.columns(), &self.values.local[..]);
        let own = structure.halo_rows.iter().map(|&row| structure.local.span(row as usize).len());
        let patched = own.sum::<usize>() + self.values.halo.len();
        let rows =
            Csr::with_capacity(structure.halo_rows.len() + extra, patched).and_then(|room| {
                let mut rows = Patched::new(structure.local.offsets(), entries, extra)?;
                rows.patches = room;
                Ok(rows)
            });
        let mut rows = self.context().comm().agree_later(rows)?;
        // For each ghost, how many own columns come before it.
        let before: Vec<_> = structure
            .ghosts
            .iter()
            .map(|&ghost| structure.columns.owned_below(ghost) as u32)
            .collect();
        for (listed, &row) in structure.halo_rows.iter().enumerate() {
            self.append_row(
                row as usize,
                structure.halo.span(listed),
                (&before, &mut ghosts),
                &mut rows.patches,
            );
            rows.replace(row as usize);
        }
        Ok(WholeRows {
            rows,
            own_columns: structure.local.width(),
            ghosts: structure.ghosts.clone(),
        })
    }

    /// Merges a row's entries in the `halo` block into its others. `ghosts` is room to sort those.
    fn append_row(
        &self,
        row: usize,
        halo: Range<usize>,
        (before, ghosts): (&[u32], &mut Vec<(u64, usize)>),
        rows: &mut Csr<T>,
    ) {
        let Self { structure, values, .. } = self;
        let ghost = |at: usize| structure.halo.columns()[at];
        ghosts.clear();
        ghosts.extend(halo.map(|at| (structure.ghosts[ghost(at) as usize], at)));
        ghosts.sort_unstable();
        let (mut own, columns) = (structure.local.span(row), structure.local.columns());
        let mut append_own = |bound: u32, rows: &mut Csr<T>| {
            let is_before = |&column: &u32| column < bound;
            if !columns[own.clone()].first().is_some_and(is_before) {
                return;
            }
            let end = own.start + columns[own.clone()].partition_point(is_before);
            rows.columns.extend_from_slice(&columns[own.start..end]);
            rows.values.extend_from_slice(&values.local[own.start..end]);
            own.start = end;
        };
        for &(_, at) in &*ghosts {
            append_own(before[ghost(at) as usize], rows);
            rows.push(structure.local.width() as u32 + ghost(at), values.halo[at]);
        }
        append_own(u32::MAX, rows);
    }

    /// This rank's rows, and then the `wanted` ones of other ranks. Collective.
    pub(crate) fn whole_rows(&self, wanted: &[u64]) -> Result<WholeRows<'_, T>> {
        let (structure, context) = (&self.structure, self.context());
        let WholeRows { mut rows, own_columns, .. } = self.rows_with_room(wanted.len())?;
        let owner = |row| structure.rows.owner(row).expect("a column of a factor before it");
        let mut requests = vec![Vec::new(); context.comm().size()];
        wanted.iter().for_each(|&row| requests[owner(row)].push(row));
        // A row travels as its length, its columns and its values, all in words.
        let words = |len: usize| (len * size_of::<T>()).div_ceil(size_of::<u64>());
        let answer = |asked: Vec<u64>| {
            let mut packed = Vec::new();
            for row in asked.into_iter().filter_map(|row| structure.rows.to_local(row)) {
                let (slots, values) = rows.row(row);
                packed.push(slots.len() as u64);
                packed.extend(slots.iter().map(|&slot| structure.column(slot as usize)));
                let start = packed.len();
                packed.resize(start + words(values.len()), 0);
                memory::cast_mut(&mut packed[start..])[..values.len()].copy_from_slice(values);
            }
            packed
        };
        let asked = context.comm().exchange_sparse(requests)?;
        let answers = context.comm().exchange_sparse(asked.into_iter().map(answer).collect())?;
        let mut answers: Vec<_> = answers.iter().map(Vec::as_slice).collect();
        let mut numbering = Numbering::new(&structure.columns, &structure.ghosts);
        for (&global, row) in wanted.iter().zip(structure.local.height()..) {
            let rest = &mut answers[owner(global)];
            let mut take = |words: usize| rest.split_off(..words).expect("every row is answered");
            let len = take(1)[0] as usize;
            rows.patches.columns.extend(take(len).iter().map(|&column| numbering.number(column)));
            rows.patches.values.extend_from_slice(&memory::cast(take(words(len)))[..len]);
            rows.replace(row);
        }
        Ok(WholeRows { rows, own_columns, ghosts: numbering.ghosts })
    }

    /// This rank's rows and the `wanted` ones, where each has a one or nothing. Collective.
    pub(crate) fn groups(&self, wanted: &[u64]) -> Result<Groups> {
        const NONE: u32 = u32::MAX;
        let structure = &*self.structure;
        let (local, halo) = (&structure.local, &structure.halo);
        let own = |row| local.row(row).first().map_or(NONE, |&one| one);
        let of_row = self.context().cpu().tabulate([local.height(), wanted.len()], own);
        let mut of_row = self.context().comm().agree_later(of_row)?;
        for (&row, &ghost) in structure.halo_rows.iter().zip(halo.columns()) {
            of_row[row as usize] = local.width() as u32 + ghost;
        }
        let global = |row: usize| match of_row[row] {
            NONE => u64::MAX,
            slot => structure.column(slot as usize),
        };
        let fetched = Fetch::new(&structure.rows, wanted, "row")?.get(global)?;
        let mut numbering = Numbering::new(&structure.columns, &structure.ghosts);
        let slot = |column| if column == u64::MAX { NONE } else { numbering.number(column) };
        of_row.extend(fetched.into_iter().map(slot));
        let width = local.width() + numbering.ghosts.len();
        let mark = |_, slots: &mut [u32]| {
            slots.iter_mut().for_each(|slot| *slot = (*slot).min(width as u32))
        };
        self.context().cpu().fill(&mut of_row, 1, mark);
        Ok(Groups { of_row, width, ghosts: numbering.ghosts })
    }

    /// The greatest modulus. Collective.
    pub(crate) fn largest_entry(&self) -> Result<f64> {
        let (Values { local, halo, .. }, largest) = (&*self.values, |values: &[T]| {
            values.iter().fold(0.0, |most, value| value.modulus().max(most))
        });
        let parts = self
            .context()
            .install(|| parallel::map(sparse::strips(local.len()), |part| largest(&local[part])));
        let own = parts.into_iter().fold(largest(halo), f64::max);
        Ok(self.context().comm().summarize(Summary { sum: 0, maxima: [own; 4] })?.maxima[0])
    }

    pub(crate) fn most_entries_on_a_rank(&self) -> usize {
        self.structure.most_entries
    }
}
