//! A preconditioner inside another, for a matrix that the outer one derives from its own.

use biloba_core::{Block, LinOp, Result, Sense, WideScalar};

use super::{Built, Kind, Precond, Purpose};
use crate::comm::ReduceOp;
use crate::{Matrix, View};

pub(super) struct Part<W: WideScalar> {
    config: Precond,
    /// `None` is the identity.
    built: Option<Built<W>>,
    /// A hash of this rank's pattern, which may change when the outer matrix's values do.
    pattern: u64,
}

impl<W: WideScalar> Part<W> {
    /// Refreshes `old` if that was built alike and on the same pattern. Collective.
    pub fn new(
        old: Option<Self>,
        config: &Precond,
        a: &Matrix<W>,
        purpose: Purpose,
    ) -> Result<Self> {
        // The outer method cannot refine away the rounding of nested factors, so they default to
        // f64.
        let purpose = Purpose { refined: false, ..purpose };
        Self::made_by(old, config, a, &|| super::build(config, a, purpose))
    }

    /// The same, where `build` knows more than `config` says. Collective.
    pub fn made_by(
        old: Option<Self>,
        config: &Precond,
        a: &Matrix<W>,
        build: &dyn Fn() -> Result<Option<Built<W>>>,
    ) -> Result<Self> {
        let pattern = a.structure().fingerprint();
        if let Some(mut old) = old {
            let mut same = [old.pattern == pattern && old.config == *config];
            a.context().comm().all_reduce_in_place(&mut same, ReduceOp::Min)?;
            if same[0] {
                return old.built.iter_mut().try_for_each(|built| built.refresh(a)).map(|()| old);
            }
        }
        Ok(Self { config: config.clone(), built: build()?, pattern })
    }

    pub fn view(&self) -> View {
        self.built.as_ref().map_or(View::new(Kind::None, 0), |built| built.view())
    }
}

impl<W: WideScalar> LinOp for Part<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        match &self.built {
            Some(built) => built.apply_as(sense, x, y),
            None => y.assign(x),
        }
    }
}
