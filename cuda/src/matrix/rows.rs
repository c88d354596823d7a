//! CSR for rows of any lengths: each bin of similar rows gets as many threads a row as suit it.
//!
//! Rows too long for one warp are cut into pieces, whose sums a second launch then joins. So no row
//! holds up the rest, and no sum needs atomics.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use biloba_core::{C64, Pattern, Result};
use bytemuck::{Pod, Zeroable};

use super::call::{Call, Operands, blocks};
use super::csr::Csr;
use crate::control::Control;
use crate::{Address, Allocation, BLOCK, Gpu};

/// The most entries that one warp sums.
const PIECE: usize = 1024;

/// Each bin's longest row, and the base-2 logarithm of its threads for each row. The last bin joins pieces.
const BINS: [(usize, u32); BIN_COUNT] = [(8, 1), (64, 3), (PIECE, 5), (usize::MAX, 5)];
pub(crate) const BIN_COUNT: usize = 4;

pub(crate) struct BinnedRows {
    pub(super) csr: Arc<Csr>,
    /// The segments of all bins in turn, and then the pieces.
    segments: Allocation,
    counts: [usize; BIN_COUNT],
    pieces: usize,
    /// One for each piece. Launches run in order, so all matrices on the pattern can share them.
    piece_sums: Allocation,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Segment {
    start: u64,
    length: u32,
    target: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Bin {
    segments: Address,
    count: u64,
    lanes_log2: u64,
    end_tile: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Arguments {
    control: Control,
    operands: Operands,
    bins: [Bin; BIN_COUNT],
    columns: Address,
    values: Address,
    pieces: Address,
}

/// The base-2 logarithm of the threads that should share a row of this length.
pub(super) fn lanes_log2(length: usize) -> u32 {
    BINS[bin_for(length)].1
}

fn bin_for(length: usize) -> usize {
    BINS.iter().take_while(|&&(longest, _)| length > longest).count()
}

impl BinnedRows {
    /// `csr` is the pattern on the GPU. Its row `i` gives entry `target(i)` of the result.
    pub(crate) fn new(
        gpu: &Gpu,
        pattern: &Pattern,
        csr: Arc<Csr>,
        target: impl Fn(usize) -> u32,
    ) -> Result<Self> {
        let segment = |span: Range<usize>, target| Segment {
            start: span.start as u64,
            length: span.len() as u32,
            target,
        };
        let (mut binned, mut pieces) = (BINS.map(|_| Vec::new()), Vec::new());
        for row in 0..pattern.height() {
            let (mut span, first) = (pattern.span(row), pieces.len());
            let bin = bin_for(span.len());
            if span.len() > PIECE {
                for start in span.clone().step_by(PIECE) {
                    pieces.push(segment(start..span.end.min(start + PIECE), pieces.len() as u32));
                }
                span = first..pieces.len();
            }
            binned[bin].push(segment(span, target(row)));
        }
        Ok(Self {
            csr,
            counts: binned.each_ref().map(Vec::len),
            pieces: pieces.len(),
            piece_sums: Allocation::zeros(gpu.queue(), pieces.len() * size_of::<C64>())?,
            segments: Allocation::from_slice(gpu.queue(), &[binned.concat(), pieces].concat())?,
        })
    }

    /// # Safety
    /// The operands cover all columns and targets, and there is a value for each entry.
    pub(crate) unsafe fn multiply(
        &self,
        Call { gpu, module, control, operands, values }: Call<'_>,
    ) -> Result<()> {
        let launch = |control: Control, operands, skipped: usize, counts: [usize; BIN_COUNT]| {
            let (mut first, mut end_tile) = (skipped, 0);
            let bins = std::array::from_fn(|bin| {
                let (count, lanes_log2) = (counts[bin], BINS[bin].1);
                let segments = self.segments.address() + (first * size_of::<Segment>()) as Address;
                (first, end_tile) =
                    (first + count, end_tile + (count << lanes_log2).div_ceil(BLOCK));
                Bin {
                    segments,
                    count: count as u64,
                    lanes_log2: lanes_log2.into(),
                    end_tile: end_tile as u64,
                }
            });
            let (columns, pieces) = (self.csr.columns.address(), self.piece_sums.address());
            let arguments = Arguments { control, operands, bins, columns, values, pieces };
            // SAFETY: the caller's promise, and `piece_sums` has room for the pieces in any type.
            unsafe {
                gpu.launch(
                    module,
                    c"rows",
                    blocks(gpu, (module, c"rows"), &control, end_tile)?,
                    &arguments,
                )
            }
        };
        let (mut no_sums, y) = (control, self.piece_sums.address());
        no_sums.sums = 0;
        let plain = Operands {
            alpha: C64::ONE,
            x: operands.x,
            x_stride: operands.x_stride,
            y,
            ..Operands::default()
        };
        launch(no_sums, plain, self.counts.iter().sum(), [0, 0, self.pieces, 0])?;
        launch(control, operands, 0, self.counts)
    }

    pub(super) fn index_bytes(&self) -> usize {
        self.segments.bytes() + self.csr.columns.bytes()
    }
}
