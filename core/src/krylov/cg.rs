//! Conjugate gradients.

use super::{KrylovMethod, Space, Var};
use crate::Result;

/// Conjugate gradients, for Hermitian definite matrices and preconditioners.
///
/// Stores 2 vectors besides `x` and `r`. An iteration is one product and two reductions, and
/// moves 13 vectors with a diagonal preconditioner. Any other costs a third reduction.
///
/// Hestenes and Stiefel, "Methods of conjugate gradients for solving linear systems", J. Res.
/// Nat. Bur. Standards 49(6), 1952.
#[derive(Clone, Copy, Debug)]
pub struct Cg;

impl KrylovMethod for Cg {
    fn descends(&self) -> bool {
        true
    }

    fn iterate(&mut self, s: &mut Space<'_>, x: Var, r: Var) -> Result<()> {
        let [p, q] = s.vectors()?;
        s.look_ahead()?;
        let z = s.precondition(r, q);
        s.copy(p, z);
        let mut rho = s.dot(r, z)?.re();
        let mut first_alpha = None;
        loop {
            let curvature = s.multiply_and_dot(p, q, p)?.re();
            let alpha = s.quotient(rho, curvature);
            s.expect_sign(alpha, &mut first_alpha);
            s.axpy(r, -alpha, q);
            s.owe(alpha, p);
            let stepping = s.running();
            let next = s.precondition_unless_finished(r, q, [r])?;
            // The update of `x` is delayed to here so that it fuses with the update of `p`.
            s.within(stepping, |s| s.axpy(x, alpha, p));
            let Some((z, [next_rho])) = next else { return Ok(()) };
            let beta = s.quotient(next_rho.re(), rho);
            s.xpby(p, z, beta);
            rho = next_rho.re();
        }
    }
}
