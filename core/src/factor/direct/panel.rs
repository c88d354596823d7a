//! A front is stored as panels of columns, each from its diagonal down. That halves a symmetric
//! front, and a panel is what one thread assembles or updates while it is in the cache.

use std::ops::Range;

use super::arena::{Arena, Lease};
use crate::cpu::field::Field;
use crate::dense::product::{Packed, Strided};
use crate::memory::cast;
use crate::{Precision, Result, Scalar};

/// The panel width, enough for matrix products at full speed. It is independent of the thread
/// count, so that the factors are too, bit for bit.
const WIDEST: usize = 192;

/// A type that factors are computed in.
pub(super) trait Entry: Field<Wide: Field> {}
impl<T: Field<Wide: Field>> Entry for T {}

/// What the upper triangle is to the lower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symmetry {
    Hermitian,
    Symmetric,
    /// The upper triangle is independent, and is stored transposed.
    General,
}

impl Symmetry {
    pub fn triangles(self) -> usize {
        1 + usize::from(self == Self::General)
    }

    #[inline(always)]
    pub fn mirror<T: Scalar>(self, value: T) -> T {
        if self == Self::Hermitian { value.conj() } else { value }
    }
}

pub(super) struct Panel<T> {
    pub width: usize,
    pub height: usize,
    /// The lower triangle, and the transpose of the upper one or nothing, column after column. What
    /// lies above their diagonals, or on the second one's, means nothing.
    pub triangles: [Lease<T>; 2],
}

/// An entry on the diagonal of `D`, and the one below it, which is zero unless a 2x2 pivot starts.
pub(super) type Pivot<T> = [T; 2];

/// Cuts columns into panels of about equal width.
pub(super) fn cut(columns: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let count = columns.len().div_ceil(WIDEST);
    let edge = move |k: usize| columns.start + columns.len() * k / count;
    (0..count).map(move |k| edge(k)..edge(k + 1))
}

impl<T: Entry> Panel<T> {
    pub fn zeros(width: usize, height: usize, symmetry: Symmetry, arena: &Arena) -> Result<Self> {
        let upper = if symmetry == Symmetry::General { width * height } else { 0 };
        Ok(Self { width, height, triangles: [arena.zeros(width * height)?, arena.zeros(upper)?] })
    }

    /// Column `j` of a triangle, from the diagonal down.
    #[inline(always)]
    pub fn column(&self, triangle: usize, j: usize) -> &[T] {
        &self.triangles[triangle][j * self.height + j..(j + 1) * self.height]
    }

    /// The columns from `first` on, followed by all of `next`, as a panel of their own.
    pub fn tail(
        &self,
        first: usize,
        next: Option<&Self>,
        symmetry: Symmetry,
        arena: &Arena,
    ) -> Result<Self> {
        let width = self.width - first + next.map_or(0, |next| next.width);
        let mut joined = Self::zeros(width, self.height - first, symmetry, arena)?;
        for triangle in 0..symmetry.triangles() {
            let own = (first..self.width).map(|j| self.column(triangle, j));
            let more =
                next.iter().flat_map(|next| (0..next.width).map(|j| next.column(triangle, j)));
            let targets = joined.triangles[triangle].chunks_exact_mut(joined.height);
            for (j, (target, source)) in targets.zip(own.chain(more)).enumerate() {
                target[j..].copy_from_slice(source);
            }
        }
        Ok(joined)
    }

    /// Subtracts `L D U` of an earlier panel of the same front.
    pub fn update(&mut self, factors: &Self, pivots: &[Pivot<T>], symmetry: Symmetry) {
        let (height, triangles) = (self.height, symmetry.triangles());
        let shared = |triangle: usize| Strided {
            values: factors.triangles[triangle].get(factors.height - height..).unwrap_or_default(),
            stride: factors.height,
        };
        for (triangle, values) in self.triangles[..triangles].iter_mut().enumerate() {
            let right =
                times_pivots(shared(triangles - 1 - triangle), self.width, pivots, symmetry);
            right.subtract_lower(
                height,
                shared(triangle),
                Strided { values: &mut values[..], stride: height },
            );
        }
    }
}

/// `D Fᵀ` for the first `rows` of the columns `F`, which are conjugated if Hermitian.
pub(super) fn times_pivots<T: Entry>(
    factors: Strided<&[T]>,
    rows: usize,
    pivots: &[Pivot<T>],
    symmetry: Symmetry,
) -> Packed<T> {
    let column = |k: usize| &factors.values[k * factors.stride..][..rows];
    Packed::new(
        pivots.len(),
        rows,
        #[inline(always)]
        |k, row| {
            let ([own, below], above) = (pivots[k], k.checked_sub(1).map(|it| pivots[it][1]));
            for (entry, &value) in row.iter_mut().zip(column(k)) {
                *entry = own * symmetry.mirror(value);
            }
            let (other, coupling) = match above.filter(|it| !it.is_zero()) {
                Some(coupling) => (k - 1, coupling),
                None if below.is_zero() => return,
                None => (k + 1, symmetry.mirror(below)),
            };
            for (entry, &value) in row.iter_mut().zip(column(other)) {
                *entry = *entry + coupling * symmetry.mirror(value);
            }
        },
    )
}

/// The square whose row `k` is column `k` of `factors` below the diagonal, if that is among the first
/// `done`. All else is zero.
pub(super) fn strict_transpose<T: Entry>(
    factors: Strided<&[T]>,
    width: usize,
    done: usize,
    symmetry: Symmetry,
) -> Packed<T> {
    Packed::new(
        width,
        width,
        #[inline(always)]
        |k, row: &mut [T]| {
            let first = if k < done { k + 1 } else { width };
            row[..first].fill(T::zero());
            let column = &factors.values[k * factors.stride..][first..width];
            row[first..]
                .iter_mut()
                .zip(column)
                .for_each(|(it, &value)| *it = symmetry.mirror(value));
        },
    )
}

/// The largest modulus of any real or imaginary part, or NaN if there is one.
#[inline(always)]
pub(super) fn largest<T: Entry>(values: &[T]) -> f64 {
    // Without their signs floats order as integers do, whose maximum the compiler vectorises.
    if T::KIND.precision == Precision::F32 {
        let bits = cast::<T, i32>(values).iter().fold(0, |most, bits| most.max(bits & i32::MAX));
        f32::from_bits(bits as u32).into()
    } else {
        let bits = cast::<T, i64>(values).iter().fold(0, |most, bits| most.max(bits & i64::MAX));
        f64::from_bits(bits as u64)
    }
}

/// Zero for a value so small that its products would be subnormal, and slow on many processors.
#[inline(always)]
pub(super) fn flushed<T: Entry>(value: T) -> T {
    let parts = value.to_c64();
    let is_tiny = match T::KIND.precision {
        Precision::F32 => (parts.re as f32).abs() + (parts.im as f32).abs() < 1e-18,
        _ => parts.re.abs() + parts.im.abs() < 1e-150,
    };
    if is_tiny { T::zero() } else { value }
}

#[inline(always)]
pub(super) fn scale<T: Entry>(values: &mut [T], factor: T) {
    values.iter_mut().for_each(|value| *value = flushed(*value * factor));
}

/// `y -= factor x`.
#[inline(always)]
pub(super) fn subtract<T: Entry>(y: &mut [T], factor: T, x: &[T]) {
    if !factor.is_zero() {
        y.iter_mut().zip(x).for_each(|(y, &x)| *y = *y - factor * x);
    }
}

/// Multiplies two columns by the inverse of their 2x2 pivot.
#[inline(always)]
pub(super) fn divide_pair<T: Entry>([first, second]: [&mut [T]; 2], inverse: [[T::Wide; 2]; 2]) {
    let [[p, q], [r, s]] = inverse.map(|row| row.map(T::narrow));
    for (x, y) in first.iter_mut().zip(second) {
        (*x, *y) = (flushed(*x * p + *y * r), flushed(*x * q + *y * s));
    }
}

/// The inverse of a 2x2 pivot, by rows.
#[inline(always)]
pub(super) fn inverse_of_pair<T: Entry>(
    [first, coupling]: Pivot<T>,
    second: T,
    symmetry: Symmetry,
) -> [[T::Wide; 2]; 2] {
    let [a, b, c] = [first, coupling, second].map(T::widen);
    let determinant = a * c - b * symmetry.mirror(b);
    [[c, -symmetry.mirror(b)], [-b, a]].map(|row| row.map(|entry| entry / determinant))
}
