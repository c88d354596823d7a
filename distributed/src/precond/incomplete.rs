//! IC(0), ILU(0) and ILUT of each rank's own rows and columns.

use biloba_core::factor::{Incomplete, IncompleteKind, IncompleteOptions};
use biloba_core::{Block, LinOp, Precision, Result, WideScalar};

use super::adapter::Adapter;
use super::{Kind, Precond, Preconditioner, Purpose};
use crate::comm::ReduceOp;
use crate::{Context, Matrix, View};

const DEFAULT_DROP_TOLERANCE: f64 = 1e-5;
const DEFAULT_FILL: f64 = 10.0;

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
                tolerance: config.drop_tolerance.unwrap_or(DEFAULT_DROP_TOLERANCE),
                fill: config.fill.unwrap_or(DEFAULT_FILL),
            },
        };
        let stored = config.precision.unwrap_or(Precision::F32);
        let vectors = if stored == Precision::F64 { stored } else { purpose.vectors };
        let vectors = W::KIND.with(vectors).compute();
        let options = IncompleteOptions {
            kind,
            matching: config.matching,
            stored,
            vectors,
            deadline: purpose.deadline,
        };
        let factors = a.with_local_square(|block| Incomplete::new(context.cpu(), block, options));
        let factors = context.comm().agree(factors)?;
        let view = describe(context, name, options, &factors)?;
        Ok(Self { name, options, factors, adapter: Adapter::on_host(context, vectors), view })
    }
}

impl LinOp for BlockFactors {
    fn apply(&self, x: &Block, y: &mut Block) -> Result<()> {
        self.adapter.apply(x, y, |x, y| self.factors.apply(x, y))
    }
}

impl<W: WideScalar> Preconditioner<W> for BlockFactors {
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        let factors = a.with_local_square(|block| self.factors.refreshed(block));
        self.factors = a.context().comm().agree(factors)?;
        self.view = describe(a.context(), self.name, self.options, &self.factors)?;
        Ok(())
    }

    fn view(&self) -> View {
        self.view.clone()
    }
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
