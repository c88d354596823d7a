//! Flow in a square and eddy currents in a box, with their hints, on any partition.
#![allow(dead_code, reason = "each binary uses a part")]

use biloba::{Assembly, Context, Matrix, Partition, Scalar, Vector};
use nalgebra::DMatrix;

/// Rows are dealt out in runs that cut nodes, so a rank has several pieces.
pub fn dealt(context: &Context, rows: usize) -> Partition {
    let (run, ranks) = (rows / 7 / 2 * 2 + 1, context.comm().size());
    Partition::from_owners(context, &(0..rows).map(|row| row / run % ranks).collect::<Vec<_>>())
        .unwrap()
}

/// Every rank passes all entries.
pub fn assembled(
    rows: &Partition,
    columns: &Partition,
    entries: &[(usize, usize, f64)],
) -> Matrix<f64> {
    let mut assembly = Assembly::rectangular(rows, columns);
    let own = entries.iter().filter(|entry| rows.to_local(entry.0 as u64).is_some());
    assembly.extend(own.map(|&(i, j, value)| (i as u64, j as u64, value)));
    assembly.finish().unwrap()
}

/// A right-hand side in the range of `a`.
pub fn consistent<T: Scalar>(a: &Matrix<T>) -> Vector<T> {
    let wave = |i: u64| T::from_c64((0.37 * i as f64).sin().into());
    let x = Vector::from_fn(a.row_partition(), wave).unwrap();
    let mut b = x.duplicate().unwrap();
    a.apply(&x, &mut b).map(|()| b).unwrap()
}

/// Bilinear velocities, and a constant pressure on each 2 x 2 cells. The velocities of a node stand
/// together, and all pressures come last.
#[derive(Clone, Copy)]
pub struct Flow {
    /// Pressures along an edge.
    pub cells: usize,
    pub viscosity: f64,
    /// Along x, over the viscosity.
    pub wind: f64,
    /// The factor of the mass matrix, over the viscosity.
    pub inertia: f64,
    /// Whether the right side is a wall too.
    pub is_enclosed: bool,
    /// Whether the top wall lets the flow slide along it.
    pub slips: bool,
}

impl Flow {
    pub fn stokes(cells: usize) -> Self {
        Self { cells, viscosity: 1.0, wind: 0.0, inertia: 0.0, is_enclosed: false, slips: false }
    }

    pub fn velocities(self) -> usize {
        2 * (2 * self.cells + 1).pow(2)
    }

    pub fn entries(self) -> Vec<(usize, usize, f64)> {
        let (n, mut entries) = (2 * self.cells, Vec::new());
        let is_fixed = |row: usize| {
            let (x, y) = (row / 2 % (n + 1), row / 2 / (n + 1));
            x == 0
                || y == 0
                || (x == n && self.is_enclosed)
                || (y == n && !(self.slips && row.is_multiple_of(2)))
        };
        let (h, sign) = (1.0 / n as f64, |bit: usize| 2.0 * (bit & 1) as f64 - 1.0);
        for (x, y, corner, axis) in
            (0..n * n * 8).map(|at| (at / 8 % n, at / 8 / n, at / 2 % 4, at % 2))
        {
            let row = |corner: usize| 2 * (x + corner % 2 + (n + 1) * (y + corner / 2)) + axis;
            if is_fixed(row(corner)) {
                continue;
            }
            for other in (0..4).filter(|&other| !is_fixed(row(other))) {
                let diffusion = [4.0, -1.0, -1.0, -2.0][corner ^ other] / 6.0;
                let convection =
                    self.wind * h * sign(other) * [2.0, 1.0][(corner ^ other) / 2] / 12.0;
                let mass = self.inertia * h * h * [4.0, 2.0, 2.0, 1.0][corner ^ other] / 36.0;
                entries.push((
                    row(corner),
                    row(other),
                    self.viscosity * (diffusion + convection + mass),
                ));
            }
            let (pressure, flux) =
                (self.velocities() + x / 2 + self.cells * (y / 2), sign(corner >> axis) * h / 2.0);
            entries.extend([(pressure, row(corner), -flux), (row(corner), pressure, -flux)]);
        }
        entries.extend(
            (0..self.velocities())
                .filter(|&row| is_fixed(row))
                .map(|row| (row, row, self.viscosity)),
        );
        entries
    }

    /// Without hints.
    pub fn plain(self, context: &Context) -> Matrix<f64> {
        let rows = dealt(context, self.velocities() + self.cells.pow(2));
        assembled(&rows, &rows, &self.entries())
    }

    pub fn with_fields(self, context: &Context) -> Matrix<f64> {
        let a = self.plain(context);
        let fields: Vec<_> = a
            .row_partition()
            .owned()
            .map(|row| (row as usize >= self.velocities()).into())
            .collect();
        a.with_fields(&fields).unwrap()
    }

    /// The pressures' mass matrix over the viscosity.
    pub fn mass(self, context: &Context) -> Matrix<f64> {
        let (count, rows) =
            (self.cells.pow(2), Partition::uniform(context, self.cells.pow(2) as u64).unwrap());
        let entries: Vec<_> =
            (0..count).map(|i| (i, i, 1.0 / count as f64 / self.viscosity)).collect();
        assembled(&rows, &rows, &entries)
    }
}

/// The matrix, the discrete gradient and the coordinates of Yee's grid on a unit box with `n` cells
/// along each of its `axes`. `sigma` is the conductivity at a height.
pub fn eddy_parts(
    context: &Context,
    (n, axes): (usize, usize),
    sigma: impl Fn(f64) -> f64,
) -> (Matrix<f64>, Matrix<f64>, Vector<f64>) {
    let (nodes, step) = ((n + 1).pow(axes as u32), |axis: usize| (n + 1).pow(axis as u32));
    let at = |node: usize, axis: usize| node / step(axis) % (n + 1);
    let edges: Vec<_> = (0..nodes * axes)
        .map(|k| (k / axes, k % axes))
        .filter(|&(node, axis)| at(node, axis) < n)
        .collect();
    let is_fixed = |row: usize| {
        (0..axes).any(|other| other != edges[row].1 && at(edges[row].0, other) % n == 0)
    };
    let (mut a, mut gradient) = (Vec::new(), Vec::new());
    for (row, &(node, axis)) in edges.iter().enumerate() {
        gradient.extend([(row, node, -1.0), (row, node + step(axis), 1.0)]);
        let mass = sigma(at(node, axes - 1) as f64 / n as f64) / (n * n) as f64;
        a.push((row, row, if is_fixed(row) { 1.0 } else { mass }));
        for other in (0..axis).filter(|&other| at(node, other) < n) {
            let sides = [
                (node, axis),
                (node + step(axis), other),
                (node + step(other), axis),
                (node, other),
            ];
            let sides = sides
                .map(|edge| edges.binary_search(&edge).unwrap())
                .into_iter()
                .zip([1.0, 1.0, -1.0, -1.0]);
            let free = sides.filter(|&(side, _)| !is_fixed(side));
            a.extend(free.clone().flat_map(|(i, s)| free.clone().map(move |(j, t)| (i, j, s * t))));
        }
    }
    let uniform = |len: usize| Partition::uniform(context, len as u64).unwrap();
    let (rows, points) = (
        dealt(context, edges.len()),
        DMatrix::from_fn(nodes, axes, |node, axis| at(node, axis) as f64),
    );
    let gradient = assembled(&uniform(edges.len()), &uniform(nodes), &gradient);
    (
        assembled(&rows, &rows, &a),
        gradient,
        Vector::from_nalgebra(&dealt(context, nodes), &points).unwrap(),
    )
}

pub fn eddy_currents(
    context: &Context,
    shape: (usize, usize),
    sigma: impl Fn(f64) -> f64,
) -> Matrix<f64> {
    let (a, gradient, points) = eddy_parts(context, shape, sigma);
    a.with_gradient(&gradient, &points).unwrap()
}
