//! biloba's side of `peers/time_step.py`, which describes the problem. `time_step.c` is PETSc's.
//!
//! Usage: `time-step MESH STATE`. It writes the final state, and prints one line of JSON.

use std::time::Instant;

use biloba::{AssemblyPlan, Context, Ghosts, Method, Partition, Solver, Update, Vector, io};

const STEPS: usize = 50;
const DT: f64 = 0.01;

type Point = [f64; 3];

fn minus(a: Point, b: Point) -> Point {
    [a[0] - b[0], a[1] - b[1], a[2] - b[2]]
}

fn cross(a: Point, b: Point) -> Point {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

fn dot(a: Point, b: Point) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

/// The lumped mass of a tetrahedron, plus `DT` times its stiffness at the temperatures `u`.
fn element(corners: [Point; 4], u: [f64; 4], matrix: &mut [f64]) {
    let [a, b, c] = [1, 2, 3].map(|i| minus(corners[i], corners[0]));
    let [p, q, r] = [cross(b, c), cross(c, a), cross(a, b)];
    let normals = [[0, 1, 2].map(|k| -(p[k] + q[k] + r[k])), p, q, r];
    let volume = dot(a, p).abs() / 6.0;
    let conductivity = (1.0 + (u[0] + u[1] + u[2] + u[3]).abs() / 4.0).sqrt();
    let factor = DT * conductivity / (36.0 * volume);
    for i in 0..4 {
        for j in 0..4 {
            matrix[4 * i + j] = factor * dot(normals[i], normals[j]);
        }
        matrix[5 * i] += volume / 4.0;
    }
}

/// The heat that a point is given in a step.
fn source(point: Point, step: usize) -> f64 {
    let progress = step as f64 / STEPS as f64;
    let away = minus(point, [0.3 + 1.4 * progress, 0.8, 0.5]);
    let bump = (1.0 - dot(away, away) / 0.09).max(0.0);
    DT * 1e8 * progress * progress * bump * bump
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, mesh, state] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: time-step MESH STATE".into());
    };
    let file: Vec<u64> = bytemuck::pod_collect_to_vec(&std::fs::read(mesh)?);
    let (nodes, rest) = file[1..].split_at(5 * file[0] as usize);
    // A node's position, its lumped mass, and 1 if it is held cold.
    let nodes: &[[f64; 5]] = bytemuck::cast_slice(nodes);
    let point = |node: u64| [0, 1, 2].map(|k| nodes[node as usize][k]);
    let context = Context::world()?;
    let rows = Partition::uniform(&context, nodes.len() as u64)?;
    let is_own = |cell: &&[u64; 4]| rows.to_local(cell[0]).is_some();
    let cells: Vec<[u64; 4]> = rest.as_chunks().0.iter().filter(is_own).copied().collect();
    let cold: Vec<_> = rows.owned().filter(|&node| nodes[node as usize][4] == 1.0).collect();
    let mut beyond: Vec<_> = cells
        .as_flattened()
        .iter()
        .copied()
        .filter(|&node| rows.to_local(node).is_none())
        .collect();
    beyond.sort_unstable();
    beyond.dedup();

    let mut last = Instant::now();
    let mut lap = || -> biloba::Result<f64> {
        context.comm().barrier()?;
        Ok(std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64())
    };
    lap()?;
    let mut plan = AssemblyPlan::from_elements(&rows, &cells)?.with_dirichlet(&cold, 1e-3)?;
    let mut ghosts = Ghosts::new(&rows, &beyond)?;
    let (mut u, mut b) = (Vector::zeros(&rows)?, Vector::zeros(&rows)?);
    let pattern_s = lap()?;

    let (mut values, mut u_beyond) = (vec![0.0; 16 * cells.len()], vec![0.0; beyond.len()]);
    let (mut solver, mut inserts) = (None::<Solver<f64>>, Vec::new());
    let (mut steps_s, mut iterations, mut renewals) = (0.0, 0, 0);
    for step in 1..=STEPS {
        lap()?;
        ghosts.fetch_into(&u, &mut u_beyond)?;
        steps_s += lap()?;

        let own = u.local()?;
        let at = |node| {
            rows.to_local(node)
                .map_or_else(|| u_beyond[beyond.partition_point(|&it| it < node)], |i| own[i])
        };
        for (cell, matrix) in cells.iter().zip(values.chunks_mut(16)) {
            element(cell.map(point), cell.map(at), matrix);
        }
        for ((b, u), node) in b.local_mut()?.iter_mut().zip(own).zip(rows.owned()) {
            let [.., mass, is_cold] = nodes[node as usize];
            *b = (1.0 - is_cold) * mass * (u + source(point(node), step));
        }
        lap()?;

        let a = plan.assemble(&values)?;
        inserts.push(lap()?);
        let solver = match &mut solver {
            Some(solver) => solver.update(&a).map(|_| solver)?,
            none => none.insert(Method::auto().projected_guess(4).build(&a)?),
        };
        iterations += solver.solve(&b, &mut u)?.iterations;
        renewals += usize::from(solver.last_update() != Some(Update::Kept));
        steps_s += lap()?;
    }
    steps_s += inserts.iter().sum::<f64>();
    inserts.sort_by(f64::total_cmp);
    let insert_s = inserts[STEPS / 2];
    io::write_vector(&u, state)?;
    if context.comm().rank() == 0 {
        println!(
            r#"{{"pattern_s": {pattern_s}, "insert_s": {insert_s}, "steps_s": {steps_s}, "iterations": {iterations}, "set_ups": {renewals}}}"#
        );
    }
    Ok(())
}
