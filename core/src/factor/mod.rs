//! Factorisations of a square matrix that one process holds.
//!
//! They are computed from f64 or complex f64 values, and may be stored narrower.

mod arrangement;
mod batch;
mod direct;
mod incomplete;
mod matching;
mod nodal;
mod sparse;
mod threshold;
mod zero_fill;

pub use batch::{BatchLu, Member};
pub use direct::{
    Analysis, Cost, Direct, DirectKind, DirectOptions, Factor, Findings, Inertia, Sampled, dissect,
};
pub use incomplete::{Incomplete, IncompleteKind, IncompleteOptions, Summary};
pub use nodal::{LARGEST_NODE, NO_ROW, NodalFactors, NodalOptions, NodeList};
pub use sparse::Square;
pub(crate) use sparse::{Sparse, Split};
