//! Several columns of `x` side by side, so that one load serves an entry's product with all of them.

use crate::cpu::Cpu;
use crate::cpu::simd::vectorize;
use crate::memory::{Buffer, cast};
use crate::{Precision, Result, Scalar, ScalarKind};

/// The columns of a bundle.
pub(super) const BUNDLE: usize = 4;

/// Threads take so many rows at a time.
const PIECE: usize = 4096;

/// Room for them, in f32 and in f64.
#[derive(Default)]
pub(super) struct Bundles([Option<Buffer>; 2]);

impl Bundles {
    /// The bundles of 2 or more real `columns`, which `x` has end to end.
    pub fn fill(
        &mut self,
        team: (&Cpu, usize),
        kind: ScalarKind,
        x: &[u8],
        columns: usize,
    ) -> Result<&[u8]> {
        let is_wide = kind.precision == Precision::F64;
        let room = match &mut self.0[usize::from(is_wide)] {
            Some(room) => room,
            empty => empty
                .insert(Buffer::zeros(x.len() / columns / kind.bytes() * BUNDLE, kind.bytes())?),
        };
        match is_wide {
            true => interleave::<f64>(team, cast(x), room.view_mut()),
            false => interleave::<f32>(team, cast(x), room.view_mut()),
        }
        Ok(room.view())
    }
}

/// The last column also stands in for those that are missing.
fn interleave<X: Scalar>((cpu, threads): (&Cpu, usize), x: &[X], bundles: &mut [[X; BUNDLE]]) {
    let rows = bundles.len();
    cpu.share(threads, bundles.chunks_mut(PIECE).enumerate(), |(piece, bundles)| {
        let start = |column: usize| (column * rows).min(x.len() - rows) + piece * PIECE;
        vectorize!(cpu.simd, |_isa| {
            let [a, b, c, d] = std::array::from_fn(|column| &x[start(column)..][..bundles.len()]);
            for row in 0..bundles.len() {
                bundles[row] = [a[row], b[row], c[row], d[row]];
            }
        });
    });
}
