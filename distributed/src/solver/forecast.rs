//! The cost model of `auto`. Times are estimated from operation counts for a nominal core, never
//! read from a clock, so all ranks decide alike.

use biloba_core::factor::Cost;
use biloba_core::{Precision, Result, WideScalar};

use super::policy::Prices;
use crate::comm::ReduceOp;
use crate::config::Kind;
use crate::config::{Algorithm, Method};
use crate::context::ROOT;
use crate::{DeviceKind, Matrix};

/// Seconds on one core: per nonzero of a product, per row of a pass over a few vectors, and per
/// stored value in applying multigrid or another preconditioner.
const ENTRY: f64 = 0.8e-9;
const ROW: f64 = 5e-9;
const CYCLE_VALUE: f64 = 3e-9;
const VALUE: f64 = 1.5e-9;

/// Seconds per nonzero of the matrix: for multigrid set-up, for ILUT set-up, and for the symbolic
/// phase of a direct solver, which gains little from more cores.
const MULTIGRID_ENTRY: f64 = 80e-9;
const ILUT_ENTRY: f64 = 1e-6;
const ANALYSIS_ENTRY: f64 = 200e-9;

/// Seconds per nonzero for ILU(0) or IC(0), and the share of multigrid set-up that a refresh
/// repeats.
const FACTOR_ENTRY: f64 = 15e-9;
const REFRESH_SHARE: f64 = 0.35;

/// Seconds per f64 flop of dense products, and per byte of the factors to build and apply them.
const FLOP: f64 = 35e-12;
const FACTOR_BYTE: f64 = 2e-9;

/// The core count assumed when forecasts must not depend on the number of ranks and threads.
const NOMINAL_CORES: usize = 4;

/// A GPU iterates about as fast as this many cores.
const GPU_CORES: usize = 50;

/// Seconds for the parts of a solve with one matrix. They are the same on all ranks.
#[derive(Clone, Copy)]
pub(super) struct CostModel {
    /// Global counts, doubled for a complex matrix.
    rows: f64,
    entries: f64,
    /// The cores of all ranks, which iterate, and those of the root's node, which factor.
    cores: f64,
    node_cores: f64,
}

impl CostModel {
    /// Collective.
    pub fn of<W: WideScalar>(a: &Matrix<W>) -> Result<Self> {
        let context = a.context();
        let own =
            if context.device_kind() == DeviceKind::Cpu { context.threads() } else { GPU_CORES };
        let mut cores =
            [own, if context.comm().rank() == ROOT { context.node_threads() } else { 0 }];
        context.comm().all_reduce_in_place(&mut cores, ReduceOp::Sum)?;
        let [cores, node_cores] =
            cores.map(|count| context.strategy().estimates.choose(count, NOMINAL_CORES) as f64);
        let parts = if W::KIND.complex { 2.0 } else { 1.0 };
        let (rows, entries) = (parts * a.shape().0 as f64, parts * a.entries() as f64);
        Ok(Self { rows, entries, cores, node_cores })
    }

    /// Seconds for one iteration, with a preconditioner that stores `values` entries.
    pub fn iteration(self, method: &Method, values: u64) -> f64 {
        let (products, passes) = match method.solver {
            Algorithm::Bicgstab | Algorithm::Cgs => (2.0, 2.0),
            Algorithm::Gmres | Algorithm::Fgmres | Algorithm::Gcr => (1.0, 5.0),
            Algorithm::Minres | Algorithm::Idr => (1.0, 2.0),
            _ => (1.0, 1.0),
        };
        let value = if method.precond.has(&[Kind::Amg, Kind::Ams, Kind::FieldSplit]) {
            CYCLE_VALUE
        } else {
            VALUE
        };
        (products * (ENTRY * self.entries + value * values as f64) + passes * ROW * self.rows)
            / self.cores
    }

    /// Seconds to set up a preconditioner other than a direct solver.
    pub fn set_up(self, kind: Kind) -> f64 {
        let entry = match kind {
            Kind::Ilut => ILUT_ENTRY,
            Kind::None | Kind::Jacobi => 0.0,
            _ => MULTIGRID_ENTRY,
        };
        entry * self.entries / self.cores
    }

    /// The cost, in iterations, of refreshing or rebuilding a preconditioner of `values` entries.
    pub fn prices(self, method: &Method, values: u64) -> Prices {
        let (precond, each) = (&method.precond, self.iteration(method, values));
        let is_complete = precond.any(&|part| part.kind.is_gathered() || part.kind == Kind::Mumps);
        let has_levels = precond.has(&[Kind::Amg, Kind::Ams, Kind::FieldSplit]);
        let refresh = match precond.kind {
            Kind::None | Kind::Jacobi => ROW * self.rows / self.cores,
            // Factoring a mesh matrix takes a few times rows * (mean row length of the factors)^2
            // flops.
            _ if is_complete => {
                let values = values as f64;
                FLOP * 2.0 * values * values / self.rows / self.node_cores
                    + 4.0 * FACTOR_BYTE * values
            }
            _ if precond.has(&[Kind::Ilut]) => self.set_up(Kind::Ilut),
            _ if has_levels => REFRESH_SHARE * self.set_up(Kind::Amg),
            _ => FACTOR_ENTRY * self.entries / self.cores,
        };
        let rebuild = has_levels.then(|| refresh + (1.0 - REFRESH_SHARE) * self.set_up(Kind::Amg));
        Prices { refresh: refresh / each, rebuild: rebuild.map(|seconds| seconds / each) }
    }

    pub fn analysis(self) -> f64 {
        ANALYSIS_ENTRY * self.entries
    }

    /// Seconds for the numeric factorisation and the triangular solves.
    pub fn direct(self, cost: Cost) -> f64 {
        let flop = if cost.precision == Precision::F64 { FLOP } else { FLOP / 2.0 };
        flop * cost.flops / self.node_cores + FACTOR_BYTE * cost.bytes
    }
}

/// The iterations still needed to reach `goal`, at the rate of the later half of the `residuals`.
pub(super) fn iterations_left(residuals: &[f64], goal: f64) -> f64 {
    let least = |residuals: &[f64]| residuals.iter().copied().fold(f64::INFINITY, f64::min);
    let (earlier, later) = residuals.split_at(residuals.len() / 2);
    let (gained, left) = ((least(earlier) / least(later)).ln(), (least(residuals) / goal).ln());
    if gained > 0.0 { later.len() as f64 * left.max(0.0) / gained } else { f64::INFINITY }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_is_carried_on() {
        let halving: Vec<_> = (1..=10).map(|k| 0.5f64.powi(k)).collect();
        assert!((iterations_left(&halving, 0.5f64.powi(30)) - 20.0).abs() < 1e-9);
        assert_eq!(iterations_left(&[0.5, 0.1, 0.2, 0.1], 1e-8), f64::INFINITY);
    }
}
