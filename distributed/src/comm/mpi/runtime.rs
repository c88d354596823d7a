//! The life of MPI in this process: its start, who may call it when, and its end.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{panic, ptr, thread};

use biloba_core::{Error, ErrorKind, Result, error};
use mpi::ffi;

use crate::comm::launch::{Process, ThreadLevel};

/// The exit status of a job that a panic ends, as for a Rust program of one process.
const PANIC_STATUS: c_int = 101;

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
static STARTING: Mutex<()> = Mutex::new(());
static FINALIZED: AtomicBool = AtomicBool::new(false);
/// Whether a thread is inside MPI, where only one may be.
static BUSY: AtomicBool = AtomicBool::new(false);

struct Runtime {
    started_here: bool,
    process: Process,
}

/// Calls an MPI function, and turns its return code into a `Result`.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match ::mpi::ffi::$function($($argument),*) {
            0 => Ok(()),
            code => Err($crate::comm::mpi::runtime::failure(stringify!($function), code)),
        }
    };
}
pub(super) use call;

#[cold]
pub(super) fn failure(function: &str, code: c_int) -> Error {
    let (mut text, mut len) = ([0_u8; ffi::MPI_MAX_ERROR_STRING as usize], 0);
    // SAFETY: the buffer has the size that MPI asks for.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut len) };
    error!(Communication, "{function} failed: {}", String::from_utf8_lossy(&text[..len as usize]))
}

/// Locks one of the process-wide lists, which no panic leaves half changed.
pub(super) fn lock<T>(list: &Mutex<T>) -> MutexGuard<'_, T> {
    list.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts MPI, or joins the one that the application started.
pub(in crate::comm) fn start() -> Result<Process> {
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime.process);
    }
    // A refusal is not kept, since another thread may be allowed what this one is not.
    let _starting = lock(&STARTING);
    let runtime = match RUNTIME.get() {
        Some(runtime) => runtime,
        None => Runtime::new().map(|runtime| RUNTIME.get_or_init(|| runtime))?,
    };
    Ok(runtime.process)
}

impl Runtime {
    fn new() -> Result<Self> {
        let (mut initialized, mut finalized, mut level, mut rank, mut size) = (0, 0, 0, 0, 0);
        // SAFETY: any thread may ask about MPI's state, and the answers show that the other calls
        // are allowed. `STARTING` lets one thread in here at a time.
        let threads = unsafe {
            call!(MPI_Finalized(&mut finalized))?;
            if finalized != 0 {
                return Err(Refusal::NotRunning.error());
            }
            call!(MPI_Initialized(&mut initialized))?;
            if initialized == 0 {
                let wanted = ffi::RSMPI_THREAD_SERIALIZED;
                call!(MPI_Init_thread(ptr::null_mut(), ptr::null_mut(), wanted, &mut level))?;
                // One caller at a time also keeps `finalize` from cutting into a call.
                level = level.min(wanted);
            } else {
                call!(MPI_Query_thread(&mut level))?;
            }
            let threads = match level {
                _ if level >= ffi::RSMPI_THREAD_MULTIPLE => ThreadLevel::Multiple,
                _ if level >= ffi::RSMPI_THREAD_SERIALIZED => ThreadLevel::Serialized,
                _ => ThreadLevel::Funneled,
            };
            admit_this_thread(threads).map_err(Refusal::error)?;
            call!(MPI_Comm_rank(ffi::RSMPI_COMM_WORLD, &mut rank))?;
            call!(MPI_Comm_size(ffi::RSMPI_COMM_WORLD, &mut size))?;
            // `MPI_Finalize` begins by deleting the attributes of `MPI_COMM_SELF`.
            let mut key = 0;
            call!(MPI_Comm_create_keyval(
                Some(never_copy),
                Some(on_finalize),
                &mut key,
                ptr::null_mut()
            ))?;
            call!(MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, ptr::null_mut()))?;
            call!(MPI_Comm_free_keyval(&mut key))?;
            threads
        };
        let process = Process { world_rank: rank as usize, world_size: size as usize, threads };
        let started_here = initialized == 0;
        if started_here {
            finalize_at_exit();
        }
        if started_here && size > 1 {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                report(panic);
                abort_job();
            }));
        }
        Ok(Self { started_here, process })
    }
}

fn has_other_ranks() -> bool {
    RUNTIME.get().is_some_and(|runtime| runtime.process.world_size > 1)
}

/// # Safety
/// MPI must be running.
#[inline(always)]
unsafe fn admit_this_thread(threads: ThreadLevel) -> Result<(), Refusal> {
    let mut admitted = 1;
    if threads == ThreadLevel::Funneled {
        // SAFETY: MPI is running, and any thread may ask this.
        unsafe { ffi::MPI_Is_thread_main(&mut admitted) };
    }
    if admitted == 0 { Err(Refusal::NotMainThread) } else { Ok(()) }
}

unsafe extern "C" fn never_copy(
    _: ffi::MPI_Comm,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    copied: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes a valid place for the answer.
    unsafe { *copied = 0 };
    0
}

extern "C" fn on_finalize(_: ffi::MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    // The application's `Universe` finalises as a panic drops it, and would wait for other ranks.
    if thread::panicking() && has_other_ranks() {
        abort_job();
    }
    FINALIZED.store(true, Ordering::Release);
    // MPI still works during this callback, and MPICH complains of handles that outlive it.
    let permit = Permit { busy: None };
    super::transfers::finish_abandoned(&permit);
    super::window::free_all(&permit);
    super::op::free_all(&permit);
    super::datatype::free_all(&permit);
    0
}

/// Proof that this thread may call MPI now.
pub(super) struct Permit<'a> {
    busy: Option<&'a AtomicBool>,
}

impl<'a> Permit<'a> {
    /// For calls on no communicator of ours.
    pub(super) fn new() -> Result<Self> {
        Self::excluding(None)
    }

    /// Even where MPI takes calls from all threads at once, only one holds a permit for `object`.
    #[inline(always)]
    pub(super) fn excluding(object: Option<&'a AtomicBool>) -> Result<Self> {
        Self::attempt(object).map_err(Refusal::error)
    }

    /// As [`excluding`](Self::excluding), but waits for its turn.
    pub(super) fn wait(object: Option<&'a AtomicBool>) -> Result<Self> {
        loop {
            match Self::attempt(object) {
                Err(Refusal::Busy) => thread::yield_now(),
                other => return other.map_err(Refusal::error),
            }
        }
    }

    #[inline(always)]
    fn attempt(object: Option<&'a AtomicBool>) -> Result<Self, Refusal> {
        let threads = RUNTIME.get().ok_or(Refusal::NotRunning)?.process.threads;
        let busy = if threads == ThreadLevel::Multiple { object } else { Some(&BUSY) };
        if busy.is_some_and(|busy| busy.swap(true, Ordering::Acquire)) {
            return Err(Refusal::Busy);
        }
        let permit = Self { busy };
        if FINALIZED.load(Ordering::Acquire) {
            return Err(Refusal::NotRunning);
        }
        // SAFETY: MPI has started, and has not been finalised.
        unsafe { admit_this_thread(threads) }?;
        Ok(permit)
    }
}

/// Why there is no [`Permit`].
enum Refusal {
    NotRunning,
    Busy,
    NotMainThread,
}

impl Refusal {
    #[cold]
    fn error(self) -> Error {
        let message = match self {
            Self::NotRunning => "MPI has been finalised",
            Self::Busy => {
                "another call is in progress: calls at the same time need MPI_THREAD_MULTIPLE, \
                 and a communicator each"
            }
            Self::NotMainThread => {
                "only the thread that started MPI may call it, below MPI_THREAD_SERIALIZED"
            }
        };
        Error::new(ErrorKind::Communication, message)
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(busy) = self.busy {
            busy.store(false, Ordering::Release);
        }
    }
}

/// Finalises MPI if it was started here and still runs.
pub(in crate::comm) fn finalize() -> Result<()> {
    let ours = RUNTIME.get().is_some_and(|runtime| runtime.started_here);
    if !ours || FINALIZED.load(Ordering::Acquire) {
        return Ok(());
    }
    let _permit = Permit::new()?;
    // SAFETY: the permit keeps every other call out, and none is let in afterwards.
    unsafe { call!(MPI_Finalize()) }
}

/// A rank that fails must not wait in `MPI_Finalize` for ranks that wait for it. If it just
/// exits, the launcher ends the job.
extern "C" fn finalize_unless_failed(status: c_int, _: *mut c_void) {
    if status == 0 || !has_other_ranks() {
        // There is no one left to tell of an error.
        let _ = finalize();
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn finalize_at_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: the handler ignores its argument.
    unsafe { on_exit(finalize_unless_failed, ptr::null_mut()) };
}

/// Only glibc tells a handler the exit status.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn finalize_at_exit() {
    extern "C" fn handler() {
        finalize_unless_failed(0, ptr::null_mut());
    }
    // SAFETY: the handler lives as long as the program.
    unsafe { libc::atexit(handler) };
}

/// Ends every rank with a failing status. Once MPI is finalised no rank waits, and this returns.
pub(in crate::comm) fn abort_job() {
    if FINALIZED.load(Ordering::Acquire) {
        return;
    }
    if let Ok(_permit) = Permit::new() {
        // SAFETY: the permit allows the call.
        unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, PANIC_STATUS) };
    }
    // SAFETY: it has no precondition. The launcher ends the other ranks.
    unsafe { libc::_exit(PANIC_STATUS) }
}
