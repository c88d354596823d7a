//! The source of each module, headed by what the host and the kernels must agree on.

use biloba_core::recurrence::{BANKS, LOG, REGISTERS};
use biloba_core::{ElementKind, Scalar, ScalarKind};

use crate::control::{self, Control, PROGRAM};
use crate::matrix::{refresh, rows, slices};
use crate::module::packs;
use crate::{BLOCK, Module, halo, pass, scale, small};

impl Module {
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
        // The kernels of all variants have the same names, so a profiler or a debugger needs this to tell them apart.
        let label = format!(
            "extern \"C\" {{ __device__ char MODULE[] = \"biloba's module {self:?}\"; }}\n"
        );
        let resident = constants(&[("RESIDENT", self.resident_blocks())]);
        format!("{label}{resident}{shared}{scalars}{choices}{}#line 1\n{body}", headers.concat())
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

fn name(kind: ScalarKind) -> String {
    format!("{}{}", if kind.complex { "complex_" } else { "" }, kind.precision)
}
