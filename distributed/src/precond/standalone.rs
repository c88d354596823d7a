//! What an [`Operator`](crate::Operator) keeps of a preconditioner, so that it can be refreshed.

use std::sync::Arc;

use biloba_core::WideScalar;

use super::Preconditioner;
use crate::Precond;
use crate::matrix::{Hints, Structure};

#[derive(Clone)]
pub(crate) struct Standalone<W: WideScalar> {
    pub config: Arc<Precond>,
    pub pattern: Arc<Structure>,
    pub hints: Arc<Hints>,
    /// The preconditioner without `Rescaled`, for solvers, which scale its input. `None` is the
    /// identity.
    pub bare: Option<Arc<dyn Preconditioner<W>>>,
}
