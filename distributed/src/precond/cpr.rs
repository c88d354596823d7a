//! Constrained pressure residual: multigrid on a pressure equation, and then block ILU on all.
//!
//! J. R. Wallis, "Incomplete Gaussian elimination as a preconditioning for generalized conjugate gradient
//! acceleration", SPE 12265, 1983. The quasi-IMPES weights are from S. Lacroix, Yu. Vassilevski, J. Wheeler
//! and M. Wheeler, SIAM J. Sci. Comput. 25(3), 2003.

use biloba_core::dense::gauss_jordan;
use biloba_core::{Block, LinOp, Precision, Result, Sense, WideScalar, ensure, events};

use super::adapter::Adapter;
use super::coarse_space::{CoarseCorrection, Space};
use super::nested::Nested;
use super::part::Part;
use super::{Kind, Precond, Properties, Purpose, structure};
use crate::comm::ReduceOp;
use crate::matrix::{Compact, Hints};
use crate::{Matrix, Partition, Rows, View};

pub(super) fn declare(config: &Precond) -> Properties {
    let own = Properties { symmetric: false, follows_numbering: true, ..Properties::MULTILEVEL };
    own.with_parts(config.given_parts())
}

pub(super) struct Cpr<W: WideScalar> {
    /// The rows of a node, and which of them is the pressure. A refresh keeps both.
    layout: [usize; 2],
    correction: CoarseCorrection<W>,
    smoother: Part<W>,
    adapter: Adapter,
}

impl<W: WideScalar> Nested<W> for Cpr<W> {
    fn new(old: Option<Self>, config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let layout @ [size, pressure] =
            old.as_ref().map_or_else(|| layout(config, a), |it| Ok(it.layout))?;
        let (old_coarse, old_smoother) = old.map(|it| (it.correction.coarse, it.smoother)).unzip();
        let (purpose, rows) = (purpose.computing::<W>(), a.row_partition());
        let (nodes, step) = (rows.of_nodes(size)?, size as u64);
        let picks = rows.owned().map(|row| (row % step == pressure as u64).then_some(row / step));
        let space = Space {
            interpolation: Compact::selection(rows, &nodes, picks)?,
            is_plain: true,
            restriction: Some(weights(a, &nodes, layout)?),
            hints: Hints::default(),
        };
        let precision = purpose.at_most(config.precision.unwrap_or(Precision::F32));
        let mut coarse = config.part(0, Kind::Amg);
        // The weights spoil the sums of the columns, which multigrid would take for a scaling.
        let is_pressure = |row: usize| rows.to_global(row) % step == pressure as u64;
        if coarse.kind == Kind::Amg && structure::mirrors(a, structure::CONSERVATIVE, &is_pressure)?
        {
            coarse.settings.amg.adaptive.get_or_insert(false);
        }
        let coarse = (&coarse, precision);
        let correction = CoarseCorrection::new(old_coarse, coarse, (a, &space), false, purpose)?;
        let mut by_nodes = a.clone();
        by_nodes.hints.block_size = Some(size);
        let smoother =
            Part::new(old_smoother, &config.part(1, Kind::BlockIlu), &by_nodes, purpose)?;
        let adapter = Adapter::new(a.context(), W::KIND.with(purpose.vectors));
        Ok(Self { layout, correction, smoother, adapter })
    }

    fn view(&self) -> View {
        let [size, pressure] = self.layout;
        View::new(Kind::Cpr, 0)
            .note(format!("the pressure is unknown {pressure} of a node's {size}, counting from 0"))
            .part(self.correction.view("the pressure"))
            .part(self.smoother.view())
    }
}

impl<W: WideScalar> LinOp for Cpr<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.adapter.apply(x, y, |x, y| self.correction.apply(&self.smoother, sense, x, y))
    }
}

/// The pressure is the unknown that acts only through its differences, and on all sides. What is
/// transported acts downwind alone. Collective.
fn layout<W: WideScalar>(config: &Precond, a: &Matrix<W>) -> Result<[usize; 2]> {
    let size = structure::block_size(a)?;
    ensure!(size > 1, InvalidInput, "cpr needs a block size, since the matrix shows no nodes");
    if let Some(pressure) = config.settings.cpr.pressure {
        ensure!(
            pressure < size,
            InvalidInput,
            "`pressure` is {pressure}, but a node has {size} unknowns"
        );
        return Ok([size, pressure]);
    }
    let mut couplings = vec![0u64; size];
    for (column, value) in structure::sampled_rows(a.row_partition()).flat_map(|row| a.row(row)) {
        couplings[(column % size as u64) as usize] += u64::from(!value.is_zero());
    }
    a.context().comm().all_reduce_in_place(&mut couplings, ReduceOp::Sum)?;
    let (sums, most) = (structure::cancellation_by_node(a, size)?, couplings.iter().max());
    let doubt = |at: usize| sums[at] - couplings[at] as f64 / *most.unwrap_or(&0).max(&1) as f64;
    Ok([size, (0..size).min_by(|&a, &b| doubt(a).total_cmp(&doubt(b))).unwrap_or(0)])
}

/// For each node, the combination of its equations in which its other unknowns cancel. It is scaled to
/// the size of their own pressure terms, which keeps the pressure's matrix nearly symmetric. Collective.
fn weights<W: WideScalar>(
    a: &Matrix<W>,
    nodes: &Partition,
    [size, pressure]: [usize; 2],
) -> Result<Matrix<W>> {
    let _step = events::step("weights");
    let (partition, step) = (a.row_partition(), size as u64);
    let members = |node: u64| node * step..(node + 1) * step;
    let foreign = nodes.owned().flat_map(members).filter(|&row| partition.to_local(row).is_none());
    let foreign: Vec<_> = foreign.collect();
    let fetched = a.fetch_rows(&foreign)?;
    let rows = Rows::with_capacity(nodes.local_len(), nodes.local_len() * size);
    let (mut rows, mut reader) = (a.context().comm().agree(rows)?, a.row_reader());
    let (mut block, mut swaps) = (vec![W::zero(); size * size], vec![0; size]);
    for node in nodes.owned() {
        let (first, last) = (node * step, node * step + step - 1);
        // Where the node is whole, its columns are a run of slots.
        let run = partition.to_local(first).zip(partition.to_local(last));
        let run = run.filter(|(first, last)| last - first == size - 1).map(|it| it.0);
        block.fill(W::zero());
        for (line, row) in block.chunks_mut(size).zip(members(node)) {
            let mut put =
                |at: u64, value| line.get_mut(at as usize).into_iter().for_each(|it| *it = value);
            match (run, partition.to_local(row)) {
                (Some(start), _) => {
                    reader.for_each(start + (row - first) as usize, |slot, value| {
                        put(slot.wrapping_sub(start) as u64, value);
                    })
                }
                (_, Some(own)) => {
                    a.row(own).for_each(|(j, value)| put(j.wrapping_sub(first), value))
                }
                _ => fetched
                    .row(foreign.partition_point(|&it| it < row))
                    .for_each(|(j, value)| put(j.wrapping_sub(first), value)),
            }
        }
        let scale: f64 = block.chunks(size).map(|line| line[pressure].modulus()).sum();
        gauss_jordan::invert(size, &mut block, &mut swaps);
        let line = &block[pressure * size..][..size];
        if !(scale.is_normal() && line.iter().all(|it| it.is_finite())) {
            rows.push([(first + pressure as u64, W::one())]);
            continue;
        }
        rows.push(members(node).zip(line.iter().map(|&weight| weight * scale)));
    }
    Matrix::from_rows(nodes, partition, rows)
}
