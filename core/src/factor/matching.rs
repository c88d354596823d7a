//! Pairs rows with columns so that the product of the paired entries is greatest.
//!
//! It is an assignment problem on the entries' logarithms, solved by shortest augmenting paths.
//! The dual variables scale the paired entries to 1, and all others to at most 1. All that holds within a
//! factor of 2: logarithms are whole octaves, since the many ties make the searches short.
//!
//! Duff and Koster, "On algorithms for permuting large entries to the diagonal of a sparse
//! matrix", SIAM J. Matrix Anal. Appl. 22(4), 2001.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Square;
use crate::{Deadline, Pattern, Result, WideScalar, memory};

const FREE: u32 = u32::MAX;

/// Scales beyond 2 to this power could overflow a vector.
const WIDEST_SCALE: i64 = 430;

/// The cost of a stored zero, and the length of a path that is not known.
const ENDLESS: i64 = 1 << 60;

pub(super) struct Matching {
    /// The row paired with each column.
    pub rows: Vec<u32>,
    /// The row and column scales. `None` if the matrix is structurally singular or they could
    /// overflow.
    pub scales: Option<[Vec<f64>; 2]>,
    /// A row that had to be paired with a zero, which proves the matrix singular.
    pub unmatched: Option<usize>,
}

impl Matching {
    pub fn of<W: WideScalar>(a: Square<'_, W>) -> Result<Self> {
        Self::until(a, Deadline::default())
    }

    pub fn until<W: WideScalar>(a: Square<'_, W>, deadline: Deadline) -> Result<Self> {
        let costs = memory::collect(a.values.iter().map(|value| cost(value.modulus())))?;
        let mut search = Search::new(a.pattern, costs);
        // The diagonal has the first claim among ties.
        let mut waiting: Vec<_> = (0..a.len()).collect();
        waiting.retain(|&i| !search.match_tight_entry(i, a.pattern.find(i, i).into_iter()));
        waiting.retain(|&i| !search.match_tight_entry(i, a.pattern.span(i)));
        let mut unmatched = Vec::new();
        for rows in waiting.chunks(64) {
            deadline.check()?;
            unmatched.extend(rows.iter().copied().filter(|&i| !search.augment(i)));
        }

        let Search { mut row_of, row_duals, column_duals, .. } = search;
        let free = row_of.iter_mut().filter(|row| **row == FREE);
        free.zip(&unmatched).for_each(|(row, &i)| *row = i as u32);
        let duals = [row_duals, column_duals];
        let usable = duals.iter().flatten().all(|dual| dual.abs() < WIDEST_SCALE);
        let scales = (usable && unmatched.is_empty()).then(|| {
            duals.map(|duals| {
                duals.into_iter().map(|dual| f64::from_bits(((1023 + dual) as u64) << 52)).collect()
            })
        });
        Ok(Self { rows: row_of, scales, unmatched: unmatched.first().copied() })
    }
}

/// Minus the nearest whole logarithm to the base 2.
fn cost(modulus: f64) -> i16 {
    let biased = ((modulus * std::f64::consts::SQRT_2).to_bits() >> 52) & 0x7ff;
    if modulus > 0.0 { 1023 - biased as i16 } else { i16::MAX }
}

/// Invariant: each cost is at least the sum of its row and column duals, with equality if matched.
struct Search<'a> {
    pattern: &'a Pattern,
    costs: Vec<i16>,
    row_duals: Vec<i64>,
    column_duals: Vec<i64>,
    row_of: Vec<u32>,
    column_of: Vec<u32>,
    /// For each column, the length of the shortest known path to it, and that path's last row.
    paths: Vec<(i64, u32)>,
    /// The columns that one search has reached, and those that it has found the distance of.
    reached: Vec<u32>,
    settled: Vec<u32>,
    /// The others, by their distance so far.
    queue: BinaryHeap<Reverse<(i64, u32)>>,
}

fn widened(cost: i16) -> i64 {
    if cost == i16::MAX { ENDLESS } else { cost.into() }
}

impl<'a> Search<'a> {
    fn new(pattern: &'a Pattern, costs: Vec<i16>) -> Self {
        let n = pattern.height();
        let least = |i| widened(costs[pattern.span(i)].iter().copied().fold(i16::MAX, i16::min));
        let finite = |dual: i64| if dual < ENDLESS / 2 { dual } else { 0 };
        let row_duals: Vec<_> = (0..n).map(least).map(finite).collect();
        let mut column_duals = vec![ENDLESS; n];
        for (i, row_dual) in row_duals.iter().enumerate() {
            for (&j, &cost) in pattern.row(i).iter().zip(&costs[pattern.span(i)]) {
                column_duals[j as usize] = column_duals[j as usize].min(widened(cost) - row_dual);
            }
        }
        let column_duals = column_duals.into_iter().map(finite).collect();
        let (row_of, column_of, paths) = (vec![FREE; n], vec![FREE; n], vec![(ENDLESS, FREE); n]);
        let (reached, settled, queue) = Default::default();
        Self {
            pattern,
            costs,
            row_duals,
            column_duals,
            row_of,
            column_of,
            paths,
            reached,
            settled,
            queue,
        }
    }

    #[inline(always)]
    fn slack(&self, i: usize, at: usize) -> i64 {
        let j = self.pattern.columns()[at] as usize;
        widened(self.costs[at]) - self.row_duals[i] - self.column_duals[j]
    }

    /// Matches row `i` to a free column of zero slack among its `entries`, if there is one.
    fn match_tight_entry(&mut self, i: usize, mut entries: impl Iterator<Item = usize>) -> bool {
        let columns = self.pattern.columns();
        let found =
            entries.find(|&at| self.row_of[columns[at] as usize] == FREE && self.slack(i, at) == 0);
        if let Some(at) = found {
            (self.row_of[columns[at] as usize], self.column_of[i]) = (i as u32, columns[at]);
        }
        found.is_some()
    }

    /// Matches the row `start` by Dijkstra's search for the nearest free column, if there is one.
    fn augment(&mut self, start: usize) -> bool {
        let (mut i, mut distance, mut visited) = (start, 0, 0);
        let (mut end, mut shortest) = (FREE, ENDLESS / 2);
        loop {
            for at in self.pattern.span(i) {
                let (j, length) = (self.pattern.columns()[at], distance + self.slack(i, at));
                if length < shortest && length < self.paths[j as usize].0 {
                    self.paths[j as usize] = (length, i as u32);
                    self.reached.push(j);
                    match self.row_of[j as usize] {
                        FREE => (end, shortest) = (j, length),
                        _ if length == distance => self.settled.push(j),
                        _ => self.queue.push(Reverse((length, j))),
                    }
                }
            }
            if visited == self.settled.len() {
                let mut queued = std::iter::from_fn(|| self.queue.pop()).map(|it| it.0);
                let nearest = queued.find(|&(length, j)| length == self.paths[j as usize].0);
                let Some((length, j)) = nearest.filter(|it| it.0 < shortest) else { break };
                self.settled.push(j);
                distance = length;
            } else if shortest == distance {
                break;
            }
            (i, visited) = (self.row_of[self.settled[visited] as usize] as usize, visited + 1);
        }
        self.queue.clear();
        let is_found = end != FREE;
        self.row_duals[start] += if is_found { shortest } else { 0 };
        for j in self.settled.drain(..).map(|j| j as usize).filter(|_| is_found) {
            let gain = shortest - self.paths[j].0;
            self.row_duals[self.row_of[j] as usize] += gain;
            self.column_duals[j] -= gain;
        }
        while end != FREE {
            let i = self.paths[end as usize].1;
            self.row_of[end as usize] = i;
            end = std::mem::replace(&mut self.column_of[i as usize], end);
        }
        // If no free column was reached through these columns, none ever will be.
        let unknown = if is_found { ENDLESS } else { 0 };
        self.reached.drain(..).for_each(|j| self.paths[j as usize].0 = unknown);
        is_found
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const N: usize = 6;

    fn greatest_product(a: &[f64], row: usize, taken: u32) -> f64 {
        let with = |j: usize| a[row * N + j] * greatest_product(a, row + 1, taken | 1u32 << j);
        let free = (0..N).filter(|j| taken >> j & 1 == 0);
        if row == N { 1.0 } else { free.map(with).fold(0.0, f64::max) }
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
        })]

        #[test]
        fn equals_a_search_of_all_permutations(
            values in prop::collection::vec(prop_oneof![3 => Just(0.0), 1 => Just(1.0), 2 => (-7..4).prop_map(|power| 2f64.powi(power))], N * N)
        ) {
            let columns = (0..N * N).map(|at| (at % N) as u32).collect();
            let pattern = Pattern::new(N, (0..=N).map(|i| i * N).collect(), columns).unwrap();
            let a = Square { pattern: &pattern, values: &values, global_row: &|i| i as u64 };
            let Matching { rows, scales, unmatched } = Matching::of(a).unwrap();
            prop_assert!((0..N as u32).all(|i| rows.contains(&i)));
            let product: f64 = (0..N).map(|j| a.get(rows[j] as usize, j)).product();
            let best = greatest_product(&values, 0, 0);
            prop_assert!((product - best).abs() <= 1e-12 * best);
            prop_assert_eq!((unmatched.is_some(), scales.is_none()), (best == 0.0, best == 0.0));
            for [left, right] in scales.iter() {
                for (i, j) in (0..N * N).map(|at| (at / N, at % N)) {
                    let excess = left[i] * a.get(i, j) * right[j] - 1.0;
                    prop_assert!(excess < 1e-12 && (rows[j] as usize != i || excess > -1e-12));
                }
            }
        }
    }
}
