//! The Schur complement solve: its approximate inverse alone, or preconditioning an inner method.

use std::sync::{Arc, Mutex};

use biloba_core::krylov::{Engine, Stop, System};
use biloba_core::parallel::lock;
use biloba_core::{Block, C64, InSense, LinOp, Result, Sense, WideScalar, events};

use super::approximation::Approximation;
use super::elimination::Elimination;
use super::saddle_point::SaddlePoint;
use crate::Split;
use crate::null_space::{Basis, Projected};
use crate::precond::{Kind, inner};
use crate::{Precond, View};

pub(super) struct Complement<W: WideScalar> {
    approximation: Approximation<W>,
    iteration: Option<Iteration>,
    /// The constants, if the complement maps them to zero.
    constants: Option<Arc<Basis>>,
    /// Whether the constants are projected out of the right-hand side too, and a buffer for that.
    is_symmetric: bool,
    projected: Mutex<Option<Block>>,
    /// Whether the result is negated, to have the sign of the first block's.
    is_negated: bool,
    view: View,
}

/// A method that iterates on the complement itself, with the approximation as its preconditioner.
struct Iteration {
    elimination: Elimination,
    engine: Mutex<Engine>,
    stop: Stop,
}

impl<W: WideScalar> Complement<W> {
    /// `config` is that of the whole split. Collective.
    pub fn new(
        old: Option<Self>,
        config: &Precond,
        split: Split,
        system: &SaddlePoint<'_, W>,
    ) -> Result<Self> {
        let _step = events::step("schur");
        let (asked, mut own) = (config.settings.field_split.schur, config.part(1, Kind::Auto));
        let method = (own.kind == Kind::Solver).then(|| inner::on_operator(&own));
        if let Some(method) = &method {
            own = Precond {
                precision: method.precond.precision.or(own.precision),
                ..method.precond.clone()
            };
        }
        let approximation =
            Approximation::new(old.map(|old| old.approximation), asked, &own, system)?;
        let (mut view, mut iteration, vectors) =
            (approximation.view(), None, system.purpose.vectors);
        if let Some(method) = method {
            let elimination = Elimination::new(system.blocks()?, system.precision)?;
            view = View::new(Kind::Solver, elimination.entries())
                .part(method.view(vectors).part(view));
            let engine = Mutex::new(method.engine(system.b.column_partition())?);
            iteration = Some(Iteration { elimination, engine, stop: method.stop(vectors) });
        }
        view.notes.extend(system.constants.iter().map(|_| "constants are its null space".into()));
        Ok(Self {
            approximation,
            iteration,
            constants: system.constants.clone(),
            is_symmetric: system.purpose.symmetric,
            projected: Mutex::default(),
            is_negated: split == Split::SchurDiagonal
                && (!system.purpose.symmetric || system.is_indefinite()?),
            view,
        })
    }

    pub fn view(&self) -> View {
        self.view.clone()
    }

    /// `first` stands for the inverse of the first block. Collective.
    pub fn apply(&self, first: &dyn LinOp, sense: Sense, b: &Block, x: &mut Block) -> Result<()> {
        let (approximation, input) = (&self.approximation as &dyn LinOp, &self.projected);
        let projected = self.constants.as_deref().map(|basis| Projected {
            preconditioner: Some(approximation),
            basis,
            is_two_sided: self.is_symmetric,
            input,
        });
        let inverse = &InSense(sense, projected.as_ref().map_or(approximation, |op| op));
        match &self.iteration {
            None => inverse.apply(b, x)?,
            Some(Iteration { elimination, engine, stop }) => {
                let complement = elimination.with(first);
                let a = &InSense(sense, &complement);
                let system =
                    System { a, exact: a, preconditioner: Some(inverse), has_inverse: false };
                lock(engine).approximate(system, *stop, b.kind(), b, x)?;
            }
        }
        if self.is_negated { x.scale(-C64::ONE) } else { Ok(()) }
    }
}
