//! Runs one named method with one preconditioner: judges its result, repairs it, and keeps it up to
//! date with new values. Which method that is, a [`Control`] decides.

mod accuracy;
mod adjoint;
mod control;
mod decoupled_rows;
mod diagnosis;
mod driver;
mod findings;
mod guess;
mod monitor;
mod policy;
mod problem;
mod stage;
mod symmetry;

pub(crate) use self::control::{Control, Named};
pub(crate) use self::decoupled_rows::DecoupledRows;
pub(crate) use self::driver::{Driver, Ending, Failure, Goal, Iteration};
pub use self::monitor::{Current, Progress};
pub(crate) use self::policy::Prices;
pub use self::policy::Update;
pub(crate) use self::problem::Problem;
pub(crate) use self::stage::Stage;
pub(crate) use self::symmetry::{symmetries, symmetries_under};
pub(crate) use monitor::Posing;
