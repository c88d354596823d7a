//! What `auto` chose for a part. It chooses again if new values rule that out.
//!
//! A part's matrix, such as a Schur complement or a subdomain's, exists only while the whole is being
//! built. So the choice cannot be made beforehand, and the caller supplies a [`Chooser`].

use std::fmt::Debug;

use biloba_core::{Block, C64, Deadline, LinOp, Result, Sense, WideScalar};

use super::{Built, Kind, Precond, Preconditioner, Properties, Purpose, is_recoverable};
use crate::{Matrix, Method, View, wide};

/// Settles what a nested configuration leaves open.
pub(crate) trait Chooser<W: WideScalar>: Debug + Sync {
    /// `method` with nothing left to `auto`, and its preconditioner for `a`. A choice stands only
    /// if it can be built, so this builds it. Collective.
    fn settle(
        &self,
        method: &Method,
        a: &Matrix<W>,
        purpose: Purpose,
    ) -> Result<(Method, Option<Built<W>>)>;
}

/// For real and for complex matrices.
pub(crate) type Choosers = (&'static dyn Chooser<f64>, &'static dyn Chooser<C64>);

fn chooser<W: WideScalar>(purpose: Purpose) -> &'static dyn Chooser<W> {
    *wide::select::<&dyn Chooser<W>>(purpose.choosers)
}

pub(super) fn declare(_: &Precond) -> Properties {
    Properties { leaves_a_choice: true, ..Properties::LOCAL }
}

pub(super) struct Chosen<W: WideScalar> {
    asked: Method,
    purpose: Purpose,
    /// `asked`, with nothing left to `auto`.
    pub method: Method,
    /// `None` is the identity.
    pub built: Option<Built<W>>,
}

impl<W: WideScalar> Chosen<W> {
    /// Collective.
    pub fn of_auto(config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let method = if purpose.symmetric { Method::cg() } else { Method::auto() };
        Self::new(method.precond(config.clone()), a, purpose)
    }

    /// Collective.
    pub fn new(asked: Method, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let (method, built) = chooser(purpose).settle(&asked, a, purpose)?;
        // The deadline belongs to the current solve, and must not limit later refreshes.
        let purpose = Purpose { deadline: Deadline::default(), ..purpose };
        Ok(Self { asked, purpose, method, built })
    }
}

impl<W: WideScalar> LinOp for Chosen<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        match &self.built {
            Some(built) => built.apply_as(sense, x, y),
            None => y.assign(x),
        }
    }

    fn as_diagonal(&self) -> Option<&Block> {
        self.built.as_ref()?.as_diagonal()
    }

    fn is_asynchronous(&self) -> bool {
        self.built.as_ref().is_none_or(|built| built.is_asynchronous())
    }
}

impl<W: WideScalar> Preconditioner<W> for Chosen<W> {
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        match self.built.iter_mut().try_for_each(|built| built.refresh(a)) {
            Err(error) if self.asked.precond.is_auto() && is_recoverable(error.kind()) => {
                let settled = chooser(self.purpose).settle(&self.asked, a, self.purpose);
                settled.map(|new| (self.method, self.built) = new)
            }
            refreshed => refreshed,
        }
    }

    fn view(&self) -> View {
        self.built.as_ref().map_or(View::new(Kind::None, 0), |built| built.view())
    }
}
