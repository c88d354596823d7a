//! `L D U` of a panel, with threshold partial pivoting among the panel's own rows.
//!
//! Duff and Reid, "The multifrontal solution of unsymmetric sets of linear equations", SIAM J. Sci.
//! Stat. Comput. 5(3), 1984.

use std::ops::Range;

use super::panel::{self, Entry, Panel, Symmetry, largest};
use super::pivoting::{Eliminated, NARROW, Pivoting, Rules};
use crate::cpu::Simd;
use crate::cpu::simd::vectorize;
use crate::dense::product::{Packed, Strided};

/// Permutes `rows` and `columns`, which name the panel's own, along with them.
pub(super) fn factor<T: Entry>(
    panel: &mut Panel<T>,
    [rows, columns]: [&mut [u32]; 2],
    rules: Rules,
) -> Eliminated<T> {
    let (width, height) = (panel.width, panel.height);
    let [lower, upper] = panel.triangles.each_mut().map(|values| &mut values[..]);
    // While pivots are chosen, the square on the diagonal lies whole in the lower triangle's array.
    let above =
        || (0..width).flat_map(|i| (i + 1..width).map(move |j| (j * height + i, i * height + j)));
    above().for_each(|(square, own)| lower[square] = upper[own]);
    let mut work = Lu { lower, upper, width, height, rows, columns, rules, done: 0 };
    work.eliminate_all(width, height);
    let done = work.done;

    if height > width {
        let factors = Strided { values: &lower[..], stride: height };
        panel::strict_transpose(factors, width, done, Symmetry::General)
            .divide(height - width, Strided { values: &mut upper[width..], stride: height });
    }
    above().for_each(|(square, own)| upper[own] = lower[square]);
    let pivots: Vec<_> = (0..done).map(|k| [lower[k * height + k], T::zero()]).collect();
    vectorize!(Simd::best(), |isa| {
        for (k, [pivot, _]) in pivots.iter().enumerate() {
            panel::scale(
                &mut upper[k * height..][k + 1..height],
                T::from_c64(pivot.to_c64().inv()),
            );
        }
    });
    Eliminated { pivots, null: Vec::new() }
}

struct Lu<'a, T> {
    lower: &'a mut [T],
    upper: &'a mut [T],
    width: usize,
    height: usize,
    rows: &'a mut [u32],
    columns: &'a mut [u32],
    rules: Rules,
    done: usize,
}

impl<T: Entry> Pivoting for Lu<'_, T> {
    fn done(&self) -> usize {
        self.done
    }

    fn sweep(&mut self, end: usize) {
        vectorize!(Simd::best(), |isa| {
            for j in self.done..end {
                if let Some(i) = self.pivot_row(j) {
                    self.take(i, j, end);
                }
            }
        });
    }

    fn update(&mut self, pivots: Range<usize>, columns: Range<usize>) {
        let stride = self.height;
        let (before, after) = self.lower.split_at_mut(columns.start * stride);
        let (before, after) = (&*before, &mut after[..columns.len() * stride]);
        let subtract = |pivots: Range<usize>, rows: Range<usize>, after: &mut [T]| {
            let fill = |k: usize, row: &mut [T]| {
                let values = after[pivots.start + k..].iter().step_by(stride);
                row.iter_mut().zip(values).for_each(|(entry, &value)| *entry = value);
            };
            let left = Strided { values: &before[pivots.start * stride + rows.start..], stride };
            let right = Packed::new(pivots.len(), columns.len(), fill);
            right.subtract_product(
                rows.len(),
                left,
                Strided { values: &mut after[rows.start..], stride },
            );
        };
        // The pivots' own rows come first, a few at a time.
        for first in pivots.clone().step_by(NARROW) {
            let end = pivots.end.min(first + NARROW);
            for k in first..end {
                let factors = &before[k * stride..][k + 1..end];
                for column in after.chunks_exact_mut(stride) {
                    let factor = column[k];
                    panel::subtract(&mut column[k + 1..end], factor, factors);
                }
            }
            if end < pivots.end {
                subtract(first..end, end..pivots.end, after);
            }
        }
        subtract(pivots.clone(), pivots.end..stride, after);
    }
}

impl<T: Entry> Lu<'_, T> {
    /// Threshold pivoting that prefers the diagonal, since that keeps the pattern symmetric.
    #[inline(always)]
    fn pivot_row(&self, j: usize) -> Option<usize> {
        let column = &self.lower[j * self.height..][..self.height];
        let least =
            (self.rules.threshold * largest(&column[self.done..])).max(self.rules.negligible);
        let size = |i: usize| column[i].modulus();
        if size(j) > least {
            return Some(j);
        }
        (self.done..self.width)
            .max_by(|&p, &q| size(p).total_cmp(&size(q)))
            .filter(|&i| size(i) > least)
    }

    #[inline(always)]
    fn take(&mut self, i: usize, j: usize, end: usize) {
        let (k, width, height) = (self.done, self.width, self.height);
        if j != k {
            self.columns.swap(k, j);
            let (before, after) = self.lower.split_at_mut(j * height);
            before[k * height..][..height].swap_with_slice(&mut after[..height]);
        }
        if i != k {
            self.rows.swap(k, i);
            self.lower.chunks_exact_mut(height).for_each(|column| column.swap(k, i));
            let (before, after) = self.upper.split_at_mut(i * height);
            before[k * height..][width..height].swap_with_slice(&mut after[width..height]);
        }
        let (column, later) = self.lower[k * height..end * height].split_at_mut(height);
        let inverse = T::from_c64(column[k].to_c64().inv());
        panel::scale(&mut column[k + 1..], inverse);
        for target in later.chunks_exact_mut(height) {
            let factor = target[k];
            panel::subtract(&mut target[k + 1..], factor, &column[k + 1..]);
        }
        self.done += 1;
    }
}
