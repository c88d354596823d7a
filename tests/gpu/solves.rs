//! Distributed products and solves, with everything on the GPU.

use biloba::comm::Communicator;
use biloba::comm::testing::check;
use biloba::{
    AssemblyPlan, Context, Matrix, Method, Norm, Partition, Precond, Scalar, Smoother, Vector,
    problems,
};
use nalgebra::DMatrix;
use nalgebra_sparse::CsrMatrix;
use proptest::prelude::*;

use crate::layout::{Layout, all_hold, context, holds, whole_vector};
use crate::support::{Noise, for_each_scalar};
use crate::{Machine, gpu_tests};

gpu_tests!(on [2, 3] => products_with_halos, cg_follows_the_cpu, multigrid_follows_the_cpu, time_steps_follow_the_cpu);

fn products_with_halos(machine: Machine, comm: &Communicator) {
    for context in machine.contexts(comm) {
        for_each_scalar!(products_match_nalgebra(&context));
    }
}

fn products_match_nalgebra<T: Scalar>(context: &Context) {
    let strategy = (Layout::any(30), Layout::any(30), 1..4usize, any::<u64>());
    check(context.comm(), 5, strategy, |(rows, columns, count, seed)| {
        let (rows, columns) = (rows.partition(context), columns.partition(context));
        let noise = &mut Noise(seed);
        let entry = |_, _| if noise.below(4) == 0 { noise.whole(T::KIND) } else { 0.0.into() };
        let whole = DMatrix::from_fn(rows.global_len() as _, columns.global_len() as _, entry);
        let a = Matrix::from_nalgebra(&rows, &columns, &CsrMatrix::from(&whole.map(T::from_c64)))?;
        let (mut y, _) = whole_vector::<T>(&rows, count, noise);
        // Twice, so that a halo left over from the first product would show.
        let mut product_holds = || {
            let (x, whole_x) = whole_vector::<T>(&columns, count, noise);
            a.apply(&x, &mut y).map(|()| holds(&y, &(&whole * whole_x)))
        };
        all_hold(&[("first product", product_holds()?), ("second product", product_holds()?)])
    });
}

fn time_steps_follow_the_cpu(machine: Machine, comm: &Communicator) {
    let run = |context: &Context| -> biloba::Result<_> {
        let rows = Partition::uniform(context, 60)?;
        let bars = rows.owned().map(|i| [i, (i + 1) % 60]);
        let mut plan = AssemblyPlan::from_elements(&rows, bars)?.with_dirichlet(&[7], 1e6)?;
        let (mut b, walls) = (Vector::zeros(&rows)?, Vector::from_fn(&rows, |_| 2.0)?);
        let method = Method::cg().rtol(1e-12).precond(Precond::jacobi()).projected_guess(2);
        let (mut states, mut solver) = (Vector::zeros_with_columns(&rows, 4)?, None);
        for (step, k) in [1.0, 2.0, 4.0, 8.0].into_iter().enumerate() {
            let a =
                plan.assemble_with(|_, bar| bar.copy_from_slice(&[k + 1.0, -k, -k, k + 1.0]))?;
            plan.assemble_vector(&mut b, |bar, load| load[0] = (bar % (step + 2)) as f64)?;
            plan.impose(&walls, &mut b)?;
            let (solver, mut x) =
                (solver.get_or_insert_with(|| method.build(&a).unwrap()), walls.to_local_vec()?);
            solver.update(&a)?;
            solver.solve_slices(&b.to_local_vec()?, &mut x)?;
            states.view_mut(step..=step)?.set_local(&x)?;
        }
        let r = states.view_mut(1..)?.orthonormalize()?;
        Ok(r * states.view(1..)?.inner_products(&states)?)
    };
    let expected = run(&context(comm)).unwrap();
    for context in machine.contexts(comm) {
        assert!((run(&context).unwrap() - &expected).amax() < 1e-8 * expected.amax());
    }
}

pub fn cg_follows_the_cpu(machine: Machine, comm: &Communicator) {
    follows_the_cpu(machine, comm, Precond::jacobi());
}

pub fn multigrid_follows_the_cpu(machine: Machine, comm: &Communicator) {
    follows_the_cpu(machine, comm, Precond::amg());
    follows_the_cpu(machine, comm, Precond::amg().smoother(Smoother::GaussSeidel));
}

fn follows_the_cpu(machine: Machine, comm: &Communicator, precond: Precond) {
    let solve = |context: &Context| {
        let a = problems::poisson::<f64>(context, &[17, 13, 5]).unwrap();
        let b = Vector::from_fn(a.row_partition(), |i| (i % 11) as f64).unwrap();
        let mut x = Vector::zeros(a.row_partition()).unwrap();
        let method = Method::cg().precond(precond.clone()).rtol(1e-10);
        let report = method.build(&a).unwrap().solve(&b, &mut x).unwrap();
        assert_eq!(x.local().is_err(), context.gpu().is_some(), "the solution stays where it is");
        (report.iterations, x.norm(Norm::Max).unwrap(), x.to_local_vec().unwrap())
    };
    let (iterations, size, expected) = solve(&context(comm));
    for context in machine.contexts(comm) {
        let (on_gpu, _, x) = solve(&context);
        assert!(on_gpu.abs_diff(iterations) <= 1, "{on_gpu} iterations, not {iterations}");
        assert!(x.iter().zip(&expected).all(|(x, expected)| (x - expected).abs() <= 1e-9 * size));
    }
}

gpu_tests!(on [2] => subdomains_match_their_models);

fn subdomains_match_their_models(machine: Machine, comm: &Communicator) {
    let context = machine.builder().build(comm).unwrap();
    crate::models::block_jacobi_matches::<f64>(&context, 3);
    crate::models::schwarz_matches::<f64>(&context, 3);
    crate::models::reordering_is_invisible::<f64>(&context, 2);
}
