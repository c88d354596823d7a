//! Distributed sparse linear algebra, in every precision from f16 to complex f64.

pub use biloba_core::{C32, C64, Element, Error, ErrorKind, Precision, Result, Scalar, ScalarKind};
pub use biloba_distributed::comm;
pub use half::{bf16, f16};
pub use num_complex::Complex;
