//! The variants of the kernel sources, each of which is compiled on first use.

use biloba_core::{ElementKind, Precision, ScalarKind};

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
        /// That of a dense block, from 2 to 6 for a real matrix, or else 1.
        size: usize,
    },
    /// Runs of small products and updates.
    Small {
        /// Whether the results are.
        complex: bool,
    },
    /// The numeric work on new values of a known pattern.
    Refresh {
        /// Whether they are.
        complex: bool,
    },
    /// The packing of halos, for values of this many bytes.
    Pack(usize),
    /// The pre-multiplied sum of one rank, for a real or an unsigned type.
    Scale(ElementKind),
}

impl Module {
    /// The blocks that must fit on a multiprocessor, of which each then gets that share of the registers. It is the
    /// most with which none is spilled.
    pub fn resident_blocks(self) -> usize {
        match self {
            Self::Product { size: ..=3, compute, .. } if !compute.complex => 4,
            _ => 2,
        }
    }

    /// Every module that can be asked for.
    pub fn all() -> Vec<Self> {
        let scalars = || {
            let both = |&precision| [false, true].map(|complex| ScalarKind { precision, complex });
            Precision::ALL.iter().flat_map(both)
        };
        let passes = scalars().filter(|kind| kind.precision != Precision::Bf16).map(Self::Pass);
        let products = scalars().filter(|&kind| kind == kind.compute()).flat_map(|compute| {
            let fits = move |stored: &&Precision| stored.bytes() <= compute.precision.bytes();
            let sizes = 1..=if compute.complex { 1 } else { 6 };
            let each = move |&stored| {
                sizes.clone().map(move |size| Self::Product { stored, compute, size })
            };
            Precision::ALL.iter().filter(fits).flat_map(each)
        });
        let wide = [false, true]
            .into_iter()
            .flat_map(|complex| [Self::Small { complex }, Self::Refresh { complex }]);
        let integers = [1, 2, 4, 8].map(|bytes| ElementKind::Integer { signed: false, bytes });
        let reals = scalars().filter(|kind| !kind.complex).map(ElementKind::Scalar);
        let scales = reals.chain(integers).map(Self::Scale);
        passes.chain(products).chain(wide).chain([4, 8, 16].map(Self::Pack)).chain(scales).collect()
    }
}

/// How many 16-byte loads a thread of a pass has in flight for each operand. Half values double
/// in size once they are in registers.
pub(crate) fn packs(widest: ScalarKind) -> usize {
    if widest == widest.compute() { 4 } else { 2 }
}
