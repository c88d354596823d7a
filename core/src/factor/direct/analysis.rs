//! The symbolic phase, which serves any values on a pattern and tells what factoring them costs.

use super::super::Square;
use super::super::matching::Matching;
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

/// A fill-reducing order and its assembly tree. Cholesky and LDLT can share one.
pub struct Analysis {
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
        let weak = a.survey(0..a.len())?.weak;
        if options.kind == DirectKind::Cholesky {
            a.definite_sign("Cholesky", options.singular)?;
        }
        let size = Size { rows: a.len() as f64, entries: a.values.len() as f64, scalar: W::KIND };
        if options.kind != DirectKind::Lu || !weak || mirrored_share(a.pattern)? >= NEARLY_SYMMETRIC
        {
            return Self::of_pattern(a.pattern, size, options);
        }
        let Matching { rows, scales, .. } = match options.singular || options.tolerant {
            true => Matching::of(a)?,
            false => perfect_matching(a)?,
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

    fn of_pattern(pattern: &Pattern, size: Size, options: &DirectOptions) -> Result<Self> {
        let (graph, vertex_of) = Graph::of(pattern)?;
        let most_entries = options.limit() / (options.triangles() * size.scalar.bytes() as f64);
        let (elimination, is_dissected) = ordering::choose(&graph, most_entries, options.deadline)?;
        options.deadline.check()?;
        options.afford(options.cost(size, least(elimination.entries)), "at least")?;
        let tree = Tree::new(&graph, &vertex_of, &elimination)?;
        let counts = tree.counts();
        options.afford(options.cost(size, counts), "about")?;
        Ok(Self { tree, matched: None, size, counts, is_dissected })
    }

    /// The cost of the numeric phase.
    pub fn cost(&self, options: &DirectOptions) -> Cost {
        options.cost(self.size, self.counts)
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

/// A matching, or an error that names a row if the matrix is structurally singular.
pub(super) fn perfect_matching<W: WideScalar>(a: Square<'_, W>) -> Result<Matching> {
    let matching = Matching::of(a)?;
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
            let (graph, _) = Graph::of(&Pattern::new(len, offsets, columns)?)?;
            let (elimination, _) = ordering::choose(&graph, f64::INFINITY, self.deadline)?;
            let share = block.offsets()[len].max(len) as f64 / size.entries;
            let expected = cost(elimination.entries / share);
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
