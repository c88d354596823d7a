//! The tuned constants of `auto`, each with its unit and its evidence.
//!
//! "Reason" is an argument for a value that was not measured, and "no evidence" means that there is none.
//! Only the ratios of the times decide anything. Their sizes show only in the forecasts of a view.

// What the facts are.

/// A diagonal is weak below this share of the rest of its row. No evidence.
pub const WEAK: f64 = 0.1;

/// A diagonal is dominant from this multiple of the rest of its row. Reason: Jacobi then converges
/// quickly.
pub const DOMINANT: f64 = 1.05;

/// A row is like diffusion's, however it was scaled, if at most this share of its other entries has the
/// sign of the diagonal. No evidence.
pub const FEW_PUSHES: f64 = 0.1;

/// Diffusion has been scaled if over this share of its rows add up to less than zero. Reason: up to half then do.
pub const SCALED: f64 = 0.1;

/// Some unknowns of a node are smooth, and not all, if the rows cancel them this many times better than
/// another. No evidence.
pub const CONTRAST: f64 = 8.0;

/// The nodes in a row, up to which block ILU gets a level of fill. On triangles, which have 7, it is then
/// quicker. On tetrahedra, which have 15, it would double the factors.
pub const FEW_NEIGHBOURS: f64 = 9.0;

/// The share of the entries in the rows of multipliers, up to which they are eliminated. Supports and ties
/// hold 0.05%, and the incompressibility of Taylor-Hood elements 8%.
pub const FEW_CONSTRAINTS: f64 = 0.01;

/// The ball of rows whose spectrum is looked at.
pub mod piece {
    /// It has one in so many of the rows, within these bounds. Reason: the steps then take about two products.
    pub const SHARE: usize = 48;
    pub const LEAST_ROWS: usize = 200;
    pub const MOST_ROWS: usize = 1500;
    pub const MOST_ENTRIES: usize = 60_000;

    /// The fall of the least eigenvalue is seen from a ball that is this many times smaller.
    pub const INNER_SHARE: usize = 6;

    /// Steps of Lanczos's method, and the least eigenvalue that so many resolve.
    pub const STEPS: usize = 30;
    pub const RESOLVED: f64 = 0.01;

    /// The power of the rows with which the least eigenvalue of diffusion falls, in 3 dimensions.
    pub const IN_SPACE: f64 = 2.0 / 3.0;

    /// A ball is held on all sides, and a solid seldom is. That lowers its least eigenvalue at least so many times.
    /// Three solids took about 3 times the iterations that were forecast without it.
    pub const FREE_SIDES: f64 = 4.0;

    /// Iterations for each unit of the root of the condition number. Reason: CG's bound for 8 digits is 9.6.
    pub const ITERATIONS: f64 = 10.0;

    /// An eigenvalue is small below this, if the diagonal is 1.
    pub const LOW: f64 = 0.02;
}

// Which candidates there are.

/// Seconds. Factors that surely take no longer come first. Reason: looking further and setting up anything but
/// Jacobi would take as long.
pub const SLIGHT: f64 = 2.5e-3;

/// The same for the solver of a coarse space. Reason: it has no other stage to fall back
/// on, and one that fails it unseen slows the whole.
pub const SLIGHT_COARSE: f64 = 10e-3;

/// The relative residual and the iteration limit of the inner solver under `ir`. No evidence.
pub const INNER_RTOL: f64 = 1e-3;
pub const INNER_ITERATIONS: usize = 500;

// The iterations to expect of a stage, before any has run. Each is about the median of those that it
// takes on the systems of `peers/` that it is planned for. BiCGStab's count as two.

/// With multigrid, on plain diffusion.
pub const DIFFUSION: f64 = 19.0;

/// With any other coarse space that holds the smooth errors.
pub const SUITED: f64 = 25.0;

/// With one that holds most: components without their rotations, a vector that relaxation found, or the
/// complement of a split.
pub const ROUGHLY_SUITED: f64 = 60.0;

/// With a split that is only a guess. Reason: the split suits flows and mixed methods, and seldom the
/// saddle points of optimisation.
pub const GUESSED: f64 = 120.0;

/// With none, or one that misses them.
pub const UNSUITED: f64 = 200.0;

/// Under MINRES, with eigenvalues of both signs and no coarse space.
pub const INDEFINITE: f64 = 1000.0;

/// The share of small eigenvalues that a coarse space holds. Beyond it, the iterations grow with the square.
/// Diffusion and solids have up to 1.6%, plates 4%, and shells, rubber and edge elements 5 to 10%.
pub const COARSE_SHARE: f64 = 0.02;

/// With Jacobi, on a dominant diagonal.
pub const DOMINANT_ITERATIONS: f64 = 30.0;

/// With factors of no fill: so many, and this share of Jacobi's.
pub const FACTOR_ITERATIONS: [f64; 2] = [6.0, 0.27];

// When a stage ends.

/// Iterations in which a stage with a fallback must gain a digit. No evidence.
pub const PATIENCE: usize = 200;

/// Iterations before the first forecast. No evidence.
pub const FIRST_REVIEW: usize = 10;

/// The next forecast comes after the iterations so far, divided by this. No evidence.
pub const REVIEW_DIVISOR: usize = 5;

/// A forecast is capped at the iterations that were expected, or at this multiple of those done. Reason:
/// the residual of a field split or of BiCGStab may not fall for a dozen iterations. A stage that does
/// stall so costs a third of what replaces it.
pub const TRUST: f64 = 4.0;

/// The same for CG and MINRES, whose plateaus are shorter. No evidence.
pub const SYMMETRIC_TRUST: f64 = 10.0;

/// A running stage gives way once it is forecast at this multiple of another's time. No evidence.
pub const MARGIN: f64 = 1.3;

/// The multiple of its expected iterations at which a stage that has not begun ties with the direct solver.
/// Reason: it may take far longer or fail, and factors hardly do.
pub const RISK: f64 = 1.4;

/// A trial must be expected to be this many times as quick as the next stage. Reason: a contrast of
/// coefficients beyond the ball slows it unseen.
pub const WORTH_TRYING: f64 = 1.2;

/// The total cost of ILUT, in set-ups. It is assumed that its iterations cost twice its set-up.
pub const ILUT_SET_UPS: f64 = 3.0;

// The trial of definiteness.

/// The relative residual at which it ends. Reason: CG cannot get there and leave the smoothest
/// modes alone, which are the first to change their sign.
pub const TRIAL_RTOL: f64 = 0.03;

/// Its iteration limit. Reason: three steps missed negative eigenvalues that the coarse levels do
/// not resolve.
pub const TRIAL_STEPS: usize = 20;

/// The share by which a dominant diagonal may fall short of the rest of its row. Reason: the rounding
/// of its assembly.
pub const DOMINANCE_SLACK: f64 = 1e-12;

// The cost model, for one nominal core. No evidence, unless it is stated.

/// Seconds for each entry of a product.
pub const ENTRY: f64 = 0.8e-9;

/// Seconds for each row of a pass over a few vectors.
pub const ROW: f64 = 5e-9;

/// Passes in an iteration: of a method with a growing basis, and of one with a short recurrence
/// that is dearer than CG's, which counts as one.
pub const BASIS_PASSES: f64 = 5.0;
pub const RECURRENCE_PASSES: f64 = 2.0;

/// Seconds for each stored value, in applying a preconditioner with levels, scalar factors of no fill, and
/// any other.
pub const CYCLE_VALUE: f64 = 3e-9;
pub const SWEEP_VALUE: f64 = 2.5e-9;
pub const VALUE: f64 = 1.5e-9;

/// The values of a hierarchy, for each entry of the matrix.
pub const COMPLEXITY: f64 = 1.4;

/// Seconds for each entry of the matrix, in setting up ILU(0) or IC(0), multigrid, and ILUT.
pub const FACTOR_ENTRY: f64 = 15e-9;
pub const MULTIGRID_ENTRY: f64 = 100e-9;
pub const ILUT_ENTRY: f64 = 1e-6;

/// Seconds that multigrid takes besides: for each row, and to survey the matrix and make its smallest levels.
/// With those for the entries, they are within a factor of 2 of the times on `peers/families.py`.
pub const MULTIGRID_ROW: f64 = 600e-9;
pub const MULTIGRID_START: f64 = 5e-3;

/// What each further core adds to the speed of that set-up, much of which is the first touch of memory.
pub const MULTIGRID_CORE: f64 = 0.5;

/// The share of the set-up that plain diffusion takes, whose finest level is not smoothed. Seven large systems
/// take 0.33 to 1.8, and small Laplacians less.
pub const PLAIN_SET_UP: f64 = 0.5;

/// The share of multigrid's set-up that a refresh repeats.
pub const REFRESH_SHARE: f64 = 0.35;

/// Seconds in a direct solver's symbolic phase: for each entry, for each row, and for each entry that is left
/// once the unknowns of a node are merged. With the numeric phase's, they are within a factor of 2 of the
/// times of six systems of `peers/disciplines.py`.
pub const ANALYSIS_ENTRY: f64 = 15e-9;
pub const ANALYSIS_ROW: f64 = 500e-9;
pub const ANALYSIS_EDGE: f64 = 70e-9;

/// Seconds that nested dissection adds: for each flop that it may save, and at most for each merged entry.
pub const DISSECTION_FLOP: f64 = 15e-12;
pub const DISSECTION_EDGE: f64 = 250e-9;

/// Values of the factors for each entry, before anything is known. Meshes in 2 dimensions have 3 to 10.
pub const LEAST_FILL: f64 = 3.0;

/// The entries of a row, beyond which merging may remove any more. Reason: quadratic tetrahedra leave 9.
pub const LONG_ROW: f64 = 9.0;

/// Seconds in its numeric phase: for each entry, for each row, for each f64 flop of dense products on one core, and for
/// each byte of the factors.
pub const NUMERIC_ENTRY: f64 = 50e-9;
pub const NUMERIC_ROW: f64 = 300e-9;
pub const FLOP: f64 = 25e-12;
pub const FACTOR_BYTE: f64 = 1.5e-9;

/// The share of those for entries and bytes that factoring again repeats, and likewise of multigrid's set-up.
/// The rest is the first touch of memory.
pub const REPEATED: f64 = 0.5;

/// Seconds for each byte of the factors, to solve for one right-hand side on one core.
pub const SWEEP_BYTE: f64 = 0.3e-9;

/// The time of a right-hand side in a batch, as a share of one alone: with factors, and in iterating.
pub const BATCHED: [f64; 2] = [0.3, 0.7];

/// Flops in f32, in the time of one in f64.
pub const NARROW_FLOPS: f64 = 2.0;

/// Flops to factor again, in units of rows * (mean row length of the factors)^2. Reason: a mesh
/// matrix takes a few of those.
pub const REFACTOR_FLOPS: f64 = 2.0;

/// Bytes for each value of those factors.
pub const REFACTOR_BYTES: f64 = 4.0;

/// Cores, where forecasts must not depend on the number of ranks and threads.
pub const NOMINAL_CORES: usize = 4;

/// The bytes that the nominal core moves in a second. Reason: an entry has about 10.
pub const CORE_BANDWIDTH: f64 = 10.0 / ENTRY;

/// Seconds for a GPU to start a kernel of a graph, and the kernels of a cycle over levels and of any other iteration.
/// The time is not measured. The emulator counts 3 for Jacobi, and 19 for multigrid on only 3000 rows.
pub const LAUNCH: f64 = 2e-6;
pub const KERNELS: [f64; 2] = [30.0, 4.0];

/// Seconds to take a vector from a GPU to the host and back: for each row, at 10 GB/s, and for the two waits.
/// They are not measured.
pub const TRANSFER: [f64; 2] = [1.6e-9, 20e-6];
