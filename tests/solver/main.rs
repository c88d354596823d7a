//! What surrounds a method: configuration, `auto`, operators, null spaces, watching and refreshing.

mod accuracy;
mod auto;
mod batches;
mod causes;
mod config;
#[path = "../support/coupled.rs"]
mod coupled;
mod direct;
#[path = "../support/fields.rs"]
mod fields;
mod iterates;
#[path = "../support/layout.rs"]
mod layout;
mod operators;
mod pools;
mod profile;
mod released;
mod stepping;
mod stored;
#[path = "../support/mod.rs"]
mod support;
mod units;
mod watching;

use biloba::{Assembly, Context, Matrix, Norm, Partition, Vector};

/// The five-point stencil `[centre, west, east, south, north]` on a square grid.
fn stencil(context: &Context, edge: u64, weights: [f64; 5]) -> Matrix<f64> {
    let partition = Partition::uniform(context, edge * edge).unwrap();
    let mut rows = Assembly::new(&partition);
    for i in partition.owned() {
        let (x, y) = (i % edge, i / edge);
        let steps = [0, -1, 1, -(edge as i64), edge as i64];
        let inside = [true, x > 0, x + 1 < edge, y > 0, y + 1 < edge];
        for k in (0..5).filter(|&k| inside[k]) {
            rows.add(i, i.wrapping_add_signed(steps[k]), weights[k]);
        }
    }
    rows.finish().unwrap()
}

const LAPLACE: [f64; 5] = [4.0, -1.0, -1.0, -1.0, -1.0];

/// An irregular right-hand side, and a zero guess.
fn vectors(partition: &Partition) -> (Vector<f64>, Vector<f64>) {
    let b = Vector::from_fn(partition, |i| (i * i % 17) as f64 - 3.0).unwrap();
    (b, Vector::zeros(partition).unwrap())
}

fn residual(a: &Matrix<f64>, b: &Vector<f64>, x: &Vector<f64>) -> f64 {
    let mut r = b.duplicate().unwrap();
    a.apply_add(-1.0, x, 1.0, &mut r).unwrap();
    r.norm(Norm::Two).unwrap() / b.norm(Norm::Two).unwrap()
}
