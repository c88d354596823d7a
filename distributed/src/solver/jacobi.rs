//! The Jacobi preconditioner: one weight for each row, folded into the solver's passes.

use biloba_core::{
    Block, Diagonal, Precision, Result, Scalar, WideScalar, ensure, error, memory, with_scalar,
};

use crate::{Matrix, Partition};

/// Collective.
pub(super) fn build<T: Scalar>(a: &Matrix<T>, precision: Option<Precision>) -> Result<Diagonal> {
    let kind = precision.map_or(T::KIND.compute(), |precision| T::KIND.with(precision));
    let weights = a.local_diagonal().and_then(|diagonal| {
        let diagonal = memory::collect(diagonal.into_iter().map(T::widen))?;
        with_scalar!(kind, |W| invert::<_, W>(a.row_partition(), &diagonal))
    });
    a.context().comm().agree(weights).map(Diagonal)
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
