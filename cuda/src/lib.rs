//! The back end of biloba for NVIDIA GPUs. Depend on `biloba`, with its feature `cuda`.
//!
//! The driver, NVRTC and NCCL are loaded at run time, so building needs no CUDA toolkit.

mod backend;
mod driver;
mod halo;
mod matrix;
mod memory;
mod module;
mod nccl;
mod nvidia;
pub mod nvrtc;
mod pass;
mod scale;

pub use backend::Gpu;
pub use driver::{Address, Card, Driver, Residence, Stream};
pub use memory::{Allocation, Pinned, Span};
pub use module::{BLOCK, Module};
pub use nccl::{Nccl, NcclCall, NcclId, NcclReduction};
pub use nvidia::Nvidia;
pub use scale::Factor;
