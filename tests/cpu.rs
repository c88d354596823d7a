//! The CPU back end against plain reference kernels.

#[path = "support/kernels/mod.rs"]
mod kernels;
mod support;

use std::sync::{Arc, LazyLock};

use biloba_core::Device;
use biloba_core::cpu::{Cpu, Simd};
use proptest::prelude::*;

use crate::kernels::products::Family;
use crate::kernels::{passes, products};
use crate::support::{can_test_segments, seeded};

/// Each instruction set, on one thread and on several.
static CPUS: LazyLock<Vec<Device>> = LazyLock::new(|| {
    let cpu = |threads, simd| Arc::new(Cpu::new(threads, simd).unwrap()) as Device;
    vec![
        cpu(1, Simd::best()),
        cpu(3, Simd::best()),
        cpu(1, Simd::best().without_avx512()),
        cpu(2, Simd::Portable),
    ]
});

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn passes_match_the_reference(case in passes::any_case()) {
        CPUS.iter().try_for_each(|device| passes::matches_reference(device, &case))?;
    }

    #[test]
    fn products_match_the_reference(case in products::any_case()) {
        CPUS.iter().try_for_each(|device| products::matches_reference(device, &case))?;
    }
}

#[test]
fn conversions_and_nan() {
    for device in CPUS.iter() {
        passes::conversions_round_once(device);
        passes::nan_is_kept_unless_overwritten(device);
    }
}

#[test]
fn each_structure_gets_its_format_in_every_precision() {
    let expectations = [
        (Family::Stencil, false, "5 diagonals"),
        (Family::Stencil, true, "5 symmetric diagonals"),
        (Family::Nodes { size: 3, missing: 0 }, false, "3x3 blocks"),
        (Family::Nodes { size: 3, missing: 1 }, true, "symmetric 3x3 blocks"),
        (Family::Nodes { size: 2, missing: 1 }, true, "symmetric 2x2 blocks"),
        (Family::Nodes { size: 4, missing: 0 }, true, "symmetric 4x4 blocks"),
        (Family::Nodes { size: 5, missing: 1 }, false, "5x5 blocks"),
        (Family::Nodes { size: 6, missing: 1 }, true, "symmetric 6x6 blocks"),
        (Family::Mesh, false, "slices with 16-bit columns"),
        (Family::Wide, false, "slices with 32-bit columns"),
        (Family::Uneven, false, "CSR"),
    ];
    for (family, symmetric, format) in expectations {
        products::gets_format(&CPUS[2], (family, 1500), symmetric, format);
    }
}

#[test]
fn lines_get_segments_with_avx512_and_slices_without() {
    products::gets_format(&CPUS[2], (Family::Lines, 1500), false, "slices with 16-bit columns");
    if can_test_segments("the segment kernel") {
        products::gets_format(
            &CPUS[0],
            (Family::Lines, 1500),
            false,
            "segments with 8-bit columns",
        );
    }
}
