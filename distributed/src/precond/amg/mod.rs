//! Algebraic multigrid, set up in f64 and stored and applied narrower.
//!
//! `transfer_chain` loops over the levels. For each, a `coarsener` chooses the transfer operators, which
//! a refresh keeps. `hierarchy` then scales and rounds the level's values, and adds it to the `cycle`.

mod agglomeration;
mod aggregation;
mod coarsener;
mod coarsest;
mod cycle;
mod galerkin;
mod given;
mod hierarchy;
mod interpolation;
mod nodes;
mod relaxation;
mod scaling;
mod smooth_vector;
mod smoothed_aggregation;
mod spectrum;
mod strategy;
mod strength;
mod survey;
mod transfer_chain;
mod tuning;
mod two_level;
mod view;

use std::sync::Mutex;

use biloba_core::parallel::lock;
use biloba_core::{Block, LinOp, Precision, Result, Sense, WideScalar, error};

use self::agglomeration::RankOrder;
use self::cycle::Cycle;
use self::given::Given;
use self::hierarchy::Hierarchy;
use self::interpolation::Modes;
use self::smooth_vector::Balance;
use self::smoothed_aggregation::{NearNullSpace, SmoothedAggregation};
use self::strategy::{Settings, Strategy, Traits};
use self::survey::Survey;
use self::transfer_chain::TransferChain;
pub(super) use self::two_level::TwoLevel;
use super::{CyclePrecisions, Precond, Preconditioner, Properties, Purpose, structure};
use crate::context::strategy::Methods;
use crate::{Matrix, Smoother, View};

pub(super) fn declare(_: &Precond) -> Properties {
    Properties { needs_one_sign: true, ..Properties::MULTILEVEL }
}

pub(super) struct Amg<W: WideScalar> {
    settings: Settings,
    /// Whether its precision was its own choice, and is below that of the vectors.
    may_widen: bool,
    /// What was chosen, and why.
    choices: Vec<String>,
    /// Kept for a refresh.
    transfers: TransferChain<W>,
    /// `None` after a refresh that failed on the way.
    cycle: Mutex<Option<Cycle>>,
    view: View,
}

impl<W: WideScalar> Amg<W> {
    /// Collective.
    pub fn new(config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let context = a.context();
        config.settings.smoothing.smoother.iter().try_for_each(|it| it.expect_fit_for(context))?;
        let mut choices = Vec::new();
        let block_size = structure::block_size(a)?;
        let node_size = structure::components_among(a, block_size)?;
        if node_size > 1 && a.hints.block_size.is_none() {
            choices.push(format!("the pattern shows nodes of {node_size} rows"));
        }
        let (smooth, survey) = smooth_errors(config, a, node_size, purpose, &mut choices)?;
        let ranks = RankOrder::of(a.structure())?;
        let (has_modes, has_blocks) = (matches!(smooth, NearNullSpace::Modes(_)), block_size > 1);
        let traits = Traits {
            has_modes,
            has_blocks,
            is_scaled: matches!(smooth, NearNullSpace::Balanced(_)),
            symmetric: purpose.symmetric,
            is_applied_often: purpose.is_applied_often,
            repays_smoothing: purpose.is_applied_often
                || purpose.serves_many_solves && a.entries() >= tuning::LONG_ROW * a.shape().0,
        };
        let strategy = Strategy::new(
            (&config.settings.amg, &config.settings.smoothing),
            purpose.of_cycle(config.precision),
            &survey,
            traits,
        );
        choices.push(strategy.note.clone());

        // Where they stop depends on the ranks, and only constants need no carrying down their levels.
        let suits = node_size == 1
            && matches!(smooth, NearNullSpace::Constants)
            && context.strategy().methods == Methods::Any;
        let (prolongations, mut settings) =
            (a.hints.prolongations.clone().filter(|_| suits), strategy.settings);
        if let Some(given) = &prolongations {
            choices.push(format!("up to {} levels come from the given prolongations", given.len()));
            settings.schedule = tuning::GIVEN;
        }
        let (hierarchy, transfers) = context.deferring(|| {
            let mut hierarchy = Hierarchy::new(a, settings, || None)?;
            let rest = SmoothedAggregation { strategy: &strategy, node_size, smooth };
            TransferChain::new(&mut hierarchy, a.clone(), ranks, &mut Given { prolongations, rest })
                .map(|transfers| (hierarchy, transfers))
        })?;
        let view = view::view(context, &choices, settings, &hierarchy)?;
        let may_widen = config.precision.is_none() && purpose.vectors == Precision::F64;
        let cycle = Mutex::new(Some(hierarchy.cycle));
        Ok(Self { settings, may_widen, choices, transfers, cycle, view })
    }
}

/// The smooth errors of `a`, and a survey of what will be coarsened. Collective.
fn smooth_errors<W: WideScalar>(
    config: &Precond,
    a: &Matrix<W>,
    node_size: usize,
    purpose: Purpose,
    choices: &mut Vec<String>,
) -> Result<(NearNullSpace<W>, Survey)> {
    let mut survey = a.context().deferring(|| Survey::of(a))?;
    let smooth = match Modes::given(a, node_size)? {
        Some(modes) if node_size == 1 && modes.are_constant(a)? => NearNullSpace::Constants,
        Some(modes) => NearNullSpace::Modes(modes),
        None => match strategy::reason_to_adapt(&config.settings.amg, &survey) {
            Some(why) if node_size == 1 && !coarsest::suits(a) => {
                choices.push(format!("the smooth error was found by relaxation, {why}"));
                let balance =
                    Balance::new(a, survey.symmetric || purpose.symmetric, survey.is_balanced)?;
                survey = Survey::of(&balance.matrix)?;
                NearNullSpace::Balanced(Box::new(balance))
            }
            _ => NearNullSpace::Constants,
        },
    };
    Ok((smooth, survey))
}

impl<W: WideScalar> LinOp for Amg<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        match &mut *lock(&self.cycle) {
            Some(cycle) => cycle.apply(None, sense, x, y),
            None => Err(error!(Numerical, "AMG has no levels, since its last refresh failed")),
        }
    }

    fn is_asynchronous(&self) -> bool {
        self.settings.smoother != Smoother::GaussSeidel
    }
}

impl<W: WideScalar> Preconditioner<W> for Amg<W> {
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        let hierarchy = a.context().deferring(|| {
            let mut hierarchy = Hierarchy::new(a, self.settings, || lock(&self.cycle).take())?;
            self.transfers.refresh(&mut hierarchy, a.clone()).map(|()| hierarchy)
        })?;
        self.view = view::view(a.context(), &self.choices, self.settings, &hierarchy)?;
        self.cycle = Mutex::new(Some(hierarchy.cycle));
        Ok(())
    }

    fn can_widen(&self) -> bool {
        self.may_widen
    }

    fn widen(&mut self, a: &Matrix<W>) -> Result<()> {
        self.may_widen = false;
        self.settings.precisions =
            CyclePrecisions { stored: Precision::F64, vectors: Precision::F64 };
        self.refresh(a)
    }

    fn view(&self) -> View {
        self.view.clone()
    }
}
