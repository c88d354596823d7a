//! A partition as the Krylov methods see it.

use biloba_core::{Reduction, Result, ScaledSquares};

use crate::Partition;
use crate::comm::ReduceOp;

pub(super) struct Ranks(pub Partition);

impl Reduction for Ranks {
    fn sum(&self, values: &mut [f64]) -> Result<()> {
        self.0.context().comm().all_reduce_in_place(values, ReduceOp::Sum)
    }

    fn merge_squares(&self, squares: &mut [ScaledSquares]) -> Result<()> {
        self.0.context().merge_squares(squares)
    }

    fn agree(&self, local: Result<()>) -> Result<()> {
        self.0.context().comm().agree(local)
    }
}
