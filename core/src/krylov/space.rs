//! The vector operations that methods are written in.
//!
//! Updates are queued, and fused into one pass with the dots that follow them. So a method written
//! in textbook form moves no more memory than one fused by hand.

use arrayvec::ArrayVec;

use super::iterate::Watch;
use super::lookahead::Lookahead;
use super::per_column::BATCH;
use super::progress::Progress;
use super::workspace::Workspace;
use super::{Columns, PerColumn, Reason};
use crate::recurrence::Binding;
use crate::{
    BinnedSum, C64, Column, LinOp, MAX_STEPS, Operand, Pass, Precision, Result, ScalarKind, Step,
};

/// One of a method's vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Var(pub(super) usize);

/// An operand: a vector `v`, or `M v` for a diagonal `M`, evaluated lazily from the current `v`.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub(super) vector: Var,
    pub(super) weighted: bool,
}

impl From<Var> for Term {
    fn from(vector: Var) -> Self {
        Self { vector, weighted: false }
    }
}

/// A queued `y = alpha x + beta y`, or `y = 0` without an `x`, applied only in `columns`.
#[derive(Clone, Copy)]
pub(super) struct Update {
    y: Var,
    alpha: PerColumn,
    x: Option<Term>,
    beta: PerColumn,
    columns: Columns,
}

impl Update {
    fn changes(&self, j: usize) -> bool {
        let is_pending = self.alpha.pending().or(self.beta.pending()).is_some();
        self.columns[j] && (is_pending || (self.alpha[j], self.beta[j]) != (C64::ZERO, C64::ONE))
    }

    /// The step for column `j`. A coefficient on the device is 1 here: a `Binding` supplies its
    /// value.
    fn step(&self, j: usize, operand: impl Fn(Term) -> Operand) -> Step {
        let known = |value: &PerColumn| if value.pending().is_some() { C64::ONE } else { value[j] };
        let (y, alpha, beta) = (Column::new(self.y.0, j), known(&self.alpha), known(&self.beta));
        match self.x {
            Some(x) => Step::Update { y, alpha, x: operand(x), beta },
            None => Step::Fill { y, value: C64::ZERO },
        }
    }
}

/// The operator, the preconditioner, the vectors and the stopping rule, as a method sees them.
///
/// Calls are collective. A right-hand side that has ended takes no part in later updates.
pub struct Space<'a> {
    pub(super) work: &'a mut Workspace,
    pub(super) queue: &'a mut Vec<Update>,
    pub(super) a: &'a dyn LinOp,
    pub(super) preconditioner: Option<&'a dyn LinOp>,
    pub(super) kind: ScalarKind,
    pub(super) max_iterations: usize,
    pub(super) progress: &'a mut [Progress; BATCH],
    pub(super) watch: Option<Watch<'a>>,
    /// The method's `x`, and what it [owes](Self::owe) to that.
    pub(super) correction: Var,
    pub(super) owed: Option<(PerColumn, Var)>,
    /// Why the monitor ended the solve.
    pub(super) interrupted: Option<Reason>,
    /// The columns that updates act on, if not those that are running.
    pub(super) chosen: Option<Columns>,
    /// See [`Engine::has_user_monitor`](super::Engine::has_user_monitor).
    pub(super) has_user_monitor: bool,
    pub(super) lookahead: Option<Lookahead>,
}

impl Space<'_> {
    /// `N` vectors with stale contents.
    pub fn vectors<const N: usize>(&mut self) -> Result<[Var; N]> {
        let mut vectors = [Var(0); N];
        for vector in &mut vectors {
            *vector = self.vector_in(self.precision())?;
        }
        Ok(vectors)
    }

    /// A vector with stale contents. Operators take only those of the solve's own precision.
    pub fn vector_in(&mut self, precision: Precision) -> Result<Var> {
        self.work.take(self.kind.with(precision)).map(Var)
    }

    /// The precision of the solve's vectors.
    pub fn precision(&self) -> Precision {
        self.kind.precision
    }

    /// The length of a vector, over all ranks.
    pub fn dimension(&self) -> usize {
        self.work.reduction.global_rows().try_into().unwrap_or(usize::MAX)
    }

    /// Lets the updates in `work` act on `columns`, whether or not those have ended.
    pub fn within<R>(&mut self, columns: Columns, work: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.chosen.replace(columns);
        let result = work(self);
        self.chosen = outer;
        result
    }

    /// `y = 0`.
    pub fn clear(&mut self, y: Var) {
        let (zero, columns) = (PerColumn::ZERO, self.updated());
        self.queue.push(Update { y, alpha: zero, x: None, beta: zero, columns });
    }

    /// Fills `y` with numbers between -1 and 1 that depend only on `seed` and the global row.
    pub fn randomize(&mut self, y: Var, seed: usize) {
        self.flush();
        let outcome = self.work.randomize(y.0, self.updated(), seed);
        self.work.defer(outcome);
    }

    /// `y = alpha x`.
    pub fn assign(&mut self, y: Var, alpha: PerColumn, x: impl Into<Term>) {
        self.update(y, alpha, x, PerColumn::ZERO);
    }

    /// `y = x`.
    pub fn copy(&mut self, y: Var, x: impl Into<Term>) {
        self.assign(y, PerColumn::ONE, x);
    }

    /// `y += alpha x`. Where `alpha` is zero, `x` is not read.
    pub fn axpy(&mut self, y: Var, alpha: PerColumn, x: impl Into<Term>) {
        self.update(y, alpha, x, PerColumn::ONE);
    }

    /// `y = x + beta y`.
    pub fn xpby(&mut self, y: Var, x: impl Into<Term>, beta: PerColumn) {
        self.update(y, PerColumn::ONE, x, beta);
    }

    /// `y = alpha x + beta y`.
    pub fn update(&mut self, y: Var, alpha: PerColumn, x: impl Into<Term>, beta: PerColumn) {
        let columns = self.updated();
        self.queue.push(Update { y, alpha, x: Some(x.into()), beta, columns });
    }

    /// Whether a queued update reads `vector`.
    pub(super) fn will_read(&self, vector: Var) -> bool {
        self.queue.iter().any(|update| update.x.is_some_and(|x| x.vector == vector))
    }

    fn updated(&self) -> Columns {
        self.chosen.unwrap_or_else(|| self.running())
    }

    /// The 2-norm.
    pub fn norm(&mut self, x: Var) -> Result<PerColumn> {
        self.dot(x, x).map(PerColumn::sqrt)
    }

    /// The sum of `conj(x) y`.
    pub fn dot(&mut self, x: impl Into<Term>, y: impl Into<Term>) -> Result<PerColumn> {
        self.dots([(x, y)]).map(|[dot]| dot)
    }

    /// Several dots, in one pass and one message.
    pub fn dots<const N: usize>(
        &mut self,
        pairs: [(impl Into<Term>, impl Into<Term>); N],
    ) -> Result<[PerColumn; N]> {
        let mut dots = [PerColumn::ZERO; N];
        self.sweep(&pairs.map(|(x, y)| (x.into(), y.into())), &mut dots);
        self.sum(&mut dots)?;
        Ok(dots)
    }

    /// Sums the local `dots` of one sweep over the ranks.
    pub(super) fn sum(&mut self, dots: &mut [PerColumn]) -> Result<()> {
        let Some(ahead) = &self.lookahead else { return self.work.sum(dots) };
        if let Some(first) = ahead.register(dots[0]) {
            let outcome = self.work.reduction.sum_registers(first, dots.len());
            self.work.defer(outcome);
        }
        Ok(())
    }

    /// As [`dots`](Self::dots), for any number of them, which replace the contents of `dots`.
    pub fn many_dots(
        &mut self,
        pairs: impl IntoIterator<Item = (Var, Var)>,
        dots: &mut Vec<PerColumn>,
    ) -> Result<()> {
        let mut list = std::mem::take(&mut self.work.pairs);
        list.clear();
        list.extend(pairs.into_iter().map(|(x, y)| (Term::from(x), Term::from(y))));
        dots.clear();
        dots.resize(list.len(), PerColumn::ZERO);
        self.sweep(&list, dots);
        self.work.pairs = list;
        self.sum(dots)
    }

    /// As [`dots`](Self::dots), but overlaps the reduction with `work`, which must take no dots.
    pub fn dots_during<const N: usize>(
        &mut self,
        pairs: [(Term, Term); N],
        mut work: impl FnMut(&mut Self),
    ) -> Result<[PerColumn; N]> {
        let mut dots = [PerColumn::ZERO; N];
        self.sweep(&pairs, &mut dots);
        let (reduction, mut message) = (self.work.reduction.clone(), self.work.pack(&mut dots));
        message.sum(&*reduction, Some(&mut || work(self)))?;
        self.work.unpack(message, &mut dots)?;
        Ok(dots)
    }

    /// Runs the queued updates.
    pub(super) fn flush(&mut self) {
        self.sweep(&[], &mut []);
    }

    /// Runs the queued updates and then the local part of the dots, a column at a time. In a
    /// reproducible solve, the local sums go to the workspace's message instead of `dots`.
    pub(super) fn sweep(&mut self, pairs: &[(Term, Term)], dots: &mut [PerColumn]) {
        self.catch_up_if_due();
        let diagonal = self.preconditioner.and_then(LinOp::as_diagonal);
        let weights = Column::new(self.work.blocks.len(), 0);
        let (columns, binned) = (self.work.columns, !pairs.is_empty() && self.work.bins_sums());
        if binned {
            self.work.message.begin_binned(pairs.len() * columns);
        }
        for j in 0..columns {
            let operand = |term: Term| Operand {
                values: Column::new(term.vector.0, j),
                weights: term.weighted.then_some(weights),
            };
            let updates = self.queue.iter().filter(|update| update.changes(j));
            let pairs = if self.progress[j].ended.is_none() { pairs } else { &[] };
            let summing = pairs.iter().map(|&(x, y)| Step::Dot {
                x: operand(x),
                y: operand(y),
                conjugate: true,
            });
            let (mut steps, mut done) =
                (updates.clone().map(|it| it.step(j, operand)).chain(summing).peekable(), 0);
            if let Some(ahead) = &mut self.lookahead {
                let first = ahead.allocate(pairs.len());
                (0..pairs.len()).for_each(|at| dots[at] = ahead.value(first, at));
                let bind = |update: &Update| Binding {
                    alpha: ahead.register(update.alpha),
                    beta: ahead.register(update.beta),
                    checks: ahead.checks.wrapping_sub(update.columns.as_of),
                };
                let bindings = updates.map(bind).chain(pairs.iter().map(|_| Binding::default()));
                let (pass, bindings): (ArrayVec<_, MAX_STEPS>, ArrayVec<_, MAX_STEPS>) =
                    steps.zip(bindings).unzip();
                let (blocks, diagonal) = (&mut self.work.blocks, diagonal.as_slice());
                let outcome =
                    Pass::run_bound(ahead.recurrence(), &pass, &bindings, blocks, diagonal, first);
                self.work.defer(outcome);
                continue;
            }
            while steps.peek().is_some() {
                let pass: ArrayVec<Step, MAX_STEPS> = steps.by_ref().take(MAX_STEPS).collect();
                let summing = pass.iter().filter(|step| step.target().is_none());
                let places = done..done + summing.count();
                done = places.end;
                let (blocks, diagonal) = (&mut self.work.blocks, diagonal.as_slice());
                let outcome = if binned {
                    let mut sums: ArrayVec<_, MAX_STEPS> =
                        places.clone().map(|_| BinnedSum::default()).collect();
                    let (outcome, message) = (
                        Pass::run_binned(&pass, blocks, diagonal, &mut sums),
                        self.work.message.binned(),
                    );
                    places.zip(&sums).for_each(|(at, &sum)| message[at * columns + j] = sum);
                    outcome
                } else {
                    let mut sums: ArrayVec<_, MAX_STEPS> =
                        places.clone().map(|_| C64::ZERO).collect();
                    let outcome = Pass::run(&pass, blocks, diagonal, &mut sums);
                    places.zip(&sums).for_each(|(at, &sum)| dots[at][j] = sum);
                    outcome
                };
                self.work.defer(outcome);
            }
        }
        self.queue.clear();
    }
}
