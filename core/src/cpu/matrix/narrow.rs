//! The values of a matrix in the precision that they are stored in.

use std::ops::Range;

use rayon::prelude::*;

use crate::cpu::Simd;
use crate::cpu::convert::convert_bytes;
use crate::memory::{Buffer, cast_mut};
use crate::{CsrView, Precision, Result, ScalarKind};

/// `precision`, or a narrower one that holds every value exactly.
pub fn narrowest(simd: Simd, matrix: CsrView<'_>, precision: Precision) -> Precision {
    const CHUNK: usize = 4096;
    let own = matrix.kind();
    let is_exact = |narrow: ScalarKind| {
        matrix.bytes().par_chunks(CHUNK).all(|values| {
            let (mut narrowed, mut restored) = ([0u64; CHUNK / 8], [0u64; CHUNK / 8]);
            let narrowed =
                &mut cast_mut(&mut narrowed)[..values.len() / own.bytes() * narrow.bytes()];
            let restored = &mut cast_mut(&mut restored)[..values.len()];
            convert_bytes(simd, own, values, narrow, narrowed);
            convert_bytes(simd, narrow, narrowed, own, restored);
            restored == values
        })
    };
    if own.precision.bytes() < precision.bytes() {
        return own.precision;
    }
    [Precision::F16, Precision::F32]
        .into_iter()
        .find(|&narrow| narrow.bytes() < precision.bytes() && is_exact(own.with(narrow)))
        .unwrap_or(precision)
}

/// Some of a matrix's values, copied only if their type changes.
pub enum Narrowed<'a> {
    /// The matrix's own.
    Same(&'a [u8]),
    /// A rounded copy.
    Converted(Buffer),
}

impl<'a> Narrowed<'a> {
    /// The values at `entries`, as `stored`.
    pub fn new(
        simd: Simd,
        matrix: CsrView<'a>,
        entries: Range<usize>,
        stored: ScalarKind,
    ) -> Result<Self> {
        let own = matrix.kind();
        let values = &matrix.bytes()[entries.start * own.bytes()..entries.end * own.bytes()];
        Self::of(simd, own, values, stored)
    }

    pub(super) fn of(
        simd: Simd,
        own: ScalarKind,
        values: &'a [u8],
        stored: ScalarKind,
    ) -> Result<Self> {
        if own == stored {
            return Ok(Self::Same(values));
        }
        let mut converted = Buffer::zeros(values.len() / own.bytes(), stored.bytes())?;
        convert_bytes(simd, own, values, stored, converted.view_mut());
        Ok(Self::Converted(converted))
    }

    /// The values.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Same(values) => values,
            Self::Converted(values) => values.view(),
        }
    }
}
