//! Interrupts, and the limit on threads.
#![allow(unsafe_code, reason = "threadpoolctl finds a library by the names that it exports")]

use std::ffi::c_int;

use pyo3::prelude::*;

#[pyclass(frozen)]
pub struct Job(biloba::Job);

#[pymethods]
impl Job {
    #[new]
    fn new() -> Self {
        Self(biloba::Job::default())
    }

    fn enter(&self) {
        self.0.enter();
    }

    fn interrupt(&self) {
        self.0.interrupt();
    }

    fn leave(&self) {
        self.0.leave();
    }
}

/// The threads that a new solver would get.
#[unsafe(no_mangle)]
pub extern "C" fn biloba_get_num_threads() -> c_int {
    biloba::Context::local().map_or(1, |context| context.threads() as c_int)
}

/// As many as the default are no limit, so that restoring that leaves `threads=` free again.
#[unsafe(no_mangle)]
pub extern "C" fn biloba_set_num_threads(threads: c_int) {
    biloba::limit_threads(None);
    if threads < biloba_get_num_threads() {
        biloba::limit_threads(Some(threads.max(1) as usize));
    }
}
