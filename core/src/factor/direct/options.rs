//! What is asked of a complete factorisation, and what it would cost.

use super::super::Square;
use super::tree::Counts;
use crate::{Deadline, Precision, Result, ScalarKind, WideScalar, ensure};

/// f32 factors need extra refinement solves, which pay off above these flops: in all, and per
/// value. With fewer for each, as on a surface, f32 saves little and often fails.
const NARROW_FLOPS: [f64; 2] = [1e9, 800.0];

/// Which complete factorisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum DirectKind {
    /// For any matrix.
    #[strum(to_string = "LU")]
    Lu,
    /// For a Hermitian matrix that is positive or negative definite.
    Cholesky,
    /// For any Hermitian or complex symmetric matrix.
    #[strum(to_string = "LDLT")]
    Ldlt,
}

/// How to make a [`Direct`](super::Direct).
#[derive(Clone, Copy, Debug)]
pub struct DirectOptions {
    /// Which factorisation.
    pub kind: DirectKind,
    /// f32 or f64. Without one it is f32 where that pays and is accurate enough to be refined.
    pub precision: Option<Precision>,
    /// Whether f32 pays however small the matrix is, since memory counts or solves are many.
    pub prefers_narrow: bool,
    /// The megabytes that it may take.
    pub limit_mb: usize,
    /// Whether the matrix is known to be singular.
    pub singular: bool,
    /// Whether LU accepts a structurally singular matrix, as LDLT does.
    pub tolerant: bool,
    /// Whether to find the inertia. That takes a few solves, and for LDLT of a nearly singular matrix
    /// some more factorisations.
    pub inertia: bool,
    /// When to give up.
    pub deadline: Deadline,
}

/// What a factorisation is expected to take.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// The number of real floating-point operations.
    pub flops: f64,
    /// The size of the factors.
    pub bytes: f64,
    /// The peak memory, including the fronts and the copies of the matrix.
    pub peak_bytes: f64,
    /// The precision that is tried first.
    pub precision: Precision,
}

/// The size of a matrix.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub rows: f64,
    pub entries: f64,
    pub scalar: ScalarKind,
}

impl Size {
    pub fn of<W: WideScalar>(a: Square<'_, W>) -> Self {
        Self { rows: a.len() as f64, entries: a.values.len() as f64, scalar: W::KIND }
    }
}

impl DirectOptions {
    pub(super) fn triangles(&self) -> f64 {
        if self.kind == DirectKind::Lu { 2.0 } else { 1.0 }
    }

    pub(super) fn limit(&self) -> f64 {
        1e6 * self.limit_mb as f64
    }

    pub(super) fn cost_in(&self, precision: Precision, size: Size, counts: Counts) -> Cost {
        let value = self.triangles() * size.scalar.with(precision).bytes() as f64;
        let copies =
            self.triangles() * size.entries * (size.scalar.bytes() + size_of::<u32>()) as f64;
        // Orders, scales, vectors, and the lists of the fronts' rows.
        let tables = size.rows * (100.0 + 40.0 * self.triangles());
        Cost {
            flops: counts.flops * self.triangles() * if size.scalar.complex { 4.0 } else { 1.0 },
            bytes: value * counts.values,
            peak_bytes: copies + tables + value * counts.peak_values,
            precision,
        }
    }

    /// In the precision that it would choose.
    pub(super) fn cost(&self, size: Size, counts: Counts) -> Cost {
        let wide = self.cost_in(Precision::F64, size, counts);
        let pays = wide.flops > NARROW_FLOPS[0] && counts.flops > NARROW_FLOPS[1] * counts.values;
        let pays = pays || self.prefers_narrow;
        let narrow = (pays && !self.singular) || wide.peak_bytes > self.limit();
        let own = if narrow { Precision::F32 } else { Precision::F64 };
        self.cost_in(self.precision.unwrap_or(own), size, counts)
    }

    /// An error if `cost` passes the limit. `about` says how well it is known.
    pub(super) fn afford(&self, cost: Cost, about: &str) -> Result<()> {
        ensure!(
            cost.peak_bytes <= self.limit(),
            Limit,
            "{} would take {about} {} MB, but memory_limit_mb is {}",
            self.kind,
            (cost.peak_bytes / 1e6).ceil(),
            self.limit_mb
        );
        Ok(())
    }
}
