//! Anything linear that can be applied to a vector: a matrix, a closure, a preconditioner, a solver.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use biloba_core::parallel::lock;
use biloba_core::{Block, InSense, LinOp, Result, Scalar, Sense, ensure};

use super::standalone::Standalone;
use crate::vector::with_slices;
use crate::{Matrix, NullSpace, Partition, Solver, Transposition, Vector};

/// A square linear operator. Clones are cheap handles.
///
/// Make one [from a closure](Self::from_fn), with [`Precond::build`](crate::Precond::build), or
/// `from` a [`Matrix`] or a [`Solver`]. Any can be the operator or the preconditioner in
/// [`Method::build_with`](crate::Method::build_with).
#[derive(Clone)]
pub struct Operator<T: Scalar> {
    pub(crate) partition: Partition,
    pub(crate) op: Arc<dyn LinOp>,
    pub(crate) built: Option<Standalone<T::Wide>>,
    pub(crate) matrix: Option<Matrix<T>>,
    pub(crate) null_space: Option<NullSpace<T>>,
}

impl<T: Scalar> Operator<T> {
    /// The operator for which `apply(x, y)` sets `y = A x`, in every column. Not collective.
    ///
    /// All ranks call `apply` together, so it may communicate. If it fails on some, it must still
    /// take part in its own messages; the error then reaches all ranks. A solver judges
    /// convergence by what `apply` gives, in the precision of `T`. Calls take turns, so if `apply` uses
    /// a rayon pool, do not apply the operator from several tasks of that pool.
    pub fn from_fn(
        partition: &Partition,
        apply: impl FnMut(&Vector<T>, &mut Vector<T>) -> Result<()> + Send + 'static,
    ) -> Self {
        Self::of(partition, Closure::shared(partition, Box::new(apply)))
    }

    /// The same operator, whose adjoint is `apply`: as in [`from_fn`](Self::from_fn), it sets `y = Aᴴ x`.
    /// Matrices, preconditioners and solvers have theirs already. Not collective.
    #[must_use]
    pub fn with_adjoint(
        self,
        apply: impl FnMut(&Vector<T>, &mut Vector<T>) -> Result<()> + Send + 'static,
    ) -> Self {
        let pair = Pair([self.op, Closure::shared(&self.partition, Box::new(apply))]);
        Self { null_space: self.null_space, ..Self::of(&self.partition, Arc::new(pair)) }
    }

    /// `Aᴴ`, which shares this one's set-up. Applying it is an error if a closure has no adjoint. Not collective.
    #[must_use]
    pub fn adjoint(&self) -> Self {
        Self::of(&self.partition, Arc::new(InSense(Sense::Adjoint, self.op.clone())))
    }

    pub(crate) fn of(partition: &Partition, op: Arc<dyn LinOp>) -> Self {
        Self { partition: partition.clone(), op, built: None, matrix: None, null_space: None }
    }

    /// As [`Matrix::with_null_space`]. Not collective.
    pub fn with_null_space(self, null_space: &NullSpace<T>) -> Result<Self> {
        self.partition.expect(null_space.partition(), "the null space")?;
        let matrix = self.matrix.map(|a| a.with_null_space(null_space)).transpose()?;
        Ok(Self { matrix, null_space: Some(null_space.clone()), ..self })
    }

    /// How the vectors that it takes and gives are divided. Not collective.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// `y = A x`. Collective.
    pub fn apply(&self, x: &Vector<T>, y: &mut Vector<T>) -> Result<()> {
        self.apply_as(Transposition::Plain, x, y)
    }

    /// `y = A x`, `Aᵀ x` or `Aᴴ x`. Collective.
    pub fn apply_as(&self, form: Transposition, x: &Vector<T>, y: &mut Vector<T>) -> Result<()> {
        self.expect_square()?;
        self.partition.expect(x.partition(), "x")?;
        self.partition.expect(y.partition(), "y")?;
        y.block.expect_columns(&x.block)?;
        let (context, apply) =
            (self.partition.context(), |sense, x: &_, y: &mut _| self.op.apply_as(sense, x, y));
        let _guard = context.comm().guard();
        context.comm().agree(form.by((context, &mut None), &x.block, &mut y.block, apply))
    }

    /// As [`apply`](Self::apply), for this rank's part of the application's own arrays, of one column
    /// each. Collective.
    pub fn apply_slices(&self, x: &[T], y: &mut [T]) -> Result<()> {
        self.apply_slices_as(Transposition::Plain, x, y)
    }

    /// The same for [`apply_as`](Self::apply_as). Collective.
    pub fn apply_slices_as(&self, form: Transposition, x: &[T], y: &mut [T]) -> Result<()> {
        with_slices(&self.partition, ["x", "y"], (x, y), |x, y| self.apply_as(form, x, y))
    }

    /// The operator without its `Rescaled` wrapper, for a solver, which scales vectors itself.
    pub(crate) fn into_bare(self) -> Arc<dyn LinOp> {
        self.built.and_then(|built| built.bare).map_or(self.op, |bare| bare)
    }

    pub(crate) fn expect_square(&self) -> Result<()> {
        self.matrix.iter().try_for_each(|a| a.expect_square("an operator or a solver"))
    }
}

impl<T: Scalar> From<&Matrix<T>> for Operator<T> {
    fn from(a: &Matrix<T>) -> Self {
        let null_space = a.null_space();
        Self { matrix: Some(a.clone()), null_space, ..Self::of(a.row_partition(), a.operator()) }
    }
}

impl<T: Scalar> From<&Self> for Operator<T> {
    fn from(operator: &Self) -> Self {
        operator.clone()
    }
}

/// The inverse of the solver's operator. Each application starts from zero, and is an error unless
/// it converges or reaches the iteration limit.
impl<T: Scalar> From<Solver<T>> for Operator<T> {
    fn from(mut solver: Solver<T>) -> Self {
        solver.keep_last_iterates();
        let (rows, solver) = (solver.partition().clone(), Arc::new(Mutex::new(solver)));
        let inverse = |form| {
            let solver = solver.clone();
            move |b: &Vector<T>, x: &mut Vector<T>| {
                x.fill(T::zero())?;
                let report = lock(&solver).try_solve_as(form, b, x)?.report;
                let limited = report.reason == biloba_core::krylov::Reason::MaxIterations;
                ensure!(report.succeeded() || limited, NotConverged, "an inner solve has {report}");
                Ok(())
            }
        };
        Self::from_fn(&rows, inverse(Transposition::Plain))
            .with_adjoint(inverse(Transposition::Adjoint))
    }
}

impl<T: Scalar> fmt::Debug for Operator<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Operator({} rows of {})", self.partition.global_len(), T::KIND)
    }
}

type Apply<T> = dyn FnMut(&Vector<T>, &mut Vector<T>) -> Result<()> + Send;

/// The closure, and the `x` and `y` vectors that are passed to it.
type State<T> = (Box<Apply<T>>, Option<[Vector<T>; 2]>);

struct Closure<T: Scalar> {
    partition: Partition,
    state: Mutex<State<T>>,
    /// The thread now running the closure, to detect re-entry.
    caller: Mutex<Option<ThreadId>>,
}

impl<T: Scalar> Closure<T> {
    fn shared(partition: &Partition, apply: Box<Apply<T>>) -> Arc<dyn LinOp> {
        let (state, caller) = (Mutex::new((apply, None)), Mutex::default());
        Arc::new(Self { partition: partition.clone(), state, caller })
    }
}

/// An operator, and its adjoint.
struct Pair([Arc<dyn LinOp>; 2]);

impl LinOp for Pair {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.0[sense as usize].apply(x, y)
    }
}

impl<T: Scalar> LinOp for Closure<T> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        ensure!(sense == Sense::Plain, InvalidInput, "the operator was given no adjoint");
        let (thread, context) = (Some(thread::current().id()), self.partition.context());
        ensure!(
            *lock(&self.caller) != thread,
            InvalidInput,
            "an operator was applied from within itself"
        );
        let (apply, vectors) = &mut *lock(&self.state);
        let [own_x, own_y] = match vectors {
            Some(vectors) if vectors[0].columns() == x.columns() => vectors,
            _ => {
                // Allocation succeeds or fails on all ranks alike, so they still call the closure
                // together.
                let fresh = || Vector::zeros_with_columns(&self.partition, x.columns());
                vectors.insert([fresh()?, fresh()?])
            }
        };
        let (copied, _guard) = (own_x.block.assign(x), context.comm().guard());
        *lock(&self.caller) = thread;
        let applied = catch_unwind(AssertUnwindSafe(|| apply(own_x, own_y)));
        *lock(&self.caller) = None;
        copied.and(applied.unwrap_or_else(|panic| resume_unwind(panic)))?;
        let shape = |block: &Block| (block.kind(), block.rows(), block.columns());
        if !y.is_alias() && shape(y) == shape(&own_y.block) && y.is_on(own_y.block.device()) {
            std::mem::swap(y, &mut own_y.block);
            return Ok(());
        }
        y.assign(&own_y.block)
    }
}
