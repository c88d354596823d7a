//! The current `x` in the midst of a solve, which is put together only if a monitor asks.

use super::per_column::BATCH;
use super::{Columns, PerColumn, Reason, Space, Var};
use crate::{Block, C64, Column, Operand, Result, Step};

/// Sets a block like `x` to the current iterate. Collective.
pub type Iterate<'a> = &'a mut dyn FnMut(&mut Block) -> Result<()>;

/// Is told each iteration's number and estimated relative residual, and whether a new run begins:
/// the method has met its target and starts afresh, so that earlier residuals say nothing of its
/// pace. It may end the solve, and must answer the same on every rank.
pub type Observer<'a> = &'a mut dyn FnMut(usize, f64, bool, Iterate<'_>) -> Option<Reason>;

/// The observer of one run of a method, and how that run's correction changes `x`.
pub(super) struct Watch<'a> {
    pub observer: Observer<'a>,
    pub is_new_run: bool,
    pub x: &'a Block,
    /// The column of `x` that the first of the correction belongs to.
    pub first: usize,
    /// What each column of the correction is multiplied by: a number, and perhaps weights.
    pub units: ([f64; BATCH], Option<&'a Block>),
}

/// Forms a step that the method has yet to add to its `x`, with the help of a spare vector.
pub(super) type Unformed<'a> = &'a mut dyn FnMut(&mut Space<'_>, Var) -> Var;

impl Space<'_> {
    /// Says that `alpha p` belongs to this iteration, though it is added to `x` only after its count.
    pub fn owe(&mut self, alpha: PerColumn, p: Var) {
        self.owed = Some((alpha, p));
    }

    /// Tells the observer of an iteration, and returns its reason to stop.
    pub(super) fn tell(
        &mut self,
        (iteration, residual): (usize, f64),
        mut unformed: Option<Unformed<'_>>,
    ) -> Option<Reason> {
        let mut watch = self.watch.take()?;
        let Watch { x, first, units: (units, weights), .. } = watch;
        let mut iterate = |target: &mut Block| {
            let (taken, running) = (self.work.taken, self.running());
            let mut owed = self.owed.map(|(alpha, p)| (running.select(alpha, PerColumn::ZERO), p));
            if let Some(form) = &mut unformed {
                let [spare] = self.vectors()?;
                let step = self.within(Columns::from_fn(|_| true), |s| form(s, spare));
                owed = Some((PerColumn::ONE, step));
            }
            self.flush();
            self.work.taken = taken;
            target.assign(x)?;
            for (factor, vector) in owed.into_iter().chain([(PerColumn::ONE, self.correction)]) {
                let block = &self.work.blocks[vector.0];
                for j in 0..self.work.columns.min(x.columns() - first) {
                    let (y, alpha) = (Column::new(0, first + j), factor[j] * units[j]);
                    let values = Column::new(1, j);
                    let x = Operand { values, weights: weights.map(|_| Column::new(2, j)) };
                    let step = Step::Update { y, alpha, x, beta: C64::ONE };
                    target.write(step, &[block, weights.unwrap_or(block)])?;
                }
            }
            Ok(())
        };
        let is_new_run = std::mem::take(&mut watch.is_new_run);
        let reason = (watch.observer)(iteration, residual, is_new_run, &mut iterate);
        self.watch = Some(watch);
        reason
    }
}
