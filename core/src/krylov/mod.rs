//! Krylov methods, and the engine that checks their results against the true residual.
//!
//! A [`KrylovMethod`] only iterates: it reduces a well-scaled residual, from a zero guess, in a
//! [`Space`]. The [`Engine`] around it scales, recomputes `b - A x`, restarts and reports.
//! With a [`Gauge`], it also holds `x` to a test that does not depend on units.

mod accuracy;
mod arnoldi;
mod basis;
mod batch;
mod bicgstab;
mod candidates;
mod cause;
mod cg;
mod cgs;
mod chebyshev;
mod convergence;
mod direct;
mod engine;
mod fcg;
mod fgmres;
mod floor;
mod gauge;
mod gcr;
mod gmres;
mod idr;
mod iterate;
mod lookahead;
mod message;
mod minres;
mod operators;
mod per_column;
mod pipecg;
mod progress;
mod refinement;
mod report;
mod space;
mod spectrum;
mod triangle;
mod weighted;
mod workspace;

pub use bicgstab::Bicgstab;
pub use cause::Cause;
pub use cg::Cg;
pub use cgs::Cgs;
pub use chebyshev::Chebyshev;
pub use convergence::Stop;
pub use engine::{Engine, System};
pub use fcg::FlexibleCg;
pub use fgmres::Fgmres;
pub use gauge::{BlockColumn, Demand, Errors, Gauge, Sample, Weights};
pub use gcr::Gcr;
pub use gmres::Gmres;
pub use idr::Idr;
pub use iterate::{Iterate, Observer};
pub use minres::Minres;
pub use per_column::{Columns, PerColumn};
pub use pipecg::PipelinedCg;
pub use refinement::Refinement;
pub use report::{Reason, Report};
pub use space::{Space, Term, Var};
pub use workspace::random;

use crate::Result;

/// An iteration for `A x = r`.
pub trait KrylovMethod: Send + Sync {
    /// Improves `x`, which starts at zero, until `space` says that it has finished. `r` may be
    /// overwritten. An error is the same on every rank.
    fn iterate(&mut self, space: &mut Space<'_>, x: Var, r: Var) -> Result<()>;

    /// Drops what it has learnt of the operators, which have changed.
    fn forget(&mut self) {}

    /// Whether each step lowers the error where the method suits, whatever the residual does.
    fn descends(&self) -> bool {
        false
    }
}
