//! Checks of any back end against plain reference kernels.

pub mod passes;
pub mod products;
mod reference;

use biloba::{C64, Scalar, ScalarKind};
use biloba_core::{Block, Device, with_scalar};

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
