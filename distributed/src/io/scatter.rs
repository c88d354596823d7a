//! Entries from any rank into the dense columns of a vector.

use biloba_core::Summation;
use biloba_core::{Result, WideScalar, memory};

use crate::assembly::{Entry, route};
use crate::{Partition, Vector, narrow};

/// Takes the entries that a rank has read in one round. Collective.
pub(super) type Sink<'a, W> = &'a mut dyn FnMut(Vec<Vec<Entry<W>>>) -> Result<()>;

/// The vector of the entries that `read` passes to its sink, duplicates summed. Collective.
pub(super) fn collect_vector<W: WideScalar>(
    partition: &Partition,
    columns: usize,
    read: impl FnOnce(Sink<'_, W>) -> Result<()>,
) -> Result<Vector<W>> {
    let (context, len) = (partition.context(), partition.local_len());
    if context.strategy().summation == Summation::Binned {
        // The rounds depend on the ranks, so no sum may be rounded between two.
        let mut own = Vec::new();
        read(&mut |batches| route(partition, batches.concat()).map(|arrived| own.extend(arrived)))?;
        let mut vector = Vector::zeros_with_columns(partition, columns)?;
        vector
            .add_entries(own.into_iter().flatten().map(|e| (e.row, e.column as usize, e.value)))?;
        return Ok(vector);
    }
    let mut values = context.comm().agree(memory::zeros::<W>(len.saturating_mul(columns)))?;
    read(&mut |batches| {
        let own = route(partition, batches.concat())?;
        let added = own.into_iter().flatten().try_for_each(|Entry { row, column, value }| {
            let local = partition.to_local(row).expect("routed to its owner");
            let sum = &mut values[column as usize * len + local];
            let place = || format!("row {row}, column {column} (counting from 0)");
            // Adding to zero would lose the sign of -0.
            *sum = if sum.is_zero() {
                value
            } else {
                narrow::sum(context, [*sum, value].into_iter(), place)?
            };
            Ok(())
        });
        context.comm().agree(added)
    })?;
    let mut vector = Vector::zeros_with_columns(partition, columns)?;
    context.comm().agree(vector.set_local(&values))?;
    Ok(vector)
}
