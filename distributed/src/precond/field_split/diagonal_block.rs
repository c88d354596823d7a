//! The preconditioner of one group's diagonal block.

use biloba_core::{Block, LinOp, Result, Sense, WideScalar};

use super::node_survey::NodeSurvey;
use crate::matrix::{Field, Subset};
use crate::precond::components::Components;
use crate::precond::part::Part;
use crate::precond::{Kind, Purpose};
use crate::{Matrix, Precond, View};

pub(super) struct DiagonalBlock<W: WideScalar> {
    part: Part<W>,
    /// Set if the block is uncoupled copies of one component's matrix, for which `part` is built.
    copies: Option<(Components, usize)>,
}

impl<W: WideScalar> DiagonalBlock<W> {
    /// `a` is the whole matrix, and `diagonal` its local diagonal. Collective.
    pub fn new(
        old: Option<Self>,
        config: &Precond,
        (a, diagonal): (&Matrix<W>, &[W]),
        field: &Field,
        purpose: Purpose,
    ) -> Result<Self> {
        let (old, mut hints) = (old.map(|old| old.part), field.hints.clone());
        let is_told = hints.fields.is_some() || hints.near_null_space.is_some();
        if matches!(config.kind, Kind::Auto | Kind::Amg) && !is_told {
            let NodeSurvey { size, are_copies } = NodeSurvey::of(a, diagonal, field)?;
            if are_copies {
                let firsts =
                    field.rows.numbered().filter(|(_, number)| number.is_multiple_of(size as u64));
                let nodes =
                    Subset::of(a.row_partition(), firsts.map(|(row, _)| row as u32).collect())?;
                let part = Part::new(old, config, &a.block(&nodes, &nodes)?, purpose)?;
                let components =
                    Components::new::<W>(&field.rows.partition, &nodes.partition, size)?;
                return Ok(Self { part, copies: Some((components, size)) });
            }
            hints.block_size = Some(size).filter(|&size| size > 1);
        }
        let mut block = a.block(&field.rows, &field.rows)?;
        block.hints = hints;
        Ok(Self { part: Part::new(old, config, &block, purpose)?, copies: None })
    }

    pub fn view(&self) -> View {
        let shared = self.copies.iter().map(|(_, count)| format!("shared by {count} components"));
        shared.fold(self.part.view(), View::first_note)
    }
}

impl<W: WideScalar> LinOp for DiagonalBlock<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        match &self.copies {
            Some((components, _)) => components.apply(&self.part, sense, x, y),
            None => self.part.apply_as(sense, x, y),
        }
    }
}
