//! The columns of a pass as addresses, so that a step may write one while others are read.

use std::ops::Range;

use super::TILE;
use crate::cpu::convert::convert_bytes;
use crate::cpu::field::Field;
use crate::cpu::simd::Isa;
use crate::cpu::{Simd, tile};
use crate::memory::cast_mut;
use crate::{Block, Column, Memory, Operand, Pass, Result, ScalarKind, Step};

/// The start of a column.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stream {
    start: *mut u8,
    pub kind: ScalarKind,
}

// SAFETY: a stream is only an address. Its users keep to their own rows.
unsafe impl Sync for Stream {}

/// A step's columns, resolved to addresses.
#[derive(Clone, Copy, Default)]
pub(super) struct Streams {
    pub target: Option<Stream>,
    pub operands: [Option<Source>; 2],
}

#[derive(Clone, Copy)]
pub(super) struct Source {
    pub values: Stream,
    pub weights: Option<Stream>,
    /// The step overwrites these values, so it must read a copy.
    pub aliased: bool,
}

impl Streams {
    pub fn of(step: &Step, pass: &mut Pass<'_>) -> Result<Self> {
        let target = step.target().map(|column| Stream::of(column, pass)).transpose()?;
        let mut streams = Self { target, operands: [None; 2] };
        for (source, operand) in streams.operands.iter_mut().zip(step.operands()) {
            let Some(Operand { values, weights }) = operand else { break };
            *source = Some(Source {
                values: Stream::of(values, pass)?,
                weights: weights.map(|column| Stream::of(column, pass)).transpose()?,
                aliased: step.target() == Some(values),
            });
        }
        Ok(streams)
    }
}

impl Stream {
    fn of(column: Column, pass: &mut Pass<'_>) -> Result<Self> {
        let kind = pass.block(column).kind();
        let stride = pass.rows() * kind.bytes();
        let bytes = match pass.block_mut(column).map(Block::memory_mut) {
            Some(Memory::Host(buffer)) => buffer.as_raw(),
            _ => std::ptr::from_ref(pass.block(column).bytes()?).cast_mut(),
        };
        assert!((column.index + 1) * stride <= bytes.len(), "a block's memory has shrunk");
        Ok(Self { start: bytes.cast::<u8>().wrapping_add(column.index * stride), kind })
    }

    #[inline(always)]
    pub fn tile<T>(self, rows: &Range<usize>) -> *mut [T] {
        let bytes = self.kind.bytes();
        let start = self.start.wrapping_add(rows.start * bytes);
        std::ptr::slice_from_raw_parts_mut(start.cast(), rows.len() * bytes / size_of::<T>())
    }

    /// The rows as `X`: in place, or converted into `scratch`.
    ///
    /// # Safety
    /// The column has these rows, and nothing writes them while the result lives.
    #[inline(always)]
    unsafe fn read<'a, X: Field>(
        self,
        simd: Simd,
        rows: &Range<usize>,
        scratch: &'a mut [X],
    ) -> &'a [X] {
        if self.kind == X::KIND {
            // SAFETY: the caller's promise.
            return unsafe { &*self.tile(rows) };
        }
        let scratch = &mut scratch[..rows.len()];
        // SAFETY: the caller's promise.
        convert_bytes(simd, self.kind, unsafe { &*self.tile(rows) }, X::KIND, cast_mut(scratch));
        scratch
    }
}

/// Tiles for an operand's values and weights, if they need converting, and for their product.
#[repr(align(64))]
pub(super) struct Scratch<X>(pub [[X; TILE]; 3]);

impl Source {
    /// # Safety
    /// As for [`Stream::read`], except that an aliased source may be written.
    #[inline(always)]
    pub unsafe fn read<'a, X: Field>(
        self,
        simd: Simd,
        isa: impl Isa,
        rows: &Range<usize>,
        scratch: &'a mut Scratch<X>,
    ) -> &'a [X] {
        let [for_values, for_weights, result] = &mut scratch.0;
        let result = &mut result[..rows.len()];
        // SAFETY: the caller's promise. An aliased source is copied before it is written.
        let values = unsafe { self.values.read(simd, rows, for_values) };
        match self.weights {
            Some(weights) => {
                // SAFETY: the caller's promise. The weights are used before anything is written.
                let weights = unsafe { weights.read(simd, rows, for_weights) };
                tile::multiply(isa, result, weights, values);
            }
            None if self.aliased => result.copy_from_slice(values),
            None => return values,
        }
        result
    }
}
