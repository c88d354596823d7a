//! biloba for C. `include/biloba.h` is generated from these files.
#![allow(unsafe_code, non_camel_case_types)]
#![allow(
    clippy::missing_safety_doc,
    reason = "each pointer is null, or what the header says it is"
)]

mod arrays;
mod batch;
mod context;
mod matrix;
mod monitor;
mod preconditioner;
mod report;
mod shell;
mod solver;
mod status;
