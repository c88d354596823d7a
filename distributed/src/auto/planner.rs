//! Carries out what [`Choice`] decides: builds stages, runs them, and tells it what happened.

use biloba_core::factor::{DirectKind, DirectOptions};
use biloba_core::krylov::{Reason, Report};
use biloba_core::{Block, Deadline, ErrorKind, Result, WideScalar, ensure};

use super::choice::{Action, Choice, Event, Setback};
use super::facts::Facts;
use super::forecast::CostModel;
use super::plan::Plan;
use super::tuning::PATIENCE;
use crate::comm::ReduceOp;
use crate::config::Algorithm;
use crate::precond::{
    Analysed, Built, Chooser, Choosers, GatheredFactors, Purpose, is_recoverable,
};
use crate::solver::{
    Control, Driver, Ending, Failure, Goal, Iteration, Problem, Stage, Update, symmetries,
};
use crate::{Matrix, Method, Precond};

pub(crate) struct Planner<W: WideScalar> {
    choice: Choice,
    /// The direct solver's symbolic phase, between its forecast and its factors.
    analysed: Option<Analysed<W>>,
    /// Whether the plan relies on having seen that the matrix is Hermitian, or symmetric.
    symmetries: [bool; 2],
    /// Whether the values have changed since those were last checked.
    has_new_values: bool,
}

impl<W: WideScalar> Planner<W> {
    /// Makes the plan and builds its first stage. `can_give_way` is false if the caller cannot fall
    /// back to later stages. Collective.
    pub fn start(
        method: &Method,
        problem: &Problem<W>,
        can_give_way: bool,
    ) -> Result<(Self, Stage<W>)> {
        let mut planner = Self::new(method, problem, can_give_way)?;
        let mut is_timed = [method.max_seconds.is_some()];
        if can_give_way && planner.choice.weighs_factors() {
            problem.rows.context().comm().all_reduce_in_place(&mut is_timed, ReduceOp::Max)?;
        }
        // The time limit applies only to solves, so defer a long factorisation to the first.
        if can_give_way && is_timed[0] && planner.choice.is_next_long() {
            planner.choice.step(Event::Deferred);
            let solver =
                if method.solver == Algorithm::Auto { Algorithm::Gmres } else { method.solver };
            let bare = Method { solver, precond: Precond::none(), ..method.clone() };
            return Ok((planner, Stage::around(&bare, problem, None)?));
        }
        let event = if can_give_way && !is_timed[0] && problem.separate.is_none() {
            Event::Wanted
        } else {
            Event::Hurried
        };
        let stage = planner.next_stage(event, problem, Deadline::default());
        Ok((planner, stage.expect("a plan has a first stage")?))
    }

    fn new(method: &Method, problem: &Problem<W>, can_give_way: bool) -> Result<Self> {
        let mut method = method.clone();
        if method.precond.is_auto() && !problem.takes_a_preconditioner() {
            method.precond = Precond::none();
        }
        problem.expect_buildable(&method.precond)?;
        let (mut notes, mut symmetries, chooses) =
            (Vec::new(), [false; 2], method.precond.is_auto());
        let plan = if method.is_named() {
            Plan::only(method)
        } else if problem.preconditioner.is_some() {
            // The user's preconditioner may be nonsymmetric, and may vary between applications.
            Plan::only(Method { solver: Algorithm::Fgmres, ..method })
        } else {
            let facts = Facts::of(problem, chooses)?;
            notes.push(format!("auto saw {}", facts.describe()));
            symmetries = [facts.hermitian, facts.symmetric];
            Plan::new(&method, facts, can_give_way)
        };
        let model = problem.source().filter(|_| chooses).map(CostModel::of).transpose()?;
        let choice = Choice::new(plan, model, notes);
        Ok(Self { choice, analysed: None, symmetries, has_new_values: false })
    }

    /// The stage that follows `event`, or the error of the last that was tried. `None` if there was
    /// none to try. Collective.
    pub(super) fn next_stage(
        &mut self,
        event: Event<'_>,
        problem: &Problem<W>,
        deadline: Deadline,
    ) -> Option<Result<Stage<W>>> {
        let (mut action, mut last) = (self.choice.step(event), None);
        loop {
            let built = match self.with_evidence(action, problem, deadline) {
                Action::Build(method) => Stage::new(&method, problem, deadline),
                Action::Factor(method) => self.factor(&method, problem, deadline),
                _ => return last,
            };
            let setback = |error| Setback { error, is_late: problem.has_passed(deadline) };
            action = self.choice.step(Event::Built(built.as_ref().map(drop).map_err(setback)));
            last = Some(built);
        }
    }

    /// Gathers the evidence that `action` asks for, and returns what follows from it. Collective.
    fn with_evidence(
        &mut self,
        mut action: Action,
        problem: &Problem<W>,
        deadline: Deadline,
    ) -> Action {
        loop {
            action = match action {
                Action::Sample(method) => {
                    let (a, options) = direct_options(&method, problem, deadline);
                    // If it fails, so will the symbolic phase, which says why.
                    self.choice.step(Event::Sampled(Analysed::sample(a, options).ok().flatten()))
                }
                Action::Analyse(method) => self.analyse(&method, problem, deadline).0,
                action => return action,
            }
        }
    }

    /// Runs the symbolic phase, and returns what the choice makes of it. Collective.
    fn analyse(
        &mut self,
        method: &Method,
        problem: &Problem<W>,
        deadline: Deadline,
    ) -> (Action, Result<()>) {
        let (a, mut options) = direct_options(method, problem, deadline);
        // Cholesky may still fall back to LDLT, whose analysis serves both.
        if options.kind == DirectKind::Cholesky {
            options.kind = DirectKind::Ldlt;
        }
        let analysed = Analysed::new(a, options);
        let cost = analysed.as_ref().map(|it| it.cost).map_err(|error| {
            let is_late = error.kind() == ErrorKind::Limit && problem.has_passed(deadline);
            Setback { error, is_late }
        });
        (self.choice.step(Event::Analysed(cost)), analysed.map(|it| self.analysed = Some(it)))
    }

    /// Not by `precond::build`, which would repeat the symbolic phase and pay for the inertia.
    /// Collective.
    fn factor(
        &mut self,
        method: &Method,
        problem: &Problem<W>,
        deadline: Deadline,
    ) -> Result<Stage<W>> {
        problem.expect_time_left(deadline)?;
        ensure!(self.choice.obstacle.is_none(), Limit, "it does not fit in memory_limit_mb");
        if self.analysed.is_none() {
            self.analyse(method, problem, deadline).1?;
        }
        let analysed = self.analysed.as_ref().expect("it has just been analysed");
        let (a, options) = direct_options(method, problem, deadline);
        let factors = GatheredFactors::new(method.precond.kind, a, analysed, options)?;
        self.analysed = None;
        Stage::around(method, problem, Some(Box::new(factors)))
    }

    /// Whether the running stage is to be abandoned. The symbolic phase runs in the midst of it,
    /// since a method that stopped for that would lose its Krylov space. Collective.
    fn review(&mut self, problem: &Problem<W>, iteration: Iteration<'_>) -> bool {
        let action = self.choice.step(Event::Iterated(iteration));
        self.with_evidence(action, problem, iteration.deadline) == Action::Abandon
    }

    fn run_stages(
        &mut self,
        driver: &mut Driver<W>,
        goal: Goal<'_>,
        x: &mut Block,
    ) -> Result<Report> {
        let (Stage { method: stage, values, .. }, mut spent) = (driver.stage(), 0);
        let started = Event::Started {
            last: driver.policy.iterations,
            stage,
            values: *values,
            columns: x.columns(),
        };
        // The factors of a separate matrix are only another preconditioner.
        let started = Some(started).filter(|_| driver.problem.separate.is_none());
        match started.and_then(|it| self.next_stage(it, &driver.problem, driver.monitor.deadline)) {
            Some(Ok(stage)) => driver.switch_to(stage),
            Some(Err(error)) if !is_recoverable(error.kind()) => return Err(error),
            _ => {}
        }
        loop {
            // CG and MINRES never restart, so no other method would do better with their preconditioner.
            let solver = driver.stage().method.solver;
            let is_optimal = solver == Algorithm::Minres
                || (solver.needs_symmetry() && !driver.asked().precond.is_auto());
            let patience = (self.choice.has_next() && !is_optimal).then_some(PATIENCE);
            let review = &mut |problem: &Problem<W>, now: Iteration<'_>| self.review(problem, now);
            match driver.attempt(goal, &mut spent, patience, review, x)? {
                Ending::Over(report) => return Ok(report),
                Ending::Stale(update) => drop(driver.renew(update, self)?),
                Ending::Failed(failure) if self.is_outdated(&driver.problem, &failure)? => {
                    driver.renew(Update::Rebuilt, self)?;
                }
                Ending::Failed(mut failure) => {
                    // A stage that was only too slow says nothing against the system.
                    if !self.choice.has_decided() {
                        driver.find_cause(goal, &mut failure)?;
                    }
                    if failure.is_final() {
                        return Ok(failure.report);
                    }
                    if failure.has_run_out() || !self.fall_back(driver, &mut failure)? {
                        return Ok(driver.explain(failure.report, self.choice.obstacle));
                    }
                }
            }
        }
    }

    /// Whether new values call for a new plan: they have lost a symmetry that this one relies on, or
    /// it has no stage left. Collective.
    fn is_outdated(&mut self, problem: &Problem<W>, failure: &Failure) -> Result<bool> {
        if failure.has_run_out() || !std::mem::take(&mut self.has_new_values) {
            return Ok(false);
        }
        let now = if self.symmetries == [false; 2] { [false; 2] } else { symmetries(problem)? };
        let is_misled = self.symmetries.into_iter().zip(now).any(|(before, now)| before && !now);
        Ok(is_misled || (self.choice.is_exhausted() && !failure.is_final()))
    }

    /// Repairs the stage or builds the next. Returns whether anything is left to try. Collective.
    fn fall_back(&mut self, driver: &mut Driver<W>, failure: &mut Failure) -> Result<bool> {
        if !self.choice.has_decided()
            && let Some(repair) = driver.repair(failure, true)?
        {
            self.choice.notes.push(repair);
            return Ok(true);
        }
        let (stage, deadline) = (&driver.stage().method, driver.monitor.deadline);
        let (reason, note) = (failure.report.reason, Some(failure.describe(stage)));
        match self.next_stage(Event::Failed { stage, reason, note }, &driver.problem, deadline) {
            None => return Ok(false),
            Some(Ok(stage)) => driver.switch_to(stage),
            Some(Err(error)) if !is_recoverable(error.kind()) => return Err(error),
            Some(Err(_)) if driver.problem.has_passed(deadline) => {
                failure.report.reason = Reason::TimeLimit
            }
            // No later stage could be built, so this one runs again, and is no longer cut short.
            Some(Err(_)) => {}
        }
        Ok(failure.report.reason != Reason::TimeLimit)
    }
}

impl<W: WideScalar> Control<W> for Planner<W> {
    fn run(&mut self, driver: &mut Driver<W>, goal: Goal<'_>, x: &mut Block) -> Result<Report> {
        let report = self.run_stages(driver, goal, x);
        // The next solve may not need the gathered matrix.
        self.analysed = None;
        report
    }

    fn rebuild(&mut self, method: &Method, problem: &Problem<W>) -> Result<Stage<W>> {
        let (mut planner, stage) = Self::start(method, problem, true)?;
        planner.choice.matrices = self.choice.matrices;
        *self = Self { has_new_values: self.has_new_values, ..planner };
        Ok(stage)
    }

    fn note_new_values(&mut self) {
        (self.has_new_values, self.analysed) = (true, None);
        self.choice.step(Event::Renewed);
    }

    fn notes(&self) -> Vec<String> {
        let (seen, story) = self.choice.notes.split_at(self.choice.notes.len().min(1));
        seen.iter()
            .cloned()
            .chain(self.choice.ledger.notes())
            .chain(story.iter().cloned())
            .collect()
    }
}

/// Options under which an empty row is no error: `auto` solves consistent singular systems.
fn direct_options<'a, W: WideScalar>(
    method: &Method,
    problem: &'a Problem<W>,
    deadline: Deadline,
) -> (&'a Matrix<W>, DirectOptions) {
    let a = problem.source().expect("a direct stage has a matrix");
    let mut options = method.precond.direct_options(a, problem.purpose(method, deadline));
    options.tolerant = true;
    (a, options)
}

pub(crate) static CHOOSERS: Choosers = (&FirstStage, &FirstStage);

/// Takes the first stage that builds. A nested solver cannot fall back to a later one.
#[derive(Debug)]
struct FirstStage;

impl<W: WideScalar> Chooser<W> for FirstStage {
    fn settle(
        &self,
        method: &Method,
        a: &Matrix<W>,
        purpose: Purpose,
    ) -> Result<(Method, Option<Built<W>>)> {
        let (_, stage) = Planner::start(method, &Problem::nested(a, purpose), false)?;
        Ok((stage.method, stage.preconditioner))
    }
}
