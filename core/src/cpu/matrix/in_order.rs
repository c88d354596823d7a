//! Rows summed by ascending global column, with fused multiply-adds, for reproducible products.

use super::multiply::{Call, Operands};
use super::strip::{Strip, StripPattern};
use super::{Format, Layout, Values};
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
    pub(super) fn new(strip: &mut Strip<'_>) -> Result<Self> {
        let (offsets, slots) = strip.rows.to_csr()?;
        let rows = memory::collect(0..strip.rows.height as u32)?;
        Ok(Self { rows, offsets, slots, values: strip.copy_values()? })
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
        Operands { rows, x, mut output }: Operands<'_, X>,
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
            output.store(isa, self.rows[listed] as usize, [sum]);
        }
    }
}

impl Format for InOrder {
    fn multiply(&self, call: Call<'_>) {
        self.multiply_with(call, &[], 0);
    }

    fn refill(&mut self, strip: &mut Strip<'_>, _: &Layout) -> Result<bool> {
        strip.copy_values_to(&mut self.values).map(|()| true)
    }

    fn unpack(&self, _: StripPattern<'_>, _: usize, values: &mut [u8]) {
        values.copy_from_slice(self.values.view());
    }

    fn name(&self) -> String {
        "CSR".into()
    }

    fn bytes(&self) -> usize {
        12 * self.rows.len() + 4 * self.slots.len() + self.values.view::<u8>().len()
    }
}

/// The rows that have entries in both the local block and the halo block, in one piece.
pub struct BoundaryRows {
    simd: Simd,
    stored: Precision,
    rows: InOrder,
}

impl BoundaryRows {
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
        let own_entries: usize = halo.rows.iter().map(|&row| own.row(row as usize).len()).sum();
        let (len, kind) = (own_entries + foreign.columns().len(), local.kind().with(stored));
        let (mut slots, mut values) =
            (memory::with_capacity(len)?, Buffer::zeros(len, kind.bytes())?);
        let [mut own_values, mut foreign_values] =
            [local, halo.entries].map(|block| Values::new(cpu.simd, block, kind));
        let mut offsets = vec![0];
        for (listed, &row) in halo.rows.iter().enumerate() {
            let row = row as usize;
            let ghosts = foreign.row(listed).iter().map(|&ghost| own.width() as u32 + ghost);
            let parts = own_values.of_rows(row..row + 1)?.chunks(kind.bytes());
            let parts =
                parts.chain(foreign_values.of_rows(listed..listed + 1)?.chunks(kind.bytes()));
            let mut entries: Vec<_> =
                own.row(row).iter().copied().chain(ghosts).zip(parts).collect();
            entries.sort_unstable_by_key(|&(slot, _)| column(slot as usize));
            for (slot, value) in entries {
                values.view_mut()[slots.len() * value.len()..][..value.len()]
                    .copy_from_slice(value);
                slots.push(slot);
            }
            offsets.push(slots.len());
        }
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
            let call = Call {
                simd,
                stored,
                kind,
                rows: 0..rows,
                alpha,
                beta,
                x,
                addends: Default::default(),
                y,
            };
            self.rows.multiply_with(call, &ghosts.bytes()?[column * kind.bytes()..], columns);
        }
        Ok(())
    }
}
