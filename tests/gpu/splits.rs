//! Field splits and AMS are made of products and passes, so they run on a GPU as they are.

use biloba::comm::Communicator;
use biloba::{Context, Method, Precond};

use crate::coupled::{Flow, consistent, eddy_currents};
use crate::layout::context;
use crate::{Machine, gpu_tests};

gpu_tests!(on [2] => coupled_systems_follow_the_cpu);

fn coupled_systems_follow_the_cpu(machine: Machine, comm: &Communicator) {
    let (cpu, gpu) = (context(comm), machine.builder().build(comm).unwrap());
    for (found, expected) in residuals(&gpu).into_iter().zip(residuals(&cpu)) {
        assert!(expected < 0.5 && (found / expected - 1.0).abs() < 1e-2, "{found}, not {expected}");
    }
}

fn residuals(context: &Context) -> [f64; 2] {
    let cases = [
        (Flow::stokes(4).with_fields(context), Precond::field_split()),
        (eddy_currents(context, (11, 2), |_| 1.0), Precond::ams()),
    ];
    cases.map(|(a, precond)| {
        let (b, method) = (consistent(&a), Method::fgmres().max_iters(2).precond(precond));
        let mut x = biloba::Vector::zeros(a.row_partition()).unwrap();
        method.build(&a).unwrap().try_solve(&b, &mut x).unwrap().report.true_residual
    })
}
