//! Launches `kernels/small.cu`, with as many steps in one launch as follow each other.
#![allow(unsafe_code)]

use std::mem::offset_of;

use biloba_core::{C64, Result};
use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use crate::array::Array;
use crate::control::{Control, Sums};
use crate::{Address, Gpu, Launch, Module};

/// As many as fit in a kernel's parameters.
pub(crate) const STEPS: usize = 23;

/// `y = alpha A x + beta y + addends`. Without `offsets` there is no matrix.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SmallStep {
    pub alpha: C64,
    pub beta: C64,
    pub factors: [C64; 2],
    pub x: Array,
    pub y: Array,
    pub addends: [Array; 2],
    pub values: Array,
    pub offsets: Address,
    pub columns: Address,
    pub rows: u32,
    pub lanes_log2: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Arguments {
    control: Control,
    count: u64,
    steps: [SmallStep; STEPS],
}

impl Gpu {
    /// Whether work on so many rows and entries is better done by one block than by a launch of its own.
    pub(crate) fn is_small(&self, rows: usize, entries: usize) -> bool {
        (4 * rows).max(entries) <= self.queue.card().one_block_entries
    }

    /// # Safety
    /// The step's arrays are on this GPU, and cover its rows and columns. `y` is complex if `complex` is,
    /// and no array is otherwise.
    pub(crate) unsafe fn launch_small(&self, complex: bool, step: SmallStep) -> Result<()> {
        self.with_control(Sums::None, |control| {
            let (module, mut alone) = (Module::Small { complex }, Arguments::zeroed());
            (alone.control, alone.count, alone.steps[0]) = (control, 1, step);
            let append = |last: Launch<&mut [u8]>| {
                if last.module != module || !last.arguments.starts_with(bytes_of(&control)) {
                    return false;
                }
                let (count, steps) =
                    last.arguments[offset_of!(Arguments, count)..].split_at_mut(size_of::<u64>());
                let taken: u64 = pod_read_unaligned(count);
                let Some(free) = steps.chunks_mut(size_of::<SmallStep>()).nth(taken as usize)
                else {
                    return false;
                };
                free.copy_from_slice(bytes_of(&step));
                count.copy_from_slice(bytes_of(&(taken + 1)));
                true
            };
            // SAFETY: the caller's promise.
            unsafe { self.launch_or_merge(module, c"small", 1, &alone, append) }
        })
    }
}
