//! The tentative interpolation, which copies each unknown of an aggregate to its nodes.

use biloba_core::sparse::Csr;
use biloba_core::{Result, WideScalar};

use super::super::aggregation::{Aggregates, NONE};
use crate::matrix::Numbering;
use crate::{Matrix, Partition};

/// For `rows` in nodes of `size`. Collective.
pub(in super::super) fn tentative<W: WideScalar>(
    rows: &Partition,
    size: usize,
    aggregates: &Aggregates,
) -> Result<Matrix<W>> {
    let (coarse, height) = (aggregates.partition.of_unknowns(size)?, rows.local_len());
    let mut numbering = Numbering::new(&coarse, &[]);
    let mut ones = rows.context().comm().agree(Csr::with_capacity(height, height))?;
    let mut add_row = |aggregate: u64, unknown: u64| {
        if aggregate != NONE {
            ones.push(numbering.number(aggregate * size as u64 + unknown), W::one());
        }
        ones.end_row();
    };
    if size == 1 {
        aggregates.of_node.iter().for_each(|&aggregate| add_row(aggregate, 0));
    } else {
        let nodes = rows.nodes_touched(size);
        for (node, aggregate) in nodes.iter().zip(aggregates.at(&nodes)?) {
            let is_own = |unknown: &u64| rows.to_local(node * size as u64 + unknown).is_some();
            (0..size as u64).filter(is_own).for_each(|unknown| add_row(aggregate, unknown));
        }
    }
    Matrix::from_slots(rows, &coarse, ones, &numbering.ghosts)
}
