//! The permutations and scalings that come before a factorisation.

use std::ops::Range;

use super::matching::Matching;
use super::{Sparse, Split, Square};
use crate::{Result, Scalar, Sense, WideScalar, memory};

/// Takes a block on the diagonal of `A` to `B`, where `B[i][j]` is
/// `row_scales[i] A[rows[i]][columns[j]] column_scales[j]`, counting from the block's corner.
#[derive(Clone, Debug)]
pub(super) struct Arrangement {
    pub block: Range<usize>,
    // All four are empty if the block is taken as it is.
    rows: Vec<u32>,
    columns: Vec<u32>,
    row_scales: Vec<f64>,
    column_scales: Vec<f64>,
}

impl Arrangement {
    /// Leaves the block as it is, at no cost in a solve.
    pub fn plain(block: Range<usize>) -> Self {
        Self { block, rows: vec![], columns: vec![], row_scales: vec![], column_scales: vec![] }
    }

    /// Scales the block.
    pub fn scaled(block: Range<usize>) -> Self {
        let (order, ones) = ((0..block.len() as u32).collect::<Vec<_>>(), vec![1.0; block.len()]);
        let (rows, row_scales) = (order.clone(), ones.clone());
        Self { block, rows, columns: order, row_scales, column_scales: ones }
    }

    /// Moves the matched entries of a whole matrix onto the diagonal, and scales it.
    pub fn matched(matching: Matching) -> Self {
        let Matching { rows, scales, .. } = matching;
        let unmoved = Self::scaled(0..rows.len());
        let mut arrangement = Self { rows, ..unmoved };
        if let Some([row_scales, column_scales]) = scales {
            arrangement.row_scales = permuted(&row_scales, &arrangement.rows);
            arrangement.column_scales = column_scales;
        }
        arrangement
    }

    /// The same, but with scales if it had none.
    pub fn or_scaled(self) -> Self {
        if self.is_plain() { Self::scaled(self.block) } else { self }
    }

    pub fn is_plain(&self) -> bool {
        self.rows.is_empty()
    }

    /// Then moves row and column `order[i]` to `i`. It must not be plain.
    pub fn reordered(self, order: &[u32]) -> Self {
        Self {
            block: self.block,
            rows: permuted(&self.rows, order),
            columns: permuted(&self.columns, order),
            row_scales: permuted(&self.row_scales, order),
            column_scales: permuted(&self.column_scales, order),
        }
    }

    /// Fits the scales to new values. A `hermitian` block gets a unit diagonal, and any other a
    /// largest entry of 1 in each row and column.
    pub fn equilibrate<W: WideScalar>(&mut self, a: Square<'_, W>, hermitian: bool) -> Result<()> {
        if self.is_plain() {
            return Ok(());
        }
        let divide = |scale: &mut f64, size: f64| {
            if (*scale / size).is_normal() {
                *scale /= size;
            }
        };
        let b = self.extract(a)?;
        let mut largest_in_column = vec![0.0f64; b.len()];
        for i in 0..b.len() {
            let size = if hermitian { b.diagonal[i].modulus().sqrt() } else { b.largest_in_row(i) };
            divide(&mut self.row_scales[i], size);
            for (j, value) in b.row(i) {
                largest_in_column[j] = largest_in_column[j].max(value.modulus() / size);
            }
        }
        if hermitian {
            self.column_scales.clone_from(&self.row_scales);
        } else {
            let columns = self.column_scales.iter_mut().zip(largest_in_column);
            columns.for_each(|(scale, size)| divide(scale, size));
        }
        Ok(())
    }

    /// `B`. A missing diagonal entry becomes a zero.
    pub fn extract<W: WideScalar>(&self, a: Square<'_, W>) -> Result<Split<W>> {
        let (Range { start, end }, n) = (self.block.clone(), self.block.len());
        let half = (a.pattern.offsets()[end] - a.pattern.offsets()[start]) / 2;
        let mut b = Split {
            lower: Sparse::with_capacity(n, half)?,
            diagonal: memory::zeros(n)?,
            upper: Sparse::with_capacity(n, half)?,
        };
        let mut new_column = vec![0; self.columns.len()];
        self.columns.iter().enumerate().for_each(|(new, &old)| new_column[old as usize] = new);
        let inside = |i: usize| {
            a.row(start + i).map(|(j, value)| (j.wrapping_sub(start), value)).filter(|e| e.0 < n)
        };
        let mut moved = Vec::new();
        for i in 0..n {
            let len = a
                .pattern
                .span(start + if self.is_plain() { i } else { self.rows[i] as usize })
                .len();
            b.lower.reserve(len).and(b.upper.reserve(len))?;
            let put = |(j, value): (usize, W)| match j.cmp(&i) {
                std::cmp::Ordering::Less => b.lower.push(j, value),
                std::cmp::Ordering::Equal => b.diagonal[i] = value,
                std::cmp::Ordering::Greater => b.upper.push(j, value),
            };
            if self.is_plain() {
                inside(i).for_each(put);
            } else {
                moved.extend(inside(self.rows[i] as usize).map(|(old, value)| {
                    let j = new_column[old];
                    (j, value * self.row_scales[i] * self.column_scales[j])
                }));
                moved.sort_unstable_by_key(|entry| entry.0);
                moved.drain(..).for_each(put);
            }
            b.lower.end_row();
            b.upper.end_row();
        }
        Ok(b)
    }

    /// The rows with their scales, or else the columns.
    fn lines(&self, are_rows: bool) -> impl Iterator<Item = (&u32, &f64)> {
        match are_rows {
            true => self.rows.iter().zip(&self.row_scales),
            false => self.columns.iter().zip(&self.column_scales),
        }
    }

    /// Permutes and scales the block's `b` into the right-hand side for `B`, divided by the
    /// returned power of two so that it fits a narrow type. The arrangement must not be plain.
    pub fn enter<X: Scalar, Y: Scalar>(&self, sense: Sense, b: &[X], arranged: &mut [Y]) -> f64 {
        let scaled = || {
            let rows = self.lines(sense == Sense::Plain);
            rows.map(|(&i, &scale)| b[i as usize].widen() * scale)
        };
        let mut size = 1.0;
        if Y::KIND != Y::KIND.wide() {
            let largest = scaled().fold(0.0, |largest, value| value.modulus().max(largest));
            size = if largest.is_normal() { largest.log2().floor().exp2() } else { 1.0 };
        }
        let inverse = size.recip();
        arranged.iter_mut().zip(scaled()).for_each(|(y, x)| *y = Y::from_c64(x.to_c64() * inverse));
        size
    }

    /// Maps `factor` times the solution for `B` back to `x`. The arrangement must not be plain.
    pub fn leave<X: Scalar, Y: Scalar>(
        &self,
        sense: Sense,
        arranged: &[Y],
        factor: f64,
        x: &mut [X],
    ) {
        for ((&j, &scale), value) in self.lines(sense != Sense::Plain).zip(arranged) {
            x[j as usize] = X::from_c64(value.to_c64() * (scale * factor));
        }
    }
}

fn permuted<T: Copy>(items: &[T], order: &[u32]) -> Vec<T> {
    order.iter().map(|&i| items[i as usize]).collect()
}
