//! Drives a product: threads, columns, the remainder and the fused dot.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering};

use arrayvec::ArrayVec;

use super::bundles::BUNDLE;
use super::{CpuMatrix, Part, WINDOW};
use crate::cpu::field::{Field, with_field};
use crate::cpu::simd::{Isa, vectorize};
use crate::cpu::team::Sums;
use crate::cpu::{Simd, tile};
use crate::faults::{self, Fault};
use crate::memory::{Buffer, cast, cast_mut};
use crate::parallel::lock;
use crate::{
    C64, CsrView, DeviceMatrix, FusedDot, MAX_STEPS, Pattern, Precision, Product, Result,
    ScalarKind, Storage,
};

/// The rows done at a time, so that a second column, or the dot, finds them in cache.
const STRIDE: usize = 4 * WINDOW;

const MAX_ADDENDS: usize = 2;

/// For each value of `x`.
const LEAST_BUNDLED_ENTRIES: usize = 3;

/// Some rows of `y = alpha A x + beta y + addends`, for one strip and one column.
pub(super) struct Call<'a> {
    pub(super) simd: Simd,
    pub(super) stored: Precision,
    pub(super) kind: ScalarKind,
    /// Numbered within the strip.
    pub(super) rows: Range<usize>,
    pub(super) alpha: C64,
    pub(super) beta: C64,
    /// One value for each column of the matrix.
    pub(super) x: &'a [u8],
    /// Like `y`, with their factors.
    pub(super) addends: ArrayVec<(C64, &'a [u8]), MAX_ADDENDS>,
    /// One value for each row of the strip.
    pub(super) y: &'a mut [u8],
}

/// A [`Call`] in its vectors' type.
pub(super) struct Operands<'a, X> {
    pub(super) rows: Range<usize>,
    pub(super) x: &'a [X],
    pub(super) output: Output<'a, X>,
}

/// Takes the rows' sums to `y = alpha sums + beta y + addends`.
pub(super) struct Output<'a, X> {
    pub(super) alpha: X,
    beta: X,
    addends: [Option<(X, &'a [X])>; MAX_ADDENDS],
    pub(super) y: &'a mut [X],
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(super) fn typed<X: Field>(self) -> Operands<'a, X> {
        let addend = |at: usize| {
            self.addends.get(at).map(|&(factor, values)| (X::from_c64(factor), cast(values)))
        };
        let (alpha, beta) = (X::from_c64(self.alpha), X::from_c64(self.beta));
        let output = Output { alpha, beta, addends: [addend(0), addend(1)], y: cast_mut(self.y) };
        Operands { rows: self.rows, x: cast(self.x), output }
    }
}

impl<X: Field> Output<'_, X> {
    /// For the rows from `row` on.
    #[inline(always)]
    pub(super) fn store<const N: usize>(&mut self, isa: impl Isa, row: usize, mut sums: [X; N]) {
        let y = &mut self.y[row..][..N];
        if self.beta.is_zero() {
            for sum in &mut sums {
                // Adding zero drops the sign of a zero sum, which a format's padding can change.
                *sum = self.alpha.mul_add(isa, *sum, X::zero());
            }
        } else {
            for i in 0..N {
                sums[i] = self.alpha.mul_add(isa, sums[i], self.beta * y[i]);
            }
        }
        for addend in self.addends {
            let Some((factor, values)) = addend else { break };
            let values = &values[row..][..N];
            for i in 0..N {
                sums[i] = factor.mul_add(isa, values[i], sums[i]);
            }
        }
        y.copy_from_slice(&sums);
    }

    /// The same, for the strip's last rows, which `sums` may outnumber.
    #[inline(always)]
    pub(super) fn store_last(&mut self, isa: impl Isa, first: usize, sums: &[X]) {
        for (row, &sum) in (first..self.y.len()).zip(std::hint::black_box(sums)) {
            self.store(isa, row, [sum]);
        }
    }

    /// Asks the cache for `N` rows from `row` on, of `y` and of the last addend. An earlier one is
    /// `x` in a smoothing step.
    #[inline(always)]
    pub(super) fn prefetch<const N: usize>(&self, isa: impl Isa, row: usize) {
        isa.prefetch_ahead(self.y.as_ptr().wrapping_add(row).cast::<[X; N]>(), 0);
        if let Some((_, values)) = self.addends[1].or(self.addends[0]) {
            isa.prefetch_ahead(values.as_ptr().wrapping_add(row).cast::<[X; N]>(), 0);
        }
    }
}

impl DeviceMatrix for CpuMatrix {
    fn multiply(&self, product: Product<'_>, mut dot: Option<FusedDot<'_>>) -> Result<()> {
        let Product { alpha, x, beta, addends, y } = product;
        faults::check(Fault::Kernel)?;
        let (kind, columns) = (x.kind(), x.columns());
        assert_eq!(
            (y.rows(), x.rows(), y.columns(), y.kind()),
            (self.shape.0, self.shape.1, columns, kind)
        );
        assert!(kind == kind.compute() && kind.complex == self.stored.complex);
        let (y_stride, x_stride) = (y.rows() * kind.bytes(), x.rows() * kind.bytes());
        let addends = addends.iter().map(|&(factor, addend)| Ok((factor, addend.bytes()?)));
        let addends: ArrayVec<_, MAX_ADDENDS> = addends.collect::<Result<_>>()?;
        let with = dot.as_ref().map(|dot| dot.with.bytes()).transpose()?;
        let (x, y) = (x.bytes()?, &mut y.bytes_mut()?[..columns * y_stride]);
        let y = AtomicPtr::new(y.as_mut_ptr());
        let (simd, stored) = (self.cpu.simd, self.stored.precision);

        let is_bundled = columns > 1 && self.takes_bundles();
        let mut bundles = is_bundled.then(|| lock(&self.bundles));
        let at_once = if is_bundled { BUNDLE } else { MAX_STEPS };

        for first in (0..columns).step_by(at_once) {
            let group = first..columns.min(first + at_once);
            let own = &x[first * x_stride..group.end * x_stride];
            let bundles = bundles.as_mut().filter(|_| group.len() > 1);
            // A product on the CPU cannot fail, so with no room for bundles it does without.
            let team = (&self.cpu, self.parts.len());
            let bundles = bundles.and_then(|room| {
                room.fill(team, kind, own, group.len()).inspect_err(|_| faults::excuse()).ok()
            });
            let job = |part: usize, sums: &mut Sums| {
                let part = &self.parts[part];
                let height = part.rows.len();
                let origin = |column: usize| column * y_stride + part.rows.start * kind.bytes();
                // SAFETY: the strip's rows of a column lie within `y`, which is borrowed for the whole
                // call. Strips do not overlap, and no column's rows are in use twice at a time.
                let result = |column: usize| unsafe {
                    let start = y.load(Ordering::Relaxed).add(origin(column));
                    std::slice::from_raw_parts_mut(start, height * kind.bytes())
                };
                for start in (0..height).step_by(STRIDE) {
                    let rows = start..height.min(start + STRIDE);
                    let call = |column: usize| Call {
                        simd,
                        stored,
                        kind,
                        rows: rows.clone(),
                        alpha,
                        beta,
                        x: &x[column * x_stride..][..x_stride],
                        addends: addends
                            .iter()
                            .map(|&(factor, values)| (factor, &values[origin(column)..]))
                            .collect(),
                        y: result(column),
                    };
                    if let Some(bundles) = bundles {
                        part.format.multiply_bundles(bundles, group.clone().map(call).collect());
                    }
                    for (column, sum) in group.clone().zip(sums.iter_mut()) {
                        if bundles.is_none() {
                            part.multiply(call(column));
                        }
                        if let Some(with) = with {
                            let done = part.rows_finished_by(&rows);
                            let done = done.start * kind.bytes()..done.end * kind.bytes();
                            let with = &with[origin(column)..][done.clone()];
                            *sum += dot_bytes(simd, kind, with, &result(column)[done]);
                        }
                    }
                }
            };
            self.cpu.team.run(self.parts.len(), &job, |partial| {
                let sums = dot.iter_mut().flat_map(|dot| &mut dot.sums[group.clone()]);
                sums.zip(partial).for_each(|(sum, partial)| *sum += partial);
            });
        }
        Ok(())
    }

    fn reload(&mut self, matrix: CsrView<'_>) -> Result<bool> {
        self.refill(matrix)
    }

    fn unpack(&self, pattern: &Pattern) -> Result<Buffer> {
        self.values_in(pattern)
    }

    fn storage(&self) -> Storage {
        let mut names: Vec<_> = self.parts.iter().map(|part| part.format.name()).collect();
        names.sort();
        names.dedup();
        let bytes =
            self.parts.iter().map(|part| part.format.bytes() + part.remainder.bytes()).sum();
        Storage::new(names.join(", "), self.stored.precision, bytes)
    }
}

impl CpuMatrix {
    /// Bundling costs a pass over `x`, which short rows would not repay.
    fn takes_bundles(&self) -> bool {
        !self.stored.complex
            && self.entries >= LEAST_BUNDLED_ENTRIES * self.shape.1
            && self.parts.iter().all(|part| part.format.takes_bundles())
    }
}

impl Part {
    fn multiply(&self, call: Call<'_>) {
        self.format.multiply(Call {
            rows: call.rows.clone(),
            addends: call.addends.clone(),
            y: call.y,
            ..call
        });
        self.remainder.add_product(call, 1, None);
    }

    /// The rows that hold their final values once `rows` are done, and did not before.
    fn rows_finished_by(&self, rows: &Range<usize>) -> Range<usize> {
        match (self.format.revisits_rows(), rows.end == self.rows.len()) {
            (false, _) => rows.clone(),
            (true, true) => 0..rows.end,
            (true, false) => 0..0,
        }
    }
}

fn dot_bytes(simd: Simd, kind: ScalarKind, x: &[u8], y: &[u8]) -> C64 {
    with_field!(kind, |X| vectorize!(simd, |isa| tile::dot::<X>(isa, cast(x), cast(y), true)))
}
