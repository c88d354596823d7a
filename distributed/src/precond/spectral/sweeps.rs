//! Exact solves on overlapping subdomains. Each thread takes a chain of them in turn, there and back,
//! and the chains' results are added.

use std::sync::Mutex;

use biloba_core::factor::{Direct, DirectOptions, Factor};
use biloba_core::parallel::{self, lock};
use biloba_core::sparse::{Csr, Patched, Row};
use biloba_core::{Block, LinOp, Result, Sense, WideScalar, events, memory};

use super::factors_of;
use super::layout::Layout;
use crate::comm::ReduceOp;
use crate::precond::adapter::Adapter;
use crate::precond::{Kind, host_note};
use crate::vector::Fetch;
use crate::{Matrix, View};

pub(super) struct Sweeps<W: WideScalar> {
    rows: SlotRows<W>,
    state: Mutex<State<W>>,
    adapter: Adapter,
    pub view: View,
}

/// The rows of a rank and of its overlap, which share the matrix's arrays where they can.
struct SlotRows<W: WideScalar> {
    a: Matrix<W>,
    /// For each slot, one more than its row in `patches`, or 0.
    patch_of: Vec<u32>,
    patches: Csr<W>,
}

struct State<W> {
    chains: Vec<Chain<W>>,
    fetch: Fetch,
    /// A vector's values in the overlap, and room for its messages.
    ghosts: Vec<W>,
    room: Vec<W>,
}

struct Chain<W> {
    /// The ascending slots of each, and its factors.
    subdomains: Vec<(Vec<u32>, Direct<W>)>,
    /// A value for each slot. All are zero between applications.
    x: Vec<W>,
    residual: Vec<W>,
    change: Vec<W>,
}

impl<W: WideScalar> Sweeps<W> {
    /// Collective.
    pub fn new(
        a: &Matrix<W>,
        layout: &Layout,
        overlap: usize,
        options: &DirectOptions,
    ) -> Result<Self> {
        let _step = events::step("subdomain factors");
        let (context, partition) = (a.context(), a.row_partition());
        let (comm, own) = (context.comm(), partition.local_len());
        // New ghosts follow the old, so the fetched rows and their columns get the same numbers.
        let (mut whole, mut foreign) = (a.own_rows()?, Vec::new());
        for _ in 0..overlap {
            let mut grows = [whole.ghosts.len() > foreign.len()];
            comm.all_reduce_in_place(&mut grows, ReduceOp::Max)?;
            if !grows[0] {
                break;
            }
            foreign = whole.ghosts;
            whole = a.whole_rows(&foreign)?;
        }
        let global = |slot: u32| match (slot as usize).checked_sub(own) {
            Some(ghost) => foreign[ghost],
            None => partition.to_global(slot as usize),
        };
        let subdomain = |part: &Vec<u32>| {
            let rows = widened(&whole.rows, part, overlap);
            factors_of(&whole.rows, &rows, &global, options).map(|factors| (rows, factors))
        };
        let fetch = Fetch::new(partition, &foreign, "row")?;
        let build = || {
            let mut left = parallel::try_map(&layout.parts, subdomain)?;
            let mut chains = Vec::new();
            for count in (1..=context.threads().min(left.len())).rev() {
                let subdomains = left.split_off(left.len() - left.len() / count);
                let most = subdomains.iter().map(|it| it.0.len()).max().unwrap_or(0);
                let (residual, change) = (memory::zeros(most)?, memory::zeros(most)?);
                chains.push(Chain {
                    subdomains,
                    x: memory::zeros(whole.width())?,
                    residual,
                    change,
                });
            }
            let room = memory::zeros(fetch.exports().len() + foreign.len())?;
            let state = State { chains, fetch, ghosts: memory::zeros(foreign.len())?, room };
            Ok((state, SlotRows::new(a, &whole.rows)?))
        };
        let (state, rows) = comm.agree(context.install(build))?;
        let view = state.view(a, overlap)?;
        Ok(Self {
            rows,
            state: Mutex::new(state),
            adapter: Adapter::on_host(context, W::KIND),
            view,
        })
    }

    fn solve(&self, b: &[W], x: &mut [W]) -> Result<()> {
        let State { chains, fetch, ghosts, room } = &mut *lock(&self.state);
        fetch.get_into(b, room, ghosts)?;
        let sweep = |chain: &mut Chain<W>| chain.sweep(&self.rows, [b, ghosts]);
        self.rows.a.context().cpu().share(chains.len(), chains.iter_mut(), sweep);
        x.fill(W::zero());
        ghosts.fill(W::zero());
        for chain in chains {
            for slot in chain.subdomains.iter().flat_map(|it| &it.0).map(|&slot| slot as usize) {
                let sum = if slot < x.len() { &mut x[slot] } else { &mut ghosts[slot - x.len()] };
                *sum += std::mem::replace(&mut chain.x[slot], W::zero());
            }
        }
        fetch.add_back(ghosts, room, x)
    }
}

/// A `part` and so many `layers` of rows around it, ascending.
fn widened<W: WideScalar>(whole: &Patched<'_, W>, part: &[u32], layers: usize) -> Vec<u32> {
    let (mut rows, mut is_in, mut inner) = (part.to_vec(), vec![false; whole.height()], 0);
    part.iter().for_each(|&row| is_in[row as usize] = true);
    for _ in 0..layers.min(whole.height()) {
        for at in std::mem::replace(&mut inner, rows.len())..inner {
            let around = whole.row(rows[at] as usize).0.iter();
            rows.extend(
                around.filter(|&&slot| !std::mem::replace(&mut is_in[slot as usize], true)),
            );
        }
    }
    rows.sort_unstable();
    rows
}

impl<W: WideScalar> SlotRows<W> {
    fn new(a: &Matrix<W>, whole: &Patched<'_, W>) -> Result<Self> {
        let mut patch_of = memory::zeros(whole.height())?;
        whole.patched_rows().into_iter().zip(1..).for_each(|(row, at)| patch_of[row as usize] = at);
        Ok(Self { a: a.clone(), patch_of, patches: whole.patches.clone() })
    }

    /// The product of each of the `slots`' rows with `x`.
    fn multiply(&self, slots: &[u32], x: &[W], products: &mut [W]) {
        self.a.with_local_square(|own| {
            for (&slot, product) in slots.iter().zip(products) {
                let slot = slot as usize;
                let row = match self.patch_of[slot].checked_sub(1) {
                    Some(patch) => self.patches.row(patch as usize),
                    None => (own.pattern.row(slot), &own.values[own.pattern.span(slot)]),
                };
                *product = dot(row, x);
            }
        });
    }
}

/// In three sums, which do not wait for each other.
#[inline]
fn dot<W: WideScalar>((columns, values): Row<'_, W>, x: &[W]) -> W {
    let mut sums = [W::zero(); 3];
    let ((triples, last), (factors, rest)) = (columns.as_chunks::<3>(), values.as_chunks::<3>());
    for (columns, values) in triples.iter().zip(factors) {
        (0..3).for_each(|at| sums[at] += values[at] * x[columns[at] as usize]);
    }
    last.iter().zip(rest).map(|(&column, &value)| value * x[column as usize]).chain(sums).sum()
}

impl<W: WideScalar> State<W> {
    /// Collective.
    fn view(&self, a: &Matrix<W>, overlap: usize) -> Result<View> {
        let mut sums = [0u64; 4];
        for (rows, factors) in self.chains.iter().flat_map(|chain| &chain.subdomains) {
            let found = factors.findings();
            let own = [1, found.is_narrow.into(), rows.len(), found.values];
            sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += own as u64);
        }
        a.context().comm().all_reduce_in_place(&mut sums, ReduceOp::Sum)?;
        let [count, narrow, rows, values] = sums;
        let mut view = View::new(Kind::Cholesky, values)
            .note(format!("for {count} subdomains, of which {narrow} are in f32"))
            .note(format!("overlap {overlap}, {rows} rows in all subdomains"));
        view.notes.extend(host_note(a.context()));
        Ok(view)
    }
}

impl<W: WideScalar> Chain<W> {
    fn sweep(&mut self, a: &SlotRows<W>, [b, ghosts]: [&[W]; 2]) {
        let count = self.subdomains.len();
        for at in (0..count).chain((0..count).rev().skip(1)) {
            let (slots, factors) = &mut self.subdomains[at];
            let (residual, change) =
                (&mut self.residual[..slots.len()], &mut self.change[..slots.len()]);
            a.multiply(slots, &self.x, residual);
            for (value, slot) in residual.iter_mut().zip(slots.iter().map(|&it| it as usize)) {
                *value = b.get(slot).copied().unwrap_or_else(|| ghosts[slot - b.len()]) - *value;
            }
            factors.solve(Factor::Whole, residual, change);
            slots.iter().zip(change).for_each(|(&slot, change)| self.x[slot as usize] += *change);
        }
    }
}

impl<W: WideScalar> LinOp for Sweeps<W> {
    /// They are Hermitian.
    fn apply_as(&self, _: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.adapter.by_columns(x, y, |b, x| self.solve(b, x))
    }
}
