//! The Jacobi preconditioner: one weight for each row, folded into the solver's passes.

use biloba_core::{
    Block, Diagonal, LinOp, Result, Scalar, ScalarKind, WideScalar, ensure, error, memory,
    with_scalar,
};

use super::{Kind, Precond, Preconditioner, Purpose};
use crate::{Matrix, Partition, View};

pub(super) struct Jacobi {
    weights: Diagonal,
    rows: u64,
}

impl Jacobi {
    /// Collective.
    pub fn new<W: WideScalar>(config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let default = W::KIND.with(purpose.vectors).compute();
        Self::stored_as(config.precision.map_or(default, |precision| default.with(precision)), a)
    }

    fn stored_as<W: WideScalar>(kind: ScalarKind, a: &Matrix<W>) -> Result<Self> {
        let weights = a.local_diagonal().and_then(|diagonal| {
            with_scalar!(kind, |S| invert::<W, S>(a.row_partition(), &diagonal))
        });
        Ok(Self { weights: Diagonal(a.context().comm().agree(weights)?), rows: a.shape().0 })
    }
}

impl LinOp for Jacobi {
    fn apply(&self, x: &Block, y: &mut Block) -> Result<()> {
        self.weights.apply(x, y)
    }

    fn as_diagonal(&self) -> Option<&Block> {
        self.weights.as_diagonal()
    }
}

impl<W: WideScalar> Preconditioner<W> for Jacobi {
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        Self::stored_as(self.weights.0.kind(), a).map(|new| *self = new)
    }

    fn view(&self) -> View {
        View::new(Kind::Jacobi, self.rows).note(format!("in {}", self.weights.0.kind().precision))
    }
}

fn invert<D: WideScalar, W: Scalar>(rows: &Partition, diagonal: &[D]) -> Result<Block> {
    let weights = memory::collect(
        diagonal.iter().map(|&entry| W::from_c64(D::one().divide(entry).to_c64())),
    )?;
    if let Some(at) = weights.iter().position(|weight| !weight.is_finite() || weight.is_zero()) {
        let (row, entry, size) = (rows.to_global(at), diagonal[at], diagonal[at].modulus());
        let place = format!("row {row} (counting from 0)");
        ensure!(
            !entry.is_zero(),
            Numerical,
            "Jacobi cannot divide by the zero on the diagonal in {place}"
        );
        ensure!(entry.is_finite(), Numerical, "the diagonal holds {entry} in {place}");
        return Err(error!(
            Overflow,
            "{} cannot hold the inverse of the diagonal's {size:e} in {place}",
            W::KIND
        ));
    }
    Block::from_slice(rows.context().device(), &weights)
}
