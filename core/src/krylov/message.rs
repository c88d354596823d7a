//! The buffer that carries the local parts of some dot products through one reduction.

use bytemuck::cast_slice;

use super::PerColumn;
use crate::{BinnedSum, C64, Reduction, Result};

/// Each buffer starts with the count of failed ranks, followed by the sums by dot and then by
/// column.
#[derive(Default)]
pub(super) struct Message {
    plain: Vec<f64>,
    /// Sent in place of `plain` in a reproducible solve. Filled by the sweep, emptied by the
    /// reduction.
    binned: Vec<BinnedSum>,
}

impl Message {
    /// Makes the next message a binned one, of `len` sums that start at zero.
    pub(super) fn begin_binned(&mut self, len: usize) {
        self.binned.clear();
        self.binned.resize(1 + len, BinnedSum::default());
    }

    pub(super) fn binned(&mut self) -> &mut [BinnedSum] {
        &mut self.binned[1..]
    }

    pub(super) fn pack(&mut self, failed: bool, values: &mut [PerColumn], columns: usize) {
        self.plain.clear();
        self.plain.push(failed.into());
        for value in values {
            self.plain.extend_from_slice(cast_slice(value.first_mut(columns)));
        }
    }

    /// Sums over the ranks, overlapping the reduction with `work`, if there is any.
    pub(super) fn sum(
        &mut self,
        ranks: &dyn Reduction,
        work: Option<&mut dyn FnMut()>,
    ) -> Result<()> {
        let Some(failures) = self.binned.first_mut() else {
            return match work {
                Some(work) => ranks.sum_during(&mut self.plain, work),
                None => ranks.sum(&mut self.plain),
            };
        };
        failures.add(self.plain[0].into());
        let outcome = ranks.sum_binned(&mut self.binned, work);
        let mut sums = self.binned.drain(..).map(|sum| sum.value());
        self.plain.clear();
        self.plain.extend(sums.next().map(|failures| failures.re));
        self.plain.extend(sums.flat_map(|C64 { re, im }| [re, im]));
        outcome
    }

    pub(super) fn reports_failure(&self) -> bool {
        self.plain[0] != 0.0
    }

    pub(super) fn unpack(&self, values: &mut [PerColumn], columns: usize) {
        for (value, sums) in values.iter_mut().zip(self.plain[1..].chunks(2 * columns)) {
            value.first_mut(columns).copy_from_slice(cast_slice(sums));
        }
    }
}
