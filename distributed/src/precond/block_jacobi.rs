//! Block Jacobi, with each inverse stored in the lowest precision that its conditioning allows.
//!
//! H. Anzt, J. Dongarra, G. Flegar, N. J. Higham and E. S. Quintana-Ortí, "Adaptive precision in
//! block-Jacobi preconditioning for iterative sparse linear system solvers", Concurrency and
//! Computation 31(6), 2019.

use std::ops::Range;

use biloba_core::{
    Block, C64, LinOp, Precision, Product, Result, ScalarKind, Sense, WideScalar, error, memory,
    parallel,
};

use super::adapter::Adapter;
use super::dense_block::{DenseBlock, Rounding};
use super::{Kind, Precond, Preconditioner, Properties, Purpose};
use crate::comm::ReduceOp;
use crate::matrix::Compact;
use crate::{Matrix, Partition, Rows, View};

/// The rows whose blocks a thread inverts at a time.
const ROWS_PER_TASK: usize = 1024;

const DEFAULT_SIZE: usize = 4;

pub(super) fn declare(_: &Precond) -> Properties {
    Properties { follows_numbering: true, ..Properties::LOCAL }
}

pub(super) struct BlockJacobi {
    size: usize,
    rounding: Rounding,
    /// The global rows of each block in which this rank has some. Every such rank inverts it.
    blocks: Vec<Range<u64>>,
    /// The storage precision of each block's inverse.
    precisions: Vec<Precision>,
    /// One block-diagonal matrix for each precision in use, and its entries on all ranks.
    parts: Vec<(Compact, u64)>,
    adapter: Adapter,
}

impl BlockJacobi {
    /// Collective.
    pub fn new<W: WideScalar>(config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let size = config.settings.blocks.block_size.or(a.hints.block_size).unwrap_or(DEFAULT_SIZE);
        let mut compute = W::KIND.with(purpose.vectors).compute();
        let rounding = config.precision.map_or(Rounding::UpTo(compute.precision), Rounding::To);
        if config.precision == Some(Precision::F64) {
            compute = W::KIND;
        }
        let mut new = Self::empty(a, size, rounding, compute);
        new.refresh(a).map(|()| new)
    }

    fn empty<W: WideScalar>(
        a: &Matrix<W>,
        size: usize,
        rounding: Rounding,
        compute: ScalarKind,
    ) -> Self {
        let (step, mut blocks) = (size as u64, Vec::<Range<u64>>::new());
        for row in a.row_partition().owned() {
            if blocks.last().is_none_or(|last| last.end <= row) {
                blocks.push(row / step * step..a.shape().0.min((row / step + 1) * step));
            }
        }
        let adapter = Adapter::new(a.context(), compute);
        Self { size, rounding, blocks, precisions: Vec::new(), parts: Vec::new(), adapter }
    }

    /// This rank's rows of the inverses that are stored in `precision`. The others are empty.
    fn rows<W: WideScalar>(
        &self,
        partition: &Partition,
        inverses: &[W],
        precisions: &[Precision],
        precision: Precision,
    ) -> Result<Rows<W>> {
        let rows = Rows::with_capacity(partition.local_len(), partition.local_len() * self.size);
        let mut rows = partition.context().comm().agree(rows)?;
        let blocks = self.blocks.iter().zip(inverses.chunks(self.size * self.size));
        for ((block, inverse), &stored) in blocks.zip(precisions) {
            let lines = block.clone().zip(inverse.chunks((block.end - block.start) as usize));
            for (_, line) in lines.filter(|&(row, _)| partition.to_local(row).is_some()) {
                let line = if stored == precision { line } else { &[] };
                rows.push(block.clone().zip(line.iter().copied()));
            }
        }
        Ok(rows)
    }

    /// The rounded inverses, `size * size` values apart, and their precisions. Collective.
    fn invert<W: WideScalar>(&self, a: &Matrix<W>) -> Result<(Vec<W>, Vec<Precision>)> {
        let (partition, context, area) = (a.row_partition(), a.context(), self.size * self.size);
        let rows = self.blocks.iter().cloned().flatten();
        let foreign: Vec<_> = rows.filter(|&row| partition.to_local(row).is_none()).collect();
        let fetched = a.fetch_rows(&foreign)?;
        let invert = |block: &mut DenseBlock<W>, (inverse, rows): (&mut [W], &Range<u64>)| {
            block.clear(rows.clone());
            for row in rows.clone() {
                match partition.to_local(row) {
                    Some(local) => block.set_row(row, a.row(local)),
                    None => block.set_row(row, fetched.row(foreign.partition_point(|&i| i < row))),
                }
            }
            block.invert(self.rounding, inverse)
        };
        let invert_all = |(inverses, blocks): (&mut [W], &[Range<u64>])| -> Result<Vec<_>> {
            let mut block = DenseBlock::default();
            inverses.chunks_mut(area).zip(blocks).map(|each| invert(&mut block, each)).collect()
        };
        let inverted = memory::zeros(self.blocks.len() * area).and_then(|mut inverses| {
            let count = ROWS_PER_TASK.div_ceil(self.size);
            let tasks = inverses.chunks_mut(count * area).zip(self.blocks.chunks(count));
            let precisions = context.install(|| parallel::try_map(tasks, invert_all))?;
            Ok((inverses, precisions.concat()))
        });
        context.comm().agree(inverted)
    }
}

/// The inverses of the diagonal blocks of the matrix's nodes, in f64. Collective.
pub(super) fn inverses_of_nodes<W: WideScalar>(a: &Matrix<W>) -> Result<Matrix<W>> {
    let missing = || error!(InvalidInput, "decoupling needs the matrix's block size");
    let (size, partition) = (a.hints.block_size.ok_or_else(missing)?, a.row_partition());
    let empty = BlockJacobi::empty(a, size, Rounding::To(Precision::F64), W::KIND);
    let (inverses, precisions) = empty.invert(a)?;
    Matrix::from_rows(
        partition,
        partition,
        empty.rows(partition, &inverses, &precisions, Precision::F64)?,
    )
}

impl LinOp for BlockJacobi {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.adapter.apply(x, y, |x, y| {
            let (mut outcome, mut beta) = (Ok(()), C64::ZERO);
            for (part, _) in &self.parts {
                outcome =
                    outcome.and(part.multiply_as(sense, Product { beta, ..Product::new(x, y) }));
                beta = C64::ONE;
            }
            outcome
        })
    }

    fn is_asynchronous(&self) -> bool {
        true
    }
}

impl<W: WideScalar> Preconditioner<W> for BlockJacobi {
    /// The parts keep their patterns unless a block changes its precision.
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        let (partition, (inverses, precisions)) = (a.row_partition(), self.invert(a)?);
        let mut flags: Vec<_> = Precision::ALL.iter().map(|p| precisions.contains(p)).collect();
        flags.push(precisions != self.precisions);
        a.context().comm().all_reduce_in_place(&mut flags, ReduceOp::Max)?;
        let changed = flags[Precision::ALL.len()];

        let mut parts = Vec::new();
        for (&precision, _) in Precision::ALL.iter().zip(flags).filter(|&(_, used)| used) {
            let rows = self.rows(partition, &inverses, &precisions, precision)?;
            parts.push(if changed {
                let part = Matrix::from_rows(partition, partition, rows)?;
                (Compact::new(&part, precision)?, part.entries())
            } else {
                let (part, entries) = &self.parts[parts.len()];
                (part.with_values(&rows.values)?, *entries)
            });
        }
        (self.parts, self.precisions) = (parts, precisions);
        Ok(())
    }

    fn view(&self) -> View {
        let view = View::new(Kind::BlockJacobi, self.parts.iter().map(|part| part.1).sum());
        let notes =
            self.parts.iter().map(|(part, count)| format!("{count} values in {}", part.precision));
        notes.fold(view.note(format!("blocks of {} rows", self.size)), View::note)
    }
}
