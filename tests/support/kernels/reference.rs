//! The plainest kernels, in complex f64: the oracle for every back end.

use biloba::{C64, ScalarKind};
use biloba_core::{Operand, Step};

use crate::support::round;

/// A block's type and columns.
pub type Dense = (ScalarKind, Vec<Vec<C64>>);

/// A matrix as the `(column, value)` pairs of each row.
pub type Sparse = Vec<Vec<(usize, C64)>>;

/// Runs the steps one after another, and returns their sums.
pub fn pass(steps: &[Step], blocks: &mut [Dense]) -> Vec<C64> {
    let mut sums = Vec::new();
    for step in steps {
        let read = |x: Operand| -> Vec<C64> {
            let values = blocks[x.values.block].1[x.values.index].iter().enumerate();
            let weight = |i: usize| x.weights.map_or(C64::ONE, |w| blocks[w.block].1[w.index][i]);
            values.map(|(i, value)| weight(i) * value).collect()
        };
        let real = |x: Operand, each: &dyn Fn(C64) -> f64| {
            read(x).into_iter().map(each).collect::<Vec<_>>()
        };
        match *step {
            Step::Fill { y, value } => {
                blocks[y.block].1[y.index].fill(round(blocks[y.block].0, value))
            }
            Step::Update { y, alpha, x, beta } => {
                let (x, (kind, columns)) = (read(x), &mut blocks[y.block]);
                for (y, x) in columns[y.index].iter_mut().zip(x) {
                    *y = round(*kind, alpha * x + beta * *y);
                }
            }
            Step::Dot { x, y, conjugate } => {
                let left = read(x).into_iter().map(|x| if conjugate { x.conj() } else { x });
                sums.push(left.zip(read(y)).map(|(x, y)| x * y).sum());
            }
            Step::Squares { x, scale } => {
                sums.push(real(x, &|x| (scale * x).norm_sqr()).iter().sum::<f64>().into())
            }
            Step::Total { x } => sums.push(read(x).iter().sum()),
            Step::Moduli { x } => sums.push(real(x, &C64::norm).iter().sum::<f64>().into()),
            Step::Largest { x } => {
                sums.push(real(x, &C64::norm).into_iter().fold(0.0, f64::max).into())
            }
        }
    }
    sums
}

/// `A x`, with each row's `sum |a| |x|`, by which its rounding errors are bounded.
pub fn product(a: &Sparse, x: &[C64]) -> Vec<(C64, f64)> {
    let terms =
        |row: &Vec<(usize, C64)>| row.iter().map(|&(j, value)| value * x[j]).collect::<Vec<_>>();
    a.iter()
        .map(terms)
        .map(|terms| (terms.iter().sum(), terms.iter().map(|term| term.norm()).sum()))
        .collect()
}
