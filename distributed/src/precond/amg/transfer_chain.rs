//! The loop over the levels. A full set-up finds the transfers between them, and a refresh reuses those.

use std::sync::Arc;

use biloba_core::{Result, WideScalar};

use super::agglomeration::Agglomeration;
use super::coarsening::{Grid, NearNullSpace};
use super::galerkin::Transfer;
use super::hierarchy::Hierarchy;
use super::strategy::Strategy;
use crate::Matrix;
use crate::matrix::Structure;

/// It ends at the last level, or at the last that this rank takes part in.
pub(super) struct TransferChain<W: WideScalar>(Option<Box<Step<W>>>);

struct Step<W: WideScalar> {
    transfer: Transfer<W>,
    /// The pattern of the level that it leads to.
    structure: Arc<Structure>,
    moved: Option<Agglomeration>,
    rest: TransferChain<W>,
}

impl<W: WideScalar> TransferChain<W> {
    /// Adds the levels below `grid`, which is the hierarchy's last. Collective, but an error may reach only
    /// the ranks that have its level.
    pub fn new(hierarchy: &mut Hierarchy<W>, grid: Grid<W>, strategy: &Strategy) -> Result<Self> {
        let (rules, signs) = (strategy.rules(hierarchy.sizes.len() - 1), hierarchy.scaling.signs());
        let coarser = if hierarchy.is_complete() { None } else { grid.coarsen(signs, rules)? };
        drop(grid);
        let Some((transfer, Grid { a, node_size, mut smooth, ranks })) = coarser else {
            return Ok(Self(None));
        };
        let mut moved = Agglomeration::new(&a, &ranks)?;
        if let (Some(moved), NearNullSpace::Modes(modes)) = (&moved, &mut smooth) {
            modes.values = moved.rows.list(&modes.values, modes.count)?;
        }
        let (structure, stays, mut rest) = (a.structure().clone(), moved.is_none(), Self(None));
        let go_on = |hierarchy: &mut Hierarchy<W>, a| {
            let grid = if stays {
                Grid { a, node_size, smooth, ranks }
            } else {
                Grid::new(a, node_size, smooth)?
            };
            Self::new(hierarchy, grid, strategy).map(|below| rest = below)
        };
        hierarchy.push(&transfer, a, moved.as_mut(), Box::new(go_on))?;
        Ok(Self(Some(Box::new(Step { transfer, structure, moved, rest }))))
    }

    /// The same, for new values of the level.
    pub fn repeat(&mut self, hierarchy: &mut Hierarchy<W>, a: Matrix<W>) -> Result<()> {
        let Some(Step { transfer, structure, moved, rest }) = self.0.as_deref_mut() else {
            return Ok(());
        };
        let coarse = transfer.refreshed_matrix(&a, structure)?;
        drop(a);
        hierarchy.push(
            transfer,
            coarse,
            moved.as_mut(),
            Box::new(|hierarchy, a| rest.repeat(hierarchy, a)),
        )
    }
}
