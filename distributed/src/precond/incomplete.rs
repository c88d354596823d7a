//! IC(0), ILU(0) and ILUT of each rank's own rows and columns.

use std::collections::HashMap;

use biloba_core::factor::{Incomplete, IncompleteKind, IncompleteOptions};
use biloba_core::{Block, LinOp, Precision, Result, Sense, WideScalar};

use super::adapter::Adapter;
use super::{Kind, Precond, Preconditioner, Properties, Purpose, Work};
use crate::comm::ReduceOp;
use crate::{Context, Matrix, View};

const DEFAULT_DROP_TOLERANCE: f64 = 1e-5;
const DEFAULT_FILL: f64 = 10.0;

pub(super) fn declare(config: &Precond) -> Properties {
    let no_fill = Properties { depends_on_partition: true, ..Properties::LOCAL };
    match config.kind {
        Kind::Ic => Properties { definite_by_diagonal: true, ..no_fill },
        Kind::Ilu => no_fill,
        _ => Properties { symmetric: false, work: Work::ThresholdFill, ..no_fill },
    }
}

pub(super) struct BlockFactors {
    name: Kind,
    options: IncompleteOptions,
    factors: Incomplete,
    adapter: Adapter,
    view: View,
}

impl BlockFactors {
    /// Collective.
    pub fn new<W: WideScalar>(config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let (name, context) = (config.kind, a.context());
        let kind = match name {
            Kind::Ic => IncompleteKind::Cholesky,
            Kind::Ilu => IncompleteKind::Lu,
            _ => IncompleteKind::Threshold {
                tolerance: config.settings.ilut.drop_tolerance.unwrap_or(DEFAULT_DROP_TOLERANCE),
                fill: config.settings.ilut.fill.unwrap_or(DEFAULT_FILL),
            },
        };
        let stored = config.precision.unwrap_or(Precision::F32);
        let vectors = if stored == Precision::F64 { stored } else { purpose.vectors };
        let vectors = W::KIND.with(vectors).compute();
        let options = IncompleteOptions {
            kind,
            matching: config.settings.pivoting.matching,
            stored,
            vectors,
            deadline: purpose.deadline,
        };
        let factors = with_pivots_from_other_ranks(a, kind)?
            .with_local_square(|block| Incomplete::new(context.cpu(), block, options));
        let factors = context.comm().agree(factors)?;
        let view = describe(context, name, options, &factors)?;
        Ok(Self { name, options, factors, adapter: Adapter::on_host(context, vectors), view })
    }
}

impl LinOp for BlockFactors {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.adapter.apply(x, y, |x, y| self.factors.apply_as(sense, x, y))
    }
}

impl<W: WideScalar> Preconditioner<W> for BlockFactors {
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        let factors = with_pivots_from_other_ranks(a, self.options.kind)?
            .with_local_square(|block| self.factors.refreshed(block));
        self.factors = a.context().comm().agree(factors)?;
        self.view = describe(a.context(), self.name, self.options, &self.factors)?;
        Ok(())
    }

    fn view(&self) -> View {
        self.view.clone()
    }
}

/// A constraint whose unknowns all lie on other ranks is an empty row of its rank's block. On such
/// a rank, each zero pivot is replaced by the Schur complement of its ghost unknowns. Collective.
fn with_pivots_from_other_ranks<W: WideScalar>(
    a: &Matrix<W>,
    kind: IncompleteKind,
) -> Result<Matrix<W>> {
    let (rows, comm) = (a.row_partition(), a.context().comm());
    if kind == IncompleteKind::Cholesky || comm.size() == 1 {
        return Ok(a.clone());
    }
    let is_cut_off = a.with_local_square(|block| {
        (0..rows.local_len())
            .any(|row| block.values[block.pattern.span(row)].iter().all(W::is_zero))
    });
    let mut anywhere = [is_cut_off];
    comm.all_reduce_in_place(&mut anywhere, ReduceOp::Max)?;
    if !anywhere[0] {
        return Ok(a.clone());
    }
    let diagonal = a.structure().with_ghosts(comm.agree(a.local_diagonal())?)?;
    let ghost_pivots: HashMap<_, _> =
        a.ghost_columns().iter().zip(&diagonal[rows.local_len()..]).collect();
    let transposed = a.transpose()?;
    a.plus(|row| {
        (is_cut_off && diagonal[row].is_zero()).then(|| {
            let column: HashMap<_, _> = transposed.row(row).collect();
            let term = |(j, value): (u64, W)| {
                let pivot = ghost_pivots.get(&j).filter(|pivot| !pivot.is_zero())?;
                Some(-value * column.get(&j)?.divide(**pivot))
            };
            (rows.to_global(row), a.row(row).filter_map(term).sum())
        })
    })
}

/// Collective.
fn describe(
    context: &Context,
    name: Kind,
    options: IncompleteOptions,
    factors: &Incomplete,
) -> Result<View> {
    let own = factors.summary();
    let blocks = if own.entries > 0 { own.strips } else { 0 };
    let mut sums = [own.entries, blocks, own.matched.into()].map(|count| count as u64);
    let mut shift = [own.shift];
    context.comm().all_reduce_in_place(&mut sums, ReduceOp::Sum)?;
    context.comm().all_reduce_in_place(&mut shift, ReduceOp::Max)?;
    let ([entries, blocks, matched], [shift]) = (sums, shift);
    let notes = [
        match options.kind {
            IncompleteKind::Threshold { tolerance, fill } => {
                Some(format!("drop tolerance {tolerance:e}, fill at most {fill}"))
            }
            _ => None,
        },
        (blocks > 1).then(|| format!("of {blocks} blocks on the diagonal")),
        (matched > 0).then(|| "after matching and scaling".into()),
        (shift > 0.0).then(|| format!("with the diagonal shifted by up to {shift:e} of itself")),
        super::host_note(context),
    ];
    let view = View::new(name, entries).note(format!("in {}", options.stored));
    Ok(notes.into_iter().flatten().fold(view, View::note))
}
