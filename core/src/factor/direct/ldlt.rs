//! `L D Lᴴ` or `L D Lᵀ` of a panel, with 1x1 and 2x2 pivots that pass a threshold.
//!
//! Duff and Reid, ACM Trans. Math. Softw. 9(3), 1983, and Ashcraft, Grimes and Lewis, "Accurate
//! symmetric indefinite linear equation solvers", SIAM J. Matrix Anal. Appl. 20(2), 1998.

use std::ops::Range;

use super::panel::{self, Entry, Panel, Symmetry, largest};
use super::pivoting::{Eliminated, Pivoting, Rules};
use crate::cpu::Simd;
use crate::cpu::simd::vectorize;
use crate::dense::product::Strided;

/// Permutes `rows`, which name the panel's columns, along with them.
pub(super) fn factor<T: Entry>(
    panel: &mut Panel<T>,
    rows: &mut [u32],
    rules: Rules,
) -> Eliminated<T> {
    let (width, height) = (panel.width, panel.height);
    let result = Eliminated { pivots: Vec::with_capacity(width), null: Vec::new() };
    let values = &mut panel.triangles[0][..];
    let mut work = Ldlt { values, height, rows, rules, result, saved: Vec::with_capacity(width) };
    work.eliminate_all(width, height);
    work.result
}

struct Ldlt<'a, T> {
    values: &'a mut [T],
    height: usize,
    rows: &'a mut [u32],
    rules: Rules,
    result: Eliminated<T>,
    /// The top of the pivot's columns, before they were divided.
    saved: Vec<[T; 2]>,
}

impl<T: Entry> Pivoting for Ldlt<'_, T> {
    fn done(&self) -> usize {
        self.result.pivots.len()
    }

    fn sweep(&mut self, end: usize) {
        vectorize!(Simd::best(), |isa| {
            let mut j = self.done();
            while j < end && !(self.rules.definite && j > self.done()) {
                self.try_column(j, end);
                j = self.done().max(j + 1);
            }
        });
    }

    fn update(&mut self, pivots: Range<usize>, columns: Range<usize>) {
        let (stride, first) = (self.height, columns.start);
        let (before, after) = self.values.split_at_mut(first * stride);
        let factors = Strided { values: &before[pivots.start * stride + first..], stride };
        panel::times_pivots(
            factors,
            columns.len(),
            &self.result.pivots[pivots],
            self.rules.symmetry,
        )
        .subtract_lower(
            stride - first,
            factors,
            Strided { values: &mut after[first..], stride },
        );
    }
}

impl<T: Entry> Ldlt<'_, T> {
    #[inline(always)]
    fn try_column(&mut self, j: usize, end: usize) {
        let Rules { definite, threshold, negligible, .. } = self.rules;
        let diagonal = self.diagonal(j);
        let (size, rest) = (diagonal.modulus(), if definite { 0.0 } else { self.largest(j, j) });
        if size <= negligible && rest <= negligible {
            let k = self.done();
            self.swap(k, j);
            self.values[k * self.height..][k..self.height].fill(T::zero());
            self.result.null.push(k);
            self.result.pivots.push([T::one(), T::zero()]);
        } else if definite {
            if diagonal.to_c64().re > 0.0 {
                self.take_single(end);
            }
        } else if size >= threshold * rest {
            self.swap(self.done(), j);
            self.take_single(end);
        } else if let Some(partner) = self.partner(j, end) {
            self.swap(self.done(), j.min(partner));
            self.swap(self.done() + 1, j.max(partner));
            self.take_pair(end);
        }
    }

    /// The column before `end` with which `j` makes a stable 2x2 pivot, if there is one.
    #[inline(always)]
    fn partner(&self, j: usize, end: usize) -> Option<usize> {
        let between = |i: usize| self.values[i.min(j) * self.height + i.max(j)];
        let others = (self.done()..end).filter(|&i| i != j);
        let other =
            others.max_by(|&p, &q| between(p).modulus().total_cmp(&between(q).modulus()))?;
        let [a, b, c] = [self.diagonal(j), between(other), self.diagonal(other)].map(T::to_c64);
        let determinant = (a * c - b * self.rules.symmetry.mirror(b)).norm();
        let (a, b, c) = (a.norm(), b.norm(), c.norm());
        let (own, theirs) = (self.largest(j, other), self.largest(other, j));
        let growth = (c * own + b * theirs).max(b * own + a * theirs);
        (determinant > 0.5 * b * b && b > 0.0 && self.rules.threshold * growth <= determinant)
            .then_some(other)
    }

    #[inline(always)]
    fn diagonal(&self, j: usize) -> T {
        let value = self.values[j * self.height + j];
        if self.rules.symmetry == Symmetry::Hermitian {
            T::from_real(value.to_c64().re)
        } else {
            value
        }
    }

    /// Of what is left of row and column `j`, apart from the diagonal and the entry at `skipped`.
    #[inline(always)]
    fn largest(&self, j: usize, skipped: usize) -> f64 {
        let (column, cut) = (&self.values[j * self.height..][..self.height], skipped.max(j));
        let mut most = largest(&column[cut + 1..]).max(largest(&column[j + 1..cut.max(j + 1)]));
        for i in (self.done()..j).filter(|&i| i != skipped) {
            most = most.max(largest(&[self.values[i * self.height + j]]));
        }
        most
    }

    /// Exchanges the rows and columns `p` and `q`, of which `p` is not the later.
    #[inline(always)]
    fn swap(&mut self, p: usize, q: usize) {
        if p == q {
            return;
        }
        let (height, symmetry) = (self.height, self.rules.symmetry);
        self.rows.swap(p, q);
        (0..p).for_each(|j| self.values.swap(j * height + p, j * height + q));
        self.values.swap(p * height + p, q * height + q);
        for i in p + 1..=q {
            let (below, beside) = (p * height + i, if i < q { i } else { p } * height + q);
            (self.values[below], self.values[beside]) =
                (symmetry.mirror(self.values[beside]), symmetry.mirror(self.values[below]));
        }
        let (before, after) = self.values.split_at_mut(q * height);
        before[p * height..][q + 1..height].swap_with_slice(&mut after[q + 1..height]);
    }

    #[inline(always)]
    fn take_single(&mut self, end: usize) {
        let (k, height, symmetry) = (self.done(), self.height, self.rules.symmetry);
        let pivot = self.diagonal(k);
        let (column, later) = self.values[k * height..end * height].split_at_mut(height);
        self.saved.clear();
        self.saved.extend(column[k + 1..end].iter().map(|&x| [symmetry.mirror(x), T::zero()]));
        panel::scale(&mut column[k + 1..], T::from_c64(pivot.to_c64().inv()));
        for ((target, [factor, _]), j) in
            later.chunks_exact_mut(height).zip(&self.saved).zip(k + 1..)
        {
            panel::subtract(&mut target[j..], *factor, &column[j..]);
        }
        self.result.pivots.push([pivot, T::zero()]);
    }

    #[inline(always)]
    fn take_pair(&mut self, end: usize) {
        let (k, height, symmetry) = (self.done(), self.height, self.rules.symmetry);
        let diagonal = [self.diagonal(k), self.diagonal(k + 1)];
        let (first, later) = self.values[k * height..end * height].split_at_mut(height);
        let (second, later) = later.split_at_mut(height);
        let pivot = [diagonal[0], std::mem::replace(&mut first[k + 1], T::zero())];
        self.saved.clear();
        self.saved.extend((k + 2..end).map(|i| [first[i], second[i]].map(|x| symmetry.mirror(x))));
        let inverse = panel::inverse_of_pair(pivot, diagonal[1], symmetry);
        panel::divide_pair([&mut first[k + 2..], &mut second[k + 2..]], inverse);
        for ((target, factors), j) in later.chunks_exact_mut(height).zip(&self.saved).zip(k + 2..) {
            panel::subtract(&mut target[j..], factors[0], &first[j..]);
            panel::subtract(&mut target[j..], factors[1], &second[j..]);
        }
        self.result.pivots.extend([pivot, [diagonal[1], T::zero()]]);
    }
}
