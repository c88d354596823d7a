//! ILU(k) and IC(k) on dense blocks, with one block for each pair of mesh nodes.
//!
//! Nodes of different sizes are padded to one. A complex entry is a real block of 2 x 2, so all kernels
//! are real. They compute in f64 whatever is stored, and so are linear to its accuracy.
//!
//! The first nodes may be an overlap: rows that another subdomain owns and eliminates earlier. A solve
//! drops their part between its two sweeps. The sum over the subdomains is then close to the factors of
//! the whole matrix, and as symmetric: I. E. Kaporin and I. N. Konshin, "A parallel block overlap
//! preconditioning with inexact submatrix inversion for linear elasticity problems", Numer. Linear
//! Algebra Appl. 9(2), 2002.

mod elimination;
mod fill;
mod lanes;
mod sweeps;

use self::elimination::{Breakdown, Elimination};
use self::fill::Triangle;
use self::lanes::{lanes_of, with_shape};
use crate::cpu::Simd;
use crate::cpu::simd::vectorize;
use crate::memory::{self, Buffer};
use crate::sparse::Patched;
use crate::{Deadline, Result, Sense, WideScalar, error};

/// A place in a node that no row fills.
pub const NO_ROW: u32 = u32::MAX;

/// The real numbers in the largest node.
pub const LARGEST_NODE: usize = 8;

/// The first shift of the diagonal, as a share of it. Each later one is twice the last.
const FIRST_SHIFT: f64 = 0.01;
const SHIFTS: i32 = 20;

/// How to make [`NodalFactors`].
#[derive(Clone, Copy, Debug)]
pub struct NodalOptions {
    /// Whether they are IC's, and not ILU's.
    pub is_hermitian: bool,
    /// The levels of fill.
    pub levels: u8,
    /// Whether to store f64. Otherwise that is done only if f32 lacks the range.
    pub is_wide: bool,
    /// The kernels' instruction set.
    pub simd: Simd,
    /// When to give up.
    pub deadline: Deadline,
}

/// The rows of a subdomain, in the order of elimination.
pub struct NodeList {
    /// `size` rows for each node, of which the last may be [`NO_ROW`].
    pub rows: Vec<u32>,
    /// The rows of the largest node.
    pub size: usize,
    /// How many nodes, from the first on, are the overlap.
    pub overlap: usize,
}

/// The incomplete factors of one subdomain.
pub struct NodalFactors {
    options: NodalOptions,
    nodes: NodeList,
    /// The real rows of a block.
    order: usize,
    /// Where each column is in a work vector. Node 0 of that takes the columns outside.
    places: Vec<u32>,
    /// For ILU, the lower triangle with the diagonal, and the upper. For IC, the lower and the diagonal.
    triangles: [Triangle; 2],
    values: [Buffer; 2],
    is_wide: bool,
    shift: f64,
}

impl NodalFactors {
    /// The symbolic phase. Column `i` of `a` goes with its row `i`, and there are `width` columns.
    pub fn analyse<W: WideScalar>(
        (a, width): (&Patched<'_, W>, usize),
        nodes: NodeList,
        options: NodalOptions,
    ) -> Result<Self> {
        let parts = size_of::<W>() / size_of::<f64>();
        let (order, mut places) = (parts * nodes.size, memory::zeros(width)?);
        let lanes = lanes_of(order);
        let len = (nodes.rows.len() / nodes.size + 1) * lanes;
        u32::try_from(len).map_err(|_| error!(Limit, "a thread has {len} padded rows"))?;
        for (rows, node) in nodes.rows.chunks(nodes.size).zip(1..) {
            for (at, &row) in rows.iter().enumerate().filter(|(_, row)| **row != NO_ROW) {
                places[row as usize] = (node * lanes + parts * at) as u32;
            }
        }
        let columns = |row: u32| a.row(row as usize).0;
        let triangles = fill::triangles(&nodes, (&places, lanes), &columns, options)?;
        let values = Default::default();
        Ok(Self { options, nodes, order, places, triangles, values, is_wide: false, shift: 0.0 })
    }

    /// The numeric phase, which shifts the diagonal until the pivots are sound. `name` describes a row.
    pub fn factor<W: WideScalar>(
        &mut self,
        a: &Patched<'_, W>,
        name: &dyn Fn(usize) -> String,
    ) -> Result<()> {
        let (mut is_wide, mut shifts) = (self.options.is_wide, 0);
        let deadline = std::mem::take(&mut self.options.deadline);
        loop {
            deadline.check()?;
            self.reserve(is_wide)?;
            self.shift = if shifts == 0 { 0.0 } else { FIRST_SHIFT * 2f64.powi(shifts - 1) };
            let (places, nodes, order) = (&self.places, &self.nodes, self.order);
            let load = |node: usize, slots: &[u32], blocks: &mut [f64]| {
                let rows = &nodes.rows[(node - 1) * nodes.size..][..nodes.size];
                elimination::load((a, rows), (places, slots), order, blocks);
            };
            let elimination = Elimination::new(&self.triangles, order, nodes.overlap, &load)?;
            match elimination.run(self.options, self.shift, is_wide, &mut self.values) {
                Ok(()) => return Ok(()),
                Err((Breakdown::Range, _)) if !is_wide => is_wide = true,
                Err((Breakdown::Pivot, _)) if shifts < SHIFTS => shifts += 1,
                Err((breakdown, node)) => {
                    let cause = match breakdown {
                        Breakdown::Pivot => "no shift gives a sound pivot",
                        Breakdown::Singular => "IC needs a definite matrix, but a pivot is zero",
                        Breakdown::Range => "the factors are not finite",
                    };
                    let place = name(nodes.rows[(node - 1) * nodes.size] as usize);
                    return Err(error!(Numerical, "{cause} at the node of {place}"));
                }
            }
        }
    }

    fn reserve(&mut self, is_wide: bool) -> Result<()> {
        if is_wide != self.is_wide || self.values[0].view::<u8>().is_empty() {
            // A kernel reads whole registers, past the end of the last block.
            let room = |triangle: &Triangle| {
                let len = triangle.columns.len() * self.order * self.order + LARGEST_NODE;
                Buffer::zeros(len, if is_wide { size_of::<f64>() } else { size_of::<f32>() })
            };
            self.values = [room(&self.triangles[0])?, room(&self.triangles[1])?];
            self.is_wide = is_wide;
        }
        Ok(())
    }

    /// The length of a work vector.
    pub fn work_len(&self) -> usize {
        self.triangles[0].len() * lanes_of(self.order)
    }

    /// For each column, where its real part is in a work vector. The imaginary part follows.
    pub fn places(&self) -> &[u32] {
        &self.places
    }

    /// The rows that were factored.
    pub fn nodes(&self) -> &NodeList {
        &self.nodes
    }

    /// The real numbers stored, whether they are f64, and the shift of the diagonal as a share of it.
    pub fn summary(&self) -> (usize, bool, f64) {
        let blocks = self.triangles[0].columns.len() + self.triangles[1].columns.len();
        (blocks * self.order * self.order, self.is_wide, self.shift)
    }

    /// Solves in place. `work` is zero in the places that no row has.
    pub fn solve(&self, sense: Sense, work: &mut [f64]) {
        let (triangles, overlap) = (&self.triangles, self.nodes.overlap);
        with_shape!(self.order, self.is_wide, |V, B, L| {
            let (values, x) = (self.values.each_ref().map(Buffer::view), work.as_chunks_mut().0);
            vectorize!(self.options.simd, |isa| match self.options.is_hermitian {
                true => sweeps::cholesky::<V, B, L>(isa, triangles, values, overlap, x),
                false if sense == Sense::Adjoint =>
                    sweeps::lu_transposed::<V, B, L>(isa, triangles, values, overlap, x),
                false => sweeps::lu::<V, B, L>(isa, triangles, values, overlap, x),
            })
        });
    }
}
