//! What makes results reproducible. A context chooses one of two strategies when it is built.
//!
//! Each field is one kind of work whose fastest form depends on how rows are divided among ranks and
//! threads. The back end makes the matching choices for its kernels.

use std::fmt::Display;

use biloba_core::{Result, Summation, ensure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Strategy {
    /// Of dots and norms, and of entries that are added at one place.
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

/// In which a product takes a row's entries, and a direct solver the rows that it gathers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    /// One rank's after another's.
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

/// What limits on memory and forecasts of time go by, since they decide which method runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Estimates {
    /// Each rank's share, and the cores that there are.
    OfLayout,
    /// The whole matrix alone.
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
    /// An error, with this advice, unless `method` may depend on the partition.
    pub fn admit_dependent(self, method: impl Display, advice: &str) -> Result<()> {
        ensure!(
            self == Self::Any,
            InvalidInput,
            "{method} depends on how the rows are divided, so it is not reproducible: {advice}"
        );
        Ok(())
    }
}
