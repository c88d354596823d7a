//! The CPU back end.

mod convert;
mod reduce;
pub(crate) mod simd;

pub use convert::convert;
pub use reduce::{ReduceOp, reduce};
pub use simd::Simd;
