//! Runs the stages of a solver, for vectors of any precision.

use std::sync::{Arc, Mutex};

use biloba_core::krylov::{Reason, Report, Stop, System};
use biloba_core::{Block, LinOp, Precision, Result, WideScalar, ensure};

use super::facts::Facts;
use super::lone_rows::LoneRows;
use super::method::{Algorithm, Method};
use super::stage::Stage;
use super::watch::Watch;
use super::{View, auto};
use crate::null_space::{Basis, Projected};
use crate::precond::Kind;
use crate::profile::Recorded;
use crate::{Matrix, Partition, Precond};

/// The operators of a solver.
pub(super) struct Problem<W: WideScalar> {
    pub rows: Partition,
    pub a: Arc<dyn LinOp>,
    /// What preconditioners are built from.
    pub matrix: Option<Matrix<W>>,
    pub null_space: Option<Arc<Basis>>,
    /// The user's own.
    pub preconditioner: Option<Arc<dyn LinOp>>,
    pub vectors: Precision,
}

pub(super) struct Driver<W: WideScalar> {
    pub problem: Problem<W>,
    pub watch: Watch,
    stop: Stop,
    stage: Stage<W>,
    /// The stages that are still to try, the next one last.
    later: Vec<Method>,
    /// What `auto` saw and did.
    choices: Vec<String>,
    is_auto: bool,
    /// Those to solve before iterating, once their signs have been in the way.
    lone_rows: Option<LoneRows>,
    projected: Mutex<Option<Block>>,
}

impl<W: WideScalar> Driver<W> {
    /// Collective.
    pub fn new(method: &Method, problem: Problem<W>) -> Result<Self> {
        let Problem { rows, a, matrix, preconditioner, vectors, .. } = &problem;
        let (mut method, kind) = (method.clone(), method.precond.kind);
        if preconditioner.is_some() || matrix.is_none() {
            let cause =
                if matrix.is_none() { "without a matrix" } else { "beside one of your own" };
            ensure!(
                matches!(kind, Kind::Auto | Kind::None),
                InvalidInput,
                "the preconditioner {kind} cannot be built {cause}"
            );
            method.precond = Precond::none();
        }
        let (mut later, mut choices) = (vec![method.clone()], Vec::new());
        let is_auto = method.solver == Algorithm::Auto || method.precond.kind == Kind::Auto;
        if is_auto {
            let noise = if matrix.is_some() { 0.0 } else { vectors.epsilon() };
            let facts = Facts::of(rows, &**a, noise, matrix.as_ref())?;
            choices.push(format!("auto saw {}", facts.describe()));
            later = auto::ladder(&method, facts);
            if preconditioner.is_some() {
                // Nothing is known of it, not even that it stays the same.
                later = vec![Method { solver: Algorithm::Fgmres, ..method.clone() }];
            }
            later.reverse();
        }
        let stage = problem.next_stage(&mut later, &mut choices)?;
        let stop = method.stop(*vectors);
        let watch = Watch::new(rows.context().comm(), method.max_seconds, stop.max_iterations);
        let (lone_rows, projected) = (None, Mutex::default());
        Ok(Self { problem, watch, stop, stage, later, choices, is_auto, lone_rows, projected })
    }

    /// A stage that was reached stays for later solves. Collective.
    pub fn solve(&mut self, exact: Option<&dyn LinOp>, b: &Block, x: &mut Block) -> Result<Report> {
        self.watch.begin_solve()?;
        let mut spent = 0;
        loop {
            let mut report = self.run_stage(exact, spent, b, x)?;
            let own = report.iterations;
            report.iterations += spent;
            spent = report.iterations;
            let over = matches!(
                report.reason,
                Reason::Converged | Reason::MaxIterations | Reason::TimeLimit | Reason::Stopped
            );
            if over || self.watch.ended.is_some() {
                return Ok(report);
            }
            let repair = self.repair()?;
            if repair.is_none() && self.later.is_empty() {
                return Ok(report);
            }
            let (name, Report { reason, true_residual, .. }) = (name(&self.stage.method), report);
            let ending =
                format!("{name} ended as {reason} after {own} iterations, at {true_residual:.1e}");
            if let Some(repair) = repair {
                self.choices.push(format!("{ending}, so {repair}"));
                continue;
            }
            self.choices.push(ending);
            match self.problem.next_stage(&mut self.later, &mut self.choices) {
                Ok(stage) => self.stage = stage,
                // Nothing stronger can be had, so this stage goes on, and now with patience.
                Err(error) if auto::is_passable(error.kind()) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Removes a cause of failure that lies outside the method, and says how. Collective.
    fn repair(&mut self) -> Result<Option<&'static str>> {
        let (Some(a), stage) = (&self.problem.matrix, &mut self.stage) else { return Ok(None) };
        if self.lone_rows.is_none() && (self.is_auto || stage.method.precond.kind == Kind::Amg) {
            self.lone_rows = LoneRows::of_another_sign(a)?;
            if self.lone_rows.is_some() {
                return Ok(Some("the rows that couple to nothing are solved first"));
            }
        }
        let Some(preconditioner) = &mut stage.preconditioner else { return Ok(None) };
        let widened = preconditioner.widen(a)?;
        stage.engine.forget();
        Ok(widened.then_some("the preconditioner was rebuilt in f64"))
    }

    fn run_stage(
        &mut self,
        exact: Option<&dyn LinOp>,
        spent: usize,
        b: &Block,
        x: &mut Block,
    ) -> Result<Report> {
        let Self { problem, stage, watch, .. } = self;
        if let Some(rows) = &self.lone_rows {
            problem.rows.context().agree_on_kernel(rows.solve(b, x))?;
        }
        let built = stage.preconditioner.as_deref().map(|built| built as &dyn LinOp);
        let preconditioner = problem.preconditioner.as_deref().or(built);
        let input = stage.method.solver.needs_symmetry().then_some(&self.projected);
        let projected =
            problem.null_space.as_deref().map(|basis| Projected { preconditioner, basis, input });
        let preconditioner = projected.as_ref().map(|op| op as &dyn LinOp).or(preconditioner);
        let recorded = preconditioner.map(|op| Recorded(op, problem.rows.context()));
        let preconditioner = recorded.as_ref().map(|op| op as &dyn LinOp);
        let system = System { a: &*problem.a, exact: exact.unwrap_or(&*problem.a), preconditioner };
        let stop =
            Stop { max_iterations: self.stop.max_iterations.saturating_sub(spent), ..self.stop };
        watch.begin_stage(!self.later.is_empty());
        let observe = &mut |iteration, residual| watch.observe(spent + iteration, residual);
        stage.engine.solve(system, stop, observe, b, x)
    }

    /// Follows a change of `problem`. Collective.
    pub fn update(&mut self, refresh: bool) -> Result<()> {
        // What a method has learnt of the spectrum is out of date.
        self.stage.engine.forget();
        if let (Some(_), Some(a)) = (&self.lone_rows, &self.problem.matrix) {
            self.lone_rows = LoneRows::of_another_sign(a)?;
        }
        match (&mut self.stage.preconditioner, &self.problem.matrix) {
            (Some(preconditioner), Some(a)) if refresh => preconditioner.refresh(a),
            _ => Ok(()),
        }
    }

    pub fn view(&self) -> View {
        let mut view = self.stage.method.view(self.problem.vectors);
        view.notes.extend(self.choices.iter().cloned());
        let null_vectors = self.problem.null_space.iter().map(|basis| basis.vectors.columns());
        view.notes.extend(null_vectors.map(|count| format!("a null space of dimension {count}")));
        view.part(match (&self.stage.preconditioner, &self.problem.preconditioner) {
            (Some(built), _) => built.view(),
            (_, Some(_)) => View::new("custom", 0),
            _ => View::new(Kind::None, 0),
        })
    }
}

impl<W: WideScalar> Problem<W> {
    /// Takes stages from the end of `later` until one builds. Collective.
    fn next_stage(&self, later: &mut Vec<Method>, choices: &mut Vec<String>) -> Result<Stage<W>> {
        loop {
            let method = later.pop().expect("there is a stage to try");
            let error = match Stage::new(&method, &self.rows, self.matrix.as_ref(), self.vectors) {
                Ok(stage) => return Ok(stage),
                Err(error) => error,
            };
            choices.push(format!("{} was passed over: {error}", name(&method)));
            if later.is_empty() || !auto::is_passable(error.kind()) {
                return Err(error);
            }
        }
    }
}

fn name(method: &Method) -> String {
    format!("{} with {}", method.solver, method.precond.kind)
}
