//! The halo block on the CPU.

use bytemuck::Pod;

use super::multiply::Call;
use super::sparse_rows::SparseRows;
use super::{Scratch, Strip, StripPattern, Values};
use crate::cpu::Simd;
use crate::memory::{Buffer, cast, cast_mut};
use crate::{Block, C64, CsrView, DeviceHalo, FusedDot, HaloView, Precision, Result};

pub(in crate::cpu) struct CpuHalo {
    simd: Simd,
    stored: Precision,
    exports: Vec<u32>,
    entries: SparseRows,
    scratch: Scratch,
}

impl CpuHalo {
    pub(in crate::cpu) fn new(simd: Simd, halo: HaloView<'_>, stored: Precision) -> Result<Self> {
        let pattern = halo.entries.pattern();
        let mut values = Values::new(simd, halo.entries, halo.entries.kind().with(stored));
        let entries = SparseRows {
            rows: halo.rows.to_vec(),
            offsets: pattern.offsets().to_vec(),
            columns: pattern.columns().to_vec(),
            values: Buffer::from_slice(values.all()?)?,
        };
        Ok(Self {
            simd,
            stored,
            exports: halo.exports.to_vec(),
            entries,
            scratch: Scratch::default(),
        })
    }

    fn pack_as<W: Pod>(&self, x: &[W], rows: usize, columns: usize, packed: &mut [W]) {
        for (column, x) in x.chunks_exact(rows.max(1)).enumerate() {
            for (slots, &index) in packed.chunks_exact_mut(columns).zip(&self.exports) {
                slots[column] = x[index as usize];
            }
        }
    }
}

impl DeviceHalo for CpuHalo {
    fn reload(&mut self, entries: CsrView<'_>) -> Result<bool> {
        let (stored, scratch) =
            (entries.kind().with(self.stored), std::mem::take(&mut self.scratch));
        let rows = StripPattern::new(entries.pattern(), &(0..entries.pattern().height()));
        let mut strip = Strip::new(rows, Values::with(self.simd, entries, stored, scratch));
        strip.copy_values_to(&mut self.entries.values)?;
        self.scratch = strip.into_scratch();
        Ok(true)
    }

    fn unpack(&self) -> Result<Buffer> {
        Buffer::from_slice(self.entries.values.view::<u8>())
    }

    fn pack(&self, x: &Block, packed: &mut Block) -> Result<()> {
        let (rows, columns, bytes) = (x.rows(), x.columns(), x.kind().bytes());
        let (x, packed) = (x.bytes()?, packed.bytes_mut()?);
        match bytes {
            2 => self.pack_as::<u16>(cast(x), rows, columns, cast_mut(packed)),
            4 => self.pack_as::<u32>(cast(x), rows, columns, cast_mut(packed)),
            8 => self.pack_as::<u64>(cast(x), rows, columns, cast_mut(packed)),
            _ => self.pack_as::<[u64; 2]>(cast(x), rows, columns, cast_mut(packed)),
        }
        Ok(())
    }

    fn add_product(
        &self,
        alpha: C64,
        ghosts: &Block,
        y: &mut Block,
        mut dot: Option<FusedDot<'_>>,
    ) -> Result<()> {
        if self.entries.rows.is_empty() {
            return Ok(());
        }
        let Self { simd, stored, .. } = *self;
        let (kind, rows, columns) = (y.kind(), y.rows(), y.columns());
        let stride = rows * kind.bytes();
        let with = dot.as_ref().map(|dot| dot.with.bytes()).transpose()?;
        for (column, y) in y.bytes_mut()?.chunks_exact_mut(stride).enumerate() {
            let x = &ghosts.bytes()?[column * kind.bytes()..];
            let call = Call {
                simd,
                stored,
                kind,
                rows: 0..rows,
                alpha,
                beta: C64::ONE,
                x,
                addends: Default::default(),
                y,
            };
            let sum =
                self.entries.add_product(call, columns, with.map(|with| &with[column * stride..]));
            if let Some(dot) = &mut dot {
                dot.sums[column] += sum;
            }
        }
        Ok(())
    }
}
