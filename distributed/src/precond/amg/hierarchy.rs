//! The numeric phase, which a refresh repeats: each level scaled, rounded and put on the device.

use biloba_core::{Precision, Result, Storage, WideScalar, memory};

use super::coarsest::{self, Inverse};
use super::cycle::{Correction, Cycle, Level, Solve};
use super::galerkin::Transfer;
use super::relaxation::Relaxation;
use super::scaling::Scaling;
use super::strategy::Settings;
use super::view::Size;
use crate::Matrix;
use crate::comm::ReduceOp;
use crate::matrix::Multiplier;

/// The levels so far, from the finest on.
pub(super) struct Hierarchy<W: WideScalar> {
    settings: Settings,
    pub cycle: Cycle,
    pub sizes: Vec<Size>,
    /// The last level's.
    pub scaling: Scaling<W>,
    /// The levels of an earlier cycle on the same patterns, whose memory the next ones take.
    old: std::vec::IntoIter<Level>,
    old_correction: Option<Correction>,
}

impl<W: WideScalar> Hierarchy<W> {
    /// The finest level alone. Once `a` is known to be fit, it asks for an `earlier` cycle.
    /// Collective.
    pub fn new(
        a: &Matrix<W>,
        settings: Settings,
        earlier: impl FnOnce() -> Option<Cycle>,
    ) -> Result<Self> {
        let scaling = Scaling::new(a, settings.smoother.share_of_row_sum(), &[])?;
        let kind = W::KIND.with(settings.precision).compute();
        let earlier = earlier().filter(|cycle| cycle.kind == kind);
        let (old, vectors) = earlier.map(|cycle| (cycle.levels, cycle.vectors)).unwrap_or_default();
        let mut cycle = a.context().comm().agree(Cycle::new(a.context(), &scaling, kind))?;
        cycle.vectors = vectors;
        let (old, sizes) = (old.into_iter(), Vec::new());
        let mut hierarchy = Self { settings, cycle, sizes, scaling, old, old_correction: None };
        hierarchy.add_level(a, 0, 0).map(|()| hierarchy)
    }

    /// Whether the last level is solved directly.
    pub fn is_complete(&self) -> bool {
        self.cycle.levels.last().is_some_and(|level| matches!(level.solve, Solve::Direct(_)))
    }

    /// Adds `a`, which `transfer` links to the last level. Collective.
    pub fn push(&mut self, transfer: &Transfer<W>, a: &Matrix<W>) -> Result<()> {
        let Settings { precision, smoother, schedule, .. } = self.settings;
        let (share, finer) = (smoother.share_of_row_sum(), &self.scaling);
        let scaling = match Scaling::new(a, share, &[]) {
            Ok(scaling) if scaling.range[0] > transfer.highest_floor(finer) => scaling,
            _ => Scaling::new(a, share, &transfer.noise_floors(&finer.diagonal)?)?,
        };
        let (matrices, factors) = (
            [&transfer.restriction, &transfer.interpolation],
            [scaling.left(), scaling.own_right()],
        );
        let [restriction, interpolation] =
            scaled_transfer(self.old_correction.take(), matrices, finer, factors, precision)?;
        let bytes = restriction.storage().bytes + interpolation.storage().bytes;
        let (level, before) = (self.sizes.len(), self.sizes[self.sizes.len() - 1].entries);
        let visits =
            if coarsest::suits(a) { 1 } else { schedule.visits(level, [before, a.entries()]) };
        let factor = schedule.factor(level, transfer.plain);
        self.cycle.levels[level - 1].correction =
            Some(Correction { restriction, interpolation, visits, factor });
        self.scaling = scaling;
        self.add_level(a, transfer.restriction.entries() + transfer.interpolation.entries(), bytes)
    }

    /// Adds a last level, which is not scaled, and whose solver the cycle will be given. Collective.
    pub fn end_at(&mut self, interpolation: &Matrix<W>) -> Result<()> {
        let rows = interpolation.column_partition().local_len();
        let (matrices, ones) = ([&interpolation.adjoint()?, interpolation], vec![W::one(); rows]);
        let [restriction, interpolation] =
            scaled_transfer(None, matrices, &self.scaling, [&ones; 2], self.settings.precision)?;
        let last = self.cycle.levels.last_mut().expect("there is a level");
        last.correction = Some(Correction { restriction, interpolation, visits: 1, factor: 1.0 });
        self.cycle.levels.push(Level { rows, solve: Solve::Given, correction: None });
        Ok(())
    }

    /// `values` and `bytes` are those of the transfer that leads to `a`.
    fn add_level(&mut self, a: &Matrix<W>, values: u64, bytes: usize) -> Result<()> {
        let (Settings { precision, smoother, sweeps, .. }, kind) = (self.settings, self.cycle.kind);
        let (old, correction) = self.old.next().map(|old| (old.solve, old.correction)).unzip();
        self.old_correction = correction.flatten();
        let (Storage { precision, bytes: own, .. }, solve) = if coarsest::suits(a) {
            let inverse = Inverse::new(a, &self.scaling, kind)?;
            (inverse.storage(), Solve::Direct(inverse))
        } else {
            let (method, finest) = ((smoother, sweeps), self.sizes.is_empty());
            let old = if let Some(Solve::Relax(old)) = old { Some(old) } else { None };
            let relaxation =
                Relaxation::new(old, a, &self.scaling, method, (precision, kind), finest)?;
            (relaxation.a.storage(), Solve::Relax(relaxation))
        };
        let (rows, entries, mut total) = (a.shape().0, a.entries(), [(bytes + own) as u64]);
        a.context().comm().all_reduce_in_place(&mut total, ReduceOp::Sum)?;
        self.sizes.push(Size {
            rows,
            entries,
            values: values + entries,
            bytes: total[0],
            precision,
        });
        self.cycle.levels.push(Level {
            rows: a.row_partition().local_len(),
            solve,
            correction: None,
        });
        Ok(())
    }
}

/// The restriction and the interpolation between the scaled levels. Collective.
fn scaled_transfer<W: WideScalar>(
    old: Option<Correction>,
    [restriction, interpolation]: [&Matrix<W>; 2],
    fine: &Scaling<W>,
    [coarse_left, coarse_right]: [&[W]; 2],
    precision: Precision,
) -> Result<[Multiplier; 2]> {
    let comm = restriction.context().comm();
    let (old_down, old_up) = old.map(|old| (old.restriction, old.interpolation)).unzip();
    let reciprocal = |factor: W| if factor.is_zero() { factor } else { W::one().divide(factor) };
    let mut fine_factors =
        comm.agree(memory::with_capacity(fine.diagonal.len() + restriction.ghost_columns().len()))?;
    fine_factors.extend(fine.left().iter().map(|&factor| reciprocal(factor)));
    let mut fine_factors = restriction.structure().with_ghosts(fine_factors)?;
    let down = restriction.scaled_multiplier(old_down, coarse_left, &fine_factors, precision)?;
    fine_factors.truncate(fine.diagonal.len());
    if !fine.is_even() {
        fine_factors
            .iter_mut()
            .zip(&fine.right)
            .for_each(|(left, &factor)| *left = reciprocal(factor));
    }
    let right = interpolation.structure().with_ghosts(coarse_right.to_vec())?;
    Ok([down, interpolation.scaled_multiplier(old_up, &fine_factors, &right, precision)?])
}
