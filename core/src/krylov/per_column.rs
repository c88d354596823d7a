//! The scalars of a recurrence, one for each right-hand side.

use std::ops::{Add, Div, Index, IndexMut, Mul, Neg, Sub};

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

    pub(super) fn first_mut(&mut self, columns: usize) -> &mut [C64] {
        &mut self.0[..columns]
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
    ($($operator:ident::$method:ident = $each:path),+) => {$(
        impl $operator for PerColumn {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::from_fn(|j| $each(self[j], other[j]))
            }
        }
    )+};
}

operators!(Add::add = C64::add, Sub::sub = C64::sub, Mul::mul = C64::mul, Div::div = C64::divide);
