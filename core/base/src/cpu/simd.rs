//! Run-time choice of instruction set.
//!
//! A kernel is written once, as `#[inline(always)]` code over short arrays that the compiler
//! turns into vectors. [`vectorize!`] compiles it for each [`Isa`] and runs the chosen one.
#![allow(unsafe_code)]

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::field::{Field, Stored};

/// How many values a kernel handles at once.
pub const LANES: usize = 8;

/// How many values a kernel for small blocks handles at once.
pub const QUAD: usize = 4;

/// How many bytes ahead each operand is prefetched. That is past a tile, so that all streams of
/// a pass stay in flight, though its steps take turns.
pub const AHEAD: usize = 4096;

/// An instruction set that this processor is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Simd {
    /// What every processor of the target architecture has.
    Portable,
    /// AVX2, FMA and F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    /// Those, and AVX-512 for the few kernels that gain from it.
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
}

impl Simd {
    /// The fastest set available.
    #[inline]
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
        {
            let has_avx512 = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("popcnt");
            return if has_avx512 { Self::Avx512(Avx512(Avx2(()))) } else { Self::Avx2(Avx2(())) };
        }
        Self::Portable
    }

    /// The same set without AVX-512.
    #[must_use]
    pub fn without_avx512(self) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Self::Avx512(Avx512(avx2)) = self {
            return Self::Avx2(avx2);
        }
        self
    }

    /// Whether its kernels fuse multiply-adds of their own accord.
    pub fn fuses(self) -> bool {
        self != Self::Portable || Portable::FUSED
    }
}

/// Evaluates the body compiled for `$simd`, with `$isa` bound to its [`Isa`].
#[macro_export]
macro_rules! vectorize {
    ($simd:expr, |$isa:ident| $body:expr) => {
        match $simd {
            $crate::cpu::Simd::Portable => {
                let $isa = $crate::cpu::simd::Portable;
                $isa.enter(
                    #[inline(always)]
                    || $body,
                )
            }
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::Simd::Avx2($isa)
            | $crate::cpu::Simd::Avx512($crate::cpu::simd::Avx512 { 0: $isa, .. }) => $isa.enter(
                #[inline(always)]
                || $body,
            ),
        }
    };
}
pub use vectorize;

/// The operations that the compiler cannot derive from plain code.
pub trait Isa: Copy {
    /// Whether a fused multiply-add is one instruction. Elsewhere it is a slow library call.
    const FUSED: bool;

    /// The same numbers in f32.
    fn widen_f16(self, values: [f16; LANES]) -> [f32; LANES];

    /// The nearest numbers in f16.
    fn narrow_f16(self, values: [f32; LANES]) -> [f16; LANES];

    /// Widens four real values.
    #[inline(always)]
    fn load_quad<V: Stored<X>, X: Field>(self, values: [V; QUAD]) -> [X; QUAD] {
        load_padded(self, values)
    }

    /// `a b + c`, for four or eight real values. Left to itself, the compiler splits a register
    /// with an unused lane.
    #[inline(always)]
    fn mul_add_lanes<X: Field, const N: usize>(
        self,
        a: [X; N],
        b: [X; N],
        mut c: [X; N],
    ) -> [X; N] {
        for i in 0..N {
            c[i] = a[i].mul_add(self, b[i], c[i]);
        }
        c
    }

    /// Asks for the cache line at `address`, which need not be valid.
    #[inline(always)]
    fn prefetch<T>(self, _address: *const T) {}

    /// The same, but only as far as the second-level cache.
    #[inline(always)]
    fn prefetch_outer<T>(self, _address: *const T) {}

    /// Asks for the `T` that lies `distance` bytes past `now`. The hardware's own prefetcher keeps
    /// too few lines of a stream in flight to fill the bus.
    #[inline(always)]
    fn prefetch_ahead<T>(self, now: *const T, distance: usize) {
        for line in 0..size_of::<T>().div_ceil(64) {
            self.prefetch(now.wrapping_byte_add(distance + 64 * line));
        }
    }

    /// The same, for a stream that is read once. The second-level cache can wait for more lines at
    /// a time than the first.
    #[inline(always)]
    fn prefetch_stream<T>(self, now: *const T, distance: usize) {
        for line in 0..size_of::<T>().div_ceil(64) {
            self.prefetch_outer(now.wrapping_byte_add(distance + 64 * line));
        }
    }
}

#[inline(always)]
fn load_padded<V: Stored<X>, X: Field>(isa: impl Isa, values: [V; QUAD]) -> [X; QUAD] {
    let mut lanes = [V::zero(); LANES];
    lanes[..QUAD].copy_from_slice(&values);
    let [a, b, c, d, ..] = V::load(isa, lanes);
    [a, b, c, d]
}

/// What every processor of the target architecture has.
#[derive(Clone, Copy)]
pub struct Portable;

impl Portable {
    /// Runs `kernel`, which is compiled for this set if it is inlined.
    #[inline(never)]
    pub fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }
}

impl Isa for Portable {
    const FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

    #[inline(always)]
    fn widen_f16(self, values: [f16; LANES]) -> [f32; LANES] {
        let mut wide = [0.0; LANES];
        values.convert_to_f32_slice(&mut wide);
        wide
    }

    #[inline(always)]
    fn narrow_f16(self, values: [f32; LANES]) -> [f16; LANES] {
        let mut narrow = [f16::ZERO; LANES];
        narrow.convert_from_f32_slice(&values);
        narrow
    }
}

/// `I` with multiply-adds fused whatever they cost, which is the one rule of reproducible results.
#[derive(Clone, Copy)]
pub struct Fused<I>(pub I);

impl<I: Isa> Isa for Fused<I> {
    const FUSED: bool = true;

    #[inline(always)]
    fn widen_f16(self, values: [f16; LANES]) -> [f32; LANES] {
        self.0.widen_f16(values)
    }

    #[inline(always)]
    fn narrow_f16(self, values: [f32; LANES]) -> [f16; LANES] {
        self.0.narrow_f16(values)
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        self.0.prefetch(address);
    }

    #[inline(always)]
    fn prefetch_outer<T>(self, address: *const T) {
        self.0.prefetch_outer(address);
    }
}

/// Proof that the processor has AVX2, FMA and F16C.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx2(());

/// Proof that it also has AVX-512 F, BW and VL, and POPCNT.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// So that other crates cannot forge the proof.
#[non_exhaustive]
pub struct Avx512(pub Avx2);

#[cfg(target_arch = "x86_64")]
impl Avx512 {
    /// Runs `kernel`, which is compiled for this set if it is inlined.
    #[inline(always)]
    pub fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,popcnt")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves that the features are present.
        unsafe { enabled(kernel) }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Avx2, Field, Isa, LANES, QUAD, Stored, f16, load_padded};

    impl Avx2 {
        /// Runs `kernel`, which is compiled for this set if it is inlined.
        #[inline(always)]
        pub fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx2,fma,f16c")]
            fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
                kernel()
            }
            // SAFETY: `self` proves that the features are present.
            unsafe { enabled(kernel) }
        }
    }

    impl Isa for Avx2 {
        const FUSED: bool = true;

        #[inline(always)]
        fn widen_f16(self, values: [f16; LANES]) -> [f32; LANES] {
            // SAFETY: `self` proves that F16C is present.
            cast(unsafe { _mm256_cvtph_ps(cast(values)) })
        }

        #[inline(always)]
        fn narrow_f16(self, values: [f32; LANES]) -> [f16; LANES] {
            // SAFETY: `self` proves that F16C is present.
            cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(values)) })
        }

        #[inline(always)]
        fn load_quad<V: Stored<X>, X: Field>(self, values: [V; QUAD]) -> [X; QUAD] {
            match (size_of::<V>(), size_of::<X>()) {
                (4, 4) | (8, 8) => cast(values),
                // SAFETY: `self` proves that AVX is present.
                (4, 8) => cast(unsafe { _mm256_cvtps_pd(cast(values)) }),
                _ => load_padded(self, values),
            }
        }

        #[inline(always)]
        fn mul_add_lanes<X: Field, const N: usize>(
            self,
            a: [X; N],
            b: [X; N],
            c: [X; N],
        ) -> [X; N] {
            // SAFETY: `self` proves that FMA is present.
            unsafe {
                match (size_of::<X>(), N) {
                    (4, QUAD) => cast(_mm_fmadd_ps(cast(a), cast(b), cast(c))),
                    (4, _) => cast(_mm256_fmadd_ps(cast(a), cast(b), cast(c))),
                    (_, QUAD) => cast(_mm256_fmadd_pd(cast(a), cast(b), cast(c))),
                    _ => {
                        let [a, b, c]: [[__m256d; 2]; 3] = cast([a, b, c]);
                        cast([_mm256_fmadd_pd(a[0], b[0], c[0]), _mm256_fmadd_pd(a[1], b[1], c[1])])
                    }
                }
            }
        }

        #[inline(always)]
        fn prefetch<T>(self, address: *const T) {
            // SAFETY: a prefetch never faults, whatever the address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }

        #[inline(always)]
        fn prefetch_outer<T>(self, address: *const T) {
            // SAFETY: as above.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        }
    }
}
