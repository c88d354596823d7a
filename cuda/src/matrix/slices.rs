//! Slices of 32 rows, one row for each thread: the format for rows of similar lengths.
//!
//! Kreutzer et al., "A unified sparse matrix data format for efficient general sparse
//! matrix-vector multiplication on modern processors with wide SIMD units", SIAM J. Sci. Comput.
//! 36(5), 2014.
#![allow(unsafe_code)]

use std::cmp::Reverse;

use biloba_core::memory::{self, cast};
use biloba_core::{Pattern, Result};
use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::Operands;
use crate::{Address, Allocation, BLOCK, Gpu, Module};

const WARP: usize = 32;

/// A longer row would keep its one thread busy for too long.
const LONGEST_ROW: usize = 256;

/// Which rows form each slice.
pub(super) struct Layout {
    /// Each thread's row within its block. Those past the last row have none.
    order: Vec<u8>,
    starts: Vec<u64>,
    /// The least column of each slice.
    bases: Vec<u32>,
    /// Whether all columns are within 16 bits of their base.
    narrow: bool,
}

impl Layout {
    /// The layout, if it pads by at most half.
    pub(super) fn find(pattern: &Pattern) -> Option<Self> {
        let mut order = vec![0u8; pattern.height().next_multiple_of(BLOCK)];
        order.par_chunks_mut(BLOCK).enumerate().for_each(|(block, order)| {
            order.iter_mut().zip(0..=u8::MAX).for_each(|(slot, row)| *slot = row);
            order.sort_by_key(|&row| Reverse(span(pattern, block * BLOCK, row).len()));
        });
        let describe = |(slice, rows): (usize, &[u8])| {
            let columns = |&row| &pattern.columns()[span(pattern, slice * WARP, row)];
            let first = rows.iter().filter_map(|row| columns(row).first()).min();
            let last = rows.iter().filter_map(|row| columns(row).last()).max();
            (columns(&rows[0]).len(), *first.unwrap_or(&0), *last.unwrap_or(&0))
        };
        let slices: Vec<_> = order.par_chunks(WARP).enumerate().map(describe).collect();
        let mut starts = vec![0];
        for &(length, ..) in &slices {
            starts.push(starts[starts.len() - 1] + (length * WARP) as u64);
        }
        let suits = starts[slices.len()] <= pattern.columns().len() as u64 * 3 / 2
            && slices.iter().all(|&(length, ..)| length <= LONGEST_ROW);
        suits.then(|| Self {
            narrow: slices.iter().all(|&(_, first, last)| last - first <= u16::MAX.into()),
            bases: slices.iter().map(|&(_, first, _)| first).collect(),
            order,
            starts,
        })
    }

    /// Uploads `item(slice, position)` for each entry of the pattern, padded with zeros.
    fn arrange<T: Pod + Send>(
        &self,
        gpu: &Gpu,
        pattern: &Pattern,
        item: impl Fn(usize, usize) -> T + Sync,
    ) -> Result<Allocation> {
        let mut items = memory::zeros::<T>(self.starts[self.bases.len()] as usize)?;
        let mut rest = &mut items[..];
        let cut = |ends: &[u64]| rest.split_off_mut(..(ends[1] - ends[0]) as usize);
        let slices: Vec<_> = self.starts.windows(2).filter_map(cut).collect();
        slices.into_par_iter().enumerate().for_each(|(slice, items)| {
            for (lane, &row) in self.order[slice * WARP..][..WARP].iter().enumerate() {
                for (k, at) in span(pattern, slice * WARP, row).enumerate() {
                    items[k * WARP + lane] = item(slice, at);
                }
            }
        });
        Allocation::from_slice(gpu, &items)
    }
}

/// The entries of a row of the block that holds `thread`.
fn span(pattern: &Pattern, thread: usize, row: u8) -> std::ops::Range<usize> {
    let row = thread / BLOCK * BLOCK + usize::from(row);
    if row < pattern.height() { pattern.span(row) } else { 0..0 }
}

pub(super) struct Slices {
    rows: usize,
    narrow: bool,
    /// Starts, bases, order, columns and values.
    arrays: [Allocation; 5],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Arguments {
    operands: Operands,
    rows: u64,
    arrays: [Address; 5],
}

impl Slices {
    /// Each of the `values` has `bytes` bytes.
    pub(super) fn new(
        gpu: &Gpu,
        pattern: &Pattern,
        layout: Layout,
        values: &[u8],
        bytes: usize,
    ) -> Result<Self> {
        let column = |slice: usize, at: usize| pattern.columns()[at] - layout.bases[slice];
        let columns = match layout.narrow {
            true => layout.arrange(gpu, pattern, |slice, at| column(slice, at) as u16),
            false => layout.arrange(gpu, pattern, column),
        };
        let values = match bytes {
            2 => layout.arrange(gpu, pattern, |_, at| cast::<u8, [u8; 2]>(values)[at]),
            4 => layout.arrange(gpu, pattern, |_, at| cast::<u8, [u8; 4]>(values)[at]),
            8 => layout.arrange(gpu, pattern, |_, at| cast::<u8, [u8; 8]>(values)[at]),
            _ => layout.arrange(gpu, pattern, |_, at| cast::<u8, [u8; 16]>(values)[at]),
        };
        let arrays = [
            Allocation::from_slice(gpu, &layout.starts)?,
            Allocation::from_slice(gpu, &layout.bases)?,
            Allocation::from_slice(gpu, &layout.order)?,
            columns?,
            values?,
        ];
        Ok(Self { rows: pattern.height(), narrow: layout.narrow, arrays })
    }

    /// # Safety
    /// The operands are on `gpu`, and have the matrix's shape and the module's type.
    pub(super) unsafe fn multiply(
        &self,
        gpu: &Gpu,
        module: Module,
        operands: Operands,
    ) -> Result<()> {
        let arrays = self.arrays.each_ref().map(Allocation::address);
        let arguments = Arguments { operands, rows: self.rows as u64, arrays };
        let kernel = if self.narrow { c"slices_16" } else { c"slices_32" };
        // SAFETY: the caller's promise. The arrays cover whole blocks, and padding is in the
        // slice's least column.
        unsafe { gpu.launch(module, kernel, self.rows.div_ceil(BLOCK), &arguments) }
    }

    pub(super) fn name(&self) -> &'static str {
        if self.narrow { "slices with 16-bit columns" } else { "slices with 32-bit columns" }
    }

    pub(super) fn bytes(&self) -> usize {
        self.arrays.iter().map(Allocation::bytes).sum()
    }
}
