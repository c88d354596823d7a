//! Block ILU(k) and block IC(k). Each thread factors a strip of rows, after the neighbouring rows of
//! the strips and the ranks before it.

mod downwind;
mod nodes;

use std::ops::Range;
use std::sync::Mutex;

use biloba_core::factor::{NO_ROW, NodalFactors, NodalOptions};
use biloba_core::memory::{self, cast, cast_mut};
use biloba_core::parallel::{self, lock};
use biloba_core::{Block, LinOp, Precision, Result, Sense, WideScalar, events};

pub(super) use self::nodes::Order;
use self::nodes::Subdomain;
use super::adapter::Adapter;
use super::{Kind, Precond, Preconditioner, Properties, Purpose, structure};
use crate::comm::ReduceOp;
use crate::vector::Fetch;
use crate::{Context, Matrix, View};

/// A strip with fewer entries gains less from its thread than it loses in iterations.
const LEAST_STRIP: usize = 100_000;

pub(super) fn declare(config: &Precond) -> Properties {
    Properties {
        definite_by_diagonal: config.kind == Kind::BlockIc,
        follows_numbering: true,
        depends_on_partition: true,
        ..Properties::LOCAL
    }
}

pub(super) struct BlockIncomplete<W> {
    context: Context,
    name: Kind,
    levels: u8,
    /// The global rows of earlier ranks that this one couples to. They follow its own.
    overlap: Vec<u64>,
    state: Mutex<State<W>>,
    adapter: Adapter,
    view: View,
}

struct State<W> {
    strips: Vec<Strip>,
    fetch: Fetch,
    /// A vector's values in the overlap, and room for its messages.
    ghosts: Vec<W>,
    room: Vec<W>,
}

struct Strip {
    rows: Range<usize>,
    factors: NodalFactors,
    is_reordered: bool,
    work: Vec<f64>,
}

impl<W: WideScalar> BlockIncomplete<W> {
    /// Collective.
    pub fn new(config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let order = match (config.kind, config.settings.block_ilu.downwind) {
            (Kind::BlockIc, _) | (_, Some(false)) => Order::Given,
            (_, asked) => Order::Downwind { is_forced: asked.is_some() },
        };
        Self::in_order(config, order, a, purpose)
    }

    /// Collective.
    pub fn in_order(
        config: &Precond,
        order: Order,
        a: &Matrix<W>,
        purpose: Purpose,
    ) -> Result<Self> {
        let _step = events::step("block factors");
        let (context, partition) = (a.context(), a.row_partition());
        let is_earlier = |&&row: &&u64| partition.owner(row) < Some(context.comm().rank());
        // Ghosts go by owner, so these rows and their columns get the same numbers.
        let overlap: Vec<_> = a.ghost_columns().iter().take_while(is_earlier).copied().collect();
        let given = config.settings.blocks.block_size;
        let size = given.map_or_else(|| structure::block_size(a), Ok)?;
        let (rows, fetch) = (a.whole_rows(&overlap)?, Fetch::new(partition, &overlap, "row")?);
        let levels = config.settings.fill_levels.levels.unwrap_or(0) as u8;
        let options = NodalOptions {
            is_hermitian: config.kind == Kind::BlockIc,
            levels,
            is_wide: config.precision == Some(Precision::F64),
            simd: context.cpu().simd(),
            deadline: purpose.deadline,
        };
        let label = |row: u32| a.structure().column(row as usize) / size as u64;
        let label = (size > 1 || given.is_some()).then_some(&label as &(dyn Fn(u32) -> u64 + Sync));
        let analyse = |strip: Range<usize>| {
            let subdomain = Subdomain { a: &rows.rows, own: partition.local_len(), label };
            let (nodes, is_reordered) = subdomain.nodes(strip.clone(), order)?;
            let factors = NodalFactors::analyse(rows.factor(), nodes, options)?;
            Ok(Strip {
                rows: strip,
                work: memory::zeros(factors.work_len())?,
                factors,
                is_reordered,
            })
        };
        let ranges = strips(a, size);
        let state = context.install(|| parallel::try_map(ranges, analyse)).and_then(|strips| {
            let room = memory::zeros(fetch.exports().len() + overlap.len())?;
            Ok(State { strips, fetch, ghosts: memory::zeros(overlap.len())?, room })
        });
        let mut new = Self {
            context: context.clone(),
            name: config.kind,
            levels,
            overlap,
            state: Mutex::new(context.comm().agree(state)?),
            adapter: Adapter::on_host(context, W::KIND),
            view: View::new(config.kind, 0),
        };
        new.factor(a, &rows.rows).map(|()| new)
    }

    /// Collective.
    fn factor(&mut self, a: &Matrix<W>, rows: &biloba_core::sparse::Patched<'_, W>) -> Result<()> {
        let (strips, comm) = (&mut lock(&self.state).strips, self.context.comm());
        let name = |row: usize| format!("row {} (counting from 0)", a.structure().column(row));
        let factor = |strip: &mut Strip| strip.factors.factor(rows, &name);
        comm.agree(self.context.install(|| parallel::try_map(strips.iter_mut(), factor)))?;

        let (mut sums, mut most) = ([0, strips.len() as u64], [0.0f64; 4]);
        for Strip { factors, is_reordered, .. } in strips.iter() {
            let (values, is_wide, shift) = factors.summary();
            let own = [factors.nodes().size as f64, is_wide.into(), shift, (*is_reordered).into()];
            most.iter_mut().zip(own).for_each(|(most, own)| *most = own.max(*most));
            sums[0] += (values * size_of::<f64>() / size_of::<W>()) as u64;
        }
        comm.all_reduce_in_place(&mut sums, ReduceOp::Sum)?;
        comm.all_reduce_in_place(&mut most, ReduceOp::Max)?;
        let ([entries, count], [size, is_wide, shift, is_reordered]) = (sums, most);
        let precision = if is_wide > 0.0 { Precision::F64 } else { Precision::F32 };
        let notes = [
            Some(format!("in {precision}, blocks of {size} rows, fill of level {}", self.levels)),
            (count > 1).then(|| format!("of {count} overlapping subdomains")),
            (is_reordered > 0.0).then(|| "ordered along the flow".into()),
            (shift > 0.0)
                .then(|| format!("with the diagonal shifted by up to {shift:e} of itself")),
            super::host_note(&self.context),
        ];
        self.view = notes.into_iter().flatten().fold(View::new(self.name, entries), View::note);
        Ok(())
    }

    fn solve(&self, sense: Sense, b: &[W], x: &mut [W]) -> Result<()> {
        let State { strips, fetch, ghosts, room } = &mut *lock(&self.state);
        fetch.get_into(b, room, ghosts)?;
        let (count, mut rest) = (strips.len(), &mut *x);
        let pieces = strips.iter_mut().map(|strip| (rest.split_off_mut(..strip.rows.len()), strip));
        self.context.cpu().share(count, pieces, |(x, strip)| {
            strip.solve(sense, [b, ghosts], x.expect("the strips cover the rows"));
        });
        ghosts.fill(W::zero());
        for strip in strips.iter() {
            for (row, place) in strip.overlap::<W>() {
                let target = if row < x.len() { &mut x[row] } else { &mut ghosts[row - x.len()] };
                *target += cast::<f64, W>(&strip.work)[place];
            }
        }
        fetch.add_back(ghosts, room, x)
    }
}

impl Strip {
    /// Each row of the overlap, and its place in the work vector.
    fn overlap<W>(&self) -> impl Iterator<Item = (usize, usize)> + use<'_, W> {
        let nodes = self.factors.nodes();
        let rows = nodes.rows[..nodes.overlap * nodes.size].iter().filter(|&&row| row != NO_ROW);
        rows.map(|&row| (row as usize, place::<W>(self.factors.places()[row as usize])))
    }

    fn solve<W: WideScalar>(&mut self, sense: Sense, [b, ghosts]: [&[W]; 2], x: &mut [W]) {
        let mut work = std::mem::take(&mut self.work);
        let (places, values) = (&self.factors.places()[self.rows.clone()], cast_mut(&mut work));
        values.fill(W::zero());
        places.iter().zip(&b[self.rows.clone()]).for_each(|(&at, &b)| values[place::<W>(at)] = b);
        for (row, at) in self.overlap::<W>() {
            values[at] = b.get(row).copied().unwrap_or_else(|| ghosts[row - b.len()]);
        }
        self.factors.solve(sense, &mut work);
        let values = cast::<f64, W>(&work);
        places.iter().zip(x).for_each(|(&at, x)| *x = values[place::<W>(at)]);
        self.work = work;
    }
}

#[inline(always)]
fn place<W>(of_real_part: u32) -> usize {
    of_real_part as usize / (size_of::<W>() / size_of::<f64>())
}

/// One for each thread that is worth using, and none without rows. No cut divides a node.
fn strips<W: WideScalar>(a: &Matrix<W>, size: usize) -> Vec<Range<usize>> {
    let (partition, entries) = (a.row_partition(), a.structure().sizes()[0]);
    let count = a.context().threads().min(entries / LEAST_STRIP).max(1);
    let cut = |strip: usize| {
        let is_first =
            |&row: &usize| row == 0 || partition.to_global(row).is_multiple_of(size as u64);
        let start = a.with_local_square(|it| {
            it.pattern.offsets().partition_point(|&start| start < entries * strip / count)
        });
        let found = (start..partition.local_len()).find(is_first).filter(|_| strip < count);
        found.unwrap_or(partition.local_len())
    };
    (0..count).map(|strip| cut(strip)..cut(strip + 1)).filter(|it| !it.is_empty()).collect()
}

impl<W: WideScalar> LinOp for BlockIncomplete<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.adapter.by_columns(x, y, |b, x| self.solve(sense, b, x))
    }
}

impl<W: WideScalar> Preconditioner<W> for BlockIncomplete<W> {
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        self.factor(a, &a.whole_rows(&self.overlap)?.rows)
    }

    fn view(&self) -> View {
        self.view.clone()
    }
}
