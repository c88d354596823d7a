//! The variants of the kernel sources, each of which is compiled on first use.

use biloba_core::recurrence::{BANKS, LOG, REGISTERS};
use biloba_core::{ElementKind, Precision, Scalar, ScalarKind};

use crate::control::{self, Control, PROGRAM};
use crate::matrix::{refresh, rows, slices};
use crate::{halo, pass, scale, small};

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

    /// The whole source, but for the definitions of `kernels/ptx.cuh`, which go before it.
    pub fn source(self) -> String {
        let types = |kind: ScalarKind| {
            format!(
                "using Compute = {}; using Wide = {};\n",
                name(kind.compute()),
                name(kind.wide())
            )
        };
        let (array, control) =
            (include_str!("../kernels/array.cuh"), include_str!("../kernels/control.cuh"));
        let (choices, headers, body): (_, &[_], _) = match self {
            Self::Pass(widest) => (
                types(widest)
                    + &constants(&[
                        ("WIDEST", widest.bytes()),
                        ("PACKS", packs(widest)),
                        ("STEPS", pass::STEPS),
                    ]),
                &[array, control],
                include_str!("../kernels/pass.cu"),
            ),
            Self::Product { stored, compute, size } => (
                format!(
                    "{}using Stored = {};\n#define SIZE {size}\n",
                    types(compute),
                    name(compute.with(stored))
                ),
                &[control],
                include_str!("../kernels/product.cu"),
            ),
            Self::Small { complex } => (
                types(ScalarKind { complex, ..f64::KIND }) + &constants(&[("STEPS", small::STEPS)]),
                &[array, control],
                include_str!("../kernels/small.cu"),
            ),
            Self::Refresh { complex } => (
                types(ScalarKind { complex, ..f64::KIND }),
                &[array],
                include_str!("../kernels/refresh.cu"),
            ),
            Self::Pack(bytes) => {
                (constants(&[("BYTES", bytes)]), &[], include_str!("../kernels/pack.cu"))
            }
            Self::Scale(element) => {
                let (item, compute) = match element {
                    ElementKind::Scalar(kind) => (name(kind), name(kind.compute())),
                    ElementKind::Integer { bytes, .. } => (format!("u{}", 8 * bytes), "u64".into()),
                    ElementKind::Bool => unreachable!("refused before a launch"),
                };
                (
                    format!("using Item = {item}; using Compute = {compute};\n"),
                    &[],
                    include_str!("../kernels/scale.cu"),
                )
            }
        };
        let (shared, scalars) = (constants(SHARED), include_str!("../kernels/scalar.cuh"));
        format!("{shared}{scalars}{choices}{}#line 1\n{body}", headers.concat())
    }
}

/// What the host and the kernels must agree on. A kernel does not compile unless its arguments have the
/// size that is given here.
const SHARED: &[(&str, usize)] = &[
    ("BLOCK", BLOCK),
    ("BANKS", BANKS),
    ("REGISTERS", REGISTERS),
    ("LOG", LOG),
    ("PROGRAM", PROGRAM),
    ("BINS", rows::BIN_COUNT),
    ("ARRANGE_LANES", refresh::ARRANGE_LANES),
    ("RecurrenceBytes", size_of::<control::State>()),
    ("ControlBytes", size_of::<Control>()),
    ("PassArgumentsBytes", size_of::<pass::Arguments>()),
    ("SlicedArgumentsBytes", size_of::<slices::Arguments>()),
    ("RowsArgumentsBytes", size_of::<rows::Arguments>()),
    ("SmallArgumentsBytes", size_of::<small::Arguments>()),
    ("ArrangeArgumentsBytes", size_of::<refresh::ArrangeArguments>()),
    ("MultiplyArgumentsBytes", size_of::<refresh::MultiplyArguments>()),
    ("PackArgumentsBytes", size_of::<halo::PackArguments>()),
    ("ScaleArgumentsBytes", size_of::<scale::Arguments>()),
];

fn constants(values: &[(&str, usize)]) -> String {
    let each: Vec<_> = values.iter().map(|(name, value)| format!("{name} = {value}")).collect();
    format!("enum : unsigned {{ {} }};\n", each.join(", "))
}

/// How many 16-byte loads a thread of a pass has in flight for each operand. Half values double
/// in size once they are in registers.
pub(crate) fn packs(widest: ScalarKind) -> usize {
    if widest == widest.compute() { 4 } else { 2 }
}

fn name(kind: ScalarKind) -> String {
    format!("{}{}", if kind.complex { "complex_" } else { "" }, kind.precision)
}
