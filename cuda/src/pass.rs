//! Launches `kernels/pass.cu`.
#![allow(unsafe_code)]

use biloba_core::recurrence::Binding;
use biloba_core::{C64, Column, Operand, Pass, Precision, Result, Step};
use bytemuck::{Pod, Zeroable};

use crate::array::Array;
use crate::control::{Control, SUMS, Sums, reference};
use crate::module::packs;
use crate::small::SmallStep;
use crate::{BLOCK, Gpu, Module};

/// Longer passes take several launches, since a kernel's parameters are limited to 4 KiB.
pub(crate) const STEPS: usize = SUMS;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct StepArgument {
    action: u32,
    slot: u32,
    /// The registers of `alpha` and of `beta`.
    references: [u16; 2],
    checks: u32,
    alpha: C64,
    beta: C64,
    /// Values and weights.
    x: [Array; 2],
    y: [Array; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Arguments {
    control: Control,
    rows: u64,
    count: u64,
    steps: [StepArgument; STEPS],
}

enum Action {
    Fill,
    Update,
    Dot,
    ConjugateDot,
    Squares,
    Total,
    Moduli,
    Largest,
}

/// There is a binding for each step if the sums go to registers, and none otherwise.
pub(crate) fn run(gpu: &Gpu, pass: &Pass<'_>, bindings: &[Binding], sums: Sums<'_>) -> Result<()> {
    let column = |column: Column| Array::column(gpu, pass.block(column), column.index);
    if let (Sums::None, &[Step::Update { y, alpha, x: Operand { values, weights: None }, beta }]) =
        (&sums, pass.steps())
        && gpu.is_small(pass.rows(), 0)
        && gpu.queue.is_capturing()
    {
        let mut step =
            SmallStep { beta, y: column(y)?, rows: pass.rows() as u32, ..SmallStep::default() };
        (step.factors[0], step.addends[0]) = (alpha, column(values)?);
        // SAFETY: `Pass` has checked the rows and the types.
        return unsafe { gpu.launch_small(pass.compute().complex, step) };
    }

    let mut columns = pass.steps().iter().flat_map(Step::columns);
    let all_half = columns.all(|column| pass.block(column).kind().precision.bytes() == 2);
    let widest = if all_half { pass.compute().with(Precision::F16) } else { pass.compute() };
    let tiles = pass.rows().div_ceil(BLOCK * packs(widest) * 16 / widest.bytes());
    let mut bindings = bindings.iter().copied();
    gpu.with_control(sums, |mut control| {
        for steps in pass.steps().chunks(STEPS) {
            let mut described = [StepArgument::default(); STEPS];
            for (argument, step) in described.iter_mut().zip(steps) {
                let Binding { alpha, beta, checks } = bindings.next().unwrap_or_default();
                let references = [alpha, beta].map(|register| register.map_or(0, reference) as u16);
                *argument = StepArgument {
                    slot: control.sums,
                    references,
                    checks,
                    ..describe(column, step)?
                };
                control.largest |= u32::from(matches!(step, Step::Largest { .. })) << control.sums;
                control.sums += u32::from(step.target().is_none());
            }
            let (rows, count) = (pass.rows() as u64, steps.len() as u64);
            let blocks =
                gpu.grid(Module::Pass(widest), c"pass", tiles)?.max(usize::from(control.sums > 0));
            let arguments = Arguments { control, rows, count, steps: described };
            // SAFETY: `Pass` has checked that each column has these rows, and bounds the sums.
            unsafe { gpu.launch(Module::Pass(widest), c"pass", blocks, &arguments)? };
            control.advance();
        }
        Ok(())
    })
}

fn describe(column: impl Fn(Column) -> Result<Array>, step: &Step) -> Result<StepArgument> {
    let operand = |operand: Option<Operand>| -> Result<_> {
        let columns = [operand.map(|x| x.values), operand.and_then(|x| x.weights)];
        let [values, weights] = columns.map(|one| one.map_or(Ok(Default::default()), &column));
        Ok([values?, weights?])
    };
    let (action, alpha, beta) = match *step {
        Step::Fill { value, .. } => (Action::Fill, value, C64::ZERO),
        Step::Update { alpha, beta, .. } => (Action::Update, alpha, beta),
        Step::Dot { conjugate: false, .. } => (Action::Dot, C64::ZERO, C64::ZERO),
        Step::Dot { conjugate: true, .. } => (Action::ConjugateDot, C64::ZERO, C64::ZERO),
        Step::Squares { scale, .. } => (Action::Squares, scale.into(), C64::ZERO),
        Step::Total { .. } => (Action::Total, C64::ZERO, C64::ZERO),
        Step::Moduli { .. } => (Action::Moduli, C64::ZERO, C64::ZERO),
        Step::Largest { .. } => (Action::Largest, C64::ZERO, C64::ZERO),
    };
    let [x, y] = step.operands();
    let (x, y) = (operand(x)?, operand(y.or(step.target().map(Operand::from)))?);
    Ok(StepArgument { action: action as u32, alpha, beta, x, y, ..StepArgument::default() })
}
