//! The operators of a solver.

use std::sync::Arc;

use biloba_core::{Deadline, LinOp, Precision, Result, WideScalar, ensure};

use crate::matrix::Equilibration;
use crate::null_space::Basis;
use crate::precond::{Choosers, Purpose};
use crate::{Matrix, Method, Partition, Precond};

/// Factors may be in f32 only if the iteration limit leaves this many steps to refine the solution.
const ROOM_TO_REFINE: usize = 30;

/// So many solves repay a set-up that takes a third longer, and saves a third of each.
const MANY_SOLVES: usize = 3;

pub(crate) struct Problem<W: WideScalar> {
    pub rows: Partition,
    pub a: Arc<dyn LinOp>,
    /// The entries of `a`, unless it is matrix-free.
    pub matrix: Option<Matrix<W>>,
    /// Those of `matrix`. A nested solver keeps none.
    pub scales: Option<Equilibration>,
    /// The matrix that preconditioners are built from in place of `matrix`: PETSc's Pmat.
    pub separate: Option<Matrix<W>>,
    pub null_space: Option<Arc<Basis>>,
    /// A preconditioner supplied by the user.
    pub preconditioner: Option<Arc<dyn LinOp>>,
    pub vectors: Precision,
    /// For a solver nested in a preconditioner, the purpose of that preconditioner.
    pub outer: Option<Purpose>,
    /// What preconditioners settle their open parts with.
    pub choosers: &'static Choosers,
}

impl<W: WideScalar> Problem<W> {
    /// That of a solver within a preconditioner, which is built for `purpose`.
    pub fn nested(a: &Matrix<W>, purpose: Purpose) -> Self {
        Self {
            rows: a.row_partition().clone(),
            a: a.operator(),
            matrix: Some(a.clone()),
            scales: None,
            separate: None,
            null_space: None,
            preconditioner: None,
            vectors: purpose.vectors,
            outer: Some(purpose),
            choosers: purpose.choosers,
        }
    }

    /// What preconditioners are built from.
    pub fn source(&self) -> Option<&Matrix<W>> {
        self.separate.as_ref().or(self.matrix.as_ref())
    }

    pub fn takes_a_preconditioner(&self) -> bool {
        self.preconditioner.is_none() && self.source().is_some()
    }

    pub fn expect_buildable(&self, precond: &Precond) -> Result<()> {
        let cause =
            if self.source().is_none() { "without a matrix" } else { "beside one of your own" };
        let (kind, fits) = (precond.kind, precond.is_none() || self.takes_a_preconditioner());
        ensure!(fits, InvalidInput, "the preconditioner {kind} cannot be built {cause}");
        Ok(())
    }

    pub fn purpose(&self, method: &Method, deadline: Deadline) -> Purpose {
        let has_room = method.stop(self.vectors).max_iterations >= ROOM_TO_REFINE;
        Purpose {
            vectors: self.vectors,
            symmetric: method.solver.needs_symmetry(),
            refined: self.outer.is_none() && has_room,
            linear: self.outer.is_some_and(|outer| outer.linear),
            is_applied_often: self.outer.is_some_and(|outer| outer.is_applied_often),
            is_coarse: false,
            serves_many_solves: method.projected_guess.is_some_and(|count| count > 0)
                || method.expected_solves.is_some_and(|count| count >= MANY_SOLVES),
            deadline: self.outer.map_or(deadline, |outer| outer.deadline),
            choosers: self.choosers,
        }
    }

    /// Collective.
    pub fn expect_time_left(&self, deadline: Deadline) -> Result<()> {
        ensure!(!self.has_passed(deadline), Limit, "the time limit was reached");
        Ok(())
    }

    /// Whether the deadline has passed on any rank. Collective.
    pub fn has_passed(&self, deadline: Deadline) -> bool {
        self.rows.context().comm().agree(deadline.check()).is_err()
    }
}
