//! What factors would cost, from how the fill grows in a small piece of the matrix.

use super::graph::{Graph, NONE};
use super::minimum_degree;
use super::options::{Cost, DirectOptions, Size};
use super::tree::Counts;
use crate::sparse::ball;
use crate::{Pattern, Result, WideScalar, events};

/// The piece has one in so many of the rows, within these bounds. Ordering it then takes a few products.
const SHARE: u64 = 24;
const ROWS: [usize; 2] = [256, 6000];

/// The growth is seen from a piece that is this many times smaller.
const STEP: usize = 6;

/// The powers of the rows with which entries and flops grow on a mesh in 3 dimensions.
const STEEPEST: [f64; 2] = [4.0 / 3.0, 2.0];

/// What a piece shows of the whole.
#[derive(Clone, Copy, Debug)]
pub struct Sampled {
    /// That of the numeric phase.
    pub cost: Cost,
    /// The share of the entries that the symbolic phase would work on, once nodes are merged.
    pub compression: f64,
}

impl DirectOptions {
    /// For a matrix of this global size, judging by one diagonal `block`. `None` if that is too small.
    pub fn sample<W: WideScalar>(
        &self,
        block: &Pattern,
        [rows, entries]: [u64; 2],
    ) -> Result<Option<Sampled>> {
        let _step = events::step("sample");
        let len = ((rows / SHARE) as usize).min(ROWS[1]).min(block.height());
        if len < ROWS[0] {
            return Ok(None);
        }
        let ball = ball(block, len);
        let fill_of = |rows: &[u32]| {
            let pattern = among(block, rows)?;
            let (graph, _) = Graph::of(&pattern)?;
            let (_, fill) = minimum_degree::order(&graph, graph.len())?;
            let compression = graph.neighbors.len() as f64 / pattern.columns().len().max(1) as f64;
            Result::Ok(([fill.entries, fill.flops], compression))
        };
        let ((small, _), (large, compression)) = (fill_of(&ball[..len / STEP])?, fill_of(&ball)?);
        let [values, flops] = [0, 1].map(|at| {
            let power = (large[at] / small[at]).log(STEP as f64).clamp(1.0, STEEPEST[at]);
            large[at] * (rows as f64 / len as f64).powf(power)
        });
        let size = Size { rows: rows as f64, entries: entries as f64, scalar: W::KIND };
        let values = values.max(size.entries / 2.0);
        let cost = self.cost(size, Counts { flops, values, peak_values: values });
        Ok(Some(Sampled { cost, compression }))
    }
}

/// The pattern among some `rows`, which keep their order.
fn among(pattern: &Pattern, rows: &[u32]) -> Result<Pattern> {
    let (mut rows, mut numbers) = (rows.to_vec(), vec![NONE; pattern.height()]);
    rows.sort_unstable();
    rows.iter().zip(0..).for_each(|(&row, number)| numbers[row as usize] = number);
    let (mut offsets, mut columns) = (vec![0], Vec::new());
    for &row in &rows {
        let all = pattern.row(row as usize).iter().map(|&column| numbers[column as usize]);
        columns.extend(all.filter(|&number| number != NONE));
        offsets.push(columns.len());
    }
    Pattern::new(rows.len(), offsets, columns)
}
