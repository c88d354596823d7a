//! The mesh edges on which the unknowns of edge elements live.

use std::sync::Arc;

use biloba_core::{Result, Scalar, ensure, error};
use bytemuck::{Pod, Zeroable};

use crate::vector::values_at;
use crate::{Matrix, Partition, Vector};

/// One for each local row.
pub(crate) struct Edges {
    pub list: Vec<Edge>,
    pub nodes: u64,
    pub axes: usize,
}

/// A row of the discrete gradient: `weight` times the value at the second node less that at the first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Edge {
    pub nodes: [u64; 2],
    pub weight: f64,
    /// That row applied to the coordinates.
    pub tangent: [f64; 3],
}

impl Edges {
    /// The edges after a reordering, in which local row `i` is row `order[i]` of `old`. Collective.
    pub(super) fn permuted(&self, old: &Partition, order: &[u64]) -> Result<Self> {
        Ok(Self { list: values_at(old, &self.list, 1, order)?, ..*self })
    }
}

impl<T: Scalar> Matrix<T> {
    /// Says that the rows are edge elements of the lowest order, for [`ams`](crate::Precond::ams).
    ///
    /// `gradient` has a row for each, with -1 at the node where the edge starts and 1 where it ends,
    /// or a multiple of that. `coordinates` has a row for each node, with 2 or 3 columns. Both may be
    /// divided in any way. Collective.
    pub fn with_gradient(
        mut self,
        gradient: &Matrix<f64>,
        coordinates: &Vector<f64>,
    ) -> Result<Self> {
        let (context, points, axes) =
            (self.context(), coordinates.partition(), coordinates.columns());
        let same =
            [gradient.context(), points.context()].iter().all(|other| other.is_same(context));
        ensure!(same, InvalidInput, "the gradient or the coordinates belong to another context");
        let ((edges, nodes), rows, placed) =
            (gradient.shape(), self.shape().0, points.global_len());
        ensure!(
            edges == rows,
            InvalidInput,
            "the gradient has {edges} rows, but the matrix has {rows}"
        );
        ensure!(
            nodes == placed,
            InvalidInput,
            "the gradient has {nodes} columns, but there are coordinates of {placed} nodes"
        );
        context.comm().expect_same("number of coordinates", axes)?;
        ensure!(matches!(axes, 2 | 3), InvalidInput, "coordinates have 2 or 3 columns, not {axes}");

        context.expect_room(4 * size_of::<Edge>() * gradient.row_partition().local_len())?;
        let (by_axis, height) = (coordinates.on_host()?, points.local_len());
        let point = |node: usize| {
            [0, 1, 2].map(|axis| if axis < axes { by_axis[axis * height + node] } else { 0.0 })
        };
        let view = gradient.own_rows()?;
        let columns: Vec<_> =
            gradient.column_partition().owned().chain(view.ghosts.clone()).collect();
        let at = values_at(points, &(0..height).map(point).collect::<Vec<_>>(), 1, &columns)?;
        let edge = |(local, row): (usize, u64)| {
            let (slots, values) = view.rows.row(local);
            let mut entries = slots.iter().zip(values).filter(|(_, value)| **value != 0.0);
            let (ends, weight) = match [(); 3].map(|()| entries.next()) {
                [Some(from), Some(to), None] if from.1 + to.1 == 0.0 => ([from.0, to.0], *to.1),
                _ => {
                    return Err(error!(
                        InvalidInput,
                        "row {row} (counting from 0) of the gradient is not a difference: it needs two \
                         entries, such as -1 and 1, that add up to zero"
                    ));
                }
            };
            let ends = ends.map(|&slot| slot as usize);
            if let Some(&end) = ends.iter().find(|&&end| !at[end].iter().all(|x| x.is_finite())) {
                let node = columns[end];
                return Err(error!(
                    InvalidInput,
                    "node {node} (counting from 0) has a coordinate that is not finite"
                ));
            }
            let tangent = [0, 1, 2].map(|axis| weight * (at[ends[1]][axis] - at[ends[0]][axis]));
            Ok(Edge { nodes: ends.map(|end| columns[end]), weight, tangent })
        };
        let (given, wanted) = (gradient.row_partition(), self.row_partition());
        let list = context.comm().agree(given.owned().enumerate().map(edge).collect())?;
        let mut edges = Edges { list, nodes, axes };
        if given != wanted {
            edges = edges.permuted(given, &wanted.owned().collect::<Vec<_>>())?;
        }
        self.hints.edges = Some(Arc::new(edges));
        Ok(self)
    }
}
