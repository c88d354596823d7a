//! Everything that is applied to a vector: matrices, preconditioners and solvers.

use std::ops::Deref;
use std::sync::OnceLock;

use crate::{Block, C64, Column, FusedDot, Operand, Pass, Result, Step};

/// Whether an operator is applied as it is, or its conjugate transpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sense {
    /// `A`.
    Plain,
    /// `Aᴴ`.
    Adjoint,
}

/// A linear operator on distributed vectors, of which it sees this process's blocks.
///
/// Calls are collective. An operator that fails on some processes must still take part in all of
/// its messages, and return the error after them: the caller spreads it to the others.
pub trait LinOp: Send + Sync {
    /// `y = A x` or `y = Aᴴ x`, column by column. Both have one type: the operator's own, or a wider one.
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()>;

    /// `y = A x`.
    fn apply(&self, x: &Block, y: &mut Block) -> Result<()> {
        self.apply_as(Sense::Plain, x, y)
    }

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

/// An operator in one of its senses.
pub struct InSense<P>(pub Sense, pub P);

impl<P: Deref<Target: LinOp> + Send + Sync> LinOp for InSense<P> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.1.apply_as(if sense == self.0 { Sense::Plain } else { Sense::Adjoint }, x, y)
    }

    fn apply_with_dot(&self, x: &Block, y: &mut Block, dot: FusedDot<'_>) -> Result<()> {
        match self.0 {
            Sense::Plain => self.1.apply_with_dot(x, y, dot),
            Sense::Adjoint => self.apply(x, y).and_then(|()| dot.add_unfused(y)),
        }
    }

    fn as_diagonal(&self) -> Option<&Block> {
        self.1.as_diagonal().filter(|weights| self.0 == Sense::Plain || !weights.kind().complex)
    }

    fn is_asynchronous(&self) -> bool {
        self.1.is_asynchronous()
    }
}

/// The operator that multiplies each entry by its own weight, held in one column.
#[derive(Debug)]
pub struct Diagonal {
    weights: Block,
    conjugates: OnceLock<Block>,
}

impl From<Block> for Diagonal {
    fn from(weights: Block) -> Self {
        Self { weights, conjugates: OnceLock::new() }
    }
}

impl Diagonal {
    /// The weights, to be changed.
    pub fn weights_mut(&mut self) -> &mut Block {
        self.conjugates.take();
        &mut self.weights
    }

    /// `y = alpha W x + beta y`.
    pub fn update(
        &self,
        sense: Sense,
        alpha: f64,
        x: &Block,
        beta: f64,
        y: &mut Block,
    ) -> Result<()> {
        y.expect_columns(x)?;
        let weights = match (sense, self.conjugates.get()) {
            _ if sense == Sense::Plain || !self.weights.kind().complex => &self.weights,
            (_, Some(conjugates)) => conjugates,
            (_, None) => {
                let mut copy = self.weights.converted(self.weights.kind())?;
                copy.conjugate()?;
                self.conjugates.get_or_init(|| copy)
            }
        };
        (0..x.columns()).try_for_each(|j| {
            let weighted = Operand { values: Column::new(1, j), weights: Some(Column::new(2, 0)) };
            let (alpha, beta) = (C64::from(alpha), C64::from(beta));
            y.write(Step::Update { y: Column::new(0, j), alpha, x: weighted, beta }, &[x, weights])
        })
    }
}

impl LinOp for Diagonal {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.update(sense, 1.0, x, 0.0, y)
    }

    fn as_diagonal(&self) -> Option<&Block> {
        Some(&self.weights)
    }
}
