#![no_main]

use biloba::io::{PetscScalar, ReadOptions};
use biloba_fuzz::check;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Every other type can be inferred.
    for scalar in [None, Some(PetscScalar::ComplexF32), Some(PetscScalar::F128)] {
        check(bytes, ReadOptions::new().petsc_scalar(scalar), ".petsc");
    }
    check(bytes, ReadOptions::new().symmetric(true), ".petsc");
});
