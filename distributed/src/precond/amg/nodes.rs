//! The nodes of a level whose rows come in blocks, and the graph that they form.

use biloba_core::sparse::Csr;
use biloba_core::{Result, WideScalar, events};

use crate::matrix::{NodeRows, Numbering};
use crate::{Matrix, Partition};

/// A node belongs to the owner of its first row. Each rank reads all nodes of which it has a row.
pub(super) struct Nodes<'a, W: WideScalar> {
    pub size: usize,
    pub partition: Partition,
    /// Its first columns are the nodes of its rows.
    pub rows: NodeRows<'a, W>,
}

impl<'a, W: WideScalar> Nodes<'a, W> {
    /// Collective.
    pub fn new(a: &'a Matrix<W>, size: usize) -> Result<Self> {
        let _step = events::step("nodes");
        let rows = a.node_rows(&a.row_partition().nodes_touched(size), [size; 2])?;
        Ok(Self { size, partition: a.row_partition().of_nodes(size)?, rows })
    }

    /// A node's block on the diagonal, by row. It is zero if none is stored.
    #[inline(always)]
    pub fn diagonal_block(&self, node: usize, size: usize, block: &mut [W]) {
        let (columns, panel) = self.rows.blocks.row(node);
        let Some(at) = columns.iter().position(|&other| other as usize == node) else {
            return block.fill(W::zero());
        };
        for i in 0..size {
            block[i * size..][..size]
                .copy_from_slice(&panel[(i * columns.len() + at) * size..][..size]);
        }
    }

    /// The matrix with one entry for each block: minus its Frobenius norm, or plus on the diagonal.
    /// Collective.
    pub fn graph(&self) -> Result<Matrix<W>> {
        let _step = events::step("nodes");
        let (context, size, own) =
            (self.partition.context(), self.size, self.partition.local_len());
        let (blocks, mut numbering) = (&self.rows.blocks, Numbering::new(&self.partition, &[]));
        let slots: Vec<_> = self.rows.columns.iter().map(|&node| numbering.number(node)).collect();
        let is_own = |slot: u32| (slot as usize) < own;
        let owned: Vec<_> = (0..blocks.height()).filter(|&node| is_own(slots[node])).collect();
        let condense = |range: std::ops::Range<usize>, graph: &mut Csr<W>| {
            let (mut block, mut squares) = (vec![W::zero(); size * size], Vec::new());
            let mut weights = vec![0.0; size];
            for &node in &owned[range] {
                let (columns, panel) = blocks.row(node);
                // A node's unknowns may have different units, so each is measured by its diagonal.
                self.diagonal_block(node, size, &mut block);
                let diagonal = block.iter().step_by(size + 1).map(|entry| entry.modulus());
                let largest = diagonal.clone().fold(f64::MIN_POSITIVE, f64::max);
                for (weight, entry) in weights.iter_mut().zip(diagonal) {
                    *weight = if entry > 0.0 { largest / entry } else { 0.0 };
                }
                squares.clear();
                squares.resize(columns.len() * size, 0.0);
                let unit = largest.recip();
                for (row, weight) in panel.chunks_exact(squares.len().max(1)).zip(&weights) {
                    for (square, value) in squares.iter_mut().zip(row) {
                        *square += weight * (value.modulus() * unit).powi(2);
                    }
                }
                for ghosts in [false, true] {
                    for (&other, squares) in columns.iter().zip(squares.chunks_exact(size)) {
                        if is_own(slots[other as usize]) != ghosts {
                            let sum: f64 = squares.iter().zip(&weights).map(|(a, b)| a * b).sum();
                            let sign = if other as usize == node { largest } else { -largest };
                            graph.push(slots[other as usize], W::from_real(sign * sum.sqrt()));
                        }
                    }
                }
                graph.end_row();
            }
            Ok(())
        };
        let graph = context
            .comm()
            .agree_later(context.install(|| Csr::build(own, blocks.blocks(), condense)))?;
        Matrix::from_slots(&self.partition, &self.partition, graph, &numbering.ghosts)
    }
}
