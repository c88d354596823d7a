//! The CPU back end.

mod backend;
mod convert;
mod field;
mod matrix;
mod reduce;
pub(crate) mod simd;
mod sweep;
mod team;
mod tile;

pub use backend::Cpu;
pub use convert::convert;
pub use reduce::{ReduceOp, reduce};
pub use simd::Simd;
