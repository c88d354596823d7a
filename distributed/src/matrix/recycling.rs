//! New matrices on one pattern, in the memory of earlier ones that no one holds any longer.

use std::sync::Arc;

use biloba_core::parallel::lock;
use biloba_core::{Result, Scalar, memory};

use super::{Matrix, Structure, Values};
use crate::comm::ReduceOp;

/// Enough for the matrix being assembled, the solver's, and an older one held by its
/// preconditioner.
const MOST_KEPT: usize = 3;

pub(crate) struct Recycler<T: Scalar> {
    pub structure: Arc<Structure>,
    /// In the same order on all ranks.
    kept: Vec<Arc<Values<T>>>,
}

impl<T: Scalar> Recycler<T> {
    pub fn new(first: Matrix<T>) -> Self {
        Self { structure: first.structure, kept: vec![first.values] }
    }

    /// `fill` sets every value of the local block and of the halo block. Collective.
    pub fn next(&mut self, fill: impl FnOnce([&mut [T]; 2]) -> Result<()>) -> Result<Matrix<T>> {
        let (structure, comm) = (&self.structure, self.structure.rows.context().comm());
        let mut is_free = [false; MOST_KEPT];
        for (is_free, values) in is_free.iter_mut().zip(&mut self.kept) {
            *is_free = Arc::get_mut(values).is_some();
        }
        comm.all_reduce_in_place(&mut is_free, ReduceOp::Min)?;
        if !is_free.contains(&true) {
            let [local, halo] = structure.sizes().map(memory::zeros);
            let (local, halo) = comm.agree(local.and_then(|local| Ok((local, halo?))))?;
            self.kept.truncate(MOST_KEPT - 1);
            self.kept.insert(0, Matrix::from_parts(structure.clone(), local, halo).values);
        }
        let chosen = &mut self.kept[is_free.iter().position(|&is_free| is_free).unwrap_or(0)];
        let values = Arc::get_mut(chosen).expect("no one else holds it");
        values.adjoint.take();
        values.on_device.take();
        comm.agree(fill([&mut values.local, &mut values.halo]))?;
        let mut multiplier = lock(&values.multiplier);
        if let Some(old) = multiplier.take() {
            *multiplier = Some(values.load(Some(old), T::KIND.precision)?);
        }
        drop(multiplier);
        Ok(Matrix {
            structure: structure.clone(),
            values: chosen.clone(),
            hints: Default::default(),
        })
    }
}
