//! Solvers: a [`Method`] bound to an operator.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use biloba_core::events::Activity;
use biloba_core::factor::Inertia;
use biloba_core::krylov::Report;
use biloba_core::{Block, LinOp, Result, Scalar, ensure, error};

use super::compiled::{Session, compiled};
use super::reordered::Reordered;
use crate::auto::CHOOSERS;
use crate::null_space::Basis;
use crate::precond::{LogDeterminant, Triangle};
use crate::solver::{Current, Posing, Problem, Progress, Update};
use crate::vector::with_slices;
use crate::{Matrix, Method, NullSpace, Operator, Partition, Transposition, Vector, View};

const OTHER_PATTERN: &str = "the new matrix lacks the pattern that the solver was built for";

/// Solves `A x = b` for one operator, as often as needed. A repeated solve allocates nothing unless
/// it has another number of right-hand sides or takes more iterations.
///
/// "Converged" means that `b - A x`, recomputed in f64, meets the tolerance, and that the backward
/// error and the estimated error of `x` are small too, whatever the units.
pub struct Solver<T: Scalar> {
    session: Session<T::Wide>,
    reordered: Option<Reordered<T>>,
    /// Room for the conjugate of a right-hand side.
    conjugate: Option<Block>,
}

/// A solve that may not have converged.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use = "the solve may not have converged"]
#[non_exhaustive]
pub struct Attempt {
    /// How it ended.
    pub report: Report,
}

impl Attempt {
    fn succeeded(self) -> Result<Report> {
        ensure!(self.report.succeeded(), NotConverged, "{}", self.report);
        Ok(self.report)
    }
}

impl Method {
    /// Prepares to solve with `a`, a `&`[`Matrix`] or an [`Operator`]: chooses a
    /// matrix's format, and builds the preconditioner. Collective, and an error unless all ranks
    /// have the same settings. Only the time limit may differ.
    pub fn build<T: Scalar>(&self, a: impl Into<Operator<T>>) -> Result<Solver<T>> {
        Solver::new(self, a.into(), None, None)
    }

    /// As [`build`](Self::build), with a preconditioner of your own. It is an error if the method
    /// names another. Collective.
    ///
    /// Its properties are unknown, so `auto` takes FGMRES: name CG if it is symmetric. The solver
    /// never changes it, not even in [`refresh`](Solver::refresh) and [`rebuild`](Solver::rebuild).
    pub fn build_with<T: Scalar>(
        &self,
        a: impl Into<Operator<T>>,
        preconditioner: impl Into<Operator<T>>,
    ) -> Result<Solver<T>> {
        Solver::new(self, a.into(), Some(preconditioner.into()), None)
    }

    /// As [`build`](Self::build), but builds the preconditioner from `source` and its hints. That may
    /// be a simpler matrix than `a`, which need not have entries at all. If `a` has no null space,
    /// it takes that of `source`. Collective.
    pub fn build_from<T: Scalar>(
        &self,
        a: impl Into<Operator<T>>,
        source: &Matrix<T>,
    ) -> Result<Solver<T>> {
        Solver::new(self, a.into(), None, Some(source))
    }
}

impl<T: Scalar> Solver<T> {
    /// `source` is what preconditioners are built from, if that is not `a`.
    fn new(
        method: &Method,
        a: Operator<T>,
        preconditioner: Option<Operator<T>>,
        source: Option<&Matrix<T>>,
    ) -> Result<Self> {
        let _event = a.partition.context().begin(Activity::SetUp);
        method.check_on(a.partition.context().comm())?;
        expect_fit(&a, source)?;
        if let Some(preconditioner) = &preconditioner {
            preconditioner.expect_square()?;
            a.partition.expect(&preconditioner.partition, "the preconditioner")?;
        }
        let reordered = match source {
            None => Reordered::new(method, &a, preconditioner.is_some())?,
            Some(_) if method.reorder != Some(true) => None,
            Some(_) => {
                return Err(error!(
                    InvalidInput,
                    "a system with a matrix for its preconditioner cannot be reordered"
                ));
            }
        };
        let (mut a, mut preconditioner) = (a, preconditioner.map(Operator::into_bare));
        if let Some(order) = &reordered {
            a = Operator::from(&order.matrix(&order.original)?);
            preconditioner =
                preconditioner.map(|op| Arc::new(order.operator(op)) as Arc<dyn LinOp>);
        }
        let matrix =
            a.matrix.as_ref().map(|a| a.storage().and_then(|_| a.convert())).transpose()?;
        let problem = Problem {
            rows: a.partition,
            a: a.op,
            scales: None,
            matrix,
            separate: source.map(Matrix::convert).transpose()?,
            null_space: null_space_of(a.null_space, source),
            preconditioner,
            vectors: T::KIND.precision,
            outer: None,
            choosers: &CHOOSERS,
        };
        Ok(Self { session: (compiled().start)(method, problem)?, reordered, conjugate: None })
    }

    /// Solves for each column of `b`, starting from `x`. Collective.
    ///
    /// Anything but [success](Report::succeeded) is an error, of kind
    /// [`NotConverged`](biloba_core::ErrorKind::NotConverged). `x` is then finite and, unless the
    /// callback ended the solve, the best that was found.
    pub fn solve(&mut self, b: &Vector<T>, x: &mut Vector<T>) -> Result<Report> {
        self.try_solve(b, x)?.succeeded()
    }

    /// As [`solve`](Self::solve), but only the report says whether it converged. Collective.
    pub fn try_solve(&mut self, b: &Vector<T>, x: &mut Vector<T>) -> Result<Attempt> {
        self.try_solve_as(Transposition::Plain, b, x)
    }

    /// As [`solve`](Self::solve), for `Aᴴ x = b`, with the adjoint of the same preconditioner. The first such
    /// solve for a matrix transposes what the solver multiplies by, and keeps that. Collective.
    pub fn solve_adjoint(&mut self, b: &Vector<T>, x: &mut Vector<T>) -> Result<Report> {
        self.try_solve_as(Transposition::Adjoint, b, x)?.succeeded()
    }

    /// The same for `Aᵀ x = b`. Collective.
    pub fn solve_transposed(&mut self, b: &Vector<T>, x: &mut Vector<T>) -> Result<Report> {
        self.try_solve_as(Transposition::Transposed, b, x)?.succeeded()
    }

    /// As [`try_solve`](Self::try_solve), with `A`, `Aᵀ` or `Aᴴ`. Collective.
    pub fn try_solve_as(
        &mut self,
        form: Transposition,
        b: &Vector<T>,
        x: &mut Vector<T>,
    ) -> Result<Attempt> {
        self.partition().expect(b.partition(), "the right-hand side")?;
        self.run((form, None), &b.block, x)
    }

    /// As [`solve`](Self::solve), from and into this rank's part of the application's own arrays, of
    /// one column each. On the CPU they are not copied. Collective.
    pub fn solve_slices(&mut self, b: &[T], x: &mut [T]) -> Result<Report> {
        self.try_solve_slices(b, x)?.succeeded()
    }

    /// As [`solve_slices`](Self::solve_slices), but only the report says whether it converged.
    /// Collective.
    pub fn try_solve_slices(&mut self, b: &[T], x: &mut [T]) -> Result<Attempt> {
        self.try_solve_slices_as(Transposition::Plain, b, x)
    }

    /// The same with `A`, `Aᵀ` or `Aᴴ`. Collective.
    pub fn try_solve_slices_as(
        &mut self,
        form: Transposition,
        b: &[T],
        x: &mut [T],
    ) -> Result<Attempt> {
        with_slices(
            &self.partition().clone(),
            ["the right-hand side", "the solution"],
            (b, x),
            |b, x| self.try_solve_as(form, b, x),
        )
    }

    /// As [`try_solve`](Self::try_solve), where this solver's matrix is a rounded copy of `exact`:
    /// the iteration uses the copy, and the residual is that of `exact` and `b`. Collective.
    pub fn try_solve_against(
        &mut self,
        exact: &Matrix<T::Wide>,
        b: &Vector<T::Wide>,
        x: &mut Vector<T>,
    ) -> Result<Attempt> {
        exact.expect_square("a solver")?;
        self.partition().expect(exact.row_partition(), "the exact matrix")?;
        self.partition().expect(b.partition(), "the right-hand side")?;
        let (op, plain) = (exact.operator(), Transposition::Plain);
        match &self.reordered {
            None => self.run((plain, Some(&*op)), &b.block, x),
            Some(order) if order.is_original(exact) => self.run((plain, None), &b.block, x),
            Some(order) => self.run((plain, Some(&order.operator(&*op))), &b.block, x),
        }
    }

    fn run(
        &mut self,
        (form, exact): (Transposition, Option<&dyn LinOp>),
        b: &Block,
        x: &mut Vector<T>,
    ) -> Result<Attempt> {
        self.partition().expect(x.partition(), "the solution")?;
        let context = self.partition().context().clone();
        let _event = context.begin(Activity::Solve);
        self.session.driver.monitor.posing = Posing {
            outward: self.reordered.as_ref().map(|order| order.outward.clone()),
            is_conjugate: form == Transposition::Transposed && T::KIND.complex,
        };
        let report = form.by((&context, &mut self.conjugate), b, &mut x.block, |sense, b, x| {
            let mut solve = |b: &Block, x: &mut Block| {
                (compiled().solve)(&mut self.session, (sense, exact), b, x)
            };
            match &self.reordered {
                Some(order) => order.solve(b, x, solve),
                None => solve(b, x),
            }
        });
        report.map(|report| Attempt { report })
    }

    /// For a solver that was [built from](Method::build_from) a separate preconditioning matrix:
    /// solves with `a` from now on, and refreshes the preconditioner from `source`, which must have
    /// the pattern of the previous source. Collective.
    pub fn refresh_from(&mut self, a: impl Into<Operator<T>>, source: &Matrix<T>) -> Result<()> {
        let (_event, a) = (source.context().begin(Activity::SetUp), a.into());
        let problem = &mut self.session.driver.problem;
        let Some(old) = &problem.separate else {
            return Err(error!(InvalidInput, "the solver has no separate matrix to refresh from"));
        };
        ensure!(old.has_pattern_of(source)?, InvalidInput, "{OTHER_PATTERN}");
        expect_fit(&a, Some(source))?;
        let mut separate = source.convert()?;
        separate.hints.inherit(&old.hints);
        let matrix =
            a.matrix.as_ref().map(|a| a.storage().and_then(|_| a.convert())).transpose()?;
        let is_like = |(old, new): (&Matrix<T::Wide>, _)| old.has_pattern_of(new);
        if problem.matrix.as_ref().zip(matrix.as_ref()).map(is_like).transpose()? != Some(true) {
            problem.scales = None;
        }
        (problem.separate, problem.matrix, problem.a) = (Some(separate), matrix, a.op);
        problem.null_space = null_space_of(a.null_space, Some(source));
        (compiled().update)(&mut self.session, Some(Update::Refreshed), true).map(drop)
    }

    /// Solves with `a` from now on, and keeps the preconditioner as it is. `a` has the pattern of
    /// the matrix before it, and brings its own null space, if any. Collective.
    pub fn set_matrix(&mut self, a: &Matrix<T>) -> Result<()> {
        self.replace(a, Some(Update::Kept)).map(drop)
    }

    /// As [`set_matrix`](Self::set_matrix), and brings the preconditioner up to date, reusing all
    /// that depends on the pattern alone. After a failure, refresh again before solving, since the
    /// old preconditioner may already have been freed. Collective.
    pub fn refresh(&mut self, a: &Matrix<T>) -> Result<()> {
        self.replace(a, Some(Update::Refreshed)).map(drop)
    }

    /// As [`set_matrix`](Self::set_matrix), and builds the preconditioner anew. `auto` chooses
    /// again. After a failure the old one stays. Collective.
    pub fn rebuild(&mut self, a: &Matrix<T>) -> Result<()> {
        self.replace(a, Some(Update::Rebuilt)).map(drop)
    }

    /// As [`set_matrix`](Self::set_matrix), and keeps, refreshes or rebuilds the preconditioner,
    /// whichever the iterations of earlier solves say is cheapest. Collective.
    ///
    /// `a` may have another pattern. If its entries are among the earlier ones, the rest count as zeros, and
    /// all that depends on the pattern stays. Otherwise the solver is set up anew.
    ///
    /// A later solve that converges far more slowly than expected refreshes or rebuilds the
    /// preconditioner midway. [`last_update`](Self::last_update) reports that.
    pub fn update(&mut self, a: &Matrix<T>) -> Result<Update> {
        let own = self.reordered.as_ref().map(|order| &order.original);
        let problem = &self.session.driver.problem;
        let Some(old) = problem.matrix.as_ref().filter(|_| problem.separate.is_none()) else {
            return self.replace(a, None);
        };
        if own.map_or_else(|| old.has_pattern_of(a), |it| it.has_pattern_of(a))? {
            return self.replace(a, None);
        }
        self.partition().expect(a.row_partition(), "the new matrix")?;
        self.partition().expect(a.column_partition(), "the new matrix")?;
        let (pattern, hints) =
            own.map_or((old.structure(), &old.hints), |it| (it.structure(), &it.hints));
        if let Some(padded) = a.padded_to(pattern)? {
            return self.replace(&padded, None);
        }
        let mut hinted = a.clone();
        hinted.hints.inherit(hints);
        let given = problem.preconditioner.clone().map(|op| {
            let original =
                self.reordered.as_ref().map(|order| Arc::new(order.undone(op.clone())) as _);
            Operator::of(self.partition(), original.unwrap_or(op))
        });
        let mut new = Self::new(self.session.driver.asked(), (&hinted).into(), given, None)?;
        let (old, driver) = (&mut self.session.driver, &mut new.session.driver);
        (driver.monitor.callback, driver.stop) = (old.monitor.callback.take(), old.stop);
        driver.policy.latest = Some(Update::Rebuilt);
        *self = new;
        Ok(Update::Rebuilt)
    }

    /// What became of the preconditioner in the last [`update`](Self::update) and the solves since.
    /// `None` if the current matrix was not given through `update`. Not collective.
    pub fn last_update(&self) -> Option<Update> {
        self.session.driver.policy.latest
    }

    fn replace(&mut self, a: &Matrix<T>, chosen: Option<Update>) -> Result<Update> {
        let _event = a.context().begin(Activity::SetUp);
        let problem = &mut self.session.driver.problem;
        ensure!(
            chosen == Some(Update::Kept) || problem.separate.is_none(),
            InvalidInput,
            "the preconditioner is built from a separate matrix: use `refresh_from`"
        );
        let same = match (&self.reordered, &problem.matrix) {
            (Some(order), _) => order.original.has_pattern_of(a)?,
            (None, Some(old)) => old.has_pattern_of(a)?,
            (None, None) => false,
        };
        ensure!(same, InvalidInput, "{OTHER_PATTERN}");
        a.expect_same_hints()?;
        let permuted = self.reordered.as_ref().map(|order| order.matrix(a)).transpose()?;
        let (given, a) = (a, permuted.as_ref().unwrap_or(a));
        let mut wide = a.convert::<T::Wide>()?;
        problem.matrix.iter().for_each(|old| wide.hints.inherit(&old.hints));
        a.prepare()?;
        let is_new = match &self.reordered {
            Some(order) => !order.original.is_same(given),
            None => !Arc::ptr_eq(&problem.a, &a.operator()),
        };
        if let Some(order) = &mut self.reordered {
            let earlier = std::mem::replace(&mut order.original, given.clone());
            order.original.hints.inherit(&earlier.hints);
        }
        problem.null_space = a.null_space().map(|null_space| null_space.0);
        (problem.a, problem.matrix) = (a.operator(), Some(wide));
        (compiled().update)(&mut self.session, chosen, is_new)
    }

    /// Changes [`rtol`](Method::rtol), [`atol`](Method::atol) and [`max_iters`](Method::max_iters)
    /// for later solves, as an inexact Newton method needs. Collective.
    pub fn set_tolerances(&mut self, rtol: f64, atol: f64, max_iters: usize) -> Result<()> {
        let method = self.session.driver.asked().clone();
        self.stop_as(&method.rtol(rtol).atol(atol).max_iters(max_iters))
    }

    /// Takes those three, and [`accept_floor`](Method::accept_floor), from `method`. What that leaves
    /// unset goes back to its default. Collective.
    pub fn stop_as(&mut self, method: &Method) -> Result<()> {
        self.session.driver.stop_as(method)
    }

    /// As a preconditioner it must not return its guess of zero, however poor its few steps are.
    pub(super) fn keep_last_iterates(&mut self) {
        self.session.driver.stop.keeps_last = true;
    }

    /// Calls `callback` after each iteration. If it breaks on any rank, the solve ends on all, as
    /// [`Stopped`](biloba_core::krylov::Reason::Stopped). Not collective: some ranks may have none.
    pub fn on_iteration(
        &mut self,
        mut callback: impl FnMut(Progress) -> ControlFlow<()> + Send + 'static,
    ) {
        self.on_iterate(move |progress, _| callback(progress));
    }

    /// The same for a `callback` that may ask for the current `x`. Not collective.
    pub fn on_iterate(
        &mut self,
        callback: impl FnMut(Progress, &mut Current<'_>) -> ControlFlow<()> + Send + 'static,
    ) {
        self.session.driver.monitor.callback = Some(Box::new(callback));
    }

    /// Removes the callback, and with it a reduction in each iteration. Not collective.
    pub fn clear_callback(&mut self) {
        self.session.driver.monitor.callback = None;
    }

    /// The [estimated residual](Progress::residual) after each iteration of the last solve. More
    /// than 8 right-hand sides, or 64 in a direct solve, are solved in batches, whose histories follow
    /// each other. Not collective.
    pub fn history(&self) -> &[f64] {
        &self.session.driver.monitor.history
    }

    /// Describes the current solver, with what `auto` chose and why. The view's only part is the
    /// preconditioner. Not collective.
    pub fn view(&self) -> View {
        let Session { driver, control } = &self.session;
        self.reordered
            .iter()
            .map(|order| order.note)
            .fold(driver.view(&control.notes()), View::note)
    }

    /// The signs of the eigenvalues, if `ldlt` or `cholesky` was named for a Hermitian matrix and
    /// rounding leaves no doubt. They are those of the matrix that it was last built or refreshed
    /// for. Not collective.
    pub fn inertia(&self) -> Option<Inertia> {
        self.session.driver.pivots().inertia
    }

    /// The determinant of the matrix, from its `lu`, `cholesky` or `ldlt` factors. If those were left
    /// in f32 to be refined, they are first made again in f64. Collective.
    pub fn log_determinant(&mut self) -> Result<LogDeterminant<T::Wide>> {
        self.session.driver.exact_factors()?.log_determinant()
    }

    /// Solves with one `triangle` of the `cholesky` factors of a positive definite matrix, for each
    /// column of `b`. The factors are in f64, as for [`log_determinant`](Self::log_determinant).
    /// Collective.
    pub fn solve_triangle(
        &mut self,
        triangle: Triangle,
        b: &Vector<T>,
        x: &mut Vector<T>,
    ) -> Result<()> {
        self.partition().expect(b.partition(), "the right-hand side")?;
        self.partition().expect(x.partition(), "the solution")?;
        let (given, room) = (b.block.columns(), x.block.columns());
        ensure!(given == room, InvalidInput, "the solution has {room} columns, and `b` {given}");
        let factors = self.session.driver.exact_factors()?;
        let solve = |b: &Block, x: &mut Block| factors.solve_triangle(triangle, b, x);
        match &self.reordered {
            Some(order) => order.in_own_order(&b.block, &mut x.block, solve),
            None => solve(&b.block, &mut x.block),
        }
    }

    /// The row distribution of its vectors. Not collective.
    pub fn partition(&self) -> &Partition {
        self.reordered
            .as_ref()
            .map_or(&self.session.driver.problem.rows, |order| order.original.row_partition())
    }
}

/// The operator's null space, or else that of the preconditioning matrix.
fn null_space_of<T: Scalar>(
    own: Option<NullSpace<T>>,
    source: Option<&Matrix<T>>,
) -> Option<Arc<Basis>> {
    own.or_else(|| source?.null_space()).map(|null_space| null_space.0)
}

/// An error unless `a` and `source` are square, share a partition, and have the same hints on all
/// ranks. Collective.
fn expect_fit<T: Scalar>(a: &Operator<T>, source: Option<&Matrix<T>>) -> Result<()> {
    a.expect_square()?;
    if let Some(source) = source {
        source.expect_square("a preconditioner")?;
        a.partition.expect(source.row_partition(), "the preconditioner's matrix")?;
    }
    a.matrix.iter().chain(source).try_for_each(Matrix::expect_same_hints)?;
    let null_vectors = a.null_space.as_ref().map_or(0, |basis| basis.0.vectors.columns());
    a.partition.context().comm().expect_same("number of null vectors", null_vectors)
}

impl<T: Scalar> fmt::Debug for Solver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Solver for {} rows of {}: {}",
            self.partition().global_len(),
            T::KIND,
            self.view()
        )
    }
}
