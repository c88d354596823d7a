//! The leaves of the layer: every call to MPI, and all of its `unsafe` code.
#![allow(unsafe_code)]

mod buffer;
#[cfg(feature = "mpi")]
mod collectives;
#[cfg(feature = "mpi")]
mod datatype;
#[cfg(feature = "mpi")]
mod exchange;
#[cfg(feature = "mpi")]
mod group;
#[cfg(feature = "mpi")]
mod link;
#[cfg(feature = "mpi")]
mod op;
#[cfg(feature = "mpi")]
mod runtime;

pub(super) use buffer::receive_into;
#[cfg(feature = "mpi")]
pub(super) use {
    exchange::Requests,
    link::Link,
    op::Registration,
    runtime::{abort_job, finalize, start},
};
