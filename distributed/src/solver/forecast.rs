//! How long stages should take. Times are worked out from counts for a nominal core, never read from
//! a clock, so all ranks decide alike.

use biloba_core::factor::Cost;
use biloba_core::{Precision, Result, WideScalar};

use super::policy::Prices;
use crate::comm::ReduceOp;
use crate::config::Kind;
use crate::config::{Algorithm, Method};
use crate::context::ROOT;
use crate::{DeviceKind, Matrix};

/// Seconds on one core: for an entry of a product, for a row of a pass over a few vectors, and for a
/// value of a multigrid cycle or of other preconditioners.
const ENTRY: f64 = 0.8e-9;
const ROW: f64 = 5e-9;
const CYCLE_VALUE: f64 = 3e-9;
const VALUE: f64 = 1.5e-9;

/// Likewise for each entry of the matrix: in setting up multigrid, in setting up ILUT, and in the
/// symbolic phase of a direct solver, which gains little from more cores.
const MULTIGRID_ENTRY: f64 = 80e-9;
const ILUT_ENTRY: f64 = 1e-6;
const ANALYSIS_ENTRY: f64 = 200e-9;

/// Likewise in factoring with no fill, and the share of multigrid's set-up that a refresh repeats.
const FACTOR_ENTRY: f64 = 15e-9;
const REFRESH_SHARE: f64 = 0.35;

/// Of dense products in f64, and for each byte of the factors in making and applying them.
const FLOP: f64 = 35e-12;
const FACTOR_BYTE: f64 = 2e-9;

/// What forecasts assume where they may not depend on the layout.
const NOMINAL_CORES: usize = 4;

/// A GPU iterates about as fast as so many cores.
const GPU_CORES: usize = 50;

/// Seconds for the parts of a solve with one matrix. They are the same on all ranks.
#[derive(Clone, Copy)]
pub(super) struct CostModel {
    /// Real operations count for one, and complex ones for two.
    rows: f64,
    entries: f64,
    /// Those that iterate, and those that factor.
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

    /// Of one iteration, around a preconditioner that stores so many `values`.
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

    /// Of a preconditioner that is not a direct solver.
    pub fn set_up(self, kind: Kind) -> f64 {
        let entry = match kind {
            Kind::Ilut => ILUT_ENTRY,
            Kind::None | Kind::Jacobi => 0.0,
            _ => MULTIGRID_ENTRY,
        };
        entry * self.entries / self.cores
    }

    /// Of bringing up to date a preconditioner that stores so many `values`.
    pub fn prices(self, method: &Method, values: u64) -> Prices {
        let (precond, each) = (&method.precond, self.iteration(method, values));
        let is_complete = precond.any(&|part| part.kind.is_gathered() || part.kind == Kind::Mumps);
        let has_levels = precond.has(&[Kind::Amg, Kind::Ams, Kind::FieldSplit]);
        let refresh = match precond.kind {
            Kind::None | Kind::Jacobi => ROW * self.rows / self.cores,
            // The flops of a mesh's factors are a few times the square of their mean row, for each row.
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

    /// Of the numeric phase and the solves.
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
