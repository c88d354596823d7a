//! Solvers: a [`Method`] bound to a matrix.

mod jacobi;
mod method;
mod precond;

use std::fmt;

use biloba_core::krylov::{Cg, Engine, Report, Stop, System};
use biloba_core::{Block, LinOp, Result, Scalar, ensure};

use self::method::Algorithm;
pub use self::method::Method;
pub use self::precond::Precond;
use crate::matrix::MatrixOp;
use crate::{Matrix, Vector};

/// Solves `A x = b` for one matrix, as often as needed. After the first, a solve with as many
/// right-hand sides allocates nothing.
///
/// "Converged" means that `b - A x`, recomputed in f64, meets the tolerance.
pub struct Solver<T: Scalar> {
    a: MatrixOp<T>,
    algorithm: Algorithm,
    preconditioner: precond::Built,
    stop: Stop,
    engine: Engine,
}

/// A solve that may not have converged.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use = "the solve may not have converged"]
#[non_exhaustive]
pub struct Attempt {
    /// How it ended.
    pub report: Report,
}

impl<T: Scalar> Solver<T> {
    fn new(method: &Method, a: &Matrix<T>) -> Result<Self> {
        let context = a.context();
        let stop = context.comm().agree(method.stop(T::KIND.precision))?;
        a.expect_square("a solver")?;
        let preconditioner = method.precond.build(a)?;
        a.storage()?;
        let (algorithm, iteration) = match method.solver {
            Algorithm::Auto | Algorithm::Cg => (Algorithm::Cg, Box::new(Cg)),
        };
        let rows = a.row_partition().local_len();
        let engine = Engine::new(iteration, context.device().clone(), context.reduction(), rows);
        Ok(Self { a: MatrixOp(a.clone()), algorithm, preconditioner, stop, engine })
    }

    /// Solves for each column of `b`, starting from `x`. Collective.
    ///
    /// Not converging is an error, of kind [`NotConverged`](biloba_core::ErrorKind::NotConverged).
    /// `x` is then finite, and the best that was found.
    pub fn solve(&mut self, b: &Vector<T>, x: &mut Vector<T>) -> Result<Report> {
        let Attempt { report } = self.try_solve(b, x)?;
        ensure!(report.converged(), NotConverged, "{report}");
        Ok(report)
    }

    /// As [`solve`](Self::solve), but only the report says whether it converged. Collective.
    pub fn try_solve(&mut self, b: &Vector<T>, x: &mut Vector<T>) -> Result<Attempt> {
        self.a.0.row_partition().expect(b.partition(), "the right-hand side")?;
        self.run(None, &b.block, x)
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
        self.a.0.row_partition().expect(exact.row_partition(), "the exact matrix")?;
        self.a.0.row_partition().expect(b.partition(), "the right-hand side")?;
        self.run(Some(&MatrixOp(exact.clone())), &b.block, x)
    }

    fn run(&mut self, exact: Option<&dyn LinOp>, b: &Block, x: &mut Vector<T>) -> Result<Attempt> {
        self.a.0.row_partition().expect(x.partition(), "the solution")?;
        let preconditioner = self.preconditioner.op.as_deref();
        let system = System { a: &self.a, exact: exact.unwrap_or(&self.a), preconditioner };
        self.engine.solve(system, self.stop, b, &mut x.block).map(|report| Attempt { report })
    }

    /// The name of the method in use, which `auto` has resolved to.
    pub fn method_name(&self) -> String {
        self.algorithm.to_string()
    }

    /// The name of the preconditioner in use, which `auto` has resolved to.
    pub fn precond_name(&self) -> String {
        self.preconditioner.kind.to_string()
    }

    /// The number of values that the preconditioner stores, over all ranks.
    pub fn precond_entries(&self) -> u64 {
        self.preconditioner.entries
    }
}

impl<T: Scalar> fmt::Debug for Solver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Solver({} with {} on {:?})", self.algorithm, self.preconditioner.kind, self.a.0)
    }
}
