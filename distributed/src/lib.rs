//! The parts of biloba that span ranks. Depend on `biloba`, which exports the stable ones.

pub mod comm;
