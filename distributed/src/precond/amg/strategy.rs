//! Chooses the parts of a hierarchy from what a survey saw, unless the user has chosen.

use super::aggregation::Grouping;
use super::cycle::Schedule;
use super::smoothed_aggregation::Rules;
use super::survey::Survey;
use super::tuning::relaxation::GAUSS_SEIDEL_SWEEPS;
use super::tuning::{self, Recipe, choice, modes};
use crate::config::settings::{AmgSettings, SmoothingSettings};
use crate::precond::CyclePrecisions;
use crate::{Coarsening, Smoother};

/// What the numeric phase needs to know.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub precisions: CyclePrecisions,
    pub smoother: Smoother,
    pub sweeps: usize,
    pub schedule: Schedule,
}

pub(super) struct Strategy {
    coarsening: Coarsening,
    recipe: Recipe,
    has_modes: bool,
    plain_levels: usize,
    threshold: Option<f64>,
    pub settings: Settings,
    /// What was chosen, and why.
    pub note: String,
}

/// Why the smooth error should be searched for, if it should.
pub(super) fn reason_to_adapt(config: &AmgSettings, survey: &Survey) -> Option<String> {
    let scaled = survey.unbalanced > choice::UNBALANCED
        || survey.plainly_unbalanced > choice::PLAINLY_UNBALANCED;
    match config.adaptive {
        Some(asked) => asked.then(|| "as asked".into()),
        None => scaled.then(|| {
            format!(
                "since {} of the rows or columns have negative sums",
                percent(survey.unbalanced)
            )
        }),
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

impl Strategy {
    pub fn new(
        (config, smoothing): (&AmgSettings, &SmoothingSettings),
        precisions: CyclePrecisions,
        survey: &Survey,
        traits: Traits,
    ) -> Self {
        use Coarsening::{PetrovGalerkin, Plain, Semi, Smoothed};
        let Traits {
            has_modes,
            has_blocks,
            is_scaled,
            symmetric,
            is_applied_often,
            repays_smoothing,
        } = traits;
        // A part hardly sets the iterations of what applies it, so the cheaper cycle serves for longer.
        let convective =
            if is_applied_often { survey.strongly_convective } else { survey.convective };
        let (coarsening, why) = match config.coarsening {
            Some(asked) => (asked, "as asked".into()),
            None if has_modes => (Smoothed, "to interpolate the given modes".into()),
            None if survey.has_hubs => (Plain, "since the graph has hubs".into()),
            None if convective >= choice::CONVECTIVE && !symmetric => {
                let share = percent(convective);
                (PetrovGalerkin, format!("since convection dominates {share} of the rows"))
            }
            None if survey.rotated_anisotropy >= choice::ROTATED_ANISOTROPY && !has_blocks => {
                let share = percent(survey.rotated_anisotropy);
                (Semi, format!("since {share} of the rows are anisotropic off the mesh lines"))
            }
            None => (Smoothed, "since the rows look like diffusion's".into()),
        };
        let recipe = match coarsening {
            Smoothed => tuning::SMOOTHED,
            Semi => tuning::SEMI,
            PetrovGalerkin => tuning::PETROV_GALERKIN,
            Plain => tuning::PLAIN,
        };
        let smooths_all =
            coarsening == Smoothed && (has_modes || repays_smoothing && survey.symmetric);
        let plain_levels = if smooths_all { 0 } else { recipe.plain_levels };
        // Skew couplings turn eigenvalues off the real axis, where Chebyshev's steps amplify.
        let is_skew = coarsening == Smoothed && survey.convective > 0.0 && !symmetric;
        // Jacobi's steps divide by the sums of the rows, which mean nothing in mixed units.
        let usual =
            if is_skew && !has_modes && !is_scaled { Smoother::Jacobi } else { recipe.smoother };
        let smoother = smoothing.smoother.unwrap_or(usual);
        let sweeps =
            if smoother == Smoother::GaussSeidel { GAUSS_SEIDEL_SWEEPS } else { recipe.sweeps };
        let sweeps = smoothing.sweeps.unwrap_or(sweeps);
        let settings = Settings { precisions, smoother, sweeps, schedule: recipe.schedule };
        Self {
            coarsening,
            recipe,
            has_modes,
            plain_levels: config.plain_levels.unwrap_or(plain_levels),
            threshold: config.threshold,
            settings,
            note: format!("coarsening {coarsening}, {why}"),
        }
    }

    /// For the step from `level` to the next.
    pub fn rules(&self, level: usize) -> Rules {
        let smoothed = level >= self.plain_levels;
        let grouping = match self.coarsening {
            Coarsening::Smoothed if !smoothed => tuning::UNSMOOTHED_GROUPING,
            Coarsening::Smoothed if self.has_modes => tuning::GROUPING_WITH_MODES,
            _ => self.recipe.grouping,
        };
        Rules {
            grouping: Grouping {
                threshold: self.threshold.unwrap_or(grouping.threshold),
                ..grouping
            },
            smoothed,
            weak: self.recipe.weak,
            most_blocks: if level == 0 { modes::MOST_BLOCKS_ON_FINEST } else { modes::MOST_BLOCKS },
            petrov_galerkin: self.coarsening == Coarsening::PetrovGalerkin,
        }
    }
}

/// What is known of a problem besides its entries.
#[derive(Clone, Copy)]
pub(super) struct Traits {
    pub has_modes: bool,
    pub has_blocks: bool,
    /// Whether its smooth error had to be searched for.
    pub is_scaled: bool,
    /// Whether the method needs a Hermitian preconditioner.
    pub symmetric: bool,
    /// Whether it is a part that another will apply far more often than a method would.
    pub is_applied_often: bool,
    /// Whether so many cycles will follow that it pays to smooth the finest interpolation too.
    pub repays_smoothing: bool,
}
