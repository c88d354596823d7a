//! Krylov methods, and the driver that holds them to the truth.
//!
//! A [`Method`] only iterates: it reduces a well-scaled residual, from a zero guess, in a
//! [`Space`]. The [`Engine`] around it scales, recomputes `b - A x`, restarts and reports.

mod cg;
mod engine;
mod per_column;
mod report;
mod space;
mod workspace;

pub use cg::Cg;
pub use engine::{Engine, Stop, System, Watch};
pub use per_column::PerColumn;
pub use report::{Reason, Report};
pub use space::{Space, Term, Var};

use crate::Result;

/// An iteration for `A x = r`.
pub trait Method: Send + Sync {
    /// Improves `x`, which starts at zero, until `space` says that it has finished. `r` may be
    /// overwritten. An error is the same on every rank.
    fn iterate(&mut self, space: &mut Space<'_>, x: Var, r: Var) -> Result<()>;

    /// Drops what it has learnt of the operators, which have changed.
    fn forget(&mut self) {}
}
