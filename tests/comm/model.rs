//! Seeded values of every type, and what each operation should make of them.

use std::any::type_name;
use std::fmt::Debug;

use biloba::comm::{MpiType, ReduceOp};
use biloba::{C64, Complex, Error, ErrorKind, Result, Scalar, bf16, f16};
use bytemuck::{bytes_of, cast_slice, pod_read_unaligned};
use proptest::prelude::*;

pub const OPS: [ReduceOp; 4] = [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max];

/// Evaluates the body with `$T` naming each built-in type in turn.
macro_rules! for_each_type {
    (|$T:ident| $body:expr) => {{
        use biloba::{C32, C64, Complex, bf16, f16};
        for_each_type!(@ $T, $body, bool, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128,
            usize, f16, bf16, f32, f64, Complex<f16>, Complex<bf16>, C32, C64)
    }};
    (@ $T:ident, $body:expr, $($type:ty),+) => {{$({
        type $T = $type;
        $body;
    })+}};
}
pub(crate) use for_each_type;

/// Short lengths around the width of a register, and long ones above MPI's eager limit.
pub fn length() -> impl Strategy<Value = usize> {
    prop_oneof![0..40_usize, 4097..9000_usize]
}

/// `len` values that depend only on `seed` and `stream`.
pub fn values<T>(seed: u64, stream: usize, len: usize, make: fn(u128) -> T) -> Vec<T> {
    const ODD: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;
    let mut state = u128::from(seed) << 64 | stream as u128;
    let mut noise = || {
        state = (state ^ state >> 64).wrapping_add(1).wrapping_mul(ODD);
        state ^ state >> 67
    };
    (0..len).map(|_| make(noise())).collect()
}

/// An error unless the two have the same bits.
pub fn assert_same<T: MpiType + Debug>(call: &str, got: &[T], want: &[T]) -> Result<()> {
    if cast_slice::<T, u8>(got) == cast_slice::<T, u8>(want) {
        return Ok(());
    }
    let first = got.iter().zip(want).enumerate().find(|(_, (a, b))| bytes_of(*a) != bytes_of(*b));
    let message = format!("{call} of {}: (index, (got, want)) = {first:?}", type_name::<T>());
    Err(Error::new(ErrorKind::Application, message))
}

pub trait Sample: MpiType + Debug {
    /// Any value at all.
    fn from_noise(noise: u128) -> Self;

    /// A value for which sums and products over four ranks are the same in any order.
    fn exact(noise: u128) -> Self {
        Self::from_noise(noise)
    }

    /// `None` where the operation is not defined.
    fn apply(op: ReduceOp, a: Self, b: Self) -> Option<Self>;

    /// The same value, without what an operation may choose freely.
    fn canonical(self, _: ReduceOp) -> Self {
        self
    }
}

impl Sample for bool {
    fn from_noise(noise: u128) -> Self {
        noise & 1 == 1
    }

    fn apply(op: ReduceOp, a: Self, b: Self) -> Option<Self> {
        Some(if matches!(op, ReduceOp::Sum | ReduceOp::Max) { a || b } else { a && b })
    }
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Sample for $type {
            fn from_noise(noise: u128) -> Self {
                noise as Self
            }

            fn apply(op: ReduceOp, a: Self, b: Self) -> Option<Self> {
                Some(match op {
                    ReduceOp::Sum => a.wrapping_add(b),
                    ReduceOp::Product => a.wrapping_mul(b),
                    ReduceOp::Min => a.min(b),
                    _ => a.max(b),
                })
            }
        }
    )+};
}
integers!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);

macro_rules! scalars {
    ($($type:ty),+) => {$(
        impl Sample for $type {
            /// One in four has every exponent bit set, so it is a NaN with a random payload.
            fn from_noise(noise: u128) -> Self {
                let any: Self = pod_read_unaligned(&bytes_of(&noise)[..size_of::<Self>()]);
                let mut bytes = bytes_of(&any).to_vec();
                if noise >> 126 == 0 {
                    let infinite = Self::from_c64(C64::new(f64::INFINITY, f64::INFINITY));
                    bytes.iter_mut().zip(bytes_of(&infinite)).for_each(|(byte, bits)| *byte |= bits);
                }
                pod_read_unaligned(&bytes)
            }

            fn exact(noise: u128) -> Self {
                let small = |noise: u128| (noise % 5) as f64 - 2.0;
                Self::from_c64(C64::new(small(noise), small(noise >> 64)))
            }

            fn apply(op: ReduceOp, a: Self, b: Self) -> Option<Self> {
                apply_to_scalars(op, a, b)
            }

            fn canonical(self, op: ReduceOp) -> Self {
                match op {
                    // The sign of a zero part of a complex product depends on the order.
                    ReduceOp::Product => Self::from_c64(self.to_c64() + C64::new(0.0, 0.0)),
                    _ if self.to_c64().is_nan() => Self::from_real(f64::NAN),
                    _ => self,
                }
            }
        }
    )+};
}
scalars!(f16, bf16, f32, f64, Complex<f16>, Complex<bf16>, Complex<f32>, Complex<f64>);

fn apply_to_scalars<T: Scalar>(op: ReduceOp, a: T, b: T) -> Option<T> {
    let (x, y) = (a.to_c64(), b.to_c64());
    Some(match op {
        ReduceOp::Sum => T::from_c64(x + y),
        ReduceOp::Product => T::from_c64(x * y),
        _ if T::KIND.complex => return None,
        _ if x.is_nan() || y.is_nan() => T::from_real(f64::NAN),
        _ if x.re.total_cmp(&y.re).is_lt() == (op == ReduceOp::Min) => a,
        _ => b,
    })
}
