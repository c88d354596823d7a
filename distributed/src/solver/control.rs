//! What gives a driver its stage, and answers that stage's failures.

use biloba_core::krylov::Report;
use biloba_core::{Block, Deadline, Result, WideScalar};

use super::{Driver, Ending, Goal, Problem, Stage};
use crate::Method;

pub(crate) trait Control<W: WideScalar>: Send {
    /// Makes attempts until one meets the goal, or nothing is left to try. Collective.
    fn run(&mut self, driver: &mut Driver<W>, goal: Goal<'_>, x: &mut Block) -> Result<Report>;

    /// A stage from scratch. After an error, nothing has changed. Collective.
    fn rebuild(&mut self, method: &Method, problem: &Problem<W>) -> Result<Stage<W>>;

    /// Learns that the matrix has been replaced.
    fn note_new_values(&mut self) {}

    /// What it has done since the last build, for a view.
    fn notes(&self) -> Vec<String>;
}

/// The control of a method that the user named. It may repair the stage, but never swaps it.
#[derive(Default)]
pub(crate) struct Named {
    repairs: Vec<String>,
}

impl<W: WideScalar> Control<W> for Named {
    fn run(&mut self, driver: &mut Driver<W>, goal: Goal<'_>, x: &mut Block) -> Result<Report> {
        let mut spent = 0;
        loop {
            match driver.attempt(goal, &mut spent, None, &mut |_, _| false, x)? {
                Ending::Over(report) => return Ok(report),
                Ending::Stale(update) => drop(driver.renew(update, self)?),
                Ending::Failed(mut failure) => {
                    driver.find_cause(goal, &mut failure)?;
                    if failure.is_final() {
                        return Ok(failure.report);
                    }
                    let repair = if failure.has_run_out() {
                        None
                    } else {
                        driver.repair(&failure, false)?
                    };
                    let Some(repair) = repair else {
                        return Ok(driver.explain(failure.report, None));
                    };
                    self.repairs.push(repair);
                }
            }
        }
    }

    fn rebuild(&mut self, method: &Method, problem: &Problem<W>) -> Result<Stage<W>> {
        problem.expect_buildable(&method.precond)?;
        Stage::new(method, problem, Deadline::default()).inspect(|_| self.repairs.clear())
    }

    fn notes(&self) -> Vec<String> {
        self.repairs.clone()
    }
}
