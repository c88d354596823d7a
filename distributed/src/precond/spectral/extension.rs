//! The correction from functions on the faces, which are extended into the interiors with the least
//! energy. C. R. Dohrmann, A. Klawonn and O. B. Widlund, "Domain decomposition for less regular
//! subdomains: overlapping Schwarz in two dimensions", SIAM J. Numer. Anal. 46(4), 2008.

use std::sync::Mutex;

use biloba_core::factor::{DirectOptions, Factor};
use biloba_core::parallel::{self, lock};
use biloba_core::sparse::Patched;
use biloba_core::{Block, C64, LinOp, Result, Sense, WideScalar, events, memory};

use super::layout::Layout;
use super::{faces, factors_of};
use crate::comm::ReduceOp;
use crate::precond::adapter::Adapter;
use crate::precond::part::Part;
use crate::precond::{Precond, Purpose};
use crate::vector::Fetch;
use crate::{Assembly, Context, Matrix, Vector, View};

/// The functions that are extended together.
const BATCH: usize = 16;

pub(super) struct Extension<W: WideScalar> {
    context: Context,
    /// See [`faces::weights`].
    weights: Vec<f64>,
    solver: Part<W>,
    state: Mutex<State<W>>,
    adapter: Adapter,
    rows: u64,
    entries: u64,
}

struct State<W: WideScalar> {
    tables: Vec<Table<W>>,
    /// Gets the coefficients of each table's functions in turn.
    fetch: Fetch,
    coefficients: Vec<W>,
    room: Vec<W>,
    /// This rank's part of a coarse vector, on the host.
    own: Vec<W>,
    b: Vector<W>,
    x: Vector<W>,
}

/// The functions that do not vanish on one part.
struct Table<W> {
    rows: Vec<u32>,
    columns: Vec<u64>,
    /// Row after row, times the rows' weights. A complex value takes two.
    values: Vec<f32>,
    /// A value for each row.
    result: Vec<W>,
}

impl<W: WideScalar> Extension<W> {
    /// `basis` has the functions on the faces. `config` is the coarse solver's. Collective.
    pub fn new(
        a: &Matrix<W>,
        layout: &Layout,
        basis: &Matrix<W>,
        options: &DirectOptions,
        (config, purpose): (&Precond, Purpose),
    ) -> Result<Self> {
        let step = events::step("coarse matrix");
        let (context, comm, coarse) = (a.context(), a.context().comm(), basis.column_partition());
        let (weights, image) = (comm.agree(faces::weights(a))?, a.times(basis, None)?);
        let on_faces = basis.adjoint()?.times(&image, None)?;
        let whole = a.own_rows()?.rows;
        let source = Source { a, whole: &whole, basis, image: &image, weights: &weights, options };
        let table = |rows: &Vec<u32>| source.table(rows, &layout.interior(rows));
        let tables = comm.agree(context.install(|| parallel::try_map(&layout.parts, table)))?;
        drop(image);
        let (mut within, mut kept) = (Assembly::new(coarse), Vec::new());
        for (table, energies) in tables {
            within.add_block(&table.columns, &table.columns, &energies);
            kept.push(table);
        }
        let matrix = within.finish()?.merged_with(&on_faces)?;
        drop((on_faces, step));

        let wanted: Vec<_> = kept.iter().flat_map(|table| table.columns.clone()).collect();
        let fetch = Fetch::new(coarse, &wanted, "row")?;
        let mut entries = [kept.iter().map(|it| (it.rows.len() * it.columns.len()) as u64).sum()];
        comm.all_reduce_in_place(&mut entries, ReduceOp::Sum)?;
        let state = State {
            tables: kept,
            coefficients: vec![W::zero(); wanted.len()],
            room: vec![W::zero(); fetch.exports().len() + wanted.len()],
            fetch,
            own: vec![W::zero(); coarse.local_len()],
            b: Vector::zeros(coarse)?,
            x: Vector::zeros(coarse)?,
        };
        Ok(Self {
            context: context.clone(),
            weights,
            solver: Part::new(None, config, &matrix, purpose)
                .map_err(|error| error.at("in the coarse space"))?,
            state: Mutex::new(state),
            adapter: Adapter::on_host(context, W::KIND),
            rows: coarse.global_len(),
            entries: entries[0],
        })
    }

    pub fn view(&self) -> View {
        let note = format!("for the modes of the faces, of {} rows", self.rows);
        let mut view = self.solver.view().first_note(note);
        view.entries += self.entries;
        view
    }

    /// It continues after an error, since other ranks wait for its messages. Collective.
    fn solve(&self, sense: Sense, b: &[W], x: &mut [W]) -> Result<()> {
        let state = &mut *lock(&self.state);
        let State { tables, fetch, coefficients, room, own, .. } = state;
        self.on_tables(tables, coefficients, &|table, sums| table.restrict(b, &self.weights, sums));
        own.fill(W::zero());
        fetch.add_back(coefficients, room, own)?;
        let outcome = (state.b.block.upload(own))
            .and(self.solver.apply_as(sense, &state.b.block, &mut state.x.block))
            .and(state.x.block.edit(|solved| own.copy_from_slice(solved)));
        fetch.get_into(own, room, coefficients)?;
        self.on_tables(tables, coefficients, &|table, coefficients| table.expand(coefficients));
        for Table { rows, result, .. } in tables {
            for (&row, &value) in rows.iter().zip(&*result) {
                x[row as usize] = value / self.weights[row as usize];
            }
        }
        outcome
    }

    fn on_tables(
        &self,
        tables: &mut [Table<W>],
        mut coefficients: &mut [W],
        work: &(dyn Fn(&mut Table<W>, &mut [W]) + Sync),
    ) {
        let count = tables.len();
        let pieces =
            tables.iter_mut().map(|it| (coefficients.split_off_mut(..it.columns.len()), it));
        self.context.cpu().share(count, pieces, |(own, table)| {
            work(table, own.expect("each table has its coefficients"));
        });
    }
}

impl<W: WideScalar> LinOp for Extension<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.adapter.by_columns(x, y, |b, x| self.solve(sense, b, x))
    }
}

/// What the tables are made of.
struct Source<'a, W: WideScalar> {
    a: &'a Matrix<W>,
    whole: &'a Patched<'a, W>,
    basis: &'a Matrix<W>,
    /// `a` times `basis`.
    image: &'a Matrix<W>,
    weights: &'a [f64],
    options: &'a DirectOptions,
}

impl<W: WideScalar> Source<'_, W> {
    /// Also gives what the extension into the `interior` adds to the coarse matrix.
    fn table(&self, rows: &[u32], interior: &[u32]) -> Result<(Table<W>, Vec<W>)> {
        let entries_of = |matrix: &Matrix<W>, rows: &[u32]| -> Vec<_> {
            let of_row =
                |(at, &row): (usize, &u32)| matrix.row(row as usize).map(move |it| (at, it));
            rows.iter().enumerate().flat_map(of_row).collect()
        };
        let (given, loads) = (entries_of(self.basis, rows), entries_of(self.image, interior));
        let mut columns: Vec<_> = given.iter().chain(&loads).map(|entry| entry.1.0).collect();
        columns.sort_unstable();
        columns.dedup();
        let (width, height) = (columns.len(), interior.len());
        let place = |column: u64| columns.partition_point(|&it| it < column);
        let mut values = memory::zeros::<f32>(parts::<W>() * rows.len() * width)?;
        let mut put = |at: usize, column: usize, value: W| {
            let C64 { re, im } = (value * self.weights[rows[at] as usize]).to_c64();
            let stored = values[parts::<W>() * (at * width + column)..][..parts::<W>()].iter_mut();
            stored.zip([re, im]).for_each(|(stored, part)| *stored = part as f32);
        };
        given.into_iter().for_each(|(at, (column, value))| put(at, place(column), value));

        let mut energies = memory::zeros::<W>(width * width)?;
        if !loads.is_empty() {
            let loads: Vec<_> = loads.into_iter().map(|(at, it)| (at, place(it.0), it.1)).collect();
            let places: Vec<_> =
                interior.iter().map(|row| rows.partition_point(|it| it < row)).collect();
            let global = |row: u32| self.a.row_partition().to_global(row as usize);
            let mut factors = factors_of(self.whole, interior, &global, self.options)?;
            let (mut b, mut x) = (memory::zeros(BATCH * height)?, memory::zeros(BATCH * height)?);
            for first in (0..width).step_by(BATCH) {
                let batch = first..width.min(first + BATCH);
                let (b, x) = (&mut b[..batch.len() * height], &mut x[..batch.len() * height]);
                b.fill(W::zero());
                for &(at, column, load) in loads.iter().filter(|it| batch.contains(&it.1)) {
                    b[(column - first) * height + at] = -load;
                }
                factors.solve(Factor::Whole, b, x);
                for (column, x) in batch.zip(x.chunks(height)) {
                    places.iter().zip(x).for_each(|(&at, &value)| put(at, column, value));
                    for &(at, other, load) in loads.iter().filter(|it| it.1 <= column) {
                        energies[other * width + column] += load.conj() * x[at];
                    }
                }
            }
            // Mirrored, so that rounding leaves the matrix Hermitian.
            for (i, j) in (0..width).flat_map(|i| (0..=i).map(move |j| (i, j))) {
                let above = energies[j * width + i];
                energies[i * width + j] =
                    if i == j { (above + above.conj()) / 2.0 } else { above.conj() };
            }
        }
        Ok((
            Table { rows: rows.to_vec(), columns, values, result: memory::zeros(rows.len())? },
            energies,
        ))
    }
}

/// The reals in a value.
const fn parts<W>() -> usize {
    size_of::<W>() / size_of::<f64>()
}

#[inline(always)]
fn widened<W: WideScalar>(values: &[f32]) -> impl Iterator<Item = W> {
    let value = |it: &[f32]| C64::new(it[0].into(), it.get(1).map_or(0.0, |&im| im.into()));
    values.chunks_exact(parts::<W>()).map(move |it| W::from_c64(value(it)))
}

impl<W: WideScalar> Table<W> {
    fn lines(&self) -> std::slice::Chunks<'_, f32> {
        self.values.chunks((parts::<W>() * self.columns.len()).max(1))
    }

    fn restrict(&self, b: &[W], weights: &[f64], sums: &mut [W]) {
        sums.fill(W::zero());
        for (line, &row) in self.lines().zip(&self.rows) {
            let load = b[row as usize] / weights[row as usize];
            sums.iter_mut().zip(widened::<W>(line)).for_each(|(sum, it)| *sum += it.conj() * load);
        }
    }

    fn expand(&mut self, coefficients: &[W]) {
        const LANES: usize = 8;
        let mut result = std::mem::take(&mut self.result);
        let (groups, rest) = coefficients.as_chunks::<LANES>();
        for (line, value) in self.lines().zip(&mut result) {
            // Sums that do not wait for each other.
            let (mut sums, pieces) = ([W::zero(); LANES], line.chunks_exact(parts::<W>() * LANES));
            let last = widened::<W>(pieces.remainder()).zip(rest).map(|(a, &b)| a * b);
            for (piece, group) in pieces.zip(groups) {
                let terms = widened::<W>(piece).zip(group);
                sums.iter_mut().zip(terms).for_each(|(sum, (a, &b))| *sum += a * b);
            }
            *value = last.chain(sums).sum();
        }
        self.result = result;
    }
}
