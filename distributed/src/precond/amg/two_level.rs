//! Multigrid's finest level, around a correction that something else works out.

use std::sync::Mutex;

use biloba_core::parallel::lock;
use biloba_core::{Block, LinOp, Result, Sense, WideScalar};

use super::Smoother;
use super::cycle::{Cycle, Schedule};
use super::hierarchy::Hierarchy;
use super::strategy::Settings;
use crate::Matrix;
use crate::precond::CyclePrecisions;

pub(in crate::precond) struct TwoLevel(Mutex<Cycle>);

impl TwoLevel {
    /// `interpolation` is in such units that the coarse matrix has entries of about 1. Collective.
    pub fn new<W: WideScalar>(
        a: &Matrix<W>,
        interpolation: &Matrix<W>,
        (smoother, sweeps): (Smoother, usize),
        precisions: CyclePrecisions,
    ) -> Result<Self> {
        smoother.expect_fit_for(a.context())?;
        let schedule = Schedule::V_CYCLE;
        let mut hierarchy =
            Hierarchy::new(a, Settings { precisions, smoother, sweeps, schedule }, || None)?;
        if !hierarchy.is_complete() {
            hierarchy.end_at(interpolation)?;
        }
        Ok(Self(Mutex::new(hierarchy.cycle)))
    }

    /// `coarse` is given vectors of the precision that this computes in. Collective.
    pub fn apply(&self, coarse: &dyn LinOp, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        lock(&self.0).apply(Some(coarse), sense, x, y)
    }
}
