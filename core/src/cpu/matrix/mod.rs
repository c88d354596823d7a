//! Local matrices on the CPU: one strip of rows for each thread, in the format that suits it.

mod blocks;
mod csr;
mod diagonals;
mod halo;
mod in_order;
mod multiply;
mod narrow;
mod sliced;
mod strays;
mod strip;

use std::ops::Range;

use rayon::prelude::*;

use self::blocks::Blocks;
use self::csr::Csr;
use self::diagonals::Diagonals;
pub(super) use self::halo::CpuHalo;
pub use self::in_order::CutRows;
use self::in_order::InOrder;
use self::multiply::Call;
pub use self::narrow::{Narrowed, narrowest};
use self::sliced::Sliced;
use self::strays::Strays;
use self::strip::{Bits, Strip};
use super::Cpu;
use crate::memory::cast;
use crate::{CsrView, Pattern, Precision, Result, ScalarKind};

/// Strips, and the ranges that a format is asked for, start at multiples of this many rows.
const WINDOW: usize = 256;

/// How far ahead, in bytes, a format with one stream of values prefetches it.
const PREFETCH: usize = 4096;

/// Fewer entries than this do not repay waking a thread.
const LEAST_ENTRIES_PER_THREAD: usize = 16384;

pub(super) struct CpuMatrix {
    cpu: Cpu,
    shape: (usize, usize),
    stored: ScalarKind,
    parts: Vec<Part>,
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
        let stored = matrix.kind().with(narrowest(cpu.simd, matrix, precision));
        let build = |rows: Range<usize>| {
            let entries = pattern.offsets()[rows.start]..pattern.offsets()[rows.end];
            let narrowed = Narrowed::new(cpu.simd, matrix, entries, stored)?;
            let values = narrowed.bytes();
            match stored.bytes() {
                2 => Part::new(cpu, Strip::<[u8; 2]>::new(pattern, rows, cast(values)), stored),
                4 => Part::new(cpu, Strip::<[u8; 4]>::new(pattern, rows, cast(values)), stored),
                8 => Part::new(cpu, Strip::<[u8; 8]>::new(pattern, rows, cast(values)), stored),
                _ => Part::new(cpu, Strip::<[u8; 16]>::new(pattern, rows, cast(values)), stored),
            }
        };
        let parts =
            strips(pattern, cpu.threads()).into_par_iter().map(build).collect::<Result<_>>()?;
        Ok(Self { cpu: cpu.clone(), shape: (pattern.height(), pattern.width()), stored, parts })
    }
}

/// Cuts the rows into strips of about equal work.
fn strips(pattern: &Pattern, threads: usize) -> Vec<Range<usize>> {
    let height = pattern.height();
    let work_before = |row: usize| pattern.offsets()[row] + 2 * row;
    let count = (work_before(height) / LEAST_ENTRIES_PER_THREAD).clamp(1, threads);
    let cut = |strip: usize| {
        let share = work_before(height) / count * strip;
        let first_past = (0..height).step_by(WINDOW).find(|&row| work_before(row) >= share);
        first_past.filter(|_| strip < count).unwrap_or(height)
    };
    (0..count).map(|strip| cut(strip)..cut(strip + 1)).collect()
}

impl Part {
    /// Takes the first format that suits the strip, from the most compact to the most general.
    fn new<W: Bits>(cpu: &Cpu, strip: Strip<'_, W>, stored: ScalarKind) -> Result<Self> {
        if cpu.reproducible {
            let (format, strays) = (in_order(cpu, &strip)?, strays::Collector::<W>::default());
            return Ok(Self { rows: strip.rows.range(), format, strays: strays.finish()? });
        }
        let mut strays = strays::Collector::default();
        let format: Box<dyn Format> = if let Some(shape) = blocks::Shape::find(&strip.rows, stored)
        {
            Box::new(Blocks::new(&strip, shape, &mut strays)?)
        } else if let Some(offsets) = diagonals::find_offsets(&strip.rows) {
            Box::new(Diagonals::new(&strip, &offsets, &mut strays)?)
        } else if let Some(layout) = sliced::Layout::find(&strip.rows) {
            Box::new(Sliced::new(&strip, layout)?)
        } else {
            Box::new(Csr::new(&strip)?)
        };
        Ok(Self { rows: strip.rows.range(), format, strays: strays.finish()? })
    }
}

/// The first format that suits the strip and sums each row by ascending column, with fused
/// multiply-adds. Blocks, strays and long CSR rows do not.
fn in_order<W: Bits>(cpu: &Cpu, strip: &Strip<'_, W>) -> Result<Box<dyn Format>> {
    if !cpu.fuses_in_software() {
        if let Some(offsets) = diagonals::find_offsets(&strip.rows) {
            let mut strays = strays::Collector::default();
            let diagonals = Diagonals::new(strip, &offsets, &mut strays)?;
            if strays.finish()?.rows.is_empty() {
                return Ok(Box::new(diagonals));
            }
        }
        if let Some(layout) = sliced::Layout::find(&strip.rows) {
            return Ok(Box::new(Sliced::new(strip, layout)?));
        }
    }
    Ok(Box::new(InOrder::new(strip)?))
}
