//! Scales vectors to about 1 around a preconditioner, which may compute in the narrower range of
//! f32.

use std::sync::{Arc, Mutex};

use biloba_core::parallel::lock;
use biloba_core::{Block, Column, LinOp, Result, Sense, Step};

use super::scratch::Scratch;
use crate::comm::ReduceOp;
use crate::{Context, Partition};

/// Columns whose largest entries lie within this factor of 1 go in as they are.
const MODERATE: f64 = 1e9;

pub(crate) struct Rescaled {
    context: Context,
    bare: Arc<dyn LinOp>,
    /// A power of two for each column.
    units: Mutex<Vec<f64>>,
    scratch: Scratch,
}

impl Rescaled {
    pub fn new(rows: &Partition, bare: Arc<dyn LinOp>) -> Self {
        Self {
            context: rows.context().clone(),
            bare,
            units: Mutex::default(),
            scratch: Scratch::new(&[rows]),
        }
    }
}

impl LinOp for Rescaled {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        let (mut units, mut measured) = (lock(&self.units), Ok(()));
        units.clear();
        for j in 0..x.columns() {
            let largest = Block::sum(Step::Largest { x: Column::new(0, j).into() }, &[x]);
            // `max` drops NaN, which would make the result of the reduction depend on its order.
            units.push(largest.as_ref().map_or(0.0, |largest| largest.re.max(0.0)));
            measured = measured.and(largest.map(drop));
        }
        self.context.comm().all_reduce_in_place(&mut units, ReduceOp::Max)?;
        let most = if x.kind() == x.kind().wide() { f64::MAX_EXP } else { f32::MAX_EXP } - 2;
        for unit in units.iter_mut() {
            let is_moderate = *unit == 0.0 || (MODERATE.recip()..MODERATE).contains(unit);
            *unit =
                if is_moderate { 1.0 } else { 2f64.powi((unit.log2() as i32).clamp(-most, most)) };
        }
        if units.iter().all(|&unit| unit == 1.0) {
            return measured.and(self.bare.apply_as(sense, x, y));
        }
        self.scratch.with(x, |[scaled]| {
            let columns = || units.iter().enumerate().map(|(j, unit)| (Column::new(0, j), j, unit));
            let shrunk = columns().try_for_each(|(y, j, unit)| {
                scaled.write(Step::assign(y, unit.recip(), Column::new(1, j)), &[x])
            });
            measured.and(shrunk).and(self.bare.apply_as(sense, scaled, y))?;
            columns()
                .try_for_each(|(column, _, unit)| y.write(Step::assign(column, unit, column), &[]))
        })
    }
}
