//! One method with one preconditioner, ready to run.

use biloba_core::krylov::Engine;
use biloba_core::{Precision, Result, WideScalar};

use super::{Method, View};
use crate::precond::{self, Built, Purpose};
use crate::{Matrix, Partition};

pub(super) struct Stage<W: WideScalar> {
    /// With nothing left to `auto`.
    pub method: Method,
    pub preconditioner: Option<Built<W>>,
    pub engine: Engine,
}

impl<W: WideScalar> Stage<W> {
    /// Without a matrix there is no preconditioner to build. Collective.
    pub fn new(
        method: &Method,
        rows: &Partition,
        a: Option<&Matrix<W>>,
        vectors: Precision,
    ) -> Result<Self> {
        let purpose = Purpose { vectors, symmetric: method.solver.needs_symmetry() };
        let preconditioner = a.map_or(Ok(None), |a| precond::build(&method.precond, a, purpose))?;
        Ok(Self { method: method.clone(), preconditioner, engine: method.engine(rows)? })
    }
}

impl Method {
    /// The method and its settings, without its preconditioner.
    pub(crate) fn view(&self, precision: Precision) -> View {
        let stop = self.stop(precision);
        let settings = [
            Some(format!("in {precision}, to rtol {:e}", stop.rtol)),
            (stop.atol > 0.0).then(|| format!("atol {:e}", stop.atol)),
            Some(format!("at most {} iterations", stop.max_iterations)),
            self.max_seconds.map(|seconds| format!("at most {seconds} s")),
            self.restart.map(|restart| format!("restart {restart}")),
            self.basis_precision.map(|precision| format!("basis in {precision}")),
            self.shadows.map(|shadows| format!("{shadows} shadow vectors")),
            self.spectrum.map(|[least, greatest]| format!("spectrum {least} to {greatest}")),
        ];
        View::new(self.solver, 0)
            .note(settings.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }

    pub(crate) fn has_outer_settings(&self) -> bool {
        self.max_seconds.is_some() || self.reorder.is_some()
    }
}
