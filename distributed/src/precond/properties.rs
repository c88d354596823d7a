//! What a preconditioner declares of itself before it is built. The layers above ask this, and not
//! for its name.

use crate::Precond;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Properties {
    /// Whether it can be Hermitian definite when the matrix is, as CG needs.
    pub symmetric: bool,
    /// Whether it is definite for any Hermitian matrix, as MINRES needs.
    pub definite: bool,
    /// Whether a diagonal of one sign makes it definite, even if the matrix is not.
    pub definite_by_diagonal: bool,
    pub linearity: Linearity,
    pub errors: Errors,
    /// The iterations between restarts that it needs, if more than most.
    pub restart: Option<usize>,
    /// Whether its configuration may leave the choice of a preconditioner open.
    pub leaves_a_choice: bool,
    /// Whether it takes its blocks from the caller's numbering of the rows.
    pub follows_numbering: bool,
    /// Whether what it computes depends on how the rows are divided among ranks and threads. Each
    /// part answers for itself, when it is built.
    pub depends_on_partition: bool,
    /// Whether rows of another sign mislead it, even if they couple to nothing.
    pub needs_one_sign: bool,
    /// Where its factors are, if it is a complete factorisation. That chooses its own order.
    pub factors: Option<Factors>,
    pub work: Work,
    /// Whether it has a hierarchy of levels. A refresh keeps their structure, so a rebuild can do
    /// better. Any other preconditioner is as good as new after a refresh.
    pub has_levels: bool,
}

/// A whole is as far from linear as its worst part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Linearity {
    Linear,
    /// Linear but for the rounding of its vectors to a lower precision.
    Rounded,
    /// Another operator at each application.
    Varying,
}

/// What it makes of a residual. A later variant in one part overrides an earlier one in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Errors {
    /// It is local, and so misses smooth errors.
    Missed,
    /// The error, roughly.
    Estimated,
    /// Nothing that can be trusted, whatever its parts make of it.
    Distorted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Factors {
    /// On one rank.
    Gathered,
    Distributed,
}

/// The work of computing it from a matrix, from the cheapest. A whole is priced as its dearest part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Work {
    /// A pass over the rows.
    Diagonal,
    /// A few passes over the entries, as for ILU(0).
    NoFill,
    /// Galerkin products.
    Coarsening,
    /// Factors that fill in up to a threshold.
    ThresholdFill,
    CompleteFill,
}

impl Properties {
    /// A linear, symmetric and local preconditioner that costs about as much as ILU(0).
    pub const LOCAL: Self = Self {
        symmetric: true,
        definite: false,
        definite_by_diagonal: false,
        linearity: Linearity::Linear,
        errors: Errors::Missed,
        restart: None,
        leaves_a_choice: false,
        follows_numbering: false,
        depends_on_partition: false,
        needs_one_sign: false,
        factors: None,
        work: Work::NoFill,
        has_levels: false,
    };

    /// A cycle over coarse levels, in a precision of its own.
    pub const MULTILEVEL: Self = Self {
        linearity: Linearity::Rounded,
        errors: Errors::Estimated,
        work: Work::Coarsening,
        has_levels: true,
        ..Self::LOCAL
    };

    /// Whether vectors must leave a GPU for it, as they do for all factors. Of a whole with levels, that is not known.
    pub fn runs_on_host(self) -> bool {
        !matches!(self.work, Work::Diagonal | Work::Coarsening)
    }

    /// These properties, for a preconditioner that applies `parts`.
    pub fn with_parts<'a>(self, parts: impl IntoIterator<Item = &'a Precond>) -> Self {
        parts.into_iter().map(Precond::properties).fold(self, |whole, part| Self {
            symmetric: whole.symmetric && part.symmetric,
            definite: whole.definite && part.linearity != Linearity::Varying,
            definite_by_diagonal: whole.definite_by_diagonal || part.definite_by_diagonal,
            linearity: whole.linearity.max(part.linearity),
            errors: whole.errors.max(part.errors),
            restart: whole.restart.max(part.restart),
            leaves_a_choice: whole.leaves_a_choice || part.leaves_a_choice,
            ..whole.with_set_up_of(part)
        })
    }

    /// These properties, for a preconditioner that builds `part` but does not act like it.
    pub fn with_set_up_of(self, part: Self) -> Self {
        Self {
            follows_numbering: self.follows_numbering || part.follows_numbering,
            work: self.work.max(part.work),
            has_levels: self.has_levels || part.has_levels,
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Method, Split};

    #[test]
    fn a_whole_is_as_weak_and_as_dear_as_its_parts() {
        let both = Precond::sum([Precond::amg(), Precond::ilut()]).properties();
        assert!(!both.symmetric && both.has_levels);
        assert_eq!((both.work, both.errors), (Work::ThresholdFill, Errors::Estimated));
        assert_eq!(Precond::schwarz(Precond::lu()).properties().errors, Errors::Distorted);

        let split = Precond::field_split().split(Split::SchurDiagonal);
        assert!(split.properties().definite);
        assert!(!split.parts([Precond::solver(Method::cg())]).properties().definite);
    }

    #[test]
    fn an_inner_solver_shows_only_the_set_up_of_its_preconditioner() {
        let around = |precond| Precond::solver(Method::gmres().precond(precond)).properties();
        assert!(around(Precond::amg()).has_levels);
        assert!(around(Precond::block_jacobi()).follows_numbering);
        assert!(around(Precond::ilut()).symmetric);
        assert!(!around(Precond::jacobi()).definite_by_diagonal);
        let split = around(Precond::field_split());
        assert_eq!((split.errors, split.restart), (Errors::Estimated, None));
    }
}
