//! The stages that `auto` may run, from the cheapest to the strongest.

use biloba_core::Precision;

use super::facts::{Coupling, Diagonal, Facts};
use super::survey::{Smooth, Survey};
use super::tuning::{
    COARSE_SHARE, DIFFUSION, DOMINANT_ITERATIONS, FACTOR_ITERATIONS, FEW_NEIGHBOURS, GUESSED,
    INDEFINITE, INNER_ITERATIONS, INNER_RTOL, PLAIN_SET_UP, ROUGHLY_SUITED, SUITED, UNSUITED,
};
use crate::Precond;
use crate::config::{Algorithm, Kind, Method};
use crate::context::strategy::Methods;
use crate::precond::{Factors, Linearity};

/// The stages not yet tried. Any solver or preconditioner that the user named is kept in each.
pub(super) struct Plan {
    stages: Vec<Candidate>,
    /// Whether the matrix is known not to be definite.
    indefinite: bool,
    /// Whether the user named no method, and so does not mind if factors replace one that works.
    pub is_free: bool,
    /// Whether it would split a saddle point that the user has not named.
    pub is_guess: bool,
    /// The solves that the user expects with these values.
    pub solves: usize,
    /// What comes last if the factors do not fit on one node.
    spread: Option<Candidate>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Candidate {
    suits: Suits,
    pub method: Method,
    /// Those that it is expected to take.
    pub iterations: f64,
    /// Its set-up, as a share of what is usual for its kind.
    pub set_up_share: f64,
    /// Whether it is only tried because it may be quicker than the surer ones. At most the likeliest is.
    pub is_trial: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Suits {
    Any,
    Definite,
    Indefinite,
}

impl Plan {
    pub fn only(method: Method) -> Self {
        Self {
            stages: vec![Candidate {
                suits: Suits::Any,
                method,
                iterations: UNSUITED,
                set_up_share: 1.0,
                is_trial: false,
            }],
            indefinite: false,
            is_free: false,
            is_guess: false,
            solves: 1,
            spread: None,
        }
    }

    /// Without a fallback (`can_give_way` false), the speculative Jacobi and MINRES stages are left
    /// out.
    pub fn new(method: &Method, facts: Facts, can_give_way: bool) -> Self {
        let is_named = method.solver != Algorithm::Auto;
        let stage = |(suits, solver, precond): (_, _, Precond)| {
            let solver = if is_named { method.solver } else { solver };
            let iterations = expected_iterations(solver, precond.kind, facts);
            let is_plain = precond.kind == Kind::Amg && facts.is_plain_diffusion();
            Candidate {
                suits,
                set_up_share: if is_plain { PLAIN_SET_UP } else { 1.0 },
                method: Method { solver, precond, ..method.clone() },
                iterations,
                is_trial: false,
            }
        };
        let mut stages: Vec<_> = match facts.diagonal {
            Some(diagonal) if method.precond.is_auto() => {
                let inner = (method.solver == Algorithm::Ir).then(|| {
                    let inner = Precond::solver(
                        Method::auto().rtol(INNER_RTOL).max_iters(INNER_ITERATIONS),
                    );
                    let precision = method.precond.precision.unwrap_or(Precision::F32);
                    (Suits::Any, Algorithm::Ir, inner.precision(precision))
                });
                let chosen =
                    preconditioners(method.solver, facts, diagonal, can_give_way).into_iter();
                let chosen = chosen.filter_map(|(suits, solver, kind)| {
                    Some((suits, solver, configure(&method.precond, kind, solver, facts)?))
                });
                let trials =
                    trials(method.solver, facts).filter(|_| can_give_way && inner.is_none());
                let trials: Vec<_> = trials
                    .filter_map(|(suits, solver, kind)| {
                        let candidate = stage((
                            suits,
                            solver,
                            configure(&method.precond, kind, solver, facts)?,
                        ));
                        Some(Candidate { is_trial: true, ..candidate })
                    })
                    .collect();
                trials.into_iter().chain(inner.into_iter().chain(chosen).map(stage)).collect()
            }
            _ if is_named => return Self::only(method.clone()),
            _ => {
                let solvers = solvers(&method.precond, facts).into_iter();
                solvers.map(|solver| stage((Suits::Any, solver, method.precond.clone()))).collect()
            }
        };
        stages.dedup();
        let needs_definite = method.solver.needs_definite();
        let may_spread = facts.methods == Methods::Any && !method.solver.needs_symmetry();
        let spread = facts.spread_limit_mb.filter(|_| may_spread).map(|limit| {
            let limit = method.precond.settings.direct.memory_limit_mb.unwrap_or(limit);
            stage((Suits::Any, Algorithm::Fgmres, Precond::mumps().memory_limit_mb(limit)))
        });
        Self {
            stages,
            indefinite: !facts.may_be_definite() && !needs_definite,
            is_free: !is_named,
            is_guess: facts.coupling == Some(Coupling::SaddlePoint),
            solves: method.expected_solves.unwrap_or(1),
            spread,
        }
    }

    /// Each stage that suits what is known of the matrix's definiteness, with its place.
    pub fn open(&self) -> impl Iterator<Item = (usize, &Candidate)> {
        let closed = if self.indefinite { Suits::Definite } else { Suits::Indefinite };
        self.stages.iter().enumerate().filter(move |(_, stage)| stage.suits != closed)
    }

    pub fn at(&self, place: usize) -> &Method {
        &self.stages[place].method
    }

    pub fn remove(&mut self, place: usize) -> Candidate {
        self.stages.remove(place)
    }

    /// Drops all trials but the one at this `place`.
    pub fn keep_trial(&mut self, place: Option<usize>) {
        let mut places = 0..;
        self.stages.retain(|stage| places.next() == place || !stage.is_trial);
    }

    pub fn rule_out_gathering(&mut self) {
        self.stages.extend(self.spread.take());
    }

    pub fn rule_out_definite(&mut self) {
        self.indefinite = true;
    }
}

/// The Krylov methods to try, in order, with a preconditioner that the user named.
fn solvers(precond: &Precond, facts: Facts) -> Vec<Algorithm> {
    let it = precond.properties();
    let varies = it.linearity == Linearity::Varying;
    let cg = facts.may_be_definite() && it.symmetric;
    let minres = (facts.hermitian && it.definite) || (cg && it.definite_by_diagonal);
    // GMRES would need a restart even for rounded vectors. Complete factors take so few steps that
    // its last application would be a large share.
    let flexible = it.linearity != Linearity::Linear || it.factors == Some(Factors::Gathered);
    let solvers = [
        cg.then_some(if varies { Algorithm::Fcg } else { Algorithm::Cg }),
        minres.then_some(Algorithm::Minres),
        Some(if flexible { Algorithm::Fgmres } else { Algorithm::Gmres }),
    ];
    solvers.into_iter().flatten().collect()
}

/// The local preconditioners, if a piece of the matrix has shown what to expect of them.
fn trials(solver: Algorithm, facts: Facts) -> impl Iterator<Item = (Suits, Algorithm, Kind)> {
    let hermitian =
        if solver == Algorithm::Auto { facts.hermitian } else { solver.needs_symmetry() };
    let (suits, solver, factors) = match hermitian {
        true => (Suits::Definite, Algorithm::Cg, [Kind::Ic, Kind::BlockIc]),
        false => (Suits::Any, Algorithm::Bicgstab, [Kind::Ilu, Kind::BlockIlu]),
    };
    let kinds = [Kind::Jacobi, factors[usize::from(facts.survey.node_size > 1)]];
    let is_open =
        facts.piece.jacobi.is_finite() && matches!(facts.coupling, None | Some(Coupling::Fields));
    kinds.into_iter().filter(move |_| is_open).map(move |kind| (suits, solver, kind))
}

fn preconditioners(
    solver: Algorithm,
    facts: Facts,
    diagonal: Diagonal,
    can_give_way: bool,
) -> Vec<(Suits, Algorithm, Kind)> {
    use Algorithm::{Auto, Bicgstab, Cg, Fgmres, Gmres, Minres};
    use Suits::{Any, Definite, Indefinite};
    let (large, dominant) = (!facts.is_slight, diagonal == Diagonal::Dominant);
    let hermitian = if solver == Auto { facts.hermitian } else { solver.needs_symmetry() };
    let (general, strong) = (!solver.needs_symmetry(), dominant || diagonal == Diagonal::Strong);
    let direct = if facts.hermitian || facts.symmetric { Kind::Ldlt } else { Kind::Lu };
    let minres = solver == Minres || (solver == Auto && hermitian && can_give_way);
    // If multigrid has failed the matrix is often indefinite, which Cholesky would detect only
    // late.
    let in_doubt = large && general;
    let is_coupled = large && facts.coupling.is_some();
    let coupled = match facts.coupling {
        Some(Coupling::Edges) => Kind::Ams,
        // Point smoothers suit diffusion of low order, and are several times as quick as factors.
        Some(Coupling::Spaces) if facts.survey.only_pulls && facts.survey.node_size == 1 => {
            Kind::Amg
        }
        Some(Coupling::Spaces) => Kind::Pmg,
        Some(Coupling::Constraints) if general => Kind::Elimination,
        _ => Kind::FieldSplit,
    };
    let Survey { smooth, node_size, .. } = facts.survey;
    let is_given = is_coupled && facts.coupling != Some(Coupling::SaddlePoint);
    let has_nodes = !hermitian && node_size > 1;
    let has_pressure = has_nodes && smooth == Smooth::Some;
    let has_low_order = smooth == Smooth::Vertices || (hermitian && smooth == Smooth::Some);
    let stages = [
        (hermitian && dominant, Definite, Cg, Kind::Jacobi),
        (!hermitian && dominant, Any, Bicgstab, Kind::Jacobi),
        (has_pressure && !is_given, Any, Fgmres, Kind::Cpr),
        (hermitian && is_coupled, Definite, Cg, coupled),
        (is_coupled, if hermitian { Indefinite } else { Any }, Fgmres, coupled),
        (hermitian && has_low_order, Definite, Cg, Kind::Pmg),
        (!hermitian && has_low_order && diagonal <= Diagonal::OneSign, Any, Fgmres, Kind::Pmg),
        (hermitian && large, Definite, Cg, Kind::Amg),
        (hermitian && large, Definite, Cg, Kind::Ic),
        (hermitian && !in_doubt, Definite, Cg, Kind::Cholesky),
        (hermitian && in_doubt, Definite, Fgmres, Kind::Ldlt),
        (!hermitian && large && strong, Any, Bicgstab, Kind::Amg),
        (has_nodes, Any, Bicgstab, Kind::BlockIlu),
        (!hermitian && large && strong && !has_nodes, Any, Bicgstab, Kind::Ilu),
        (general && !large, if hermitian { Indefinite } else { Any }, Fgmres, direct),
        (minres, Indefinite, Minres, Kind::Jacobi),
        (general, Any, Gmres, Kind::Ilut),
        (general && large, if hermitian { Indefinite } else { Any }, Fgmres, direct),
        (!general, Any, Cg, Kind::None),
    ];
    stages
        .into_iter()
        .filter(|stage| stage.0)
        .map(|(_, suits, solver, kind)| (suits, solver, kind))
        .collect()
}

/// A preconditioner of `kind` with the settings of `auto`. If results must not depend on the
/// partition and `kind` does, Jacobi or `None` (skip the stage) instead.
fn configure(auto: &Precond, kind: Kind, solver: Algorithm, facts: Facts) -> Option<Precond> {
    let properties = Precond::of(kind).properties();
    let kind = match facts.diagonal {
        _ if facts.methods == Methods::Any || !properties.depends_on_partition => kind,
        // AMG is planned beside these. Jacobi would be weaker, and later solves would keep it.
        _ if matches!(kind, Kind::Ic | Kind::Ilu | Kind::Pmg) => return None,
        _ => {
            return Some(Precond { precision: auto.precision, ..Precond::jacobi().absolute(true) });
        }
    };
    let mut precond = Precond { precision: auto.precision, ..Precond::of(kind) };
    precond.settings.direct.memory_limit_mb =
        auto.settings.direct.memory_limit_mb.filter(|_| properties.factors.is_some());
    precond.settings.nested.parts = match kind {
        Kind::FieldSplit => Some(vec![auto.clone(); 2]),
        // If no lower order is found after all, `auto` would come back to this.
        Kind::Pmg if facts.coupling != Some(Coupling::Spaces) => Some(vec![Precond::amg()]),
        _ => None,
    };
    let fills = kind == Kind::BlockIlu && facts.survey.neighbours <= FEW_NEIGHBOURS;
    precond.settings.fill_levels.levels = fills.then_some(1);
    precond.settings.jacobi.absolute = (solver == Algorithm::Minres).then_some(true);
    Some(precond)
}

fn expected_iterations(solver: Algorithm, kind: Kind, facts: Facts) -> f64 {
    let (Survey { smooth, only_pulls, .. }, piece) = (facts.survey, facts.piece);
    let is_dominant = facts.diagonal == Some(Diagonal::Dominant);
    let jacobi = if is_dominant { DOMINANT_ITERATIONS } else { piece.jacobi };
    // Nothing but diffusion tells a coarse space where so many small eigenvalues lie.
    let excess = if only_pulls { 1.0 } else { (piece.low_share / COARSE_SHARE).max(1.0).powi(2) };
    let is_oscillating = piece.is_indefinite && !only_pulls;
    let is_flow = !facts.hermitian && facts.diagonal >= Some(Diagonal::Mixed) && !facts.has_schur;
    let count = match (kind, smooth) {
        (Kind::Jacobi, _) if solver == Algorithm::Minres => INDEFINITE,
        (Kind::Jacobi, _) if jacobi.is_finite() => jacobi,
        (Kind::Ic | Kind::Ilu | Kind::BlockIc | Kind::BlockIlu, _) if jacobi.is_finite() => {
            FACTOR_ITERATIONS[0] + FACTOR_ITERATIONS[1] * jacobi
        }
        // A weak diagonal is a sign of transport, which the factors carry across the graph.
        (Kind::BlockIlu, _) if facts.diagonal > Some(Diagonal::Strong) => ROUGHLY_SUITED,
        (Kind::Amg | Kind::FieldSplit, _) if is_oscillating || is_flow => UNSUITED,
        (Kind::Amg, _) if facts.is_plain_diffusion() => DIFFUSION,
        (Kind::Amg, Smooth::Constant | Smooth::Modes) => SUITED * excess,
        (Kind::Pmg | Kind::Cpr | Kind::Ams, _) => SUITED,
        (Kind::Amg, Smooth::Scaled | Smooth::Components | Smooth::Convected | Smooth::Unknown) => {
            ROUGHLY_SUITED * excess
        }
        (Kind::FieldSplit, _) if facts.coupling == Some(Coupling::SaddlePoint) => GUESSED,
        (Kind::FieldSplit | Kind::Elimination, _) => ROUGHLY_SUITED,
        _ => UNSUITED,
    };
    if solver == Algorithm::Bicgstab { count / 2.0 } else { count }
}

/// Whether a candidate can be built only for a definite matrix.
pub(super) fn tests_definiteness(stage: &Method) -> bool {
    stage.precond.kind == Kind::Cholesky
}

/// Whether a candidate that has been built needs a definite matrix, and has no proof of one. Jacobi
/// is chosen without a fallback only for a dominant diagonal.
pub(super) fn presumes_definite(stage: &Method) -> bool {
    stage.solver.needs_symmetry()
        && !tests_definiteness(stage)
        && stage.precond.kind != Kind::Jacobi
}
