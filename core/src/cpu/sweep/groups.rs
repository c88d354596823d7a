//! Finds the steps that share a vector, and runs them together.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::stream::{Stream, Streams};
use crate::cpu::Cpu;
use crate::cpu::field::with_pair;
use crate::cpu::multi_vector::{self, VECTORS};
use crate::cpu::simd::{Fused, Portable, vectorize};
use crate::{C64, MAX_STEPS, Precision, Scalar, ScalarKind, Step};

/// Consecutive steps that all add a vector to one target, or all take a dot with one vector, as
/// PETSc's `VecMAXPY` and `VecMDot` do.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct MultiVectorOp {
    shared: Stream,
    summing: bool,
    /// That of the other vectors.
    precision: Precision,
}

/// Divides the steps into multi-vector operations, and the steps between those. Binned sums form none.
pub(super) fn group(
    steps: &[Step],
    streams: &[Streams],
    compute: ScalarKind,
    binned: bool,
) -> ArrayVec<(Range<usize>, Option<MultiVectorOp>), MAX_STEPS> {
    let ops =
        steps.iter().zip(streams).map(|(step, streams)| MultiVectorOp::of(step, streams, compute));
    let ops: ArrayVec<_, MAX_STEPS> = ops.collect();
    let mut groups = ArrayVec::<(Range<usize>, _), MAX_STEPS>::new();
    for alike in ops.chunk_by(|first, second| first == second) {
        let op = alike[0].filter(|op| alike.len() >= VECTORS - 1 && !(binned && op.summing));
        let start = groups.last().map_or(0, |(members, _)| members.end);
        match groups.last_mut() {
            Some((members, None)) if op.is_none() => members.end += alike.len(),
            _ => groups.push((start..start + alike.len(), op)),
        }
    }
    groups
}

impl MultiVectorOp {
    fn of(step: &Step, streams: &Streams, compute: ScalarKind) -> Option<Self> {
        let plain = |i: usize| streams.operands[i].filter(|x| x.weights.is_none() && !x.aliased);
        let (shared, summing) = match *step {
            Step::Update { beta: C64::ONE, .. } => (streams.target?, false),
            Step::Dot { conjugate: true, .. } => (plain(1)?.values, true),
            _ => return None,
        };
        let ScalarKind { precision, complex } = plain(0)?.values.kind;
        (shared.kind == compute && complex == compute.complex).then_some(Self {
            shared,
            summing,
            precision,
        })
    }

    /// Runs its steps over `rows`, adding step `i`'s result into `sums[i]`.
    ///
    /// # Safety
    /// As for [`sweep`](super::sweep).
    pub unsafe fn run(
        self,
        cpu: &Cpu,
        steps: &[Step],
        streams: &[Streams],
        rows: Range<usize>,
        sums: &mut [C64],
    ) {
        for ((steps, streams), sums) in
            steps.chunks(VECTORS).zip(streams.chunks(VECTORS)).zip(sums.chunks_mut(VECTORS))
        {
            // A short group repeats its first vector, with no weight.
            let others: [Stream; VECTORS] = std::array::from_fn(|k| {
                streams.get(k).unwrap_or(&streams[0]).operands[0].expect("an operand").values
            });
            let alphas: [C64; VECTORS] = std::array::from_fn(|k| match steps.get(k) {
                Some(&Step::Update { alpha, .. }) => alpha,
                _ => C64::ZERO,
            });
            with_pair!(self.precision, self.shared.kind, |V, X| {
                // SAFETY: the caller's promise. None of the others is a target of these steps.
                let xs = others.map(|x| unsafe { &*x.tile::<V>(&rows) });
                if self.summing {
                    // SAFETY: the caller's promise. Nothing is written.
                    let y = unsafe { &*self.shared.tile::<X>(&rows) };
                    let dots = vectorize!(cpu.simd, |isa| multi_vector::dots(isa, xs, y));
                    sums.iter_mut().zip(dots).for_each(|(sum, dot)| *sum += dot);
                } else {
                    // SAFETY: the caller's promise.
                    let y = unsafe { &mut *self.shared.tile::<X>(&rows) };
                    let alphas = alphas.map(X::from_c64);
                    if cpu.fuses_in_software() {
                        multi_vector::combine(Fused(Portable), y, alphas, xs);
                    } else {
                        vectorize!(cpu.simd, |isa| multi_vector::combine(isa, y, alphas, xs));
                    }
                }
            });
        }
    }
}
