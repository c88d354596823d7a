//! A solver as a preconditioner, perhaps in a lower precision.

use std::sync::{Arc, Mutex};

use biloba_core::krylov::{Engine, Stop, System};
use biloba_core::parallel::lock;
use biloba_core::{Block, InSense, LinOp, Precision, Result, Sense, WideScalar};

use super::{Chosen, Errors, Linearity, Precond, Preconditioner, Properties, Purpose};
use crate::config::Algorithm;
use crate::{Matrix, Method, View};

const DEFAULT_RTOL: f64 = 0.01;

fn method_of(config: &Precond) -> Method {
    let mut method = config.settings.inner.method.as_deref().cloned().unwrap_or_default();
    method.rtol.get_or_insert(DEFAULT_RTOL);
    method
}

pub(super) fn declare(config: &Precond) -> Properties {
    let own = Properties {
        linearity: Linearity::Varying,
        errors: Errors::Estimated,
        ..Properties::LOCAL
    };
    // It iterates towards the inverse, whatever its preconditioner is like.
    let method = config.settings.inner.method.as_ref();
    method.map_or(own, |method| own.with_set_up_of(method.precond.properties()))
}

/// The method of an inner solver whose operator has no entries for `auto` to look at.
pub(super) fn on_operator(config: &Precond) -> Method {
    let mut method = method_of(config);
    if method.solver == Algorithm::Auto {
        method.solver = Algorithm::Fgmres;
    }
    method
}

pub(super) struct InnerSolver<W: WideScalar> {
    chosen: Chosen<W>,
    precision: Precision,
    a: Arc<dyn LinOp>,
    engine: Mutex<Engine>,
}

impl<W: WideScalar> InnerSolver<W> {
    pub fn new(config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let precision = config.precision.unwrap_or(purpose.vectors);
        // An iteration that stops at a tolerance is not linear, whatever its preconditioner.
        let purpose = Purpose { vectors: precision, linear: false, ..purpose };
        let chosen = Chosen::new(method_of(config), a, purpose)?;
        let engine = Mutex::new(chosen.method.engine(a.row_partition())?);
        Ok(Self { a: a.operator_in(precision)?, chosen, precision, engine })
    }

    fn stop(&self) -> Stop {
        self.chosen.method.stop(self.precision)
    }
}

impl<W: WideScalar> LinOp for InnerSolver<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        let (a, built) = (&InSense(sense, &*self.a), self.chosen.built.as_deref());
        let built = built.map(|op| InSense(sense, op));
        let preconditioner = built.as_ref().map(|op| op as &dyn LinOp);
        let system = System { a, exact: a, preconditioner, has_inverse: false };
        let mut engine = lock(&self.engine);
        engine.approximate(system, self.stop(), W::KIND.with(self.precision), x, y)
    }
}

impl<W: WideScalar> Preconditioner<W> for InnerSolver<W> {
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        self.a = a.operator_in(self.precision)?;
        self.chosen.refresh(a)?;
        // What a method has learnt of the spectrum is out of date.
        self.engine = Mutex::new(self.chosen.method.engine(a.row_partition())?);
        Ok(())
    }

    fn inner_precond(&self) -> Option<&Precond> {
        Some(&self.chosen.method.precond)
    }

    fn view(&self) -> View {
        let inner = self.chosen.built.iter().map(|built| built.view());
        View::new("solver", 0).part(inner.fold(self.chosen.method.view(self.precision), View::part))
    }
}
