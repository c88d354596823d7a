//! The eigenvalues of the matrix that a Lanczos process builds, which are its Ritz values.

use std::ops::Range;

/// A symmetric tridiagonal matrix: each diagonal entry, and the square of the one to its left.
#[derive(Debug, Default)]
pub struct Tridiagonal(Vec<[f64; 2]>);

impl Tridiagonal {
    /// Removes all rows, and keeps their memory.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Adds a row. The first has a `squared_coupling` of zero.
    pub fn push(&mut self, diagonal: f64, squared_coupling: f64) {
        self.0.push([diagonal, squared_coupling]);
    }

    /// The number of rows.
    pub fn order(&self) -> usize {
        self.0.len()
    }

    /// Eigenvalue number `index`, in ascending order, of a positive definite matrix.
    pub fn positive_eigenvalue(&self, index: usize) -> f64 {
        self.bisect(index, 0.0..self.0.iter().map(|[diagonal, _]| diagonal).sum())
    }

    /// The least and the greatest eigenvalue, if all entries are finite.
    pub fn extremes(&self) -> Option<[f64; 2]> {
        let moduli = self.0.iter().map(|[diagonal, square]| diagonal.abs() + 2.0 * square.sqrt());
        let bound = Some(moduli.sum::<f64>()).filter(|bound| bound.is_finite())?;
        Some([0, self.order().saturating_sub(1)].map(|index| self.bisect(index, -bound..bound)))
    }

    /// The largest modulus of an eigenvalue. It is infinite unless all entries are finite.
    pub fn spectral_radius(&self) -> f64 {
        self.extremes().map_or(f64::INFINITY, |[least, greatest]| greatest.abs().max(least.abs()))
    }

    /// For a positive definite matrix, the mean of `(bound / (bound + λ))²` over the eigenvalues, as the
    /// process's first vector weighs them. That is about the share of those below `bound`.
    pub fn weight_below(&self, bound: f64) -> f64 {
        // The corner of the shifted inverse is a continued fraction, and its square's is the derivative.
        let (mut tail, mut slope) = (0.0, 0.0);
        for (at, [diagonal, square]) in self.0.iter().enumerate().rev() {
            let (pivot, weight) = (diagonal + bound - tail, if at == 0 { 1.0 } else { *square });
            (tail, slope) = (weight / pivot, weight * (1.0 + slope) / (pivot * pivot));
        }
        bound * bound * slope
    }

    /// Eigenvalue number `index`, which lies in `bracket`.
    fn bisect(&self, index: usize, bracket: Range<f64>) -> f64 {
        let (mut low, mut high) = (bracket.start, bracket.end);
        for _ in 0..64 {
            let middle = (low + high) / 2.0;
            *if self.count_below(middle) > index { &mut high } else { &mut low } = middle;
        }
        high
    }

    /// Counts eigenvalues below `shift`: the shifted matrix's negative pivots, by Sylvester's law.
    fn count_below(&self, shift: f64) -> usize {
        let pivots = self.0.iter().scan(1.0, |pivot, [diagonal, coupling]| {
            *pivot = diagonal - shift - coupling / *pivot;
            Some(*pivot)
        });
        pivots.filter(|&pivot| pivot < 0.0).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_those_of_the_eigenvectors() {
        // The eigenvalues are 1 and 6, with the weights 4/5 and 1/5.
        let matrix = Tridiagonal(vec![[2.0, 0.0], [5.0, 4.0]]);
        let [least, greatest] = matrix.extremes().unwrap();
        assert!((least - 1.0).abs() + (greatest - 6.0).abs() < 1e-12);
        assert!((matrix.weight_below(3.0) - (0.8 * 9.0 / 16.0 + 0.2 / 9.0)).abs() < 1e-12);
    }
}
