//! A preconditioner on its own, as an [`Operator`].

use std::sync::Arc;

use biloba_core::{Deadline, Precision, Result, Scalar, WideScalar, ensure, error};

use super::compiled::compiled;
use crate::auto::{CHOOSERS, choose_by_trial, favourite, proves_indefinite};
use crate::comm::ReduceOp;
use crate::matrix::{Hints, Structure};
use crate::precond::{Preconditioner, Purpose, Rescaled, build, is_recoverable};
use crate::{Matrix, Method, Operator, Precond, View};

/// What an [`Operator`] keeps of a preconditioner, so that it can be refreshed.
#[derive(Clone)]
pub(crate) struct Standalone<W: WideScalar> {
    config: Arc<Precond>,
    pattern: Arc<Structure>,
    hints: Arc<Hints>,
    /// The preconditioner without `Rescaled`, for solvers, which scale its input. `None` is the
    /// identity.
    pub bare: Option<Arc<dyn Preconditioner<W>>>,
    /// What `auto` would have tried first. New values that change it are of another kind.
    favourite: Option<Arc<Method>>,
    /// Whether `auto` chose it for a matrix that only looks definite.
    presumes_definite: bool,
}

impl<W: WideScalar> Standalone<W> {
    /// Collective.
    pub(super) fn new(config: Precond, a: &Matrix<W>, vectors: Precision) -> Result<Self> {
        let purpose = purpose(vectors);
        let favourite = favourite(&config, a, purpose)?.map(Arc::new);
        let (bare, presumes_definite) = match config.is_auto() {
            true => choose_by_trial(&config, a, purpose)?,
            false => (build(&config, a, purpose)?, false),
        };
        Ok(Self {
            config: Arc::new(config),
            pattern: a.structure().clone(),
            hints: Arc::new(a.hints.clone()),
            bare: bare.map(Arc::from),
            favourite,
            presumes_definite,
        })
    }

    /// Whether `auto` would start as it did, for the values of `a`. Collective.
    pub(super) fn is_still_favoured(&self, a: &Matrix<W>, vectors: Precision) -> Result<bool> {
        Ok(favourite(&self.config, a, purpose(vectors))?.as_ref() == self.favourite.as_deref())
    }

    /// Returns whether it suits the new values. Nothing may share it. Collective.
    pub(super) fn refresh(&mut self, a: &Matrix<W>) -> Result<bool> {
        let bare = self.bare.as_mut().and_then(Arc::get_mut).expect("it is alone");
        bare.refresh(a)?;
        Ok(!(self.presumes_definite && proves_indefinite(a, bare)?))
    }
}

impl Precond {
    /// The preconditioner of `a` on its own, for a solver of some other operator. Collective.
    ///
    /// It is linear to the accuracy of `T`, and over its whole range, unless you name a
    /// [precision](Self::precision) or an inner solver.
    pub fn build<T: Scalar>(&self, a: &Matrix<T>) -> Result<Operator<T>> {
        let _guard = a.context().comm().guard();
        Method::auto().precond(self.clone()).check_on(a.context().comm())?;
        a.expect_square("a preconditioner")?;
        a.expect_same_hints()?;
        // The method is unknown, and additive Schwarz suits any.
        let mut config = self.clone();
        config.make_schwarz_additive();
        let built = (compiled().standalone)(config, &a.convert::<T::Wide>()?, T::KIND.precision)?;
        Ok(Operator::standalone(a, built))
    }
}

impl<T: Scalar> Operator<T> {
    fn standalone(a: &Matrix<T>, built: Standalone<T::Wide>) -> Self {
        let rows = a.row_partition();
        let operator = match built.bare.clone() {
            Some(bare) => Self::of(rows, Arc::new(Rescaled::new(rows, bare))),
            None => Self::from_fn(rows, |x, y| y.copy_from(x)).with_adjoint(|x, y| y.copy_from(x)),
        };
        Self { built: Some(built), ..operator }
    }

    /// Refreshes a preconditioner made by [`Precond::build`] from `a`, as
    /// [`Solver::refresh`](crate::Solver::refresh) does. If clones or solvers share it, they keep
    /// the old one and this one is rebuilt. So it is if what `auto` chose does not suit the new
    /// values. Collective.
    pub fn refresh(&mut self, a: &Matrix<T>) -> Result<()> {
        let built = self
            .built
            .as_ref()
            .ok_or_else(|| error!(InvalidInput, "only a built preconditioner can be refreshed"))?;
        ensure!(
            built.pattern.is_like(a.structure())?,
            InvalidInput,
            "the new matrix lacks the pattern that the preconditioner was built for"
        );
        a.expect_same_hints()?;
        let mut hinted = a.clone();
        hinted.hints.inherit(&built.hints);
        let a = &hinted;
        // Unshared, `bare` has two references: one in `built`, and one in the `Rescaled` wrapper.
        let is_alone = |bare| Arc::strong_count(bare) == 2 && Arc::strong_count(&self.op) == 1;
        let mut is_alone = [built.bare.as_ref().is_some_and(is_alone)];
        a.context().comm().all_reduce_in_place(&mut is_alone, ReduceOp::Min)?;
        let (mut built, null_space) = (built.clone(), self.null_space.clone());
        let (config, wide) = (built.config.clone(), a.convert()?);
        if is_alone[0] && (compiled().is_still_favoured)(&built, &wide, T::KIND.precision)? {
            *self = a.into();
            let suits = (compiled().refresh_standalone)(&mut built, &wide);
            *self = Self { null_space: null_space.clone(), ..Self::standalone(a, built) };
            match suits {
                Ok(false) => {}
                Err(error) if config.is_auto() && is_recoverable(error.kind()) => {}
                outcome => return outcome.map(drop),
            }
        }
        config.build(a).map(|new| *self = Self { null_space, ..new })
    }

    /// What it is made of, if it is from [`Precond::build`]. Not collective.
    pub fn view(&self) -> Option<View> {
        let Standalone { bare, .. } = self.built.as_ref()?;
        let identity = || View::new(Precond::none().kind, 0);
        Some(bare.as_ref().map_or_else(identity, |bare| bare.view()))
    }
}

fn purpose(vectors: Precision) -> Purpose {
    Purpose {
        vectors,
        symmetric: false,
        refined: false,
        linear: true,
        is_applied_often: false,
        is_coarse: false,
        serves_many_solves: false,
        deadline: Deadline::default(),
        choosers: &CHOOSERS,
    }
}
