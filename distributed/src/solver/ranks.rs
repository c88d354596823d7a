//! A partition as the Krylov methods see it.

use biloba_core::{Reduction, Result, ScaledSquares};

use crate::Partition;
use crate::comm::ReduceOp;

pub(super) struct Ranks(pub Partition);

impl Reduction for Ranks {
    fn sum(&self, values: &mut [f64]) -> Result<()> {
        self.0.context().comm().all_reduce_in_place(values, ReduceOp::Sum)
    }

    fn sum_during(&self, values: &mut Vec<f64>, work: &mut dyn FnMut()) -> Result<()> {
        let comm = self.0.context().comm();
        let request = comm.start_all_reduce(std::mem::take(values), ReduceOp::Sum);
        // Even if that failed, since the neighbours wait for this rank's part in the work.
        work();
        *values = request?.wait()?;
        Ok(())
    }

    fn merge_squares(&self, squares: &mut [ScaledSquares]) -> Result<()> {
        self.0.context().merge_squares(squares)
    }

    fn agree(&self, local: Result<()>) -> Result<()> {
        self.0.context().comm().agree(local)
    }

    fn global_rows(&self) -> u64 {
        self.0.global_len()
    }

    fn for_each_row(&self, visit: &mut dyn FnMut(u64)) {
        self.0.owned().for_each(visit);
    }
}
