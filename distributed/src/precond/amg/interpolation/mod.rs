//! Interpolation: from the values of the aggregates to those of their nodes.

mod modes;
mod smoothed;
mod tentative;
mod with_modes;

pub(super) use self::modes::Modes;
pub(super) use self::smoothed::smoothed;
pub(super) use self::tentative::tentative;
pub(super) use self::with_modes::with_modes;
