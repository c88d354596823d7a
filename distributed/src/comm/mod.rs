//! Typed communication between ranks, over MPI.
//!
//! A [`Communicator`] moves slices of any [`MpiType`], and reduces them with a [`ReduceOp`] or
//! an [`OpManager`]. Without the feature `mpi` there is only the one-rank case.
//!
//! ```
//! # use biloba_distributed::comm::{Communicator, ReduceOp};
//! let comm = Communicator::solo(); // or `Communicator::world()?`
//! let mut ranks = [1_usize];
//! comm.all_reduce_in_place(&mut ranks, ReduceOp::Sum)?;
//! assert_eq!(ranks, [comm.size()]);
//! # Ok::<(), biloba_core::Error>(())
//! ```

// Without MPI, much of the description of a message is never read.
#![cfg_attr(not(feature = "mpi"), allow(dead_code, unused_variables))]

/// Returns the value of the body if the communicator has several ranks, with `$link` bound to
/// its MPI side. The code that follows is the one-rank case.
macro_rules! return_if_linked {
    ($comm:expr, |$link:ident| $body:expr) => {
        #[cfg(feature = "mpi")]
        if let Some($link) = $comm.link.as_deref() {
            return $body;
        }
    };
}

mod adjoint;
mod agree;
mod call;
mod checked;
mod collectives;
mod communicator;
mod deferral;
#[cfg(feature = "cuda")]
mod gpu;
mod groups;
mod launch;
mod launcher;
mod mailbox;
mod messages;
mod mpi;
mod neighbors;
mod nonblocking;
mod op;
mod reduce;
mod reproducible;
mod route;
mod run;
mod sparse;
#[cfg(feature = "mpi")]
mod staged;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod window;
mod wire;

pub(crate) use self::communicator::PanicGuard;
pub(crate) use self::launcher::launcher;
pub use self::mpi::Request;
#[cfg(feature = "mumps")]
pub(crate) use self::mpi::{Job, MumpsInstance};
pub use biloba_core::cpu::ReduceOp;
pub use checked::set_checked;
pub use communicator::Communicator;
#[cfg(feature = "cuda")]
pub use gpu::{GpuBuffer, GpuCommunicator, GpuSlice, GpuSliceMut};
#[cfg(feature = "cuda")]
pub(crate) use gpu::{Staging, StandIn};
pub use groups::Groups;
pub use launch::{ThreadLevel, finalize, launched, thread_level, world_rank, world_size};
pub(crate) use neighbors::Neighbors;
pub use op::{OpManager, Reduction};
pub use reproducible::ReproducibleSum;
pub use route::Route;
pub(crate) use sparse::Summary;
pub use window::{Epoch, Lock, Window};
pub use wire::{MpiType, Wire, WireForm};
