//! What a hierarchy says of itself.

use biloba_core::Precision;

use super::relaxation::Smoother;
use super::strategy::Settings;
use crate::precond::{Kind, host_note};
use crate::{Context, View};

/// Of one level, over all ranks.
pub(super) struct Size {
    pub rows: u64,
    pub entries: u64,
    /// These and the bytes count the transfer that leads to the level too.
    pub values: u64,
    pub bytes: u64,
    pub precision: Precision,
}

pub(super) fn view(
    context: &Context,
    choices: &[String],
    settings: Settings,
    sizes: &[Size],
) -> View {
    let Settings { smoother, sweeps, .. } = settings;
    let mut view =
        View::new(Kind::Amg, 0).note(format!("smoother {smoother}, {sweeps} before and after"));
    let on_host = host_note(context).filter(|_| smoother == Smoother::GaussSeidel);
    view.notes.extend(on_host.map(|note| format!("the smoother {note}")));
    view.notes.extend_from_slice(choices);
    for (level, Size { rows, entries, bytes, precision, .. }) in sizes.iter().enumerate() {
        let size = format!("{rows} rows, {entries} entries, {precision}, {bytes} bytes");
        view = view.note(format!("level {level}: {size}"));
    }
    view.entries = sizes.iter().map(|size| size.values).sum();
    let entries: u64 = sizes.iter().map(|size| size.entries).sum();
    view.note(format!("operator complexity {:.2}", entries as f64 / sizes[0].entries.max(1) as f64))
}
