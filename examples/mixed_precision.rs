//! An answer with the digits of f64, from inner solves that store everything in 16 bits.

use biloba::{Context, Method, Norm, Precision, Precond, Result, Vector, problems};

fn main() -> Result<()> {
    let context = Context::world()?;
    let a = problems::poisson::<f64>(&context, &[16; 3])?.shift(0.1)?;
    let answer = Vector::from_fn(a.row_partition(), |i| (i as f64).sin())?;
    let mut b = Vector::zeros(a.row_partition())?;
    a.apply(&answer, &mut b)?;

    for precision in [Precision::F16, Precision::Bf16] {
        let inner = Precond::solver(Method::cg().precond(Precond::jacobi())).precision(precision);
        let mut x = Vector::zeros(a.row_partition())?;
        let report = Method::ir().rtol(1e-14).precond(inner).build(&a)?.solve(&b, &mut x)?;
        x.axpy(-1.0, &answer)?;
        let error = x.norm(Norm::Max)?;
        if context.comm().rank() == 0 {
            println!("{precision}: {report}, largest error {error:.1e}");
        }
        assert!(error < 1e-12);
    }
    Ok(())
}
