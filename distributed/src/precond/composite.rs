//! Several preconditioners of one matrix, in sum or in sequence.

use std::sync::Arc;

use biloba_core::{Block, C64, LinOp, Precision, Result, Sense, WideScalar};

use super::adapter::Adapter;
use super::nested::Nested;
use super::part::Part;
use super::scratch::Scratch;
use super::{Kind, Precond, Properties, Purpose};
use crate::matrix::Rounded;
use crate::{Matrix, View};

pub(super) fn declare(config: &Precond) -> Properties {
    Properties::LOCAL.with_parts(config.given_parts())
}

pub(super) struct Composite<W: WideScalar> {
    parts: Vec<Part<W>>,
    /// The matrix, for the residuals between the parts of a sequence. `None` for a sum.
    a: Option<Arc<dyn LinOp>>,
    /// Whether a sequence ends with a backward sweep, which makes it Hermitian.
    goes_back: bool,
    adapter: Adapter,
    scratch: Scratch,
}

impl<W: WideScalar> Nested<W> for Composite<W> {
    fn new(old: Option<Self>, config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let (purpose, is_sequence) = (purpose.computing::<W>(), config.kind == Kind::Sequence);
        let mut old = old.map(|old| old.parts).unwrap_or_default().into_iter();
        let part = |number| {
            Part::new(old.next(), &config.part(number, Kind::Auto), a, purpose)
                .map_err(|error| error.at(format!("in part {number} of the {}", config.kind)))
        };
        let parts = (0..config.given_parts().len()).map(part).collect::<Result<_>>()?;
        let precision = purpose.at_most(config.precision.unwrap_or(Precision::F64));
        let product = || match precision {
            Precision::F64 => Ok(a.operator()),
            _ => Rounded::new(a, precision).map(|a| Arc::new(a) as Arc<dyn LinOp>),
        };
        Ok(Self {
            parts,
            a: is_sequence.then(product).transpose()?,
            goes_back: is_sequence && purpose.symmetric,
            adapter: Adapter::new(a.context(), W::KIND.with(purpose.vectors)),
            scratch: Scratch::new(&[a.row_partition(); 2]),
        })
    }

    fn view(&self) -> View {
        let mut view = View::new(if self.a.is_some() { Kind::Sequence } else { Kind::Sum }, 0);
        view.notes.extend(self.goes_back.then(|| "there and back, for symmetry".into()));
        self.parts.iter().map(Part::view).fold(view, View::part)
    }
}

impl<W: WideScalar> LinOp for Composite<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        let back = self.parts.iter().rev().skip(1).filter(|_| self.goes_back);
        let steps = self.parts.iter().chain(back).map(|part| part as &dyn LinOp);
        self.adapter.apply(x, y, |x, y| {
            in_turn(sense, &mut steps.clone(), self.a.as_deref(), &self.scratch, x, y)
        })
    }
}

/// Adds up the `steps`. With `a`, each gets the residual that those before it leave. `scratch` has two
/// vectors. It continues after an error, since other ranks wait for its messages. Collective.
pub(super) fn in_turn(
    sense: Sense,
    steps: &mut dyn DoubleEndedIterator<Item = &dyn LinOp>,
    a: Option<&dyn LinOp>,
    scratch: &Scratch,
    b: &Block,
    x: &mut Block,
) -> Result<()> {
    scratch.with(b, |[residual, change]| {
        let mut next = || if sense == Sense::Plain { steps.next() } else { steps.next_back() };
        let mut outcome = next().expect("there is a step").apply_as(sense, b, x);
        while let Some(step) = next() {
            if let Some(a) = a {
                outcome = outcome.and(a.apply_as(sense, x, residual));
                outcome = outcome.and(residual.update(C64::ONE, b, -C64::ONE));
            }
            outcome =
                outcome.and(step.apply_as(sense, if a.is_some() { residual } else { b }, change));
            outcome = outcome.and(x.update(C64::ONE, change, C64::ONE));
        }
        outcome
    })
}
