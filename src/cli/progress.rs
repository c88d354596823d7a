//! A line on standard error that shows what is going on, if that is a terminal.

use std::ops::ControlFlow;
use std::time::Duration;

use biloba::comm::Communicator;
use biloba::{Scalar, Solver};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// The line is cleared when this is dropped.
pub struct Spinner(ProgressBar);

impl Spinner {
    pub fn new(comm: &Communicator) -> Self {
        let bar = if comm.rank() == 0 { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
        let style =
            ProgressStyle::with_template("{spinner} {elapsed:>3} {msg}").expect("it is valid");
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self(bar)
    }

    pub fn show(&self, activity: &'static str) {
        self.0.set_message(activity);
    }

    /// Shows each iteration's residual. That costs a reduction, so it is done only if it is seen.
    pub fn follow<T: Scalar>(&self, solver: &mut Solver<T>) {
        let bar = self.0.clone();
        if !bar.is_hidden() {
            solver.on_iteration(move |now| {
                bar.set_message(format!(
                    "iteration {}, residual {:.2e}",
                    now.iteration, now.residual
                ));
                ControlFlow::Continue(())
            });
        }
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
