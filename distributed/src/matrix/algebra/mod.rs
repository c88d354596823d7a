//! Products and transposes of matrices.
//!
//! Every sum runs over ascending global indices, so no result depends on the partitions.

mod build;
mod transpose;
mod whole_rows;

use biloba_core::{Result, Scalar, WideScalar, sparse};

pub(crate) use self::whole_rows::{Numbering, WholeRows};
use super::Matrix;

impl<T: Scalar> Matrix<T> {
    /// The product `self * other`, summed wide and rounded once. Collective.
    pub fn multiply(&self, other: &Self) -> Result<Self> {
        self.convert::<T::Wide>()?.times(&[&other.convert()?], usize::MAX)?.convert()
    }

    /// The Galerkin product `P^H A P`, summed wide and rounded once. `A P` is never stored.
    /// Collective.
    pub fn galerkin(&self, p: &Self) -> Result<Self> {
        let p = p.convert::<T::Wide>()?;
        p.adjoint()?.times(&[&self.convert()?, &p], usize::MAX)?.convert()
    }
}

impl<W: WideScalar> Matrix<W> {
    /// `self` times each of `factors` in turn. It is an error if a rank would get more than
    /// `most_entries`. Collective.
    pub(crate) fn times(&self, factors: &[&Self], most_entries: usize) -> Result<Self> {
        let (context, mut columns) = (self.context(), self.column_partition());
        let mut views = vec![self.whole_rows(&[])?];
        for factor in factors {
            columns.expect(factor.row_partition(), "the next factor")?;
            views.push(factor.whole_rows(&views[views.len() - 1].ghosts)?);
            columns = factor.column_partition();
        }
        let later: Vec<_> = views[1..].iter().map(|view| (&view.rows, view.width())).collect();
        let rows = context.install(|| sparse::product(&views[0].rows, &later, most_entries));
        let ghosts = &views[factors.len()].ghosts;
        Self::from_csr(self.row_partition(), columns, context.comm().agree(rows)?, ghosts)
    }
}

impl<W: WideScalar> Matrix<W> {
    /// `groups^T self groups`, where each row of `groups` has a one or nothing, and `members` is
    /// its transpose. Collective.
    pub(crate) fn summed_over(&self, members: &Self, groups: &Self) -> Result<Self> {
        let (context, coarse) = (self.context(), members.row_partition());
        let members = members.whole_rows(&[])?;
        let rows = self.whole_rows(&members.ghosts)?;
        let groups = groups.whole_rows(&rows.ghosts)?;
        let sums = context.install(|| {
            sparse::group_sums(&members.rows, &rows.rows, &groups.rows, groups.width())
        });
        Self::from_csr(coarse, coarse, context.comm().agree(sums)?, &groups.ghosts)
    }
}
