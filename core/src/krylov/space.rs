//! The vector operations that methods are written in.
//!
//! Updates are queued, and run in one pass with the dots that follow them. So a method that reads
//! like its textbook form moves no more memory than one fused by hand.

use arrayvec::ArrayVec;

use super::per_column::BATCH;
use super::workspace::Workspace;
use super::{PerColumn, Reason, Watch};
use crate::pass::larger_modulus;
use crate::{C64, Column, FusedDot, LinOp, MAX_STEPS, Operand, Pass, Result, ScalarKind, Step};

/// One of a method's vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Var(pub(super) usize);

/// Something to read: a vector, or a diagonal preconditioner's view of one, which follows it.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    vector: Var,
    weighted: bool,
}

impl From<Var> for Term {
    fn from(vector: Var) -> Self {
        Self { vector, weighted: false }
    }
}

/// `y = alpha x + beta y`, in the columns that were running when it was asked for.
#[derive(Clone, Copy)]
pub(super) struct Update {
    y: Var,
    alpha: PerColumn,
    x: Term,
    beta: PerColumn,
    columns: [bool; BATCH],
}

/// How one right-hand side is doing within a call of a method.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// The residual norm to reach.
    pub(super) target: f64,
    /// What turns a residual norm into one relative to `b`.
    pub(super) to_relative: f64,
    /// The iterations so far, including those of earlier calls.
    pub(super) iterations: usize,
    /// Here `Converged` is only the method's own estimate.
    pub(super) ended: Option<Reason>,
}

impl Progress {
    /// For the columns past the last right-hand side.
    pub(super) const ABSENT: Self =
        Self { target: 0.0, to_relative: 0.0, iterations: 0, ended: Some(Reason::Converged) };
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
    pub(super) watch: Watch<'a>,
    /// Why the watch ended the solve.
    pub(super) interrupted: Option<Reason>,
}

impl Space<'_> {
    /// `N` vectors with stale contents.
    pub fn vectors<const N: usize>(&mut self) -> Result<[Var; N]> {
        let mut vectors = [Var(0); N];
        for vector in &mut vectors {
            *vector = Var(self.work.take(self.kind)?);
        }
        Ok(vectors)
    }

    /// `y = x`.
    pub fn copy(&mut self, y: Var, x: impl Into<Term>) {
        self.update(y, PerColumn::ONE, x, PerColumn::ZERO);
    }

    /// `y += alpha x`.
    pub fn axpy(&mut self, y: Var, alpha: PerColumn, x: impl Into<Term>) {
        self.update(y, alpha, x, PerColumn::ONE);
    }

    /// `y = x + beta y`.
    pub fn xpby(&mut self, y: Var, x: impl Into<Term>, beta: PerColumn) {
        self.update(y, PerColumn::ONE, x, beta);
    }

    /// `y = alpha x + beta y`.
    pub fn update(&mut self, y: Var, alpha: PerColumn, x: impl Into<Term>, beta: PerColumn) {
        let columns = self.progress.map(|progress| progress.ended.is_none());
        self.queue.push(Update { y, alpha, x: x.into(), beta, columns });
    }

    /// `M r`. It is stored in `z` only if the preconditioner is more than a diagonal.
    pub fn precondition(&mut self, r: Var, z: Var) -> Term {
        match self.preconditioner {
            None => r.into(),
            Some(m) if m.as_diagonal().is_some() => Term { vector: r, weighted: true },
            Some(m) => {
                self.flush();
                let (source, target) = self.work.pair(r.0, z.0);
                let outcome = m.apply(source, target);
                self.work.defer(outcome);
                z.into()
            }
        }
    }

    /// `y = A x`, and the dot of `with` and `y`.
    pub fn multiply_and_dot(&mut self, x: Var, y: Var, with: Var) -> Result<PerColumn> {
        self.flush();
        let mut dot = [PerColumn::ZERO];
        let sums = dot[0].first_mut(self.work.columns);
        let (before, rest) = self.work.blocks.split_at_mut(y.0);
        let (target, after) = rest.split_first_mut().expect("a vector of this space");
        let source = |v: Var| before.get(v.0).unwrap_or_else(|| &after[v.0 - y.0 - 1]);
        let outcome =
            self.a.apply_with_dot(source(x), target, FusedDot { with: source(with), sums });
        self.work.defer(outcome);
        self.work.sum(&mut dot)?;
        Ok(dot[0])
    }

    /// The sum of `conj(x) y`.
    pub fn dot(&mut self, x: impl Into<Term>, y: impl Into<Term>) -> Result<PerColumn> {
        self.dots([(x.into(), y.into())]).map(|[dot]| dot)
    }

    /// Several dots, in one pass and one message.
    pub fn dots<const N: usize>(&mut self, pairs: [(Term, Term); N]) -> Result<[PerColumn; N]> {
        let mut dots = [PerColumn::ZERO; N];
        self.sweep(&pairs, &mut dots);
        self.work.sum(&mut dots)?;
        Ok(dots)
    }

    /// `numerator / denominator`, ending the right-hand sides for which that is not finite.
    pub fn quotient(&mut self, numerator: PerColumn, denominator: PerColumn) -> PerColumn {
        let quotient = numerator / denominator;
        self.stop_if(Reason::NotFinite, |j| {
            !numerator[j].is_finite() || !denominator[j].is_finite()
        });
        self.stop_if(Reason::Breakdown, |j| !quotient[j].is_finite());
        quotient
    }

    /// Ends each running right-hand side `j` for which `condition(j)` holds.
    pub fn stop_if(&mut self, reason: Reason, condition: impl Fn(usize) -> bool) {
        for (column, progress) in self.progress.iter_mut().enumerate() {
            if progress.ended.is_none() && condition(column) {
                progress.ended = Some(reason);
            }
        }
    }

    /// Counts an iteration that left these residual norms, and says whether all have ended.
    pub fn finished(&mut self, residual: PerColumn) -> bool {
        let (mut iteration, mut worst) = (0, 0.0);
        for (j, progress) in
            self.progress.iter_mut().enumerate().filter(|(_, it)| it.ended.is_none())
        {
            progress.iterations += 1;
            iteration = iteration.max(progress.iterations);
            worst = larger_modulus(worst, residual[j].re * progress.to_relative);
        }
        if iteration > 0 {
            self.interrupted = (self.watch)(iteration, worst);
        }
        let (progress, limit) = (*self.progress, self.max_iterations);
        self.stop_if(Reason::NotFinite, |j| !residual[j].is_finite());
        self.stop_if(Reason::Converged, |j| residual[j].re <= progress[j].target);
        self.stop_if(Reason::MaxIterations, |j| progress[j].iterations >= limit);
        if let Some(reason) = self.interrupted {
            self.stop_if(reason, |_| true);
        }
        self.progress.iter().all(|progress| progress.ended.is_some())
    }

    /// Runs the queued updates.
    pub(super) fn flush(&mut self) {
        self.sweep(&[], &mut []);
    }

    /// Runs the queued updates and then the local part of the dots, a column at a time.
    fn sweep(&mut self, pairs: &[(Term, Term)], dots: &mut [PerColumn]) {
        let diagonal = self.preconditioner.and_then(LinOp::as_diagonal);
        let weights = Column::new(self.work.blocks.len(), 0);
        for j in 0..self.work.columns {
            let operand = |term: Term| Operand {
                values: Column::new(term.vector.0, j),
                weights: term.weighted.then_some(weights),
            };
            let updates = self.queue.iter().filter(|update| update.columns[j]).map(|update| {
                let (y, x) = (Column::new(update.y.0, j), operand(update.x));
                Step::Update { y, alpha: update.alpha[j], x, beta: update.beta[j] }
            });
            let pairs = if self.progress[j].ended.is_none() { pairs } else { &[] };
            let summing = pairs.iter().map(|&(x, y)| Step::Dot {
                x: operand(x),
                y: operand(y),
                conjugate: true,
            });
            let (mut steps, mut dots) = (updates.chain(summing).peekable(), dots.iter_mut());
            while steps.peek().is_some() {
                let pass: ArrayVec<Step, MAX_STEPS> = steps.by_ref().take(MAX_STEPS).collect();
                let summing = pass.iter().filter(|step| step.target().is_none());
                let mut sums: ArrayVec<C64, MAX_STEPS> = summing.map(|_| C64::ZERO).collect();
                let outcome =
                    Pass::run(&pass, &mut self.work.blocks, diagonal.as_slice(), &mut sums);
                self.work.defer(outcome);
                sums.iter().zip(dots.by_ref()).for_each(|(&sum, dot)| dot[j] = sum);
            }
        }
        self.queue.clear();
    }
}
