//! From a method's name and settings to its recurrence.

use std::sync::Arc;

use biloba_core::Result;
use biloba_core::krylov::{self, Engine};

use super::method::{Algorithm, Method};
use super::ranks::Ranks;
use crate::Partition;
use crate::precond::Kind;

const DEFAULT_RESTART: usize = 30;
/// Around a field split, a restart forgets the outliers of the Schur complement.
const SPLIT_RESTART: usize = 100;
const DEFAULT_SHADOWS: usize = 4;

impl Method {
    /// The method with its workspace, for vectors divided by `rows`. It must not be `auto`.
    pub(crate) fn engine(&self, rows: &Partition) -> Result<Engine> {
        let is_split = self.precond.has(&[Kind::FieldSplit]);
        let restart =
            self.restart.unwrap_or(if is_split { SPLIT_RESTART } else { DEFAULT_RESTART });
        let method: Box<dyn krylov::Method> = match self.solver {
            Algorithm::Cg => Box::new(krylov::Cg),
            Algorithm::Pipecg => Box::new(krylov::PipelinedCg),
            Algorithm::Fcg => Box::new(krylov::FlexibleCg),
            Algorithm::Minres => Box::new(krylov::Minres),
            Algorithm::Bicgstab => Box::new(krylov::Bicgstab),
            Algorithm::Cgs => Box::new(krylov::Cgs),
            Algorithm::Gmres => Box::new(krylov::Gmres::new(restart, self.basis_precision)),
            Algorithm::Fgmres => Box::new(krylov::Fgmres::new(restart, self.basis_precision)),
            Algorithm::Gcr => Box::new(krylov::Gcr::new(restart)),
            Algorithm::Idr => Box::new(krylov::Idr::new(self.shadows.unwrap_or(DEFAULT_SHADOWS))),
            Algorithm::Chebyshev => Box::new(krylov::Chebyshev::new(self.spectrum)),
            Algorithm::Ir => Box::new(krylov::Refinement),
            Algorithm::Auto => unreachable!("auto has chosen a method by now"),
        };
        let device = rows.context().device().clone();
        Ok(Engine::new(method, device, Arc::new(Ranks(rows.clone())), rows.local_len()))
    }
}
