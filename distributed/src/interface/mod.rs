//! The public [`Solver`] and [`Operator`], for vectors of any precision. They join the layers below.

mod batch;
mod compiled;
mod operator;
mod reordered;
mod solver;
mod standalone;
mod transposition;

pub use self::batch::Batch;
pub use self::operator::Operator;
pub use self::solver::{Attempt, Solver};
pub use self::transposition::Transposition;
