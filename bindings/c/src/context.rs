//! Ranks and threads.

use std::ffi::c_int;

use biloba::comm::{Communicator, ReduceOp};
use biloba::{Context, DeviceKind, Result};

use crate::arrays::count;
use crate::status::{cleared, destroy, given, invalid, status_of};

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

/// Vectors and matrices are in the host's memory.
pub const BILOBA_DEVICE_CPU: c_int = 0;
/// They are on an NVIDIA GPU, which needs a build with the feature cuda. The caller's arrays stay on the host.
pub const BILOBA_DEVICE_CUDA: c_int = 1;

/// Chooses the `device`, such as BILOBA_DEVICE_CUDA, of the matrices that are made from now on. Collective.
#[unsafe(no_mangle)]
pub extern "C" fn biloba_context_set_device(
    context: Option<&mut biloba_context>,
    device: c_int,
) -> c_int {
    status_of(|| {
        let context = &mut given(context, "the context")?.0;
        expect_same(context, device, "devices")?;
        let device = match device {
            BILOBA_DEVICE_CPU => DeviceKind::Cpu,
            BILOBA_DEVICE_CUDA => DeviceKind::Cuda,
            other => {
                return Err(invalid(format!(
                    "{other} is not a device, such as BILOBA_DEVICE_CUDA"
                )));
            }
        };
        let builder = Context::builder().threads(context.threads()).device(device);
        builder.build(context.comm()).map(|new| *context = new)
    })
}

/// Frees it, unless it is null, and makes it null. Like all that destroy, it is not collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn biloba_context_destroy(context: Option<&mut *mut biloba_context>) {
    // SAFETY: the caller's promise.
    unsafe { destroy(context) }
}
