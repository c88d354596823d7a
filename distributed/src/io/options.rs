//! What a reader must be told, because no header says it.

use std::str::FromStr;

use biloba_core::{Error, parse_name};

/// Options for [`Reader::open_with`](super::Reader::open_with), the same on every rank.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    pub(super) petsc_scalar: Option<PetscScalar>,
    pub(super) allow_non_finite: bool,
    pub(super) symmetric: bool,
}

impl ReadOptions {
    /// The defaults: infer the PETSc scalar type, and refuse NaN and infinity.
    pub fn new() -> Self {
        Self::default()
    }

    /// The scalar type of a PETSc file, or `None` to infer it from the sizes of its objects.
    ///
    /// Complex f32 takes as many bytes as real f64, so a file of it usually needs this.
    #[must_use]
    pub fn petsc_scalar(self, scalar: impl Into<Option<PetscScalar>>) -> Self {
        Self { petsc_scalar: scalar.into(), ..self }
    }

    /// Whether NaN and infinity are read like any other value.
    #[must_use]
    pub fn allow_non_finite(self, allow_non_finite: bool) -> Self {
        Self { allow_non_finite, ..self }
    }

    /// Whether the matrix is symmetric, and the file holds one triangle without saying so, as that of
    /// a PETSc SBAIJ matrix does. Where it has both sides, they must agree.
    #[must_use]
    pub fn symmetric(self, symmetric: bool) -> Self {
        Self { symmetric, ..self }
    }
}

/// The scalar type of the PETSc build that wrote a file, which the file does not record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum PetscScalar {
    /// `f64`, PETSc's default.
    F64,
    /// `complex-f64`.
    ComplexF64,
    /// `f32`.
    F32,
    /// `complex-f32`.
    ComplexF32,
    /// `f128`, which is `__float128`. It is rounded to f64.
    F128,
    /// `complex-f128`, likewise.
    ComplexF128,
}

impl PetscScalar {
    pub(super) const ALL: [Self; 6] =
        [Self::F64, Self::ComplexF64, Self::F32, Self::ComplexF32, Self::F128, Self::ComplexF128];

    pub(super) fn bytes(self) -> u64 {
        match self {
            Self::F32 => 4,
            Self::F64 | Self::ComplexF32 => 8,
            Self::ComplexF64 | Self::F128 => 16,
            Self::ComplexF128 => 32,
        }
    }

    pub(super) fn real(self) -> Self {
        match self {
            Self::F64 | Self::ComplexF64 => Self::F64,
            Self::F32 | Self::ComplexF32 => Self::F32,
            Self::F128 | Self::ComplexF128 => Self::F128,
        }
    }

    pub(super) fn is_complex(self) -> bool {
        self != self.real()
    }
}

impl FromStr for PetscScalar {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse_name("PETSc scalar type", name, &Self::ALL)
    }
}
