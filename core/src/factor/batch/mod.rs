//! LU of many small matrices on one pattern, with one matrix in each lane of a vector register.
//!
//! All take the same pivots, those of a typical matrix. So a result counts only if refinement brings its
//! backward error to the rounding floor (Li and Demmel, ACM Trans. Math. Softw. 29(2), 2003).

mod lanes;
mod symbolic;

use std::sync::Mutex;

use arrayvec::ArrayVec;

use self::lanes::Workspace;
use self::symbolic::Symbolic;
use super::Square;
use crate::cpu::Cpu;
use crate::cpu::simd::LANES;
use crate::krylov::{Report, Stop};
use crate::memory::{cast, cast_mut};
use crate::parallel::lock;
use crate::{Result, ScalarKind, WideScalar};

/// A thread takes so many systems at a time, or fewer if they have this many values in their factors.
const MOST_TAKEN: usize = 8 * LANES;
const TAKEN_VALUES: usize = 1 << 16;

/// One system of a batch, as bytes.
pub struct Member<'a> {
    values: &'a [u8],
    b: &'a [u8],
    x: &'a mut [u8],
    report: &'a mut Report,
}

impl<'a> Member<'a> {
    /// Only if it is solved are `x` and the `report` set.
    pub fn new<W: WideScalar>(
        values: &'a [W],
        b: &'a [W],
        x: &'a mut [W],
        report: &'a mut Report,
    ) -> Self {
        Self { values: cast(values), b: cast(b), x: cast_mut(x), report }
    }
}

/// The pivots and the fill for all systems on a pattern.
pub struct BatchLu {
    kind: ScalarKind,
    symbolic: Symbolic,
    /// One for each thread that has worked.
    spare: Mutex<Vec<Workspace>>,
}

impl BatchLu {
    /// The systems' values will come in the order of `offsets` and `columns`. Those have the entries of the
    /// `typical` matrix, in any order and perhaps repeated.
    pub fn new<W: WideScalar>(
        typical: Square<'_, W>,
        offsets: &[usize],
        columns: &[u32],
    ) -> Result<Self> {
        let symbolic = Symbolic::new(typical, offsets, columns)?;
        Ok(Self { kind: W::KIND, symbolic, spare: Mutex::default() })
    }

    /// Solves those of the `members` that its pivots suit, on the threads of `cpu`.
    pub fn solve<'a>(
        &self,
        cpu: &Cpu,
        stop: Stop,
        members: &mut (dyn Iterator<Item = Member<'a>> + Send),
    ) -> Result<()> {
        while lock(&self.spare).len() < cpu.threads() {
            lock(&self.spare).push(Workspace::new(&self.symbolic, self.kind)?);
        }
        let count = (TAKEN_VALUES / self.symbolic.values().max(1))
            .clamp(1, MOST_TAKEN)
            .next_multiple_of(LANES);
        let take = || {
            Some(ArrayVec::<_, MOST_TAKEN>::from_iter(members.take(count)))
                .filter(|it| !it.is_empty())
        };
        cpu.share(cpu.threads(), std::iter::from_fn(take), |mut taken| {
            let mut work = lock(&self.spare).pop().expect("each thread has one");
            for group in taken.chunks_mut(LANES) {
                match self.kind.complex {
                    false => work.solve::<f64>(cpu.simd(), &self.symbolic, stop, group),
                    true => work.solve::<crate::C64>(cpu.simd(), &self.symbolic, stop, group),
                }
            }
            lock(&self.spare).push(work);
        });
        Ok(())
    }
}
