//! Sums over the ranks, and over a few terms, which are reproducible if the context is.

use std::sync::LazyLock;

use biloba_core::Summation;
use biloba_core::{
    BinnedSum, Block, C64, Column, MAX_STEPS, Pass, Result, Scalar, ScaledSquares, Step, WideScalar,
};
use bytemuck::{Pod, TransparentWrapper, Zeroable};

use crate::Context;
use crate::comm::{MpiType, OpManager};

#[derive(Clone, Copy, Pod, Zeroable, TransparentWrapper)]
#[repr(transparent)]
struct Squares(ScaledSquares);

impl MpiType for Squares {}

impl Context {
    /// Sets `dots[j]` to the sum over all ranks of `conj(x) y`, or of `x y`, in column `j`.
    /// Collective. A kernel's failure is returned only on its own rank.
    pub(crate) fn dots(
        &self,
        x: &Block,
        y: &Block,
        conjugate: bool,
        dots: &mut [C64],
    ) -> Result<()> {
        let dot =
            |j| Step::Dot { x: Column::new(0, j).into(), y: Column::new(1, j).into(), conjugate };
        self.sums(&dot, &[x, y], dots)
    }

    /// Sets `sums[i]` to the result over all ranks of the summing `step(i)` on `blocks`.
    /// Collective. A kernel's failure is returned only on its own rank.
    pub(crate) fn sums(
        &self,
        step: &dyn Fn(usize) -> Step,
        blocks: &[&Block],
        sums: &mut [C64],
    ) -> Result<()> {
        if self.strategy().summation == Summation::Rounded {
            let outcome =
                in_passes(step, sums, |steps, sums| Pass::run(steps, &mut [], blocks, sums));
            return self
                .comm()
                .all_reduce_in_place(bytemuck::cast_slice_mut(sums), self.sum_op())
                .and(outcome);
        }
        // Short lists stay on the stack, because a repeated solve must not allocate.
        let (mut few, mut many) = ([BinnedSum::default(); MAX_STEPS], Vec::new());
        let binned = few.get_mut(..sums.len()).unwrap_or_else(|| {
            many.resize(sums.len(), BinnedSum::default());
            &mut many
        });
        let outcome =
            in_passes(step, binned, |steps, sums| Pass::run_binned(steps, &mut [], blocks, sums));
        self.comm().sum_binned(binned)?;
        sums.iter_mut().zip(binned).for_each(|(sum, binned)| *sum = binned.value());
        outcome
    }

    /// Replaces each partial norm with the whole one. Collective.
    pub(crate) fn merge_squares(&self, squares: &mut [ScaledSquares]) -> Result<()> {
        static MERGE: LazyLock<OpManager<Squares>> = LazyLock::new(|| {
            let merge = |theirs: &[Squares], ours: &mut [Squares]| {
                ours.iter_mut()
                    .zip(theirs)
                    .for_each(|(ours, theirs)| ours.0 = ours.0.merge(theirs.0));
            };
            OpManager::custom(merge, true)
        });
        self.comm().all_reduce_in_place(Squares::wrap_slice_mut(squares), &*MERGE)
    }

    /// The sum of `terms`, whose order may depend on the partition. Not collective.
    pub(crate) fn total<W: WideScalar>(&self, terms: impl Iterator<Item = W>) -> W {
        match self.strategy().summation {
            Summation::Rounded => terms.sum(),
            Summation::Binned => {
                W::from_c64(terms.map(Scalar::to_c64).collect::<BinnedSum>().value())
            }
        }
    }
}

/// Runs `step(i)` for each of `sums`, as many at a time as a pass takes.
fn in_passes<S>(
    step: &dyn Fn(usize) -> Step,
    sums: &mut [S],
    run: impl Fn(&[Step], &mut [S]) -> Result<()>,
) -> Result<()> {
    sums.chunks_mut(MAX_STEPS).zip((0..).step_by(MAX_STEPS)).try_for_each(|(sums, first)| {
        let mut steps = [step(first); MAX_STEPS];
        (1..sums.len()).for_each(|at| steps[at] = step(first + at));
        run(&steps[..sums.len()], sums)
    })
}
