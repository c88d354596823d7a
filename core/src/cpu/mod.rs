//! The CPU back end.

mod convert;
pub(crate) mod simd;

pub use convert::convert;
pub use simd::Simd;
