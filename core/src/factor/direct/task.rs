//! The attempts at one matrix: its scales, the precision that serves, and how strict pivots must be.

use super::super::matching::Matching;
use super::super::sparse::probe;
use super::super::{Sparse, Square};
use super::analysis::{Symbolic, perfect};
use super::diagonal::Census;
use super::factors::{self, Factor, Factors};
use super::multifrontal::Limits;
use super::panel::Symmetry;
use super::pivoting::Rules;
use super::scaling::{Scaled, Scales};
use super::{DirectKind, DirectOptions, Findings, Inertia};
use crate::memory::{cast, cast_mut};
use crate::{ErrorKind, Precision, Result, WideScalar, error};

/// Factors in f32 are kept if a step of refinement leaves at most this share of the error.
pub(super) const SLOWEST_REFINEMENT: f64 = 0.5;

/// The same for factors with relaxed pivots, and for those that were asked for in f64.
const SLOWEST_RELAXED: [f64; 2] = [0.1, 1e-8];

/// Only factors with a smaller pivot are tested for being singular.
const SUSPECT_PIVOT: f64 = 1e-6;

/// The factors of a matrix in one assembly tree.
pub(super) struct Factored {
    pub factors: Box<dyn Factors>,
    /// The factors are those of the matrix times this.
    pub sign: f64,
    /// Those of the pivots, which need not be those of the matrix.
    pub signs: Inertia,
    pub findings: Findings,
}

/// What all attempts at one matrix share.
pub(super) struct Task<'a, W> {
    pub a: Square<'a, W>,
    pub transposed: Option<Sparse<W>>,
    pub analysis: &'a Symbolic,
    pub options: &'a DirectOptions,
    pub scales: Scales,
    pub symmetry: Symmetry,
    pub sign: f64,
    /// What is added to the scaled diagonal, to count the eigenvalues on either side.
    pub offset: f64,
}

impl Factored {
    /// `x = A⁻¹ b`, for vectors that follow each other.
    pub fn solve<W: WideScalar>(&mut self, b: &[W], x: &mut [W]) {
        self.solve_with(Factor::Whole, b, x);
    }

    /// The same with any `factor`.
    pub fn solve_with<W: WideScalar>(&mut self, factor: Factor, b: &[W], x: &mut [W]) {
        self.factors.solve(factor, cast(b), cast_mut(x));
        if self.sign < 0.0 {
            x.iter_mut().for_each(|value| *value = -*value);
        }
    }

    /// The same for the matrix as it is scaled. `b` is overwritten.
    pub fn solve_scaled<W: WideScalar>(&mut self, scales: &Scales, b: &mut [W], x: &mut [W]) {
        b.iter_mut().zip(&scales.rows).for_each(|(value, &scale)| *value = *value / scale);
        self.solve(b, x);
        x.iter_mut().zip(&scales.columns).for_each(|(value, &scale)| *value = *value / scale);
    }
}

pub(super) fn norm<W: WideScalar>(values: impl Iterator<Item = W>) -> f64 {
    values.map(|value| value.to_c64().norm_sqr()).sum::<f64>().sqrt()
}

impl<'a, W: WideScalar> Task<'a, W> {
    pub fn new(
        a: Square<'a, W>,
        analysis: &'a Symbolic,
        options: &'a DirectOptions,
    ) -> Result<Self> {
        let (mut sign, mut symmetry, mut transposed) = (1.0, Symmetry::Hermitian, None);
        let matched = analysis.matched.as_ref().and_then(|matched| matched.scales.clone());
        let mut scales = matched.map_or_else(|| Scales::of_diagonal(a), Ok)?;
        if options.kind != DirectKind::Cholesky
            && scales.are_lopsided(a, options.kind)?
            && let Some([rows, columns]) = Matching::until(a, options.deadline)?.scales
        {
            let is_lu = options.kind == DirectKind::Lu;
            scales =
                if is_lu { Scales { rows, columns } } else { Scales::between([rows, columns]) };
        }
        match options.kind {
            DirectKind::Cholesky => sign = a.definite_sign("Cholesky", options.singular)?,
            DirectKind::Ldlt => scales = scales.balanced(a)?,
            DirectKind::Lu => {
                scales = scales.equilibrated(a, transposed.insert(a.transposed()?))?;
                symmetry = Symmetry::General;
            }
        }
        if let Some(row) =
            transposed.is_none().then(|| scales.first_asymmetry(a, symmetry)).flatten()
        {
            let (kind, place) = (options.kind, a.place(row));
            let needs =
                if kind == DirectKind::Ldlt { "symmetric or Hermitian" } else { "Hermitian" };
            symmetry = Symmetry::Symmetric;
            if kind == DirectKind::Cholesky || scales.first_asymmetry(a, symmetry).is_some() {
                return Err(error!(
                    Numerical,
                    "{kind} needs a {needs} matrix, but {place} does not mirror its column"
                ));
            }
        }
        Ok(Self { a, transposed, analysis, options, scales, symmetry, sign, offset: 0.0 })
    }

    pub fn fits_in_f64(&self) -> bool {
        let Symbolic { size, counts, .. } = *self.analysis;
        self.options.cost_in(Precision::F64, size, counts).peak_bytes <= self.options.limit()
    }

    /// Factors in the narrowest precision that serves, and finds the inertia if that is asked for.
    pub fn run(&self) -> Result<Factored> {
        let precision = self.options.cost(self.analysis.size, self.analysis.counts).precision;
        if self.options.precision.is_some() || precision == Precision::F64 || !self.fits_in_f64() {
            return self.with_inertia(self.finish(precision)?);
        }
        match self.factor(precision, 0.0) {
            Ok(mut narrow) if !narrow.findings.is_singular => {
                // Signs are only found by a refinement that is quick enough.
                narrow.findings.inertia = self.signs_of(&mut narrow)?;
                if narrow.findings.inertia.is_some() {
                    return Ok(narrow);
                }
                if !self.wants_inertia() && self.contraction(&mut narrow) <= SLOWEST_REFINEMENT {
                    return Ok(narrow);
                }
            }
            Err(error) if error.kind() != ErrorKind::Numerical => return Err(error),
            _ => {}
        }
        self.with_inertia(self.finish(Precision::F64)?)
    }

    /// Factors in the final `precision`, with no fallback to another.
    pub fn finish(&self, precision: Precision) -> Result<Factored> {
        let DirectOptions { kind, singular, tolerant, .. } = *self.options;
        let mut outcome = self.factor(precision, 0.0);
        if kind == DirectKind::Cholesky && (singular || precision != Precision::F64) {
            // Rounding alone may have made a pivot negative. These shifts are far above it, and below
            // most eigenvalues.
            for shift in [1.0, 30.0].map(|times| times * precision.epsilon().powf(2.0 / 3.0)) {
                if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Numerical) {
                    outcome = self.factor(precision, shift);
                }
            }
        }
        let direct = outcome?;
        let Findings { is_singular, dependent_row, .. } = direct.findings;
        if is_singular && !singular && precision == Precision::F64 {
            if kind == DirectKind::Cholesky {
                return Err(not_definite(dependent_row));
            }
            // LDLT goes on, since the zeros of its inertia may be what is wanted.
            if kind == DirectKind::Lu && !tolerant {
                perfect(Matching::of(self.a)?, self.a)?;
            }
        }
        Ok(direct)
    }

    /// Pivots are relaxed where delays pile up, unless the factors then turn out poor.
    pub fn factor(&self, precision: Precision, shift: f64) -> Result<Factored> {
        let strict = self.rules(precision);
        if self.offset == 0.0 && !strict.definite {
            let relaxed = Rules { least_threshold: precision.epsilon().sqrt(), ..strict };
            let allowed =
                SLOWEST_RELAXED[usize::from(self.options.precision == Some(Precision::F64))];
            let (mut factored, is_relaxed) = self.factor_by(relaxed, precision, shift)?;
            if !is_relaxed || self.contraction(&mut factored) <= allowed {
                return Ok(factored);
            }
        }
        Ok(self.factor_by(strict, precision, shift)?.0)
    }

    /// Also says whether a pivot was relaxed.
    fn factor_by(
        &self,
        rules: Rules,
        precision: Precision,
        shift: f64,
    ) -> Result<(Factored, bool)> {
        let Self { a, analysis, options, symmetry, sign, .. } = *self;
        let (axes, kind) = (analysis.axes(&self.scales), W::KIND.with(precision));
        let mut scaled =
            Scaled::new((a.pattern, a.values), self.transposed.as_ref(), axes, symmetry);
        (scaled.sign, scaled.shift, scaled.offset) = (sign, shift, self.offset);
        let cost = options.cost_in(precision, analysis.size, analysis.counts);
        // Check the peak up front: each front is too small to trigger the allocation check.
        crate::memory::expect_room(cost.peak_bytes as usize)?;
        let most_bytes = cost.bytes + (options.limit() - cost.peak_bytes).max(0.0);
        let limits = Limits {
            deadline: options.deadline,
            peak_values: (options.triangles() * analysis.counts.peak_values) as usize,
            most_values: most_bytes as usize / kind.bytes(),
        };
        let row_at = |place: u32| (a.global_row)(axes[0].order[place as usize] as usize);
        let overflow = || error!(Numerical, "the {} factors overflow in {precision}", options.kind);
        let (factors, census) = match factors::new(kind, &analysis.tree, &scaled, rules, &limits)? {
            Ok(factors) => factors,
            Err(place) if options.kind == DirectKind::Cholesky => {
                return Err(not_definite(Some(row_at(place))));
            }
            Err(_) => return Err(overflow()),
        };
        let Census { values, negative, null, first_null, least_pivot, is_finite, is_relaxed } =
            census;
        if !is_finite {
            return Err(overflow());
        }
        let positive = a.len() - negative - null;
        let signs =
            if sign < 0.0 { [negative, positive, null] } else { [positive, negative, null] };
        let findings = Findings {
            values,
            is_narrow: precision == Precision::F32,
            could_be_wider: (precision == Precision::F32 || is_relaxed) && self.fits_in_f64(),
            is_dissected: analysis.is_dissected,
            shift,
            inertia: None,
            is_positive: rules.definite && sign > 0.0,
            blocks: 0,
            is_singular: null > 0,
            dependent_row: first_null.map(row_at),
        };
        let signs = signs.map(|count| count as u64).into();
        let mut factored = Factored { factors, sign, signs, findings };
        if precision == Precision::F64 && null == 0 && least_pivot < SUSPECT_PIVOT {
            let is_regular = self.inverse_norm(&mut factored) < 0.01 / precision.epsilon();
            factored.findings.is_singular = !is_regular;
        }
        Ok((factored, is_relaxed))
    }

    /// The factor by which the second of two refinement steps reduces a test error.
    fn contraction(&self, factored: &mut Factored) -> f64 {
        let (a, scales) = (self.a, &self.scales.columns);
        let mut error: Vec<_> = (0..a.len()).map(|j| W::from_real(probe(j) * scales[j])).collect();
        let (mut image, mut correction, mut share) = (error.clone(), error.clone(), 0.0);
        let size = |x: &[W]| norm(x.iter().zip(scales).map(|(&value, &scale)| value / scale));
        for _ in 0..2 {
            let before = size(&error);
            a.multiply(&error, &mut image);
            factored.solve(&image, &mut correction);
            error.iter_mut().zip(&correction).for_each(|(error, &part)| *error -= part);
            share = size(&error) / before;
            // Stop early: even a slow mode, at 1/sqrt(n) of the test vector, would have left more
            // error.
            if share * (a.len() as f64).sqrt() < 0.1 {
                break;
            }
        }
        share
    }

    /// A lower bound on the norm of the scaled inverse, by two steps of inverse iteration.
    fn inverse_norm(&self, factored: &mut Factored) -> f64 {
        let mut x: Vec<_> = (0..self.a.len()).map(|i| W::from_real(probe(i))).collect();
        let (mut b, mut growth) = (x.clone(), 0.0f64);
        for _ in 0..2 {
            let size = norm(x.iter().copied());
            b.iter_mut().zip(&x).for_each(|(b, &x)| *b = x / size);
            factored.solve_scaled(&self.scales, &mut b, &mut x);
            growth = crate::pass::larger_modulus(growth, norm(x.iter().copied()));
        }
        growth
    }

    fn rules(&self, precision: Precision) -> Rules {
        let (definite, epsilon) = (self.options.kind == DirectKind::Cholesky, precision.epsilon());
        let negligible = match precision {
            _ if self.offset != 0.0 => 0.0,
            _ if self.options.singular && definite => epsilon.powf(0.6),
            // The rounding errors of all rows accumulate in the last pivot.
            Precision::F64 if !definite => 32.0 * epsilon * (self.a.len() as f64).sqrt(),
            _ => 4.0 * epsilon,
        };
        // Factors in f32 have fewer digits to lose to growth, and so have those that must show an offset.
        let threshold = match precision {
            _ if self.offset != 0.0 => 0.25,
            Precision::F64 => 0.01,
            _ => 0.05,
        };
        Rules {
            symmetry: self.symmetry,
            definite,
            threshold,
            negligible,
            least_threshold: threshold,
        }
    }
}

fn not_definite(row: Option<u64>) -> crate::Error {
    let place = row.map_or(String::new(), |row| format!(" at row {row} (counting from 0)"));
    error!(
        Numerical,
        "Cholesky needs a definite matrix, but this one is indefinite or singular{place}"
    )
}
