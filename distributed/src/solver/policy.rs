//! When to keep a preconditioner for new values, when to refresh it, and when to build it anew.
//!
//! The pace of a solve is its iterations per digit gained. Iterations beyond the pace of a fresh
//! preconditioner count as lost, and it is renewed once the losses add up to the price of renewal.
//! That period is optimal for steadily growing losses, and otherwise costs at most about twice the
//! optimum. Prices are in iterations, from operation counts and never from a clock.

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

/// A solve that gains fewer digits than this is too short to measure the pace.
const LEAST_DIGITS: f64 = 0.5;

/// This many lost iterations per solve are ignored as noise.
const NOISE: f64 = 0.25;

/// A refresh that costs less than this share of a solve is always made.
const NEGLIGIBLE: f64 = 0.05;

/// A running solve is interrupted for an update after this many times its expected iterations, plus
/// the update's price. The margin allows for the uneven convergence of Krylov methods.
const OVERDUE: f64 = 1.5;

/// It is interrupted sooner if its pace shows that it will be overdue. That takes the iterations of so many digits,
/// and this share of the update's price.
const TELLING_DIGITS: f64 = 5.0;
const TELLING_SHARE: f64 = 0.25;

/// The most updates between two attempts to keep a preconditioner. Their number grows up to this.
const MOST_EAGER: usize = 16;

/// The costs of updating the preconditioner, in iterations.
#[derive(Clone, Copy)]
pub(crate) struct Prices {
    pub refresh: f64,
    /// `None` if a rebuild would give the same preconditioner as a refresh.
    pub rebuild: Option<f64>,
}

/// What has been seen since a preconditioner was last refreshed, or last built.
#[derive(Clone, Copy, Default)]
struct Record {
    /// Whether the values have changed since.
    is_stale: bool,
    pace: Option<f64>,
    /// Whether the solve that first measured `pace` stayed within the iteration limit.
    has_sufficed: bool,
    /// Iterations lost to the preconditioner's stale values or stale structure.
    lost: f64,
}

#[derive(Default)]
pub(crate) struct Policy {
    values: Record,
    structure: Record,
    /// The iteration count of the last solve.
    pub iterations: usize,
    /// The matrices that it has been kept for since it last had new values.
    keeps: usize,
    /// After keeping it even once was too dear: the updates that do not try that again, and how many those were.
    eager: [usize; 2],
    /// `None` unless the caller leaves the choice of update to the policy.
    prices: Option<Prices>,
    pub latest: Option<Update>,
    /// How often each [`Update`] was made, indexed by variant.
    counts: [usize; 3],
}

impl Policy {
    /// Records that a matrix was given. With `prices`, the policy chooses the updates from now on.
    pub fn age(&mut self, prices: Option<Prices>, is_new: bool) {
        self.values.is_stale |= is_new;
        self.structure.is_stale |= is_new;
        (self.prices, self.latest) = (prices, None);
    }

    /// The update that the iterations lost so far would pay for.
    pub fn choose(&self, prices: Prices) -> Update {
        let is_due = self.values.lost >= prices.refresh
            || self.eager[0] > 0
            || prices.refresh <= NEGLIGIBLE * self.iterations as f64;
        let saved = if is_due { prices.refresh } else { 0.0 };
        match prices.rebuild {
            Some(price) if self.structure.lost >= price - saved => Update::Rebuilt,
            _ if is_due => Update::Refreshed,
            _ => Update::Kept,
        }
    }

    /// Records an update, whether the caller or the policy chose it.
    pub fn note(&mut self, update: Update) {
        let [left, last] = self.eager;
        (self.keeps, self.eager) = match (update, self.keeps) {
            (Update::Kept, keeps) => (keeps + 1, self.eager),
            (_, 0) => (0, [left.saturating_sub(1), last]),
            (_, 1) if self.prices.is_some() => {
                // A solve that had to stop for it shows more than one that only lost some iterations.
                let growth = if self.latest.is_some() { 4 } else { 1 };
                (0, [(growth * (2 * last).max(1)).min(MOST_EAGER); 2])
            }
            _ => (0, [0; 2]),
        };
        if update != Update::Kept {
            self.values = Record::default();
        }
        if update == Update::Rebuilt {
            self.structure = Record::default();
        }
        if self.prices.is_some() {
            // An update made during a solve replaces the earlier one for this matrix in the counts.
            self.latest.replace(update).iter().for_each(|&old| self.counts[old as usize] -= 1);
            self.counts[update as usize] += 1;
        }
    }

    /// Discards the records, after a switch to another preconditioner.
    pub fn forget(&mut self) {
        (self.values, self.structure) = Default::default();
    }

    /// Makes a refresh due after a failed one, which may have left no usable preconditioner.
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
                // No pace was measured while it was fresh, so force an update to get one.
                record.lost = f64::INFINITY;
            }
            record.has_sufficed |= record.pace.is_none() && !run_out;
            // A better pace may be luck, so move only halfway to it.
            let known = record.pace.map_or(pace, |known| known.min((known + pace) / 2.0));
            *record.pace.insert(known)
        });
        self.values.lost += ((pace - fresh) * digits - NOISE).max(0.0);
        self.structure.lost += ((fresh.min(pace) - built) * digits - NOISE).max(0.0);
    }

    /// The update that could still rescue a failing solve, its price, and its expected pace.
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

    /// The update to try if the solve fails, before falling back to another method.
    pub fn next(&self) -> Option<Update> {
        self.remedy().map(|(update, ..)| update)
    }

    /// Whether a solve has gained so few of the `wanted` digits that it should stop for the [next](Self::next)
    /// update.
    pub fn is_overdue(&self, iterations: usize, [digits, wanted]: [f64; 2]) -> bool {
        let (done, digits) = (iterations as f64, digits.max(0.0));
        self.remedy().is_some_and(|(_, price, pace)| {
            let Some(pace) = pace else { return done > (OVERDUE + 1.0) * price };
            let is_telling = done >= TELLING_DIGITS * pace + TELLING_SHARE * price;
            let is_hopeless = done * (wanted - digits) > OVERDUE * (pace * wanted + price) * digits;
            done > OVERDUE * pace * (digits + 1.0) + price || (is_telling && is_hopeless)
        })
    }

    /// Whether the preconditioner is of older values than the matrix.
    pub fn has_stale_values(&self) -> bool {
        self.values.is_stale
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_factors_are_given_up_once_their_pace_shows() {
        let mut policy = Policy::default();
        policy.observe(1, 12.0, false);
        policy.age(Some(Prices { refresh: 16.0, rebuild: None }), true);
        let end = |pace: f64| {
            let digits = |done: usize| done as f64 / pace;
            (1..).find(|&done| digits(done) >= 8.0 || policy.is_overdue(done, [digits(done), 8.0]))
        };
        assert_eq!([end(1.5), end(10.0)], [Some(12), Some(5)]);
    }
}
