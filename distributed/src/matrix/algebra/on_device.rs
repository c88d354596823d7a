//! The values of a product of three matrices on a GPU, where its pattern is known.

use std::sync::Arc;

use biloba_core::sparse::{Beyond, Csr, DeviceFactor, SparseProduct};
use biloba_core::{Block, Pattern, Result, WideScalar, memory};

use super::whole_rows::WholeRows;
use crate::Matrix;
use crate::matrix::Structure;

/// For factors whose patterns stay the same. The last two are multiplied first.
#[derive(Default)]
pub(crate) struct DeviceProduct {
    /// That of the last two, which the host works out once.
    partial: Option<Pattern>,
}

impl DeviceProduct {
    /// The product, which has this `structure`. The GPU keeps its values, and the host gets a copy.
    /// Collective.
    pub fn multiply<W: WideScalar>(
        &mut self,
        factors: [&Matrix<W>; 3],
        structure: &Arc<Structure>,
    ) -> Result<Matrix<W>> {
        let (context, [first, second, third]) = (factors[0].context(), factors);
        let copies = [
            first.values.device_copy()?,
            second.values.device_copy()?,
            third.values.device_copy()?,
        ];
        let first = first.own_rows()?;
        let second = second.whole_rows(&first.ghosts)?;
        let third = third.whole_rows(&second.ghosts)?;
        let mut multiply = || {
            let pattern = match &mut self.partial {
                Some(known) => known,
                unknown => unknown.insert(context.install(|| pattern_of(&second, &third))?),
            };
            let patched = [&first, &second, &third].map(|it| it.rows.patched_rows());
            let factor = |at: usize, rows| on_device(factors[at], copies[at], rows, &patched[at]);
            let (device, patches) = (context.device(), Beyond::default());
            let values = &device.multiply_on_pattern(
                [factor(1, &second), factor(2, &third)],
                pattern,
                &patches,
            )?;
            let partial = DeviceFactor { pattern, values, patches, patch_values: &[] };
            let columns = structure.halo_slots(&third.ghosts);
            let product = device.multiply_on_pattern(
                [factor(0, &first), partial],
                &structure.local,
                &structure.beyond(&columns),
            )?;
            Ok((product.download()?, product))
        };
        let (stored, copy) = context.comm().agree(multiply())?;
        let product = Matrix::from_stored(structure, stored);
        product.values.on_device.get_or_init(|| copy);
        Ok(product)
    }
}

fn on_device<'a, W: WideScalar>(
    a: &'a Matrix<W>,
    values: &'a Block,
    rows: &'a WholeRows<'_, W>,
    patched: &'a [u32],
) -> DeviceFactor<'a> {
    let Csr { offsets, columns, values: patch_values } = &rows.rows.patches;
    let patches = Beyond { rows: patched, offsets, columns };
    DeviceFactor {
        pattern: &a.structure.local,
        values,
        patches,
        patch_values: memory::cast(patch_values),
    }
}

fn pattern_of<W: WideScalar>(left: &WholeRows<'_, W>, right: &WholeRows<'_, W>) -> Result<Pattern> {
    let Csr { offsets, mut columns, .. } =
        SparseProduct::new(&left.rows, right.factor(), None)?.to_csr(usize::MAX)?;
    offsets.windows(2).for_each(|ends| columns[ends[0]..ends[1]].sort_unstable());
    Pattern::new(right.width(), offsets, columns)
}
