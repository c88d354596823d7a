//! What the factorisations of a panel share: the rules for pivots, and the recursion that leaves most
//! work to matrix products.

use std::ops::Range;

use super::panel::{Pivot, Symmetry};

/// The recursion stops at this many columns, which are eliminated one by one.
pub(super) const NARROW: usize = 8;

/// A panel of at most so many columns and rows is eliminated one by one too. It is mostly sparse, and products
/// would take longer to start.
const SMALL: [usize; 2] = [40, 64];

/// So many more rows cost a front little.
const TOLERATED_DELAYS: usize = 32;

/// The pivoting rules. Magnitudes refer to the scaled matrix.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub symmetry: Symmetry,
    /// Whether pivots are taken in their order, and must be positive.
    pub definite: bool,
    /// The least share of its column's largest entry that a pivot may be.
    pub threshold: f64,
    /// A column with no larger entry is taken for zero. Its pivot becomes 1, which makes the factors
    /// those of a generalised inverse.
    pub negligible: f64,
    /// The lowest that the threshold may sink in a front that delayed pivots have swollen.
    pub least_threshold: f64,
}

impl Rules {
    /// For a front of `height` rows, of which the analysis has `foreseen` some. The threshold falls as
    /// delays pile up, since the work grows with the cube of the height.
    pub fn for_front(self, height: usize, foreseen: usize) -> Self {
        let swelling = height as f64 / (foreseen + TOLERATED_DELAYS) as f64;
        let threshold = self.threshold * (1.25 / swelling).min(1.0).powi(30);
        Self { threshold: threshold.max(self.least_threshold), ..self }
    }
}

/// What became of a panel. Columns without a pivot have moved to its end, and are delayed.
pub(super) struct Eliminated<T> {
    pub pivots: Vec<Pivot<T>>,
    /// The indices of the null pivots.
    pub null: Vec<usize>,
}

pub(super) trait Pivoting {
    /// How many columns have their pivots.
    fn done(&self) -> usize;

    /// Tries once each column before `end` that has no pivot, and keeps those columns up to date.
    fn sweep(&mut self, end: usize);

    /// Brings `columns` up to date with the `pivots`.
    fn update(&mut self, pivots: Range<usize>, columns: Range<usize>);

    /// Eliminates every acceptable pivot among `width` columns of this `height`.
    fn eliminate_all(&mut self, width: usize, height: usize) {
        if width <= SMALL[0] && height <= SMALL[1] {
            self.sweep(width)
        } else {
            self.eliminate(0..width)
        }
        let mut before = 0;
        while std::mem::replace(&mut before, self.done()) < self.done() && before < width {
            self.sweep(width);
        }
    }

    /// `columns` and all before them are up to date.
    fn eliminate(&mut self, columns: Range<usize>) {
        if columns.len() <= NARROW {
            return self.sweep(columns.end);
        }
        let middle = columns.start + (columns.len() / 2).next_multiple_of(NARROW);
        let before = self.done();
        self.eliminate(columns.start..middle);
        if before < self.done() {
            self.update(before..self.done(), middle..columns.end);
        }
        self.eliminate(middle..columns.end);
    }
}
