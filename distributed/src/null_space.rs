//! The null space of a singular operator.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use biloba_core::parallel::lock;
use biloba_core::{
    Block, C64, Column, LinOp, Result, Scalar, Sense, Step, WideScalar, ensure, memory,
};

use crate::comm::ReduceOp;
use crate::vector::values_at;
use crate::{Norm, Partition, Vector};

/// More vectors than a physical problem has, and few enough to keep their sums on the stack.
const MOST_VECTORS: usize = 64;

/// The vectors that a singular operator maps to zero. Clones are cheap handles.
///
/// A solver whose operator has one keeps its corrections orthogonal to it. `b` must be in the
/// operator's range, or no `x` meets the tolerance; for a Hermitian operator,
/// [`remove_from`](Self::remove_from) puts it there.
#[derive(Clone)]
pub struct NullSpace<T: Scalar>(pub(crate) Arc<Basis>, PhantomData<T>);

/// Columns in f64 or complex f64. Those of a [`NullSpace`] are orthonormal.
pub(crate) struct Basis {
    pub partition: Partition,
    pub vectors: Block,
}

impl<T: Scalar> NullSpace<T> {
    /// The constant vectors, as for a problem with only Neumann boundaries. Collective.
    pub fn constants(partition: &Partition) -> Result<Self> {
        Self::new(&Vector::from_fn(partition, |_| T::one())?)
    }

    /// The translations and rotations of a body in 2 or 3 dimensions, whose row `D n + i` is the
    /// displacement of node `n` along axis `i`. `position(n)` is asked for this rank's nodes.
    /// Collective.
    pub fn rigid_body_modes<const D: usize>(
        partition: &Partition,
        position: impl FnMut(u64) -> [f64; D],
    ) -> Result<Self> {
        const { assert!(D == 2 || D == 3, "a body has 2 or 3 dimensions") };
        partition.context().comm().expect_same("number of dimensions", D)?;
        let _guard = partition.context().comm().guard();
        let modes = rigid_body_motions::<T::Wide, D>(partition, position)?;
        NullSpace::new(&modes).map(|wide| Self::of(wide.0))
    }

    /// The span of 1 to 64 independent columns. Collective.
    pub fn new(vectors: &Vector<T>) -> Result<Self> {
        let count = vectors.columns();
        vectors.partition().context().comm().expect_same("number of null vectors", count)?;
        let wide = vectors.convert::<T::Wide>()?;
        let allowed = (1..=MOST_VECTORS).contains(&count);
        ensure!(allowed, InvalidInput, "a null space has 1 to {MOST_VECTORS} vectors, not {count}");
        let norms = wide.column_norms(Norm::Two)?;
        let mut basis = Basis { partition: vectors.partition().clone(), vectors: wide.block };
        let context = vectors.partition().context();
        let mut next = Vector::<T::Wide>::zeros(vectors.partition())?;
        for (j, norm) in norms.into_iter().enumerate() {
            let copy = Step::assign(Column::new(0, 0), 1.0 / norm, Column::new(1, j));
            context.agree_on_kernel(next.block.write(copy, &[&basis.vectors]))?;
            // Orthogonalise twice, since one Gram-Schmidt pass loses orthogonality to cancellation.
            (0..2).try_for_each(|_| {
                context.agree_on_kernel(basis.remove_first(j, &mut next.block))
            })?;
            let left = next.norm(Norm::Two)?;
            let independent = left > 8.0 * T::KIND.precision.epsilon().max(1e-12);
            ensure!(
                independent,
                InvalidInput,
                "null vector {j} is zero, not finite, or depends on those before it"
            );
            let store = Step::assign(Column::new(0, j), 1.0 / left, Column::new(1, 0));
            context.agree_on_kernel(basis.vectors.write(store, &[&next.block]))?;
        }
        Ok(Self::of(Arc::new(basis)))
    }

    pub(crate) fn of(basis: Arc<Basis>) -> Self {
        Self(basis, PhantomData)
    }

    /// How its vectors are divided. Not collective.
    pub fn partition(&self) -> &Partition {
        &self.0.partition
    }

    /// Makes each column of `vector` orthogonal to the null space. Collective.
    pub fn remove_from(&self, vector: &mut Vector<T>) -> Result<()> {
        self.partition().expect(vector.partition(), "the vector")?;
        self.partition().context().agree_on_kernel(self.0.remove_from(&mut vector.block))
    }
}

/// The translations, and then the rotations about the origin. Collective.
fn rigid_body_motions<W: WideScalar, const D: usize>(
    partition: &Partition,
    mut position: impl FnMut(u64) -> [f64; D],
) -> Result<Vector<W>> {
    let (rows, count) = (partition.local_len(), D * (D + 1) / 2);
    let mut values = partition.context().comm().agree(memory::zeros::<W>(rows * count))?;
    for (local, row) in partition.owned().enumerate() {
        let (axis, point) = ((row % D as u64) as usize, position(row / D as u64));
        values[axis * rows + local] = W::one();
        for (mode, (from, to)) in (D..count).zip([(0, 1), (1, 2), (2, 0)]) {
            if axis == from || axis == to {
                let turn = if axis == from { -point[to] } else { point[from] };
                values[mode * rows + local] = W::from_real(turn);
            }
        }
    }
    let mut modes = Vector::zeros_with_columns(partition, count)?;
    partition.context().comm().agree(modes.set_local(&values)).map(|()| modes)
}

impl Basis {
    /// The rigid body modes from nodal `coordinates` in 2 or 3 dimensions, with one row per node
    /// and axis. They have similar norms, but may be linearly dependent, as for a straight bar.
    /// Collective.
    pub fn of_rigid_body<W: WideScalar>(
        rows: &Partition,
        coordinates: &Vector<f64>,
    ) -> Result<Self> {
        let (given, axes, comm) =
            (coordinates.partition(), coordinates.columns(), rows.context().comm());
        let by_axis = comm.agree(coordinates.on_host())?;
        let (mut by_node, mut bounds) = (Vec::with_capacity(by_axis.len()), [f64::MIN; 7]);
        for (local, node) in given.owned().enumerate() {
            for axis in 0..axes {
                let value = by_axis[axis * given.local_len() + local];
                let parts = [(2 * axis, value), (2 * axis + 1, -value)];
                let parts = if value.is_finite() { parts } else { [(6, -(node as f64)); 2] };
                parts.into_iter().for_each(|(at, part)| bounds[at] = bounds[at].max(part));
                by_node.push(value);
            }
        }
        comm.all_reduce_in_place(&mut bounds, ReduceOp::Max)?;
        let bad = bounds[6];
        ensure!(
            bad == f64::MIN,
            InvalidInput,
            "node {} (counting from 0) has a coordinate that is not finite",
            bad.abs()
        );
        // Rotate about the bounding box's centre: about a far origin, rotations resemble
        // translations.
        let half =
            |axis: usize, sign: f64| bounds[2 * axis] / 2.0 + sign * bounds[2 * axis + 1] / 2.0;
        let radius = (0..axes).map(|axis| half(axis, 1.0)).fold(f64::MIN_POSITIVE, f64::max);
        let nodes = rows.nodes_touched(axes);
        let points = values_at(given, &by_node, axes, &nodes)?;
        let mut at = 0;
        let mut position = |node: u64, axis: usize| {
            at += usize::from(nodes[at] != node);
            (points[at * axes + axis] - half(axis, -1.0)) / radius
        };
        let modes: Vector<W> = match axes {
            2 => rigid_body_motions(rows, |node| [0, 1].map(|axis| position(node, axis))),
            _ => rigid_body_motions(rows, |node| [0, 1, 2].map(|axis| position(node, axis))),
        }?;
        Ok(Self { partition: rows.clone(), vectors: modes.block })
    }

    /// Collective. A kernel's failure is returned only on its own rank.
    pub fn remove_from(&self, x: &mut Block) -> Result<()> {
        self.remove_first(self.vectors.columns(), x)
    }

    fn remove_first(&self, count: usize, x: &mut Block) -> Result<()> {
        let (mut outcome, mut shares) = (Ok(()), [C64::ZERO; MOST_VECTORS]);
        let shares = &mut shares[..count];
        for column in 0..x.columns() {
            let (y, basis) = (Column::new(0, column), |k| Column::new(1, k).into());
            let dot = |k| Step::Dot { x: basis(k), y: y.into(), conjugate: true };
            outcome = outcome.and(self.partition.context().sums(&dot, &[x, &self.vectors], shares));
            for (k, share) in shares.iter().enumerate() {
                let step = Step::Update { y, alpha: -share, x: basis(k), beta: C64::ONE };
                outcome = outcome.and(x.write(step, &[&self.vectors]));
            }
        }
        outcome
    }
}

/// A preconditioner, or the identity, with a null space projected out of its results.
pub(crate) struct Projected<'a> {
    pub preconditioner: Option<&'a dyn LinOp>,
    pub basis: &'a Basis,
    /// Whether the input is projected too. That keeps a Hermitian preconditioner Hermitian, but would be
    /// wrong if the adjoint had another null space.
    pub is_two_sided: bool,
    /// A buffer for that.
    pub input: &'a Mutex<Option<Block>>,
}

impl LinOp for Projected<'_> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        let Some(preconditioner) = self.preconditioner else {
            return y.assign(x).and(self.basis.remove_from(y));
        };
        let applied = if self.is_two_sided || sense == Sense::Adjoint {
            let mut room = lock(self.input);
            room.take_if(|copy| (copy.kind(), copy.columns()) != (x.kind(), x.columns()));
            let copy = match &mut *room {
                Some(copy) => copy,
                empty => {
                    let copy = Block::zeros(x.device(), x.kind(), x.rows(), x.columns());
                    empty.insert(self.basis.partition.context().comm().agree(copy)?)
                }
            };
            let projected = copy.assign(x).and(self.basis.remove_from(copy));
            projected.and(preconditioner.apply_as(sense, copy, y))
        } else {
            preconditioner.apply(x, y)
        };
        if self.is_two_sided || sense == Sense::Plain {
            applied.and(self.basis.remove_from(y))
        } else {
            applied
        }
    }
}

impl<T: Scalar> fmt::Debug for NullSpace<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NullSpace({} vectors)", self.0.vectors.columns())
    }
}
