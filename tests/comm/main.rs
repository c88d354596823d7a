//! The communication layer, on real ranks, against serial models.

mod collectives;
mod harness;
#[cfg(feature = "mpi")]
mod lifetimes;
mod model;
mod reductions;
#[cfg(feature = "mpi")]
mod spy;
mod wire;
#[cfg(not(feature = "mpi"))]
mod without_mpi;
