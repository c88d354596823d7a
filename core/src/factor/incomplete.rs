//! IC(0), ILU(0) and ILUT: from a matrix to factors that are safe to apply.
//!
//! A triangular solve is sequential, so each thread factors a strip of rows and their columns, as
//! each rank does its block.

use std::ops::Range;
use std::sync::Mutex;

use super::arrangement::Arrangement;
use super::direct::rows_by_minimum_degree;
use super::matching::Matching;
use super::sparse::{Survey, probe};
use super::{Sparse, Split, Square, threshold, zero_fill};
use crate::cpu::field::with_field;
use crate::cpu::{Cpu, Triangles};
use crate::memory::{Buffer, cast, cast_mut};
use crate::parallel::lock;
use crate::{
    Block, C64, Deadline, LinOp, Pattern, Precision, Result, Scalar, ScalarKind, Sense, WideScalar,
    error, parallel,
};

/// A strip with fewer entries gains less from its thread than it loses in iterations.
const LEAST_STRIP: usize = 100_000;

/// The share of the entries that may fall between strips.
const MOST_DROPPED: f64 = 0.1;

/// A diagonal that varies by more than this, or lies further from 1, is scaled first.
const WIDEST_SPREAD: f64 = 1e8;

/// Factors that magnify a vector `v` by this much on the way back from `A v` are unstable.
const GREATEST_GROWTH: f64 = 1e10;

/// Above this growth, or with any shift, IC must also pass the `GREATEST_OVERSHOOT` test.
const SUSPECT_GROWTH: f64 = 30.0;

/// A shift that only just keeps IC's pivots positive leaves `M⁻¹ A` with huge eigenvalues. Those of
/// a useful factor stay below this.
const GREATEST_OVERSHOOT: f64 = 4.0;

/// The first nonzero diagonal shift. Each later one is twice the last.
const FIRST_SHIFT: f64 = 1e-3;
const SHIFTS: i32 = 24;

/// Which incomplete factorisation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IncompleteKind {
    /// IC(0).
    Cholesky,
    /// ILU(0).
    Lu,
    /// ILUT, in a minimum degree order.
    Threshold {
        /// Entries below this share of their row's largest are dropped.
        tolerance: f64,
        /// The factors have at most this many times the matrix's entries.
        fill: f64,
    },
}

/// How to make an [`Incomplete`].
#[derive(Clone, Copy, Debug)]
pub struct IncompleteOptions {
    /// Which factorisation.
    pub kind: IncompleteKind,
    /// Whether to move large entries onto the diagonal. By default, if it is weak.
    pub matching: Option<bool>,
    /// The precision of the triangles, which is no wider than the vectors'.
    pub stored: Precision,
    /// The type of the vectors, which is not a half type.
    pub vectors: ScalarKind,
    /// When to give up making the first factors.
    pub deadline: Deadline,
}

/// What was decided in making an [`Incomplete`].
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// The values stored.
    pub entries: usize,
    /// The strips that threads solve side by side.
    pub strips: usize,
    /// Whether large entries were moved onto the diagonal.
    pub matched: bool,
    /// The greatest shift of a strip's diagonal, as a share of it.
    pub shift: f64,
}

/// Incomplete factors, which solve for vectors on the host.
pub struct Incomplete {
    cpu: Cpu,
    options: IncompleteOptions,
    matched: bool,
    strips: Vec<DiagonalBlockFactors>,
    /// The byte offset of each strip in a vector, followed by the vector's length in bytes.
    cuts: Vec<usize>,
}

struct DiagonalBlockFactors {
    arrangement: Arrangement,
    triangles: Triangles,
    shift: f64,
    /// One vector, unless the arrangement is plain.
    work: Mutex<Buffer>,
}

impl Incomplete {
    /// Factors `a` on the threads of `cpu`.
    pub fn new<W: WideScalar>(
        cpu: &Cpu,
        a: Square<'_, W>,
        options: IncompleteOptions,
    ) -> Result<Self> {
        cpu.install(|| {
            let blocks = strips(a.pattern, cpu.threads());
            let survey = survey(a, blocks.clone())?;
            let matched =
                options.kind != IncompleteKind::Cholesky && options.matching.unwrap_or(survey.weak);
            let arrangements = match matched.then(|| Matching::of(a)).transpose()? {
                // A matching that moves rows needs a single strip. The identity still allows
                // threads.
                Some(matching) if blocks.len() == 1 || !matching.rows.is_sorted() => {
                    vec![Arrangement::matched(matching)]
                }
                Some(_) => blocks.into_iter().map(Arrangement::scaled).collect(),
                None => blocks.into_iter().map(Arrangement::plain).collect(),
            };
            let ordered =
                parallel::try_map(arrangements, |arrangement| options.order(a, arrangement))?;
            Self::numeric(cpu, a, survey, options, matched, ordered)
        })
    }

    /// The factors of new values on the same pattern, in the same strips and order.
    pub fn refreshed<W: WideScalar>(&self, a: Square<'_, W>) -> Result<Self> {
        let arrangements = self.strips.iter().map(|strip| strip.arrangement.clone()).collect();
        let blocks = self.strips.iter().map(|strip| strip.arrangement.block.clone()).collect();
        self.cpu.install(|| {
            Self::numeric(
                &self.cpu,
                a,
                survey(a, blocks)?,
                self.options,
                self.matched,
                arrangements,
            )
        })
    }

    fn numeric<W: WideScalar>(
        cpu: &Cpu,
        a: Square<'_, W>,
        survey: Survey,
        options: IncompleteOptions,
        matched: bool,
        arrangements: Vec<Arrangement>,
    ) -> Result<Self> {
        if options.kind == IncompleteKind::Cholesky && !survey.has_one_sign() {
            a.definite_sign("IC", false)?;
        }
        let scaled = options.needs_scaling(survey);
        let strips = parallel::try_map(arrangements, |given| {
            options.factor(cpu, a, if scaled { given.or_scaled() } else { given })
        })?;
        let starts = strips.iter().map(|strip| strip.arrangement.block.start);
        let cuts = starts.chain([a.len()]).map(|row| row * options.vectors.bytes()).collect();
        let options = IncompleteOptions { deadline: Deadline::default(), ..options };
        Ok(Self { cpu: cpu.clone(), options, matched, strips, cuts })
    }

    /// What was decided.
    pub fn summary(&self) -> Summary {
        Summary {
            entries: self.strips.iter().map(|strip| strip.triangles.entries()).sum(),
            strips: self.strips.len(),
            matched: self.matched,
            shift: self.strips.iter().map(|strip| strip.shift).fold(0.0, f64::max),
        }
    }
}

impl LinOp for Incomplete {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        y.expect_columns(x)?;
        let (kind, rows) = (self.options.vectors, x.rows());
        assert_eq!((x.kind(), y.kind(), y.rows()), (kind, kind, rows));
        let column = (rows * kind.bytes()).max(1);
        for (x, y) in x.bytes()?.chunks(column).zip(y.bytes_mut()?.chunks_mut(column)) {
            self.cpu.team.run_on_pieces(y, &self.cuts, &|strip, y| {
                self.strips[strip].solve(sense, kind, &x[self.cuts[strip]..][..y.len()], y);
            });
        }
        Ok(())
    }
}

impl DiagonalBlockFactors {
    fn solve(&self, sense: Sense, kind: ScalarKind, b: &[u8], x: &mut [u8]) {
        let solve = match sense {
            Sense::Plain => Triangles::solve,
            Sense::Adjoint => Triangles::solve_adjoint,
        };
        if self.arrangement.is_plain() {
            return solve(&self.triangles, b, x);
        }
        let mut work = lock(&self.work);
        with_field!(kind, |X| {
            let size = self.arrangement.enter::<X, X>(sense, cast(b), cast_mut(x));
            solve(&self.triangles, x, work.view_mut());
            self.arrangement.leave::<X, X>(sense, work.view(), size, cast_mut(x));
        });
    }
}

impl IncompleteOptions {
    fn order<W: WideScalar>(&self, a: Square<'_, W>, given: Arrangement) -> Result<Arrangement> {
        if !matches!(self.kind, IncompleteKind::Threshold { .. }) {
            return Ok(given);
        }
        let scaled = given.or_scaled();
        let Sparse { offsets, columns, .. } = scaled.extract(a)?.joined()?;
        let order = rows_by_minimum_degree(&Pattern::new(offsets.len() - 1, offsets, columns)?)?;
        Ok(scaled.reordered(&order))
    }

    /// Unit triangles hold ratios of entries, which suit a narrow type unless rows differ in size.
    fn needs_scaling(&self, Survey { least, greatest, .. }: Survey) -> bool {
        let spread = if self.stored == Precision::F16 { 1e2 } else { WIDEST_SPREAD };
        let range = if self.vectors.precision == Precision::F64 { 1e100 } else { 1e15 };
        greatest > spread * least || greatest > range || least < range.recip()
    }

    /// Shifts the diagonal further and further, until the factors exist, fit and are stable.
    fn factor<W: WideScalar>(
        &self,
        cpu: &Cpu,
        a: Square<'_, W>,
        mut arrangement: Arrangement,
    ) -> Result<DiagonalBlockFactors> {
        let block = arrangement.block.clone();
        arrangement.equilibrate(a, self.kind == IncompleteKind::Cholesky)?;
        let entries = a.pattern.offsets()[block.end] - a.pattern.offsets()[block.start];
        let mut work = Buffer::zeros(block.len(), self.vectors.bytes())?;
        for shift in [0.0].into_iter().chain((0..SHIFTS).map(|k| FIRST_SHIFT * 2f64.powi(k))) {
            self.deadline.check()?;
            let b = arrangement.extract(a)?;
            let image = self.image_of_probe(&b)?;
            let factors = match self.kind {
                IncompleteKind::Cholesky => zero_fill::cholesky(b, shift)?,
                IncompleteKind::Lu => zero_fill::lu(b, shift)?,
                IncompleteKind::Threshold { tolerance, fill } => Some(threshold::lu(
                    &b,
                    shift,
                    tolerance,
                    (fill * entries as f64) as usize,
                    self.deadline,
                )?),
            };
            let Some(factors) = factors else { continue };
            let triangles = Triangles::new(cpu, &factors, self.stored, self.vectors)?;
            triangles.solve(image.view(), work.view_mut());
            let is_stable = with_field!(self.vectors, |X| {
                let (image, back) = (image.view::<X>(), work.view::<X>());
                let is_below = |bound: f64| back.iter().all(|x| x.modulus() < bound);
                let is_plain = self.kind != IncompleteKind::Cholesky
                    || (shift == 0.0 && is_below(SUSPECT_GROWTH));
                is_below(GREATEST_GROWTH)
                    && (is_plain
                        || overshoot(&arrangement.extract(a)?, image, back) < GREATEST_OVERSHOOT)
            });
            if is_stable {
                let work =
                    Mutex::new(if arrangement.is_plain() { Buffer::default() } else { work });
                return Ok(DiagonalBlockFactors { arrangement, triangles, shift, work });
            }
        }
        let place = a.place(block.start);
        Err(error!(Numerical, "no shift gives stable factors of the block that starts at {place}"))
    }

    fn image_of_probe<W: WideScalar>(&self, a: &Split<W>) -> Result<Buffer> {
        let mut image = Buffer::zeros(a.len(), self.vectors.bytes())?;
        let product = |i| a.row(i).map(|(j, value)| value * probe(j)).sum::<W>().to_c64();
        with_field!(self.vectors, |X| {
            image.view_mut().iter_mut().enumerate().for_each(|(i, y)| *y = X::from_c64(product(i)));
        });
        Ok(image)
    }
}

/// A lower bound on the largest eigenvalue of `M⁻¹ A`: `zᴴ A z / zᴴ M z`, for `z = M⁻¹ b`.
fn overshoot<W: WideScalar, X: Scalar>(a: &Split<W>, b: &[X], z: &[X]) -> f64 {
    let product = |i: usize| a.row(i).map(|(j, value)| value.to_c64() * z[j].to_c64()).sum::<C64>();
    let dot = |with: &dyn Fn(usize) -> C64| {
        (0..a.len()).map(|i| z[i].to_c64().conj() * with(i)).sum::<C64>().re
    };
    let (energy, expected) = (dot(&product), dot(&|i| b[i].to_c64()));
    if energy == 0.0 { 0.0 } else { energy / expected }
}

/// As many strips of like size as there are threads, unless they would be small or ill separated.
fn strips(pattern: &Pattern, threads: usize) -> Vec<Range<usize>> {
    let (rows, entries) = (pattern.height(), pattern.columns().len());
    let mut count = threads.min(entries / LEAST_STRIP).max(1);
    loop {
        let cut = |k: usize| match k == count {
            true => rows,
            false => pattern.offsets().partition_point(|&start| start < entries * k / count),
        };
        let strips: Vec<_> = (0..count).map(|k| cut(k)..cut(k + 1)).collect();
        let outside = |strip: &Range<usize>| {
            let span = pattern.offsets()[strip.start]..pattern.offsets()[strip.end];
            pattern.columns()[span].iter().filter(|&&j| !strip.contains(&(j as usize))).count()
        };
        let dropped = || parallel::map(&strips, outside).iter().sum::<usize>() as f64;
        if count == 1 || dropped() <= MOST_DROPPED * entries as f64 {
            return strips;
        }
        count = count * 3 / 4;
    }
}

fn survey<W: WideScalar>(a: Square<'_, W>, blocks: Vec<Range<usize>>) -> Result<Survey> {
    Ok(parallel::try_map(blocks, |block| a.survey(block))?
        .into_iter()
        .fold(Survey::EMPTY, Survey::merge))
}
