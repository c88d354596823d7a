//! The entry points to the layers below, which keep those from being compiled again in each crate
//! that solves.

use biloba_core::krylov::Report;
use biloba_core::{Block, C64, LinOp, Precision, Result, Sense, WideScalar};

use super::standalone::Standalone;
use crate::auto::{self, Planner};
use crate::matrix::Equilibration;
use crate::solver::{Control, Driver, Named, Problem, Update};
use crate::{Matrix, Method, Precond, wide};

/// The sense of a solve, and what its residual is of, if not of the solver's own operator.
type Target<'a> = (Sense, Option<&'a dyn LinOp>);

pub(super) struct Session<W: WideScalar> {
    pub driver: Driver<W>,
    pub control: Box<dyn Control<W>>,
}

/// All are collective.
pub(super) struct Compiled<W: WideScalar> {
    pub start: fn(&Method, Problem<W>) -> Result<Session<W>>,
    pub solve: fn(&mut Session<W>, Target<'_>, &Block, &mut Block) -> Result<Report>,
    pub update: fn(&mut Session<W>, Option<Update>, bool) -> Result<Update>,
    pub standalone: fn(Precond, &Matrix<W>, Precision) -> Result<Standalone<W>>,
    pub is_still_favoured: fn(&Standalone<W>, &Matrix<W>, Precision) -> Result<bool>,
    pub refresh_standalone: fn(&mut Standalone<W>, &Matrix<W>) -> Result<bool>,
}

pub(super) fn compiled<W: WideScalar>() -> &'static Compiled<W> {
    static BOTH: (Compiled<f64>, Compiled<C64>) = (Compiled::new(), Compiled::new());
    wide::select(&BOTH)
}

impl<W: WideScalar> Compiled<W> {
    const fn new() -> Self {
        Self {
            start: Session::start,
            solve: Session::solve,
            update: Session::update,
            standalone: Standalone::new,
            is_still_favoured: Standalone::is_still_favoured,
            refresh_standalone: Standalone::refresh,
        }
    }
}

impl<W: WideScalar> Session<W> {
    fn start(method: &Method, mut problem: Problem<W>) -> Result<Self> {
        problem.scales = problem.matrix.as_ref().map(Equilibration::of).transpose()?;
        let (control, stage): (Box<dyn Control<W>>, _) = if method.is_named() {
            let mut named = Box::<Named>::default();
            named.rebuild(method, &problem).map(|stage| (named as _, stage))?
        } else {
            let (planner, stage) = Planner::start(method, &problem, true)?;
            (Box::new(planner), stage)
        };
        Ok(Self { driver: Driver::new(method, problem, stage)?, control })
    }

    fn solve(&mut self, target: Target<'_>, b: &Block, x: &mut Block) -> Result<Report> {
        self.driver.solve(&mut *self.control, target, b, x)
    }

    /// Updates the preconditioner after the problem has changed, as `chosen` or else by the policy.
    /// `is_new` is false if the same matrix was given again.
    fn update(&mut self, chosen: Option<Update>, is_new: bool) -> Result<Update> {
        let Self { driver, control } = self;
        control.note_new_values();
        driver.take_new_values(is_new)?;
        let prices =
            if chosen.is_none() { auto::prices(&driver.problem, driver.stage())? } else { None };
        driver.policy.age(prices, is_new);
        let update = chosen.or(prices.map(|it| driver.policy.choose(it)));
        driver.renew(update.unwrap_or(Update::Kept), &mut **control)
    }
}
