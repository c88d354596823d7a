//! Seeded values of every type, and what each operation should make of them.

use std::any::type_name;
use std::fmt::Debug;

use biloba::comm::{MpiType, ReduceOp};
use biloba::{C64, Complex, Error, ErrorKind, Result, Scalar, bf16, f16};
use bytemuck::{bytes_of, cast_slice, pod_read_unaligned};

pub const OPS: [ReduceOp; 4] = [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max];

/// The rank counts of the tests against the model, besides one.
pub const RANKS: [usize; 4] = [2, 3, 4, 7];

/// Every built-in operation, as `rank` passes it.
pub fn all_ops(rank: usize) -> Vec<ReduceOp> {
    [&OPS[..], &[ReduceOp::WideSum, ReduceOp::Mean, ReduceOp::PreMulSum(factor(rank))]].concat()
}

/// -3, -1, 1, 3 and so on.
fn factor(rank: usize) -> f64 {
    2.0 * rank as f64 - 3.0
}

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

/// `len` values that depend only on `seed` and `stream`.
pub fn values<T>(seed: u64, stream: usize, len: usize, make: impl Fn(u128) -> T) -> Vec<T> {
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

    /// A value for which sums and products over seven ranks are the same in any order.
    fn exact(noise: u128) -> Self {
        Self::from_noise(noise)
    }

    /// `None` where the operation is not defined.
    fn apply(op: ReduceOp, a: Self, b: Self) -> Option<Self>;

    /// A value that tries `op` hard, and gives a result that is the same in any order.
    fn input(_: ReduceOp, noise: u128) -> Self {
        Self::from_noise(noise)
    }

    /// The result of `op` for one value from each of the first ranks, where it is defined.
    fn reduce(op: ReduceOp, values: &[Self]) -> Option<Self>;

    /// The same value, without what an operation may choose freely.
    fn canonical(self, _: ReduceOp) -> Self {
        self
    }
}

fn fold<T: Sample>(op: ReduceOp, values: &[T]) -> Option<T> {
    let op = if op == ReduceOp::WideSum { ReduceOp::Sum } else { op };
    T::apply(op, values[0], values[0])?;
    values[1..].iter().try_fold(values[0], |a, &b| T::apply(op, a, b))
}

impl Sample for bool {
    fn reduce(op: ReduceOp, values: &[Self]) -> Option<Self> {
        fold(op, values).filter(|_| !matches!(op, ReduceOp::Mean | ReduceOp::PreMulSum(_)))
    }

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

            /// Half are next to an end of the range.
            fn input(_: ReduceOp, noise: u128) -> Self {
                let near = (noise % 3) as Self;
                [Self::MIN + near, Self::MAX - near, noise as Self, !noise as Self][(noise >> 126) as usize]
            }

            fn reduce(op: ReduceOp, values: &[Self]) -> Option<Self> {
                let sum = |term: &dyn Fn(usize, Self) -> Self| {
                    values.iter().enumerate().map(|(rank, &x)| term(rank, x)).fold(0, Self::wrapping_add)
                };
                let n = values.len() as Self;
                match op {
                    ReduceOp::PreMulSum(_) => Some(sum(&|rank, x| x.wrapping_mul(factor(rank) as i128 as Self))),
                    ReduceOp::Mean => {
                        let rests = sum(&|_, x| x.rem_euclid(n));
                        let floor = sum(&|_, x| x.div_euclid(n)).wrapping_add(rests / n);
                        Some(floor + Self::from(floor.cmp(&0).is_lt() && rests % n != 0))
                    }
                    _ => fold(op, values),
                }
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
                whole(noise, if Self::KIND.complex { 1 } else { 2 })
            }

            fn input(op: ReduceOp, noise: u128) -> Self {
                match op {
                    ReduceOp::Min | ReduceOp::Max => Self::from_noise(noise),
                    ReduceOp::Sum | ReduceOp::Product => Self::exact(noise),
                    // Sums of these are exact in f32, but not in a half type.
                    _ => whole(noise, 2000),
                }
            }

            fn reduce(op: ReduceOp, values: &[Self]) -> Option<Self> {
                round_once(op, values).or_else(|| fold(op, values))
            }

            fn apply(op: ReduceOp, a: Self, b: Self) -> Option<Self> {
                apply_to_scalars(op, a, b)
            }

            fn canonical(self, op: ReduceOp) -> Self {
                match op {
                    // The sign of a zero that comes from products depends on the order.
                    ReduceOp::Product | ReduceOp::PreMulSum(_) => Self::from_c64(self.to_c64() + C64::new(0.0, 0.0)),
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

/// A value with whole parts from `-bound` to `bound`.
fn whole<T: Scalar>(noise: u128, bound: u64) -> T {
    let part = |noise: u64| (noise % (2 * bound + 1)) as f64 - bound as f64;
    T::from_c64(C64::new(part(noise as u64), part((noise >> 64) as u64)))
}

/// The exact result, rounded, if `op` promises that.
fn round_once<T: Scalar>(op: ReduceOp, values: &[T]) -> Option<T> {
    let wide = values.iter().map(|value| value.to_c64());
    Some(T::from_c64(match op {
        ReduceOp::WideSum => wide.sum(),
        ReduceOp::Mean => wide.sum::<C64>() / values.len() as f64,
        ReduceOp::PreMulSum(_) => wide.enumerate().map(|(rank, value)| value * factor(rank)).sum(),
        _ => return None,
    }))
}
