//! Times `Method::build` and `Solver::refresh` in turn, and prints the median seconds of each as JSON.
//!
//! Usage: `refresh MATRIX BLOCK_SIZE`

use std::time::Instant;

use biloba::{Context, Method, io};

const ROUNDS: usize = 7;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, path, block_size] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: refresh MATRIX BLOCK_SIZE".into());
    };
    let context = Context::world()?;
    let a =
        io::Reader::open(&context, path)?.matrix::<f64>()?.with_block_size(block_size.parse()?)?;
    let now = || context.comm().barrier().map(|()| Instant::now());
    // Each matrix has its format before the clock starts, as one from a plan does.
    let doubled = a.scale(2.0)?;
    let _ = (a.storage()?, doubled.storage()?);
    let (mut builds, mut refreshes) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let start = now()?;
        let mut solver = Method::auto().build(&a)?;
        let built = now()?;
        solver.refresh(&doubled)?;
        refreshes.push(now()? - built);
        builds.push(built - start);
    }
    let [build, refresh] = [builds, refreshes].map(|mut times| {
        times.sort();
        times[ROUNDS / 2].as_secs_f64()
    });
    if context.comm().rank() == 0 {
        println!(r#"{{"build_s": {build}, "refresh_s": {refresh}}}"#);
    }
    Ok(())
}
