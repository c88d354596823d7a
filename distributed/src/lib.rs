//! The parts of biloba that span ranks. Depend on `biloba`, which exports the stable ones.

mod assembly;
mod auto;
pub mod comm;
mod config;
mod context;
mod interface;
pub mod io;
mod krylov;
mod magnitude;
mod matrix;
mod narrow;
mod null_space;
mod partition;
mod precond;
pub mod problems;
mod profile;
mod rows;
mod solver;
mod sums;
mod vector;
mod view;
mod wide;

pub use assembly::{Assembly, AssemblyPlan};
pub use config::{Coarsening, Method, Precond, Schur, Smoother, Split};
pub use context::{Context, ContextBuilder, DeviceKind};
pub use interface::{Attempt, Batch, Operator, Solver, Transposition};
pub use matrix::{Csr, CsrIndex, Matrix, MatrixNorm, Partitioner, Symmetry};
#[cfg(feature = "mpi")]
pub use mpi as rsmpi;
pub use null_space::NullSpace;
pub use partition::Partition;
pub use precond::{LogDeterminant, Triangle};
pub use profile::{Phase, Profile};
pub use rows::Rows;
pub use solver::{Current, Progress, Update};
pub use vector::{ColumnView, ColumnViewMut, Ghosts, Norm, Vector};
pub use view::View;
pub use {nalgebra, nalgebra_sparse};
