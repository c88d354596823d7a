//! What makes results reproducible. A context chooses one of two strategies when it is built.
//!
//! Each field is one kind of work whose fastest form depends on how rows are divided among ranks and
//! threads. The back end makes the matching choices for its kernels.

use std::fmt::Display;

use biloba_core::{Result, Summation, ensure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Strategy {
    /// How dots, norms and duplicate entries are summed.
    pub summation: Summation,
    pub order: Order,
    pub aggregation: Aggregation,
    pub estimates: Estimates,
    pub methods: Methods,
}

impl Strategy {
    pub(super) const FASTEST: Self = Self {
        summation: Summation::Rounded,
        order: Order::ByRank,
        aggregation: Aggregation::Greedy,
        estimates: Estimates::OfLayout,
        methods: Methods::Any,
    };

    pub(super) const REPRODUCIBLE: Self = Self {
        summation: Summation::Binned,
        order: Order::Global,
        aggregation: Aggregation::IndependentSet,
        estimates: Estimates::OfMatrix,
        methods: Methods::PartitionIndependent,
    };
}

/// The order in which a product sums a row's entries, and a direct solver numbers gathered rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    /// Grouped by owning rank.
    ByRank,
    /// By their global numbers.
    Global,
}

/// How multigrid chooses the roots of its aggregates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Aggregation {
    /// In one pass over each thread's rows.
    Greedy,
    /// In rounds, by a hash of the global row.
    IndependentSet,
}

/// The basis of memory limits and time forecasts. It matters because they decide which method runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Estimates {
    /// Each rank's share of the matrix, and the actual core counts.
    OfLayout,
    /// Only the global matrix, so that the choice is independent of the layout.
    OfMatrix,
}

impl Estimates {
    pub fn choose<T>(self, of_layout: T, of_matrix: T) -> T {
        if self == Self::OfLayout { of_layout } else { of_matrix }
    }
}

/// Which preconditioners and orderings may be used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Methods {
    Any,
    PartitionIndependent,
}

impl Methods {
    /// An error, with this advice, if the partition-dependent `method` is not allowed.
    pub fn admit_dependent(self, method: impl Display, advice: &str) -> Result<()> {
        ensure!(
            self == Self::Any,
            InvalidInput,
            "{method} depends on how the rows are divided, so it is not reproducible: {advice}"
        );
        Ok(())
    }
}
