//! The halo block on the GPU. Its product reads the ghosts as they arrive, so nothing is unpacked.
#![allow(unsafe_code)]

use biloba_core::cpu::Values;
use biloba_core::{
    Block, C64, DeviceHalo, FusedDot, HaloView, Precision, Result, ScalarKind, ensure,
};
use bytemuck::{Pod, Zeroable};

use crate::array::Array;
use crate::control::Sums;
use crate::matrix::call::{Call, Operands, module_for};
use crate::matrix::pattern::DevicePattern;
use crate::matrix::rows::BinnedRows;
use crate::{Address, Allocation, BLOCK, Gpu, Module};

pub(crate) struct GpuHalo {
    gpu: Gpu,
    stored: ScalarKind,
    exports: Allocation,
    entries: BinnedRows,
    values: Allocation,
    ghosts: usize,
    /// The rows that `x` and `y` must have at least.
    reach: (usize, usize),
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct PackArguments {
    count: u64,
    rows: u64,
    columns: u64,
    exports: Address,
    x: Address,
    packed: Address,
}

impl GpuHalo {
    pub(crate) fn new(gpu: &Gpu, halo: HaloView<'_>, precision: Precision) -> Result<Self> {
        let (pattern, stored) = (halo.entries.pattern(), halo.entries.kind().with(precision));
        let mut values = Values::new(gpu.host.simd(), halo.entries, stored);
        let values = gpu.host.install(|| values.all())?;
        let reach = |rows: &[u32]| rows.iter().max().map_or(0, |&last| last as usize + 1);
        Ok(Self {
            gpu: gpu.clone(),
            stored,
            exports: Allocation::from_slice(gpu.queue(), halo.exports)?,
            entries: BinnedRows::new(gpu, pattern, DevicePattern::csr(gpu, pattern)?, |row| {
                halo.rows[row]
            })?,
            values: Allocation::from_slice(gpu.queue(), values)?,
            ghosts: pattern.width(),
            reach: (reach(halo.exports), reach(halo.rows)),
        })
    }
}

impl DeviceHalo for GpuHalo {
    fn unpack(&self) -> Result<biloba_core::memory::Buffer> {
        self.values.to_host()
    }

    fn pack(&self, x: &Block, packed: &mut Block) -> Result<()> {
        let (gpu, count) = (&self.gpu, self.exports.bytes() / size_of::<u32>());
        let fits = x.rows() >= self.reach.0
            && (packed.kind(), packed.rows()) == (x.kind(), count * x.columns());
        ensure!(fits, InvalidInput, "the vectors do not fit the halo");
        let arguments = PackArguments {
            count: count as u64,
            rows: x.rows() as u64,
            columns: x.columns() as u64,
            exports: self.exports.address(),
            x: Array::column(gpu, x, 0)?.start,
            packed: Array::column(gpu, packed, 0)?.start,
        };
        let module = Module::Pack(x.kind().bytes());
        let blocks = gpu.grid(module, c"pack", packed.rows().div_ceil(BLOCK))?;
        // SAFETY: the sizes were checked.
        unsafe { gpu.launch(module, c"pack", blocks, &arguments) }
    }

    fn add_product(
        &self,
        alpha: C64,
        ghosts: &Block,
        y: &mut Block,
        dot: Option<FusedDot<'_>>,
    ) -> Result<()> {
        let (gpu, columns) = (&self.gpu, y.columns());
        let fits = y.rows() >= self.reach.1 && ghosts.rows() == self.ghosts * columns;
        ensure!(fits, InvalidInput, "the vectors do not fit the halo");
        ensure!(dot.is_none(), InvalidInput, "a GPU takes the dot after the whole product");
        let module = module_for(self.stored, 1, ghosts, y)?;
        (0..columns).try_for_each(|column| {
            let x = Array::column(gpu, ghosts, 0)?.start + (column * y.kind().bytes()) as Address;
            let y = Array::column(gpu, y, column)?.start;
            let operands = Operands {
                alpha,
                beta: C64::ONE,
                x,
                x_stride: columns as u64,
                y,
                ..Operands::default()
            };
            gpu.with_control(Sums::None, |control| {
                let call = Call { gpu, module, control, operands, values: self.values.address() };
                // SAFETY: the sizes and types were checked.
                unsafe { self.entries.multiply(call) }
            })
        })
    }
}
