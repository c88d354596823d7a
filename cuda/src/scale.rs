//! Reductions over one rank: a copy, or `kernels/scale.cu`.
#![allow(unsafe_code)]

use biloba_core::{ElementKind, Result, ScalarKind, ensure, error};
use bytemuck::{Pod, Zeroable};

use crate::{Address, BLOCK, Gpu, Module, Span};

/// What a pre-multiplied sum scales by.
#[derive(Clone, Copy, Debug)]
pub enum Factor<'a> {
    /// A number, which for integers is whole.
    Value(f64),
    /// The reciprocal of a whole number, by which values are divided.
    Reciprocal(usize),
    /// One value of the buffers' type, which is not complex. It is read when the kernel runs.
    OnDevice(Span<'a>),
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Arguments {
    from: Address,
    to: Address,
    count: u64,
    factor: Address,
    whole_factor: u64,
    real_factor: f64,
    divisor: f64,
}

impl Gpu {
    /// Queues `to = factor * from`, for values of type `element`. The spans are apart or the same.
    pub fn scale(
        &self,
        element: ElementKind,
        factor: Factor<'_>,
        from: Span<'_>,
        to: Span<'_>,
    ) -> Result<()> {
        let part = match element {
            ElementKind::Scalar(kind) => ElementKind::Scalar(ScalarKind { complex: false, ..kind }),
            ElementKind::Integer { bytes: bytes @ ..=8, .. } => {
                ElementKind::Integer { signed: false, bytes }
            }
            _ => return Err(error!(InvalidInput, "a GPU cannot scale {element} values")),
        };
        let place = |span: Span<'_>, bytes| {
            let address = span.expect(self.queue(), bytes)?;
            ensure!(address % part.bytes() as Address == 0, InvalidInput, "a span is misaligned");
            Ok(address)
        };
        let (factor, value, divisor) = match factor {
            Factor::Value(value) => (0, value, 1),
            Factor::Reciprocal(divisor) => (0, 1.0, divisor.max(1)),
            Factor::OnDevice(span) => (place(span, part.bytes())?, 0.0, 1),
        };
        let arguments = Arguments {
            from: place(from, to.bytes())?,
            to: place(to, from.bytes())?,
            count: (to.bytes() / part.bytes()) as u64,
            factor,
            whole_factor: value as i128 as u64,
            real_factor: value,
            divisor: divisor as f64,
        };
        let blocks = self.grid(Module::Scale(part), c"scale", to.bytes().div_ceil(16 * BLOCK))?;
        // SAFETY: the spans were checked.
        unsafe { self.launch(Module::Scale(part), c"scale", blocks, &arguments) }
    }
}
