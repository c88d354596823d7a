//! Ranks and threads.

use std::ffi::c_int;

use biloba::comm::{Communicator, ReduceOp};
use biloba::{Context, Result};

use crate::arrays::count;
use crate::status::{cleared, destroy, invalid, status_of};

/// The ranks that share matrices, and each one's threads.
pub struct biloba_context(pub(crate) Context);

/// An error unless all ranks have the same `choice` among `what`. Collective.
pub(crate) fn expect_same(context: &Context, choice: c_int, what: &str) -> Result<()> {
    let mut extremes = [choice, !choice];
    context.comm().all_reduce_in_place(&mut extremes, ReduceOp::Max)?;
    if extremes[0] == !extremes[1] {
        Ok(())
    } else {
        Err(invalid(format!("the ranks gave different {what}")))
    }
}

fn create(
    comm: Result<Communicator>,
    threads: c_int,
    place: Result<&mut *mut biloba_context>,
) -> Result<()> {
    let comm = comm?;
    let (threads, place) =
        comm.agree(count(threads, "threads").and_then(|threads| Ok((threads, place?))))?;
    let builder =
        if threads == 0 { Context::builder() } else { Context::builder().threads(threads) };
    *place = Box::into_raw(Box::new(biloba_context(builder.build(&comm)?)));
    Ok(())
}

/// Makes a context of this process alone, which needs no MPI. Zero `threads` stands for its share of the cores.
#[unsafe(no_mangle)]
pub extern "C" fn biloba_context_create_local(
    threads: c_int,
    context: Option<&mut *mut biloba_context>,
) -> c_int {
    status_of(|| create(Ok(Communicator::solo()), threads, cleared(context)))
}

/// As biloba_context_create, for a communicator's Fortran handle. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_context_create_f(
    comm: c_int,
    threads: c_int,
    context: Option<&mut *mut biloba_context>,
) -> c_int {
    // SAFETY: the caller's promise.
    status_of(|| create(unsafe { Communicator::wrap_fortran(comm) }, threads, cleared(context)))
}

/// Frees it, unless it is null, and makes it null. Like all that destroy, it is not collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_context_destroy(context: Option<&mut *mut biloba_context>) {
    // SAFETY: the caller's promise.
    unsafe { destroy(context) }
}
