//! The forecast for each stage that iterates, beside what it then took. Both are priced by counts, so they
//! are the same on all ranks and in all runs.

use super::forecast::{CostModel, Price};
use super::plan::Plan;
use crate::Method;
use crate::precond::Work;

#[derive(Default)]
pub(super) struct Ledger {
    lines: Vec<Line>,
    /// That of the running stage, if it has one.
    current: Option<usize>,
}

struct Line {
    stage: Method,
    model: CostModel,
    expected: f64,
    price: Price,
    /// The iterations of the last solve that it ran in, and the values that it stored.
    taken: Option<(usize, u64)>,
}

impl Ledger {
    pub fn new(plan: &Plan, model: CostModel) -> Self {
        let stages = plan.open().map(|it| it.1);
        let iterating =
            stages.take_while(|it| it.method.precond.properties().work < Work::ThresholdFill);
        let mut lines = Vec::<Line>::new();
        for it in iterating {
            if lines.iter().all(|line| line.stage != it.method) {
                let (stage, expected, price) =
                    (it.method.clone(), it.iterations, model.expected(it));
                lines.push(Line { stage, model, expected, price, taken: None });
            }
        }
        Self { lines, current: None }
    }

    pub fn begin_stage(&mut self, stage: &Method) {
        self.current = self.lines.iter().position(|line| line.stage == *stage);
    }

    pub fn begin_solve(&mut self) {
        self.current.into_iter().for_each(|at| self.lines[at].taken = None);
    }

    /// Counts an iteration with a preconditioner of so many `values`.
    pub fn count(&mut self, values: u64) {
        if let Some(Line { taken, .. }) = self.current.map(|at| &mut self.lines[at]) {
            *taken = Some((taken.map_or(1, |it| it.0 + 1), values));
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.lines.iter().map(|Line { stage, model, expected, price, taken }| {
            let outcome = taken.map_or(String::new(), |(count, values)| {
                let seconds = price.set_up + count as f64 * model.iteration(stage, values);
                format!(", and it took {count}, worth {seconds:.3} s")
            });
            let (name, seconds) = (stage.name(), price.set_up + price.solve);
            format!("{name} was to take {expected:.0} iterations and {seconds:.3} s{outcome}")
        })
    }
}
