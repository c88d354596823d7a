//! `auto` for a preconditioner on its own, which has no solve to learn from.

use biloba_core::krylov::{Reason, System, random};
use biloba_core::sparse::RowSizes;
use biloba_core::{Deadline, LinOp, Precision, Result, WideScalar};

use super::Planner;
use super::choice::Event;
use super::facts::Facts;
use super::plan::{Plan, presumes_definite};
use super::tuning::{DOMINANCE_SLACK, TRIAL_RTOL, TRIAL_STEPS};
use crate::comm::ReduceOp;
use crate::precond::{Built, Purpose, is_recoverable};
use crate::solver::{DecoupledRows, Problem};
use crate::{Matrix, Method, Norm, Precond, Vector};

/// What `auto` would try first for `a`, if `config` can leave anything to `auto`. Collective.
pub(crate) fn favourite<W: WideScalar>(
    config: &Precond,
    a: &Matrix<W>,
    purpose: Purpose,
) -> Result<Option<Method>> {
    if !config.properties().leaves_a_choice {
        return Ok(None);
    }
    let plan = Plan::new(&Method::auto(), Facts::of(&Problem::nested(a, purpose), true)?, false);
    Ok(plan.open().next().map(|(_, stage)| stage.method.clone()))
}

/// What `auto` chooses, and whether that only presumes that `a` is definite. Another library's
/// method cannot fall back as a solver does, so the presumption is tried here. Collective.
pub(crate) fn choose_by_trial<W: WideScalar>(
    auto: &Precond,
    a: &Matrix<W>,
    purpose: Purpose,
) -> Result<(Option<Built<W>>, bool)> {
    let problem = Problem::nested(a, purpose);
    let (mut planner, stage) =
        Planner::start(&Method::auto().precond(auto.clone()), &problem, false)?;
    let presumes = presumes_definite(&stage.method);
    match stage.preconditioner.as_deref() {
        Some(built) if presumes && proves_indefinite(a, built)? => {}
        _ => return Ok((stage.preconditioner, presumes)),
    }
    let failed = Event::Failed { stage: &stage.method, reason: Reason::Indefinite, note: None };
    match planner.next_stage(failed, &problem, Deadline::default()) {
        Some(Ok(next)) => Ok((next.preconditioner, false)),
        Some(Err(error)) if !is_recoverable(error.kind()) => Err(error),
        _ => Ok((stage.preconditioner, false)),
    }
}

/// Whether CG soon finds that `a` or its preconditioner is indefinite. `a` is Hermitian, with a
/// diagonal of one sign. Collective.
pub(crate) fn proves_indefinite<W: WideScalar>(
    a: &Matrix<W>,
    preconditioner: &dyn LinOp,
) -> Result<bool> {
    if is_weakly_dominant(a)? {
        return Ok(false);
    }
    let (rows, op) = (a.row_partition(), a.operator());
    let load = Vector::tabulated(rows, |row| W::from_real(1.0 + f64::from(random(2, row))))?;
    // This `b` is near the load, but in the range of a singular matrix too.
    let (mut x, mut b) = (Vector::<W>::zeros(rows)?, Vector::<W>::zeros(rows)?);
    let solved = preconditioner.apply(&load.block, &mut x.block);
    a.context().comm().agree(solved.and(op.apply(&x.block, &mut b.block)))?;
    x.fill(W::zero())?;
    let size = b.norm(Norm::Two)?;
    if !size.is_finite() {
        return Ok(true);
    }
    let rtol = TRIAL_RTOL * (load.norm(Norm::Two)? / size).min(1.0);
    let method = Method::cg().rtol(rtol).max_iters(TRIAL_STEPS);
    // The sign of rows that couple to nothing does a preconditioner no harm.
    if let Some(decoupled) = DecoupledRows::of_another_sign(a)? {
        a.context().agree_on_kernel(decoupled.solve(&b.block, &mut x.block))?;
    }
    let system =
        System { a: &*op, exact: &*op, preconditioner: Some(preconditioner), has_inverse: false };
    let (mut engine, stop) = (method.engine(rows)?, method.stop(Precision::F64));
    let report =
        engine.solve(system, None, stop, &mut |_, _, _, _| None, &b.block, &mut x.block)?;
    Ok(report.reason == Reason::Indefinite)
}

/// Whether Gershgorin's discs keep to one side of zero. Collective.
fn is_weakly_dominant<W: WideScalar>(a: &Matrix<W>) -> Result<bool> {
    let rows = a.own_rows()?.rows;
    let mut holds = [(0..rows.height()).all(|row| {
        let RowSizes { diagonal, rest, .. } = RowSizes::of(row, rows.row(row));
        diagonal.modulus() >= (1.0 - DOMINANCE_SLACK) * rest
    })];
    a.context().comm().all_reduce_in_place(&mut holds, ReduceOp::Min).map(|()| holds[0])
}
