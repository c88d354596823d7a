//! What several test binaries share.
#![allow(dead_code, unused_macros, unused_imports, reason = "each binary uses a part")]

use std::io::{self, Write};

use biloba::{C64, Precision, Scalar, ScalarKind};
use biloba_core::cpu::Simd;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Calls `$function::<T>(...)` for each of the eight scalars.
macro_rules! for_each_scalar {
    ($function:ident $arguments:tt) => {{
        use biloba::{Complex, bf16, f16};
        $function::<f16> $arguments;
        $function::<bf16> $arguments;
        $function::<f32> $arguments;
        $function::<f64> $arguments;
        $function::<Complex<f16>> $arguments;
        $function::<Complex<bf16>> $arguments;
        $function::<Complex<f32>> $arguments;
        $function::<Complex<f64>> $arguments;
    }};
}
pub(crate) use for_each_scalar;

/// A fixed seed, and no files of past failures.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Whether this processor runs the segment kernel. If not, says that `what` is skipped.
pub fn can_test_segments(what: &str) -> bool {
    let has_avx512 = Simd::best() != Simd::best().without_avx512();
    if !has_avx512 {
        // The harness would capture `eprintln!`, and hide it since the test passes.
        let _ = writeln!(io::stderr(), "SKIPPED: {what}, which needs AVX-512");
    }
    has_avx512
}

pub fn any_precision() -> impl Strategy<Value = Precision> {
    prop::sample::select(Precision::ALL)
}

/// The nearest number of that type.
pub fn round(kind: ScalarKind, value: C64) -> C64 {
    biloba_core::with_scalar!(kind, |T| T::from_c64(value).to_c64())
}

/// Repeatable numbers for bulk data, which would take too long to shrink one by one.
pub struct Noise(pub u64);

impl Noise {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (((self.0 >> 32) * bound as u64) >> 32) as usize
    }

    /// A value of `kind` with parts in (-1, 1) and all digits in use.
    pub fn value(&mut self, kind: ScalarKind) -> C64 {
        let mut part = || (self.below(1 << 30) as f64 / f64::from(1 << 29) - 1.0) * 0.999;
        round(kind, C64::new(part(), part()))
    }

    /// A value of `kind` with whole parts from -2 to 2, on which arithmetic is exact.
    pub fn whole(&mut self, kind: ScalarKind) -> C64 {
        round(kind, C64::new(self.below(5) as f64 - 2.0, self.below(5) as f64 - 2.0))
    }
}
