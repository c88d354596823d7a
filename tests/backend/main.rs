//! Every back end against plain reference kernels.

mod passes;
mod products;
mod reference;
#[path = "../support/mod.rs"]
mod support;

use std::sync::{Arc, LazyLock};

use biloba::{C64, Scalar, ScalarKind};
use biloba_core::cpu::{Cpu, Simd};
use biloba_core::{Block, Device, with_scalar};

/// Both instruction sets, on one thread and on several.
static CPUS: LazyLock<Vec<Device>> = LazyLock::new(|| {
    let cpu = |threads, simd| Arc::new(Cpu::new(threads, simd).unwrap()) as Device;
    vec![cpu(1, Simd::best()), cpu(3, Simd::best()), cpu(2, Simd::Portable)]
});

fn upload(device: &Device, kind: ScalarKind, columns: &[Vec<C64>]) -> Block {
    let mut block = Block::zeros(device, kind, columns[0].len(), columns.len()).unwrap();
    with_scalar!(kind, |T| {
        let values: Vec<T> = columns.iter().flatten().map(|&value| T::from_c64(value)).collect();
        block.upload(&values).unwrap();
    });
    block
}

fn download(block: &Block) -> Vec<C64> {
    with_scalar!(block.kind(), |T| block
        .download::<T>()
        .unwrap()
        .into_iter()
        .map(T::to_c64)
        .collect())
}
