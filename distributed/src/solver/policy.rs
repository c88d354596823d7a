//! When to keep a preconditioner for new values, when to refresh it, and when to build it anew.
//!
//! The pace of a solve is its iterations for each digit gained. Whatever a solve takes beyond the
//! pace of a new preconditioner is lost, and once the losses add up to the price of a new one, that
//! is bought. For losses that grow steadily this is the best period, and otherwise it costs at most
//! about twice the best. Prices are in iterations, from counts and never from a clock.

use std::fmt;

/// What [`Solver::update`](crate::Solver::update) did with the preconditioner. It prints in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Update {
    /// Nothing, as [`set_matrix`](crate::Solver::set_matrix) does.
    Kept,
    /// It took the new values, as by [`refresh`](crate::Solver::refresh).
    Refreshed,
    /// It was built anew, as by [`rebuild`](crate::Solver::rebuild).
    Rebuilt,
}

/// A solve that gains fewer digits says nothing of the pace.
const LEAST_DIGITS: f64 = 0.5;

/// So many iterations of each solve are put down to chance.
const NOISE: f64 = 0.25;

/// A refresh that costs less than this share of a solve is always made.
const NEGLIGIBLE: f64 = 0.05;

/// A running solve is cut short once it has taken this many times the iterations that its digits
/// should, and the price besides. Krylov methods do not keep an even pace.
const OVERDUE: f64 = 1.5;

/// In iterations.
#[derive(Clone, Copy)]
pub(super) struct Prices {
    pub refresh: f64,
    /// `None` if that would make no other preconditioner than a refresh.
    pub rebuild: Option<f64>,
}

/// What has been seen since a preconditioner was last refreshed, or last built.
#[derive(Clone, Copy, Default)]
struct Record {
    /// Whether the values have changed since.
    is_stale: bool,
    pace: Option<f64>,
    /// Whether the first solve that it measured converged.
    has_sufficed: bool,
    /// Iterations, to old values or to an old structure.
    lost: f64,
}

#[derive(Default)]
pub(super) struct Policy {
    values: Record,
    structure: Record,
    /// Of the last solve.
    iterations: usize,
    /// Only while the caller leaves the choice to the policy.
    prices: Option<Prices>,
    pub latest: Option<Update>,
    /// Of each kind of update.
    counts: [usize; 3],
}

impl Policy {
    /// Notes that a matrix was given. With `prices`, it may act from now on.
    pub fn age(&mut self, prices: Option<Prices>, is_new: bool) {
        self.values.is_stale |= is_new;
        self.structure.is_stale |= is_new;
        (self.prices, self.latest) = (prices, None);
    }

    /// What the solves so far call for.
    pub fn choose(&self, prices: Prices) -> Update {
        let is_due = self.values.lost >= prices.refresh
            || prices.refresh <= NEGLIGIBLE * self.iterations as f64;
        let saved = if is_due { prices.refresh } else { 0.0 };
        match prices.rebuild {
            Some(price) if self.structure.lost >= price - saved => Update::Rebuilt,
            _ if is_due => Update::Refreshed,
            _ => Update::Kept,
        }
    }

    /// Notes what was done, by whoever chose it.
    pub fn note(&mut self, update: Update) {
        if update != Update::Kept {
            self.values = Record::default();
        }
        if update == Update::Rebuilt {
            self.structure = Record::default();
        }
        if self.prices.is_some() {
            // What a solve does takes the place of what was done before it.
            self.latest.replace(update).iter().for_each(|&old| self.counts[old as usize] -= 1);
            self.counts[update as usize] += 1;
        }
    }

    /// Starts afresh, for another preconditioner.
    pub fn forget(&mut self) {
        (self.values, self.structure) = Default::default();
    }

    /// Notes that a refresh has failed, and may have left nothing to keep.
    pub fn require_refresh(&mut self) {
        self.values.lost = f64::INFINITY;
    }

    /// Learns from a solve, which may have `run_out` of iterations.
    pub fn observe(&mut self, iterations: usize, digits: f64, run_out: bool) {
        self.iterations = iterations;
        let oldest = if self.values.is_stale { &mut self.values } else { &mut self.structure };
        if run_out && oldest.is_stale && oldest.has_sufficed {
            oldest.lost = f64::INFINITY;
        }
        if iterations == 0 || !(LEAST_DIGITS..f64::INFINITY).contains(&digits) {
            return;
        }
        let pace = iterations as f64 / digits;
        let [fresh, built] = [&mut self.values, &mut self.structure].map(|record| {
            if record.pace.is_none() && record.is_stale {
                // Nothing says how well a new one would do, so it is tried.
                record.lost = f64::INFINITY;
            }
            record.has_sufficed |= record.pace.is_none() && !run_out;
            // A better pace may be luck, so it counts by half.
            let known = record.pace.map_or(pace, |known| known.min((known + pace) / 2.0));
            *record.pace.insert(known)
        });
        self.values.lost += ((pace - fresh) * digits - NOISE).max(0.0);
        self.structure.lost += ((fresh.min(pace) - built) * digits - NOISE).max(0.0);
    }

    /// What could still be done for a solve that fails, its price, and the pace that it would give.
    fn remedy(&self) -> Option<(Update, f64, Option<f64>)> {
        let prices = self.prices?;
        match prices.rebuild {
            _ if self.values.is_stale => {
                Some((Update::Refreshed, prices.refresh, self.values.pace.or(self.structure.pace)))
            }
            Some(price) if self.structure.is_stale => {
                Some((Update::Rebuilt, price, self.structure.pace))
            }
            _ => None,
        }
    }

    /// What to try if the solve fails, before any other method.
    pub fn next(&self) -> Option<Update> {
        self.remedy().map(|(update, ..)| update)
    }

    /// Whether a solve that has gained so few `digits` should stop for [that](Self::next).
    pub fn is_overdue(&self, iterations: usize, digits: f64) -> bool {
        self.remedy().is_some_and(|(_, price, pace)| {
            let expected = pace.map_or(price, |pace| pace * (digits.max(0.0) + 1.0));
            iterations as f64 > OVERDUE * expected + price
        })
    }

    pub fn has_acted(&self) -> bool {
        self.counts != [0; 3]
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [kept, refreshed, rebuilt] = self.counts;
        write!(
            f,
            "updates have kept the preconditioner {kept} times, refreshed it {refreshed} and rebuilt it {rebuilt}"
        )?;
        match self.structure.pace.zip(self.values.pace) {
            Some((built, fresh)) => write!(
                f,
                "; a digit took {built:.1} iterations when it was built, and {fresh:.1} when it last had new values"
            ),
            None => Ok(()),
        }
    }
}
