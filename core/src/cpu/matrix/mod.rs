//! Local matrices on the CPU: one strip of rows for each thread, in the format that suits it.

mod block_layout;
mod blocks;
mod bundles;
mod csr;
mod diagonals;
mod halo;
mod in_order;
mod multiply;
mod plan;
#[cfg(target_arch = "x86_64")]
mod segment_layout;
#[cfg(target_arch = "x86_64")]
mod segmented;
mod slice_layout;
mod sliced;
mod sparse_rows;
mod strip;
mod values;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrayvec::ArrayVec;

pub use self::block_layout::BlockShape;
use self::blocks::Blocks;
use self::bundles::{BUNDLE, Bundles};
use self::csr::Csr;
use self::diagonals::Diagonals;
pub(super) use self::halo::CpuHalo;
pub use self::in_order::BoundaryRows;
use self::in_order::InOrder;
use self::multiply::Call;
use self::plan::{Layout, Plan};
use self::sliced::Sliced;
use self::sparse_rows::{Collector, SparseRows};
use self::strip::{Bits, Strip, StripPattern};
use self::values::Scratch;
pub use self::values::{Values, narrowest};
use super::Cpu;
use crate::memory::Buffer;
use crate::{CsrView, Pattern, Precision, Result, ScalarKind, parallel};

/// Strips, and the ranges that a format is asked for, start at multiples of this many rows.
const WINDOW: usize = 256;

/// How far ahead, in bytes, a format with one stream of values prefetches it.
const PREFETCH: usize = 4096;

pub(super) struct CpuMatrix {
    cpu: Cpu,
    shape: (usize, usize),
    entries: usize,
    stored: ScalarKind,
    /// What was asked for. `stored` is narrower if that changed no value.
    precision: Precision,
    plan: Arc<Plan>,
    parts: Vec<Part>,
    bundles: Mutex<Bundles>,
}

struct Part {
    rows: Range<usize>,
    format: Box<dyn Format>,
    /// The few entries that do not fit the format.
    remainder: SparseRows,
    scratch: Scratch,
}

/// Evaluates the body with the type `$W` set to the [`Bits`] of a value of this kind.
macro_rules! with_bits {
    ($kind:expr, |$W:ident| $body:expr) => {
        with_bits!(@among 2 4 8 16; $kind.bytes(), $W, $body)
    };
    (bytes $bytes:expr, |$W:ident| $body:expr) => {
        with_bits!(@among 2 4 8 16; $bytes, $W, $body)
    };
    (@among $($each:literal)+; $bytes:expr, $W:ident, $body:expr) => {
        match $bytes {
            $($each => {
                type $W = [u8; $each];
                $body
            })+
            bytes => unreachable!("no scalar has {bytes} bytes"),
        }
    };
}
use with_bits;

/// A way to store a strip of rows.
trait Format: Send + Sync {
    /// Computes `call.rows` of the product. Calls for one product ascend and cover the strip.
    fn multiply(&self, call: Call<'_>);

    /// Overwrites the values, but not the remainder. It answers `false` if they lack a symmetry that
    /// it relies on.
    fn refill(&mut self, strip: &mut Strip<'_>, layout: &Layout) -> Result<bool>;

    /// The reverse of filling it: sets the `values` of these `rows`, each of so many `bytes`, but for those of
    /// the remainder.
    fn unpack(&self, rows: StripPattern<'_>, bytes: usize, values: &mut [u8]);

    /// Whether it has [`multiply_bundles`](Self::multiply_bundles), and leaves no remainder.
    fn takes_bundles(&self) -> bool {
        false
    }

    /// Makes `calls`, which are for the same rows of several columns, with the same bits as one by
    /// one. `x` has those columns' [bundles](Bundles).
    fn multiply_bundles(&self, _x: &[u8], _calls: ArrayVec<Call<'_>, BUNDLE>) {
        unreachable!("the format takes no bundles")
    }

    /// Whether a call also adds to rows of earlier calls.
    fn revisits_rows(&self) -> bool {
        false
    }

    fn name(&self) -> String;

    fn bytes(&self) -> usize;
}

impl CpuMatrix {
    pub(super) fn new(cpu: &Cpu, matrix: CsrView<'_>, precision: Precision) -> Result<Self> {
        let pattern = matrix.pattern();
        let stored = matrix.kind().with(narrowest(cpu.simd, matrix, precision)?);
        let build = |(rows, layout): &(Range<usize>, Layout)| {
            let values = Values::new(cpu.simd, matrix, stored);
            let strip = Strip::new(StripPattern::new(pattern, rows), values);
            with_bits!(stored, |W| Part::new::<W>(strip, layout))
        };
        let plan = Plan::of(cpu, pattern, stored.complex)?;
        let parts = parallel::try_map(&plan.strips, build)?;
        Ok(Self {
            cpu: cpu.clone(),
            shape: (pattern.height(), pattern.width()),
            entries: pattern.columns().len(),
            stored,
            precision,
            plan,
            parts,
            bundles: Mutex::default(),
        })
    }

    /// See [`DeviceMatrix::reload`](crate::DeviceMatrix::reload). It allocates only the first time.
    fn refill(&mut self, matrix: CsrView<'_>) -> Result<bool> {
        let (simd, stored, own) = (self.cpu.simd, self.stored, matrix.kind().with(self.precision));
        let is_narrowed = stored.bytes() < own.bytes().min(matrix.kind().bytes());
        let (outcome, threads) = (Mutex::new(Ok(true)), self.parts.len());
        let refill = |part: &mut Part, layout: &Layout| {
            let mut values = Values::with(simd, matrix, own, std::mem::take(&mut part.scratch));
            if is_narrowed && !values.fit_in(stored, part.rows.clone())? {
                return Ok(false);
            }
            let values = Values::with(simd, matrix, stored, values.scratch);
            let mut strip = Strip::new(StripPattern::new(matrix.pattern(), &part.rows), values);
            let suits = part.format.refill(&mut strip, layout)?;
            with_bits!(stored, |W| part.remainder.refill::<W>(&mut strip))?;
            part.scratch = strip.into_scratch();
            Ok(suits)
        };
        let parts = self.parts.iter_mut().zip(&self.plan.strips);
        self.cpu.share(threads, parts, |(part, (_, layout))| match refill(part, layout) {
            Ok(true) => {}
            other => *parallel::lock(&outcome) = other,
        });
        parallel::lock(&outcome).clone()
    }
}

impl CpuMatrix {
    fn values_in(&self, pattern: &Pattern) -> Result<Buffer> {
        let bytes = self.stored.bytes();
        let mut values = Buffer::zeros(pattern.columns().len(), bytes)?;
        let mut rest = values.view_mut::<u8>();
        let pieces = self.parts.iter().map(|part| {
            let rows = StripPattern::new(pattern, &part.rows);
            (part, rows, rest.split_off_mut(..rows.entries() * bytes).expect("its values"))
        });
        self.cpu.share(self.parts.len(), pieces, |(part, rows, values)| {
            part.format.unpack(rows, bytes, values);
            part.remainder.unpack(rows, bytes, values);
        });
        Ok(values)
    }
}

impl Part {
    fn new<W: Bits>(mut strip: Strip<'_>, layout: &Layout) -> Result<Self> {
        let (rows, strip, mut remainder) = (strip.rows, &mut strip, Collector::<W>::default());
        let format: Box<dyn Format> = match layout {
            Layout::Blocks(layout) => Box::new(Blocks::new(strip, layout, &mut remainder)?),
            Layout::Diagonals(layout) => Box::new(Diagonals::new(strip, layout, &mut remainder)?),
            #[cfg(target_arch = "x86_64")]
            Layout::Segmented(layout) => {
                Box::new(segmented::Segmented::new(strip, layout.clone())?)
            }
            Layout::Sliced(layout) => Box::new(Sliced::new(strip, layout.clone())?),
            Layout::Csr => Box::new(Csr::new(strip)?),
            Layout::InOrder => Box::new(InOrder::new(strip)?),
        };
        let (rows, remainder) = (rows.first..rows.first + rows.height, remainder.finish()?);
        Ok(Self { rows, format, remainder, scratch: Scratch::default() })
    }
}
