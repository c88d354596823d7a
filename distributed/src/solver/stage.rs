//! One method with one preconditioner, ready to run.

use biloba_core::krylov::Engine;
use biloba_core::{Deadline, Precision, Result, WideScalar};

use super::planner::Planner;
use super::problem::Problem;
use super::{Method, View};
use crate::precond::{self, Built, Purpose};
use crate::{Matrix, Precond};

pub(super) struct Stage<W: WideScalar> {
    /// With nothing left to `auto`.
    pub method: Method,
    pub preconditioner: Option<Built<W>>,
    /// Those that the preconditioner stores, on all ranks.
    pub values: u64,
    pub engine: Engine,
}

impl<W: WideScalar> Stage<W> {
    /// Without a matrix there is no preconditioner to build. Collective.
    pub fn new(method: &Method, problem: &Problem<W>, deadline: Deadline) -> Result<Self> {
        let build = |a| precond::build(&method.precond, a, problem.purpose(method, deadline));
        Self::around(method, problem, problem.source().map_or(Ok(None), build)?)
    }

    pub fn around(
        method: &Method,
        problem: &Problem<W>,
        preconditioner: Option<Built<W>>,
    ) -> Result<Self> {
        let values = preconditioner.as_ref().map_or(0, |built| built.view().entries);
        Ok(Self {
            method: method.clone(),
            preconditioner,
            values,
            engine: method.engine(&problem.rows)?,
        })
    }
}

/// The first stage that builds, for an inner solver, which has no later chance. Collective.
pub(crate) fn first_stage<W: WideScalar>(
    method: &Method,
    a: &Matrix<W>,
    purpose: Purpose,
) -> Result<(Method, Option<Built<W>>)> {
    let problem = Problem {
        rows: a.row_partition().clone(),
        a: a.operator(),
        matrix: Some(a.clone()),
        separate: None,
        null_space: None,
        preconditioner: None,
        vectors: purpose.vectors,
        outer: Some(purpose),
    };
    Planner::start(method, &problem, false).map(|(_, stage)| (stage.method, stage.preconditioner))
}

/// As [`first_stage`], for a preconditioner on its own. Collective.
pub(crate) fn first_that_builds<W: WideScalar>(
    config: &Precond,
    a: &Matrix<W>,
    purpose: Purpose,
) -> Result<Option<Built<W>>> {
    let method = if purpose.symmetric { Method::cg() } else { Method::auto() };
    first_stage(&method.precond(config.clone()), a, purpose).map(|(_, built)| built)
}

impl Method {
    pub(super) fn name(&self) -> String {
        format!("{} with {}", self.solver, self.precond.kind)
    }

    /// The method and its settings, without its preconditioner.
    pub(crate) fn view(&self, precision: Precision) -> View {
        let stop = self.stop(precision);
        let settings = [
            Some(format!("in {precision}, to rtol {:e}", stop.rtol)),
            (stop.atol > 0.0).then(|| format!("atol {:e}", stop.atol)),
            Some(format!("at most {} iterations", stop.max_iterations)),
            self.max_seconds.map(|seconds| format!("at most {seconds} s")),
            self.projected_guess.map(|count| format!("a guess from {count} solutions")),
            self.restart.map(|restart| format!("restart {restart}")),
            self.basis_precision.map(|precision| format!("basis in {precision}")),
            self.shadows.map(|shadows| format!("{shadows} shadow vectors")),
            self.spectrum.map(|[least, greatest]| format!("spectrum {least} to {greatest}")),
        ];
        View::new(self.solver, 0)
            .note(settings.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }

    pub(crate) fn has_outer_settings(&self) -> bool {
        self.max_seconds.is_some() || self.reorder.is_some() || self.projected_guess.is_some()
    }
}
