//! LU, Cholesky and LDLT of the whole matrix, which is gathered on one rank.

mod analysed;
mod gather;

use std::sync::{Arc, Mutex, PoisonError};

use biloba_core::factor::{Analysis, Direct, DirectOptions, Factor, Findings};
use biloba_core::parallel::lock;
use biloba_core::{
    Block, C64, Deadline, LinOp, Precision, Result, Sense, WideScalar, ensure, error, memory,
};

pub(crate) use self::analysed::Analysed;
use self::analysed::MANY_ENTRIES;
use self::gather::Gathered;
pub(super) use self::gather::gathered_rows;
use super::adapter::Adapter;
use super::{Errors, Factors, Kind, Pivots, Precond, Preconditioner, Properties, Purpose, Work};
use crate::context::ROOT;
use crate::context::strategy::Order;
use crate::{Context, Matrix, View};

/// The vectors that are gathered at a time, which is as many as the factors take at once.
const GATHERED_COLUMNS: usize = 8;

/// A determinant as `sign × exp(logarithm)`, since it seldom fits in a float.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogDeterminant<W> {
    /// Of modulus 1, or 0 for a singular matrix.
    pub sign: W,
    /// The natural logarithm of the modulus.
    pub logarithm: f64,
}

/// One of the Cholesky factors in `A = G Gᴴ`. They are triangles once their rows and columns are put in
/// the order of elimination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triangle {
    /// `G`. Solving with it turns a sample of covariance `A` into white noise.
    Lower,
    /// `Gᴴ`. Solving with it turns white noise into a sample of covariance `A⁻¹`.
    Upper,
}

/// For MUMPS too, whose own module needs a feature.
pub(super) fn declare(config: &Precond) -> Properties {
    let is_mumps = config.kind == Kind::Mumps;
    Properties {
        symmetric: config.kind == Kind::Cholesky,
        errors: Errors::Estimated,
        depends_on_partition: is_mumps,
        factors: Some(if is_mumps { Factors::Distributed } else { Factors::Gathered }),
        work: Work::CompleteFill,
        ..Properties::LOCAL
    }
}

pub(crate) struct GatheredFactors<W> {
    name: Kind,
    context: Context,
    options: DirectOptions,
    /// The number of rows on each rank.
    sizes: Vec<usize>,
    root: Mutex<Root<W>>,
    adapter: Adapter,
    /// `None` after a refresh that failed.
    findings: Option<Findings>,
}

/// The root's factors and buffers. Empty on the other ranks.
struct Root<W> {
    analysis: Option<Arc<Analysis>>,
    factors: Option<Direct<W>>,
    /// Room for the gathered vectors.
    b: Vec<W>,
    x: Vec<W>,
    /// The global number of each gathered row, if the factors use global numbering. Otherwise
    /// empty.
    order: Vec<u64>,
    /// How many vectors there is room for. It is the same on all ranks.
    columns: usize,
}

impl<W: WideScalar> Root<W> {
    /// Sets `x` from `b`, which it may overwrite, for the first `len` values of each.
    fn solve(&mut self, factor: Factor, len: usize) {
        let Self { factors: Some(factors), b, x, order, .. } = self else { return };
        let (b, x) = (&mut b[..len], &mut x[..len]);
        if order.is_empty() {
            return factors.solve(factor, b, x);
        }
        for (b, x) in b.chunks(order.len()).zip(x.chunks_mut(order.len())) {
            order.iter().zip(b).for_each(|(&row, &value)| x[row as usize] = value);
        }
        factors.solve(factor, x, b);
        for (b, x) in b.chunks(order.len()).zip(x.chunks_mut(order.len())) {
            order.iter().zip(x).for_each(|(&row, value)| *value = b[row as usize]);
        }
    }
}

impl<W: WideScalar> GatheredFactors<W> {
    /// Collective.
    pub(super) fn named(config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let mut options = config.direct_options(a, purpose);
        // The user named it, and so may ask. What `auto` chooses is not built here, and never pays.
        options.inertia = !purpose.is_applied_often;
        Self::new(config.kind, a, &Analysed::new(a, options)?, options)
    }

    /// Collective.
    pub fn new(
        name: Kind,
        a: &Matrix<W>,
        analysed: &Analysed<W>,
        options: DirectOptions,
    ) -> Result<Self> {
        let (context, whole) = (a.context(), analysed.whole.as_ref());
        let in_global_order = context.strategy().order == Order::Global && whole.is_some();
        let order = if in_global_order { gathered_rows(a.row_partition()) } else { Vec::new() };
        let analysis = whole.map(|(_, analysis)| analysis.clone());
        let mut built = Self {
            name,
            context: context.clone(),
            options,
            sizes: a.row_partition().sizes(),
            root: Mutex::new(Root {
                analysis,
                factors: None,
                b: Vec::new(),
                x: Vec::new(),
                order,
                columns: 0,
            }),
            adapter: Adapter::on_host(context, W::KIND),
            findings: None,
        };
        built.factor(a, whole.map(|(whole, _)| whole))?;
        built.options.deadline = Deadline::default();
        Ok(built)
    }

    /// Collective.
    fn factor(&mut self, a: &Matrix<W>, whole: Option<&Gathered<W>>) -> Result<()> {
        let (options, root) =
            (&self.options, self.root.get_mut().unwrap_or_else(PoisonError::into_inner));
        // Free the old factors first: the memory limit does not allow for both.
        (root.factors, self.findings) = (None, None);
        let factor = |(whole, analysis): (&Gathered<W>, &Arc<Analysis>)| {
            whole.with_square(|a| Direct::new(a, analysis, options))
        };
        let factor = || whole.zip(root.analysis.as_ref()).map(factor).transpose();
        root.factors = self.context.on_root(a.entries() > MANY_ENTRIES, factor)?.flatten();
        let own = root.factors.as_ref().map(Direct::findings).unwrap_or_default();
        self.findings = Some(self.context.share_from_root(own)?);
        Ok(())
    }

    fn solve(&self, factor: Factor, b: &Block, x: &mut Block) -> Result<()> {
        let (comm, rows, columns) = (self.context.comm(), b.rows(), b.columns());
        let (b, x) = (b.values::<W>()?, x.values_mut::<W>()?);
        let root = &mut *lock(&self.root);
        if let (1, Some(factors), []) = (comm.size(), &mut root.factors, &root.order[..]) {
            self.context.install(|| factors.solve(factor, b, x));
            return Ok(());
        }
        let whole = if root.factors.is_some() { self.sizes.iter().sum() } else { 0 };
        if root.columns < columns.min(GATHERED_COLUMNS) {
            let room = || memory::zeros(whole * columns.min(GATHERED_COLUMNS));
            (root.b, root.x) = comm.agree(room().and_then(|b| Ok((b, room()?))))?;
            root.columns = columns.min(GATHERED_COLUMNS);
        }
        for first in (0..columns).step_by(GATHERED_COLUMNS) {
            let count = GATHERED_COLUMNS.min(columns - first);
            let spans =
                |j: usize| ((first + j) * rows..(first + j + 1) * rows, j * whole..(j + 1) * whole);
            for (own, all) in (0..count).map(spans) {
                comm.gather_uneven(&b[own], &mut root.b[all], &self.sizes, ROOT)?;
            }
            self.context.install(|| root.solve(factor, count * whole));
            for (own, all) in (0..count).map(spans) {
                comm.scatter_uneven(&root.x[all], &mut x[own], &self.sizes, ROOT)?;
            }
        }
        Ok(())
    }
}

/// What factors tell besides solutions. All are collective.
impl<W: WideScalar> GatheredFactors<W> {
    fn found(&self) -> Result<Findings> {
        let kind = self.options.kind;
        self.findings.ok_or_else(|| {
            error!(Numerical, "{kind} has no factors, since its last refresh failed")
        })
    }

    /// Nothing refines these results, so factors that were left to be refined will not do.
    fn expect_exact(&self) -> Result<Findings> {
        let found = self.found()?;
        ensure!(
            !found.is_narrow || self.options.precision.is_some(),
            Limit,
            "factors in f64 would pass memory_limit_mb: raise it, or name the precision f32"
        );
        Ok(found)
    }

    pub fn log_determinant(&self) -> Result<LogDeterminant<W>> {
        let found = self.expect_exact()?;
        if found.is_singular || self.options.singular {
            return Ok(LogDeterminant { sign: W::zero(), logarithm: f64::NEG_INFINITY });
        }
        let own = lock(&self.root).factors.as_ref().map(Direct::log_determinant);
        let mut parts = own.map_or([1.0, 0.0, 0.0], |(sign, size)| [sign.re, sign.im, size]);
        self.context.comm().broadcast(&mut parts, ROOT)?;
        Ok(LogDeterminant { sign: W::from_c64(C64::new(parts[0], parts[1])), logarithm: parts[2] })
    }

    pub fn solve_triangle(&self, triangle: Triangle, b: &Block, x: &mut Block) -> Result<()> {
        let found = self.expect_exact()?;
        ensure!(
            (found.is_positive && found.shift == 0.0 && !found.is_singular) || found.values == 0,
            InvalidInput,
            "a triangle needs the `cholesky` factors of a positive definite matrix"
        );
        let factor = if triangle == Triangle::Lower { Factor::Lower } else { Factor::Upper };
        self.adapter.apply(b, x, |b, x| self.solve(factor, b, x))
    }
}

impl<W: WideScalar> LinOp for GatheredFactors<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.found()?;
        let factor = if sense == Sense::Plain { Factor::Whole } else { Factor::Adjoint };
        self.adapter.apply(x, y, |x, y| self.solve(factor, x, y))
    }
}

impl<W: WideScalar> Preconditioner<W> for GatheredFactors<W> {
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        self.factor(a, Gathered::of(a)?.as_ref())
    }

    fn can_widen(&self) -> bool {
        self.options.precision.is_none() && self.findings.is_some_and(|found| found.could_be_wider)
    }

    fn widen(&mut self, a: &Matrix<W>) -> Result<()> {
        self.options.precision = Some(Precision::F64);
        self.refresh(a)
    }

    fn as_factors(&self) -> Option<&Self> {
        Some(self)
    }

    fn pivots(&self) -> Pivots {
        let Findings { inertia, is_singular, dependent_row, .. } =
            self.findings.unwrap_or_default();
        Pivots { inertia, is_singular, dependent_row }
    }

    fn view(&self) -> View {
        let Findings { values, is_narrow, is_dissected, shift, blocks, .. } =
            self.findings.unwrap_or_default();
        let precision = if is_narrow { Precision::F32 } else { Precision::F64 };
        let order = if is_dissected { "nested dissection" } else { "approximate minimum degree" };
        let notes = [
            Some(format!("in {precision}, ordered by {order}")),
            (blocks > 0).then(|| format!("block triangular, with {blocks} blocks")),
            (self.context.comm().size() > 1).then(|| format!("gathered on rank {ROOT}")),
            (shift > 0.0).then(|| {
                format!("nearly singular, so the scaled diagonal is shifted by {shift:.0e}")
            }),
            super::host_note(&self.context),
        ];
        let notes = notes.into_iter().flatten().chain(self.pivots().notes());
        notes.fold(View::new(self.name, values as u64), View::note)
    }
}
