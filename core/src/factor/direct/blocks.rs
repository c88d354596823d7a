//! The block triangular form of a pattern. Only its diagonal blocks need factors.
//!
//! The blocks are the strong components of the matrix's graph: Tarjan, SIAM J. Comput. 1(2), 1972, and
//! Duff and Reid, ACM Trans. Math. Softw. 4(2), 1978.

use std::ops::Range;

use super::analysis::Symbolic;
use super::graph::{Lists, NONE, inverse, mirrored_share};
use super::options::{DirectOptions, Size};
use super::scaling::Scales;
use super::tree::Counts;
use crate::{Pattern, Result, memory, parallel};

/// A block of at most so many rows is factored as a dense matrix.
pub(super) const LARGEST_DENSE: usize = 24;

/// With a smaller share of the entries outside the blocks, the form saves less than it costs.
const LEAST_COUPLING: f64 = 0.05;

/// Each block's rows have entries only in its own columns and in those of earlier blocks.
pub(super) struct Blocks {
    /// The columns of each block, ascending.
    pub columns: Lists,
    /// The row that is paired with each of those, and where each column is among them.
    pub rows: Vec<u32>,
    pub places: Vec<u32>,
    /// The number and the analysis of each block that is not dense.
    pub sparse: Vec<(usize, Symbolic)>,
}

impl Blocks {
    /// `None` if that form gains little. `rows` are paired with the columns, if not in their order.
    pub fn find(pattern: &Pattern, rows: Option<&[u32]>) -> Result<Option<Self>> {
        if rows.is_none() && mirrored_share(pattern) > 1.0 - LEAST_COUPLING {
            return Ok(None);
        }
        let row = |column: u32| rows.map_or(column, |rows| rows[column as usize]);
        let around = |column: u32| pattern.row(row(column) as usize);
        let (block_of, count) = strong_components(pattern.height(), around)?;
        let outside = |(column, &block): (u32, &u32)| {
            around(column).iter().filter(|&&other| block_of[other as usize] != block).count()
        };
        let least = LEAST_COUPLING * pattern.columns().len() as f64;
        if count == 1 || (0..).zip(&block_of).map(outside).sum::<usize>() as f64 <= least {
            return Ok(None);
        }
        let columns = Lists::grouped(count, block_of.iter().copied().zip(0..))?;
        let rows = memory::collect(columns.items.iter().copied().map(row))?;
        Ok(Some(Self { places: inverse(&columns.items), columns, rows, sparse: Vec::new() }))
    }

    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.columns.offsets.windows(2).map(|ends| ends[0]..ends[1])
    }

    pub fn span(&self, block: usize) -> Range<usize> {
        self.columns.offsets[block]..self.columns.offsets[block + 1]
    }

    /// The pattern of a diagonal block. `visit` gets the index in `pattern` of each of its entries.
    pub fn pattern_of(
        &self,
        block: usize,
        pattern: &Pattern,
        mut visit: impl FnMut(usize),
    ) -> Result<Pattern> {
        let (span, mut offsets, mut columns) = (self.span(block), vec![0], Vec::new());
        for row in self.rows[span.clone()].iter().map(|&row| row as usize) {
            for (at, &column) in pattern.span(row).zip(pattern.row(row)) {
                if let Some(own) = self.places[column as usize].checked_sub(span.start as u32) {
                    columns.push(own);
                    visit(at);
                }
            }
            offsets.push(columns.len());
        }
        Pattern::new(span.len(), offsets, columns)
    }

    /// Analyses the sparse blocks, and counts for all. `scales` are those of the matching, if there was one.
    pub fn analyse(
        &mut self,
        pattern: &Pattern,
        scales: Option<&[Vec<f64>; 2]>,
        size: Size,
        options: &DirectOptions,
    ) -> Result<Counts> {
        let sparse = self.spans().enumerate().filter(|(_, span)| span.len() > LARGEST_DENSE);
        self.sparse = parallel::try_map(sparse, |(block, span)| {
            let own = self.pattern_of(block, pattern, drop)?;
            let size =
                Size { rows: span.len() as f64, entries: own.columns().len() as f64, ..size };
            let pick = |all: &[f64], lines: &[u32]| {
                lines[span.clone()].iter().map(|&it| all[it as usize]).collect()
            };
            let scales = scales.map(|[rows, columns]| Scales {
                rows: pick(rows, &self.rows),
                columns: pick(columns, &self.columns.items),
            });
            Ok((block, Symbolic::of_pattern(&own, size, options)?.scaled_by(scales)))
        })?;
        let dense = self.spans().map(|span| span.len()).filter(|&len| len <= LARGEST_DENSE);
        let values = (size.entries + dense.map(|len| len * len).sum::<usize>() as f64) / 2.0;
        let own = Counts { flops: values, values, peak_values: values };
        Ok(self.sparse.iter().fold(own, |sum, (_, Symbolic { counts, .. })| Counts {
            flops: sum.flops + counts.flops,
            values: sum.values + counts.values,
            peak_values: sum.peak_values + counts.peak_values,
        }))
    }
}

/// The component of each vertex, and their number. Edges lead to the same one or to an earlier one.
fn strong_components<'a>(n: usize, around: impl Fn(u32) -> &'a [u32]) -> Result<(Vec<u32>, usize)> {
    // The earliest place on the stack that a vertex reaches, plus 1. It is 0 before the search comes
    // there, and `NONE` once the vertex has its component.
    let (mut lows, mut components) = (memory::zeros::<u32>(n)?, memory::zeros(n)?);
    let (mut stack, mut path, mut count) = (Vec::new(), Vec::new(), 0);
    for root in 0..n as u32 {
        let mut entered = Some(root).filter(|&root| lows[root as usize] == 0);
        loop {
            if let Some(vertex) = entered.take() {
                stack.push(vertex);
                lows[vertex as usize] = stack.len() as u32;
                path.push((vertex as usize, stack.len(), around(vertex)));
            }
            let Some((vertex, height, left)) = path.last_mut() else { break };
            while let Some(&other) = left.first() {
                if lows[other as usize] == 0 {
                    entered = Some(other);
                    break;
                }
                (lows[*vertex], *left) = (lows[*vertex].min(lows[other as usize]), &left[1..]);
            }
            if entered.is_none() {
                if lows[*vertex] as usize == *height {
                    for member in stack.drain(*height - 1..) {
                        (lows[member as usize], components[member as usize]) = (NONE, count);
                    }
                    count += 1;
                }
                path.pop();
            }
        }
    }
    Ok((components, count as usize))
}
