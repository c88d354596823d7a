//! The scalars of a recurrence, one for each right-hand side.

use std::ops::{Add, BitAnd, BitOr, Div, Index, IndexMut, Mul, Neg, Not, Sub};

use super::lookahead::Pending;
use crate::recurrence::Register;
use crate::{C64, WideScalar};

/// How many right-hand sides are solved at once. More are solved in batches.
pub(super) const BATCH: usize = 8;

/// One complex f64 for each right-hand side, with arithmetic that acts on each. It lets a method
/// be written as if there were one.
///
/// After [`look_ahead`](super::Space::look_ahead), it may stand for a value that the device holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerColumn([C64; BATCH], Option<Pending>);

impl PerColumn {
    /// Zero for each.
    pub const ZERO: Self = Self([C64::ZERO; BATCH], None);
    /// One for each.
    pub const ONE: Self = Self([C64::ONE; BATCH], None);

    /// The value of `value(j)` for column `j`.
    pub fn from_fn<V: Into<C64>>(mut value: impl FnMut(usize) -> V) -> Self {
        Self(std::array::from_fn(|column| value(column).into()), None)
    }

    pub(super) fn from_pending(pending: Pending) -> Self {
        Self([f64::NAN.into(); BATCH], Some(pending))
    }

    pub(super) fn pending(&self) -> Option<Pending> {
        self.1
    }

    /// `on_host` of each value, or a register that is read as `on_device` says.
    #[inline]
    fn map(self, on_host: impl Fn(C64) -> C64, on_device: impl FnOnce(&mut Register)) -> Self {
        let Some(mut pending) = self.1 else { return Self(self.0.map(on_host), None) };
        on_device(&mut pending.register);
        Self::from_pending(pending)
    }

    /// The real parts.
    #[must_use]
    pub fn re(self) -> Self {
        self.map(|x| x.re.into(), |x| x.real = true)
    }

    /// The square roots of the real parts.
    #[must_use]
    pub fn sqrt(self) -> Self {
        let root = |x: &mut Register| {
            assert!(!x.root && !x.negated, "a device takes the root of a plain sum");
            x.root = true;
        };
        self.map(|x| x.re.sqrt().into(), root)
    }

    /// The complex conjugates.
    #[must_use]
    pub fn conj(self) -> Self {
        self.map(|x| x.conj(), |x| x.conjugate ^= true)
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
        Self([value.into(); BATCH], None)
    }
}

impl Index<usize> for PerColumn {
    type Output = C64;

    fn index(&self, column: usize) -> &C64 {
        debug_assert!(self.1.is_none(), "only the device knows this value");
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
        self.map(|x| -x, |x| x.negated ^= true)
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
pub struct Columns {
    held: [bool; BATCH],
    /// With lookahead, the set holds only for columns still running after this many instructions.
    pub(super) as_of: u32,
}

impl Columns {
    /// Those for which `holds(j)`.
    pub fn from_fn(holds: impl FnMut(usize) -> bool) -> Self {
        Self { held: std::array::from_fn(holds), as_of: 0 }
    }

    /// The first of them.
    pub fn first(self) -> Option<usize> {
        self.held.iter().position(|&held| held)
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
        &self.held[column]
    }
}

impl Not for Columns {
    type Output = Self;

    fn not(self) -> Self {
        Self::from_fn(|j| !self[j])
    }
}

operators!(Columns: BitAnd::bitand = bool::bitand, BitOr::bitor = bool::bitor);
