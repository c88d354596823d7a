//! The choice of `auto`, as a function from a state and an event to an action. It sees no matrix, no
//! clock and no other rank, so equal events give equal actions everywhere.

use biloba_core::factor::{Cost, Sampled};
use biloba_core::krylov::{Cause, Reason};
use biloba_core::{Error, ErrorKind};

use super::forecast::{CostModel, Demand, Price, iterations_left};
use super::ledger::Ledger;
use super::plan::{Candidate, Plan, tests_definiteness};
use super::tuning::{
    FIRST_REVIEW, MARGIN, REVIEW_DIVISOR, RISK, SYMMETRIC_TRUST, TRUST, WORTH_TRYING,
};
use crate::Method;
use crate::precond::{Factors, Work, is_recoverable};
use crate::solver::Iteration;

pub(super) enum Event<'a> {
    /// A stage is needed: the first, or one to follow a stage that was found wanting.
    Wanted,
    /// The same, where factors must not be made only because they are likely to be quicker.
    Hurried,
    /// The caller would have the first stage built during the first solve.
    Deferred,
    /// A solve for so many `columns` begins with `stage`, whose preconditioner stores so many `values`. The
    /// `last` solve took so many iterations, if there was one.
    Started {
        last: usize,
        stage: &'a Method,
        values: u64,
        columns: usize,
    },
    Iterated(Iteration<'a>),
    /// The running `stage` has ended short of its goal, as `note` says.
    Failed {
        stage: &'a Method,
        reason: Reason,
        note: Option<String>,
    },
    /// A piece of the matrix has been ordered, unless it is too small for that.
    Sampled(Option<Sampled>),
    /// The direct solver's symbolic phase has run.
    Analysed(Result<Cost, Setback<'a>>),
    /// The stage that was asked for has been built, or not.
    Built(Result<(), Setback<'a>>),
    /// The values have changed.
    Renewed,
}

#[derive(Clone, Copy)]
pub(super) struct Setback<'a> {
    pub error: &'a Error,
    /// Whether the solve's time has run out, so that the error says nothing of the method.
    pub is_late: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Go on with the current stage.
    Continue,
    /// End the running stage, and report it as [failed](Event::Failed).
    Abandon,
    /// Forecast this direct stage from a piece of the matrix, and report it as [sampled](Event::Sampled).
    Sample(Box<Method>),
    /// Run the symbolic phase of this direct stage, and report it as [analysed](Event::Analysed).
    Analyse(Box<Method>),
    /// Build this stage, and report it as [built](Event::Built).
    Build(Box<Method>),
    /// The same for the direct stage, on the symbolic phase that is at hand, if any.
    Factor(Box<Method>),
    /// No other stage is to be had.
    GiveUp,
}

pub(super) struct Choice {
    plan: Plan,
    /// Present only where `auto` chooses the preconditioner, and so may choose a direct solver.
    model: Option<CostModel>,
    /// What was seen, forecast and chosen.
    pub notes: Vec<String>,
    pub ledger: Ledger,
    direct: Evidence,
    /// What stopped the direct solver.
    pub obstacle: Option<Cause>,
    /// The right-hand sides of this solve, and the solves with these values before it.
    columns: usize,
    solves: usize,
    /// The iterations that the running stage took last time, or is expected to take.
    iterations: f64,
    /// How many sets of values there have been.
    pub matrices: usize,
    is_trial: bool,
    next_review: usize,
    /// Set once the running stage is to be abandoned.
    verdict: Option<Successor>,
    awaited: Option<Awaited>,
}

/// What is known of the direct solver's price. Each is bought only if the one before leaves it a chance.
#[derive(Clone, Copy, PartialEq)]
enum Evidence {
    None,
    Sampled(Price),
    Analysed(Price),
    RuledOut,
}

#[derive(Clone, Copy, PartialEq)]
enum Successor {
    Next,
    Direct,
}

/// What the outcome of the last action is needed for.
enum Awaited {
    Comparison(Rival),
    /// To take the stage at this place out of the plan. If it cannot be built, the running one may stay.
    Stage {
        place: usize,
        is_needed: bool,
    },
}

/// What the direct solver is compared with.
struct Rival {
    role: Role,
    /// What it must beat, and for which right-hand sides.
    seconds: f64,
    demand: Demand,
    /// Why the direct solver took over, if it does.
    note: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Running,
    /// Built, and about to run.
    Ready,
    Next,
}

impl Choice {
    pub fn new(mut plan: Plan, model: Option<CostModel>, notes: Vec<String>) -> Self {
        let demand = Demand { matrices: 1, solves: plan.solves as f64, columns: 1 };
        let seconds =
            |stage: &Candidate| model.map_or(0.0, |it| demand.iterating(it.expected(stage)));
        let ledger = model.map(|model| Ledger::new(&plan, model)).unwrap_or_default();
        let first_sure = plan.open().find(|it| !it.1.is_trial).map_or(0.0, |it| seconds(it.1));
        let trials = plan.open().filter(|it| it.1.is_trial).map(|it| (it.0, seconds(it.1)));
        let best = trials.min_by(|a, b| a.1.total_cmp(&b.1));
        plan.keep_trial(best.filter(|it| WORTH_TRYING * it.1 <= first_sure).map(|it| it.0));
        Self {
            plan,
            model,
            notes,
            ledger,
            direct: Evidence::None,
            obstacle: None,
            columns: 1,
            solves: 0,
            iterations: 0.0,
            matrices: 1,
            is_trial: false,
            next_review: FIRST_REVIEW,
            verdict: None,
            awaited: None,
        }
    }

    pub fn step(&mut self, event: Event<'_>) -> Action {
        match event {
            Event::Hurried if !self.is_next_long() && !self.plan.is_guess => self.take(false, true),
            Event::Hurried if !self.is_next_long() => self.choose_for(0.0),
            Event::Wanted | Event::Hurried => self.choose(),
            Event::Started { last, stage, values, columns } => {
                self.iterations = if last > 0 { last as f64 } else { self.iterations };
                self.look_ahead(stage, values, columns)
            }
            Event::Deferred => {
                self.verdict = Some(Successor::Next);
                Action::Continue
            }
            Event::Iterated(iteration) => self.review(iteration),
            Event::Failed { stage, reason, note } => self.fall_back(stage, reason, note),
            Event::Sampled(sample) => {
                // What is too small for a sample is analysed if it has any chance.
                let price =
                    |model: CostModel| sample.map_or(model.least_direct(), |it| model.sampled(it));
                self.direct = self.model.map(price).map_or(Evidence::RuledOut, Evidence::Sampled);
                self.resume()
            }
            Event::Analysed(outcome) => self.weigh(outcome),
            Event::Built(outcome) => self.commit(outcome),
            Event::Renewed => {
                (self.solves, self.matrices) = (0, self.matrices + 1);
                Action::Continue
            }
        }
    }

    pub fn has_next(&self) -> bool {
        self.plan.open().next().is_some()
    }

    /// Whether it may choose a direct solver.
    pub fn weighs_factors(&self) -> bool {
        self.model.is_some()
    }

    /// Whether `auto` has chosen the preconditioner, and has no other left.
    pub fn is_exhausted(&self) -> bool {
        self.model.is_some() && !self.has_next()
    }

    /// Whether it has decided to abandon the running stage.
    pub fn has_decided(&self) -> bool {
        self.verdict.is_some()
    }

    /// Whether the next stage takes so long to build that a direct solver may be quicker.
    pub fn is_next_long(&self) -> bool {
        let is_long = |(_, next): (_, &Candidate)| {
            next.method.precond.properties().work == Work::ThresholdFill
        };
        self.model.is_some() && self.plan.open().next().is_some_and(is_long)
    }

    fn is_direct(&self, stage: &Method) -> bool {
        self.model.is_some() && stage.precond.properties().factors == Some(Factors::Gathered)
    }

    fn direct_stage(&self) -> Option<(usize, &Method)> {
        let mut stages = self.plan.open().map(|(place, stage)| (place, &stage.method));
        stages.find(|(_, stage)| self.is_direct(stage))
    }

    fn demand(&self) -> Demand {
        Demand {
            matrices: self.matrices,
            columns: self.columns,
            solves: self.plan.solves.div_ceil(self.columns) as f64,
        }
    }

    /// As many solves and matrices are expected as there have been. Factors so cost at most what iterating already has.
    fn look_ahead(&mut self, stage: &Method, values: u64, columns: usize) -> Action {
        (self.columns, self.solves) = (columns.max(1), self.solves + 1);
        self.ledger.begin_solve();
        let demand =
            Demand { solves: self.demand().solves.max(self.solves as f64), ..self.demand() };
        let is_open = (columns > 1 || self.solves > 1 || self.matrices > 1)
            && !self.has_decided()
            && self.plan.is_free;
        let Some(model) = self.model.filter(|_| is_open) else { return Action::Continue };
        let solve = self.iterations * model.iteration(stage, values);
        let set_up = if self.matrices > 1 { model.upkeep(stage, values) } else { 0.0 };
        let seconds = demand.iterating(Price { once: 0.0, set_up, solve }) / MARGIN;
        if !self.may_beat(seconds, demand) {
            return Action::Continue;
        }
        let (name, count) = (stage.name(), self.solves * columns);
        let note = format!(
            "for {count} right-hand sides of matrix {}, the forecast for {name} was {:.2} s",
            self.matrices,
            MARGIN * seconds
        );
        self.compare(Rival { role: Role::Ready, seconds, demand, note })
    }

    fn review(&mut self, iteration: Iteration<'_>) -> Action {
        let Iteration { stage, values, total, residuals, stop, .. } = iteration;
        self.ledger.count(values);
        let Some(model) = self.model.filter(|_| !self.has_decided()) else {
            return if self.has_decided() { Action::Abandon } else { Action::Continue };
        };
        if residuals.len() == 1 {
            self.next_review = FIRST_REVIEW;
        }
        if residuals.len() < self.next_review {
            return Action::Continue;
        }
        self.next_review += self.next_review / REVIEW_DIVISOR;
        let (done, demand) = (residuals.len() as f64, self.demand());
        let left = iterations_left(residuals, stop.rtol.max(f64::EPSILON));
        let room = stop.max_iterations.saturating_sub(total) as f64;
        let trust = if stage.solver.needs_symmetry() { SYMMETRIC_TRUST } else { TRUST };
        // The residual of a local method says little until the load has crossed the graph.
        let trust = if self.is_trial && 2.0 * done < self.iterations { 0.0 } else { trust };
        let trusted = left.min((self.iterations - done).max(trust * done));
        let seconds_of = |count: f64| {
            demand.iterating(Price {
                once: 0.0,
                set_up: 0.0,
                solve: count * model.iteration(stage, values),
            })
        };
        let is_hopeless = left > room && room <= total as f64;
        let seconds = if is_hopeless { f64::MAX } else { seconds_of(trusted) / MARGIN };
        let next = self.plan.open().next().map(|it| it.1);
        let next = next.filter(|next| self.is_trial && !self.is_direct(&next.method));
        let gives_way = next.is_some_and(|next| demand.iterating(model.expected(next)) < seconds);
        // Going on must not allocate, and a note does.
        if !gives_way && !self.may_beat(seconds, demand) {
            return Action::Continue;
        }
        let need = match left <= room {
            true => format!("{left:.0} more, or {:.2} s", seconds_of(left)),
            false => "no end".into(),
        };
        let note = format!("after {done} iterations, the forecast for {} was {need}", stage.name());
        if gives_way {
            self.notes.push(note);
            self.verdict = Some(Successor::Next);
            return Action::Abandon;
        }
        self.compare(Rival { role: Role::Running, seconds, demand, note })
    }

    fn fall_back(&mut self, stage: &Method, reason: Reason, note: Option<String>) -> Action {
        if !self.has_decided() {
            if reason == Reason::Indefinite && stage.solver.needs_symmetry() && self.model.is_some()
            {
                self.plan.rule_out_definite();
            }
            if !self.has_next() {
                return Action::GiveUp;
            }
            self.notes.extend(note);
        }
        self.choose()
    }

    fn choose(&mut self) -> Action {
        self.choose_for(self.demand().solves)
    }

    /// For no `solves`, only the set-ups are compared.
    fn choose_for(&mut self, solves: f64) -> Action {
        let (_, next) = self.plan.open().next().expect("there is a stage to try");
        let is_decided = self.verdict == Some(Successor::Direct);
        let Some(model) = self.model.filter(|_| !is_decided && !self.is_direct(&next.method))
        else {
            return self.take(is_decided, true);
        };
        let demand = Demand { solves, ..self.demand() };
        let price = model.expected(next);
        let seconds = demand.iterating(Price { solve: RISK * price.solve, ..price });
        let note = format!("factors were to be quicker than {}", next.method.name());
        self.compare(Rival { role: Role::Next, seconds, demand, note })
    }

    /// Whether the direct solver could take less time, for all that is known.
    fn may_beat(&self, seconds: f64, demand: Demand) -> bool {
        let price = match self.direct {
            Evidence::None => self.model.map(CostModel::least_direct),
            Evidence::Sampled(price) | Evidence::Analysed(price) => Some(price),
            Evidence::RuledOut => None,
        };
        price.is_some_and(|it| demand.factoring(it) < seconds) && self.direct_stage().is_some()
    }

    /// Decides between the direct solver and its `rival`, or asks for the next evidence.
    fn compare(&mut self, rival: Rival) -> Action {
        let Some((_, stage)) =
            self.direct_stage().filter(|_| self.may_beat(rival.seconds, rival.demand))
        else {
            return if rival.role == Role::Next {
                self.take(false, true)
            } else {
                Action::Continue
            };
        };
        let stage = Box::new(stage.clone());
        if let Evidence::None | Evidence::Sampled(_) = self.direct {
            self.awaited = Some(Awaited::Comparison(rival));
            return if self.direct == Evidence::None {
                Action::Sample(stage)
            } else {
                Action::Analyse(stage)
            };
        }
        self.notes.push(rival.note);
        if rival.role == Role::Running {
            self.verdict = Some(Successor::Direct);
            return Action::Abandon;
        }
        self.take(true, rival.role == Role::Next)
    }

    /// Takes up the comparison that evidence was bought for. A symbolic phase within a build has none.
    fn resume(&mut self) -> Action {
        match self.awaited.take_if(|it| matches!(it, Awaited::Comparison(_))) {
            Some(Awaited::Comparison(rival)) => self.compare(rival),
            _ => Action::Continue,
        }
    }

    fn weigh(&mut self, outcome: Result<Cost, Setback<'_>>) -> Action {
        match outcome {
            Ok(cost) => {
                let price = self.model.expect("a direct stage has a model").direct(cost);
                let (flops, megabytes) = (cost.flops, (cost.peak_bytes / 1e6).ceil());
                let seconds = self.demand().factoring(price);
                self.notes.push(format!(
                    "the forecast for a direct solver was {flops:.1e} flops in {}, {megabytes} MB and {seconds:.2} s",
                    cost.precision
                ));
                self.direct = Evidence::Analysed(price);
            }
            Err(setback) => {
                self.rule_out_direct(setback);
                if let Some(Awaited::Comparison(rival)) = &mut self.awaited {
                    // If only the time ran out, a later solve may ask again.
                    rival.seconds = 0.0;
                    self.notes.push(format!("a direct solver is out of reach: {}", setback.error));
                }
            }
        }
        self.resume()
    }

    /// Gives up the direct solver, unless it only ran out of time.
    fn rule_out_direct(&mut self, Setback { error, is_late }: Setback<'_>) {
        let is_limit = error.kind() == ErrorKind::Limit;
        if is_limit && is_late {
            return;
        }
        let limit =
            self.direct_stage().and_then(|(_, it)| it.precond.settings.direct.memory_limit_mb);
        let megabytes = limit.unwrap_or(self.model.expect("it has a direct stage").limit_mb) as u64;
        if is_limit {
            self.plan.rule_out_gathering();
        }
        self.obstacle = is_limit.then_some(Cause::MemoryLimit { megabytes });
        self.direct = Evidence::RuledOut;
    }

    /// Asks for the direct stage if that `is_preferred`, or else for the next.
    fn take(&mut self, is_preferred: bool, is_needed: bool) -> Action {
        let direct = self.direct_stage().filter(|_| is_preferred).map(|it| it.0);
        let place =
            direct.or(self.plan.open().next().map(|it| it.0)).expect("there is a stage to try");
        let stage = Box::new(self.plan.at(place).clone());
        self.awaited = Some(Awaited::Stage { place, is_needed });
        if self.is_direct(&stage) { Action::Factor(stage) } else { Action::Build(stage) }
    }

    /// A stage that hits the time limit stays in the plan.
    fn commit(&mut self, outcome: Result<(), Setback<'_>>) -> Action {
        let Some(Awaited::Stage { place, is_needed }) = self.awaited.take() else {
            unreachable!("a stage was asked for")
        };
        match outcome {
            Err(Setback { is_late: true, .. }) => return Action::GiveUp,
            Err(setback)
                if setback.error.kind() == ErrorKind::Limit
                    && self.is_direct(self.plan.at(place)) =>
            {
                self.rule_out_direct(setback)
            }
            _ => {}
        }
        let Candidate { method: stage, iterations, is_trial, .. } = self.plan.remove(place);
        self.verdict = None;
        let Err(Setback { error, .. }) = outcome else {
            (self.iterations, self.is_trial) = (iterations, is_trial);
            self.ledger.begin_stage(&stage);
            return Action::Continue;
        };
        self.notes.push(format!("{} was passed over: {error}", stage.name()));
        if error.kind() == ErrorKind::Numerical && tests_definiteness(&stage) {
            self.plan.rule_out_definite();
        }
        if is_needed && self.has_next() && is_recoverable(error.kind()) {
            self.choose()
        } else {
            Action::GiveUp
        }
    }
}

#[cfg(test)]
mod tests;
