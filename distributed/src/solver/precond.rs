//! Which preconditioner to use, as a plain value.

use std::str::FromStr;

use biloba_core::{Error, ErrorKind, LinOp, Precision, Result, Scalar, parse_name};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::jacobi;
use crate::Matrix;

/// A preconditioner's configuration. It parses from a name such as `"jacobi"`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Precond {
    #[serde(rename = "type")]
    kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    precision: Option<Precision>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Kind {
    #[default]
    Auto,
    None,
    Jacobi,
}

/// A preconditioner bound to a matrix.
pub(super) struct Built {
    pub(super) kind: Kind,
    pub(super) op: Option<Box<dyn LinOp>>,
    /// The values stored, over all ranks.
    pub(super) entries: u64,
}

impl Precond {
    /// Lets biloba choose: Jacobi, unless the diagonal has a zero.
    pub fn auto() -> Self {
        Self::default()
    }

    /// No preconditioner.
    pub fn none() -> Self {
        Self::of(Kind::None)
    }

    /// The inverse of the diagonal.
    pub fn jacobi() -> Self {
        Self::of(Kind::Jacobi)
    }

    fn of(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// The precision that it is stored in. Jacobi's default is the solve's, and at least f32.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Collective.
    pub(super) fn build<T: Scalar>(&self, a: &Matrix<T>) -> Result<Built> {
        let none = Built { kind: Kind::None, op: None, entries: 0 };
        if self.kind == Kind::None {
            return Ok(none);
        }
        match jacobi::build(a, self.precision) {
            Ok(op) => {
                Ok(Built { kind: Kind::Jacobi, op: Some(Box::new(op)), entries: a.shape().0 })
            }
            Err(error) if self.kind == Kind::Auto && error.kind() == ErrorKind::Numerical => {
                Ok(none)
            }
            Err(error) => Err(error),
        }
    }
}

impl FromStr for Precond {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name("preconditioner", name, Kind::VARIANTS).map(Self::of)
    }
}
