//! Formats that rank 0 reads whole, as the file is opened.

mod harwell;
mod numpy;
mod table;

use std::io::Read;

use biloba_core::{C64, Result, WideScalar, ensure, memory};

pub(super) use self::numpy::npy_header;
use super::contents::Claim;
use super::input::{Input, read_error};
use super::scatter::Sink;
use crate::assembly::Entry;
use crate::comm::Communicator;

/// A compressed file may expand to so many bytes, and to so many more for each of its own.
const FREE_BYTES: u64 = 1 << 28;
const BYTES_PER_BYTE: u64 = 200;

/// The entries that rank 0 sends on at one time.
const ROUND: u64 = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Npy,
    Npz,
    Harwell,
    Table,
}

impl Kind {
    /// By the first bytes of a file. Any text that is nothing else is a table.
    pub fn of(start: &[u8]) -> Self {
        match start {
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Self::Npy,
            [b'P', b'K', 3, 4, ..] => Self::Npz,
            _ if harwell::has_header(start) => Self::Harwell,
            _ => Self::Table,
        }
    }
}

/// Numbers, with no imaginary parts unless they are complex.
#[derive(Debug, Default)]
struct Values {
    re: Vec<f64>,
    im: Option<Vec<f64>>,
}

impl Values {
    /// Of `parts`, in which the real and the imaginary take turns if they are `complex`.
    fn of(parts: Vec<f64>, complex: bool) -> Self {
        let every_other = |first| parts.iter().skip(first).step_by(2).copied().collect();
        match complex {
            true => Self { re: every_other(0), im: Some(every_other(1)) },
            false => Self { re: parts, im: None },
        }
    }

    fn get(&self, at: usize) -> C64 {
        C64::new(self.re[at], self.im.as_ref().map_or(0.0, |im| im[at]))
    }

    fn push(&mut self, value: C64) {
        self.re.push(value.re);
        self.im.iter_mut().for_each(|im| im.push(value.im));
    }
}

#[derive(Debug)]
enum Places {
    Listed(Vec<[u32; 2]>),
    ByRows,
    ByColumns,
}

/// A matrix or a vector.
#[derive(Debug)]
struct Object {
    shape: (u64, u64),
    places: Places,
    values: Values,
}

impl Object {
    fn place(&self, at: usize) -> (u64, u64) {
        let (rows, columns) = self.shape;
        match &self.places {
            Places::Listed(places) => (places[at][0].into(), places[at][1].into()),
            Places::ByRows => (at as u64 / columns, at as u64 % columns),
            Places::ByColumns => (at as u64 % rows, at as u64 / rows),
        }
    }

    fn expect_finite(&self) -> Result<()> {
        (0..self.values.re.len()).try_for_each(|at| {
            let (value, (row, column)) = (self.values.get(at), self.place(at));
            ensure!(
                value.is_finite(),
                Format,
                "row {row}, column {column} (counting from 0) holds NaN or infinity"
            );
            Ok(())
        })
    }
}

/// The place of an entry in a matrix of this `shape`, from indices that count from `base`.
fn place_in(shape: (u64, u64), [row, column]: [f64; 2], base: f64) -> Result<[u32; 2]> {
    let index = |index: f64, len: u64, what: &str| {
        let (at, len) = (index - base, len.min(u32::MAX.into()) as f64);
        let last = len - 1.0 + base;
        ensure!(
            at.fract() == 0.0 && (0.0..len).contains(&at),
            Format,
            "the {what} index {index} is outside {base} to {last}"
        );
        Ok(at as u32)
    };
    Ok([index(row, shape.0, "row")?, index(column, shape.1, "column")?])
}

/// For each of so many `entries`, the one of so many `lines` that it is in. `starts` count from `base`.
fn lines_of(
    starts: &[f64],
    lines: u64,
    entries: usize,
    base: f64,
) -> Result<impl Iterator<Item = f64>> {
    ensure!(
        starts.len() as u64 == lines.saturating_add(1)
            && starts.is_sorted()
            && starts.iter().all(|start| start.fract() == 0.0)
            && (starts[0], starts[starts.len() - 1]) == (base, base + entries as f64),
        Format,
        "the offsets of its {lines} rows or columns do not rise from {base} to its {entries} entries"
    );
    let each = starts.windows(2).enumerate();
    Ok(each.flat_map(move |(line, ends)| {
        std::iter::repeat_n(line as f64 + base, (ends[1] - ends[0]) as usize)
    }))
}

fn expect_modest(expanded: u64, input: &Input) -> Result<()> {
    ensure!(
        expanded <= most_bytes(input),
        Limit,
        "it expands past the limit of {FREE_BYTES} bytes plus {BYTES_PER_BYTE} for each of its own: save it uncompressed"
    );
    Ok(())
}

fn most_bytes(input: &Input) -> u64 {
    input.len.saturating_mul(BYTES_PER_BYTE).saturating_add(FREE_BYTES)
}

#[derive(Debug)]
pub(super) struct Whole {
    pub kind: Kind,
    pub claims: Vec<Claim>,
    /// Empty but on rank 0.
    objects: Vec<Object>,
}

impl Whole {
    /// Collective.
    pub fn read(
        comm: &Communicator,
        input: &Input,
        kind: Kind,
        allow_non_finite: bool,
    ) -> Result<Self> {
        let read = || {
            // A first pass keeps nothing, so that a bomb takes no memory.
            let count = || {
                std::io::copy(
                    &mut input.contents().take(most_bytes(input) + 1),
                    &mut std::io::sink(),
                )
            };
            let len = if input.is_stream() { count().map_err(read_error)? } else { input.len };
            expect_modest(len, input)?;
            let mut bytes = memory::with_capacity(len as usize)?;
            input.contents().take(len).read_to_end(&mut bytes).map_err(read_error)?;
            let objects = match kind {
                Kind::Npy => vec![numpy::array(&bytes)?],
                Kind::Npz => vec![numpy::archive(&bytes, input)?],
                Kind::Harwell => harwell::objects(&bytes)?,
                Kind::Table => vec![table::columns(&bytes, allow_non_finite)?],
            };
            objects.iter().filter(|_| !allow_non_finite).try_for_each(Object::expect_finite)?;
            Ok(objects)
        };
        let objects = comm.agree(if comm.rank() == 0 { read() } else { Ok(Vec::new()) })?;
        let facts = objects.iter().flat_map(|Object { shape, places, values }| {
            let is_dense = !matches!(places, Places::Listed(_));
            [shape.0, shape.1, values.re.len() as u64, values.im.is_some().into(), is_dense.into()]
        });
        let facts = comm.broadcast_vec(facts.collect(), 0)?;
        let claim = |&[rows, columns, entries, complex, dense]: &[u64; 5]| Claim {
            shape: (rows, columns),
            entries,
            complex: complex == 1,
            is_dense: dense == 1,
            is_vector: dense == 1 && (columns == 1 || kind == Kind::Table),
        };
        Ok(Self { kind, claims: facts.as_chunks().0.iter().map(claim).collect(), objects })
    }

    /// Collective.
    pub fn entries<W: WideScalar>(&self, object: usize, sink: Sink<'_, W>) -> Result<()> {
        let mut entries = self.objects.get(object).into_iter().flat_map(|object| {
            (0..object.values.re.len()).map(|at| {
                let (row, column) = object.place(at);
                Entry { row, column, value: W::from_c64(object.values.get(at)) }
            })
        });
        let rounds = self.claims[object].entries.div_ceil(ROUND);
        (0..rounds).try_for_each(|_| sink(vec![entries.by_ref().take(ROUND as usize).collect()]))
    }
}
