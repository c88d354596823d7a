//! What the GPU keeps of a pattern. All matrices on it share that, and each part is made when it is
//! first needed.

use std::sync::{Arc, Mutex};

use biloba_core::parallel::lock;
use biloba_core::{Pattern, Result};

use super::Format;
use crate::{Allocation, Gpu, Queue};

pub(crate) struct DevicePattern {
    queue: Arc<Queue>,
    csr: Lazy<Csr>,
    /// For real values, and for complex ones, which have no blocks.
    pub(super) formats: [Lazy<Format>; 2],
}

/// The pattern as it is.
pub(crate) struct Csr {
    pub offsets: Allocation,
    pub columns: Allocation,
}

/// A value whose making may fail, and is then tried again.
pub(super) struct Lazy<T>(Mutex<Option<Arc<T>>>);

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> Lazy<T> {
    pub fn peek(&self) -> Option<Arc<T>> {
        lock(&self.0).clone()
    }

    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        // Not locked meanwhile: a thread that waits in `make` for rayon may take up another call of this.
        if let Some(made) = self.peek() {
            return Ok(made);
        }
        let made = Arc::new(make()?);
        Ok(lock(&self.0).get_or_insert(made).clone())
    }
}

impl DevicePattern {
    pub fn of(gpu: &Gpu, pattern: &Pattern) -> Arc<Self> {
        let new = || {
            Arc::new(Self {
                queue: gpu.queue.clone(),
                csr: Lazy::default(),
                formats: Default::default(),
            })
        };
        let kept = pattern.on_device.get_or_init(|| new()).clone().downcast::<Self>().ok();
        kept.filter(|kept| Arc::ptr_eq(&kept.queue, &gpu.queue)).unwrap_or_else(new)
    }
}

impl Csr {
    pub fn new(gpu: &Gpu, offsets: &[usize], columns: &[u32]) -> Result<Self> {
        const { assert!(size_of::<usize>() == size_of::<u64>()) };
        Ok(Self {
            offsets: Allocation::from_slice(gpu, offsets)?,
            columns: Allocation::from_slice(gpu, columns)?,
        })
    }

    pub fn of(gpu: &Gpu, pattern: &Pattern) -> Result<Arc<Self>> {
        DevicePattern::of(gpu, pattern)
            .csr
            .get(|| Self::new(gpu, pattern.offsets(), pattern.columns()))
    }
}
