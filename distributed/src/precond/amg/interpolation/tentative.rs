//! The tentative interpolation, which copies each unknown of an aggregate to its nodes.

use std::ops::Range;

use biloba_core::sparse::{Csr, strips};
use biloba_core::{Result, WideScalar, parallel};

use super::super::aggregation::{Aggregates, NONE};
use crate::matrix::Numbering;
use crate::{Matrix, Partition};

/// For `rows` in nodes of `size`. Collective.
pub(in super::super) fn tentative<W: WideScalar>(
    rows: &Partition,
    size: usize,
    aggregates: &Aggregates,
) -> Result<Matrix<W>> {
    let (context, coarse, height) =
        (rows.context(), aggregates.partition.of_unknowns(size)?, rows.local_len());
    let mut of_blocks = Vec::new();
    if size > 1 {
        let nodes = rows.nodes_touched(size);
        for (node, aggregate) in nodes.iter().zip(aggregates.at(&nodes)?) {
            let own = (0..size as u64)
                .filter(|unknown| rows.to_local(node * size as u64 + unknown).is_some());
            of_blocks.extend(own.map(|unknown| {
                if aggregate == NONE { NONE } else { aggregate * size as u64 + unknown }
            }));
        }
    }
    let columns = if size == 1 { &aggregates.of_node } else { &of_blocks };
    let foreign = |strip: Range<usize>| {
        let is_foreign = |&column: &u64| column != NONE && coarse.to_local(column).is_none();
        columns[strip].iter().copied().filter(is_foreign).collect::<Vec<_>>()
    };
    let mut numbering = Numbering::new(&coarse, &[]);
    let ones = context.install(|| {
        parallel::map(strips(height), foreign)
            .into_iter()
            .flatten()
            .for_each(|column| _ = numbering.number(column));
        Csr::build(height, height, |strip, ones| {
            for &column in &columns[strip] {
                if column != NONE {
                    ones.push(numbering.known(column), W::one());
                }
                ones.end_row();
            }
            Ok(())
        })
    });
    Matrix::from_slots(rows, &coarse, context.comm().agree_later(ones)?, &numbering.ghosts)
}
