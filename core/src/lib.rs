//! One process's numerics for biloba. Depend on `biloba`, which exports the stable parts.

pub mod cpu;
mod element;
mod error;
pub mod memory;
mod precision;
mod scalar;

pub use element::{Element, ElementKind};
pub use error::{Error, ErrorKind, Result, parse_name};
pub use half::{bf16, f16};
pub use num_complex::Complex;
pub use precision::{Precision, ScalarKind};
pub use scalar::{C32, C64, Scalar, WideScalar};
