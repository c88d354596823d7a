//! A preconditioner on its own, as an [`Operator`].

use std::sync::Arc;

use biloba_core::{Deadline, Result, Scalar, ensure, error};

use crate::comm::ReduceOp;
use crate::config::Kind;
use crate::precond::{Purpose, Rescaled, Standalone, build};
use crate::{Matrix, Method, Operator, Precond, View};

impl Precond {
    /// The preconditioner of `a` on its own, for a solver of some other operator. Collective.
    ///
    /// It may compute in f32, and is linear over the whole range of `T` all the same.
    pub fn build<T: Scalar>(&self, a: &Matrix<T>) -> Result<Operator<T>> {
        let _guard = a.context().comm().guard();
        Method::auto().precond(self.clone()).check_on(a.context().comm())?;
        a.expect_square("a preconditioner")?;
        a.expect_same_hints()?;
        // The method is unknown, and additive Schwarz suits any.
        let mut config = self.clone();
        config.make_schwarz_additive();
        let purpose = Purpose {
            vectors: T::KIND.precision,
            symmetric: false,
            refined: false,
            is_in_split: false,
            deadline: Deadline::default(),
            resolve_auto: super::stage::resolve_auto,
        };
        let bare = build(&config, &a.convert::<T::Wide>()?, purpose)?.map(Arc::from);
        Ok(Operator::standalone(
            a,
            Standalone {
                config: Arc::new(config),
                pattern: a.structure().clone(),
                hints: Arc::new(a.hints.clone()),
                bare,
            },
        ))
    }
}

impl<T: Scalar> Operator<T> {
    fn standalone(a: &Matrix<T>, built: Standalone<T::Wide>) -> Self {
        let rows = a.row_partition();
        let operator = match built.bare.clone() {
            Some(bare) => Self::of(rows, Arc::new(Rescaled::new(rows, bare))),
            None => Self::from_fn(rows, |x, y| y.copy_from(x)),
        };
        Self { built: Some(built), ..operator }
    }

    /// Refreshes a preconditioner made by [`Precond::build`] from `a`, as
    /// [`Solver::refresh`](crate::Solver::refresh) does. If clones or solvers share it, they keep
    /// the old one and this one is rebuilt. Collective.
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
        if !is_alone[0] {
            return built.config.build(a).map(|new| *self = Self { null_space, ..new });
        }
        let wide = a.convert()?;
        *self = a.into();
        let outcome =
            built.bare.as_mut().and_then(Arc::get_mut).expect("it is alone").refresh(&wide);
        *self = Self { null_space, ..Self::standalone(a, built) };
        outcome
    }

    /// What it is made of, if it is from [`Precond::build`]. Not collective.
    pub fn view(&self) -> Option<View> {
        let bare = self.built.as_ref()?.bare.as_ref();
        Some(bare.map_or(View::new(Kind::None, 0), |bare| bare.view()))
    }
}
