//! Multigrid's tuned constants, each with its unit and its evidence.
//!
//! "Not measured" means that no comparison with other values is on record. Together they give the
//! iterations and the times in `docs/performance.md`.

use biloba_core::sparse;

use super::aggregation::{Clusters, Grouping};
use super::cycle::Schedule;
use crate::Smoother;

/// The entries of a row from which a smoothed finest interpolation makes solves quicker: by a third on
/// tetrahedra, which have 15. With 7, it gains a seventh on triangles, and loses a tenth on a grid.
pub const LONG_ROW: u64 = 10;

/// The sample of rows, and what counts as a trait of one.
pub(super) mod survey {
    /// Rows. The two bound the sample, and so the survey's time and its noise. Not measured.
    pub const MOST_ROWS: u64 = 1024;
    pub const LEAST_ROWS: u64 = 128;

    /// Entries. Between those bounds, the sample holds about so many. Not measured.
    pub const ENTRIES: u64 = 10_000;

    /// Shares of a row's and its column's moduli. They bound the difference of the two in a row that is
    /// symmetric but for rounding, not convective, and not strongly so. Not measured.
    pub const ASYMMETRIC: f64 = 1e-10;
    pub const CONVECTIVE: f64 = 0.3;
    pub const STRONGLY_CONVECTIVE: f64 = 0.6;

    /// Shares of the diagonal. The sum of a row's pushes and that of its two strongest pulls exceed them if it is
    /// anisotropic off the mesh lines. The second is about 0.8 under a contrast of 100 or more, where `semi` begins to
    /// pay, and 0.7 to 0.75 under one of 10.
    pub const ROTATED_PUSHES: f64 = 0.05;
    pub const ROTATED_PULLS: f64 = 0.75;

    /// A share of the diagonal. A row's sum below minus this is no rounding error, nor a smooth
    /// coefficient's. Not measured.
    pub const SURPLUS: f64 = 0.02;

    /// A multiple of a row's pushes. It bounds what those that were removed at a boundary can take
    /// from its sum. Not measured.
    pub const REMOVED_PUSHES: f64 = 2.0;

    /// A ratio of counts. The rows, or the columns, are balanced if so many times fewer of them have
    /// negative sums than of both together. Not measured.
    pub const BALANCED_RATIO: f64 = 10.0;
}

/// Shares of the surveyed rows that decide for a method.
pub(super) mod choice {
    /// Convective rows, from which the coarsening is `petrov-galerkin`. Not measured.
    pub const CONVECTIVE: f64 = 0.3;

    /// Rows that are anisotropic off the mesh lines, from which it is `semi`. Strong anisotropy has 0.6 or more.
    /// Distorted meshes and elements of higher order have about 0.5, and `semi` doubles their time.
    pub const ROTATED_ANISOTROPY: f64 = 0.55;

    /// Rows with negative sums, and those that no boundary explains. Above either, the smooth error is
    /// searched for. Not measured.
    pub const UNBALANCED: f64 = 0.15;
    pub const PLAINLY_UNBALANCED: f64 = 0.01;
}

/// What goes with a named coarsening, unless the user says otherwise.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    pub smoother: Smoother,
    /// Steps before the correction, and as many after it.
    pub sweeps: usize,
    /// Levels, from the finest on, whose interpolation is not smoothed.
    pub plain_levels: usize,
    pub schedule: Schedule,
    pub grouping: Grouping,
    /// The share of a row's strongest pull below which another is not smoothed along.
    pub weak: f64,
}

/// Smoothing the finest level would double the set-up to save a quarter of the iterations. The other
/// values are not measured.
pub(super) const SMOOTHED: Recipe = Recipe {
    smoother: Smoother::Chebyshev,
    sweeps: 2,
    plain_levels: 1,
    schedule: Schedule {
        revisited: Some([2, 3]),
        overcorrects: true,
        shrinkage: cycle::REVISITED_SHRINKAGE,
    },
    grouping: Grouping { threshold: 0.08, clusters: None },
    weak: 0.1,
};

/// On the plain levels of [`SMOOTHED`], where a weak coupling within an aggregate does more harm. On a
/// regular grid, 8 nodes are a box of 2 x 2 x 2. The threshold and the quality are not measured.
pub(super) const UNSMOOTHED_GROUPING: Grouping =
    Grouping { threshold: 0.15, clusters: Some(Clusters { most_nodes: 8, least_quality: 0.65 }) };

/// On its other levels if there are modes, and so norms of blocks for pulls. Not measured.
pub(super) const GROUPING_WITH_MODES: Grouping = Grouping { threshold: 0.15, clusters: None };

/// Not measured.
pub(super) const SEMI: Recipe = Recipe {
    smoother: Smoother::Chebyshev,
    sweeps: 1,
    plain_levels: 0,
    schedule: Schedule::V_CYCLE,
    grouping: Grouping {
        threshold: 0.65,
        clusters: Some(Clusters { most_nodes: 3, least_quality: 1.2 }),
    },
    weak: 0.25,
};

/// Not measured.
pub(super) const PETROV_GALERKIN: Recipe = Recipe {
    smoother: Smoother::Jacobi,
    sweeps: 2,
    plain_levels: 0,
    schedule: Schedule {
        revisited: Some([1, 2]),
        overcorrects: false,
        shrinkage: cycle::REVISITED_SHRINKAGE,
    },
    grouping: Grouping { threshold: 0.25, clusters: None },
    weak: 0.3,
};

/// Not measured.
pub(super) const PLAIN: Recipe = Recipe {
    smoother: Smoother::Chebyshev,
    sweeps: 1,
    plain_levels: usize::MAX,
    schedule: Schedule::V_CYCLE,
    grouping: Grouping {
        threshold: 0.6,
        clusters: Some(Clusters { most_nodes: 8, least_quality: 0.7 }),
    },
    weak: 0.1,
};

/// For levels that the user gave. They converge so quickly that the aggregates below them would set the pace, unless
/// a small level is visited twice. A grid in the plane shrinks by just under 4.
pub(super) const GIVEN: Schedule =
    Schedule { revisited: Some([3, 4]), overcorrects: false, shrinkage: 3 };

/// When a coarser level is refused. These bound the hierarchy's memory, and none is measured.
pub(super) mod growth {
    /// A share of the finer level's rows. A level that keeps more is not worth having.
    pub const MOST_ROWS_KEPT: f64 = 0.8;

    /// A multiple of the finer level's entries. If smoothing would give more, the interpolation stays
    /// tentative.
    pub const MOST_ENTRIES: usize = 3;

    /// Entries that are allowed beyond that, since a small level may well be dense.
    pub const SPARE_ENTRIES: usize = 1 << 18;

    /// The same two for one rank, which may own the coarse rows of several. The multiple is of the
    /// fullest rank's entries.
    pub const MOST_ENTRIES_ON_A_RANK: usize = 4 * MOST_ENTRIES;
    pub const SPARE_ENTRIES_ON_A_RANK: usize = 1 << 22;
}

pub(super) mod strength {
    /// A share of the diagonal. A node whose couplings add up to less is left to relaxation. Not measured.
    pub const LOOSE: f64 = 0.2;

    /// Nodes or entries. The cache is asked for those so far ahead. Not measured.
    pub const PREFETCH_DISTANCE: usize = 24;
}

pub(super) mod aggregation {
    /// Shares of a node's strongest pull, one for each round. A node that is left over joins an
    /// aggregate that pulls harder. Not measured.
    pub const JOINING_PULLS: [f64; 4] = [0.5, 0.5, 0.0, 0.0];

    /// Steps from a cluster's root to its farthest node, as in a box of 2 x 2 x 2.
    pub const CLUSTER_RADIUS: u8 = 3;

    /// A share of the root's pulls. A node that is no neighbour of the root joins only if the cluster pulls it harder.
    /// One coupling of a grid does so in the plane, and not in space. So a box that a boundary has cut short stays
    /// so, and does not push all later ones out of line.
    pub const DISTANT_PULL: f64 = 0.22;

    /// A share of a candidate's quality, which each of so many first places in a cluster's front costs.
    /// So near ties go to the earlier place, which is nearer to the root. Not measured.
    pub const HANDICAP: f32 = 0.06;
    pub const HANDICAPPED_PLACES: usize = 16;

    /// A multiple of a node's other pulls. Above it, a pull from beyond its strip decides the node's
    /// cluster. Not measured.
    pub const DOMINANT_PULL: f64 = 1.5;

    /// Rows. Coarse levels leave ranks idle sooner than give each fewer. Not measured.
    pub const LEAST_ROWS_PER_RANK: u64 = 1000;

    /// Entries. But a rank fetches about so many fine ones at most, to make its coarse rows. Not measured.
    pub const MOST_FETCHED: u64 = 50_000;
}

/// The interpolation of constants.
pub(super) mod interpolation {
    /// The weight of the Jacobi step. The filtered matrix is divided by at least its rows' pulls, so its
    /// spectrum ends by 2. Not measured.
    pub const DAMPING: f64 = 0.75;

    /// A share of a row's largest entry, below which another is dropped. Not measured.
    pub const SMALL: f64 = 0.1;

    /// Entries of a row. The Galerkin product has a quick path for so few.
    pub const MOST_ENTRIES: usize = super::sparse::SHORT_ROW;
}

/// The interpolation of modes.
pub(super) mod modes {
    /// Vectors. A larger null space is not taken for modes. A body in space has 6 rigid ones.
    pub const MOST_FROM_NULL_SPACE: usize = 6;

    /// The weight of the block Jacobi step. It suits a block-scaled spectrum that ends near 2.3, as that
    /// of elasticity does.
    pub const DAMPING: f64 = 0.7;

    /// A share of a node's largest block, below which another is dropped. Not measured.
    pub const SMALL: f64 = 0.1;

    /// Aggregates that a node interpolates from. The finest level has fewer, since its product is most
    /// of the set-up. Not measured.
    pub const MOST_BLOCKS_ON_FINEST: usize = 3;
    pub const MOST_BLOCKS: usize = 6;

    /// A share of a mode's square on an aggregate. If less is new, the mode is dropped there. It bounds
    /// the condition of their Gram matrix. Not measured.
    pub const DEPENDENT: f64 = 1e-10;

    /// A share of a block's entry on the diagonal. A smaller pivot is taken for a null vector's. Not measured.
    pub const LEAST_PIVOT: f64 = 1e-10;
}

/// The search for the smooth error.
pub(super) mod smooth_vector {
    use super::{Clusters, Grouping};

    /// Jacobi steps on each level, on the way down and again on the way up. Not measured.
    pub const STEPS: usize = 24;

    /// Their weight. It damps eigenvalues up to 3.3, which higher-order elements stay below.
    pub const DAMPING: f64 = 0.6;

    /// A share of the start. Where relaxation alone solves a row, it drives the vector to zero, and this
    /// much is kept. Not measured.
    pub const LEAST_SHARE: f64 = 1e-6;

    /// Rows. Relaxation reaches across a level of so few, which is then the last. Not measured.
    pub const FEW_ROWS: u64 = 30;

    /// The aggregates of its own hierarchy. Not measured.
    pub const GROUPING: Grouping = Grouping {
        threshold: 0.4,
        clusters: Some(Clusters { most_nodes: 4, least_quality: 0.65 }),
    };
}

pub(super) mod galerkin {
    /// A share of a sum's largest term. It bounds what rounding leaves of a sum that should cancel. Not
    /// measured.
    pub const NOISE: f64 = 1e-11;
}

pub(super) mod relaxation {
    /// A multiple of the Lanczos estimate, which approaches the largest eigenvalue from below. A smoother
    /// must not amplify any up to there. When the margin depended on the sweeps, elasticity took five
    /// times the iterations with four of them.
    pub const MARGIN: f64 = 1.24;

    /// A share of the spectral radius. Chebyshev's interval starts at this over its degree. Not measured.
    pub const SMOOTHED_FROM: f64 = 0.25;

    /// Eigenvalues of `D^-1 A`. Gershgorin's bound is 2 for the stencils of diagonally dominant
    /// problems. Up to this, the finest level takes it and makes no estimate.
    pub const TIGHT_BOUND: f64 = 2.001;

    /// Eigenvalues of `D^-1 A`. This floor of the radius bounds the weights. Not measured.
    pub const LEAST_RADIUS: f64 = 0.1;

    /// The weight of an l1-Jacobi step, under which the spectrum ends by 1. Any below 2 converges for a
    /// definite matrix. Not measured.
    pub const L1_JACOBI_WEIGHT: f64 = 4.0 / 3.0;

    /// The weight of a Jacobi step, and the least share of a row's sum of moduli that it divides by, so
    /// that the spectrum ends by 2. Not measured.
    pub const JACOBI_WEIGHT: f64 = 0.8;
    pub const JACOBI_SHARE_OF_ROW_SUM: f64 = 0.5;

    /// Sweeps each way, with any coarsening. Not measured.
    pub const GAUSS_SEIDEL_SWEEPS: usize = 1;
}

/// The Lanczos estimate of a level's largest eigenvalue.
pub(super) mod spectrum {
    /// A share of that eigenvalue, which the estimate may lack. The margin of relaxation is for this.
    pub const SHORTFALL: f64 = 0.2;

    /// A natural logarithm. The steps allow for a random start that holds so much less of the
    /// eigenvector than is usual. Not measured.
    pub const RESERVE: f64 = 2.5;

    /// A share of the last diagonal entry. At a smaller coupling, the Krylov space counts as exhausted.
    /// Not measured.
    pub const EXHAUSTED: f64 = 1e-3;
}

pub(super) mod cycle {
    /// Factors. A plain interpolation's jumps make its corrections too small by about the first (Braess,
    /// Computing 55, 1995), and a smoothed one's by the second. Not measured.
    pub const PLAIN_OVERCORRECTION: f64 = 1.4;
    pub const OVERCORRECTION: f64 = 1.1;

    /// A level's number. Factors multiply from level to level, and a second visit is definite only while
    /// they stay below 2: `1.4 * 1.1 * 1.1` is 1.7.
    pub const DEEPEST_OVERCORRECTED: usize = 3;

    /// A ratio of entries. A level is visited twice only if the one above has so many times its own,
    /// which bounds both visits by half of that one's work.
    pub const REVISITED_SHRINKAGE: u64 = 4;
}

pub(super) mod coarsest {
    /// Rows. It bounds the dense inverse, whose work grows with their cube. Not measured.
    pub const MOST_ROWS: u64 = 200;

    /// A share of the diagonal. A smaller pivot is taken for a null vector's. Not measured.
    pub const LEAST_PIVOT: f64 = 1e-11;

    /// A share of the diagonal. Below narrow levels, smaller pivots are raised to it. A correction along a
    /// nearly null vector would otherwise be so large that their rounding drowned all else. Not measured.
    pub const LEAST_NARROW_PIVOT: f64 = 1e-5;
}

/// When a level moves to fewer ranks, and to which.
pub(super) mod agglomeration {
    /// Entries that a product gets through in the time of a halo exchange: in its latency, and in each
    /// neighbour's message. A rank's share of a product should take as long. Not measured on a network.
    pub const LATENCY_IN_ENTRIES: u64 = 8000;
    pub const MESSAGE_IN_ENTRIES: u64 = 2500;

    /// A ratio of ranks. Moving costs two more exchanges in each cycle, so a level moves only to so many
    /// times fewer, or to one. Not measured.
    pub const LEAST_SHRINKAGE: usize = 4;

    /// Neighbours that a rank names to all. With their count, that is no more than a partition stores of a rank.
    pub const NAMED_NEIGHBORS: usize = 7;

    /// Ranks. Among so few, any may talk to all others, so their order is not worked out. Not measured.
    pub const FEW_RANKS: usize = 4;
}
