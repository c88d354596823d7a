//! Everything that is applied to a vector: matrices, preconditioners and solvers.

use crate::{Block, C64, Column, FusedDot, Operand, Pass, Result, Step};

/// A linear operator on distributed vectors, of which it sees this process's blocks.
///
/// Calls are collective. An operator that fails on some processes must still take part in all of
/// its messages, and return the error after them: the caller spreads it to the others.
pub trait LinOp: Send + Sync {
    /// `y = A x`, column by column. Both have one type: the operator's own, or a wider one.
    fn apply(&self, x: &Block, y: &mut Block) -> Result<()>;

    /// `y = A x`, and a dot with the result. Operators that can do both in one sweep override it.
    fn apply_with_dot(&self, x: &Block, y: &mut Block, dot: FusedDot<'_>) -> Result<()> {
        self.apply(x, y)?;
        dot.add_unfused(y)
    }

    /// The weights, if the operator only scales each entry. Solvers then fold it into their passes.
    fn as_diagonal(&self) -> Option<&Block> {
        None
    }

    /// Whether applying it only queues kernels, and the host reads none of their results. A solver may
    /// then apply it before it knows that it needs to. It must be the same on all processes.
    fn is_asynchronous(&self) -> bool {
        self.as_diagonal().is_some()
    }
}

impl FusedDot<'_> {
    /// Computes the dot in a separate sweep over `y`.
    pub fn add_unfused(self, y: &Block) -> Result<()> {
        if let Some((register, recurrence)) = self.register.zip(y.device().recurrence()) {
            let [with, product] = [0, 1].map(|block| Column::new(block, 0).into());
            let dot = [Step::Dot { x: with, y: product, conjugate: true }];
            let bindings = &[Default::default()];
            return Pass::run_bound(recurrence, &dot, bindings, &mut [], &[self.with, y], register);
        }
        for (column, sum) in self.sums.iter_mut().enumerate() {
            *sum += self.with.dot(y, column, true)?;
        }
        Ok(())
    }
}

/// The operator that multiplies each entry by its own weight, held in one column.
#[derive(Debug)]
pub struct Diagonal(pub Block);

impl LinOp for Diagonal {
    fn apply(&self, x: &Block, y: &mut Block) -> Result<()> {
        y.expect_columns(x)?;
        (0..x.columns()).try_for_each(|j| {
            let weighted = Operand { values: Column::new(1, j), weights: Some(Column::new(2, 0)) };
            y.write(Step::assign(Column::new(0, j), C64::ONE, weighted), &[x, &self.0])
        })
    }

    fn as_diagonal(&self) -> Option<&Block> {
        Some(&self.0)
    }
}
