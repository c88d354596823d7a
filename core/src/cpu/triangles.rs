//! Solves with sparse unit triangles.
//!
//! Neighbouring rows whose entries lie at the same distances from the diagonal form a run, which
//! stores those distances once. A grid's factors then have next to no indices. Each triangle is
//! stored in the order of its sweep.

use super::field::{Field, Stored, with_pair};
use super::simd::{Isa, vectorize};
use super::{Cpu, Simd};
use crate::factor::{Sparse, Split};
use crate::memory::{self, Buffer, cast, cast_mut};
use crate::{Precision, Result, Scalar, ScalarKind, WideScalar, with_scalar};

/// How many rows ahead a sweep asks for its vectors and values.
const AHEAD: usize = 192;

/// Factors `L D U`.
pub(crate) struct Triangles {
    simd: Simd,
    stored: Precision,
    vectors: ScalarKind,
    lower: Triangle,
    upper: Triangle,
    /// In the vectors' type, since they carry the matrix's scale.
    inverse_pivots: Buffer,
}

struct Triangle {
    runs: Vec<Run>,
    /// For each run, from the farthest entry to the nearest, which a row must wait for longest.
    distances: Vec<u32>,
    values: Buffer,
}

#[derive(Clone, Copy)]
struct Run {
    rows: u32,
    width: u32,
}

impl Triangles {
    /// Too large a value becomes infinite.
    pub(crate) fn new<W: WideScalar>(
        cpu: &Cpu,
        factors: &Split<W>,
        stored: Precision,
        vectors: ScalarKind,
    ) -> Result<Self> {
        Ok(Self {
            simd: cpu.simd,
            stored,
            vectors,
            lower: Triangle::new(&factors.lower, false, vectors.with(stored))?,
            upper: Triangle::new(&factors.upper, true, vectors.with(stored))?,
            inverse_pivots: Buffer::rounded(&factors.diagonal, vectors)?,
        })
    }

    pub(crate) fn entries(&self) -> usize {
        let count = |values: &Buffer, kind: ScalarKind| values.view::<u8>().len() / kind.bytes();
        let stored = self.vectors.with(self.stored);
        count(&self.lower.values, stored)
            + count(&self.upper.values, stored)
            + count(&self.inverse_pivots, self.vectors)
    }

    /// `x = (L D U)⁻¹ b`, on the bytes of one vector each.
    pub(crate) fn solve(&self, b: &[u8], x: &mut [u8]) {
        with_pair!(self.stored, self.vectors, |V, X| {
            let (b, pivots, x) = (cast(b), self.inverse_pivots.view(), cast_mut::<u8, X>(x));
            vectorize!(self.simd, |isa| self.lower.sweep::<V, X, false>(isa, b, x));
            vectorize!(self.simd, |isa| self.upper.sweep::<V, X, true>(isa, pivots, x));
        });
    }
}

impl Triangles {
    /// `x = (L D U)⁻ᴴ b`, likewise.
    pub(crate) fn solve_adjoint(&self, b: &[u8], x: &mut [u8]) {
        x.copy_from_slice(b);
        with_pair!(self.stored, self.vectors, |V, X| {
            let (pivots, x) = (self.inverse_pivots.view::<X>(), cast_mut::<u8, X>(x));
            vectorize!(self.simd, |isa| {
                self.upper.sweep_adjoint::<V, X, true>(isa, x);
                x.iter_mut().zip(pivots).for_each(|(x, &pivot)| *x *= Scalar::conj(pivot));
                self.lower.sweep_adjoint::<V, X, false>(isa, x);
            });
        });
    }
}

impl Triangle {
    /// Takes the rows in the reverse of their order, as columns.
    #[inline(always)]
    fn sweep_adjoint<V: Stored<X>, X: Field, const BACK: bool>(&self, isa: impl Isa, x: &mut [X]) {
        let (mut distances, mut values, mut step) =
            (&self.distances[..], self.values.view::<V>(), x.len());
        for run in self.runs.iter().rev() {
            let (own_distances, width);
            (width, step) = (run.width as usize, step - run.rows as usize);
            (distances, own_distances) = distances.split_at(distances.len() - width);
            for step in (step..step + run.rows as usize).rev() {
                let (own_values, i) =
                    (&values[values.len() - width..], if BACK { x.len() - 1 - step } else { step });
                let known = -x[i];
                for (&distance, value) in own_distances.iter().zip(own_values) {
                    let target = &mut x[Sweep::<X, BACK>::before(i, distance as usize)];
                    *target = Scalar::conj(value.load_one(isa)).mul_add(isa, known, *target);
                }
                values = &values[..values.len() - width];
            }
        }
    }

    fn new<W: WideScalar>(rows: &Sparse<W>, backward: bool, kind: ScalarKind) -> Result<Self> {
        let (mut runs, mut distances) = (Vec::<Run>::new(), Vec::new());
        for step in 0..rows.len() {
            let i = if backward { rows.len() - 1 - step } else { step };
            let (start, columns) = (distances.len(), &rows.columns[rows.span(i)]);
            memory::reserve(&mut distances, columns.len())?;
            distances.extend(columns.iter().map(|&j| j.abs_diff(i as u32)));
            if backward {
                distances[start..].reverse();
            }
            let (earlier, own) = distances.split_at(start);
            match runs.last_mut() {
                Some(run) if own.iter().eq(&earlier[start - run.width as usize..]) => {
                    run.rows += 1;
                    distances.truncate(start);
                }
                _ => runs.push(Run { rows: 1, width: own.len() as u32 }),
            }
        }
        let mut values = Buffer::rounded(&rows.values, kind)?;
        if backward {
            with_scalar!(kind, |T| values.view_mut::<T>().reverse());
        }
        Ok(Self { runs, distances: memory::collect(distances.into_iter())?, values })
    }

    /// Going forward, `given` is the right-hand side. Going `BACK`, that is `given` times `x`.
    #[inline(always)]
    fn sweep<V: Stored<X>, X: Field, const BACK: bool>(
        &self,
        isa: impl Isa,
        given: &[X],
        x: &mut [X],
    ) {
        let (mut distances, mut values) = (&self.distances[..], self.values.view::<V>());
        let mut sweep = Sweep::<X, BACK> { given: &given[..x.len()], x, done: 0 };
        // Other types are bound by their arithmetic, and are not worth the code.
        let has_stencils = const { !X::KIND.complex && size_of::<V>() >= 4 };
        for run in &self.runs {
            let (rows, width) = (run.rows as usize, run.width as usize);
            let (own_distances, own_values);
            (own_distances, distances) = distances.split_at(width);
            (own_values, values) = values.split_at(rows * width);
            match *own_distances {
                [far, 1] if has_stencils && rows > 1 => sweep.stencil(isa, [far, 1], own_values),
                [farthest, far, 1] if has_stencils && rows > 1 => {
                    sweep.stencil(isa, [farthest, far, 1], own_values);
                }
                _ => {
                    for row in 0..rows {
                        sweep.row(isa, own_distances, &own_values[row * width..][..width]);
                    }
                }
            }
        }
    }
}

struct Sweep<'a, X, const BACK: bool> {
    given: &'a [X],
    x: &'a mut [X],
    done: usize,
}

impl<X: Field, const BACK: bool> Sweep<'_, X, BACK> {
    /// The row that the sweep reached `distance` steps before row `i`.
    #[inline(always)]
    fn before(i: usize, distance: usize) -> usize {
        if BACK { i.wrapping_add(distance) } else { i.wrapping_sub(distance) }
    }

    #[inline(always)]
    fn next_row(&self) -> usize {
        if BACK { self.x.len() - 1 - self.done } else { self.done }
    }

    #[inline(always)]
    fn right_hand_side(&self, isa: impl Isa, i: usize) -> X {
        let later = Self::before(i, AHEAD.wrapping_neg());
        isa.prefetch(self.given.as_ptr().wrapping_add(later));
        isa.prefetch(self.x.as_ptr().wrapping_add(later));
        if BACK { self.given[i] * self.x[i] } else { self.given[i] }
    }

    #[inline(always)]
    fn subtract<V: Stored<X>>(
        &self,
        isa: impl Isa,
        sum: X,
        i: usize,
        distance: u32,
        value: V,
    ) -> X {
        (-value.load_one(isa)).mul_add(isa, self.x[Self::before(i, distance as usize)], sum)
    }

    #[inline(always)]
    fn row<V: Stored<X>>(&mut self, isa: impl Isa, distances: &[u32], values: &[V]) {
        let i = self.next_row();
        isa.prefetch_ahead(values.as_ptr(), 2048);
        let mut sum = self.right_hand_side(isa, i);
        // A long row has four sums, so that each addition need not wait for the last.
        let long = if distances.len() > 8 { (distances.len() - 1) / 4 * 4 } else { 0 };
        if long > 0 {
            let mut sums = [sum, X::zero(), X::zero(), X::zero()];
            let fours = distances[..long].as_chunks::<4>().0.iter().zip(values.as_chunks::<4>().0);
            for (distances, values) in fours {
                for k in 0..4 {
                    sums[k] = self.subtract(isa, sums[k], i, distances[k], values[k]);
                }
            }
            sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        }
        for (&distance, &value) in distances[long..].iter().zip(&values[long..]) {
            sum = self.subtract(isa, sum, i, distance, value);
        }
        self.x[i] = sum;
        self.done += 1;
    }

    /// Rows whose last distance is 1. That neighbour stays in a register, so a row waits for one
    /// multiply-add and not for a store and a load as well.
    #[inline(always)]
    fn stencil<V: Stored<X>, const N: usize>(
        &mut self,
        isa: impl Isa,
        distances: [u32; N],
        values: &[V],
    ) {
        let (rows, mut i) = (values.as_chunks::<N>().0, self.next_row());
        let mut neighbour = self.x[Self::before(i, 1)];
        for values in rows {
            isa.prefetch_ahead(values, AHEAD * size_of_val(values));
            let mut sum = self.right_hand_side(isa, i);
            for k in 0..N - 1 {
                sum = self.subtract(isa, sum, i, distances[k], values[k]);
            }
            neighbour = (-values[N - 1].load_one(isa)).mul_add(isa, neighbour, sum);
            self.x[i] = neighbour;
            i = Self::before(i, usize::MAX);
        }
        self.done += rows.len();
    }
}
