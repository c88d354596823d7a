//! Configurations: plain values that name a method and a preconditioner, and know no matrix.

mod method;
mod precond;
pub(crate) mod settings;
mod text;
mod variants;

pub use self::method::Method;
pub(crate) use self::method::{Algorithm, MOST_SOLUTIONS};
pub(crate) use self::precond::Kind;
pub use self::precond::Precond;
pub use self::variants::{Coarsening, Schur, Smoother, Split};
