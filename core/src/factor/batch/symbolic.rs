//! The pivots of a typical matrix, and the pattern of the factors that they give.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::super::Square;
use super::super::direct::rows_by_minimum_degree;
use super::super::matching::Matching;
use crate::{Pattern, Result, WideScalar, memory};

/// Rows and columns are numbered by their pivots.
pub(super) struct Symbolic {
    /// The given row and column of each pivot.
    pub rows: Vec<u32>,
    pub columns: Vec<u32>,
    /// Where each given row starts among a system's values, and the column of each value.
    pub offsets: Vec<usize>,
    pub places: Vec<u32>,
    /// `L` and `U`, without their diagonals.
    pub triangles: [Pattern; 2],
    /// For each row of `U`, its first column if the row of that number has just the others. Else itself.
    pub twins: Vec<u32>,
}

impl Symbolic {
    pub fn new<W: WideScalar>(a: Square<'_, W>, offsets: &[usize], given: &[u32]) -> Result<Self> {
        let (n, matched) = (a.len(), Matching::of(a)?.rows);
        let (mut starts, mut entries) = (vec![0], memory::with_capacity(a.values.len())?);
        for &row in &matched {
            entries.extend_from_slice(a.pattern.row(row as usize));
            starts.push(entries.len());
        }
        let columns = rows_by_minimum_degree(&Pattern::new(n, starts, entries)?)?;
        let rows: Vec<_> = columns.iter().map(|&column| matched[column as usize]).collect();
        let mut place_of = vec![0; n];
        columns.iter().zip(0..).for_each(|(&column, place)| place_of[column as usize] = place);
        let places: Vec<_> = given.iter().map(|&column| place_of[column as usize]).collect();
        let row = |i: usize| &places[offsets[rows[i] as usize]..offsets[rows[i] as usize + 1]];
        let triangles = fill(n, row)?;
        let twin = |k: u32| match triangles[1].row(k as usize) {
            [first, rest @ ..] if rest == triangles[1].row(*first as usize) => *first,
            _ => k,
        };
        let twins = (0..n as u32).map(twin).collect();
        Ok(Self { twins, rows, columns, offsets: offsets.to_vec(), places, triangles })
    }

    /// Those of the factors of one system.
    pub fn values(&self) -> usize {
        self.rows.len() + self.triangles.iter().map(|it| it.columns().len()).sum::<usize>()
    }

    /// Where the row of pivot `i` is among a system's values.
    #[inline(always)]
    pub fn span(&self, i: usize) -> std::ops::Range<usize> {
        let row = self.rows[i] as usize;
        self.offsets[row]..self.offsets[row + 1]
    }
}

/// A row of the factors has its own columns, and those of each row of `U` that it is reduced by.
fn fill<'a>(n: usize, row: impl Fn(usize) -> &'a [u32]) -> Result<[Pattern; 2]> {
    let [(mut lower_ends, mut lower), (mut upper_ends, mut upper)] =
        [(); 2].map(|()| (vec![0], Vec::new()));
    let (mut seen_by, mut waiting, mut later) = (vec![u32::MAX; n], BinaryHeap::new(), Vec::new());
    for i in 0..n as u32 {
        seen_by[i as usize] = i;
        let mut reached = row(i as usize);
        memory::reserve(&mut lower, i as usize)?;
        loop {
            for &j in reached {
                match std::mem::replace(&mut seen_by[j as usize], i) == i {
                    true => {}
                    false if j < i => waiting.push(Reverse(j)),
                    false => later.push(j),
                }
            }
            let Some(Reverse(k)) = waiting.pop() else { break };
            lower.push(k);
            reached = &upper[upper_ends[k as usize]..upper_ends[k as usize + 1]];
        }
        later.sort_unstable();
        memory::reserve(&mut upper, later.len())?;
        upper.append(&mut later);
        lower_ends.push(lower.len());
        upper_ends.push(upper.len());
    }
    Ok([Pattern::new(n, lower_ends, lower)?, Pattern::new(n, upper_ends, upper)?])
}
