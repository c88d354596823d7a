//! Stabilised biconjugate gradients.

use super::{Columns, KrylovMethod, PerColumn, Reason, Space, Var};
use crate::Result;

/// BiCGStab, for any matrix, preconditioned on the right. At a breakdown it starts again from its
/// current residual, with a new shadow vector.
///
/// Stores 4 vectors besides `x` and `r`, and 2 more with a preconditioner. An iteration is two
/// products and three reductions, and moves 18 vectors.
///
/// Van der Vorst, "Bi-CGSTAB: a fast and smoothly converging variant of Bi-CG for the solution of
/// nonsymmetric linear systems", SIAM J. Sci. Stat. Comput. 13(2), 1992.
#[derive(Clone, Copy, Debug)]
pub struct Bicgstab;

impl KrylovMethod for Bicgstab {
    fn iterate(&mut self, s: &mut Space<'_>, x: Var, r: Var) -> Result<()> {
        let [shadow, p, v, t] = s.vectors()?;
        let [m_p, m_r] = if s.is_preconditioned() { s.vectors()? } else { [p, r] };
        s.look_ahead()?;
        if s.lookahead.is_some() {
            ahead(s, [x, r], [shadow, p, v, t, m_p, m_r])?;
            if !s.take_over() {
                return Ok(());
            }
        }
        s.copy(shadow, r);
        s.copy(p, r);
        let mut rho = s.dot(r, r)?;
        let (mut shadow_norm, mut was_stuck) = (rho.sqrt(), Columns::default());
        for iteration in 0.. {
            s.multiply_preconditioned(p, m_p, v);
            let [sigma, v_v] = s.dots([(shadow, v), (v, v)])?;
            s.expect_finite(&[v_v]);
            // With no step along `p`, the second half still changes the residual.
            let stuck = s.orthogonal(sigma, [shadow_norm, v_v.sqrt()]);
            s.stop_if(Reason::Breakdown, |j| stuck[j] && was_stuck[j]);
            was_stuck = stuck;
            let alpha = stuck.select(PerColumn::ZERO, rho / sigma);
            s.axpy(r, -alpha, v);

            s.multiply_preconditioned(r, m_r, t);
            let [t_r, t_t, r_r, shadow_r, shadow_t] =
                s.dots([(t, r), (t, t), (r, r), (shadow, r), (shadow, t)])?;
            s.expect_finite(&[t_t, r_r]);
            let omega = smoothing_step(t_r, t_t, r_r, s.precision().epsilon().sqrt());
            s.axpy(x, alpha, m_p);
            s.axpy(x, omega, m_r);
            s.axpy(r, -omega, t);

            // `rho` needs no further reduction, so the update of `p` fuses with those of `x` and
            // `r`.
            let next_rho = shadow_r - omega * shadow_t;
            let beta = next_rho / rho * alpha.over_or_zero(omega);
            s.axpy(p, -omega, v);
            s.xpby(p, r, beta);
            rho = next_rho;
            let norm = s.norm(r)?;
            if s.finished(norm) {
                break;
            }
            s.stop_if(Reason::Breakdown, |j| t_t[j].re == 0.0);

            let lost = (stuck & s.running()) | s.orthogonal(rho, [shadow_norm, norm]);
            if lost.any() {
                s.within(lost, |s| [p, shadow].map(|vector| s.copy(vector, r)));
                if stuck.any() {
                    // With `shadow = r`, `r . A M r` may vanish again, so take a random shadow.
                    s.within(stuck & lost, |s| s.randomize(shadow, iteration));
                }
                let [fresh_rho, squares] = s.dots([(shadow, r), (shadow, shadow)])?;
                (rho, shadow_norm) = (lost.select(fresh_rho, rho), squares.sqrt());
            }
        }
        Ok(())
    }
}

/// The iteration with its scalars on a device, which can only divide them. So it has no safeguards: a division
/// that fails ends it, with `r` still the residual of `x`.
fn ahead(s: &mut Space<'_>, [x, r]: [Var; 2], [shadow, p, v, t, m_p, m_r]: [Var; 6]) -> Result<()> {
    s.copy(shadow, r);
    s.copy(p, r);
    let mut rho = s.dot(r, r)?;
    loop {
        s.multiply_preconditioned(p, m_p, v);
        let sigma = s.dot(shadow, v)?;
        let alpha = s.quotient(rho, sigma);
        s.axpy(x, alpha, m_p);
        s.axpy(r, -alpha, v);
        s.multiply_preconditioned(r, m_r, t);
        let [t_r, t_t] = s.dots([(t, r), (t, t)])?;
        let omega = s.quotient(t_r, t_t);
        s.axpy(x, omega, m_r);
        s.axpy(r, -omega, t);
        let [squares, next_rho] = s.dots([(r, r), (shadow, r)])?;
        if s.known_finished(squares.sqrt())? {
            return Ok(());
        }
        let ratio = s.quotient(next_rho, sigma);
        let beta = s.quotient(ratio, omega);
        s.axpy(p, -omega, v);
        s.xpby(p, r, beta);
        rho = next_rho;
    }
}

/// The `omega` that makes `|r - omega t|` least, or zero if `t` is. Later steps divide by it, so
/// it is lengthened where the cosine of `t` and `r` is below `least_cosine`.
///
/// Sleijpen and van der Vorst, "Maintaining convergence properties of BiCGstab methods in finite
/// precision arithmetic", Numerical Algorithms 10, 1995.
pub(super) fn smoothing_step(
    t_r: PerColumn,
    t_t: PerColumn,
    r_r: PerColumn,
    least_cosine: f64,
) -> PerColumn {
    PerColumn::from_fn(|j| {
        let (t, r, overlap) = (t_t[j].re.sqrt(), r_r[j].re.sqrt(), t_r[j].norm());
        if t == 0.0 {
            0.0.into()
        } else if overlap >= least_cosine * t * r {
            t_r[j] / t_t[j].re
        } else {
            let phase = if overlap > 0.0 { t_r[j] / overlap } else { 1.0.into() };
            phase * (SAFE_COSINE * r / t)
        }
    })
}

/// The cosine that sets the length of a smoothing step that would be too short.
pub(super) const SAFE_COSINE: f64 = 0.7;
