//! The exact or nearly exact correction from a coarse space, around a smoother of any kind.
//!
//! The smoother sees only what the correction leaves. A second correction makes the whole Hermitian,
//! and definite for any definite smoother, which so needs no damping: J. Mandel, "Balancing domain
//! decomposition", Comm. Numer. Methods Engrg. 9(3), 1993.

use std::sync::Arc;

use biloba_core::{Block, C64, LinOp, Precision, Product, Result, Sense, WideScalar, events};

use super::part::Part;
use super::scratch::Scratch;
use super::{Precond, Purpose};
use crate::matrix::{Hints, Rounded};
use crate::{Matrix, View};

/// `A P` is stored if it has less than this share of the entries of `A`. Otherwise `A` is applied.
const MOST_STORED: f64 = 0.6;

/// A coarse space.
pub(super) struct Space<W: WideScalar> {
    pub interpolation: Matrix<W>,
    /// Whether each of its rows has a one or nothing.
    pub is_plain: bool,
    /// `None` stands for the adjoint of the interpolation.
    pub restriction: Option<Matrix<W>>,
    /// Those of the coarse matrix.
    pub hints: Hints,
}

pub(super) struct CoarseCorrection<W: WideScalar> {
    interpolation: Rounded,
    restriction: Rounded,
    residuals: Residuals,
    corrects_twice: bool,
    pub coarse: Part<W>,
    rows: u64,
    /// The fine residual, and the coarse right-hand side, solution and change.
    scratch: Scratch,
}

/// What gives the residual after a step.
enum Residuals {
    /// `A P`, and its adjoint for a second correction.
    Stored(Box<(Rounded, Option<Rounded>)>),
    Applied(Arc<dyn LinOp>),
}

impl<W: WideScalar> CoarseCorrection<W> {
    /// `config` is the coarse solver's. Only a Hermitian `a` may be corrected twice. Collective.
    pub fn new(
        old: Option<Part<W>>,
        (config, precision): (&Precond, Precision),
        (a, space): (&Matrix<W>, &Space<W>),
        corrects_twice: bool,
        purpose: Purpose,
    ) -> Result<Self> {
        let step = events::step("coarse matrix");
        let p = &space.interpolation;
        let r = space.restriction.clone().map_or_else(|| p.adjoint(), Ok)?;
        let image = if space.is_plain { a.times_groups(p) } else { a.times(p, None) }?;
        let mut matrix = r.times(&image, None)?;
        matrix.hints = space.hints.clone();
        let residuals = match (image.entries() as f64) < MOST_STORED * a.entries() as f64 {
            true => {
                let adjoint = || Rounded::new(&image.adjoint()?, precision);
                let adjoint = corrects_twice.then(adjoint).transpose()?;
                Residuals::Stored(Box::new((Rounded::new(&image, precision)?, adjoint)))
            }
            false => Residuals::Applied(a.operator()),
        };
        drop(image);
        let (interpolation, restriction) =
            (Rounded::new(p, precision)?, Rounded::new(&r, precision)?);
        drop(step);
        let (fine, rows) = (a.row_partition(), matrix.row_partition());
        Ok(Self {
            interpolation,
            restriction,
            residuals,
            corrects_twice,
            coarse: Part::new(old, config, &matrix, purpose)
                .map_err(|error| error.at("in the coarse space"))?,
            rows: rows.global_len(),
            scratch: Scratch::new(&[fine, rows, rows, rows]),
        })
    }

    /// With the `name` of the space.
    pub fn view(&self, name: &str) -> View {
        let mut view = self.coarse.view().first_note(format!("for {name}, of {} rows", self.rows));
        view.entries += self.interpolation.entries + self.restriction.entries;
        if let Residuals::Stored(stored) = &self.residuals {
            view.entries += stored.0.entries * (1 + u64::from(self.corrects_twice));
        }
        view
    }

    /// It continues after an error, since other ranks wait for its messages. Collective.
    pub fn apply(
        &self,
        smoother: &dyn LinOp,
        sense: Sense,
        b: &Block,
        x: &mut Block,
    ) -> Result<()> {
        use Sense::Plain;
        // With two corrections, the steps read the same in reverse.
        if sense == Sense::Adjoint && !self.corrects_twice {
            return self.apply_in_reverse(smoother, b, x);
        }
        let Self { interpolation, restriction, coarse, .. } = self;
        let (minus, addends) = (-C64::ONE, &[(C64::ONE, b)]);
        self.scratch.with(b, |[rest, coarse_b, coarse_x, change]| {
            let mut outcome = restriction.apply(b, coarse_b);
            outcome = outcome.and(coarse.apply_as(sense, coarse_b, coarse_x));
            outcome = outcome.and(match &self.residuals {
                Residuals::Stored(stored) => stored.0.multiply(
                    Plain,
                    Product { alpha: minus, addends, ..Product::new(coarse_x, rest) },
                ),
                Residuals::Applied(a) => (interpolation.apply(coarse_x, x))
                    .and(a.apply(x, rest))
                    .and(rest.update(C64::ONE, b, minus)),
            });
            outcome = outcome.and(smoother.apply_as(sense, rest, x));
            if self.corrects_twice {
                outcome =
                    outcome.and(restriction.apply(rest, coarse_b)).and(match &self.residuals {
                        Residuals::Stored(stored) => stored
                            .1
                            .as_ref()
                            .expect("it corrects twice")
                            .subtract(Plain, x, coarse_b),
                        Residuals::Applied(a) => {
                            a.apply(x, rest).and(restriction.subtract(Plain, rest, coarse_b))
                        }
                    });
                outcome = outcome.and(coarse.apply_as(sense, coarse_b, change));
                outcome = outcome.and(coarse_x.update(C64::ONE, change, C64::ONE));
            }
            outcome.and(interpolation.add(Plain, coarse_x, x))
        })
    }

    /// The adjoint of one correction and the smoother.
    fn apply_in_reverse(&self, smoother: &dyn LinOp, b: &Block, x: &mut Block) -> Result<()> {
        use Sense::Adjoint;
        let Self { interpolation, restriction, coarse, .. } = self;
        self.scratch.with(b, |[image, coarse_b, coarse_x, _]| {
            (smoother.apply_as(Adjoint, b, x).and(interpolation.apply_as(Adjoint, b, coarse_b)))
                .and(match &self.residuals {
                    Residuals::Stored(stored) => stored.0.subtract(Adjoint, x, coarse_b),
                    Residuals::Applied(a) => a
                        .apply_as(Adjoint, x, image)
                        .and(interpolation.subtract(Adjoint, image, coarse_b)),
                })
                .and(coarse.apply_as(Adjoint, coarse_b, coarse_x))
                .and(restriction.add(Adjoint, coarse_x, x))
        })
    }
}
