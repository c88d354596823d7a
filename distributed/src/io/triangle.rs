//! Matrices of which a file holds one triangle, with nothing to say so.

use biloba_core::{Result, WideScalar, ensure};

use crate::comm::ReduceOp;
use crate::{Matrix, Rows};

/// PETSc saves the diagonal blocks of an SBAIJ matrix whole. They are looked for up to this size.
const LARGEST_BLOCK: usize = 8;

/// Two mirrored entries that differ by more than this share are not rounding's work.
const ROUNDING: f64 = 1e-6;

/// Whether the nonzeros lie on one side of the diagonal, or of diagonal blocks, and not all within
/// those. Collective.
pub(super) fn is_one_triangle<W: WideScalar>(a: &Matrix<W>) -> Result<bool> {
    let (rows, columns) = a.shape();
    // For each size of block, whether there are nonzeros below the blocks, and whether above.
    let mut sides = [[false; 2]; LARGEST_BLOCK];
    for (local, row) in a.row_partition().owned().enumerate() {
        for (column, _) in a.row(local).filter(|(_, value)| !value.is_zero()) {
            for (seen, size) in sides.iter_mut().zip(1..) {
                seen[usize::from(column > row)] |= column / size != row / size;
            }
        }
        if sides == [[true; 2]; LARGEST_BLOCK] {
            break;
        }
    }
    a.context().comm().all_reduce_in_place(sides.as_flattened_mut(), ReduceOp::Max)?;
    // Only the upper triangle is ever saved with whole blocks, and a few blocks say nothing.
    let fits = |(seen, size): (&[bool; 2], u64)| match size {
        1 => seen[0] != seen[1],
        _ => *seen == [false, true] && rows.is_multiple_of(size) && rows > 4 * size,
    };
    Ok(rows == columns && sides.iter().zip(1..).any(fits))
}

/// The symmetric matrix that has each nonzero of `a`. Collective.
pub(super) fn completed<W: WideScalar>(a: &Matrix<W>) -> Result<Matrix<W>> {
    a.expect_square("the symmetric option")?;
    let (partition, mirror) = (a.row_partition(), a.transpose()?);
    let whole =
        Rows::with_capacity(partition.local_len(), a.local_entries() + mirror.local_entries());
    let (mut whole, mut both) = (a.context().comm().agree(whole)?, Vec::new());
    let merge = |(local, row): (usize, u64)| {
        both.clear();
        both.extend(a.row(local).chain(mirror.row(local)));
        both.sort_by_key(|&(column, _)| column);
        let pairs =
            || both.chunk_by(|left, right| left.0 == right.0).map(|it| (it[0], it[it.len() - 1].1));
        for ((column, own), other) in pairs() {
            ensure!(
                own.is_zero()
                    || other.is_zero()
                    || (own - other).modulus() <= ROUNDING * own.modulus()
                    || column == row,
                InvalidInput,
                "the symmetric option is set, but row {row}, column {column} (counting from 0) holds \
                 {own}, and its mirror image {other}"
            );
        }
        // Of two that differ by rounding, both sides take the upper.
        let pick = |((column, own), other): ((u64, W), W)| {
            (column, if own.is_zero() || (column < row && !other.is_zero()) { other } else { own })
        };
        whole.push(pairs().map(pick));
        Ok(())
    };
    a.context().comm().agree(partition.owned().enumerate().try_for_each(merge))?;
    drop(mirror);
    Matrix::from_rows(partition, partition, whole)
}
