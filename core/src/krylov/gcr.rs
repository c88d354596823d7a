//! Generalised conjugate residuals.

use super::arnoldi::combine;
use super::basis::Basis;
use super::triangle::Triangle;
use super::{Columns, KrylovMethod, Reason, Space, Var};
use crate::Result;

/// Restarted GCR, which allows a preconditioner that varies. Its iterates are those of GMRES, but
/// it preconditions the residual itself, and breaks down after a step that gains nothing.
///
/// Stores up to `2 restart` vectors besides `x` and `r`. An iteration is one product and two
/// reductions. Only the products are orthogonalised: a triangular solve stands in for doing the
/// same to the directions, which halves the traffic.
///
/// Eisenstat, Elman and Schultz, "Variational iterative methods for nonsymmetric systems of linear
/// equations", SIAM J. Numer. Anal. 20(2), 1983.
#[derive(Debug)]
pub struct Gcr {
    restart: usize,
    directions: Vec<Var>,
    products: Basis,
    triangle: Triangle,
}

impl Gcr {
    /// `restart` is at least 1.
    pub fn new(restart: usize) -> Self {
        let (products, triangle) = (Basis::new(), Triangle::default());
        Self { restart, directions: Vec::new(), products, triangle }
    }
}

impl KrylovMethod for Gcr {
    fn iterate(&mut self, s: &mut Space<'_>, x: Var, r: Var) -> Result<()> {
        let Self { restart, directions, products, triangle } = self;
        let mut norm = s.norm(r)?;
        directions.clear();
        products.begin(s.precision(), norm);
        while s.running().any() {
            let (stepping, before) = (s.running(), norm);
            products.clear();
            triangle.clear();
            for k in 0..s.dimension().min(*restart) {
                if k == directions.len() {
                    directions.push(s.vector_in(s.precision())?);
                }
                let q = products.next(s)?;
                s.precondition_into(r, directions[k]);
                s.multiply(directions[k], q);
                let [q_r, r_r] = products.extend(s, q, [(q, r), (r, r)])?;
                let length = products.get(k).1;
                let along = q_r / length;
                triangle.push(s, &products.coordinates, along);
                s.axpy(r, -along / length, q);

                // The new norm by Pythagoras saves a reduction, unless the difference cancels.
                let (squares, running) = ((r_r - along * along.conj()).re(), s.running());
                let least = s.precision().epsilon().sqrt();
                let cancels = Columns::from_fn(|j| squares[j].re < least * r_r[j].re);
                norm = running.select(squares.sqrt(), norm);
                if (cancels & running).any() {
                    norm = cancels.select(s.norm(r)?, norm);
                }
                let step = &mut |s: &mut Space<'_>, spare| {
                    combine(s, spare, triangle.clone().solve(), |k| directions[k])
                };
                if s.finished_before(norm, Some(step)) {
                    break;
                }
            }
            for (&weight, &direction) in triangle.solve().iter().zip(&*directions) {
                s.within(stepping, |s| s.axpy(x, weight, direction));
            }
            s.stop_if(Reason::Stagnated, |j| norm[j].re >= before[j].re);
        }
        Ok(())
    }
}
