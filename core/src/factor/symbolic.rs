//! What a pattern alone tells of a factorisation, through `faer`.

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::perm::PermRef;
use faer::sparse::SymbolicSparseColMatRef;
use faer::sparse::linalg::{amd, qr};

use super::Sparse;
use crate::{Error, Result, error, memory};

/// A pattern as `faer` takes it, which reads our rows as columns.
pub(super) struct Indices {
    offsets: Vec<usize>,
    indices: Vec<usize>,
}

impl Indices {
    pub fn of<W>(a: &Sparse<W>) -> Result<Self> {
        let indices = memory::collect(a.columns.iter().map(|&j| j as usize))?;
        Ok(Self { offsets: a.offsets.clone(), indices })
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn view(&self) -> SymbolicSparseColMatRef<'_, usize> {
        let n = self.len();
        SymbolicSparseColMatRef::new_checked(n, n, &self.offsets, None, &self.indices)
    }

    /// The approximate minimum degree order of the pattern plus its transpose, and about how many
    /// entries a Cholesky factor has in it.
    pub fn minimum_degree(&self) -> Result<(Vec<u32>, f64)> {
        let n = self.len();
        let (mut order, mut inverse) = (memory::zeros(n)?, memory::zeros(n)?);
        let mut buffer = scratch(amd::order_scratch::<usize>(n, self.indices.len()))?;
        let stack = MemStack::new(&mut buffer);
        let counts = amd::order(&mut order, &mut inverse, self.view(), <_>::default(), stack)
            .map_err(too_large)?;
        Ok((order.into_iter().map(|i| i as u32).collect(), counts.n_div + n as f64))
    }

    /// The most entries that LU can have with this order of columns, whatever rows it swaps: the
    /// Cholesky factor of `AᵀA` has room for either triangle.
    ///
    /// George and Ng, "An implementation of Gaussian elimination with partial pivoting for sparse
    /// systems", SIAM J. Sci. Stat. Comput. 6(2), 1985.
    pub fn lu_bound(&self, transpose: &Self, order: PermRef<'_, usize>) -> Result<usize> {
        let n = self.len();
        let mut buffer = scratch(StackReq::any_of(&[
            qr::col_etree_scratch::<usize>(n, n),
            qr::postorder_scratch::<usize>(n),
            qr::column_counts_aat_scratch::<usize>(n, n),
        ]))?;
        let stack = MemStack::new(&mut buffer);
        let mut parents = memory::zeros(n)?;
        let (mut post, mut counts, mut first) = (vec![0; n], vec![0; n], vec![0; n]);
        let tree = qr::col_etree(self.view(), Some(order), &mut parents, stack);
        qr::postorder(&mut post, tree, stack);
        let transpose = transpose.view();
        qr::column_counts_ata(&mut counts, &mut first, transpose, Some(order), tree, &post, stack);
        Ok(2 * counts.iter().sum::<usize>() - n)
    }
}

pub(super) fn scratch(request: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(request).map_err(too_large)
}

pub(super) fn too_large(_cause: impl Sized) -> Error {
    error!(Limit, "out of memory in a factorisation")
}
