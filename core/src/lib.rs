//! One process's numerics for biloba. Depend on `biloba`, which exports the stable parts.

mod backend;
mod binned;
mod block;
mod buffer;
pub mod cpu;
mod csr;
mod deadline;
mod element;
mod error;
pub mod events;
pub mod factor;
pub mod faults;
mod headroom;
pub mod krylov;
mod linop;
pub mod memory;
pub mod parallel;
mod pass;
mod precision;
pub mod recurrence;
mod reduction;
mod scalar;
pub mod sparse;

pub use backend::{
    Backend, Device, DeviceHalo, DeviceMatrix, DeviceMemory, FusedDot, HaloView, Memory, Product,
    Storage,
};
pub use binned::{BinnedSum, Summation};
pub use block::Block;
pub use csr::{CsrView, Pattern, check_offsets};
pub use deadline::Deadline;
pub use element::{Element, ElementKind};
pub use error::{Error, ErrorKind, Result, parse_name};
pub use half::{bf16, f16};
pub use linop::{Diagonal, LinOp};
pub use num_complex::Complex;
pub use pass::{Column, MAX_STEPS, Operand, Pass, Step};
pub use precision::{Precision, ScalarKind};
pub use reduction::{Reduction, ScaledSquares};
pub use scalar::{C32, C64, Scalar, WideScalar};
