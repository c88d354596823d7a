//! Slices of 32 nodes, one node for each thread: the format for rows of similar lengths. A node is one
//! row, or the rows of a dense block.
//!
//! Kreutzer et al., "A unified sparse matrix data format for efficient general sparse
//! matrix-vector multiplication on modern processors with wide SIMD units", SIAM J. Sci. Comput.
//! 36(5), 2014.
#![allow(unsafe_code)]

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use biloba_core::memory::{self, cast};
use biloba_core::parallel;
use biloba_core::{Pattern, Result};
use bytemuck::{Pod, Zeroable};

use super::call::{Call, Operands, blocks};
use super::lazy::Lazy;
use super::nodes::Nodes;
use crate::control::Control;
use crate::{Address, Allocation, BLOCK, Gpu};

const WARP: usize = 32;

/// A longer row would keep its one thread busy for too long.
const LONGEST_ROW: usize = 256;

/// Likewise, in a matrix with too few rows to fill the GPU.
const LONGEST_OF_FEW_ROWS: usize = 16;

pub(super) struct Slices {
    layout: Layout,
    rows: usize,
    /// Starts, bases, order and columns.
    arrays: [Allocation; 4],
    places: Lazy<Allocation>,
}

/// Which nodes form each slice.
struct Layout {
    nodes: Nodes,
    /// Each thread's node within its tile. Those past the last node have none.
    order: Vec<u8>,
    /// Of each slice's blocks.
    starts: Vec<u64>,
    /// Whether all columns are within 16 bits of the least in their slice.
    narrow: bool,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Arguments {
    control: Control,
    operands: Operands,
    tiles: u64,
    rows: u64,
    missing: u64,
    arrays: [Address; 4],
    values: Address,
}

impl Layout {
    /// The layout and the least column of each slice, if it suits and pads by at most half.
    fn find(gpu: &Gpu, pattern: &Pattern, nodes: Nodes) -> Option<(Self, Vec<u32>)> {
        let lefts = |thread: usize, node: u8| nodes.lefts(pattern, node_of(thread, node));
        let mut order = vec![0u8; nodes.count.next_multiple_of(BLOCK)];
        parallel::map(order.chunks_mut(BLOCK).enumerate(), |(tile, order)| {
            order.iter_mut().zip(0..=u8::MAX).for_each(|(slot, node)| *slot = node);
            order.sort_by_key(|&node| Reverse(lefts(tile * BLOCK, node).len()));
        });
        let describe = |(slice, members): (usize, &[u8])| {
            let columns = members.iter().map(|&node| lefts(slice * WARP, node));
            let first = columns.clone().filter_map(<[_]>::first).min();
            let last = columns.clone().filter_map(<[_]>::last).max();
            (lefts(slice * WARP, members[0]).len(), *first.unwrap_or(&0), *last.unwrap_or(&0))
        };
        let slices = parallel::map(order.chunks(WARP).enumerate(), describe);
        let mut starts = vec![0];
        for &(length, ..) in &slices {
            starts.push(starts[starts.len() - 1] + (length * WARP) as u64);
        }
        let fills_gpu = nodes.count >= BLOCK * gpu.queue.card().processors as usize;
        let longest = if fills_gpu { LONGEST_ROW } else { LONGEST_OF_FEW_ROWS };
        let suits = starts[slices.len()] as usize * nodes.size.pow(2)
            <= pattern.columns().len() * 3 / 2
            && slices.iter().all(|&(length, ..)| length * nodes.size <= longest);
        let narrow = slices.iter().all(|&(_, first, last)| last - first <= u16::MAX.into());
        let bases = slices.iter().map(|&(_, first, _)| first).collect();
        suits.then_some((Self { nodes, order, starts, narrow }, bases))
    }

    /// The lane and the number of each node of a slice.
    fn members(&self, slice: usize) -> impl Iterator<Item = (usize, usize)> {
        self.order[slice * WARP..][..WARP]
            .iter()
            .map(move |&node| node_of(slice * WARP, node))
            .enumerate()
    }

    /// Where a slice lies in an array with so many items for each block.
    fn span(&self, slice: usize, items: usize) -> Range<usize> {
        self.starts[slice] as usize * items..self.starts[slice + 1] as usize * items
    }

    /// Visits the position of each entry of a slice, and its place among the slice's values.
    fn for_each_entry(&self, pattern: &Pattern, slice: usize, mut visit: impl FnMut(usize, usize)) {
        for (lane, node) in self.members(slice) {
            self.nodes.for_each_entry(pattern, node, |at, place| visit(at, place * WARP + lane));
        }
    }

    /// Uploads an array with so many items for each block, which `fill` gets a slice at a time, as zeros.
    fn upload<T: Pod + Send>(
        &self,
        gpu: &Gpu,
        items: usize,
        fill: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<Allocation> {
        let mut all = memory::zeros::<T>(self.blocks() * items)?;
        let mut rest = &mut all[..];
        let cut = |slice| rest.split_off_mut(..self.span(slice, items).len());
        let slices = (0..self.starts.len() - 1).filter_map(cut);
        parallel::map(slices.enumerate(), |(slice, items)| fill(slice, items));
        Allocation::from_slice(gpu.queue(), &all)
    }

    fn columns<T: Pod + Send>(
        &self,
        gpu: &Gpu,
        pattern: &Pattern,
        bases: &[u32],
        narrow: fn(u32) -> T,
    ) -> Result<Allocation> {
        self.upload(gpu, 1, |slice, columns| {
            for (lane, node) in self.members(slice) {
                for (k, &left) in self.nodes.lefts(pattern, node).iter().enumerate() {
                    columns[k * WARP + lane] = narrow(left - bases[slice]);
                }
            }
        })
    }

    fn values<T: Pod + Send + Sync>(
        &self,
        gpu: &Gpu,
        pattern: &Pattern,
        given: &[u8],
    ) -> Result<Allocation> {
        let given = cast::<u8, T>(given);
        self.upload(gpu, self.nodes.size.pow(2), |slice, values| {
            self.for_each_entry(pattern, slice, |at, place| values[place] = given[at]);
        })
    }

    /// With the padding.
    fn blocks(&self) -> usize {
        self.starts[self.starts.len() - 1] as usize
    }
}

/// The node that has this number within the tile of `thread`.
fn node_of(thread: usize, node: u8) -> usize {
    thread / BLOCK * BLOCK + usize::from(node)
}

impl Slices {
    /// `None` unless the format suits these nodes.
    pub fn new(gpu: &Gpu, pattern: &Pattern, nodes: Nodes) -> Result<Option<Self>> {
        let Some((layout, bases)) = Layout::find(gpu, pattern, nodes) else { return Ok(None) };
        let columns = match layout.narrow {
            true => layout.columns(gpu, pattern, &bases, |column| column as u16),
            false => layout.columns(gpu, pattern, &bases, |column| column),
        };
        let arrays = [
            Allocation::from_slice(gpu.queue(), &layout.starts)?,
            Allocation::from_slice(gpu.queue(), &bases)?,
            Allocation::from_slice(gpu.queue(), &layout.order)?,
            columns?,
        ];
        Ok(Some(Self { layout, rows: pattern.height(), arrays, places: Lazy::default() }))
    }

    pub fn block_size(&self) -> usize {
        self.layout.nodes.size
    }

    /// How many values it stores, with the padding.
    pub fn len(&self) -> usize {
        self.layout.blocks() * self.block_size().pow(2)
    }

    /// Puts the `values` of the pattern's entries, of `bytes` bytes each, in this format.
    pub fn arrange(
        &self,
        gpu: &Gpu,
        pattern: &Pattern,
        values: &[u8],
        bytes: usize,
    ) -> Result<Allocation> {
        match bytes {
            2 => self.layout.values::<[u8; 2]>(gpu, pattern, values),
            4 => self.layout.values::<[u8; 4]>(gpu, pattern, values),
            8 => self.layout.values::<[u8; 8]>(gpu, pattern, values),
            _ => self.layout.values::<[u8; 16]>(gpu, pattern, values),
        }
    }

    /// The reverse of [`arrange`](Self::arrange), on the host.
    pub fn unpack(&self, pattern: &Pattern, stored: &[u8], bytes: usize) -> Result<memory::Buffer> {
        let mut values = memory::Buffer::zeros(pattern.columns().len(), bytes)?;
        let room = values.view_mut::<u8>();
        self.for_each_place(pattern, |at, place| {
            room[at * bytes..][..bytes].copy_from_slice(&stored[place * bytes..][..bytes]);
        });
        Ok(values)
    }

    fn for_each_place(&self, pattern: &Pattern, mut visit: impl FnMut(usize, usize)) {
        for slice in 0..self.layout.starts.len() - 1 {
            let start = self.layout.span(slice, self.block_size().pow(2)).start;
            self.layout.for_each_entry(pattern, slice, |at, place| visit(at, start + place));
        }
    }

    /// Where each entry's value goes. There must be fewer than 2^32 [places](Self::len).
    pub fn places(&self, gpu: &Gpu, pattern: &Pattern) -> Result<Arc<Allocation>> {
        self.places.get(|| {
            let mut places = memory::zeros::<u32>(pattern.columns().len())?;
            self.for_each_place(pattern, |at, place| places[at] = place as u32);
            Allocation::from_slice(gpu.queue(), &places)
        })
    }

    /// # Safety
    /// The operands have the matrix's shape, and the values are in this format.
    pub unsafe fn multiply(
        &self,
        Call { gpu, module, control, operands, values }: Call<'_>,
    ) -> Result<()> {
        let (arrays, tiles) =
            (self.arrays.each_ref().map(Allocation::address), self.layout.order.len() / BLOCK);
        let (rows, missing) = (self.rows as u64, self.layout.nodes.missing_rows as u64);
        let arguments =
            Arguments { control, operands, tiles: tiles as u64, rows, missing, arrays, values };
        let kernel = if self.layout.narrow { c"slices_16" } else { c"slices_32" };
        // SAFETY: the caller's promise. The arrays cover whole tiles, and padding is in the slice's least
        // column.
        unsafe {
            gpu.launch(module, kernel, blocks(gpu, (module, kernel), &control, tiles)?, &arguments)
        }
    }

    pub fn name(&self) -> String {
        let (size, bits) = (self.block_size(), if self.layout.narrow { 16 } else { 32 });
        let blocks = if size > 1 { format!(" of {size}x{size} blocks") } else { String::new() };
        format!("slices{blocks} with {bits}-bit columns")
    }

    pub fn index_bytes(&self) -> usize {
        self.arrays.iter().map(Allocation::bytes).sum()
    }
}
