//! How a solve ended.

use std::ffi::c_int;

use biloba::{Reason, Report};

/// The residual, recomputed in double precision, meets the tolerance. Later releases may add reasons.
pub const BILOBA_REASON_CONVERGED: c_int = 0;
/// The limit on iterations or on time was reached.
pub const BILOBA_REASON_LIMIT: c_int = 1;
/// The monitor asked to stop.
pub const BILOBA_REASON_STOPPED: c_int = 2;
/// The residual stopped falling.
pub const BILOBA_REASON_STAGNATED: c_int = 3;
/// The method broke down.
pub const BILOBA_REASON_BREAKDOWN: c_int = 4;
/// The method needs a definite matrix and preconditioner.
pub const BILOBA_REASON_INDEFINITE: c_int = 5;
/// A value overflowed or became NaN.
pub const BILOBA_REASON_NOT_FINITE: c_int = 6;
/// A success: x is as accurate as rounding allows, and no tolerance was given or accept_floor is set.
pub const BILOBA_REASON_ROUNDING_FLOOR: c_int = 7;

/// How a solve ended.
#[repr(C)]
pub struct biloba_report {
    /// Such as BILOBA_REASON_CONVERGED.
    pub reason: c_int,
    /// Over all restarts.
    pub iterations: i64,
    /// |b - A x| / |b|, recomputed in double precision.
    pub residual: f64,
    /// The largest residual of a row, relative to the size of its terms.
    pub backward_error: f64,
    /// The relative error of x in its worst field, or NaN if the preconditioner gives no estimate.
    pub error_estimate: f64,
}

impl From<&Report> for biloba_report {
    fn from(report: &Report) -> Self {
        Self {
            reason: match report.reason {
                Reason::Converged => BILOBA_REASON_CONVERGED,
                Reason::MaxIterations | Reason::TimeLimit => BILOBA_REASON_LIMIT,
                Reason::RoundingFloor => BILOBA_REASON_ROUNDING_FLOOR,
                Reason::Stopped => BILOBA_REASON_STOPPED,
                Reason::Stagnated => BILOBA_REASON_STAGNATED,
                Reason::Indefinite => BILOBA_REASON_INDEFINITE,
                Reason::NotFinite => BILOBA_REASON_NOT_FINITE,
                _ => BILOBA_REASON_BREAKDOWN,
            },
            iterations: report.iterations as i64,
            residual: report.true_residual,
            backward_error: report.backward_error,
            error_estimate: report.error_estimate.unwrap_or(f64::NAN),
        }
    }
}
