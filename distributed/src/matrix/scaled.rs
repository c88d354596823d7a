//! A matrix scaled and rounded for products alone, with no plain copy kept.

use biloba_core::memory::{self, Buffer};
use biloba_core::{CsrView, Pattern, Precision, Result, Scalar, WideScalar, sparse, with_scalar};
use rayon::prelude::*;

use super::{Matrix, Multiplier};

impl<W: WideScalar> Matrix<W> {
    /// The products of `diag(left) A diag(right)`, stored in `precision`. `right` covers the ghost
    /// columns too. Equal factors keep a symmetric matrix symmetric, bit for bit. Collective.
    pub(crate) fn scaled_multiplier(
        &self,
        left: &[W],
        right: &[W],
        precision: Precision,
    ) -> Result<Multiplier> {
        let (structure, values, context) = (&self.structure, &self.values, self.context());
        let halo_left: Vec<_> = structure.halo_rows.iter().map(|&row| left[row as usize]).collect();
        let (right, halo_right) = right.split_at(structure.local.width());
        with_scalar!(W::KIND.with(precision).compute(), |S| {
            let both = context.install(|| {
                Ok((
                    scaled::<W, S>(&structure.local, &values.local, left, right)?,
                    scaled::<W, S>(&structure.halo, &values.halo, &halo_left, halo_right)?,
                ))
            });
            let (local, halo) = context.comm().agree(both)?;
            let local = CsrView::new::<S>(&structure.local, local.view());
            Multiplier::new(
                structure,
                local,
                CsrView::new::<S>(&structure.halo, halo.view()),
                precision,
            )
        })
    }
}

fn scaled<W: WideScalar, S: Scalar>(
    pattern: &Pattern,
    values: &[W],
    left: &[W],
    right: &[W],
) -> Result<Buffer> {
    // The other types cannot occur, and this keeps them from being compiled.
    assert!(const { S::KIND.complex == W::KIND.complex && S::KIND.precision.bytes() >= 4 });
    let mut result = Buffer::zeros(values.len(), size_of::<S>())?;
    let (mut rest, offsets) = (result.view_mut::<S>(), pattern.offsets());
    let parts = memory::collect(sparse::strips(pattern.height()).into_iter().map(|rows| {
        let part = rest.split_off_mut(..offsets[rows.end] - offsets[rows.start]);
        (rows, part.expect("the strips add up"))
    }))?;
    parts.into_par_iter().for_each(|(rows, part)| {
        let origin = offsets[rows.start];
        for (row, &left) in rows.clone().zip(&left[rows]) {
            let span = pattern.span(row);
            let part = &mut part[span.start - origin..span.end - origin];
            for ((result, &column), &value) in
                part.iter_mut().zip(pattern.row(row)).zip(&values[span])
            {
                *result = S::from_c64((value * (left * right[column as usize])).to_c64());
            }
        }
    });
    Ok(result)
}
