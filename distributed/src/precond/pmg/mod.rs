//! Multigrid for elements of high order, hierarchical or nodal, and for discontinuous ones: block
//! factors smooth, and a space of low order corrects. With prolongations, it is geometric multigrid.

mod alignment;
mod elements;
mod promotion;
mod vertices;

use biloba_core::{Block, LinOp, Precision, Result, Sense, WideScalar, events};

use super::adapter::Adapter;
use super::block_incomplete::{BlockIncomplete, Order};
use super::coarse_space::{CoarseCorrection, Space};
use super::nested::Nested;
use super::part::Part;
use super::{Kind, Precond, Properties, Purpose, structure};
use crate::matrix::Hints;
use crate::{Matrix, View};

pub(super) fn declare(config: &Precond) -> Properties {
    let own = Properties {
        leaves_a_choice: true,
        follows_numbering: true,
        depends_on_partition: true,
        ..Properties::MULTILEVEL
    };
    own.with_parts(config.given_parts())
}

/// Whether a sample of the rows shows elements of high order, or discontinuous ones. Collective.
pub(crate) fn shows_low_order<W: WideScalar>(a: &Matrix<W>) -> Result<bool> {
    Ok(vertices::are_shown(a)? || elements::are_shown(a)?)
}

pub(super) struct Pmg<W: WideScalar> {
    levels: Levels<W>,
    adapter: Adapter,
}

enum Levels<W: WideScalar> {
    /// The matrix is of low order already.
    One(Part<W>),
    Two {
        space: Box<LowOrder<W>>,
        correction: Box<CoarseCorrection<W>>,
        smoother: Part<W>,
    },
}

/// A refresh keeps it.
struct LowOrder<W: WideScalar> {
    space: Space<W>,
    name: &'static str,
    /// The order in which the smoother eliminates.
    order: Order,
}

impl<W: WideScalar> Nested<W> for Pmg<W> {
    fn new(old: Option<Self>, config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let purpose = purpose.computing::<W>();
        let (space, old_coarse, old_smoother) = match old.map(|old| old.levels) {
            Some(Levels::One(only)) => (None, Some(only), None),
            Some(Levels::Two { space, correction, smoother }) => {
                (Some(space), Some(correction.coarse), Some(smoother))
            }
            None => (LowOrder::of(a)?.map(Box::new), None, None),
        };
        let adapter = Adapter::new(a.context(), W::KIND.with(purpose.vectors));
        let mut coarse = config.part(0, Kind::Auto);
        let Some(space) = space else {
            return Ok(Self {
                levels: Levels::One(Part::new(old_coarse, &coarse, a, purpose)?),
                adapter,
            });
        };
        if space.space.hints.prolongations.is_some() {
            coarse = config.clone();
        }
        let is_hermitian = purpose.symmetric || structure::looks_hermitian(a)?;
        let precision = purpose.at_most(config.precision.unwrap_or(Precision::F32));
        let correction = CoarseCorrection::new(
            old_coarse,
            (&coarse, precision),
            (a, &space.space),
            is_hermitian,
            Purpose { is_applied_often: true, is_coarse: true, ..purpose },
        )?;
        let own = config.part(1, if is_hermitian { Kind::BlockIc } else { Kind::BlockIlu });
        let smoother = match (own.kind, space.order) {
            (Kind::BlockIc | Kind::BlockIlu, order @ Order::InnerFirst) => {
                Part::made_by(old_smoother, &own, a, &|| {
                    Ok(Some(Box::new(BlockIncomplete::in_order(&own, order, a, purpose)?)))
                })
            }
            _ => Part::new(old_smoother, &own, a, purpose),
        }?;
        Ok(Self { levels: Levels::Two { space, correction: correction.into(), smoother }, adapter })
    }

    fn view(&self) -> View {
        let view = View::new(Kind::Pmg, 0);
        match &self.levels {
            Levels::One(only) => view.note("no space of lower order was found").part(only.view()),
            Levels::Two { space, correction, smoother } => {
                view.part(correction.view(space.name)).part(smoother.view())
            }
        }
    }
}

impl<W: WideScalar> LowOrder<W> {
    /// Collective.
    fn of(a: &Matrix<W>) -> Result<Option<Self>> {
        let _step = events::step("low order");
        if let Some(given) = &a.hints.prolongations {
            let hints = Hints { prolongations: given.coarser(), ..Hints::default() };
            let space = Space {
                interpolation: given.finest().convert()?,
                is_plain: false,
                restriction: None,
                hints,
            };
            return Ok(Some(Self { space, name: "the given space", order: Order::Given }));
        }
        vertices::space(a)?.map_or_else(|| elements::space(a), |found| Ok(Some(found)))
    }
}

impl<W: WideScalar> LinOp for Pmg<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.adapter.apply(x, y, |x, y| match &self.levels {
            Levels::One(only) => only.apply_as(sense, x, y),
            Levels::Two { correction, smoother, .. } => correction.apply(smoother, sense, x, y),
        })
    }
}
