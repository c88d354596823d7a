//! Coarse levels from the user's prolongations, as far as those go.

use std::sync::Arc;

use biloba_core::sparse::is_decoupled;
use biloba_core::{Result, WideScalar};

use super::agglomeration::Gather;
use super::coarsener::{Coarsener, FineLevel};
use super::galerkin::{Form, Transfer};
use crate::Matrix;
use crate::matrix::{Outline, Prolongations};

pub(super) struct Given<C> {
    pub prolongations: Option<Arc<Prolongations>>,
    /// What goes on below them, or once a level has moved to fewer ranks than they are on.
    pub rest: C,
}

impl<W: WideScalar, C: Coarsener<W>> Coarsener<W> for Given<C> {
    fn coarsen(&mut self, fine: FineLevel<'_, W>) -> Result<Option<(Transfer<W>, Matrix<W>)>> {
        let Some(given) = self.prolongations.take() else { return self.rest.coarsen(fine) };
        self.prolongations = given.coarser();
        // Relaxation solves a row that couples to nothing, such as a Dirichlet row, and a correction would spoil it.
        let rows = fine.a.own_rows()?.rows;
        let kept =
            |row, _, weight| if is_decoupled(row, rows.row(row)) { W::zero() } else { weight };
        let interpolation = given.finest().convert()?.map_slots(kept)?;
        let transfer = Transfer::new(interpolation, None, Form::Sparse, false)?;
        transfer
            .coarse_matrix(fine.a, Outline::AtMost(usize::MAX))
            .map(|coarse| Some((transfer, coarse)))
    }

    fn follow(&mut self, rows: &Gather) -> Result<()> {
        self.prolongations = None;
        self.rest.follow(rows)
    }
}
