//! What `auto` tries, and in which order.

use biloba_core::{ErrorKind, Precision, Result, WideScalar};

use super::facts::{Diagonal, Facts};
use super::method::{Algorithm, Method};
use super::stage::Stage;
use crate::precond::{self, Built, Kind, Purpose};
use crate::{Matrix, Precond};

/// Up to this many rows, a direct factorisation is about as cheap as any other set-up.
const SMALL: u64 = 2000;

/// The stages to try, from the cheapest to the strongest. What `method` names is never swapped.
pub(super) fn ladder(method: &Method, facts: Facts) -> Vec<Method> {
    let named = method.solver != Algorithm::Auto;
    let definite = if named { method.solver.needs_symmetry() } else { facts.may_be_definite() };
    let stage = |solver, precond| Method {
        solver: if named { method.solver } else { solver },
        precond,
        ..method.clone()
    };
    let varies = method.precond.has(&[Kind::Solver]);
    // AMG rounds its vectors, so it is not quite linear, and GMRES would need a restart for that.
    let flexible = varies || method.precond.has(&[Kind::Amg]);
    let general = if flexible { Algorithm::Fgmres } else { Algorithm::Gmres };
    let symmetric = if varies { Algorithm::Fcg } else { Algorithm::Cg };

    let mut stages = Vec::new();
    if method.precond.kind != Kind::Auto || facts.diagonal.is_none() {
        let keeps_symmetry = !method.precond.has(&[Kind::Ilut, Kind::Lu]);
        stages
            .extend((definite && keeps_symmetry).then(|| stage(symmetric, method.precond.clone())));
        let plain = facts.hermitian && method.precond.kind == Kind::None;
        stages.extend(plain.then(|| stage(Algorithm::Minres, Precond::none())));
        stages.push(stage(general, method.precond.clone()));
    } else {
        let of = |kind| {
            let limit = method
                .precond
                .memory_limit_mb
                .filter(|_| matches!(kind, Kind::Lu | Kind::Cholesky));
            let mut precond = Precond::of(kind);
            (precond.precision, precond.memory_limit_mb) = (method.precond.precision, limit);
            precond
        };
        if method.solver == Algorithm::Ir {
            let inner = Precond::solver(Method::auto().rtol(1e-3).max_iters(500));
            let precision = method.precond.precision.unwrap_or(Precision::F32);
            stages.push(stage(Algorithm::Ir, inner.precision(precision)));
        }
        for (solver, kind) in rungs(facts, definite, named) {
            let kind = match facts.diagonal {
                _ if !(facts.reproducible && kind.follows_partition()) => kind,
                // AMG has gone before these, and Jacobi would be a step down that stays.
                _ if matches!(kind, Kind::Ic | Kind::Ilu) => continue,
                Some(Diagonal::HasZeros) => Kind::None,
                _ if facts.has_empty_rows => Kind::None,
                _ => Kind::Jacobi,
            };
            stages.push(stage(solver, of(kind)));
        }
    }
    stages.dedup();
    stages
}

fn rungs(facts: Facts, definite: bool, named: bool) -> Vec<(Algorithm, Kind)> {
    use Algorithm::{Bicgstab, Cg, Gmres};
    let (large, dominant) = (facts.rows > SMALL, facts.diagonal == Some(Diagonal::Dominant));
    let factorable = matches!(facts.diagonal, Some(Diagonal::Strong | Diagonal::Dominant));
    let general = !(definite && named);
    let rungs = [
        (definite && dominant, Cg, Kind::Jacobi),
        (definite && large, Cg, Kind::Amg),
        (definite && large, Cg, Kind::Ic),
        (definite, Cg, Kind::Cholesky),
        (!definite && dominant, Bicgstab, Kind::Jacobi),
        (!definite && large && factorable, Bicgstab, Kind::Amg),
        (!definite && large && factorable, Bicgstab, Kind::Ilu),
        (general && large, Gmres, Kind::Ilut),
        (general, Gmres, Kind::Lu),
        (general && !large, Gmres, Kind::Ilut),
        (!general, Cg, Kind::None),
    ];
    rungs.into_iter().filter(|rung| rung.0).map(|(_, solver, kind)| (solver, kind)).collect()
}

/// Whether a stage that fails to build in this way should give way to the next.
pub(super) fn is_passable(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Numerical | ErrorKind::Limit | ErrorKind::Overflow)
}

fn ladder_for<W: WideScalar>(method: &Method, a: &Matrix<W>) -> Result<Vec<Method>> {
    if method.solver != Algorithm::Auto && method.precond.kind != Kind::Auto {
        return Ok(vec![method.clone()]);
    }
    Ok(ladder(method, Facts::of(a.row_partition(), &*a.operator(), 0.0, Some(a))?))
}

fn first_success<R>(stages: &[Method], build: impl Fn(&Method) -> Result<R>) -> Result<R> {
    let (last, earlier) = stages.split_last().expect("a ladder has a stage");
    let mut attempts = earlier.iter().map(&build);
    let settled =
        attempts.find(|built| !built.as_ref().is_err_and(|error| is_passable(error.kind())));
    settled.unwrap_or_else(|| build(last))
}

/// The first stage that builds, for an inner solver, which has no later chance. Collective.
pub(crate) fn first_stage<W: WideScalar>(
    method: &Method,
    a: &Matrix<W>,
    vectors: Precision,
) -> Result<(Method, Option<Built<W>>)> {
    let build = |method: &Method| Stage::new(method, a.row_partition(), Some(a), vectors);
    first_success(&ladder_for(method, a)?, build).map(|stage| (stage.method, stage.preconditioner))
}

/// As [`first_stage`], for a preconditioner on its own. Collective.
pub(crate) fn first_that_builds<W: WideScalar>(
    config: &Precond,
    a: &Matrix<W>,
    purpose: Purpose,
) -> Result<Option<Built<W>>> {
    let method = if purpose.symmetric { Method::cg() } else { Method::auto() };
    let stages = ladder_for(&method.precond(config.clone()), a)?;
    first_success(&stages, |stage| precond::build(&stage.precond, a, purpose))
}
