//! The multigrid cycle, in products, so that it runs on any back end.

use biloba_core::cpu::GaussSeidel;
use biloba_core::{Block, C64, Product, Result};

use crate::matrix::Multiplier;
use crate::precond::adapter::Adapter;

/// One level, scaled.
pub(super) struct Level {
    pub rows: usize,
    pub solve: Solve,
    /// The restriction and the interpolation, except on the last level.
    pub transfer: Option<[Multiplier; 2]>,
    /// How often a visit goes on to the next level.
    pub visits: usize,
    /// The factor of the correction from the next level.
    pub over: f64,
}

/// What a level does itself.
pub(super) enum Solve {
    /// The steps `x += weight (b - A x)`, before the correction and, in reverse, after it.
    Steps { a: Multiplier, weights: Vec<f64> },
    /// So many sweeps: forward before the correction, and backward after it. They run on the host.
    Sweeps { a: Multiplier, count: usize, triangles: GaussSeidel, adapter: Adapter },
    /// A product with the inverse.
    Direct(Multiplier),
}

/// A level's right-hand side, solution, and room for the next solution or the residual.
pub(super) struct Vectors {
    pub b: Block,
    pub x: Block,
    pub spare: Block,
    /// What a sweep adds to the solution.
    pub change: Option<Block>,
}

/// Keeps the first failure, and goes on: other ranks wait for this one's messages.
pub(super) struct Cycle(pub Result<()>);

impl Cycle {
    /// Improves the first level's `x`, which counts as zero if `from_zero`.
    pub fn run(&mut self, levels: &mut [Level], vectors: &mut [Vectors], from_zero: bool) {
        let (level, coarser) = levels.split_first_mut().expect("there is a level");
        let (own, lower) = vectors.split_first_mut().expect("each level has vectors");
        self.smooth(&mut level.solve, own, from_zero, false);
        let (Solve::Steps { a, .. } | Solve::Sweeps { a, .. }) = &mut level.solve else { return };
        if let Some([restriction, interpolation]) = &mut level.transfer {
            self.multiply(a, -1.0, &own.x, &[(C64::ONE, &own.b)], &mut own.spare);
            self.multiply(restriction, 1.0, &own.spare, &[], &mut lower[0].b);
            (0..level.visits).for_each(|visit| self.run(coarser, lower, visit == 0));
            let correction = Product {
                alpha: level.over.into(),
                beta: C64::ONE,
                ..Product::new(&lower[0].x, &mut own.x)
            };
            self.note(interpolation.multiply(correction, None));
        }
        self.smooth(&mut level.solve, own, false, true);
    }

    fn smooth(&mut self, solve: &mut Solve, own: &mut Vectors, from_zero: bool, backward: bool) {
        match solve {
            Solve::Direct(inverse) => self.multiply(inverse, 1.0, &own.b, &[], &mut own.x),
            Solve::Steps { a, weights } if backward => {
                weights.iter().rev().for_each(|&weight| self.step(a, weight, own))
            }
            Solve::Steps { a, weights } => {
                let done = match (from_zero, &weights[..]) {
                    // From zero, two steps take one product.
                    (true, &[first, second, ..]) => {
                        let addends = [((first + second).into(), &own.b)];
                        self.multiply(a, -first * second, &own.b, &addends, &mut own.x);
                        2
                    }
                    (true, &[only]) => {
                        self.note(own.x.update(only.into(), &own.b, C64::ZERO));
                        1
                    }
                    _ => 0,
                };
                weights[done..].iter().for_each(|&weight| self.step(a, weight, own));
            }
            Solve::Sweeps { a, count, triangles, adapter } => {
                let solve = |b: &Block, x: &mut Block| {
                    adapter.apply(b, x, |b, x| triangles.solve(backward, b, x))
                };
                if from_zero {
                    self.note(solve(&own.b, &mut own.x));
                }
                let change = own.change.as_mut().expect("a level that sweeps has one");
                for _ in usize::from(from_zero)..*count {
                    self.multiply(a, -1.0, &own.x, &[(C64::ONE, &own.b)], &mut own.spare);
                    self.note(
                        solve(&own.spare, change)
                            .and_then(|()| own.x.update(C64::ONE, change, C64::ONE)),
                    );
                }
            }
        }
    }

    fn step(&mut self, a: &mut Multiplier, weight: f64, Vectors { b, x, spare, .. }: &mut Vectors) {
        self.multiply(a, -weight, x, &[(C64::ONE, x), (weight.into(), b)], spare);
        std::mem::swap(x, spare);
    }

    fn multiply(
        &mut self,
        a: &mut Multiplier,
        alpha: f64,
        x: &Block,
        addends: &[(C64, &Block)],
        y: &mut Block,
    ) {
        self.note(a.multiply(Product { alpha: alpha.into(), addends, ..Product::new(x, y) }, None));
    }

    pub fn note(&mut self, outcome: Result<()>) {
        if self.0.is_ok() {
            self.0 = outcome;
        }
    }
}
