//! Model problems, of which each rank generates its own rows.

use biloba_core::{Result, Scalar, ensure, error};

use crate::{Context, Matrix, Partition, Rows};

/// The finite-difference Laplacian on a grid with these extents, zero beyond its edges: -1 for
/// each neighbour, and twice the number of axes on the diagonal. The first axis is numbered
/// fastest, and rows are divided uniformly. Collective.
pub fn poisson<T: Scalar>(context: &Context, extents: &[u64]) -> Result<Matrix<T>> {
    ensure!(!extents.is_empty(), InvalidInput, "a grid needs at least one axis");
    let mut strides = Vec::new();
    let points = extents.iter().try_fold(1u64, |stride, &extent| {
        strides.push(stride);
        stride.checked_mul(extent)
    });
    let points =
        points.ok_or_else(|| error!(Limit, "a grid of {extents:?} has more than 2^64 points"))?;
    let partition = Partition::uniform(context, points)?;

    let generate = || {
        let (height, width) = (partition.local_len(), 2 * extents.len() + 1);
        let mut rows = Rows::with_capacity(height, height * width)?;
        let (centre, side) = (T::from_real(2.0 * extents.len() as f64), -T::one());
        let axes = || strides.iter().copied().zip(extents.iter().copied());
        for i in partition.owned() {
            let before = axes().rev().filter(|&(stride, extent)| i / stride % extent > 0);
            let after = axes().filter(|&(stride, extent)| i / stride % extent + 1 < extent);
            let before = before.map(|(stride, _)| (i - stride, side));
            rows.push(
                before.chain([(i, centre)]).chain(after.map(|(stride, _)| (i + stride, side))),
            );
        }
        Ok(rows)
    };
    Matrix::from_rows(&partition, &partition, context.comm().agree(generate())?)
}
