//! Flexible conjugate gradients.

use super::{KrylovMethod, Space, Var};
use crate::Result;

/// Conjugate gradients for a preconditioner that varies, or is not quite Hermitian. Each direction
/// is made conjugate to the last by a dot of its own.
///
/// Stores 3 vectors besides `x` and `r`. An iteration is one product and three reductions, or two
/// with a diagonal preconditioner.
///
/// Notay, "Flexible conjugate gradients", SIAM J. Sci. Comput. 22(4), 2000.
#[derive(Clone, Copy, Debug)]
pub struct FlexibleCg;

impl KrylovMethod for FlexibleCg {
    fn descends(&self) -> bool {
        true
    }

    fn iterate(&mut self, s: &mut Space<'_>, x: Var, r: Var) -> Result<()> {
        let [p, q, spare] = s.vectors()?;
        s.look_ahead()?;
        s.precondition_into(r, p);
        let mut rho = s.dot(p, r)?;
        let mut first_curvature = None;
        loop {
            let curvature = s.multiply_and_dot(p, q, p)?.re();
            let alpha = s.quotient(rho, curvature);
            s.expect_sign(curvature, &mut first_curvature);
            s.axpy(r, -alpha, q);
            s.owe(alpha, p);
            let stepping = s.running();
            let next = s.precondition_unless_finished(r, spare, [r, q])?;
            s.within(stepping, |s| s.axpy(x, alpha, p));
            let Some((z, [r_z, q_z])) = next else { return Ok(()) };
            let beta = s.quotient(-q_z, curvature);
            s.xpby(p, z, beta);
            rho = r_z.conj();
        }
    }
}
