//! Entries in only a few rows: the halo block, and what a compact format leaves out.

use std::ops::Range;

use super::multiply::{Call, Operands, Output};
use super::strip::{Bits, Strip, StripPattern};
use crate::cpu::field::{Field, Stored, with_pair};
use crate::cpu::simd::{Isa, vectorize};
use crate::memory::{Buffer, cast};
use crate::{C64, Result, Scalar};

/// CSR that lists only the rows which have entries.
pub(super) struct SparseRows {
    pub(super) rows: Vec<u32>,
    pub(super) offsets: Vec<usize>,
    pub(super) columns: Vec<u32>,
    pub(super) values: Buffer,
}

/// Gathers entries, which must come row by row.
#[derive(Default)]
pub(super) struct Collector<W> {
    rows: Vec<u32>,
    offsets: Vec<usize>,
    columns: Vec<u32>,
    values: Vec<W>,
    discards: bool,
}

impl<W: Bits> Collector<W> {
    /// One that keeps nothing, for a format whose remainder is known.
    pub(super) fn discarding() -> Self {
        Self { discards: true, ..Self::default() }
    }

    #[cold]
    pub(super) fn push(&mut self, row: usize, column: u32, value: W) {
        if self.discards {
            return;
        }
        if self.rows.last() != Some(&(row as u32)) {
            self.rows.push(row as u32);
            self.offsets.push(self.columns.len());
        }
        self.columns.push(column);
        self.values.push(value);
    }

    /// Takes whole rows.
    pub(super) fn push_rows(&mut self, strip: &mut Strip<'_>, rows: Range<usize>) -> Result<()> {
        for row in rows {
            let entries = strip.rows.columns(row).iter().zip(strip.values(row..row + 1)?);
            entries.for_each(|(&column, &value)| self.push(row, column, value));
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<SparseRows> {
        let Self { rows, mut offsets, columns, values, .. } = self;
        offsets.push(columns.len());
        Ok(SparseRows { rows, offsets, columns, values: Buffer::from_slice(&values)? })
    }
}

impl SparseRows {
    /// Takes the strip's values at the same places.
    pub(super) fn refill<W: Bits>(&mut self, strip: &mut Strip<'_>) -> Result<()> {
        let stored = self.values.view_mut::<W>();
        for (&row, ends) in self.rows.iter().zip(self.offsets.windows(2)) {
            let row = row as usize;
            let (columns, values) = (strip.rows.columns(row), strip.values::<W>(row..row + 1)?);
            for at in ends[0]..ends[1] {
                stored[at] = values[columns.partition_point(|&column| column < self.columns[at])];
            }
        }
        Ok(())
    }

    /// Puts its values in their places among those of the strip's `rows`.
    pub(super) fn unpack(&self, rows: StripPattern<'_>, bytes: usize, values: &mut [u8]) {
        let mut stored = self.values.view::<u8>().chunks(bytes);
        for (&row, ends) in self.rows.iter().zip(self.offsets.windows(2)) {
            let (start, columns) = (rows.start(row as usize), rows.columns(row as usize));
            for (own, value) in self.columns[ends[0]..ends[1]].iter().zip(&mut stored) {
                let at = start + columns.partition_point(|column| column < own);
                values[at * bytes..][..bytes].copy_from_slice(value);
            }
        }
    }

    /// Adds `alpha S x` to `y` in the call's rows, where `x` has a value every `stride` places.
    /// Returns the dot of `with` and what was added.
    pub(super) fn add_product(&self, call: Call<'_>, stride: usize, with: Option<&[u8]>) -> C64 {
        if self.rows.is_empty() {
            return C64::ZERO;
        }
        with_pair!(call.stored, call.kind, |V, X| vectorize!(call.simd, |isa| {
            self.kernel::<V, X>(isa, call.typed(), stride, with.map(cast))
        }))
    }

    pub(super) fn bytes(&self) -> usize {
        12 * self.rows.len() + 4 * self.columns.len() + self.values.view::<u8>().len()
    }

    #[inline(always)]
    fn kernel<V: Stored<X>, X: Field>(
        &self,
        isa: impl Isa,
        Operands { rows, x, output: Output { alpha, y, .. } }: Operands<'_, X>,
        stride: usize,
        with: Option<&[X]>,
    ) -> C64 {
        let values = self.values.view::<V>();
        let position = |row| self.rows.partition_point(|&listed| (listed as usize) < row);
        let mut dot = <X::Wide as num_traits::Zero>::zero();
        for listed in position(rows.start)..position(rows.end) {
            let span = self.offsets[listed]..self.offsets[listed + 1];
            let mut sum = X::zero();
            for (value, &column) in values[span.clone()].iter().zip(&self.columns[span]) {
                sum = value.load_one(isa).mul_add(isa, x[column as usize * stride], sum);
            }
            let (row, change) = (self.rows[listed] as usize, alpha * sum);
            y[row] = y[row] + change;
            if let Some(with) = with {
                dot += with[row].widen().conj() * change.widen();
            }
        }
        dot.to_c64()
    }
}
