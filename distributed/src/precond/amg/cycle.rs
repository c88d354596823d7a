//! The multigrid cycle, in products, so that it runs on any back end.

use biloba_core::{
    Block, C64, Diagonal, LinOp, Product, Result, Scalar, ScalarKind, Sense, WideScalar,
    with_scalar,
};

use super::agglomeration::Gather;
use super::coarsest::Inverse;
use super::relaxation::{Relaxation, Vectors};
use super::scaling::Scaling;
use super::tuning::cycle::{DEEPEST_OVERCORRECTED, OVERCORRECTION, PLAIN_OVERCORRECTION};
use crate::Context;
use crate::matrix::Multiplier;

/// The shape of a cycle.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    /// The first and the last level to visit twice. Deeper, it would only multiply messages.
    pub revisited: Option<[usize; 2]>,
    /// Whether corrections are enlarged.
    pub overcorrects: bool,
    /// A level is visited twice only if the one above has so many times its entries.
    pub shrinkage: u64,
}

impl Schedule {
    pub const V_CYCLE: Self = Self { revisited: None, overcorrects: false, shrinkage: 1 };

    /// How often the level before goes on to `level`, given the entries of both.
    pub fn visits(self, level: usize, [before, entries]: [u64; 2]) -> usize {
        let is_listed = self.revisited.is_some_and(|[first, last]| (first..=last).contains(&level));
        1 + usize::from(is_listed && self.shrinkage * entries <= before)
    }

    /// The factor of the correction from `level`.
    pub fn factor(self, level: usize, plain: bool) -> f64 {
        match self.overcorrects && level <= DEEPEST_OVERCORRECTED {
            true if plain && level <= 1 => PLAIN_OVERCORRECTION,
            true => OVERCORRECTION,
            false => 1.0,
        }
    }
}

/// One level, scaled.
pub(super) struct Level {
    pub rows: usize,
    pub solve: Solve,
    /// Except on the last level.
    pub correction: Option<Correction>,
}

/// What a level does itself.
pub(super) enum Solve {
    Relax(Relaxation),
    Direct(Inverse),
    /// The level has moved to fewer ranks. There it is the next in the list, and is visited `visits` times.
    Agglomerated {
        gather: Box<Gather>,
        visits: usize,
    },
    /// By the operator that the cycle is given.
    External,
}

/// What a level gets from the next.
pub(super) struct Correction {
    pub restriction: Multiplier,
    pub interpolation: Multiplier,
    pub visits: usize,
    pub factor: f64,
}

pub(super) struct Cycle {
    context: Context,
    pub kind: ScalarKind,
    pub levels: Vec<Level>,
    /// The finest level's left and right scaling, in units that bring them near 1.
    weights: [Diagonal; 2],
    /// The product of those units.
    unit: f64,
    pub vectors: Vec<Vectors>,
    /// In each sense, the columns for which all levels have their buffers, on all ranks.
    ready_for: [Option<usize>; 2],
}

impl Cycle {
    /// With no levels yet, for vectors of `kind`. `scaling` is the finest level's.
    pub fn new<W: WideScalar>(
        context: &Context,
        scaling: &Scaling<W>,
        kind: ScalarKind,
    ) -> Result<Self> {
        let root = scaling.range[0].sqrt().sqrt() * scaling.range[1].sqrt().sqrt();
        let weights = |factors: &[W]| {
            with_scalar!(kind, |T| context
                .tabulated(factors.len(), |row| T::from_c64(factors[row].to_c64() * root)))
        };
        let left = weights(scaling.left())?;
        let right = if scaling.is_symmetric() {
            left.converted(kind)
        } else {
            weights(scaling.own_right())
        };
        let weights = [left.into(), right?.into()];
        Ok(Self {
            context: context.clone(),
            kind,
            levels: Vec::new(),
            weights,
            unit: (root * root).recip(),
            vectors: Vec::new(),
            ready_for: [None; 2],
        })
    }

    /// Collective.
    pub fn apply(
        &mut self,
        given: Option<&dyn LinOp>,
        sense: Sense,
        x: &Block,
        y: &mut Block,
    ) -> Result<()> {
        let columns = x.columns();
        if self.vectors.first().is_none_or(|vectors| vectors.b.columns() != columns) {
            let for_level = |level: &Level| {
                let zeros = || Block::zeros(self.context.device(), self.kind, level.rows, columns);
                let sweeps = matches!(&level.solve, Solve::Relax(own) if own.is_gauss_seidel());
                Ok(Vectors {
                    b: zeros()?,
                    x: zeros()?,
                    spare: zeros()?,
                    change: sweeps.then(zeros).transpose()?,
                })
            };
            self.vectors =
                self.context.comm().agree(self.levels.iter().map(for_level).collect())?;
        }
        let (first, ready_for) = (sense as usize, &mut self.ready_for[sense as usize]);
        let weighed = self.weights[first].update(sense, 1.0, x, 0.0, &mut self.vectors[0].b);
        let cycle = &mut || visit(&mut self.levels, &mut self.vectors, (given, sense), true);
        let mut outcome = weighed.and(self.context.device().capture(cycle));
        if *ready_for != Some(columns) {
            // If there was no room for a buffer, only the ranks that have its level know.
            outcome = self.context.comm().agree(outcome);
            *ready_for = outcome.is_ok().then_some(columns);
        }
        outcome?;
        self.weights[1 - first].update(sense, self.unit, &self.vectors[0].x, 0.0, y)
    }
}

/// Improves the first level's `x`, which counts as zero if `from_zero`. It goes on after a failure,
/// since other ranks wait for this one's messages.
fn visit(
    levels: &mut [Level],
    vectors: &mut [Vectors],
    how @ (given, sense): (Option<&dyn LinOp>, Sense),
    from_zero: bool,
) -> Result<()> {
    let (level, coarser) = levels.split_first_mut().expect("there is a level");
    let (own, lower) = vectors.split_first_mut().expect("each level has vectors");
    let relaxation = match &mut level.solve {
        Solve::Direct(inverse) => return inverse.apply(sense, &own.b, &mut own.x),
        Solve::External => {
            return given.expect("this cycle needs one").apply_as(sense, &own.b, &mut own.x);
        }
        Solve::Agglomerated { gather, visits } => {
            let mut outcome =
                gather.inward(&own.b, lower.first_mut().map(|it| [&mut it.b, &mut it.spare]));
            for turn in 0..if coarser.is_empty() { 0 } else { *visits } {
                outcome = outcome.and(visit(coarser, lower, how, turn == 0));
            }
            return outcome.and(
                gather.outward(lower.first_mut().map(|it| [&mut it.x, &mut it.spare]), &mut own.x),
            );
        }
        Solve::Relax(relaxation) => relaxation,
    };
    let mut outcome = relaxation.smooth(sense, own, from_zero, false);
    if let Some(Correction { restriction, interpolation, visits, factor }) = &mut level.correction {
        let [down, up] = match sense {
            Sense::Plain => [restriction, interpolation],
            Sense::Adjoint => [interpolation, restriction],
        };
        outcome = outcome.and(relaxation.residual(sense, own));
        let restricted = Product::new(&own.spare, &mut lower[0].b);
        outcome = outcome.and(down.in_sense(sense).and_then(|it| it.multiply(restricted, None)));
        for turn in 0..*visits {
            outcome = outcome.and(visit(coarser, lower, how, turn == 0));
        }
        let (alpha, beta) = ((*factor).into(), C64::ONE);
        let correction = Product { alpha, beta, ..Product::new(&lower[0].x, &mut own.x) };
        outcome = outcome.and(up.in_sense(sense).and_then(|it| it.multiply(correction, None)));
    }
    outcome.and(relaxation.smooth(sense, own, false, true))
}
