//! The factors of a matrix in block triangular form, which is solved block by block.
//!
//! Davis and Palamadai Natarajan, "Algorithm 907: KLU", ACM Trans. Math. Softw. 37(3), 2010.

use std::ops::Range;

use super::super::{Sparse, Square};
use super::analysis::Symbolic;
use super::blocks::{Blocks, LARGEST_DENSE};
use super::determinant::Determinant;
use super::factors::Factor;
use super::task::{Factored, Task};
use super::{DirectOptions, Findings};
use crate::{Result, WideScalar, memory, parallel};

/// A dense block counts as singular if cancellation leaves less than this share of a pivot.
const CANCELLED: f64 = 1e-12;

pub(super) struct Reducible<W> {
    /// Where each block starts among the pivots, and then the end.
    starts: Vec<usize>,
    /// The row and the column of each pivot.
    rows: Vec<u32>,
    columns: Vec<u32>,
    /// What those rows have outside their blocks.
    coupling: Sparse<W>,
    /// `L` and `U` of each dense block, by rows.
    dense: Vec<W>,
    sparse: Vec<Factored>,
    /// `b` and `x` of the largest block.
    work: [Vec<W>; 2],
    /// What is left of `b` in a solve with the adjoint.
    rest: Vec<W>,
    pub findings: Findings,
}

impl<W: WideScalar> Reducible<W> {
    /// `None` if a block is singular.
    pub fn new(a: Square<'_, W>, blocks: &Blocks, options: &DirectOptions) -> Result<Option<Self>> {
        let (mut rows, mut dense) = (blocks.rows.clone(), Vec::new());
        let mut coupling = Sparse::with_capacity(a.len(), a.values.len())?;
        for span in blocks.spans() {
            let own = |j: usize| (blocks.places[j] as usize).checked_sub(span.start);
            if span.len() <= LARGEST_DENSE {
                let (len, start) = (span.len(), dense.len());
                memory::reserve(&mut dense, len * len)?;
                dense.resize(start + len * len, W::zero());
                for (line, &row) in dense[start..].chunks_mut(len).zip(&rows[span.clone()]) {
                    let inside = a.row(row as usize).filter_map(|(j, it)| Some((own(j)?, it)));
                    inside.for_each(|(j, value)| line[j] = value);
                }
                if !factor_dense(&mut dense[start..], &mut rows[span.clone()]) {
                    return Ok(None);
                }
            }
            for &row in &rows[span.clone()] {
                let outside = a.row(row as usize).filter(|&(j, _)| own(j).is_none());
                outside.for_each(|(j, value)| coupling.push(j, value));
                coupling.end_row();
            }
        }
        let options = DirectOptions { tolerant: true, ..*options };
        let sparse = parallel::try_map(&blocks.sparse, |(block, symbolic): &(_, Symbolic)| {
            let mut values = Vec::new();
            let pattern = blocks.pattern_of(*block, a.pattern, |at| values.push(a.values[at]))?;
            let global_row = |i: usize| (a.global_row)(rows[blocks.span(*block)][i] as usize);
            let own = Square { pattern: &pattern, values: &values, global_row: &global_row };
            Task::new(own, symbolic, &options)?.run()
        })?;
        let any = |has: fn(&Findings) -> bool| sparse.iter().any(|block| has(&block.findings));
        if any(|it| it.is_singular) {
            return Ok(None);
        }
        let values: usize = sparse.iter().map(|block| block.findings.values).sum();
        let findings = Findings {
            values: values + dense.len() + coupling.values.len(),
            is_narrow: any(|it| it.is_narrow),
            could_be_wider: any(|it| it.could_be_wider),
            is_dissected: any(|it| it.is_dissected),
            blocks: blocks.spans().count(),
            ..Findings::default()
        };
        let largest = blocks.spans().map(|span| span.len()).max().unwrap_or(0);
        let work = [memory::zeros(largest)?, memory::zeros(largest)?];
        let (starts, columns) = (blocks.columns.offsets.clone(), blocks.columns.items.clone());
        Ok(Some(Self {
            starts,
            rows,
            columns,
            coupling,
            dense,
            sparse,
            work,
            rest: Vec::new(),
            findings,
        }))
    }

    pub fn solve(&mut self, b: &[W], x: &mut [W]) {
        let (mut dense, mut sparse) = (&self.dense[..], self.sparse.iter_mut());
        for span in spans(&self.starts) {
            let (len, [own_b, own_x]) =
                (span.len(), self.work.each_mut().map(|it| &mut it[..span.len()]));
            for (rest, at) in own_b.iter_mut().zip(span.clone()) {
                let known = self.coupling.row(at).map(|(j, value)| value * x[j]);
                *rest = known.fold(b[self.rows[at] as usize], |rest, term| rest - term);
            }
            if let Some(block) = (len > LARGEST_DENSE).then(|| sparse.next()).flatten() {
                block.solve(own_b, own_x);
            } else {
                solve_dense(dense, own_b, own_x);
                dense = &dense[len * len..];
            }
            self.columns[span].iter().zip(own_x).for_each(|(&j, value)| x[j as usize] = *value);
        }
    }

    pub fn solve_adjoint(&mut self, b: &[W], x: &mut [W]) {
        let (mut dense, mut sparse) = (&self.dense[..], self.sparse.iter_mut());
        b.clone_into(&mut self.rest);
        for span in spans(&self.starts).rev() {
            let (len, [own_b, own_x]) =
                (span.len(), self.work.each_mut().map(|it| &mut it[..span.len()]));
            own_b
                .iter_mut()
                .zip(&self.columns[span.clone()])
                .for_each(|(b, &j)| *b = self.rest[j as usize]);
            if let Some(block) = (len > LARGEST_DENSE).then(|| sparse.next_back()).flatten() {
                block.solve_with(Factor::Adjoint, own_b, own_x);
            } else {
                let own = dense.split_off(dense.len() - len * len..).expect("its factors");
                solve_dense_adjoint(own, own_b, own_x);
            }
            for (at, &known) in span.zip(&*own_x) {
                x[self.rows[at] as usize] = known;
                self.coupling.row(at).for_each(|(j, value)| self.rest[j] -= value.conj() * known);
            }
        }
    }

    pub fn multiply(&self, determinant: &mut Determinant) {
        let (mut dense, mut sparse) = (&self.dense[..], self.sparse.iter());
        for span in spans(&self.starts) {
            let (len, rows, columns) = (span.len(), &self.rows[span.clone()], &self.columns[span]);
            if let Some(block) = (len > LARGEST_DENSE).then(|| sparse.next()).flatten() {
                determinant.include(block, |i, j| [rows[i as usize], columns[j as usize]]);
                continue;
            }
            for k in 0..len {
                determinant.times(dense[k * len + k].to_c64());
                determinant.pair(rows[k], columns[k]);
            }
            dense = &dense[len * len..];
        }
    }
}

fn spans(starts: &[usize]) -> impl DoubleEndedIterator<Item = Range<usize>> {
    starts.windows(2).map(|ends| ends[0]..ends[1])
}

/// LU with partial pivoting on rows of equal size, which permutes `rows`. `false` if it is singular.
fn factor_dense<W: WideScalar>(a: &mut [W], rows: &mut [u32]) -> bool {
    let n = rows.len();
    let mut sizes = [0.0; LARGEST_DENSE];
    for (size, row) in sizes.iter_mut().zip(a.chunks(n)) {
        *size = row.iter().map(|value| value.modulus()).fold(0.0, f64::max);
    }
    for k in 0..n {
        let share = |i: usize| a[i * n + k].modulus() / sizes[i];
        let best = (k..n).fold(k, |best, i| if share(i) > share(best) { i } else { best });
        (0..n).for_each(|j| a.swap(k * n + j, best * n + j));
        rows.swap(k, best);
        sizes.swap(k, best);
        let (pivot, taken) =
            (a[k * n + k], (0..k).map(|j| (a[k * n + j] * a[j * n + k]).modulus()));
        if pivot.modulus() <= CANCELLED * taken.sum::<f64>() || !pivot.is_finite() {
            return false;
        }
        for i in k + 1..n {
            let factor = a[i * n + k].divide(pivot);
            a[i * n + k] = factor;
            for j in k + 1..n {
                let taken = factor * a[k * n + j];
                a[i * n + j] -= taken;
            }
        }
    }
    true
}

#[inline]
fn solve_dense<W: WideScalar>(factors: &[W], b: &[W], x: &mut [W]) {
    let n = b.len();
    for i in 0..n {
        x[i] = (0..i).fold(b[i], |rest, j| rest - factors[i * n + j] * x[j]);
    }
    for i in (0..n).rev() {
        let rest = (i + 1..n).fold(x[i], |rest, j| rest - factors[i * n + j] * x[j]);
        x[i] = rest.divide(factors[i * n + i]);
    }
}

fn solve_dense_adjoint<W: WideScalar>(factors: &[W], b: &[W], x: &mut [W]) {
    let (n, entry) = (b.len(), |i: usize, j: usize| factors[j * b.len() + i].conj());
    for i in 0..n {
        x[i] = (0..i).fold(b[i], |rest, j| rest - entry(i, j) * x[j]).divide(entry(i, i));
    }
    for i in (0..n).rev() {
        x[i] = (i + 1..n).fold(x[i], |rest, j| rest - entry(i, j) * x[j]);
    }
}
