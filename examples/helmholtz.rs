//! A wave in a lossy medium: `-Δu - k² u = 0` on the unit square with a complex `k`, where the
//! boundary holds a plane wave. The matrix is complex symmetric and indefinite.

use biloba::{C64, Context, Method, Norm, Result, Vector, problems};

const POINTS: u64 = 62;
const H: f64 = 1.0 / (POINTS - 1) as f64;
const K: C64 = C64::new(10.0, 1.0);

fn main() -> Result<()> {
    let context = Context::world()?;
    let a = problems::poisson::<C64>(&context, &[POINTS, POINTS])?.shift(-K * K * H * H)?;
    let points = a.row_partition();
    let distance = |point: u64| H * (0.8 * (point % POINTS) as f64 + 0.6 * (point / POINTS) as f64);
    let wave = Vector::from_fn(points, |point| (C64::I * K * distance(point)).exp())?;

    let on_edge =
        |&point: &u64| [point % POINTS, point / POINTS].iter().any(|at| at % (POINTS - 1) == 0);
    let boundary: Vec<_> = points.owned().filter(on_edge).collect();
    let (mut b, mut u) = (Vector::zeros(points)?, Vector::zeros(points)?);
    let a = a.dirichlet_symmetric(&boundary, C64::ONE, &wave, &mut b)?;
    let mut solver = Method::auto().build(&a)?;
    let report = solver.solve(&b, &mut u)?;

    u.axpy(-C64::ONE, &wave)?;
    let error = u.norm(Norm::Max)?;
    if context.comm().rank() == 0 {
        println!("{}{report}; the wave is right to {error:.1e}", solver.view());
    }
    assert!(error < 0.02);
    Ok(())
}
