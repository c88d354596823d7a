//! What the launches of a product share, whatever the format.

use biloba_core::{Block, C64, Result, ScalarKind, ensure};
use bytemuck::{Pod, Zeroable};

use crate::control::Control;
use crate::{Address, Gpu, Module};

/// One column of `y = alpha A x + beta y + addends`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Operands {
    pub alpha: C64,
    pub beta: C64,
    pub factors: [C64; 2],
    pub x: Address,
    pub x_stride: u64,
    pub y: Address,
    pub addends: [Address; 2],
    pub dot_with: Address,
}

/// A product for a format to launch. All its arrays are on `gpu`, and have the module's types.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub gpu: &'a Gpu,
    pub module: Module,
    pub control: Control,
    pub operands: Operands,
    pub values: Address,
}

/// The module that multiplies vectors like `y` by values of type `stored`, in blocks of `size`.
pub(crate) fn module_for(stored: ScalarKind, size: usize, x: &Block, y: &Block) -> Result<Module> {
    let compute = y.kind();
    let fits = compute == compute.compute()
        && compute.complex == stored.complex
        && compute.bytes() >= stored.bytes();
    ensure!(fits && x.kind() == compute, InvalidInput, "a {stored} matrix cannot give {compute}");
    Ok(Module::Product { stored: stored.precision, compute, size })
}

/// The grid of a product. With a dot, blocks take several tiles each, so that few sums are left to join.
pub(super) fn blocks(
    gpu: &Gpu,
    (module, kernel): (Module, &'static std::ffi::CStr),
    control: &Control,
    tiles: usize,
) -> Result<usize> {
    Ok(if control.sums > 0 { gpu.grid(module, kernel, tiles)?.max(1) } else { tiles })
}
