//! Fused vector passes, as data: a short list of steps that a back end runs in one sweep.

use arrayvec::ArrayVec;

use crate::events::{Activity, Cost, Event, Recorder};
use crate::recurrence::{Binding, Recurrence, Register};
use crate::{BinnedSum, Block, C64, Device, Result, ScalarKind, ensure};

/// The most steps in one [`Pass`].
pub const MAX_STEPS: usize = 64;

/// One column of one of a [`Pass`]'s blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Column {
    /// The block, counting through the writable ones and then the readable ones.
    pub block: usize,
    /// The column in it.
    pub index: usize,
}

impl Column {
    /// Column `index` of the pass's block number `block`.
    pub const fn new(block: usize, index: usize) -> Self {
        Self { block, index }
    }
}

/// A column to read, or the entrywise product of two, which is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// The values.
    pub values: Column,
    /// What each is multiplied by.
    pub weights: Option<Column>,
}

impl From<Column> for Operand {
    fn from(values: Column) -> Self {
        Self { values, weights: None }
    }
}

/// One entrywise operation. Sums are accumulated in f64 and cover this process's rows.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant's formula names its fields")]
pub enum Step {
    /// `y = value`.
    Fill { y: Column, value: C64 },
    /// `y = alpha x + beta y`. If `beta` is zero, `y` is not read.
    Update { y: Column, alpha: C64, x: Operand, beta: C64 },
    /// The sum of `conj(x) y`, or of `x y`.
    Dot { x: Operand, y: Operand, conjugate: bool },
    /// The sum of `|scale x|^2`.
    Squares { x: Operand, scale: f64 },
    /// The sum of `x`.
    Total { x: Operand },
    /// The sum of `|x|`.
    Moduli { x: Operand },
    /// The largest `|x|`, or NaN if there is one.
    Largest { x: Operand },
}

impl Step {
    /// `y = alpha x`.
    pub fn assign(y: Column, alpha: impl Into<C64>, x: impl Into<Operand>) -> Self {
        Self::Update { y, alpha: alpha.into(), x: x.into(), beta: C64::ZERO }
    }

    /// The column that the step writes. A step that writes none yields a sum.
    pub fn target(&self) -> Option<Column> {
        match *self {
            Self::Fill { y, .. } | Self::Update { y, .. } => Some(y),
            _ => None,
        }
    }

    /// The operands that the step reads, apart from its target.
    pub fn operands(&self) -> [Option<Operand>; 2] {
        match *self {
            Self::Fill { .. } => [None, None],
            Self::Dot { x, y, .. } => [Some(x), Some(y)],
            Self::Update { x, .. }
            | Self::Squares { x, .. }
            | Self::Total { x }
            | Self::Moduli { x }
            | Self::Largest { x } => [Some(x), None],
        }
    }

    /// Every column that the step touches.
    pub fn columns(&self) -> impl Iterator<Item = Column> + use<> {
        let read = self.operands().into_iter().flatten();
        self.target().into_iter().chain(read.flat_map(|x| [Some(x.values), x.weights]).flatten())
    }

    /// Joins the step's results over two sets of rows.
    #[inline]
    pub fn merge(&self, first: C64, second: C64) -> C64 {
        match self {
            Self::Largest { .. } => larger_modulus(first.re, second.re).into(),
            _ => first + second,
        }
    }
}

/// The larger of two absolute values, where NaN is larger than all.
#[inline(always)]
pub(crate) fn larger_modulus(first: f64, second: f64) -> f64 {
    f64::from_bits((first.abs().to_bits() as i64).max(second.abs().to_bits() as i64) as u64)
}

/// Steps and the blocks that they name, checked to fit each other.
///
/// The effect is that of running the steps one after another. Blocks may differ in precision:
/// arithmetic is done in [`compute`](Self::compute), and a step rounds when it writes.
#[derive(Debug)]
pub struct Pass<'a> {
    steps: &'a [Step],
    writable: &'a mut [Block],
    readable: &'a [&'a Block],
    rows: usize,
    compute: ScalarKind,
}

impl<'a> Pass<'a> {
    /// Runs `steps` on the blocks' device, and writes one of `sums` for each summing step.
    pub fn run(
        steps: &'a [Step],
        writable: &'a mut [Block],
        readable: &'a [&'a Block],
        sums: &mut [C64],
    ) -> Result<()> {
        let pass = Self::new(steps, writable, readable, sums.len())?;
        pass.map_or(Ok(()), |(device, pass)| device.run(pass, sums))
    }

    /// As [`run`](Self::run), with reproducible sums. No step is [`Step::Largest`].
    pub fn run_binned(
        steps: &'a [Step],
        writable: &'a mut [Block],
        readable: &'a [&'a Block],
        sums: &mut [BinnedSum],
    ) -> Result<()> {
        let pass = Self::new(steps, writable, readable, sums.len())?;
        pass.map_or(Ok(()), |(device, pass)| device.run_binned(pass, sums))
    }

    /// As [`Recurrence::run`], for the blocks' device.
    pub fn run_bound(
        recurrence: &dyn Recurrence,
        steps: &'a [Step],
        bindings: &[Binding],
        writable: &'a mut [Block],
        readable: &'a [&'a Block],
        first_sum: Register,
    ) -> Result<()> {
        let sums = steps.iter().filter(|step| step.target().is_none()).count();
        let pass = Self::new(steps, writable, readable, sums)?;
        pass.map_or(Ok(()), |(_, pass)| recurrence.run(pass, bindings, first_sum))
    }

    /// `None` if there are no steps.
    fn new(
        steps: &'a [Step],
        writable: &'a mut [Block],
        readable: &'a [&'a Block],
        sums: usize,
    ) -> Result<Option<(Device, Self)>> {
        let Some(first) = steps.iter().flat_map(Step::columns).next() else { return Ok(None) };
        let lead = block_of(writable, readable, first);
        let (rows, mut compute, device) =
            (lead.rows(), lead.kind().compute(), lead.device().clone());
        for column in steps.iter().flat_map(Step::columns) {
            let block = block_of(writable, readable, column);
            assert!(column.index < block.columns(), "a step names a column past its block");
            ensure!(block.rows() == rows, InvalidInput, "{} rows do not fit {rows}", block.rows());
            ensure!(block.is_on(&device), InvalidInput, "the vectors are on different devices");
            compute.complex |= block.kind().complex;
            if block.kind().precision.bytes() > compute.precision.bytes() {
                compute.precision = block.kind().precision;
            }
        }
        for target in steps.iter().filter_map(Step::target) {
            let holds_result = writable[target.block].kind().complex == compute.complex;
            ensure!(holds_result, InvalidInput, "a real vector cannot hold complex values");
        }
        assert!(steps.len() <= MAX_STEPS, "too many steps for one pass");
        assert_eq!(sums, steps.iter().filter(|step| step.target().is_none()).count());
        Ok(Some((device, Self { steps, writable, readable, rows, compute })))
    }

    /// Starts to record it. Each column is read once at most, and written once at most.
    pub fn begin(&self, recorder: &Recorder) -> Event {
        recorder.begin(Activity::VectorPass, || {
            let read = self.steps.iter().flat_map(|step| {
                let overwrites =
                    matches!(*step, Step::Fill { .. } | Step::Update { beta: C64::ZERO, .. });
                step.columns().skip(overwrites.into())
            });
            let bytes = self.distinct_bytes(read)
                + self.distinct_bytes(self.steps.iter().filter_map(Step::target));
            Cost { memory_bytes: bytes * self.rows, ..Cost::default() }
        })
    }

    /// The bytes of one row of `columns`, each of which counts once.
    fn distinct_bytes(&self, columns: impl Iterator<Item = Column>) -> usize {
        let mut seen = ArrayVec::<Column, { 4 * MAX_STEPS }>::new();
        for column in columns {
            if !seen.contains(&column) {
                seen.push(column);
            }
        }
        seen.iter().map(|&column| self.block(column).kind().bytes()).sum()
    }

    /// The steps, at most [`MAX_STEPS`].
    pub fn steps(&self) -> &'a [Step] {
        self.steps
    }

    /// The rows of every block named.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The widest type among the blocks named, and at least f32.
    pub fn compute(&self) -> ScalarKind {
        self.compute
    }

    /// The block that holds a column.
    pub fn block(&self, column: Column) -> &Block {
        block_of(self.writable, self.readable, column)
    }

    /// The block that holds a column, if it is a writable one, as every step's target is.
    pub fn block_mut(&mut self, column: Column) -> Option<&mut Block> {
        self.writable.get_mut(column.block)
    }
}

fn block_of<'a>(writable: &'a [Block], readable: &[&'a Block], column: Column) -> &'a Block {
    writable.get(column.block).unwrap_or_else(|| readable[column.block - writable.len()])
}
