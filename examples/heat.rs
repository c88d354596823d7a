//! Nonlinear heat flow, `u' = div((1 + u) grad u) + f`, on the unit square with a cold edge.
//!
//! Each backward Euler step takes the conductivity of the step before. Each rank assembles its share of
//! the triangles, whose nodes may belong to any rank. After the first few, a step allocates nothing
//! unless the solver renews its preconditioner.

use std::f64::consts::PI;

use biloba::{AssemblyPlan, Context, Ghosts, Method, Norm, Partition, Result, Solver, Vector};

const CELLS: u64 = 48;
const NODES: u64 = CELLS + 1;
const H: f64 = 1.0 / CELLS as f64;
const STEPS: usize = 25;
const DT: f64 = 0.04;

/// Of a right triangle whose first node is at the right angle.
const STIFFNESS: [f64; 9] = [1.0, -0.5, -0.5, -0.5, 0.5, 0.0, -0.5, 0.0, 0.5];
const MASS_OF_A_CORNER: f64 = H * H / 6.0;

/// The steady state has `u + u² / 2` equal to this, and `f` is `2 π²` times it.
fn wave(node: u64) -> f64 {
    [node % NODES, node / NODES].map(|at| (PI * H * at as f64).sin()).iter().product()
}

fn triangles_of(cell: u64) -> [[u64; 3]; 2] {
    let corner = cell / CELLS * NODES + cell % CELLS;
    let (east, north, far) = (corner + 1, corner + NODES, corner + NODES + 1);
    [[corner, east, north], [far, north, east]]
}

fn main() -> Result<()> {
    let context = Context::world()?;
    let nodes = Partition::uniform(&context, NODES * NODES)?;
    let triangles: Vec<_> =
        Partition::uniform(&context, CELLS * CELLS)?.owned().flat_map(triangles_of).collect();
    let on_edge = |&node: &u64| [node % NODES, node / NODES].iter().any(|at| at % CELLS == 0);
    let edge: Vec<_> = nodes.owned().filter(on_edge).collect();
    let mut plan = AssemblyPlan::from_elements(&nodes, &triangles)?.with_dirichlet(&edge, 1.0)?;
    let mut corners = Ghosts::new(&nodes, triangles.as_flattened())?;

    let (mut u, mut b, cold) =
        (Vector::zeros(&nodes)?, Vector::zeros(&nodes)?, Vector::zeros(&nodes)?);
    let mut u_at = vec![[0.0; 3]; triangles.len()];
    let (mut solver, mut iterations) = (None::<Solver<f64>>, 0);
    for _ in 0..STEPS {
        corners.fetch_into(&u, u_at.as_flattened_mut())?;
        let a = plan.assemble_with(|triangle, matrix| {
            let conductivity = 1.0 + u_at[triangle].iter().sum::<f64>() / 3.0;
            matrix.copy_from_slice(&STIFFNESS.map(|entry| DT * conductivity * entry));
            matrix.iter_mut().step_by(4).for_each(|diagonal| *diagonal += MASS_OF_A_CORNER);
        })?;
        plan.assemble_vector(&mut b, |triangle, load| {
            for (corner, &node) in triangles[triangle].iter().enumerate() {
                load[corner] =
                    MASS_OF_A_CORNER * (u_at[triangle][corner] + DT * 2.0 * PI * PI * wave(node));
            }
        })?;
        plan.impose(&cold, &mut b)?;
        let solver = match &mut solver {
            Some(solver) => solver.update(&a).map(|_| solver)?,
            none => none.insert(Method::auto().projected_guess(4).build(&a)?),
        };
        iterations += solver.solve(&b, &mut u)?.iterations;
    }

    u.axpy(-1.0, &Vector::from_fn(&nodes, |node| (1.0 + 2.0 * wave(node)).sqrt() - 1.0)?)?;
    let error = u.norm(Norm::Max)?;
    if context.comm().rank() == 0 {
        println!(
            "{STEPS} steps took {iterations} iterations, and end within {error:.1e} of the steady state"
        );
    }
    assert!(error < 1e-3);
    Ok(())
}
