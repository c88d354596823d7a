//! Complete factorisations by the multifrontal method, under a memory limit.
//!
//! The symbolic phase, in `analysis`, orders the `graph` and groups its columns into a `tree` of dense
//! fronts. The numeric phase, in `multifrontal`, eliminates each `front` by `ldlt` or `lu`, under the
//! rules that a `task` sets. `inertia` then counts the signs of the eigenvalues. A reducible matrix is
//! first cut into `blocks`.

mod analysis;
mod arena;
mod blocks;
mod coarsening;
mod collector;
mod determinant;
mod diagonal;
mod dissection;
mod elimination;
mod factors;
mod front;
mod graph;
mod inertia;
mod ldlt;
mod lu;
mod minimum_degree;
mod multifrontal;
mod options;
mod ordering;
mod panel;
mod parts;
mod pivoting;
mod reducible;
mod sample;
mod scaling;
mod separator;
mod task;
mod tree;
mod triangle;

pub use self::analysis::Analysis;
use self::analysis::{Plan, Symbolic};
pub use self::dissection::dissect;
pub use self::factors::Factor;
pub use self::options::{Cost, DirectKind, DirectOptions};
pub(super) use self::ordering::rows_by_minimum_degree;
use self::reducible::Reducible;
pub use self::sample::Sampled;
use self::task::{Factored, Task};
use super::Square;
use crate::{C64, Result, WideScalar, events};

/// How many eigenvalues of a Hermitian matrix have each sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Inertia {
    /// Above zero.
    pub positive: u64,
    /// Below zero.
    pub negative: u64,
    /// Zero to within the rounding of f64, and far from all others.
    pub zero: u64,
}

impl From<[u64; 3]> for Inertia {
    fn from([positive, negative, zero]: [u64; 3]) -> Self {
        Self { positive, negative, zero }
    }
}

/// What a [`Direct`] did and found.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Findings {
    /// The number of values stored.
    pub values: usize,
    /// Whether the factors are in f32.
    pub is_narrow: bool,
    /// Whether the factors are in f32 or have relaxed pivots, and f64 would fit in the memory limit.
    pub could_be_wider: bool,
    /// Whether the order is that of nested dissection, and not of minimum degree.
    pub is_dissected: bool,
    /// What was added to the scaled diagonal to keep Cholesky's pivots positive.
    pub shift: f64,
    /// `None` unless it was asked for, the matrix is factored as Hermitian, and rounding leaves no
    /// doubt.
    pub inertia: Option<Inertia>,
    /// Whether they are the Cholesky factors of a positive matrix.
    pub is_positive: bool,
    /// The number of diagonal blocks, if the matrix was permuted to block triangular form. Else 0.
    pub blocks: usize,
    /// Whether the matrix is singular in this precision.
    pub is_singular: bool,
    /// The global number of a row that depends on others.
    pub dependent_row: Option<u64>,
}

/// The complete factors of a matrix with at least one row.
pub struct Direct<W> {
    form: Form<W>,
    rows: usize,
}

enum Form<W> {
    Whole(Factored),
    Reducible(Box<Reducible<W>>),
}

impl<W: WideScalar> Direct<W> {
    /// Factors `a`, which has the pattern that was analysed, on the threads of the current pool.
    pub fn new(a: Square<'_, W>, analysis: &Analysis, options: &DirectOptions) -> Result<Self> {
        let _step = events::step("factor");
        a.expect_finite()?;
        let whole = |symbolic: &Symbolic| Task::new(a, symbolic, options)?.run().map(Form::Whole);
        let form = match &analysis.plan {
            Plan::Whole(symbolic) => whole(symbolic)?,
            Plan::Blocks(blocks) => match Reducible::new(a, blocks, options)? {
                Some(reducible) => Form::Reducible(reducible.into()),
                // A singular block may make a consistent system look inconsistent.
                None => whole(&Symbolic::new(a, options)?)?,
            },
        };
        Ok(Self { form, rows: a.len() })
    }

    /// Applies the inverse of `factor` to vectors that follow each other, on the threads of the current
    /// pool. It allocates only for the first call with several.
    ///
    /// # Panics
    /// If a triangle is asked of anything but the Cholesky factors of a positive matrix.
    pub fn solve(&mut self, factor: Factor, b: &[W], x: &mut [W]) {
        assert!(
            matches!(factor, Factor::Whole | Factor::Adjoint) || self.findings().is_positive,
            "no triangle to solve with"
        );
        match &mut self.form {
            Form::Whole(whole) => whole.solve_with(factor, b, x),
            Form::Reducible(reducible) => {
                let columns = b.chunks(self.rows).zip(x.chunks_mut(self.rows));
                let solve = if factor == Factor::Whole {
                    Reducible::solve
                } else {
                    Reducible::solve_adjoint
                };
                columns.for_each(|(b, x)| solve(reducible, b, x));
            }
        }
    }

    /// What it did and found.
    pub fn findings(&self) -> Findings {
        match &self.form {
            Form::Whole(whole) => whole.findings,
            Form::Reducible(reducible) => reducible.findings,
        }
    }

    /// The determinant of the factors' product, as a number of modulus 1 and the logarithm of the
    /// modulus.
    pub fn log_determinant(&self) -> (C64, f64) {
        let mut determinant = determinant::Determinant::new(self.rows);
        match &self.form {
            Form::Whole(whole) => determinant.include(whole, |i, j| [i, j]),
            Form::Reducible(reducible) => reducible.multiply(&mut determinant),
        }
        determinant.finish()
    }
}
