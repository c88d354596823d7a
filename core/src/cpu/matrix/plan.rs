//! Chooses formats. The pattern alone decides, so all matrices on one pattern share the work, and
//! the indices.

use std::ops::Range;
use std::sync::Arc;

use super::block_layout::BlockLayout;
use super::diagonals::DiagonalLayout;
#[cfg(target_arch = "x86_64")]
use super::segment_layout::SegmentLayout;
use super::slice_layout::SliceLayout;
use super::{StripPattern, WINDOW};
use crate::cpu::{Cpu, Simd};
use crate::{Pattern, Result, parallel};

/// Fewer entries than this do not repay waking a thread.
const LEAST_ENTRIES_PER_THREAD: usize = 16384;

pub(super) struct Plan {
    conditions: Conditions,
    pub(super) strips: Vec<(Range<usize>, Layout)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Conditions {
    threads: usize,
    simd: Simd,
    complex: bool,
    in_order: bool,
    fuses_in_software: bool,
}

pub(super) enum Layout {
    Blocks(BlockLayout),
    Diagonals(DiagonalLayout),
    #[cfg(target_arch = "x86_64")]
    Segmented(Arc<SegmentLayout>),
    Sliced(Arc<SliceLayout>),
    Csr,
    InOrder,
}

impl Plan {
    /// The one that `pattern` keeps, if that suits.
    pub(super) fn of(cpu: &Cpu, pattern: &Pattern, complex: bool) -> Result<Arc<Self>> {
        let (threads, fuses_in_software) = (cpu.threads(), cpu.fuses_in_software());
        let conditions = Conditions {
            threads,
            simd: cpu.simd,
            complex,
            in_order: cpu.arithmetic.sums_rows_in_order,
            fuses_in_software,
        };
        let kept = pattern.plan.get().and_then(|plan| plan.clone().downcast::<Self>().ok());
        if let Some(plan) = kept.filter(|plan| plan.conditions == conditions) {
            return Ok(plan);
        }
        let lay_out = |rows: Range<usize>| {
            Layout::find(&StripPattern::new(pattern, &rows), conditions)
                .map(|layout| (rows, layout))
        };
        let strips = parallel::try_map(strips(pattern, threads), lay_out)?;
        let plan = Arc::new(Self { conditions, strips });
        pattern.plan.get_or_init(|| plan.clone());
        Ok(plan)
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

impl Layout {
    /// The first that suits the strip, from the most compact to the most general. A reproducible
    /// product sums each row by ascending column, which blocks, a remainder and long CSR rows do not.
    fn find(rows: &StripPattern<'_>, conditions: Conditions) -> Result<Self> {
        let Conditions { complex, in_order, fuses_in_software, .. } = conditions;
        if fuses_in_software {
            return Ok(Self::InOrder);
        }
        if !complex
            && !in_order
            && let Some(layout) = BlockLayout::find(rows)?
        {
            return Ok(Self::Blocks(layout));
        }
        if let Some(layout) = DiagonalLayout::find(rows)
            && !(in_order && layout.leaves_remainder(rows))
        {
            return Ok(Self::Diagonals(layout));
        }
        #[cfg(target_arch = "x86_64")]
        if let (Simd::Avx512(avx512), false) = (conditions.simd, complex)
            && let Some(layout) = SegmentLayout::find(avx512, rows)?
        {
            return Ok(Self::Segmented(Arc::new(layout)));
        }
        Ok(match SliceLayout::find(rows)? {
            Some(layout) => Self::Sliced(Arc::new(layout)),
            None if in_order => Self::InOrder,
            None => Self::Csr,
        })
    }
}
