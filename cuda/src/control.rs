//! The host's side of `kernels/control.cuh`: where sums go, and a recurrence's scalars.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::thread::{self, ThreadId};

use biloba_core::krylov::Reason;
use biloba_core::memory::cast;
use biloba_core::parallel::lock;
use biloba_core::recurrence::{
    BANKS, Binding, Instruction, LOG, Log, REGISTERS, Recurrence, Register,
};
use biloba_core::{C64, MAX_STEPS, Pass, Result, Scalar, ensure};
use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use crate::{Address, Allocation, Gpu, Launch, Module, Pinned, Stream, pass};

/// The most instructions that one launch runs.
pub(crate) const PROGRAM: usize = 4;

/// The first argument of each kernel that an iteration launches.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Control {
    recurrence: Address,
    partials: Address,
    arrivals: Address,
    totals: Address,
    pub sums: u32,
    first_register: u32,
    pub largest: u32,
    length: u32,
    program: [[u32; 4]; PROGRAM],
}

/// A recurrence as it lies on the GPU.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct State {
    since_end: u32,
    ending: u32,
    bank: u32,
    iterations: u32,
    first_sign: u64,
    target: f64,
    residuals: [f64; LOG],
    registers: [[C64; REGISTERS]; BANKS],
}

/// Where the sums of a launch go.
pub(crate) enum Sums<'a> {
    None,
    /// They are added to these, so the call waits for the GPU.
    Host(&'a mut [C64]),
    /// The registers from this one on.
    Registers(Register),
}

/// The memory that a [`Control`] points to. Launches run in order, so all can share it.
pub(crate) struct Scratch {
    partials: Allocation,
    arrivals: Allocation,
    state: Allocation,
    /// Kernels write sums straight to it, and the state is copied to it.
    on_host: Pinned,
    /// The thread whose recurrence this is. The launches of others do not heed it.
    owner: Option<ThreadId>,
    /// What [`State::bank`] is, once all that is queued has run.
    bank: usize,
}

impl Control {
    /// For the next launch of a pass, whose sums follow these.
    pub fn advance(&mut self) {
        if self.totals != 0 {
            self.totals += Address::from(self.sums) * size_of::<C64>() as Address;
        } else {
            self.first_register += self.sums;
        }
        (self.sums, self.largest) = (0, 0);
    }

    /// That of a launch which is held back, if its kernel has one.
    fn of(launch: &Launch<&mut [u8]>) -> Option<Self> {
        let has_one = matches!(launch.module, Module::Pass(_) | Module::Product { .. });
        has_one.then(|| pod_read_unaligned(&launch.arguments[..size_of::<Self>()]))
    }
}

/// As the kernels name a register. Zero stands for none.
pub(crate) fn reference(Register { age, index, real, root, conjugate, negated }: Register) -> u32 {
    let place = (usize::from(age) % BANKS * REGISTERS + usize::from(index) % REGISTERS) as u32;
    let flags = [true, real, root, conjugate, negated].into_iter().zip(8..);
    flags.fold(place, |bits, (is_set, bit)| bits | u32::from(is_set) << bit)
}

impl Gpu {
    fn with_scratch<R>(&self, work: impl FnOnce(&mut Scratch) -> Result<R>) -> Result<R> {
        match &mut *lock(&self.scratch) {
            Some(scratch) => work(scratch),
            empty => work(empty.insert(Scratch {
                partials: Allocation::zeros(
                    self,
                    self.grid(usize::MAX) * pass::STEPS * size_of::<C64>(),
                )?,
                arrivals: Allocation::zeros(self, size_of::<u32>())?,
                state: Allocation::zeros(self, size_of::<State>())?,
                on_host: Pinned::zeros(self, size_of::<State>().max(MAX_STEPS * size_of::<C64>()))?,
                owner: None,
                bank: 0,
            })),
        }
    }

    /// Calls `launch` with a control for these `sums`, whose count it must set. A launch that sums has
    /// at most [`grid`](Self::grid) blocks, and at least one.
    pub(crate) fn with_control(
        &self,
        sums: Sums<'_>,
        launch: impl FnOnce(Control) -> Result<()>,
    ) -> Result<()> {
        self.with_scratch(|scratch| {
            let control = scratch.control();
            match sums {
                Sums::None => launch(control),
                Sums::Registers(first) => {
                    scratch.expect_recurrence()?;
                    launch(Control { first_register: reference(first), ..control })
                }
                Sums::Host(sums) => {
                    let launched = launch(Control {
                        recurrence: 0,
                        totals: scratch.on_host.address(),
                        ..control
                    });
                    // Also after a failure, since it is the wait that tells other GPUs of one.
                    launched.and(self.queue.wait(Stream::Compute))?;
                    // SAFETY: the kernel has run, and each copy to it was waited for.
                    let totals = unsafe { scratch.on_host.settled_bytes() };
                    let totals = cast::<u8, C64>(&totals[..size_of_val(sums)]);
                    sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum += total);
                    Ok(())
                }
            }
        })
    }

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

impl Scratch {
    fn is_own(&self) -> bool {
        self.owner.is_some_and(|owner| owner == thread::current().id())
    }

    fn expect_recurrence(&self) -> Result<()> {
        ensure!(self.is_own(), InvalidInput, "this thread has begun no recurrence");
        Ok(())
    }

    fn control(&self) -> Control {
        Control {
            recurrence: if self.is_own() { self.state.address() } else { 0 },
            partials: self.partials.address(),
            arrivals: self.arrivals.address(),
            ..Control::default()
        }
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

    fn read(&self) -> Result<Log> {
        use Reason::{Breakdown, Converged, Indefinite, NotFinite};
        self.with_scratch(|scratch| {
            let (queued, bytes) =
                (scratch.on_host.download(scratch.state.span()), scratch.on_host.bytes());
            let State { ending, iterations, residuals, .. } =
                pod_read_unaligned(&queued.and(bytes)?[..size_of::<State>()]);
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
