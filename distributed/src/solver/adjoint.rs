//! The adjoint of a solver's problem, which the same preconditioner serves.

use std::sync::Arc;

use biloba_core::{InSense, Result, Sense, WideScalar};

use super::findings::Findings;
use super::{Problem, symmetries};
use crate::Symmetry;
use crate::matrix::{Equilibration, Hints};

pub(super) enum Adjoint<W: WideScalar> {
    /// The matrix is Hermitian.
    Same,
    Other(Box<(Problem<W>, Findings<W>)>),
}

impl<W: WideScalar> Adjoint<W> {
    /// Collective.
    pub fn of(problem: &Problem<W>) -> Result<Self> {
        let mut a: Arc<dyn biloba_core::LinOp> =
            Arc::new(InSense(Sense::Adjoint, problem.a.clone()));
        let mut matrix = None;
        if let Some(given) = &problem.matrix {
            // The probe is quick, and rules most out.
            let own = if W::KIND.complex { Symmetry::Hermitian } else { Symmetry::Symmetric };
            if symmetries(problem)?[0] && given.symmetry()? == own {
                return Ok(Self::Same);
            }
            let adjoint = matrix.insert(given.kept_adjoint()?.clone());
            adjoint.hints = Hints { null_space: None, ..given.hints.clone() };
            if Arc::ptr_eq(&problem.a, &given.operator()) {
                a = adjoint.operator();
            }
        }
        let adjoint = Problem {
            rows: problem.rows.clone(),
            a,
            scales: matrix.as_ref().map(Equilibration::of).transpose()?,
            matrix,
            separate: None,
            null_space: None,
            preconditioner: None,
            ..*problem
        };
        Findings::of(&adjoint).map(|findings| Self::Other(Box::new((adjoint, findings))))
    }

    /// The problem that is being solved in this `sense`, with what is known of it.
    pub fn posed<'a>(
        this: &'a mut Option<Self>,
        sense: Sense,
        plain: (&'a Problem<W>, &'a mut Findings<W>),
    ) -> (&'a Problem<W>, &'a mut Findings<W>) {
        match this.as_mut().filter(|_| sense == Sense::Adjoint) {
            Some(Self::Other(other)) => (&other.0, &mut other.1),
            _ => plain,
        }
    }
}
