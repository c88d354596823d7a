//! Rows summed by ascending global column, with fused multiply-adds, for reproducible products.

use std::ops::Range;

use super::Format;
use super::multiply::{Call, Operands};
use super::narrow::Narrowed;
use super::strip::{Bits, Strip};
use crate::cpu::field::{Field, Stored, with_pair};
use crate::cpu::simd::{Fused, Isa, vectorize};
use crate::cpu::{Cpu, Simd};
use crate::memory::{self, Buffer, cast};
use crate::{Block, C64, CsrView, HaloView, Precision, Result, ensure};

/// Some rows, as CSR whose slots number the local columns and then the ghosts.
pub(super) struct InOrder {
    rows: Vec<u32>,
    offsets: Vec<usize>,
    slots: Vec<u32>,
    values: Buffer,
}

impl InOrder {
    pub(super) fn new<W: Bits>(strip: &Strip<'_, W>) -> Result<Self> {
        let (offsets, slots) = strip.rows.to_csr()?;
        let rows = memory::collect(0..strip.rows.height as u32)?;
        Ok(Self { rows, offsets, slots, values: Buffer::from_slice(strip.values)? })
    }

    /// `ghosts` has a value every `stride` places.
    fn multiply_with(&self, call: Call<'_>, ghosts: &[u8], stride: usize) {
        with_pair!(call.stored, call.kind, |V, X| vectorize!(call.simd, |isa| {
            self.kernel::<V, X>(Fused(isa), call.typed(), cast(ghosts), stride)
        }));
    }

    #[inline(always)]
    fn kernel<V: Stored<X>, X: Field>(
        &self,
        isa: impl Isa,
        Operands { rows, scaling, x, y }: Operands<'_, X>,
        ghosts: &[X],
        stride: usize,
    ) {
        let values = self.values.view::<V>();
        let position = |row| self.rows.partition_point(|&listed| (listed as usize) < row);
        for listed in position(rows.start)..position(rows.end) {
            let span = self.offsets[listed]..self.offsets[listed + 1];
            let mut sum = X::zero();
            for (value, &slot) in values[span.clone()].iter().zip(&self.slots[span]) {
                let x = match x.get(slot as usize) {
                    Some(&own) => own,
                    None => ghosts[(slot as usize - x.len()) * stride],
                };
                sum = value.load_one(isa).mul_add(isa, x, sum);
            }
            scaling.store_one(isa, sum, &mut y[self.rows[listed] as usize]);
        }
    }
}

impl Format for InOrder {
    fn multiply(&self, call: Call<'_>) {
        self.multiply_with(call, &[], 0);
    }

    fn name(&self) -> String {
        "CSR".into()
    }

    fn bytes(&self) -> usize {
        12 * self.rows.len() + 4 * self.slots.len() + self.values.view::<u8>().len()
    }
}

/// The rows that have entries in both the local block and the halo block, in one piece.
pub struct CutRows {
    simd: Simd,
    stored: Precision,
    rows: InOrder,
}

impl CutRows {
    /// `column` gives the global column of a slot: a local column, or a ghost counted after those.
    pub fn new(
        cpu: &Cpu,
        local: CsrView<'_>,
        halo: HaloView<'_>,
        stored: Precision,
        column: &dyn Fn(usize) -> u64,
    ) -> Result<Self> {
        let (own, foreign) = (local.pattern(), halo.entries.pattern());
        let fits = u32::try_from(own.width() + foreign.width()).is_ok();
        ensure!(fits, Limit, "a rank has 2^32 columns and ghosts");
        let spans = halo.rows.iter().map(|&row| own.span(row as usize));
        let len = spans.clone().map(|span| span.len()).sum::<usize>() + foreign.columns().len();
        let size = local.kind().bytes();
        let (mut slots, mut values) = (memory::with_capacity(len)?, Buffer::zeros(len, size)?);
        let (mut offsets, mut row) = (vec![0], Vec::new());
        for (listed, span) in spans.enumerate() {
            row.extend(entries(local, span, 0));
            row.extend(entries(halo.entries, foreign.span(listed), own.width()));
            row.sort_unstable_by_key(|&(slot, _)| column(slot));
            for (slot, value) in row.drain(..) {
                values.view_mut()[slots.len() * size..][..size].copy_from_slice(value);
                slots.push(slot as u32);
            }
            offsets.push(slots.len());
        }
        let values =
            Narrowed::of(cpu.simd, local.kind(), values.view(), local.kind().with(stored))?;
        let values = Buffer::from_slice(values.bytes())?;
        let rows = InOrder { rows: halo.rows.to_vec(), offsets, slots, values };
        Ok(Self { simd: cpu.simd, stored, rows })
    }

    /// Sets these rows of `y` to those of `A x`. `ghosts` is packed as for a
    /// [`DeviceHalo`](crate::DeviceHalo).
    pub fn overwrite(&self, x: &Block, ghosts: &Block, y: &mut Block) -> Result<()> {
        if self.rows.rows.is_empty() {
            return Ok(());
        }
        let Self { simd, stored, .. } = *self;
        let (kind, rows, columns) = (y.kind(), y.rows(), y.columns());
        let (alpha, beta, width) = (C64::ONE, C64::ZERO, x.rows() * kind.bytes());
        for (column, y) in y.bytes_mut()?.chunks_exact_mut(rows * kind.bytes()).enumerate() {
            let x = &x.bytes()?[column * width..][..width];
            let call = Call { simd, stored, kind, rows: 0..rows, alpha, beta, x, y };
            self.rows.multiply_with(call, &ghosts.bytes()?[column * kind.bytes()..], columns);
        }
        Ok(())
    }
}

/// The slot and the bytes of each entry in `span`, of a block whose slots start at `first`.
fn entries(
    block: CsrView<'_>,
    span: Range<usize>,
    first: usize,
) -> impl Iterator<Item = (usize, &[u8])> {
    let (columns, size) = (block.pattern().columns(), block.kind().bytes());
    span.map(move |at| (first + columns[at] as usize, &block.bytes()[at * size..][..size]))
}
