//! Elementwise sums, products, minima and maxima of two buffers: the steps of a reduction.

use bytemuck::{Pod, bytes_of, bytes_of_mut, pod_read_unaligned};
use half::{bf16, f16};

use super::convert::{Real, lanes};
use super::simd::{Isa, LANES, Simd, vectorize};
use crate::{ElementKind, Precision, Result, ScalarKind, ensure};

/// A built-in way to combine the values of all ranks, element by element.
///
/// Integers wrap on overflow. Half types compute in f32 and round after each step. For `bool`,
/// sum and max are "or", and product and min are "and".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum ReduceOp {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The least value, or NaN if any is NaN. -0 is less than +0. Not for complex types.
    Min,
    /// The greatest value, or NaN if any is NaN. +0 is greater than -0. Not for complex types.
    Max,
}

impl ReduceOp {
    /// An error unless this operation is defined for `kind`.
    #[doc(hidden)]
    #[inline]
    pub fn check(self, kind: ElementKind) -> Result<()> {
        if let (Self::Min | Self::Max, ElementKind::Scalar(scalar)) = (self, kind) {
            ensure!(!scalar.complex, InvalidInput, "{scalar} values have no order, so no {self}");
        }
        Ok(())
    }
}

/// Sets each element of `later` to `op` of the same element of `earlier` and itself. The buffers
/// need no alignment.
///
/// # Panics
/// If the lengths differ, or `op` is not defined for `kind`.
pub fn reduce(simd: Simd, kind: ElementKind, op: ReduceOp, earlier: &[u8], later: &mut [u8]) {
    assert_eq!(earlier.len(), later.len(), "lengths differ");
    op.check(kind).expect("the caller checks the operation");
    let buffers = Buffers { earlier, later };

    macro_rules! integers {
        ($signed:expr, $Signed:ty, $Unsigned:ty) => {
            vectorize!(simd, |_isa| match (op, $signed) {
                (ReduceOp::Sum, _) => buffers.combine(<$Unsigned>::wrapping_add),
                (ReduceOp::Product, _) => buffers.combine(<$Unsigned>::wrapping_mul),
                (ReduceOp::Min, true) => buffers.combine(<$Signed>::min),
                (ReduceOp::Max, true) => buffers.combine(<$Signed>::max),
                (ReduceOp::Min, false) => buffers.combine(<$Unsigned>::min),
                (ReduceOp::Max, false) => buffers.combine(<$Unsigned>::max),
            })
        };
    }
    // On the bits, so that the result is one of the inputs, and the same in either order.
    macro_rules! extreme {
        ($Float:ty, $Bits:ty, $pick:ident) => {
            buffers.combine(
                #[inline(always)]
                |a: $Bits, b: $Bits| {
                    let is_nan = |x: $Bits| x & <$Bits>::MAX > <$Float>::INFINITY.to_bits() as _;
                    // Its own inverse: orders floats as their bits order as signed integers.
                    let rank = |x: $Bits| x ^ (x >> (<$Bits>::BITS - 1) & <$Bits>::MAX);
                    match (is_nan(a), is_nan(b)) {
                        (false, false) => rank(rank(a).$pick(rank(b))),
                        (true, true) => a.max(b),
                        (true, false) => a,
                        (false, true) => b,
                    }
                },
            )
        };
    }
    macro_rules! floats {
        ($complex:expr, $Float:ty, $Compute:ty, $Bits:ty) => {
            vectorize!(simd, |isa| match op {
                ReduceOp::Min => extreme!($Float, $Bits, min),
                ReduceOp::Max => extreme!($Float, $Bits, max),
                ReduceOp::Sum => buffers.compute::<$Float, $Compute>(isa, sum),
                ReduceOp::Product if $complex =>
                    buffers.compute::<$Float, $Compute>(isa, complex_product),
                ReduceOp::Product => buffers.compute::<$Float, $Compute>(isa, product),
            })
        };
    }

    match kind {
        ElementKind::Bool => match op {
            ReduceOp::Sum | ReduceOp::Max => buffers.combine(|a: u8, b| a | b),
            ReduceOp::Product | ReduceOp::Min => buffers.combine(|a: u8, b| a & b),
        },
        ElementKind::Integer { signed, bytes: 1 } => integers!(signed, i8, u8),
        ElementKind::Integer { signed, bytes: 2 } => integers!(signed, i16, u16),
        ElementKind::Integer { signed, bytes: 4 } => integers!(signed, i32, u32),
        ElementKind::Integer { signed, bytes: 8 } => integers!(signed, i64, u64),
        ElementKind::Integer { signed, .. } => integers!(signed, i128, u128),
        ElementKind::Scalar(ScalarKind { precision, complex }) => match precision {
            Precision::F16 => floats!(complex, f16, f32, i16),
            Precision::Bf16 => floats!(complex, bf16, f32, i16),
            Precision::F32 => floats!(complex, f32, f32, i32),
            Precision::F64 => floats!(complex, f64, f64, i64),
        },
    }
}

struct Buffers<'a> {
    earlier: &'a [u8],
    later: &'a mut [u8],
}

impl Buffers<'_> {
    /// Combines the buffers a `Block` at a time. A last, partial block is padded with zeros.
    #[inline(always)]
    fn combine<Block: Pod>(self, op: impl Fn(Block, Block) -> Block) {
        let whole = self.later.len() / size_of::<Block>() * size_of::<Block>();
        let (earlier, earlier_tail) = self.earlier.split_at(whole);
        let (later, later_tail) = self.later.split_at_mut(whole);
        for i in 0..whole / size_of::<Block>() {
            let block = i * size_of::<Block>()..(i + 1) * size_of::<Block>();
            let (a, b) = (&earlier[block.clone()], &mut later[block]);
            b.copy_from_slice(bytes_of(&op(pod_read_unaligned(a), pod_read_unaligned(b))));
        }
        let tail = later_tail.len();
        if tail > 0 {
            let (mut a, mut b) = (Block::zeroed(), Block::zeroed());
            bytes_of_mut(&mut a)[..tail].copy_from_slice(earlier_tail);
            bytes_of_mut(&mut b)[..tail].copy_from_slice(later_tail);
            later_tail.copy_from_slice(&bytes_of(&op(a, b))[..tail]);
        }
    }

    /// Combines values stored as `S` by arithmetic in `C`.
    #[inline(always)]
    fn compute<S: Real, C: Real>(
        self,
        isa: impl Isa,
        op: impl Fn([C; LANES], [C; LANES]) -> [C; LANES],
    ) {
        self.combine(
            #[inline(always)]
            |a, b| C::to_lanes::<S>(isa, op(S::to_lanes(isa, a), S::to_lanes(isa, b))),
        );
    }
}

#[inline(always)]
fn sum<C: Real>(a: [C; LANES], b: [C; LANES]) -> [C; LANES] {
    lanes!(|i| a[i] + b[i])
}

#[inline(always)]
fn product<C: Real>(a: [C; LANES], b: [C; LANES]) -> [C; LANES] {
    lanes!(|i| a[i] * b[i])
}

/// Real parts are in the even lanes, and imaginary parts in the odd ones.
#[inline(always)]
fn complex_product<C: Real>(a: [C; LANES], b: [C; LANES]) -> [C; LANES] {
    lanes!(|i| {
        let (by_real, by_imaginary) = (a[i & !1] * b[i], a[i | 1] * b[i ^ 1]);
        if i % 2 == 0 { by_real - by_imaginary } else { by_real + by_imaginary }
    })
}
