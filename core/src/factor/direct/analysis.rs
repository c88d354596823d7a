//! The symbolic phase, which serves any values on a pattern and tells what factoring them costs.

use super::super::Square;
use super::super::matching::Matching;
use super::blocks::Blocks;
use super::graph::{Graph, inverse, mirrored_share};
use super::options::{Cost, DirectKind, DirectOptions, Size};
use super::ordering;
use super::scaling::{Axis, Scales};
use super::tree::{Counts, Tree};
use crate::{Pattern, Precision, Result, WideScalar, error, memory};

/// At this structural symmetry or above, LU skips the matching: permuting rows would cause more
/// fill than pivoting does.
const NEARLY_SYMMETRIC: f64 = 0.9;

/// The number of rows in the smallest sample from which a large matrix's fill is estimated.
const FIRST_SAMPLE: usize = 1 << 13;

/// How a pattern is factored. Cholesky and LDLT can share one.
pub struct Analysis {
    pub(super) plan: Plan,
    size: Size,
    counts: Counts,
}

pub(super) enum Plan {
    Whole(Box<Symbolic>),
    Blocks(Blocks),
}

/// A fill-reducing order and its assembly tree.
pub(super) struct Symbolic {
    pub(super) tree: Tree,
    pub(super) matched: Option<Matched>,
    pub(super) size: Size,
    pub(super) counts: Counts,
    pub(super) is_dissected: bool,
}

/// Rows that were moved to bring large entries onto the diagonal.
pub(super) struct Matched {
    order: Vec<u32>,
    places: Vec<u32>,
    pub scales: Option<Scales>,
}

impl Analysis {
    /// Analyses a matrix with at least one row, on the threads of the current pool. It is an error
    /// if the factors would exceed the memory limit.
    pub fn new<W: WideScalar>(a: Square<'_, W>, options: &DirectOptions) -> Result<Self> {
        let (size, matching) = (Size::of(a), matching_for(a, options)?);
        let is_regular =
            !options.singular && matching.as_ref().is_none_or(|it| it.unmatched.is_none());
        if options.kind == DirectKind::Lu && is_regular {
            let rows = matching.as_ref().map(|matching| &matching.rows[..]);
            if let Some(mut blocks) = Blocks::find(a.pattern, rows)? {
                let scales = matching.as_ref().and_then(|matching| matching.scales.as_ref());
                let counts = blocks.analyse(a.pattern, scales, size, options)?;
                options.afford(options.cost(size, counts), "about")?;
                return Ok(Self { plan: Plan::Blocks(blocks), size, counts });
            }
        }
        let symbolic = Symbolic::after(matching, a, options)?;
        Ok(Self { size, counts: symbolic.counts, plan: Plan::Whole(symbolic.into()) })
    }

    /// The cost of the numeric phase.
    pub fn cost(&self, options: &DirectOptions) -> Cost {
        options.cost(self.size, self.counts)
    }
}

/// A matching, if the diagonal needs one.
fn matching_for<W: WideScalar>(
    a: Square<'_, W>,
    options: &DirectOptions,
) -> Result<Option<Matching>> {
    if options.kind == DirectKind::Cholesky {
        a.definite_sign("Cholesky", options.singular)
            .map_err(|it| a.expect_finite().err().unwrap_or(it))?;
    }
    if options.kind != DirectKind::Lu
        || mirrored_share(a.pattern) >= NEARLY_SYMMETRIC
        || !a.survey(0..a.len())?.weak
    {
        return Ok(None);
    }
    let matching = Matching::until(a, options.deadline)?;
    if options.singular || options.tolerant {
        Ok(Some(matching))
    } else {
        perfect(matching, a).map(Some)
    }
}

impl Symbolic {
    pub fn new<W: WideScalar>(a: Square<'_, W>, options: &DirectOptions) -> Result<Self> {
        Self::after(matching_for(a, options)?, a, options)
    }

    fn after<W: WideScalar>(
        matching: Option<Matching>,
        a: Square<'_, W>,
        options: &DirectOptions,
    ) -> Result<Self> {
        let size = Size::of(a);
        let Some(Matching { rows, scales, .. }) = matching else {
            return Self::of_pattern(a.pattern, size, options);
        };
        let (mut offsets, mut columns) = (vec![0], memory::with_capacity(a.values.len())?);
        for &row in &rows {
            columns.extend_from_slice(a.pattern.row(row as usize));
            offsets.push(columns.len());
        }
        let analysis = Self::of_pattern(&Pattern::new(a.len(), offsets, columns)?, size, options)?;
        let order: Vec<_> =
            analysis.tree.order.iter().map(|&column| rows[column as usize]).collect();
        let scales = scales.map(|[rows, columns]| Scales { rows, columns });
        Ok(Self { matched: Some(Matched { places: inverse(&order), order, scales }), ..analysis })
    }

    pub fn of_pattern(pattern: &Pattern, size: Size, options: &DirectOptions) -> Result<Self> {
        let (graph, vertex_of) = Graph::of(pattern)?;
        let most_entries = options.limit() / (options.triangles() * size.scalar.bytes() as f64);
        let (elimination, is_dissected) =
            ordering::choose(&graph, [options.triangles(), most_entries], options.deadline)?;
        options.deadline.check()?;
        options.afford(options.cost(size, least(elimination.fill.entries)), "at least")?;
        let tree = Tree::new(&graph, &vertex_of, &elimination)?;
        let counts = tree.counts();
        options.afford(options.cost(size, counts), "about")?;
        Ok(Self { tree, matched: None, size, counts, is_dissected })
    }

    /// For a matrix whose rows have been matched already, with these `scales`.
    pub fn scaled_by(self, scales: Option<Scales>) -> Self {
        let Tree { order, places, .. } = &self.tree;
        let matched = scales.map(|it| Matched {
            order: order.clone(),
            places: places.clone(),
            scales: Some(it),
        });
        Self { matched, ..self }
    }

    /// The rows and the columns.
    pub(super) fn axes<'a>(&'a self, scales: &'a Scales) -> [Axis<'a>; 2] {
        let columns =
            Axis { order: &self.tree.order, places: &self.tree.places, scales: &scales.columns };
        let (order, places) = match &self.matched {
            Some(Matched { order, places, .. }) => (&order[..], &places[..]),
            None => (columns.order, columns.places),
        };
        [Axis { order, places, scales: &scales.rows }, columns]
    }
}

/// The `matching`, or an error that names a row if it shows `a` to be structurally singular.
pub(super) fn perfect<W: WideScalar>(matching: Matching, a: Square<'_, W>) -> Result<Matching> {
    match matching.unmatched.map(|row| a.place(row)) {
        Some(place) => {
            Err(error!(Numerical, "the matrix is singular: no pivot is left for {place}"))
        }
        None => Ok(matching),
    }
}

fn least(values: f64) -> Counts {
    Counts { flops: 0.0, values, peak_values: values }
}

impl DirectOptions {
    /// Rejects a matrix of this global size whose factors clearly exceed the memory limit, judging
    /// by one diagonal `block`.
    ///
    /// Fill grows faster than the matrix, so the fill of a leading submatrix, scaled up, is roughly
    /// a lower bound. Small samples are tried first, since ordering a huge matrix is slow.
    pub fn screen<W: WideScalar>(&self, block: &Pattern, [rows, entries]: [u64; 2]) -> Result<()> {
        let size = Size { rows: rows as f64, entries: entries.max(rows) as f64, scalar: W::KIND };
        let cost =
            |values| self.cost_in(self.precision.unwrap_or(Precision::F32), size, least(values));
        self.afford(cost(size.entries / 2.0), "at least")?;
        let mut len = FIRST_SAMPLE;
        while len <= block.height() && block.offsets()[len] as f64 <= size.entries / 8.0 {
            let (mut offsets, mut columns) = (vec![0], Vec::new());
            for row in 0..len {
                columns
                    .extend(block.row(row).iter().take_while(|&&column| (column as usize) < len));
                offsets.push(columns.len());
            }
            let sample = Pattern::new(len, offsets, columns)?;
            if self.kind == DirectKind::Lu && Blocks::find(&sample, None)?.is_some() {
                break;
            }
            let (graph, _) = Graph::of(&sample)?;
            let (elimination, _) =
                ordering::choose(&graph, [self.triangles(), f64::INFINITY], self.deadline)?;
            let share = block.offsets()[len].max(len) as f64 / size.entries;
            let expected = cost(elimination.fill.entries / share);
            self.afford(expected, "more than")?;
            // Even with the fill growth of a 3D mesh, a larger sample would stay within the limit.
            if expected.peak_bytes < share.cbrt() * self.limit() {
                break;
            }
            len *= 4;
        }
        Ok(())
    }
}
