//! A reordering of the rows inside the solver, invisible to the caller.

use std::any::Any;
use std::sync::Arc;

use biloba_core::krylov::{Cause, Report};
use biloba_core::{Block, LinOp, Product, Result, Scalar, Sense, ensure};

use crate::comm::ReduceOp;
use crate::config::{Algorithm, Method};
use crate::context::strategy::Methods;
use crate::matrix::{Compact, Extraction, VectorScatter};
use crate::{Matrix, Operator, Partition};

pub(super) struct Reordered<T: Scalar> {
    /// The caller's matrix.
    pub original: Matrix<T>,
    pub note: &'static str,
    entries: Extraction,
    /// The caller's number of each of this rank's rows.
    order: Vec<u64>,
    /// Scatters from the caller's order to the solver's, and back.
    inward: VectorScatter,
    pub outward: Arc<VectorScatter>,
}

impl<T: Scalar> Reordered<T> {
    /// `None` if the solver should keep the caller's order. Collective.
    pub fn new(method: &Method, a: &Operator<T>, own_preconditioner: bool) -> Result<Option<Self>> {
        let Some(a) = &a.matrix else {
            let asked = method.reorder == Some(true);
            ensure!(!asked, InvalidInput, "an operator without a matrix cannot be reordered");
            return Ok(None);
        };
        let methods = a.context().strategy().methods;
        if method.reorder == Some(true) {
            let advice = "leave `reorder` off, or reorder the matrix beforehand";
            methods.admit_dependent("the order for locality", advice)?;
        } else if methods == Methods::PartitionIndependent {
            return Ok(None);
        }
        // These preconditioners depend on the caller's order, or do their own ordering.
        let precond = method.precond.properties();
        let is_torn = a.hints.has_nodes_in_fields();
        ensure!(
            !is_torn || method.reorder != Some(true),
            InvalidInput,
            "a matrix whose fields have block sizes cannot be reordered"
        );
        let bound =
            own_preconditioner || is_torn || precond.follows_numbering || precond.factors.is_some();
        let note = match method.reorder {
            Some(true) => "reordered for locality",
            None if method.solver == Algorithm::Auto && !bound && a.is_scattered()? => {
                "reordered for locality, since the rows are scattered"
            }
            _ => return Ok(None),
        };
        let order = a.locality_order()?;
        let rows = Partition::from_local_len(a.context(), order.len())?;
        let entries = Extraction::submatrix(a, (&order, &rows), (&order, &rows))?;
        let picks = order.iter().copied().map(Some);
        let permutation = Compact::selection::<T::Wide>(&rows, a.row_partition(), picks)?;
        let inward = VectorScatter::new(&permutation, &permutation.adjoint()?)?;
        let outward = Arc::new(inward.reversed());
        Ok(Some(Self { original: a.clone(), note, entries, order, inward, outward }))
    }

    /// `a`, which has the original's pattern, in the solver's order. Collective.
    pub fn matrix(&self, a: &Matrix<T>) -> Result<Matrix<T>> {
        let mut permuted = self.entries.take(a)?;
        permuted.hints = a.hints.permuted(a.row_partition(), &self.order, &self.inward.forward)?;
        Ok(permuted)
    }

    /// Wraps one of the caller's operators to act on vectors in the solver's order.
    pub fn operator<P>(&self, op: P) -> Permuted<P> {
        Permuted(self.outward.clone(), op)
    }

    /// The reverse of that.
    pub fn undone<P>(&self, op: P) -> Permuted<P> {
        Permuted(Arc::new(self.outward.reversed()), op)
    }

    /// Whether `exact` is a handle to the matrix that the solver has already.
    pub fn is_original(&self, exact: &Matrix<T::Wide>) -> bool {
        (exact as &dyn Any).downcast_ref().is_some_and(|exact| self.original.is_same(exact))
    }

    /// Calls `solve` with `b` and `x` in the solver's order. After an error `x` is unchanged.
    /// Collective.
    pub fn solve(
        &self,
        b: &Block,
        x: &mut Block,
        solve: impl FnOnce(&Block, &mut Block) -> Result<Report>,
    ) -> Result<Report> {
        let (forward, context) = (&self.inward.forward, self.original.context());
        self.in_own_order(b, x, |own_b, own_x| {
            let mut report = solve(own_b, own_x)?;
            if let Some(Cause::Singular { row: Some(row) }) = &mut report.cause {
                let mut original =
                    [forward.rows().to_local(*row).map_or(0, |local| self.order[local])];
                context.comm().all_reduce_in_place(&mut original, ReduceOp::Max)?;
                *row = original[0];
            }
            Ok(report)
        })
    }

    /// The same for any `work`. Collective.
    pub fn in_own_order<R>(
        &self,
        b: &Block,
        x: &mut Block,
        work: impl FnOnce(&Block, &mut Block) -> Result<R>,
    ) -> Result<R> {
        let (VectorScatter { forward, reverse, .. }, context) =
            (&self.inward, self.original.context());
        self.inward.with_buffers(b, x, |x, [own_b, own_x]| {
            let moved = forward.multiply(Product::new(b, own_b));
            context.agree_on_kernel(moved.and(forward.multiply(Product::new(x, own_x))))?;
            let outcome = work(own_b, own_x)?;
            context.agree_on_kernel(reverse.multiply(Product::new(own_x, x))).map(|()| outcome)
        })
    }
}

pub(super) struct Permuted<P>(Arc<VectorScatter>, P);

impl<P: std::ops::Deref<Target: LinOp> + Send + Sync> LinOp for Permuted<P> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        // A permutation is undone by its transpose.
        self.0.apply(Sense::Plain, x, y, |x, y| self.1.apply_as(sense, x, y))
    }

    fn is_asynchronous(&self) -> bool {
        self.1.is_asynchronous()
    }
}
