//! The scalars of a recurrence, one for each right-hand side.

use std::ops::{Add, BitAnd, BitOr, Div, Index, IndexMut, Mul, Neg, Not, Sub};

use crate::{C64, WideScalar};

/// How many right-hand sides are solved at once. More are solved in batches.
pub(super) const BATCH: usize = 8;

/// One complex f64 for each right-hand side, with arithmetic that acts on each. It lets a method
/// be written as if there were one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerColumn([C64; BATCH]);

impl PerColumn {
    /// Zero for each.
    pub const ZERO: Self = Self([C64::ZERO; BATCH]);
    /// One for each.
    pub const ONE: Self = Self([C64::ONE; BATCH]);

    /// The value of `value(j)` for column `j`.
    pub fn from_fn<V: Into<C64>>(mut value: impl FnMut(usize) -> V) -> Self {
        Self(std::array::from_fn(|column| value(column).into()))
    }

    /// The real parts.
    #[must_use]
    pub fn re(self) -> Self {
        Self::from_fn(|j| self[j].re)
    }

    /// The square roots of the real parts.
    #[must_use]
    pub fn sqrt(self) -> Self {
        Self::from_fn(|j| self[j].re.sqrt())
    }

    /// The complex conjugates.
    #[must_use]
    pub fn conj(self) -> Self {
        Self::from_fn(|j| self[j].conj())
    }

    /// The moduli.
    #[must_use]
    pub fn abs(self) -> Self {
        Self::from_fn(|j| self[j].norm())
    }

    /// `sqrt(|self|^2 + |other|^2)`, with no overflow on the way.
    #[must_use]
    pub fn hypot(self, other: Self) -> Self {
        Self::from_fn(|j| self[j].norm().hypot(other[j].norm()))
    }

    /// `self / divisor`, or zero where that is zero. An exact solution then leaves no NaN in its
    /// vectors, which operators still see while other columns run.
    #[must_use]
    pub fn over_or_zero(self, divisor: Self) -> Self {
        Columns::from_fn(|j| divisor[j] == C64::ZERO).select(Self::ZERO, self / divisor)
    }

    pub(super) fn first_mut(&mut self, columns: usize) -> &mut [C64] {
        &mut self.0[..columns]
    }
}

impl From<f64> for PerColumn {
    fn from(value: f64) -> Self {
        Self([value.into(); BATCH])
    }
}

impl Index<usize> for PerColumn {
    type Output = C64;

    fn index(&self, column: usize) -> &C64 {
        &self.0[column]
    }
}

impl IndexMut<usize> for PerColumn {
    fn index_mut(&mut self, column: usize) -> &mut C64 {
        &mut self.0[column]
    }
}

impl Neg for PerColumn {
    type Output = Self;

    fn neg(self) -> Self {
        Self::from_fn(|j| -self[j])
    }
}

macro_rules! operators {
    ($type:ty: $($operator:ident::$method:ident = $each:path),+) => {$(
        impl $operator for $type {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::from_fn(|j| $each(self[j], other[j]))
            }
        }
    )+};
}

operators!(PerColumn: Add::add = C64::add, Sub::sub = C64::sub);
operators!(PerColumn: Mul::mul = C64::mul, Div::div = C64::divide);

/// A set of right-hand sides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Columns([bool; BATCH]);

impl Columns {
    /// Those for which `holds(j)`.
    pub fn from_fn(holds: impl FnMut(usize) -> bool) -> Self {
        Self(std::array::from_fn(holds))
    }

    /// The first of them.
    pub fn first(self) -> Option<usize> {
        self.0.iter().position(|&held| held)
    }

    /// Whether there is one.
    pub fn any(self) -> bool {
        self.first().is_some()
    }

    /// `inside` in these columns, and `outside` in the others.
    pub fn select(self, inside: PerColumn, outside: PerColumn) -> PerColumn {
        PerColumn::from_fn(|j| if self[j] { inside[j] } else { outside[j] })
    }
}

impl Index<usize> for Columns {
    type Output = bool;

    fn index(&self, column: usize) -> &bool {
        &self.0[column]
    }
}

impl Not for Columns {
    type Output = Self;

    fn not(self) -> Self {
        Self::from_fn(|j| !self[j])
    }
}

operators!(Columns: BitAnd::bitand = bool::bitand, BitOr::bitor = bool::bitor);
