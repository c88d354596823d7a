//! One process's numerics for biloba. Depend on `biloba`, which exports the stable parts.

mod backend;
mod block;
pub mod cpu;
mod csr;
mod deadline;
pub mod dense;
pub mod factor;
pub mod krylov;
mod linop;
pub mod memory;
pub mod parallel;
mod pass;
pub mod recurrence;
mod reduction;
pub mod sparse;

pub use backend::{
    Backend, Device, DeviceHalo, DeviceMatrix, DeviceMemory, FusedDot, HaloView, Memory, Product,
    Storage,
};
pub use biloba_base::{
    BinnedSum, C32, C64, Complex, Element, ElementKind, Error, ErrorKind, Precision, Result,
    Scalar, ScalarKind, Summation, WideScalar, bf16, ensure, error, events, f16, faults,
    parse_name, with_real, with_scalar,
};
pub use block::Block;
pub use csr::{CsrView, Pattern, check_offsets};
pub use deadline::{Deadline, Job};
pub use linop::{Diagonal, InSense, LinOp, Sense};
pub use pass::{Column, MAX_STEPS, Operand, Pass, Step};
pub use reduction::{Reduction, ScaledSquares};
