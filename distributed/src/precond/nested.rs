//! Common code of preconditioners made of others, which refresh and widen by rerunning their
//! set-up.

use biloba_core::{Block, LinOp, Precision, Result, Sense, WideScalar, error};

use super::{Precond, Preconditioner, Purpose};
use crate::{Matrix, View};

pub(super) trait Nested<W: WideScalar>: LinOp + Sized {
    /// Builds it, refreshing the parts of `old` where possible instead of rebuilding them.
    /// Collective.
    fn new(old: Option<Self>, config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self>;

    fn view(&self) -> View;
}

pub(super) struct Rebuilt<N> {
    config: Precond,
    purpose: Purpose,
    /// `None` after a refresh that failed.
    nested: Option<N>,
}

impl<N> Rebuilt<N> {
    /// Collective.
    pub fn new<W: WideScalar>(config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self>
    where
        N: Nested<W>,
    {
        let nested = Some(N::new(None, config, a, purpose)?);
        // The deadline belongs to the current solve, and must not limit later refreshes.
        let purpose = Purpose { deadline: Default::default(), ..purpose };
        Ok(Self { config: config.clone(), purpose, nested })
    }
}

impl<N: LinOp> LinOp for Rebuilt<N> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        match &self.nested {
            Some(nested) => nested.apply_as(sense, x, y),
            None => Err(error!(
                Numerical,
                "{} is empty, since its last refresh failed", self.config.kind
            )),
        }
    }
}

impl<W: WideScalar, N: Nested<W>> Preconditioner<W> for Rebuilt<N> {
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        self.nested = Some(N::new(self.nested.take(), &self.config, a, self.purpose)?);
        Ok(())
    }

    fn can_widen(&self) -> bool {
        self.config.precision.is_none() && self.purpose.vectors == Precision::F64
    }

    fn widen(&mut self, a: &Matrix<W>) -> Result<()> {
        self.config.precision = Some(Precision::F64);
        self.refresh(a)
    }

    fn view(&self) -> View {
        self.nested.as_ref().map_or(View::new(self.config.kind, 0), N::view)
    }
}
