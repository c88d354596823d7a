//! A GPU as a [`Recurrence`], which keeps the scalars of an iteration in its registers.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::thread;

use biloba_core::krylov::Reason;
use biloba_core::recurrence::{BANKS, Binding, Instruction, Log, REGISTERS, Recurrence, Register};
use biloba_core::{C64, Pass, Result, Scalar, ensure};
use bytemuck::{Zeroable, bytes_of, pod_read_unaligned};

use crate::control::{Control, PROGRAM, State, Sums, reference};
use crate::{Address, Gpu, Launch, Module, pass};

impl Gpu {
    /// Where `count` registers lie, from a fresh one on, for a library to sum over the ranks.
    pub fn register_address(&self, first: Register, count: usize) -> Result<Address> {
        ensure!(usize::from(first.index) + count <= REGISTERS, InvalidInput, "too many registers");
        self.with_scratch(|scratch| {
            let place = scratch.bank % BANKS * REGISTERS + usize::from(first.index);
            let offset = offset_of!(State, registers) + place * size_of::<C64>();
            Ok(scratch.state.address() + offset as Address)
        })
    }
}

impl Recurrence for Gpu {
    fn begin(&self, target: f64) -> Result<bool> {
        self.with_scratch(|scratch| {
            if scratch.owner.is_some() {
                return Ok(false);
            }
            scratch.state.span().upload(bytes_of(&State { target, ..State::zeroed() }))?;
            (scratch.owner, scratch.bank) = (Some(thread::current().id()), 0);
            self.queue.begin_capture();
            Ok(true)
        })
    }

    fn run(&self, pass: Pass<'_>, bindings: &[Binding], first_sum: Register) -> Result<()> {
        let _event = pass.begin(self.host.recorder());
        pass::run(self, &pass, bindings, Sums::Registers(first_sum))
    }

    fn execute(&self, instruction: Instruction) -> Result<()> {
        let (operation, [to, x, y]) = match instruction {
            Instruction::Divide { to, numerator, denominator } => (0, [to, numerator, denominator]),
            Instruction::ExpectSign(x) => (1, [x; 3]),
            Instruction::EndIteration(x) => (2, [x; 3]),
        };
        let code = [operation, reference(to), reference(x), reference(y)];
        self.with_scratch(|scratch| {
            scratch.expect_recurrence()?;
            let alone = Control { length: 1, program: [code; PROGRAM], ..scratch.control() };
            // The block that finishes a launch's sums can run it at no cost.
            let append = |last: Launch<&mut [u8]>| {
                let has_room = |it: &Control| {
                    let runs_program = it.sums > 0 || it.length > 0;
                    it.recurrence == alone.recurrence
                        && runs_program
                        && (it.length as usize) < PROGRAM
                };
                let Some(mut control) = Control::of(&last).filter(has_room) else { return false };
                control.program[control.length as usize] = code;
                control.length += 1;
                last.arguments[..size_of::<Control>()].copy_from_slice(bytes_of(&control));
                true
            };
            // SAFETY: the control points to the scratch, and references stay within the registers.
            unsafe {
                self.launch_or_merge(Module::Pass(f64::KIND), c"program", 1, &alone, append)?
            };
            if let Instruction::EndIteration(_) = instruction {
                scratch.bank += 1;
                self.queue.cut();
            }
            Ok(())
        })
    }

    fn read(&self, values: &mut [[C64; REGISTERS]; BANKS]) -> Result<Log> {
        use Reason::{Breakdown, Converged, Indefinite, NotFinite};
        self.with_scratch(|scratch| {
            let (queued, bytes) =
                (scratch.on_host.download(scratch.state.span()), scratch.on_host.bytes());
            let State { ending, iterations, residuals, registers, .. } =
                pod_read_unaligned(&queued.and(bytes)?[..size_of::<State>()]);
            *values = registers;
            let ending = ending
                .checked_sub(1)
                .map(|at| [Converged, NotFinite, Breakdown, Indefinite][at as usize]);
            Ok(Log { iterations: iterations as usize, residuals, ending })
        })
    }

    fn end(&self) -> Result<()> {
        self.with_scratch(|scratch| {
            scratch.expect_recurrence()?;
            scratch.owner = None;
            self.queue.end_capture()
        })
    }
}
