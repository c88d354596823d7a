//! How strongly the nodes of a level are coupled. A node is one row, or one block of rows.

use biloba_core::sparse::{Accumulator, Csr, Patched};
use biloba_core::{Result, WideScalar, memory};
use bytemuck::Pod;
use rayon::prelude::*;

use crate::Matrix;
use crate::matrix::WholeRows;

/// A node whose couplings add up to less than this share of its diagonal is left to the smoother.
const LOOSE: f64 = 0.2;

/// The nodes of a matrix whose ranks hold whole nodes: a rank's own, and then its ghosts.
pub(super) struct Nodes<'a, W: WideScalar> {
    pub a: &'a Matrix<W>,
    pub size: usize,
    pub own: usize,
    /// The node of each ghost column.
    of_ghost: Vec<u32>,
}

impl<'a, W: WideScalar> Nodes<'a, W> {
    pub fn new(a: &'a Matrix<W>, size: usize) -> Self {
        let own = a.row_partition().local_len() / size;
        let groups = a.ghost_columns().chunk_by(|a, b| a / size as u64 == b / size as u64);
        let of_ghost =
            groups.zip(own as u32..).flat_map(|(group, node)| group.iter().map(move |_| node));
        Self { a, size, own, of_ghost: of_ghost.collect() }
    }

    /// The own and the ghost nodes.
    pub fn count(&self) -> usize {
        self.of_ghost.last().map_or(self.own, |&last| last as usize + 1)
    }

    /// The node of each column of the matrix's [`WholeRows`].
    pub fn of_columns(&self) -> Vec<u32> {
        let own = (0..self.own as u32).flat_map(|node| std::iter::repeat_n(node, self.size));
        own.chain(self.of_ghost.iter().copied()).collect()
    }

    pub fn global(&self, node: usize) -> u64 {
        self.a.row_partition().to_global(node * self.size) / self.size as u64
    }

    /// Sets the ghosts' values, which follow the own ones. Collective.
    pub fn share<V: Pod>(&self, values: &mut Vec<V>) -> Result<()> {
        let ghosts = self.a.at_ghosts(|column| values[column / self.size])?;
        values.resize(self.count(), V::zeroed());
        self.of_ghost.iter().zip(ghosts).for_each(|(&node, value)| values[node as usize] = value);
        Ok(())
    }

    /// The matrix with one entry for each block: minus its Frobenius norm, or plus on the diagonal.
    pub fn condense(&self, rows: &WholeRows<'_, W>, diagonal: &[W]) -> Result<Csr<W>> {
        let node_of = self.of_columns();
        // Scaled, because a node's unknowns may have different units.
        let weights: Vec<_> =
            diagonal.iter().map(|d| if d.is_zero() { 0.0 } else { d.modulus().recip() }).collect();
        Csr::build(self.own, rows.rows.entries() / self.size, |nodes, result| {
            let mut sums = Accumulator::<f64>::new(self.count())?;
            for node in nodes {
                let mut largest = 0.0f64;
                for row in node * self.size..(node + 1) * self.size {
                    let (columns, values) = rows.rows.row(row);
                    largest = largest.max(diagonal[row].modulus());
                    sums.add_entries(columns.iter().zip(values).map(|(&column, value)| {
                        let size = value.modulus();
                        (
                            node_of[column as usize],
                            (size * weights[row]) * (size * weights[column as usize]),
                        )
                    }));
                }
                sums.drain(|other, squares| {
                    let sign = if other as usize == node { largest } else { -largest };
                    result.push(other, W::from_real(sign * squares.sqrt()));
                });
                result.end_row();
            }
            Ok(())
        })
    }
}

/// A graph of nodes with weighted edges.
pub(super) struct Couplings<'a, W: WideScalar> {
    pub nodes: &'a Nodes<'a, W>,
    rows: &'a Patched<'a, W>,
    /// Each node's strongest coupling, or zero if the node is loose.
    peaks: Vec<f64>,
    threshold: f64,
}

impl<'a, W: WideScalar> Couplings<'a, W> {
    /// `rows` has one for each node. Collective.
    pub fn new(nodes: &'a Nodes<'a, W>, rows: &'a Patched<'a, W>, threshold: f64) -> Result<Self> {
        let peak = |node: usize| {
            let (columns, values) = rows.row(node);
            let (mut diagonal, mut rest, mut peak) = (0.0, 0.0, 0.0f64);
            for (&other, value) in columns.iter().zip(values) {
                let (size, own) = (value.modulus(), other as usize == node);
                diagonal += if own { size } else { 0.0 };
                let size = if own { 0.0 } else { size };
                (rest, peak) = (rest + size, if size > peak { size } else { peak });
            }
            if rest > LOOSE * diagonal { peak } else { 0.0 }
        };
        let mut peaks = nodes.a.context().comm().agree(memory::with_capacity(nodes.count()))?;
        nodes.a.context().install(|| peaks.par_extend((0..nodes.own).into_par_iter().map(peak)));
        nodes.share(&mut peaks)?;
        Ok(Self { nodes, rows, peaks, threshold })
    }

    /// Whether the node should be in an aggregate.
    #[inline]
    pub fn is_coupled(&self, node: usize) -> bool {
        self.peaks[node] > 0.0
    }

    /// The node's strongest coupling.
    #[inline]
    pub fn peak(&self, node: usize) -> f64 {
        self.peaks[node]
    }

    pub fn entries(&self) -> usize {
        self.rows.entries()
    }

    /// Every other node that it is coupled to, by ascending global number, and how strongly.
    #[inline]
    pub fn all(&self, node: usize) -> impl Iterator<Item = (usize, f64)> + Clone {
        let (columns, values) = self.rows.row(node);
        let edges =
            columns.iter().zip(values).map(|(&other, value)| (other as usize, value.modulus()));
        edges.filter(move |&(other, _)| other != node)
    }

    /// The nodes whose coupling to it is strong beside the strongest couplings of both.
    #[inline(always)]
    pub fn strong(&self, node: usize) -> impl Iterator<Item = usize> + Clone {
        let own = self.peaks[node];
        let is_strong = move |&(other, weight): &(usize, f64)| {
            let theirs = self.peaks[other];
            (theirs > 0.0) & (weight > self.threshold * own) & (weight > self.threshold * theirs)
        };
        self.all(node).filter(is_strong).map(|(other, _)| other)
    }
}
