//! The scalars of a Krylov recurrence on a device, so that the host need not wait for each.
//!
//! Sums land in registers, a few instructions combine and test them, and later passes read their
//! coefficients from there. Once a test has ended the recurrence, kernels do nothing.

use crate::krylov::Reason;
use crate::{C64, Pass, Result};

/// How many values an iteration can keep.
pub const REGISTERS: usize = 64;

/// For how many iterations a value is kept, its own included.
pub const BANKS: usize = 4;

/// How many of the latest residual norms are kept.
pub const LOG: usize = 32;

/// A complex f64 on the device, and what is done to it as it is read, in the order of the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Register {
    /// How many iterations ago it was written. Relative ages give every iteration the same kernel
    /// arguments.
    pub age: u8,
    /// Its number within that iteration.
    pub index: u8,
    /// Whether the real part is taken.
    pub real: bool,
    /// Whether the square root of the real part is taken.
    pub root: bool,
    /// Whether it is conjugated.
    pub conjugate: bool,
    /// Whether it is negated.
    pub negated: bool,
}

/// One step of scalar work, each of which may end the recurrence.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each variant names its fields")]
pub enum Instruction {
    /// `to = numerator / denominator`. Ends the recurrence unless all three are finite.
    Divide { to: Register, numerator: Register, denominator: Register },
    /// Ends the recurrence unless the value has the same sign as in the first iteration.
    ExpectSign(Register),
    /// Logs a residual norm and ages all registers. Ends the recurrence if the norm meets the
    /// target or is not finite.
    EndIteration(Register),
}

/// How one step of a pass depends on the recurrence.
#[derive(Clone, Copy, Debug, Default)]
pub struct Binding {
    /// What takes the place of the step's `alpha`.
    pub alpha: Option<Register>,
    /// What takes the place of the step's `beta`.
    pub beta: Option<Register>,
    /// The step still runs if the recurrence was ended by one of the last `checks` instructions.
    pub checks: u32,
}

/// How far a recurrence has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Log {
    /// The iterations completed before the recurrence ended, or so far.
    pub iterations: usize,
    /// The norm after iteration `i`, from 0, is at `i % LOG`.
    pub residuals: [f64; LOG],
    /// Why it has ended.
    pub ending: Option<Reason>,
}

/// A back end that can hold one recurrence at a time, for the thread that began it.
pub trait Recurrence {
    /// Starts a recurrence with a residual `target`. Returns `false` if one is already running.
    fn begin(&self, target: f64) -> Result<bool>;

    /// Runs a pass with a binding for each step. Its sums go to the registers from `first_sum` on.
    fn run(&self, pass: Pass<'_>, bindings: &[Binding], first_sum: Register) -> Result<()>;

    /// Queues an instruction.
    fn execute(&self, instruction: Instruction) -> Result<()>;

    /// Waits for all that was queued. `registers` gets those of iteration `i`, from 0, at `i % BANKS`.
    fn read(&self, registers: &mut [[C64; REGISTERS]; BANKS]) -> Result<Log>;

    /// Releases the recurrence, so that kernels run again even if a test had ended it.
    fn end(&self) -> Result<()>;
}
