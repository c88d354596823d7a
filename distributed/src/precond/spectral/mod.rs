//! Two-level Schwarz with a spectral coarse space, for definite matrices on which multigrid fails.
//!
//! Subdomains are solved exactly. The coarse space holds, on each face between two of them, the shapes
//! that those solves reduce most slowly, and extends them with the least energy. It needs no Neumann
//! matrices: A. Heinlein and K. Smetana, "A fully algebraic and robust two-level Schwarz method based on
//! optimal local approximation spaces", arXiv 2207.05559, 2022.

mod extension;
mod faces;
mod layout;
mod sweeps;

use std::sync::Arc;

use biloba_core::factor::{Analysis, Direct, DirectOptions, Square};
use biloba_core::sparse::Patched;
use biloba_core::{Block, LinOp, Pattern, Precision, Result, Sense, WideScalar, ensure, memory};

use self::extension::Extension;
use self::layout::Layout;
use self::sweeps::Sweeps;
use super::adapter::Adapter;
use super::composite::in_turn;
use super::nested::Nested;
use super::scratch::Scratch;
use super::{Kind, Linearity, Precond, Properties, Purpose, Work, structure};
use crate::{Matrix, View};

pub(super) fn declare(config: &Precond) -> Properties {
    let own = Properties {
        linearity: Linearity::Linear,
        depends_on_partition: true,
        needs_one_sign: true,
        work: Work::ThresholdFill,
        has_levels: false,
        ..Properties::MULTILEVEL
    };
    own.with_parts(config.given_parts())
}

pub(super) struct SpectralSchwarz<W: WideScalar> {
    /// A refresh keeps it.
    layout: Layout,
    sweeps: Sweeps<W>,
    /// `None` if no subdomain touches another.
    coarse: Option<Extension<W>>,
    a: Arc<dyn LinOp>,
    adapter: Adapter,
    scratch: Scratch,
}

impl<W: WideScalar> Nested<W> for SpectralSchwarz<W> {
    fn new(old: Option<Self>, config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let is_hermitian = structure::looks_hermitian(a)?;
        ensure!(is_hermitian, Numerical, "{} needs a Hermitian matrix", config.kind);
        let settings = &config.settings.spectral;
        let layout = old.map(|old| old.layout);
        let layout = layout.map_or_else(|| Layout::of(a, settings.subdomains), Ok)?;
        let purpose = Purpose { vectors: Precision::F64, ..purpose };
        let local = Precond { precision: config.precision, ..Precond::cholesky() };
        let options = local.direct_options(a, Purpose { refined: true, ..purpose });
        let overlap = config.settings.overlap.overlap.unwrap_or(1);
        let narrow = DirectOptions { prefers_narrow: true, ..options };
        let sweeps = Sweeps::new(a, &layout, overlap, &narrow)?;
        let basis = faces::basis(a, &layout, &sweeps, settings.modes)?;
        let wide = DirectOptions { precision: Some(Precision::F64), ..options };
        // The coarse matrix is as ill-conditioned as the whole, so it inherits no precision.
        let solver = config.given_parts().first().cloned().unwrap_or_else(Precond::ldlt);
        let extend = |basis| Extension::new(a, &layout, &basis, &wide, (&solver, purpose));
        Ok(Self {
            coarse: basis.map(extend).transpose()?,
            layout,
            sweeps,
            a: a.operator(),
            adapter: Adapter::new(a.context(), W::KIND),
            scratch: Scratch::new(&[a.row_partition(); 2]),
        })
    }

    fn view(&self) -> View {
        let view = View::new(Kind::SpectralSchwarz, 0).part(self.sweeps.view.clone());
        self.coarse.iter().map(Extension::view).fold(view, View::part)
    }
}

impl<W: WideScalar> LinOp for SpectralSchwarz<W> {
    /// With a coarse correction on both sides, the sweeps need no damping.
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.adapter.apply(x, y, |x, y| match &self.coarse {
            Some(coarse) => {
                let steps: [&dyn LinOp; 3] = [coarse, &self.sweeps, coarse];
                in_turn(sense, &mut steps.into_iter(), Some(&*self.a), &self.scratch, x, y)
            }
            None => self.sweeps.apply(x, y),
        })
    }
}

/// The factors of the ascending `rows` of `whole` and the same columns, which are slots of `a`.
fn factors_of<W: WideScalar>(
    whole: &Patched<'_, W>,
    rows: &[u32],
    global: &(dyn Fn(u32) -> u64 + Sync),
    options: &DirectOptions,
) -> Result<Direct<W>> {
    let room = rows.iter().map(|&row| whole.row(row as usize).0.len()).sum();
    let (mut columns, mut values) = (memory::with_capacity(room)?, memory::with_capacity(room)?);
    let (mut offsets, mut entries) = (vec![0], Vec::new());
    let place: rustc_hash::FxHashMap<_, _> = rows.iter().copied().zip(0u32..).collect();
    for &row in rows {
        let (slots, given) = whole.row(row as usize);
        let inner = |(slot, &value)| Some((*place.get(slot)?, value));
        entries.extend(slots.iter().zip(given).filter_map(inner));
        entries.sort_by_key(|entry| entry.0);
        for (column, value) in entries.drain(..) {
            columns.push(column);
            values.push(value);
        }
        offsets.push(columns.len());
    }
    let pattern = Pattern::new(rows.len(), offsets, columns)?;
    let square = Square { pattern: &pattern, values: &values, global_row: &|at| global(rows[at]) };
    let factors = Analysis::new(square, options).and_then(|it| Direct::new(square, &it, options));
    factors.map_err(|error| error.at("in a subdomain"))
}
