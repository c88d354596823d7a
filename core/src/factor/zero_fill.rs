//! Incomplete factors on the matrix's own pattern.
//!
//! Meijerink and van der Vorst, "An iterative solution method for linear systems of which the
//! coefficient matrix is a symmetric M-matrix", Math. Comp. 31(137), 1977.

use super::sparse::phase;
use super::{Sparse, Split};
use crate::{Result, WideScalar, memory};

/// A pivot that has lost all but this share of its row's size is mostly rounding.
const LEAST_PIVOT: f64 = 1e-11;

/// A row this many times longer than another is searched for the other's columns, not read whole.
/// Otherwise one dense row would make the work quadratic.
const MUCH_LONGER: usize = 32;

/// ILU(0), with `shift` times each row's largest entry added to the diagonal. `None` if a pivot is
/// too small or not finite.
pub(super) fn lu<W: WideScalar>(mut a: Split<W>, shift: f64) -> Result<Option<Split<W>>> {
    // The row being eliminated. What lands outside its pattern is never read.
    let mut row = memory::zeros::<W>(a.len())?;
    for i in 0..a.len() {
        let size = a.largest_in_row(i);
        a.row(i).for_each(|(j, value)| row[j] = value);
        row[i] += phase(a.diagonal[i]) * if size > 0.0 { shift * size } else { 1.0 };
        let len = a.lower.span(i).len() + 1 + a.upper.span(i).len();
        for (k, _) in a.lower.row(i) {
            let multiple = row[k];
            if a.upper.span(k).len() > MUCH_LONGER * len {
                let shared = a.row(i).filter_map(|(j, _)| Some((j, a.upper.get(k, j)?)));
                shared.for_each(|(j, value)| row[j] -= multiple * value);
            } else {
                a.upper.row(k).for_each(|(j, value)| row[j] -= multiple * value);
            }
        }
        if !row[i].is_finite() || row[i].modulus() <= LEAST_PIVOT * size {
            return Ok(None);
        }
        a.diagonal[i] = W::one().divide(row[i]);
        a.lower.update_row(i, |k, _| row[k] * a.diagonal[k]);
        a.upper.update_row(i, |j, _| row[j] * a.diagonal[i]);
    }
    Ok(Some(a))
}

/// IC(0) of the lower triangle, with the diagonal multiplied by `1 + shift`. `None` if a pivot is
/// too small, changes sign or is not finite.
///
/// Manteuffel, "An incomplete factorization technique for positive definite linear systems",
/// Math. Comp. 34(150), 1980.
pub(super) fn cholesky<W: WideScalar>(a: Split<W>, shift: f64) -> Result<Option<Split<W>>> {
    let Split { mut lower, mut diagonal, upper } = a;
    drop(upper);
    // The finished part of the row of `L D`, and zeros elsewhere.
    let mut row = memory::zeros::<W>(diagonal.len())?;
    for i in 0..diagonal.len() {
        let entry = diagonal[i].to_c64().re;
        let mut pivot = entry * (1.0 + shift);
        for (j, value) in lower.row(i) {
            row[j] = value - overlap(&lower, &row, i, j);
            pivot -= (row[j] * diagonal[j] * row[j].conj()).to_c64().re;
        }
        if !pivot.is_finite() || pivot / entry <= LEAST_PIVOT {
            return Ok(None);
        }
        diagonal[i] = W::from_real(pivot.recip());
        lower.update_row(i, |j, _| std::mem::replace(&mut row[j], W::zero()) * diagonal[j]);
    }
    Ok(Some(Split { upper: lower.transposed(W::conj)?, lower, diagonal }))
}

/// The sum of `row`, which has the pattern of row `i`, times the conjugate of row `j`.
fn overlap<W: WideScalar>(lower: &Sparse<W>, row: &[W], i: usize, j: usize) -> W {
    let term = |(k, value): (usize, W)| row[k] * value.conj();
    if lower.span(j).len() > MUCH_LONGER * lower.span(i).len() {
        lower.row(i).filter_map(|(k, _)| Some((k, lower.get(j, k)?))).map(term).sum()
    } else {
        lower.row(j).map(term).sum()
    }
}
