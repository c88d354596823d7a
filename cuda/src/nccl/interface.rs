//! NCCL's functions. It is loaded here, since `cudarc` does not look for `libnccl.so.2`, which is the only
//! name that NCCL's run-time packages install.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use biloba_core::{Result, ensure, error};

use crate::Address;
use crate::library::interface;

/// What the ranks of a new communicator share: `ncclUniqueId`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct NcclId(pub [u8; 128]);

pub(super) type Handle = *mut c_void;

/// The status of a call that goes on after it has returned.
pub(super) const IN_PROGRESS: c_int = 7;

/// `ncclUint8` and `ncclSum`.
pub(super) const UINT8: c_int = 1;
pub(super) const SUM: c_int = 0;

/// `ncclConfig_t` as version 2.14 has it. Later ones take defaults for the fields that it lacks.
#[repr(C)]
pub(super) struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    /// Padding in that version, which later ones copy into their next field.
    undefined: c_int,
}

impl Config {
    /// No call waits for other ranks, so that a rank can give up on them.
    pub const NON_BLOCKING: Self = Self {
        size: size_of::<Self>(),
        magic: 0xcafe_beef,
        version: 21_400,
        blocking: 0,
        undefined: c_int::MIN,
    };
}

static INTERFACE: LazyLock<Option<Interface>> = LazyLock::new(|| Interface::load("libnccl.so.2"));

interface! {
    ncclGetErrorString(c_int) -> *const c_char;
    ncclGetUniqueId(*mut NcclId) -> c_int;
    ncclCommInitRankConfig(*mut Handle, c_int, NcclId, c_int, *mut Config) -> c_int;
    ncclCommGetAsyncError(Handle, *mut c_int) -> c_int;
    ncclCommAbort(Handle) -> c_int;
    ncclCommDestroy(Handle) -> c_int;
    ncclRedOpCreatePreMulSum(*mut c_int, Address, c_int, c_int, Handle) -> c_int;
    ncclRedOpDestroy(c_int, Handle) -> c_int;
    ncclGroupStart() -> c_int;
    ncclGroupEnd() -> c_int;
    ncclSend(Address, usize, c_int, c_int, Handle, Handle) -> c_int;
    ncclRecv(Address, usize, c_int, c_int, Handle, Handle) -> c_int;
    ncclBroadcast(Address, Address, usize, c_int, c_int, Handle, Handle) -> c_int;
    ncclAllGather(Address, Address, usize, c_int, Handle, Handle) -> c_int;
    ncclAllReduce(Address, Address, usize, c_int, c_int, Handle, Handle) -> c_int;
    ncclReduce(Address, Address, usize, c_int, c_int, c_int, Handle, Handle) -> c_int;
    ncclReduceScatter(Address, Address, usize, c_int, c_int, Handle, Handle) -> c_int;
}

impl Interface {
    pub fn get() -> Result<&'static Self> {
        INTERFACE
            .as_ref()
            .ok_or_else(|| error!(Device, "NCCL 2.14 or later (libnccl.so.2) was not found"))
    }

    /// An error unless a call has succeeded, or may yet.
    pub fn check(&self, status: c_int) -> Result<()> {
        // SAFETY: NCCL returns a static string for any status.
        let words = || unsafe { CStr::from_ptr((self.ncclGetErrorString)(status)) };
        ensure!(
            status == 0 || status == IN_PROGRESS,
            Communication,
            "NCCL failed: {}",
            words().to_string_lossy()
        );
        Ok(())
    }
}
