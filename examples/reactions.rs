//! A stiff chain of reactions in each of many cells, as a combustion code has after splitting.
//!
//! Species `i` turns into `i + 1` and back, at rates that span eight decades and grow with the cell's
//! temperature. A step of backward Euler solves `(I - h K) y = y₀` in all cells, in one call.

use biloba::{Context, Csr, Method, Result};

const SPECIES: usize = 12;
const CELLS: usize = 500;

/// The columns of a row.
fn neighbours(i: usize) -> std::ops::Range<usize> {
    i.saturating_sub(1)..SPECIES.min(i + 2)
}

/// The values of `I - h K`, row by row.
fn step_matrix(h: f64, temperature: f64) -> impl Iterator<Item = f64> {
    let rate = move |from: usize, to: usize| {
        let barrier = (from.min(to) * 7 % 10) as f64 * 2e3 + if to < from { 1e3 } else { 0.0 };
        h * 1e8 * (-barrier / temperature).exp()
    };
    let loss = move |i| neighbours(i).filter(|&j| j != i).map(|j| rate(i, j)).sum::<f64>();
    let entry = move |i, j| if i == j { 1.0 + loss(i) } else { -rate(j, i) };
    (0..SPECIES).flat_map(move |i| neighbours(i).map(move |j| entry(i, j)))
}

fn main() -> Result<()> {
    let columns: Vec<_> = (0..SPECIES).flat_map(neighbours).collect();
    let offsets: Vec<usize> =
        (0..=SPECIES).map(|rows| (0..rows).flat_map(neighbours).count()).collect();
    let values: Vec<_> = (0..CELLS).flat_map(|at| step_matrix(0.01, 900.0 + at as f64)).collect();
    let typical = Csr::new(&offsets, &columns, &values[..columns.len()]);
    let mut batch = Method::auto().build_batch(&Context::local()?, typical)?;

    let mut y: Vec<_> = (0..CELLS * SPECIES).map(|at| f64::from(at % SPECIES == 0)).collect();
    let mut next = y.clone();
    for _ in 0..10 {
        batch.solve(&values, &y, &mut next)?;
        std::mem::swap(&mut y, &mut next);
    }
    let [cold, hot] = [1, CELLS].map(|cells| y[cells * SPECIES - 1]);
    println!("the last species is {cold:.2e} of the coldest cell, and {hot:.2e} of the hottest");
    assert!(y.chunks(SPECIES).all(|cell| (cell.iter().sum::<f64>() - 1.0).abs() < 1e-8));
    Ok(())
}
