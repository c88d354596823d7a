//! The lowest modes of a membrane, by LOBPCG with multigrid.
//!
//! Knyazev, "Toward the optimal preconditioned eigensolver", SIAM J. Sci. Comput. 23(2), 2001.

use std::f64::consts::PI;

use biloba::nalgebra::{DMatrix, DVector};
use biloba::{Context, Norm, Precond, Result, Vector, problems};

const EXTENTS: [u64; 2] = [60, 47];
const MODES: usize = 3;

fn main() -> Result<()> {
    let context = Context::world()?;
    let a = problems::poisson::<f64>(&context, &EXTENTS)?;
    let (rows, multigrid) = (a.row_partition(), Precond::amg().build(&a)?);
    let zeros = |columns| Vector::zeros_with_columns(rows, columns);
    // The search space: the modes so far, their preconditioned residuals, and the modes before.
    let (mut space, mut a_space) = (zeros(3 * MODES)?, zeros(3 * MODES)?);
    let (mut x, mut r, mut w, mut p) = (zeros(MODES)?, zeros(MODES)?, zeros(MODES)?, zeros(MODES)?);
    let irregular =
        |j: usize| rows.owned().map(move |i| (((i + 1) * (i + 1 + 7 * j as u64)) as f64).sin());
    space.set_local(&(0..3 * MODES).flat_map(irregular).collect::<Vec<_>>())?;

    let (mut values, mut iterations) = (DVector::zeros(MODES), 0);
    while iterations < 100 {
        iterations += 1;
        space.orthonormalize()?;
        a.apply(&space, &mut a_space)?;
        let ritz = space.inner_products(&a_space)?.symmetric_eigen();
        let mut order: Vec<_> = (0..3 * MODES).collect();
        order.sort_by(|&i, &j| ritz.eigenvalues[i].total_cmp(&ritz.eigenvalues[j]));
        let c = ritz.eigenvectors.select_columns(&order[..MODES]);
        values = ritz.eigenvalues.select_rows(&order[..MODES]);

        x.combine(&space, &c, 0.0)?;
        r.combine(&a_space, &c, 0.0)?;
        r.combine(&x, &-DMatrix::from_diagonal(&values), 1.0)?;
        if r.norm(Norm::Two)? < 1e-8 {
            break;
        }
        p.copy_from(&*space.view(..MODES)?)?;
        multigrid.apply(&r, &mut w)?;
        for (part, columns) in [&x, &w, &p].into_iter().enumerate() {
            space.view_mut(part * MODES..(part + 1) * MODES)?.copy_from(columns)?;
        }
    }

    let along =
        |axis: usize, k: u64| 2.0 - 2.0 * (PI * k as f64 / (EXTENTS[axis] + 1) as f64).cos();
    let mut exact: Vec<_> =
        (0..16).map(|mode| along(0, 1 + mode % 4) + along(1, 1 + mode / 4)).collect();
    exact.sort_by(f64::total_cmp);
    let error = (&values - DVector::from_column_slice(&exact[..MODES])).amax();
    if context.comm().rank() == 0 {
        println!(
            "after {iterations} iterations the eigenvalues are {:.6?}, to within {error:.1e}",
            values.as_slice()
        );
    }
    assert!(error < 1e-12 && iterations < 100);
    Ok(())
}
