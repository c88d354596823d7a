//! The cost model of `auto`. Times are estimated from operation counts for a nominal core, never
//! read from a clock, so all ranks decide alike.

use biloba_core::factor::{Cost, Sampled};
use biloba_core::{Precision, Result, WideScalar};

use super::plan::Candidate;
use super::tuning::{
    ANALYSIS_EDGE, ANALYSIS_ENTRY, ANALYSIS_ROW, BASIS_PASSES, BATCHED, COMPLEXITY, CORE_BANDWIDTH,
    CYCLE_VALUE, DISSECTION_EDGE, DISSECTION_FLOP, ENTRY, FACTOR_BYTE, FACTOR_ENTRY, FLOP,
    ILUT_ENTRY, ILUT_SET_UPS, KERNELS, LAUNCH, LEAST_FILL, LONG_ROW, MULTIGRID_CORE,
    MULTIGRID_ENTRY, MULTIGRID_ROW, MULTIGRID_START, NARROW_FLOPS, NOMINAL_CORES, NUMERIC_ENTRY,
    NUMERIC_ROW, RECURRENCE_PASSES, REFACTOR_BYTES, REFACTOR_FLOPS, REFRESH_SHARE, REPEATED, ROW,
    SWEEP_BYTE, SWEEP_VALUE, TRANSFER, VALUE,
};
use crate::Matrix;
use crate::comm::ReduceOp;
use crate::config::{Algorithm, Kind, Method};
use crate::context::ROOT;
use crate::precond::{Properties, Work};
use crate::solver::{Prices, Problem, Stage};

/// Seconds for the parts of a solve with one matrix. They are the same on all ranks.
#[derive(Clone, Copy)]
pub(super) struct CostModel {
    /// Global counts, doubled for a complex matrix.
    pub rows: f64,
    pub entries: f64,
    /// The cores of all ranks, which iterate, and those of the root's node, which factor.
    pub cores: f64,
    pub node_cores: f64,
    /// The cores that the GPUs of all ranks are worth in iterating, if there are any. Set-up stays on the host.
    pub gpu_cores: Option<f64>,
    /// The megabytes that factors may take, unless the user says.
    pub limit_mb: usize,
}

/// Seconds to set up, and to solve for one right-hand side alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Price {
    /// What serves all values on the pattern.
    pub once: f64,
    pub set_up: f64,
    pub solve: f64,
}

/// The right-hand sides that are expected: for each of so many matrices, so many solves of so many columns.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub matrices: usize,
    pub solves: f64,
    pub columns: usize,
}

impl Demand {
    fn seconds(self, price: Price, batched: f64) -> f64 {
        price.once / self.matrices as f64
            + price.set_up
            + self.solves * price.solve * (batched * self.columns as f64).max(1.0)
    }

    pub fn factoring(self, price: Price) -> f64 {
        self.seconds(price, BATCHED[0])
    }

    pub fn iterating(self, price: Price) -> f64 {
        self.seconds(price, BATCHED[1])
    }
}

impl CostModel {
    /// Collective.
    pub fn of<W: WideScalar>(a: &Matrix<W>) -> Result<Self> {
        let context = a.context();
        let of_gpu =
            context.gpu_bandwidth().map(|bandwidth| (bandwidth / CORE_BANDWIDTH).max(1.0) as usize);
        let of_root = if context.comm().rank() == ROOT { context.node_threads() } else { 0 };
        let mut cores = [context.threads(), of_root, of_gpu.unwrap_or(0)];
        context.comm().all_reduce_in_place(&mut cores, ReduceOp::Sum)?;
        let [cores, node_cores, gpu_cores] =
            cores.map(|count| context.strategy().estimates.choose(count, NOMINAL_CORES) as f64);
        let gpu_cores = of_gpu.map(|_| gpu_cores);
        Ok(Self { cores, node_cores, gpu_cores, ..Self::on_one_core(a) })
    }

    fn on_one_core<W: WideScalar>(a: &Matrix<W>) -> Self {
        let parts = if W::KIND.complex { 2.0 } else { 1.0 };
        let (rows, entries) = (parts * a.shape().0 as f64, parts * a.entries() as f64);
        let limit_mb = a.context().factors_limit_mb();
        Self { rows, entries, cores: 1.0, node_cores: 1.0, gpu_cores: None, limit_mb }
    }

    /// Whether factors would take next to no time, even if they filled the band of each row. That is at most
    /// so many `seconds`. Collective.
    pub fn is_slight<W: WideScalar>(a: &Matrix<W>, seconds: f64) -> Result<bool> {
        let (least, rows) = (Self::on_one_core(a).least_direct(), a.row_partition());
        let least = least.once + least.set_up;
        if least > seconds {
            return Ok(false);
        }
        let flops_of = |(local, row): (usize, u64)| {
            let reach = |(slot, _)| a.structure().column(slot).abs_diff(row);
            a.structure().row(local).map(reach).max().unwrap_or(0).pow(2)
        };
        let mut flops = [rows.owned().enumerate().map(flops_of).sum::<u64>()];
        a.context().comm().all_reduce_in_place(&mut flops, ReduceOp::Sum)?;
        // A third is what a dense matrix takes of these.
        Ok(least + FLOP * flops[0] as f64 / 3.0 <= seconds)
    }

    /// Seconds for one iteration, with a preconditioner that stores `values` entries.
    pub fn iteration(self, method: &Method, values: u64) -> f64 {
        let (products, passes) = match method.solver {
            Algorithm::Bicgstab | Algorithm::Cgs => (2.0, RECURRENCE_PASSES),
            Algorithm::Gmres | Algorithm::Fgmres | Algorithm::Gcr => (1.0, BASIS_PASSES),
            Algorithm::Minres | Algorithm::Idr => (1.0, RECURRENCE_PASSES),
            _ => (1.0, 1.0),
        };
        let value = match method.precond.kind {
            Kind::Ic | Kind::Ilu => SWEEP_VALUE,
            _ if method.precond.properties().has_levels => CYCLE_VALUE,
            _ => VALUE,
        };
        let (own, applying) = (
            products * ENTRY * self.entries + passes * ROW * self.rows,
            products * value * values as f64,
        );
        let (precond, Some(gpu)) = (method.precond.properties(), self.gpu_cores) else {
            return (own + applying) / self.cores;
        };
        let applying = match precond.runs_on_host() {
            true => applying / self.cores + products * self.transfer(),
            false => applying / gpu,
        };
        own / gpu + applying + products * LAUNCH * KERNELS[usize::from(!precond.has_levels)]
    }

    /// Seconds for a vector to reach a preconditioner on the host, and to come back.
    fn transfer(self) -> f64 {
        self.gpu_cores.map_or(0.0, |_| TRANSFER[0] * self.rows + TRANSFER[1])
    }

    /// Seconds to set up a preconditioner, roughly. [`direct`](Self::direct) does better for complete factors.
    fn set_up(self, work: Work) -> f64 {
        match work {
            Work::Diagonal => 0.0,
            Work::NoFill => 3.0 * FACTOR_ENTRY * self.entries / self.cores,
            Work::ThresholdFill => ILUT_ENTRY * self.entries / self.cores,
            Work::Coarsening | Work::CompleteFill => {
                (MULTIGRID_ENTRY * self.entries + MULTIGRID_ROW * self.rows)
                    / (1.0 + MULTIGRID_CORE * (self.cores - 1.0))
            }
        }
    }

    /// What to expect of a stage that has not been built.
    pub fn expected(self, candidate: &Candidate) -> Price {
        let (method, work) = (&candidate.method, candidate.method.precond.properties().work);
        let (values, start) = match work {
            Work::Diagonal => (self.rows, 0.0),
            Work::Coarsening => (COMPLEXITY * self.entries, MULTIGRID_START),
            _ => (self.entries, 0.0),
        };
        let solve = match work {
            Work::ThresholdFill => (ILUT_SET_UPS - 1.0) * self.set_up(work),
            _ => {
                share_of_digits(method)
                    * candidate.iterations
                    * self.iteration(method, values as u64)
            }
        };
        let hierarchies = if method.precond.kind == Kind::FieldSplit { 2.0 } else { 1.0 };
        let set_up = candidate.set_up_share * (self.set_up(work) + hierarchies * start);
        Price { once: 0.0, set_up, solve }
    }

    /// What keeping a preconditioner fit for drifting values takes for each matrix, about: a refresh for every other.
    pub fn upkeep(self, stage: &Method, values: u64) -> f64 {
        self.renewal(stage.precond.properties(), values as f64).0 / 2.0
    }

    /// Seconds to refresh a preconditioner of `values` entries, and to rebuild it if that differs.
    fn renewal(self, precond: Properties, values: f64) -> (f64, Option<f64>) {
        let coarsening = REPEATED * self.set_up(Work::Coarsening);
        let refresh = match precond.work {
            Work::Diagonal => ROW * self.rows / self.cores,
            Work::NoFill => FACTOR_ENTRY * self.entries / self.cores,
            Work::Coarsening => REFRESH_SHARE * coarsening,
            Work::ThresholdFill => self.set_up(Work::ThresholdFill),
            Work::CompleteFill => {
                FLOP * REFACTOR_FLOPS * values * values / self.rows / self.node_cores
                    + REFACTOR_BYTES * FACTOR_BYTE * values
            }
        };
        (refresh, precond.has_levels.then_some(refresh + (1.0 - REFRESH_SHARE) * coarsening))
    }

    /// The numeric factorisation and the triangular solves.
    pub fn direct(self, cost: Cost) -> Price {
        let is_wide = cost.precision == Precision::F64;
        let flop = if is_wide { FLOP } else { FLOP / NARROW_FLOPS };
        let arithmetic = flop * cost.flops / self.node_cores;
        let moving =
            NUMERIC_ENTRY * self.entries + NUMERIC_ROW * self.rows + FACTOR_BYTE * cost.bytes;
        let (once, set_up) = ((1.0 - REPEATED) * moving, arithmetic + REPEATED * moving);
        let step = SWEEP_BYTE * cost.bytes / self.node_cores.sqrt()
            + (ENTRY * self.entries + ROW * self.rows) / self.gpu_cores.unwrap_or(self.cores)
            + self.transfer();
        // Narrow factors are refined.
        Price { once, set_up, solve: if is_wide { step } else { 3.0 * step } }
    }

    /// A direct solver with its symbolic phase, by a sample.
    pub fn sampled(self, Sampled { cost, compression }: Sampled) -> Price {
        let Price { once, set_up, solve } = self.direct(cost);
        let edges = compression * self.entries;
        let dissection = (DISSECTION_FLOP * cost.flops).min(DISSECTION_EDGE * edges);
        let analysis = ANALYSIS_ENTRY * self.entries
            + ANALYSIS_ROW * self.rows
            + ANALYSIS_EDGE * edges
            + dissection;
        Price { once: analysis + once, set_up, solve }
    }

    /// The same, for the sparsest factors that are likely.
    pub fn least_direct(self) -> Price {
        let bytes = size_of::<f64>() as f64 * LEAST_FILL * self.entries;
        let cost = Cost { flops: 0.0, bytes, peak_bytes: bytes, precision: Precision::F64 };
        // Long rows are those of nodes, or of elements with many unknowns.
        self.sampled(Sampled { cost, compression: (LONG_ROW * self.rows / self.entries).min(1.0) })
    }
}

/// Iterations are expected for the default tolerance, and grow with the digits. Under a loose one the tests of
/// the error ask for more than it does.
fn share_of_digits(method: &Method) -> f64 {
    method.rtol.filter(|&it| it > 0.0).map_or(1.0, |it| (-it.log10() / 8.0).clamp(0.7, 2.0))
}

/// What updating the preconditioner of `stage` costs, if it has one and a matrix. Collective.
pub(crate) fn prices<W: WideScalar>(
    problem: &Problem<W>,
    stage: &Stage<W>,
) -> Result<Option<Prices>> {
    let (Some(a), Some(built)) = (&problem.matrix, &stage.preconditioner) else { return Ok(None) };
    let (model, declared) = (CostModel::of(a)?, stage.method.precond.properties());
    // The configuration of an inner solver may say only `auto`.
    let precond =
        built.inner_precond().map_or(declared, |it| declared.with_set_up_of(it.properties()));
    let (refresh, rebuild) = model.renewal(precond, stage.values as f64);
    let each = model.iteration(&stage.method, stage.values);
    Ok(Some(Prices { refresh: refresh / each, rebuild: rebuild.map(|seconds| seconds / each) }))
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
    fn a_gpu_gains_little_with_factors_on_the_host() {
        let cpu = CostModel {
            rows: 1e6,
            entries: 7e6,
            cores: 8.0,
            node_cores: 8.0,
            gpu_cores: None,
            limit_mb: 0,
        };
        let gain = |precond: crate::Precond| {
            let method = Method::cg().precond(precond);
            cpu.iteration(&method, 7_000_000)
                / CostModel { gpu_cores: Some(200.0), ..cpu }.iteration(&method, 7_000_000)
        };
        assert!(gain(crate::Precond::amg()) > 10.0 && gain(crate::Precond::ic()) < 1.5);
    }

    #[test]
    fn a_steady_rate_is_carried_on() {
        let halving: Vec<_> = (1..=10).map(|k| 0.5f64.powi(k)).collect();
        assert!((iterations_left(&halving, 0.5f64.powi(30)) - 20.0).abs() < 1e-9);
        assert_eq!(iterations_left(&[0.5, 0.1, 0.2, 0.1], 1e-8), f64::INFINITY);
    }
}
