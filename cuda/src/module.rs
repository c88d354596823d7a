//! The variants of the kernel sources, each of which is compiled on first use.

use biloba_core::{ElementKind, Precision, ScalarKind};

use crate::pass::STEPS_PER_LAUNCH;

/// The threads in every block.
pub const BLOCK: usize = 256;

/// One file of `kernels/`, with its types chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Module {
    /// Vector passes, in which no column is wider than this. F16 stands for both half types.
    Pass(ScalarKind),
    /// Sparse products.
    Product {
        /// The precision of the matrix.
        stored: Precision,
        /// The type of the vectors.
        compute: ScalarKind,
    },
    /// The packing of halos, for values of this many bytes.
    Pack(usize),
    /// The pre-multiplied sum of one rank, for a real or an unsigned type.
    Scale(ElementKind),
}

impl Module {
    /// Every module that can be asked for.
    pub fn all() -> Vec<Self> {
        let scalars = || {
            let both = |&precision| [false, true].map(|complex| ScalarKind { precision, complex });
            Precision::ALL.iter().flat_map(both)
        };
        let passes = scalars().filter(|kind| kind.precision != Precision::Bf16).map(Self::Pass);
        let products = scalars().filter(|&kind| kind == kind.compute()).flat_map(|compute| {
            let fits = move |stored: &&Precision| stored.bytes() <= compute.precision.bytes();
            Precision::ALL.iter().filter(fits).map(move |&stored| Self::Product { stored, compute })
        });
        let integers = [1, 2, 4, 8].map(|bytes| ElementKind::Integer { signed: false, bytes });
        let reals = scalars().filter(|kind| !kind.complex).map(ElementKind::Scalar);
        let scales = reals.chain(integers).map(Self::Scale);
        passes.chain(products).chain([4, 8, 16].map(Self::Pack)).chain(scales).collect()
    }

    /// The whole source, but for the definitions of `kernels/ptx.cuh`, which go before it.
    pub fn source(self) -> String {
        let (choices, body) = match self {
            Self::Pass(widest) => (
                format!(
                    "using Compute = {}; using Wide = {};\n\
                     constexpr u32 WIDEST = {}, PACKS = {}, STEPS = {STEPS_PER_LAUNCH};",
                    name(widest.compute()),
                    name(widest.wide()),
                    widest.bytes(),
                    packs(widest),
                ),
                include_str!("../kernels/pass.cu"),
            ),
            Self::Product { stored, compute } => (
                format!(
                    "using Stored = {}; using Compute = {};",
                    name(compute.with(stored)),
                    name(compute)
                ),
                include_str!("../kernels/product.cu"),
            ),
            Self::Pack(bytes) => {
                (format!("constexpr u32 BYTES = {bytes};"), include_str!("../kernels/pack.cu"))
            }
            Self::Scale(element) => {
                let (item, compute) = match element {
                    ElementKind::Scalar(kind) => (name(kind), name(kind.compute())),
                    ElementKind::Integer { bytes, .. } => (format!("u{}", 8 * bytes), "u64".into()),
                    ElementKind::Bool => unreachable!("refused before a launch"),
                };
                (
                    format!("using Item = {item}; using Compute = {compute};"),
                    include_str!("../kernels/scale.cu"),
                )
            }
        };
        let scalars = include_str!("../kernels/scalar.cuh");
        format!("constexpr unsigned BLOCK = {BLOCK};\n{scalars}\n{choices}\n#line 1\n{body}")
    }
}

/// How many 16-byte loads a thread of a pass has in flight for each operand. Half values double
/// in size once they are in registers.
pub(crate) fn packs(widest: ScalarKind) -> usize {
    if widest == widest.compute() { 4 } else { 2 }
}

fn name(kind: ScalarKind) -> String {
    format!("{}{}", if kind.complex { "complex_" } else { "" }, kind.precision)
}
