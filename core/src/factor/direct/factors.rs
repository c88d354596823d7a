//! Finished factors of any type, and solves with them on the threads of the current pool.
//!
//! Each part of the tree has a vector of its own: its pivots, and then the rows that it shares with
//! its parent. Those are summed upwards and copied downwards, so no two threads write one number.

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard};

use num_traits::Zero;

use super::diagonal::{Census, Diagonal};
use super::multifrontal::{self, Limits};
use super::panel::{Entry, Symmetry};
use super::pivoting::Rules;
use super::scaling::Scaled;
use super::tree::Tree;
use super::triangle::Triangle;
use crate::cpu::field::with_field;
use crate::cpu::simd::{LANES, QUAD, vectorize};
use crate::cpu::{Pool, Simd};
use crate::memory::{cast, cast_mut};
use crate::parallel::lock;
use crate::{C64, Result, Scalar, ScalarKind, WideScalar};

/// Fewer right-hand sides are solved one by one.
const LEAST_TOGETHER: usize = 3;

/// What a solve applies the inverse of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    /// `A`.
    Whole,
    /// `Aᴴ`.
    Adjoint,
    /// The `G` of `A = G Gᴴ`, for a positive definite `A`. It is a permuted lower triangle.
    Lower,
    /// `Gᴴ`.
    Upper,
}

pub(super) trait Factors: Send {
    /// Solves for the bytes of wide vectors, which follow each other. It allocates only for the first
    /// call with several.
    fn solve(&mut self, factor: Factor, b: &[u8], x: &mut [u8]);

    /// Visits the row and the column of each `pivot`, and each `factor` of the
    /// inverse of the determinant, but for the sign of that permutation.
    fn visit_pivots(&self, pivot: &mut dyn FnMut(u32, u32), factor: &mut dyn FnMut(C64));
}

type Finished = (Box<dyn Factors>, Census);

/// As [`multifrontal::factor`], in `kind`. It is not generic, so that it compiles here alone.
#[inline(never)]
pub(super) fn new(
    kind: ScalarKind,
    tree: &Tree,
    a: &Scaled<'_>,
    rules: Rules,
    limits: &Limits,
) -> Result<Result<Finished, u32>> {
    with_field!(kind, |T| {
        Ok(multifrontal::factor::<T>(tree, a, rules, limits)?.map(|parts| {
            let census = parts.iter().map(|part| part.census).fold(Census::EMPTY, Census::merge);
            (Box::new(Forest::new(tree, parts, rules.symmetry)) as _, census)
        }))
    })
}

/// The factors of one part of the tree.
pub(super) struct Part<T: Entry> {
    /// `L`, and `Uᵀ` unless that is the same.
    pub sides: [Side<T>; 2],
    pub diagonal: Diagonal<T::Wide>,
    pub census: Census,
}

pub(super) struct Side<T> {
    pub triangle: Triangle<T>,
    /// The matrix's row, or column, of each pivot, and its scale.
    pub lines: Vec<u32>,
    pub scales: Vec<f64>,
    /// Where the rest of the part's vector lies in its parent's.
    pub shared: Vec<u32>,
}

impl<T> Default for Side<T> {
    fn default() -> Self {
        let (lines, scales, shared) = Default::default();
        Self { triangle: Triangle::default(), lines, scales, shared }
    }
}

struct Forest<T: Entry> {
    nodes: Vec<Node<T>>,
    /// The order of the forward sweep.
    order: Vec<u32>,
    symmetry: Symmetry,
    rows: usize,
}

struct Node<T: Entry> {
    part: Part<T>,
    parent: usize,
    children: Vec<u32>,
    /// How many sweeps of this solve are finished here.
    sweeps: AtomicU8,
    work: RwLock<Work<T::Wide>>,
}

struct Work<W> {
    vector: Lanes<W>,
    sums: Vec<[W; QUAD]>,
}

/// Vectors side by side. They start on a cache line, so that no row of 8 straddles two.
struct Lanes<W> {
    values: Vec<W>,
    first: usize,
}

impl<W: WideScalar> Lanes<W> {
    fn zeros(len: usize) -> Self {
        let values = vec![W::zero(); len + LANES];
        Self { first: values.as_ptr().addr().wrapping_neg() % 64 / size_of::<W>(), values }
    }

    fn rows<const N: usize>(&self) -> &[[W; N]] {
        self.values[self.first..].as_chunks().0
    }

    fn rows_mut<const N: usize>(&mut self) -> &mut [[W; N]] {
        self.values[self.first..].as_chunks_mut().0
    }
}

impl<T: Entry> Factors for Forest<T> {
    // Narrow factors are applied in f64 too. It is no slower, and a Krylov method sees a linear map.
    fn solve(&mut self, factor: Factor, b: &[u8], x: &mut [u8]) {
        let (b, x, len) = (cast(b), cast_mut(x), LANES * self.rows);
        for (b, x) in b.chunks(len).zip(x.chunks_mut(len)) {
            if b.len() >= LEAST_TOGETHER * self.rows {
                self.solve_together::<LANES>(factor, b, x);
            } else {
                let columns = b.chunks(self.rows).zip(x.chunks_mut(self.rows));
                columns.for_each(|(b, x)| self.solve_together::<1>(factor, b, x));
            }
        }
    }

    fn visit_pivots(&self, pivot: &mut dyn FnMut(u32, u32), factor: &mut dyn FnMut(C64)) {
        for Part { sides, diagonal, .. } in self.nodes.iter().map(|node| &node.part) {
            let [rows, columns] = [&sides[0], &sides[self.symmetry.triangles() - 1]];
            rows.lines.iter().zip(&columns.lines).for_each(|(&i, &j)| pivot(i, j));
            let scales = rows.scales.iter().chain(&columns.scales).map(|&scale| scale.into());
            diagonal.determinants().chain(scales).for_each(&mut *factor);
        }
    }
}

impl<T: Entry> Forest<T> {
    fn new(tree: &Tree, parts: Vec<Part<T>>, symmetry: Symmetry) -> Self {
        let node = |(at, part): (usize, Part<T>)| {
            let Side { lines, shared, .. } = &part.sides[0];
            let vector = Lanes::zeros(lines.len() + shared.len());
            let widest = part.sides.iter().map(|side| side.triangle.widest()).max().unwrap_or(0);
            Node {
                part,
                parent: tree.parts.parents[at] as usize,
                children: tree.part_children.of(at).to_vec(),
                sweeps: 0.into(),
                work: Work { vector, sums: vec![[T::Wide::zero(); QUAD]; widest] }.into(),
            }
        };
        let nodes = parts.into_iter().enumerate().map(node).collect();
        Self { nodes, order: tree.parts.by_height(), symmetry, rows: tree.order.len() }
    }

    /// Those of the forward sweep and of the backward one.
    fn sides(&self, factor: Factor) -> [usize; 2] {
        let upper = self.symmetry.triangles() - 1;
        if factor == Factor::Adjoint { [upper, 0] } else { [0, upper] }
    }

    /// Whether the sweeps are those of the transpose, and so must act on conjugates.
    fn conjugates(&self, factor: Factor) -> bool {
        T::KIND.complex && factor == Factor::Adjoint && self.symmetry != Symmetry::Hermitian
    }

    /// For at most `N` vectors.
    fn solve_together<const N: usize>(&mut self, factor: Factor, b: &[T::Wide], x: &mut [T::Wide]) {
        self.nodes.iter_mut().for_each(|node| *node.sweeps.get_mut() = 0);
        let (count, taken) = (self.nodes.len(), AtomicUsize::new(0));
        // Each task waits only for earlier ones, which some thread has taken.
        let sweep = || {
            loop {
                let task = taken.fetch_add(1, Ordering::Relaxed);
                let Some(back) = (2 * count - 1).checked_sub(task) else { return };
                let node = &self.nodes[self.order[task.min(back)] as usize];
                if task < count {
                    self.forward::<N>(node, factor, b);
                } else {
                    self.backward::<N>(node, factor);
                }
                node.sweeps.fetch_add(1, Ordering::Release);
            }
        };
        let (threads, columns) = (count.div_ceil(2), x.len() / self.rows);
        Pool::share(threads, &sweep);
        if N == 1 || threads == 1 {
            return self.export::<N>(factor, 0, x);
        }
        let pieces = Mutex::new(x.chunks_mut(columns.div_ceil(2) * self.rows).enumerate());
        Pool::share(2, &|| {
            for (piece, x) in std::iter::from_fn(|| lock(&pieces).next()) {
                self.export::<N>(factor, piece * columns.div_ceil(2), x);
            }
        });
    }

    fn forward<const N: usize>(&self, node: &Node<T>, factor: Factor, b: &[T::Wide]) {
        let ([side, _], Part { sides, diagonal, .. }) = (self.sides(factor), &node.part);
        let Side { triangle, lines, scales, shared } = &sides[side];
        let Work { vector, .. } = &mut *node.work.write().unwrap_or_else(PoisonError::into_inner);
        let len = lines.len() + shared.len();
        if vector.rows::<N>().len() < len {
            *vector = Lanes::zeros(N * len);
        }
        let x = &mut vector.rows_mut::<N>()[..len];
        let last = b.len() / self.rows - 1;
        let columns: [_; N] = std::array::from_fn(|j| &b[j.min(last) * self.rows..][..self.rows]);
        x[lines.len()..].fill([T::Wide::zero(); N]);
        for ((x, &line), &scale) in x.iter_mut().zip(lines).zip(scales) {
            let scale = if factor == Factor::Upper { 1.0 } else { scale };
            *x = std::array::from_fn(|j| times(columns[j][line as usize], scale));
        }
        if self.conjugates(factor) {
            x.iter_mut().for_each(|x| *x = x.map(Scalar::conj));
        }
        if factor != Factor::Upper {
            for child in node.children.iter().map(|&child| &self.nodes[child as usize]) {
                let Side { lines, shared, .. } = &child.part.sides[side];
                let theirs = child.after(1);
                for (&at, part) in shared.iter().zip(&theirs.vector.rows::<N>()[lines.len()..]) {
                    x[at as usize] = std::array::from_fn(|j| x[at as usize][j] + part[j]);
                }
            }
            vectorize!(Simd::best(), |isa| triangle.forward(isa, x));
        }
        match factor {
            Factor::Whole | Factor::Adjoint => diagonal.solve(x),
            _ => x
                .iter_mut()
                .zip(diagonal.roots())
                .for_each(|(x, root)| *x = x.map(|it| times(it, root))),
        }
    }

    /// A Hermitian matrix's `L⁻ᴴ x` is the conjugate of `L⁻ᵀ` of the conjugate.
    fn backward<const N: usize>(&self, node: &Node<T>, factor: Factor) {
        let Side { triangle, lines, shared, .. } = &node.part.sides[self.sides(factor)[1]];
        drop(node.after(1));
        // The parent has read this part's shared rows by then.
        let parent = self.nodes.get(node.parent).map(|parent| parent.after(2));
        let Work { vector, sums } = &mut *node.work.write().unwrap_or_else(PoisonError::into_inner);
        let x = vector.rows_mut::<N>();
        if T::KIND.complex {
            x[..lines.len()].iter_mut().for_each(|x| *x = x.map(|it| self.symmetry.mirror(it)));
        }
        if let Some(parent) = parent {
            let theirs = parent.vector.rows::<N>();
            x[lines.len()..].iter_mut().zip(shared).for_each(|(x, &at)| *x = theirs[at as usize]);
        }
        if factor != Factor::Lower {
            vectorize!(Simd::best(), |isa| triangle.backward(isa, x, sums));
        }
    }

    /// Sets the vectors `x` from the lanes that start at `first`.
    fn export<const N: usize>(&self, factor: Factor, first: usize, x: &mut [T::Wide]) {
        for node in &self.nodes {
            let Side { lines, scales, .. } = &node.part.sides[self.sides(factor)[1]];
            let work = node.after(2);
            for (x, lane) in x.chunks_mut(self.rows).zip(first..N) {
                let own = work.vector.rows::<N>();
                for ((own, &line), &scale) in own.iter().zip(lines).zip(scales) {
                    let scale = if factor == Factor::Lower { 1.0 } else { scale };
                    let value =
                        if self.conjugates(factor) { Scalar::conj(own[lane]) } else { own[lane] };
                    x[line as usize] = times(self.symmetry.mirror(value), scale);
                }
            }
        }
    }
}

impl<T: Entry> Node<T> {
    /// Its vector, once so many `sweeps` have passed.
    fn after(&self, sweeps: u8) -> RwLockReadGuard<'_, Work<T::Wide>> {
        crate::cpu::spin_until(|| self.sweeps.load(Ordering::Acquire) >= sweeps);
        self.work.read().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Among the bounds of an `Entry`, the compiler would miss this product.
#[inline(always)]
fn times<W: WideScalar>(value: W, scale: f64) -> W {
    value * scale
}
