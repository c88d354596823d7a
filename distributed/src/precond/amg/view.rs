//! What a hierarchy says of itself.

use biloba_core::{Precision, Result, WideScalar};

use super::hierarchy::Hierarchy;
use super::strategy::Settings;
use crate::Smoother;
use crate::comm::ReduceOp;
use crate::precond::{Kind, host_note};
use crate::{Context, View};

/// Of one level, over all ranks.
pub(super) struct Size {
    pub rows: u64,
    pub entries: u64,
    /// These count the transfer that leads to the level too.
    pub values: u64,
    /// That of this rank's part.
    pub precision: Precision,
    /// Whether this rank is the first of those that have the level, and so speaks for them.
    pub is_first_rank: bool,
}

/// The rows, entries, values, precision and bytes of each level. Collective.
fn all_levels<W: WideScalar>(context: &Context, hierarchy: &Hierarchy<W>) -> Result<Vec<[u64; 5]>> {
    let mut count = [hierarchy.sizes.len()];
    context.comm().all_reduce_in_place(&mut count, ReduceOp::Max)?;
    let mut levels = vec![[0; 5]; count[0]];
    for (level, size) in
        levels.iter_mut().zip(&hierarchy.sizes).filter(|(_, size)| size.is_first_rank)
    {
        let precision = Precision::ALL.iter().take_while(|&&other| other != size.precision).count();
        *level = [size.rows, size.entries, size.values, precision as u64, 0];
    }
    levels.iter_mut().zip(&hierarchy.bytes).for_each(|(level, &bytes)| level[4] = bytes);
    context.comm().all_reduce_in_place(levels.as_flattened_mut(), ReduceOp::Sum).map(|()| levels)
}

/// Collective.
pub(super) fn view<W: WideScalar>(
    context: &Context,
    choices: &[String],
    settings: Settings,
    hierarchy: &Hierarchy<W>,
) -> Result<View> {
    let Settings { smoother, sweeps, .. } = settings;
    let mut view =
        View::new(Kind::Amg, 0).note(format!("smoother {smoother}, {sweeps} before and after"));
    let on_host = host_note(context).filter(|_| smoother == Smoother::GaussSeidel);
    view.notes.extend(on_host.map(|note| format!("the smoother {note}")));
    view.notes.extend_from_slice(choices);
    let levels = all_levels(context, hierarchy)?;
    for (level, &[rows, entries, values, precision, bytes]) in levels.iter().enumerate() {
        let precision = Precision::ALL[precision as usize];
        view = view.note(format!(
            "level {level}: {rows} rows, {entries} entries, {precision}, {bytes} bytes"
        ));
        view.entries += values;
    }
    let entries: u64 = levels.iter().map(|level| level[1]).sum();
    Ok(view.note(format!("operator complexity {:.2}", entries as f64 / levels[0][1].max(1) as f64)))
}
