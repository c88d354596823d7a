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
mod slice_layout;
mod sliced;
mod strays;
mod strip;
mod values;

use std::ops::Range;
use std::sync::Mutex;

use arrayvec::ArrayVec;

use self::blocks::Blocks;
use self::bundles::{BUNDLE, Bundles};
use self::csr::Csr;
use self::diagonals::Diagonals;
pub(super) use self::halo::CpuHalo;
pub use self::in_order::CutRows;
use self::in_order::InOrder;
use self::multiply::Call;
use self::plan::{Layout, Plan};
use self::sliced::Sliced;
use self::strays::{Collector, Strays};
use self::strip::{Bits, Strip, StripPattern};
pub use self::values::{Values, narrowest};
use super::Cpu;
use crate::{CsrView, Precision, Result, ScalarKind, parallel};

/// Strips, and the ranges that a format is asked for, start at multiples of this many rows.
const WINDOW: usize = 256;

/// How far ahead, in bytes, a format with one stream of values prefetches it.
const PREFETCH: usize = 4096;

pub(super) struct CpuMatrix {
    cpu: Cpu,
    shape: (usize, usize),
    entries: usize,
    stored: ScalarKind,
    parts: Vec<Part>,
    bundles: Mutex<Bundles>,
}

struct Part {
    rows: Range<usize>,
    format: Box<dyn Format>,
    /// The few entries that do not fit the format.
    strays: Strays,
}

/// A way to store a strip of rows.
trait Format: Send + Sync {
    /// Computes `call.rows` of the product. Calls for one product ascend and cover the strip.
    fn multiply(&self, call: Call<'_>);

    /// Whether it has [`multiply_bundles`](Self::multiply_bundles), and leaves no strays.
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
            let part = match stored.bytes() {
                2 => Part::new::<[u8; 2]>,
                4 => Part::new::<[u8; 4]>,
                8 => Part::new::<[u8; 8]>,
                _ => Part::new::<[u8; 16]>,
            };
            part(StripPattern::new(pattern, rows), layout, Values::new(cpu.simd, matrix, stored))
        };
        let plan = Plan::of(cpu, pattern, stored.complex)?;
        let parts = parallel::try_map(&plan.strips, build)?;
        Ok(Self {
            cpu: cpu.clone(),
            shape: (pattern.height(), pattern.width()),
            entries: pattern.columns().len(),
            stored,
            parts,
            bundles: Mutex::default(),
        })
    }
}

impl Part {
    fn new<W: Bits>(rows: StripPattern<'_>, layout: &Layout, values: Values<'_>) -> Result<Self> {
        let (strip, mut strays) = (&mut Strip::<W>::new(rows, values), Collector::default());
        let format: Box<dyn Format> = match layout {
            Layout::Blocks(layout) => Box::new(Blocks::new(strip, layout, &mut strays)?),
            Layout::Diagonals(layout) => Box::new(Diagonals::new(strip, layout, &mut strays)?),
            Layout::Sliced(layout) => Box::new(Sliced::new(strip, layout.clone())?),
            Layout::Csr => Box::new(Csr::new(strip)?),
            Layout::InOrder => Box::new(InOrder::new(strip)?),
        };
        Ok(Self { rows: rows.first..rows.first + rows.height, format, strays: strays.finish()? })
    }
}
