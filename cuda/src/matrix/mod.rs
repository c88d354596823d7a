//! Local matrices on the GPU: the host's side of `kernels/product.cu`.
#![allow(unsafe_code)]

pub(crate) mod call;
mod csr;
mod format;
mod lazy;
mod nodes;
pub(crate) mod pattern;
pub(crate) mod refresh;
pub(crate) mod rows;
pub(crate) mod slices;

use std::sync::Arc;

use biloba_core::cpu::{Values, narrowest};
use biloba_core::memory::Buffer;
use biloba_core::{
    Block, C64, CsrView, DeviceMatrix, FusedDot, Pattern, Precision, Product, Result, ScalarKind,
    Storage, ensure,
};

use self::call::{Call, Operands, module_for};
use self::format::Format;
use self::pattern::DevicePattern;
use self::slices::Slices;
use crate::array::Array;
use crate::control::Sums;
use crate::small::SmallStep;
use crate::{Allocation, Gpu};

pub(crate) struct GpuMatrix {
    gpu: Gpu,
    shape: (usize, usize),
    entries: usize,
    /// What it was loaded in. It may be `stored` narrower.
    precision: Precision,
    stored: ScalarKind,
    format: Arc<Format>,
    values: Allocation,
}

impl GpuMatrix {
    /// It uses the threads of the current pool.
    pub(crate) fn new(gpu: &Gpu, matrix: CsrView<'_>, precision: Precision) -> Result<Self> {
        let (pattern, simd, complex) = (matrix.pattern(), gpu.host.simd(), matrix.kind().complex);
        let (stored, entries) =
            (matrix.kind().with(narrowest(simd, matrix, precision)?), pattern.columns().len());
        let format = DevicePattern::of(gpu, pattern).formats[usize::from(complex)]
            .get(|| Format::choose(gpu, pattern, complex, || DevicePattern::csr(gpu, pattern)))?;
        let values = if format.can_arrange(matrix) {
            let values = Allocation::zeros(
                gpu.queue(),
                format.slices().map_or(entries, Slices::len) * stored.bytes(),
            )?;
            refresh::arrange(gpu, matrix, format.slices(), stored, &values).map(|()| values)
        } else {
            let mut values = Values::new(simd, matrix, stored);
            match format.slices() {
                Some(slices) => slices.arrange(gpu, pattern, values.all()?, stored.bytes()),
                None => Allocation::from_slice(gpu.queue(), values.all()?),
            }
        }?;
        let shape = (pattern.height(), pattern.width());
        Ok(Self { gpu: gpu.clone(), shape, entries, precision, stored, format, values })
    }

    /// The product as a step of the kernel for small matrices, if it should be one.
    fn as_small_step(&self) -> Option<SmallStep> {
        let (Format::Rows(rows), height) = (&*self.format, self.shape.0) else { return None };
        (self.gpu.is_small(height, self.entries) && self.gpu.queue.is_capturing()).then(|| {
            SmallStep {
                values: Array::new(self.values.address(), self.stored),
                offsets: rows.csr.offsets.address(),
                columns: rows.csr.columns.address(),
                rows: height as u32,
                lanes_log2: rows::lanes_log2(self.entries / height.max(1)),
                ..SmallStep::default()
            }
        })
    }
}

impl DeviceMatrix for GpuMatrix {
    fn multiply(&self, product: Product<'_>, mut dot: Option<FusedDot<'_>>) -> Result<()> {
        let (Product { alpha, x, beta, addends, y }, gpu) = (product, &self.gpu);
        let shape = |block: &Block| (block.rows(), block.columns(), block.kind());
        let mut others =
            addends.iter().map(|&(_, addend)| addend).chain(dot.as_ref().map(|dot| dot.with));
        y.expect_columns(x)?;
        let fits =
            (y.rows(), x.rows()) == self.shape && others.all(|other| shape(other) == shape(y));
        ensure!(fits && addends.len() <= 2, InvalidInput, "the vectors do not fit");
        let module =
            module_for(self.stored, self.format.slices().map_or(1, Slices::block_size), x, y)?;
        for column in 0..x.columns() {
            let array = |block| Array::column(gpu, block, column);
            let (x, y, mut factors, mut terms) =
                (array(x)?, array(y)?, [C64::ZERO; 2], [Array::default(); 2]);
            for (at, &(factor, addend)) in addends.iter().enumerate() {
                (factors[at], terms[at]) = (factor, array(addend)?);
            }
            if let Some(step) = self.as_small_step().filter(|_| dot.is_none()) {
                let step = SmallStep { alpha, beta, factors, x, y, addends: terms, ..step };
                // SAFETY: the shapes and the types were checked.
                unsafe { gpu.launch_small(self.stored.complex, step)? };
                continue;
            }
            let (dot_with, sums) = match &mut dot {
                None => (0, Sums::None),
                Some(FusedDot { with, register: Some(register), .. }) => {
                    (array(with)?.start, Sums::Registers(*register))
                }
                Some(FusedDot { with, sums, .. }) => {
                    (array(with)?.start, Sums::Host(&mut sums[column..=column]))
                }
            };
            let addends = terms.map(|term| term.start);
            let operands = Operands {
                alpha,
                beta,
                factors,
                x: x.start,
                x_stride: 1,
                y: y.start,
                addends,
                dot_with,
            };
            gpu.with_control(sums, |mut control| {
                control.sums = (dot_with != 0).into();
                let call = Call { gpu, module, control, operands, values: self.values.address() };
                // SAFETY: the shapes and the types were checked.
                unsafe {
                    match &*self.format {
                        Format::Slices(slices) => slices.multiply(call),
                        Format::Rows(rows) => rows.multiply(call),
                    }
                }
            })?;
        }
        Ok(())
    }

    fn reload(&mut self, matrix: CsrView<'_>) -> Result<bool> {
        let (gpu, pattern) = (&self.gpu, matrix.pattern());
        let format =
            DevicePattern::of(gpu, pattern).formats[usize::from(matrix.kind().complex)].peek();
        let suits = format.is_some_and(|format| Arc::ptr_eq(&format, &self.format))
            && self.format.can_arrange(matrix)
            && gpu.host.install(|| narrowest(gpu.host.simd(), matrix, self.precision))?
                == self.stored.precision;
        if suits {
            refresh::arrange(gpu, matrix, self.format.slices(), self.stored, &self.values)?;
        }
        Ok(suits)
    }

    fn unpack(&self, pattern: &Pattern) -> Result<Buffer> {
        let stored = self.values.to_host()?;
        match self.format.slices() {
            Some(slices) => slices.unpack(pattern, stored.view(), self.stored.bytes()),
            None => Ok(stored),
        }
    }

    fn storage(&self) -> Storage {
        let (name, bytes) = match &*self.format {
            Format::Slices(slices) => (slices.name(), slices.index_bytes()),
            Format::Rows(rows) => ("CSR in bins by row length".into(), rows.index_bytes()),
        };
        Storage::new(name, self.stored.precision, bytes + self.values.bytes())
    }
}
