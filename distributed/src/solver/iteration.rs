//! From a method's name and settings to its recurrence.

use std::sync::Arc;

use biloba_core::krylov::{self, Engine};
use biloba_core::{Result, error};

use super::method::{Algorithm, Method};
use super::ranks::Ranks;
use crate::Partition;

impl Method {
    /// The method with its workspace, for vectors divided by `rows`. It must not be `auto`.
    pub(crate) fn engine(&self, rows: &Partition) -> Result<Engine> {
        let method: Box<dyn krylov::Method> = match self.solver {
            Algorithm::Cg => Box::new(krylov::Cg),
            other => return Err(error!(Limit, "{other} is not available")),
        };
        let device = rows.context().device().clone();
        Ok(Engine::new(method, device, Arc::new(Ranks(rows.clone())), rows.local_len()))
    }
}
