//! Runs one stage, for vectors of any precision, and says how it ended.

use std::sync::Mutex;

use biloba_core::krylov::{Cause, Iterate, Reason, Report, Stop, System};
use biloba_core::{Block, Deadline, InSense, LinOp, Result, Sense, WideScalar, ensure, error};

use super::accuracy::MatrixGauge;
use super::adjoint::Adjoint;
use super::diagnosis::Diagnosis;
use super::findings::Findings;
use super::guess::Projection;
use super::monitor::{Monitor, NARROW_PATIENCE};
use super::policy::Policy;
use super::{Control, DecoupledRows, Problem, Stage, Update};
use crate::config::Algorithm;
use crate::null_space::Projected;
use crate::precond::{Errors, GatheredFactors, Linearity, Pivots, is_recoverable};
use crate::profile::Recorded;
use crate::{Method, View};

pub(crate) struct Driver<W: WideScalar> {
    pub problem: Problem<W>,
    pub monitor: Monitor,
    pub policy: Policy,
    /// The method as the user gave it, with the current tolerances.
    asked: Method,
    pub stop: Stop,
    stage: Stage<W>,
    findings: Findings<W>,
    /// That of the current solve, or of the last.
    sense: Sense,
    /// Made by the first solve that needs it.
    adjoint: Option<Adjoint<W>>,
    /// For each sense.
    projections: [Option<Projection>; 2],
    /// A buffer for projecting the null space out of the preconditioner's input.
    projected: Mutex<Option<Block>>,
}

/// A residual `b - exact x` that is to meet a tolerance.
#[derive(Clone, Copy)]
pub(crate) struct Goal<'a> {
    exact: &'a dyn LinOp,
    b: &'a Block,
    stop: Stop,
}

/// Where an attempt stands, the same on every rank.
#[derive(Clone, Copy)]
pub(crate) struct Iteration<'a> {
    pub stage: &'a Method,
    /// The entries that its preconditioner stores.
    pub values: u64,
    /// The iterations of all attempts of this solve.
    pub total: usize,
    /// Those of the method's current run.
    pub residuals: &'a [f64],
    pub stop: Stop,
    pub deadline: Deadline,
}

/// Says after an iteration whether to end the attempt.
type Review<'a, W> = dyn FnMut(&Problem<W>, Iteration<'_>) -> bool + 'a;

/// How an attempt ended.
pub(crate) enum Ending {
    /// In success, or by the callback or the clock.
    Over(Report),
    /// The preconditioner is of older values, and this update may rescue the solve.
    Stale(Update),
    Failed(Failure),
}

pub(crate) struct Failure {
    /// It counts the iterations of all attempts.
    pub report: Report,
    own_iterations: usize,
}

impl Failure {
    /// Whether its cause is one that no method could mend.
    pub fn is_final(&self) -> bool {
        self.report.cause.is_some_and(Cause::is_final)
    }

    pub fn has_run_out(&self) -> bool {
        self.report.reason == Reason::MaxIterations
    }

    pub fn describe(&self, stage: &Method) -> String {
        let (name, own, Report { reason, true_residual, .. }) =
            (stage.name(), self.own_iterations, self.report);
        format!("{name} ended as {reason} after {own} iterations, at {true_residual:.1e}")
    }
}

impl<W: WideScalar> Driver<W> {
    /// Collective.
    pub fn new(asked: &Method, problem: Problem<W>, stage: Stage<W>) -> Result<Self> {
        let (comm, stop) = (problem.rows.context().comm(), asked.stop(problem.vectors));
        Ok(Self {
            findings: Findings::of(&problem)?,
            monitor: Monitor::new(comm, asked.max_seconds, stop.max_iterations),
            policy: Policy::default(),
            asked: asked.clone(),
            stop,
            stage,
            sense: Sense::Plain,
            adjoint: None,
            projections: [None, None],
            projected: Mutex::default(),
            problem,
        })
    }

    pub fn asked(&self) -> &Method {
        &self.asked
    }

    pub fn stage(&self) -> &Stage<W> {
        &self.stage
    }

    /// Later solves start from `stage` too.
    pub fn switch_to(&mut self, stage: Stage<W>) {
        self.stage = stage;
        self.policy.forget();
    }

    /// Collective.
    pub fn solve(
        &mut self,
        control: &mut dyn Control<W>,
        (sense, exact): (Sense, Option<&dyn LinOp>),
        b: &Block,
        x: &mut Block,
    ) -> Result<Report> {
        self.monitor.begin_solve()?;
        x.expect_columns(b)?;
        if sense == Sense::Adjoint && self.adjoint.is_none() {
            self.adjoint = Some(Adjoint::of(&self.problem)?);
        }
        self.sense = if let Some(Adjoint::Same) = self.adjoint { Sense::Plain } else { sense };
        let (a, solutions) = (self.posed().0.a.clone(), self.asked.projected_guess.unwrap_or(0));
        let projection = &mut self.projections[sense as usize];
        if projection.is_none() && solutions > 0 && b.columns() == 1 {
            *projection = Some(Projection::new(self.problem.rows.context(), x, solutions)?);
        }
        let is_definite = self.stage.method.solver.needs_definite();
        let is_single = |_: &&mut Projection| b.columns() == 1;
        projection
            .iter_mut()
            .filter(is_single)
            .try_for_each(|it| it.guess(&*a, is_definite, b, x))?;
        let stop = self.stop;
        let report = control.run(self, Goal { exact: exact.unwrap_or(&*a), b, stop }, x);
        if report.as_ref().is_ok_and(Report::succeeded) {
            self.projections[sense as usize]
                .iter_mut()
                .filter(is_single)
                .try_for_each(|it| it.record(b, x))?;
        }
        report
    }

    fn posed(&mut self) -> (&Problem<W>, &mut Findings<W>) {
        Adjoint::posed(&mut self.adjoint, self.sense, (&self.problem, &mut self.findings))
    }

    /// Runs the stage once, and adds its iterations to those `spent`. With a `patience`, it must gain
    /// a digit in that many iterations. Collective.
    pub fn attempt(
        &mut self,
        goal: Goal<'_>,
        spent: &mut usize,
        patience: Option<usize>,
        review: &mut Review<'_, W>,
        x: &mut Block,
    ) -> Result<Ending> {
        let can_widen = self.stage.preconditioner.as_ref().is_some_and(|built| built.can_widen());
        self.monitor.begin_stage(can_widen.then_some(NARROW_PATIENCE).or(patience));
        let mut report = self.run_stage(goal, *spent, review, x)?;
        let own_iterations = report.iterations;
        *spent += own_iterations;
        report.iterations = *spent;
        if report.reason == Reason::RoundingFloor
            && let Some(singular) = self.diagnose(goal)?
        {
            (report.reason, report.cause) = (Reason::Stagnated, Some(singular));
        }
        let is_over = report.succeeded() || self.monitor.ended.is_some();
        let failure = Failure { report, own_iterations };
        let may_be_rescued = !is_over && !failure.has_run_out() && !failure.is_final();
        if let Some(update) = self.policy.next().filter(|_| may_be_rescued) {
            return Ok(Ending::Stale(update));
        }
        let gain = self.stage.engine.first_residual / report.true_residual.max(f64::EPSILON);
        self.policy.observe(own_iterations, gain.log10(), failure.has_run_out());
        Ok(if is_over { Ending::Over(report) } else { Ending::Failed(failure) })
    }

    /// Looks for a cause in the system itself. Collective.
    pub fn find_cause(&mut self, goal: Goal<'_>, failure: &mut Failure) -> Result<()> {
        let cause = &mut failure.report.cause;
        // A system whose residual has met the tolerance is consistent.
        if cause.is_none_or(Cause::is_final) {
            *cause = self.diagnose(goal)?.or(*cause);
        }
        Ok(())
    }

    /// The report of a solve that is given up, with its likeliest cause. An `obstacle` is what kept
    /// the caller from trying more.
    pub fn explain(&mut self, mut report: Report, obstacle: Option<Cause>) -> Report {
        let needs_symmetry = self.stage.method.solver.needs_symmetry();
        let mismatch =
            self.posed().1.diagnosis.as_ref().and_then(|found| found.mismatch(needs_symmetry));
        report.cause =
            mismatch.or(obstacle).filter(|_| report.reason != Reason::TimeLimit).or(report.cause);
        report
    }

    /// Why no stage at all could reach the goal, if that can be shown. Collective.
    fn diagnose(&mut self, goal: Goal<'_>) -> Result<Option<Cause>> {
        let (problem, findings) = self.posed();
        let Some(a) = &problem.matrix else { return Ok(None) };
        let diagnosis = match &mut findings.diagnosis {
            Some(known) => known,
            unknown => unknown.insert(Diagnosis::of(problem, a)?),
        };
        let proof = diagnosis.inconsistency(goal.b, goal.stop)?;
        let Pivots { is_singular, dependent_row: row, .. } = self.pivots();
        // Factors of a singular matrix solve any consistent system, as far as rounding allows.
        let is_attainable = goal.stop.rtol > 1e3 * self.problem.vectors.epsilon();
        let is_blamed =
            is_singular && self.problem.separate.is_none() && (is_attainable || proof.is_some());
        Ok(is_blamed
            .then_some(Cause::Singular { row })
            .filter(|_| row.is_some() || proof.is_none())
            .or(proof))
    }

    /// Prepares another attempt, with decoupled rows solved first or with the preconditioner in f64.
    /// The first is for a preconditioner that needs it, or if the caller `doubts_signs`. Returns a
    /// note of the repair, if one applies. Collective.
    pub fn repair(&mut self, failure: &Failure, doubts_signs: bool) -> Result<Option<String>> {
        let Stage { method, preconditioner, engine, .. } = &mut self.stage;
        let note = |repair| Ok(Some(format!("{}, so {repair}", failure.describe(method))));
        let Some(source) = self.problem.source() else { return Ok(None) };
        let (problem, findings) =
            Adjoint::posed(&mut self.adjoint, self.sense, (&self.problem, &mut self.findings));
        if let Some(a) = &problem.matrix
            && findings.decoupled_rows.is_none()
            && (doubts_signs || method.precond.properties().needs_one_sign)
        {
            findings.decoupled_rows = DecoupledRows::of_another_sign(a)?;
            if findings.decoupled_rows.is_some() {
                return note("the rows that couple to nothing are solved first");
            }
        }
        let Some(narrow) = preconditioner.as_mut().filter(|built| built.can_widen()) else {
            return Ok(None);
        };
        narrow.widen(source)?;
        engine.forget();
        self.policy.forget();
        note("the preconditioner was rebuilt in f64")
    }

    /// The complete factors of the matrix, in f64 if they can be. Collective.
    pub fn exact_factors(&mut self) -> Result<&GatheredFactors<W>> {
        let Stage { preconditioner, engine, .. } = &mut self.stage;
        let own = self.problem.matrix.as_ref().filter(|_| self.problem.separate.is_none());
        let built = preconditioner.as_mut().filter(|built| built.as_factors().is_some());
        let (Some(a), Some(built)) = (own, built) else {
            return Err(error!(
                InvalidInput,
                "the solver has no factors of its matrix: name `lu`, `cholesky` or `ldlt`"
            ));
        };
        let is_stale = self.policy.has_stale_values();
        ensure!(
            !is_stale,
            InvalidInput,
            "the factors are of an earlier matrix: refresh the solver"
        );
        if built.can_widen() {
            built.widen(a)?;
            engine.forget();
            self.policy.forget();
        }
        Ok(built.as_factors().expect("it was checked"))
    }

    /// Whether the factors solve on their own, and the stage's method only stands by. That takes the
    /// regular factors of this very matrix, and a user who named no method.
    fn is_direct(&self) -> bool {
        let Problem { separate, null_space, .. } = &self.problem;
        self.asked.solver == Algorithm::Auto
            && self.stage.method.precond.properties().factors.is_some()
            && (separate.is_none() && null_space.is_none() && !self.policy.has_stale_values())
            && !self.pivots().is_singular
    }

    fn run_stage(
        &mut self,
        goal: Goal<'_>,
        spent: usize,
        review: &mut Review<'_, W>,
        x: &mut Block,
    ) -> Result<Report> {
        self.stage.engine.is_direct = self.is_direct();
        let Self { problem, stage, monitor, policy, findings, adjoint, .. } = self;
        let (posed, findings) = Adjoint::posed(adjoint, self.sense, (problem, findings));
        let Stage { method, preconditioner, values, engine } = stage;
        if let Some(rows) = &findings.decoupled_rows {
            problem.rows.context().agree_on_kernel(rows.solve(goal.b, x))?;
        }
        let built = preconditioner.as_deref().map(|built| built as &dyn LinOp);
        let has_inverse =
            built.is_some() && method.precond.properties().errors == Errors::Estimated;
        let preconditioner = problem.preconditioner.as_deref().or(built);
        let (is_two_sided, input) = (method.solver.needs_symmetry(), &self.projected);
        let projected = problem.null_space.as_deref().map(|basis| Projected {
            preconditioner,
            basis,
            is_two_sided,
            input,
        });
        let preconditioner = projected.as_ref().map(|op| op as &dyn LinOp).or(preconditioner);
        let turned = preconditioner.map(|op| InSense(self.sense, op));
        let recorded = turned.as_ref().map(|op| Recorded(op, problem.rows.context()));
        let preconditioner = recorded.as_ref().map(|op| op as &dyn LinOp);
        let system = System { a: &*posed.a, exact: goal.exact, preconditioner, has_inverse };
        let scaled = posed.matrix.as_ref().zip(posed.scales.as_ref());
        let mut gauge = findings
            .accuracy
            .as_mut()
            .zip(scaled)
            .map(|(kept, (a, scales))| MatrixGauge { kept, a, scales });

        engine.has_user_monitor = monitor.has_callback;
        // A GPU runs ahead, so it may report a few more iterations after the stage is told to stop.
        let mut gave_way_at = usize::MAX;
        let observe = &mut |iteration, residual, is_new_run, iterate: Iterate<'_>| {
            monitor.observe(spent + iteration, residual, is_new_run, iterate).or_else(|| {
                let run = monitor.latest_run();
                let gives_way = match policy.next() {
                    _ if iteration > gave_way_at => true,
                    Some(_) => {
                        let ends = [residual, goal.stop.rtol.max(f64::EPSILON)];
                        policy.is_overdue(run.len(), ends.map(|it| (run[0] / it).log10()))
                    }
                    None => review(
                        problem,
                        Iteration {
                            stage: method,
                            values: *values,
                            total: spent + iteration,
                            residuals: run,
                            stop: goal.stop,
                            deadline: monitor.deadline,
                        },
                    ),
                };
                gave_way_at = if gives_way { iteration } else { usize::MAX };
                gives_way.then_some(Reason::Stagnated)
            })
        };
        let stop =
            Stop { max_iterations: goal.stop.max_iterations.saturating_sub(spent), ..goal.stop };
        engine.solve(system, gauge.as_mut().map(|gauge| gauge as _), stop, observe, goal.b, x)
    }

    /// Takes note that `problem` has changed. `is_new` is false if the same matrix was given again.
    /// Collective.
    pub fn take_new_values(&mut self, is_new: bool) -> Result<()> {
        // The estimate of the spectrum is out of date.
        self.stage.engine.forget();
        self.adjoint = None;
        self.findings.revise(&mut self.problem, is_new)
    }

    /// Applies `update` to the preconditioner and returns what was done. If the new values do not
    /// suit something that was chosen for the old ones, it is rebuilt. Collective.
    pub fn renew(&mut self, update: Update, control: &mut dyn Control<W>) -> Result<Update> {
        let (problem, stage) = (&self.problem, &mut self.stage);
        match (update, &mut stage.preconditioner, problem.source()) {
            (Update::Refreshed, Some(built), Some(source)) => {
                stage.engine.forget();
                let asked = self.asked.precond.properties();
                // What varies is an inner solver, whose own choices may turn out otherwise too.
                let may_differ = asked.leaves_a_choice || asked.linearity == Linearity::Varying;
                match built.refresh(source).inspect_err(|_| self.policy.require_refresh()) {
                    Err(error) if may_differ && is_recoverable(error.kind()) => {
                        return self.renew(Update::Rebuilt, control);
                    }
                    outcome => outcome?,
                }
            }
            (Update::Rebuilt, ..) => *stage = control.rebuild(&self.asked, problem)?,
            _ => {}
        }
        self.policy.note(update);
        Ok(update)
    }

    /// Collective.
    pub fn stop_as(&mut self, other: &Method) -> Result<()> {
        let Method { rtol, atol, max_iters, accept_floor, .. } = *other;
        let method = Method { rtol, atol, max_iters, accept_floor, ..self.asked.clone() };
        method.check_on(self.problem.rows.context().comm())?;
        (self.stop, self.asked) = (method.stop(self.problem.vectors), method);
        Ok(())
    }

    pub fn pivots(&self) -> Pivots {
        self.stage.preconditioner.as_ref().map(|built| built.pivots()).unwrap_or_default()
    }

    /// With the `notes` of its control.
    pub fn view(&self, notes: &[String]) -> View {
        let Method { rtol, atol, max_iters, .. } = self.asked;
        let mut view = Method { rtol, atol, max_iters, ..self.stage.method.clone() }
            .view(self.problem.vectors);
        let direct = "runs only if the factors, with plain refinement, fall short";
        view.notes.extend(self.is_direct().then(|| direct.into()));
        view.notes.extend_from_slice(notes);
        let null_vectors = self.problem.null_space.iter().map(|basis| basis.vectors.columns());
        view.notes.extend(null_vectors.map(|count| format!("a null space of dimension {count}")));
        view.notes.extend(self.policy.has_acted().then(|| self.policy.to_string()));
        view.part(match (&self.stage.preconditioner, &self.problem.preconditioner) {
            (Some(built), _) => built.view(),
            (_, Some(_)) => View::new("custom", 0),
            _ => View::new(self.stage.method.precond.kind, 0),
        })
    }
}
