//! Many small systems on one pattern, solved in one call.

use std::fmt;

use biloba_core::factor::{BatchLu, Member};
use biloba_core::krylov::{Reason, Report};
use biloba_core::{ErrorKind, Precision, Result, WideScalar, ensure, error, memory};

use crate::{Context, Csr, DeviceKind, Matrix, Method, Partition};

/// Larger systems are for a [`Solver`](crate::Solver): their factors would not stay in a cache.
const MOST_ROWS: usize = 10_000;

/// The most times that pivots are chosen anew in one call, and the fewest unsolved systems that repay it.
const MOST_ANALYSES: usize = 8;
const LEAST_UNSOLVED: usize = 8;

/// Solves many independent systems that share a pattern, in `f64` or [`C64`](biloba_core::C64), on this rank's
/// threads. It suits 10 to 2000 rows. None of its calls is collective.
///
/// Several systems at a time are factored in the lanes of vector registers, with the pivots of a typical one.
/// A system that those do not suit gets pivots of its own. Each has its own [`Report`], which means what a
/// solver's does, and one that fails does not touch the others.
///
/// ```
/// # use biloba_distributed::{Context, Csr, Method};
/// let (offsets, columns) = ([0, 2, 3], [0, 1, 1]);
/// let values = [[2.0, 1.0, 4.0], [1.0, 1.0, 2.0]];
/// let typical = Csr::new(&offsets, &columns, &values[0]);
/// let mut batch = Method::auto().build_batch(&Context::local()?, typical)?;
/// let mut x = [0.0; 4];
/// batch.solve(values.as_flattened(), &[3.0, 4.0, 5.0, 4.0], &mut x)?;
/// assert_eq!(x, [1.0, 1.0, 3.0, 2.0]);
/// # Ok::<(), biloba_core::Error>(())
/// ```
pub struct Batch<W: WideScalar> {
    method: Method,
    typical: Matrix<W>,
    offsets: Vec<usize>,
    columns: Vec<u32>,
    lu: BatchLu,
    reports: Vec<Report>,
}

impl Method {
    /// Prepares for systems with the pattern of a `typical` one, whose values choose the pivots. They are solved
    /// to this method's tolerances, and by this method where those pivots fail. Not collective.
    pub fn build_batch<W: WideScalar>(
        &self,
        context: &Context,
        typical: Csr<'_, W>,
    ) -> Result<Batch<W>> {
        let (context, rows) = (context.alone(), typical.height());
        self.check_on(context.comm())?;
        ensure!(context.device_kind() == DeviceKind::Cpu, InvalidInput, "a batch runs on the CPU");
        ensure!(rows > 0, InvalidInput, "the systems of a batch need at least one row");
        ensure!(
            rows <= MOST_ROWS,
            Limit,
            "a batch takes systems of up to {MOST_ROWS} rows, not {rows}"
        );
        let partition = Partition::from_local_len(&context, rows)?;
        let (matrix, (offsets, columns)) =
            (Matrix::from_csr(&partition, &partition, typical)?, typical.indices());
        let lu = matrix.with_local_square(|it| BatchLu::new(it, &offsets, &columns))?;
        Ok(Batch {
            method: self.clone(),
            typical: matrix,
            offsets,
            columns,
            lu,
            reports: Vec::new(),
        })
    }
}

impl<W: WideScalar> Batch<W> {
    /// Solves each system. They follow each other in all three arrays, and the `values` of each are in the
    /// order of the typical one's. `x` is no guess.
    ///
    /// Unless all succeed it is an error, of kind [`NotConverged`](ErrorKind::NotConverged). The others are then
    /// solved all the same, and [`reports`](Self::reports) tells them apart.
    pub fn solve(&mut self, values: &[W], b: &[W], x: &mut [W]) -> Result<()> {
        let (rows, entries) = (self.offsets.len() - 1, self.columns.len());
        let (count, given) = (b.len() / rows, [values.len(), b.len(), x.len()]);
        ensure!(
            given == [entries, rows, rows].map(|len| len * count),
            InvalidInput,
            "systems of {rows} rows and {entries} entries cannot have {} values, {} in b and {} in x",
            given[0],
            given[1],
            given[2]
        );
        self.reports.clear();
        memory::reserve(&mut self.reports, count)?;
        self.reports.resize(count, Report::unsolved(Reason::Breakdown));

        let (stop, mut analyses) = (self.method.stop(Precision::F64), 0);
        let solve_from = |first: usize, lu: &BatchLu, x: &mut [W], reports: &mut [Report]| {
            let all = (first..).zip(x[first * rows..].chunks_mut(rows).zip(&mut reports[first..]));
            let mut open =
                all.filter(|(_, (_, report))| !report.succeeded()).map(|(at, (x, report))| {
                    Member::new(
                        &values[at * entries..][..entries],
                        &b[at * rows..][..rows],
                        x,
                        report,
                    )
                });
            lu.solve(self.typical.context().cpu(), stop, &mut open)
        };
        solve_from(0, &self.lu, x, &mut self.reports)?;
        for at in 0..count {
            if self.reports[at].succeeded() {
                continue;
            }
            let own = Csr::new(&self.offsets, &self.columns, &values[at * entries..][..entries]);
            let (a, span) = (self.typical.with_csr(own)?, at * rows..(at + 1) * rows);
            self.reports[at] = self.solve_alone(&a, &b[span.clone()], &mut x[span])?;
            let mut unsolved = self.reports[at + 1..].iter().filter(|report| !report.succeeded());
            if analyses < MOST_ANALYSES && self.reports[at].succeeded() {
                analyses += 1;
                if unsolved.nth(LEAST_UNSOLVED).is_some() {
                    let lu =
                        a.with_local_square(|it| BatchLu::new(it, &self.offsets, &self.columns))?;
                    solve_from(at + 1, &lu, x, &mut self.reports)?;
                }
            }
        }
        let mut failures =
            self.reports.iter().enumerate().filter(|(_, report)| !report.succeeded());
        failures.next().map_or(Ok(()), |(at, report)| {
            let failed = 1 + failures.count();
            Err(error!(NotConverged, "{failed} of {count} systems failed, and first number {at} (counting from 0): {report}"))
        })
    }

    /// How each system of the last solve ended.
    pub fn reports(&self) -> &[Report] {
        &self.reports
    }

    fn solve_alone(&self, a: &Matrix<W>, b: &[W], x: &mut [W]) -> Result<Report> {
        x.fill(W::zero());
        let is_finite =
            a.with_local_square(|it| it.values.iter().chain(b).all(|it| it.is_finite()));
        if !is_finite {
            return Ok(Report::unsolved(Reason::NotFinite));
        }
        match self.method.build(a).and_then(|mut solver| solver.try_solve_slices(b, x)) {
            Err(error) if matches!(error.kind(), ErrorKind::Numerical | ErrorKind::Overflow) => {
                Ok(Report::unsolved(Reason::Breakdown))
            }
            outcome => outcome.map(|attempt| attempt.report),
        }
    }
}

impl<W: WideScalar> fmt::Debug for Batch<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch of systems like {:?}", self.typical)
    }
}
