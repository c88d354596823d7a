//! Chooses what a configuration leaves to `auto`, and chooses again when that does badly.
//!
//! `facts`, `survey` and `piece` look at the matrix, `plan` lists the candidates, and `forecast` prices them. `choice`
//! decides from those alone, and `planner` carries its decisions out. The `ledger` sets forecasts
//! beside outcomes, and `tuning` has all the constants.

mod choice;
mod facts;
mod forecast;
mod ledger;
mod piece;
mod plan;
mod planner;
mod survey;
mod trial;
mod tuning;

pub(crate) use self::forecast::prices;
pub(crate) use self::planner::{CHOOSERS, Planner};
pub(crate) use self::trial::{choose_by_trial, favourite, proves_indefinite};
