//! Keeps memory free for the allocations that cannot fail as errors: those within other libraries, and
//! the lists that set-up makes between two large arrays.
//!
//! Linux refuses an allocation only under a cap, or if it is absurd. Under a cap, a large array is
//! therefore granted only if the largest so far would fit once more beside it.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Smaller arrays are not worth a system call.
const LEAST_CHECKED: usize = 1 << 14;

const LEAST_HEADROOM: usize = 8 << 20;

static LARGEST: AtomicUsize = AtomicUsize::new(LEAST_HEADROOM);

/// Whether enough is left, now that an array of so many `bytes` has been allocated.
pub(crate) fn remains_after(bytes: usize) -> bool {
    if bytes < LEAST_CHECKED {
        return true;
    }
    let headroom = LARGEST.load(Ordering::Relaxed).max(bytes);
    let remains = could_map(headroom);
    if remains {
        LARGEST.fetch_max(headroom, Ordering::Relaxed);
    }
    remains
}

/// It asks the kernel, since `malloc` would change its strategy after freeing so large a block.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn could_map(bytes: usize) -> bool {
    use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE};
    let (access, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
    // SAFETY: the mapping is new, is never touched, and is the only one that is removed.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0);
        start != MAP_FAILED && libc::munmap(start, bytes) == 0
    }
}

#[cfg(not(target_os = "linux"))]
fn could_map(_: usize) -> bool {
    true
}
