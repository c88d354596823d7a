//! Preconditioners: a [`Precond`] bound to a matrix.
//!
//! All are built from a matrix in f64 or complex f64, so each compiles twice and not eight times.

mod adapter;
mod amg;
mod ams;
mod block_incomplete;
mod block_jacobi;
mod chosen;
mod coarse_space;
mod components;
mod composite;
mod cpr;
mod dense_block;
mod direct;
mod elimination;
mod field_split;
mod groups;
mod incomplete;
mod inner;
mod jacobi;
mod list;
#[cfg(feature = "mumps")]
mod mumps;
mod nested;
mod part;
mod pivots;
mod pmg;
mod properties;
mod rescaled;
mod schwarz;
mod scratch;
mod spectral;
pub(crate) mod structure;

use biloba_core::krylov::Engine;
use biloba_core::{Deadline, ErrorKind, LinOp, Precision, Result, WideScalar};

use self::chosen::Chosen;
pub(crate) use self::chosen::{Chooser, Choosers};
pub(crate) use self::direct::{Analysed, GatheredFactors};
pub use self::direct::{LogDeterminant, Triangle};
pub(crate) use self::field_split::constraint_rows;
pub(crate) use self::list::build;
pub(crate) use self::pivots::Pivots;
pub(crate) use self::pmg::shows_low_order;
pub(crate) use self::properties::{Errors, Factors, Linearity, Properties, Work};
pub(crate) use self::rescaled::Rescaled;
use crate::config::Kind;
use crate::{Matrix, Method, Partition, Precond, View};

/// An approximate inverse of a square matrix. It takes vectors of the precision that it was built
/// [for](Purpose), with any number of columns, on the matrix's device. Applying it again allocates
/// nothing.
pub(crate) trait Preconditioner<W: WideScalar>: LinOp {
    /// Updates it for new values on the same pattern, with no symbolic work. Collective.
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()>;

    /// Whether it chose a precision below f64 by itself.
    fn can_widen(&self) -> bool {
        false
    }

    /// Rebuilds it from `a` in f64. Call it only if it [can widen](Self::can_widen). Collective.
    fn widen(&mut self, a: &Matrix<W>) -> Result<()> {
        self.refresh(a)
    }

    /// The inertia and singularity found, if it is a complete factorisation.
    fn pivots(&self) -> Pivots {
        Pivots::default()
    }

    /// Itself, if it is `lu`, `cholesky` or `ldlt`.
    fn as_factors(&self) -> Option<&GatheredFactors<W>> {
        None
    }

    /// If it is an inner solver, that solver's preconditioner, with nothing left to `auto`.
    fn inner_precond(&self) -> Option<&Precond> {
        None
    }

    /// Not collective, so counts over all ranks are made while building.
    fn view(&self) -> View;
}

pub(crate) type Built<W> = Box<dyn Preconditioner<W>>;

/// What a preconditioner is built for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Purpose {
    /// The precision of the vectors.
    pub vectors: Precision,
    /// Whether the method needs it to be Hermitian and definite.
    pub symmetric: bool,
    /// Whether an outer method iterates on the true residual, and so corrects for factors in f32.
    pub refined: bool,
    /// Whether the method needs it to be linear to the accuracy of the vectors, as one does that
    /// trusts its recurrence.
    pub linear: bool,
    /// Whether it is a part that another will apply far more often than a method would.
    pub is_applied_often: bool,
    /// Whether it solves on a coarse space, and so is a small share of the whole.
    pub is_coarse: bool,
    /// Whether the user has announced a sequence of solves.
    pub serves_many_solves: bool,
    /// When to give up building it.
    pub deadline: Deadline,
    /// What settles a nested `auto`.
    pub choosers: &'static Choosers,
}

#[derive(Clone, Copy)]
struct CyclePrecisions {
    stored: Precision,
    vectors: Precision,
}

impl Purpose {
    /// For the parts of a preconditioner that computes in f32 at least.
    fn computing<W: WideScalar>(self) -> Self {
        Self { vectors: W::KIND.with(self.vectors).compute().precision, ..self }
    }

    /// The precisions of a multigrid cycle's matrices and of its vectors, if the user `named` one
    /// or not. Rounding a matrix leaves the cycle linear, and rounding a vector does not.
    fn of_cycle(self, named: Option<Precision>) -> CyclePrecisions {
        let stored = named.unwrap_or(Precision::F32);
        let widest = if self.linear && named.is_none() { self.vectors } else { stored };
        let vectors = if widest == Precision::F64 { widest } else { Precision::F32 };
        CyclePrecisions { stored, vectors }
    }

    /// `precision`, unless the vectors are narrower.
    fn at_most(self, precision: Precision) -> Precision {
        if precision.bytes() > self.vectors.bytes() { self.vectors } else { precision }
    }
}

impl Method {
    /// The method with its workspace, for vectors divided by `rows`. It must not be `auto`.
    pub(crate) fn engine(&self, rows: &Partition) -> Result<Engine> {
        self.engine_restarting(rows, self.precond.properties().restart)
    }
}

/// Whether another preconditioner may succeed, after a set-up error of this kind.
pub(crate) fn is_recoverable(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Numerical | ErrorKind::Limit | ErrorKind::Overflow)
}

/// What the view of a preconditioner with no device form says on a GPU.
fn host_note(context: &crate::Context) -> Option<String> {
    (!context.device().is_host())
        .then(|| "runs on the host, with copies to and from the GPU".into())
}
