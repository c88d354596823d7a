//! Plain compressed rows: the general case, for rows too uneven to slice.

use std::ops::Range;
use std::sync::Arc;

use super::multiply::{Call, Operands};
use super::strip::{Strip, StripPattern};
use super::{Format, Layout};
use crate::Result;
use crate::cpu::field::{Field, Stored, with_pair};
use crate::cpu::simd::{Isa, LANES, vectorize};
use crate::memory::Buffer;

pub(super) struct Csr {
    /// Those of the whole pattern, of which the strip has these `rows`.
    offsets: Arc<Vec<usize>>,
    columns: Arc<Vec<u32>>,
    rows: Range<usize>,
    values: Buffer,
}

impl Csr {
    pub(super) fn new(strip: &mut Strip<'_>) -> Result<Self> {
        let StripPattern { pattern, first, height } = strip.rows;
        let (offsets, columns) = (pattern.offsets.clone(), pattern.columns.clone());
        Ok(Self { offsets, columns, rows: first..first + height, values: strip.copy_values()? })
    }

    #[inline(always)]
    fn kernel<V: Stored<X>, X: Field>(&self, isa: impl Isa, operands: Operands<'_, X>) {
        let Operands { rows, x, mut output } = operands;
        let values = self.values.view::<V>();
        let offsets = &self.offsets[self.rows.start..=self.rows.end];
        let columns = &self.columns[offsets[0]..];
        for row in rows {
            let span = offsets[row] - offsets[0]..offsets[row + 1] - offsets[0];
            let (values, last_values) = values[span.clone()].as_chunks::<LANES>();
            let (columns, last_columns) = columns[span].as_chunks::<LANES>();
            let mut sum = X::zero();
            if !values.is_empty() {
                let mut sums = [X::zero(); LANES];
                for (&values, columns) in values.iter().zip(columns) {
                    let values = V::load(isa, values);
                    for i in 0..LANES {
                        sums[i] = values[i].mul_add(isa, x[columns[i] as usize], sums[i]);
                    }
                }
                let [a, b, c, d, e, f, g, h] = sums;
                sum = ((a + e) + (c + g)) + ((b + f) + (d + h));
            }
            for (value, &column) in last_values.iter().zip(last_columns) {
                sum = value.load_one(isa).mul_add(isa, x[column as usize], sum);
            }
            output.store(isa, row, [sum]);
        }
    }
}

impl Format for Csr {
    fn multiply(&self, call: Call<'_>) {
        with_pair!(call.stored, call.kind, |V, X| {
            vectorize!(call.simd, |isa| self.kernel::<V, X>(isa, call.typed()))
        });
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
        let offsets = &self.offsets[self.rows.start..=self.rows.end];
        size_of_val(offsets)
            + size_of_val(&self.columns[offsets[0]..offsets[self.rows.len()]])
            + self.values.view::<u8>().len()
    }
}
