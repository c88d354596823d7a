//! Partitions, vectors, matrices and solvers on 1 to 4 ranks, against nalgebra.

mod columns;
#[path = "../support/layout.rs"]
mod layout;
mod matrices;
mod operations;
mod partitioners;
mod partitions;
mod plans;
mod products;
mod solvers;
#[path = "../support/mod.rs"]
mod support;
mod vectors;
