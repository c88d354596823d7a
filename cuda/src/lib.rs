//! The back end of biloba for NVIDIA GPUs. Depend on `biloba`, with its feature `cuda`.
//!
//! The driver, NVRTC and NCCL are loaded at run time, so building needs no CUDA toolkit.

mod array;
mod backend;
mod cache;
mod control;
mod driver;
mod gpu;
mod graph;
mod halo;
mod library;
mod matrix;
mod memory;
mod module;
mod nccl;
mod nvidia;
pub mod nvrtc;
mod pass;
mod pool;
mod queue;
mod recurrence;
mod scale;
mod scratch;
mod small;
mod source;

pub use driver::{Address, Card, Driver, Graph, Launch, Residence, Stream};
pub use gpu::Gpu;
pub use memory::{Allocation, Pinned, Span};
pub use module::{BLOCK, Module};
pub use nccl::{Alarm, Nccl, NcclCall, NcclId, NcclOp, NcclReduction};
pub use nvidia::{Choice, Nvidia};
pub use queue::Queue;
pub use scale::Factor;
