//! A rank's rows with their local and halo entries together, and rows fetched from other ranks.

use std::collections::HashMap;

use biloba_core::memory::{cast, cast_mut};
use biloba_core::sparse::Patched;
use biloba_core::{Result, Scalar};
use bytemuck::Pod;

use crate::Matrix;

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
}

/// Numbers columns as [`WholeRows`] does.
pub(crate) struct Numbering<'a> {
    columns: &'a crate::Partition,
    known: HashMap<u64, u32>,
    pub ghosts: Vec<u64>,
}

impl<'a> Numbering<'a> {
    pub fn new(columns: &'a crate::Partition, ghosts: &[u64]) -> Self {
        let known = ghosts.iter().copied().zip(columns.local_len() as u32..).collect();
        Self { columns, known, ghosts: ghosts.to_vec() }
    }

    #[inline]
    pub fn number(&mut self, global: u64) -> u32 {
        self.columns.to_local(global).map(|local| local as u32).unwrap_or_else(|| {
            *self.known.entry(global).or_insert_with(|| {
                self.ghosts.push(global);
                (self.columns.local_len() + self.ghosts.len() - 1) as u32
            })
        })
    }
}

impl<T: Scalar> Matrix<T> {
    /// This rank's rows, and then the `wanted` ones of other ranks. Collective.
    pub(crate) fn whole_rows(&self, wanted: &[u64]) -> Result<WholeRows<'_, T>> {
        let (structure, context) = (&self.structure, self.context());
        let entries = (structure.local.columns(), &self.values.local[..]);
        let rows = Patched::new(structure.local.offsets(), entries, wanted.len());
        let mut rows = context.comm().agree(rows)?;
        let mut numbering = Numbering::new(&structure.columns, &structure.ghosts);
        let mut patch = |row, entries: &mut dyn Iterator<Item = (u64, T)>| {
            entries.for_each(|(column, value)| rows.patches.push(numbering.number(column), value));
            rows.replace(row);
        };
        for &row in &structure.halo_rows {
            patch(row as usize, &mut self.row(row as usize));
        }

        let owner = |row| structure.rows.owner(row).expect("a column of a factor before it");
        let mut requests = vec![Vec::new(); context.comm().size()];
        wanted.iter().for_each(|&row| requests[owner(row)].push(row));
        // Each row's length goes before its columns.
        let answer = |asked: Vec<u64>| {
            let (mut columns, mut values) = (Vec::new(), Vec::new());
            for row in asked.into_iter().filter_map(|row| structure.rows.to_local(row)) {
                columns.push(
                    (structure.local.span(row).len() + structure.halo_span(row).len()) as u64,
                );
                for (column, value) in self.row(row) {
                    columns.push(column);
                    values.push(value);
                }
            }
            (columns, values)
        };
        let (columns, values) = context.route(requests)?.into_iter().map(answer).unzip();
        let answers = context.route::<u64>(columns)?.into_iter().zip(context.route::<T>(values)?);
        let mut answers: Vec<_> = answers.map(|(c, v)| (c.into_iter(), v.into_iter())).collect();
        for (&global, row) in wanted.iter().zip(structure.local.height()..) {
            let (columns, values) = &mut answers[owner(global)];
            let len = columns.next().expect("every row is answered") as usize;
            patch(row, &mut columns.take(len).zip(values));
        }
        Ok(WholeRows { rows, own_columns: structure.local.width(), ghosts: numbering.ghosts })
    }

    /// What their owners' `value` gives for the local numbers of the ghost columns. Collective.
    pub(crate) fn at_ghosts<V: Pod>(&self, value: impl Fn(usize) -> V) -> Result<Vec<V>> {
        let structure = &self.structure;
        let send: Vec<_> = structure.exports.iter().map(|&column| value(column as usize)).collect();
        let (comm, mut recv) = (self.context().comm(), vec![V::zeroed(); structure.ghosts.len()]);
        structure.neighbors.clone().exchange(
            comm,
            size_of::<V>(),
            cast(&send),
            cast_mut(&mut recv),
            || (),
        )?;
        Ok(recv)
    }

    /// Collective.
    pub(crate) fn most_entries_on_a_rank(&self) -> Result<usize> {
        let mut most = [self.values.local.len() + self.values.halo.len()];
        self.context().comm().all_reduce_in_place(&mut most, crate::comm::ReduceOp::Max)?;
        Ok(most[0])
    }
}
