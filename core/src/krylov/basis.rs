//! An orthogonal basis that grows by classical Gram-Schmidt.
//!
//! A new vector costs two passes over the basis, with one reduction each. The second pass measures
//! the length that the first predicted by Pythagoras. A mismatch shows loss of orthogonality, and
//! only then is the vector reorthogonalised.

use super::{Columns, PerColumn, Space, Var};
use crate::recurrence::REGISTERS;
use crate::{C64, Precision, Result};

/// Orthogonal vectors of roughly `nominal_length`. Their exact lengths are recorded, which saves a
/// normalising pass, and the nominal length can suit the range of a 16-bit type.
#[derive(Debug)]
pub(super) struct Basis {
    precision: Precision,
    nominal_length: PerColumn,
    /// Vectors beyond `lengths.len()` are allocated but unused.
    vectors: Vec<Var>,
    lengths: Vec<PerColumn>,
    /// The coefficients of the last vector added, in the normalised basis: a Hessenberg column.
    pub coordinates: Vec<PerColumn>,
    dots: Vec<PerColumn>,
}

impl Basis {
    pub fn new() -> Self {
        Self {
            precision: Precision::F64,
            nominal_length: PerColumn::ONE,
            vectors: Vec::new(),
            lengths: Vec::new(),
            coordinates: Vec::new(),
            dots: Vec::new(),
        }
    }

    /// Resets the basis for a new call of the method, whose workspace vectors must be taken again.
    pub fn begin(&mut self, precision: Precision, nominal_length: PerColumn) {
        (self.precision, self.nominal_length) = (precision, nominal_length);
        self.vectors.clear();
        self.clear();
    }

    pub fn clear(&mut self) {
        self.lengths.clear();
    }

    /// Vector `i`, with its length.
    pub fn get(&self, i: usize) -> (Var, PerColumn) {
        (self.vectors[i], self.lengths[i])
    }

    /// Where the next vector will be stored.
    pub fn next(&mut self, s: &mut Space<'_>) -> Result<Var> {
        self.place(s, self.lengths.len())
    }

    /// Where vector `i` is stored, or will be.
    pub fn place(&mut self, s: &mut Space<'_>, i: usize) -> Result<Var> {
        while self.vectors.len() <= i {
            self.vectors.push(s.vector_in(self.precision)?);
        }
        Ok(self.vectors[i])
    }

    /// The most vectors that a device has the registers to orthogonalise against.
    pub const MOST_AHEAD: usize = REGISTERS - 3;

    /// One pass of [`extend`](Self::extend) for vector `known`, with its scalars on a device. The nominal length
    /// must be 1. Returns what it leaves of the squares.
    pub fn queue(&mut self, s: &mut Space<'_>, known: usize) -> Result<PerColumn> {
        let (basis, w) = (&self.vectors[..known], self.vectors[known]);
        s.many_dots(basis.iter().chain([&w]).map(|&v| (v, w)), &mut self.dots)?;
        basis.iter().zip(&self.dots).for_each(|(&v, &along)| s.axpy(w, -along, v));
        let left = s.dot(w, w)?.re();
        let scale = s.quotient(left.sqrt(), left);
        s.assign(w, scale, w);
        Ok(left)
    }

    /// Appends the next vector by the `registers` that [`queue`](Self::queue) wrote, unless it needed a second pass.
    pub fn admit(&mut self, registers: &[C64]) -> bool {
        let (along, rest) = registers.split_at(self.lengths.len());
        let (squares, measured, epsilon) = (rest[0].re, rest[1].re, self.precision.epsilon());
        let predicted = squares - along.iter().map(C64::norm_sqr).sum::<f64>();
        let is_sure = (measured - predicted).abs() + epsilon * squares <= epsilon.cbrt() * measured;
        if is_sure {
            let coordinates = along
                .iter()
                .zip(&self.lengths)
                .map(|(&it, &length)| PerColumn::from_fn(|_| it) * length);
            self.coordinates.clear();
            self.coordinates.extend(coordinates.chain([measured.sqrt().into()]));
            self.lengths.push(PerColumn::ONE);
        }
        is_sure
    }

    /// Orthogonalises `w` against the basis and appends it, leaving `w` equal to the stored vector.
    /// `w` may be [`next`](Self::next). Returns the dots of `pairs`, taken in the last reduction.
    pub fn extend<const N: usize>(
        &mut self,
        s: &mut Space<'_>,
        w: Var,
        pairs: [(Var, Var); N],
    ) -> Result<[PerColumn; N]> {
        let (stored, known) = (self.next(s)?, self.lengths.len());
        self.coordinates.clear();
        self.coordinates.resize(known, PerColumn::ZERO);
        let epsilon = self.precision.epsilon().max(s.precision().epsilon());
        let tolerance = epsilon.cbrt();
        // What `w` now holds, times `unit`, is what is left of the vector given.
        let (mut unit, mut length, mut unsure) = (PerColumn::ONE, PerColumn::ONE, s.running());
        // Twice is enough (Kahan and Parlett).
        for _ in 0..2 {
            let basis = &self.vectors[..known];
            s.many_dots(basis.iter().chain([&w]).map(|&v| (v, w)), &mut self.dots)?;
            let squares = self.dots[known].re();
            let mut left = squares;
            for (i, &v) in basis.iter().enumerate() {
                let along = unsure.select(self.dots[i] / self.lengths[i], PerColumn::ZERO);
                s.axpy(w, -along / self.lengths[i], v);
                self.coordinates[i] = self.coordinates[i] + unit * along;
                left = left - along * along.conj();
            }
            let scale = PerColumn::from_fn(|j| match left[j].re.max(epsilon * squares[j].re) {
                left if unsure[j] && left > 0.0 => self.nominal_length[j].re / left.sqrt(),
                _ => 1.0,
            });
            s.assign(stored, scale, w);
            if stored != w {
                s.copy(w, stored);
            }
            s.many_dots(pairs.into_iter().chain([(w, w)]), &mut self.dots)?;
            (unit, length) = (unit / scale, self.dots[N].sqrt());

            let measured = self.dots[N].re() / scale / scale;
            let doubt = |j: usize| (measured[j].re - left[j].re).abs() + epsilon * squares[j].re;
            unsure = unsure & Columns::from_fn(|j| doubt(j) > tolerance * measured[j].re);
            if !unsure.any() {
                break;
            }
        }
        self.lengths.push(length);
        self.coordinates.push(unit * length);
        Ok(std::array::from_fn(|i| self.dots[i]))
    }
}
