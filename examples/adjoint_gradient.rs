//! The gradient of `J = cᵀ u`, where `(A + diag(k)) u = f`, with respect to every `k` at once.
//!
//! It takes one more solve, with the transpose and on the same set-up: `dJ/dkᵢ = -λᵢ uᵢ`.

use biloba::{Context, Matrix, Method, Result, Vector, problems};

/// Diffusion, a drift, and decay at the `rate` of each cell.
fn transport(diffusion: &Matrix<f64>, rate: impl Fn(u64) -> f64) -> Result<Matrix<f64>> {
    diffusion.map(|i, j, value| match i as i64 - j as i64 {
        0 => value + 0.5 + rate(i),
        1 => value - 0.5,
        _ => value,
    })
}

fn main() -> Result<()> {
    let context = Context::world()?;
    let diffusion = problems::poisson::<f64>(&context, &[40, 40])?;
    let rows = diffusion.row_partition();
    let (f, c) = (Vector::from_fn(rows, |_| 1.0)?, Vector::from_fn(rows, |i| (i % 40) as f64)?);
    let (mut u, mut lambda) = (Vector::zeros(rows)?, Vector::zeros(rows)?);

    let mut solver = Method::auto().rtol(1e-12).build(&transport(&diffusion, |_| 0.1)?)?;
    solver.solve(&f, &mut u)?;
    solver.solve_transposed(&c, &mut lambda)?;
    let products: Vec<_> = lambda.local()?.iter().zip(u.local()?).map(|(l, u)| -l * u).collect();
    let gradient = Vector::from_local(rows, &products)?;

    // Central differences check its slope along one direction.
    let (direction, step) = (|i: u64| 1.0 + (i as f64).sin(), 1e-5);
    let mut objective = |along: f64| {
        solver.update(&transport(&diffusion, |i| 0.1 + along * direction(i))?)?;
        solver.solve(&f, &mut u).and_then(|_| c.dot(&u))
    };
    let measured = (objective(step)? - objective(-step)?) / (2.0 * step);
    let predicted = gradient.dot(&Vector::from_fn(rows, direction)?)?;
    if context.comm().rank() == 0 {
        println!("slope by the adjoint {predicted:.6e}, by differences {measured:.6e}");
    }
    assert!((predicted / measured - 1.0).abs() < 1e-6);
    Ok(())
}
