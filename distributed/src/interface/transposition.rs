//! The choice among a matrix, its transpose and its adjoint.

use biloba_core::{Block, Result, Sense};

use crate::Context;

/// Which of them a solve or a product is with. For real scalars the last two are the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transposition {
    /// `A`.
    #[default]
    Plain,
    /// `Aᵀ`.
    Transposed,
    /// `Aᴴ`, the conjugate transpose.
    Adjoint,
}

impl Transposition {
    /// Does it by `work`, which knows only the adjoint: `Aᵀ x` is the conjugate of `Aᴴ` of the conjugate.
    /// `room` is kept for that. Collective.
    pub(super) fn by<R>(
        self,
        (context, room): (&Context, &mut Option<Block>),
        given: &Block,
        result: &mut Block,
        work: impl FnOnce(Sense, &Block, &mut Block) -> Result<R>,
    ) -> Result<R> {
        if self != Self::Transposed || !given.kind().complex {
            let sense = if self == Self::Plain { Sense::Plain } else { Sense::Adjoint };
            return work(sense, given, result);
        }
        let kept =
            room.take().filter(|it| (it.kind(), it.columns()) == (given.kind(), given.columns()));
        let copy = match kept {
            Some(mut copy) => copy.assign(given).map(|()| copy),
            None => given.converted(given.kind()),
        };
        let copy =
            copy.and_then(|mut copy| copy.conjugate().and(result.conjugate()).map(|()| copy));
        let outcome = work(Sense::Adjoint, room.insert(context.comm().agree(copy)?), result);
        context.agree_on_kernel(result.conjugate()).and(outcome)
    }
}
