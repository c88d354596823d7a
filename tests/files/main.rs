//! Files, read and written on 1 to 4 ranks.

mod archives;
#[cfg(feature = "cli")]
mod convert;
mod dialects;
mod market;
mod market_faults;
mod others;
mod petsc;
mod support;
mod writing;
