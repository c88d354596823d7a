//! What an iteration asks of the GPU, and that looking ahead changes no result.

use std::ops::ControlFlow;
use std::sync::Arc;

use biloba::comm::Communicator;
use biloba::{
    C64, Context, Matrix, Method, Norm, Partition, Precond, Reason, Scalar, Vector, problems,
};

use crate::emulator::{Counts, Emulator};
use crate::{Machine, gpu_tests};

fn on(emulator: &Arc<Emulator>) -> Context {
    Context::builder().stand_in(emulator.clone(), false).build(&Communicator::solo()).unwrap()
}

fn counted(emulator: &Emulator, work: impl FnOnce()) -> Counts {
    emulator.state.lock().unwrap().counts = Counts::default();
    work();
    emulator.state.lock().unwrap().counts
}

/// What 16 iterations take more than 8, in a solve that is not the first.
pub fn of_eight_iterations(context: &Context, emulator: &Emulator, method: Method) -> Counts {
    let a = problems::poisson::<f64>(context, &[60, 47]).unwrap();
    let b = Vector::from_fn(a.row_partition(), |i| (i % 11) as f64).unwrap();
    let (mut x, mut solver) = (b.duplicate().unwrap(), method.build(&a).unwrap());
    // A cycle swaps its vectors, so two sets of graphs take turns.
    let [.., short, long] = [16, 16, 8, 8, 8, 16].map(|iterations| {
        x.fill(0.0).unwrap();
        solver.set_tolerances(0.0, 0.0, iterations).unwrap();
        counted(emulator, || {
            assert_eq!(solver.try_solve(&b, &mut x).unwrap().report.iterations, iterations)
        })
    });
    assert_eq!(long.allocations, 0, "a repeated solve allocates nothing");
    Counts {
        kernels: long.kernels - short.kernels,
        launches: long.launches - short.launches,
        graph_launches: long.graph_launches - short.graph_launches,
        waits: long.waits - short.waits,
        ..long
    }
}

#[test]
fn jacobi_cg_takes_three_kernels_an_iteration() {
    for method in [Method::cg(), Method::fcg()] {
        let emulator = Emulator::new();
        let steady =
            of_eight_iterations(&on(&emulator), &emulator, method.precond(Precond::jacobi()));
        assert!(steady.kernels <= 3 * 8 && steady.launches <= 8 && steady.waits <= 2, "{steady:?}");
    }
}

#[test]
fn amg_cg_takes_one_graph_an_iteration() {
    let [apart, joined] = [0, 5000].map(|small| {
        let emulator = Emulator::with_small(small);
        // A weak smoother leaves enough iterations to count.
        let weak = Precond::amg().smoother(biloba::Smoother::L1Jacobi).sweeps(1);
        let steady = of_eight_iterations(&on(&emulator), &emulator, Method::cg().precond(weak));
        assert_eq!((steady.launches, steady.graph_launches, steady.graphs_built), (8, 8, 0));
        assert!(steady.waits <= 2, "{steady:?}");
        steady.kernels / 8
    });
    println!("an iteration has {apart} kernels, and {joined} with the small levels in one");
    assert!(joined + 6 <= apart);
}

#[test]
fn nonsymmetric_methods_with_multigrid_wait_once_in_four_iterations() {
    for method in [Method::bicgstab(), Method::fgmres()] {
        // A weak cycle leaves enough iterations to count.
        let weak = Precond::amg()
            .coarsening(biloba::Coarsening::Plain)
            .smoother(biloba::Smoother::L1Jacobi)
            .sweeps(1);
        let emulator = Emulator::new();
        let steady = of_eight_iterations(&on(&emulator), &emulator, method.precond(weak));
        assert!(steady.waits <= 2, "{steady:?}");
    }
}

#[test]
fn dropped_memory_is_reused_and_all_is_given_back() {
    let emulator = Emulator::new();
    let (room, context) = (emulator.state.lock().unwrap().room, on(&emulator));
    let rows = Partition::uniform(&context, 1000).unwrap();
    let kept = Vector::from_fn(&rows, |i| i as f64).unwrap();
    drop(kept.duplicate().unwrap());
    let again = counted(&emulator, || drop(Vector::from_fn(&rows, |_| 1.0).unwrap()));
    assert_eq!((again.allocations, again.waits), (0, 0), "neither the upload nor the drop waits");
    // Memory that lies idle makes way for a request of another size.
    emulator.state.lock().unwrap().room -= room - 100_000;
    let left = emulator.state.lock().unwrap().room as u64;
    drop(Vector::<f64>::zeros(&Partition::uniform(&context, left / 8 + 500).unwrap()).unwrap());
    drop((kept, rows, context));
    assert_eq!(emulator.state.lock().unwrap().room, 100_000);
}

gpu_tests!(looking_ahead_ends_where_the_host_does);

fn looking_ahead_ends_where_the_host_does(machine: Machine) {
    let context = machine.builder().build(&Communicator::solo()).unwrap();
    let a = problems::poisson::<f64>(&context, &[19, 13]).unwrap();
    let jacobi = Method::cg().precond(Precond::jacobi());
    let others = [Method::fcg(), Method::bicgstab(), Method::fgmres().restart(3)];
    let others = others.map(|it| it.precond(Precond::amg().precision(biloba::Precision::F64)));
    for method in others.into_iter().chain([jacobi.clone()]) {
        // Each place within the interval between two waits.
        for digits in 1..6 {
            assert_eq!(ends_alike(&a, method.clone().rtol(0.1f64.powi(digits))), Reason::Converged);
            assert_eq!(
                ends_alike(&a, method.clone().rtol(0.0).max_iters(digits as usize)),
                Reason::MaxIterations
            );
        }
    }
    assert_eq!(ends_alike(&a.shift(-0.5).unwrap(), jacobi.clone()), Reason::Indefinite);
    assert_eq!(
        ends_alike(&a.scale(0.0).unwrap(), Method::cg().precond(Precond::none())),
        Reason::Breakdown
    );
    let turn = |i, j| C64::from_polar(1.0, 0.3 * (i as f64 - j as f64));
    let hermitian = a.convert::<C64>().unwrap().map(|i, j, value| value * turn(i, j)).unwrap();
    assert_eq!(ends_alike(&hermitian, Method::fcg().precond(Precond::jacobi())), Reason::Converged);

    // A callback sees each iteration before the next is made.
    let b = Vector::from_fn(a.row_partition(), |i| (i % 11) as f64).unwrap();
    let (mut stopped, mut limited) =
        (Vector::zeros(a.row_partition()).unwrap(), Vector::zeros(a.row_partition()).unwrap());
    let mut solver = jacobi.clone().build(&a).unwrap();
    solver.on_iteration(|at| {
        if at.iteration == 6 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let report = solver.try_solve(&b, &mut stopped).unwrap().report;
    assert_eq!((report.reason, report.iterations), (Reason::Stopped, 6));
    assert_eq!(
        jacobi
            .max_iters(6)
            .build(&a)
            .unwrap()
            .try_solve(&b, &mut limited)
            .unwrap()
            .report
            .iterations,
        6
    );
    limited.axpy(-1.0, &stopped).unwrap();
    assert!(limited.norm(Norm::Max).unwrap() < 1e-10);

    // Its own work on the GPU is done in the last iteration too.
    let (mut counter, mut solver) =
        (Vector::<f64>::zeros(a.row_partition()).unwrap(), Method::cg().build(&a).unwrap());
    let ones = Vector::from_fn(a.row_partition(), |_| 1.0).unwrap();
    solver.on_iteration(move |at| {
        counter.axpy(1.0, &ones).unwrap();
        assert_eq!(counter.norm(Norm::Max).unwrap(), at.iteration as f64);
        ControlFlow::Continue(())
    });
    solver.solve(&b, &mut stopped).unwrap();
}

/// Compares one column, for which the GPU keeps the scalars, with two equal ones, for which the host does.
fn ends_alike<T: Scalar>(a: &Matrix<T>, method: Method) -> Reason {
    let values: Vec<_> = (0..a.shape().0).map(|i| T::from_real((i % 11) as f64)).collect();
    let [ahead, waiting] = [1, 2].map(|columns| {
        let mut b = Vector::zeros_with_columns(a.row_partition(), columns).unwrap();
        let (mut x, mut solver) = (b.duplicate().unwrap(), method.build(a).unwrap());
        b.set_local(&values.repeat(columns)).unwrap();
        let report = solver.try_solve(&b, &mut x).unwrap().report;
        (report.reason, report.iterations, solver.history().to_vec(), x.to_local_vec().unwrap())
    });
    assert_eq!(
        (ahead.0, ahead.1, ahead.2.len()),
        (waiting.0, waiting.1, waiting.2.len()),
        "{method:?}"
    );
    let size = ahead.3.iter().fold(0.0, |most, x| x.modulus().max(most));
    assert!(
        ahead
            .3
            .iter()
            .zip(&waiting.3)
            .all(|(x, y)| (x.to_c64() - y.to_c64()).norm() <= 1e-9 * size)
    );
    assert!(ahead.2.iter().zip(&waiting.2).all(|(x, y)| (x - y).abs() <= 1e-3 * y));
    ahead.0
}
