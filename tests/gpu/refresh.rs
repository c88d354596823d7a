//! New values, whose numeric work the GPU does.

use biloba::comm::Communicator;
use biloba::{
    C64, Context, ErrorKind, Matrix, Method, NullSpace, Precision, Precond, Scalar, Vector,
    problems,
};

use crate::layout::assert_fails;
use crate::{Machine, gpu_tests};

gpu_tests!(on [3] => a_refreshed_hierarchy_follows_the_cpu);

fn a_refreshed_hierarchy_follows_the_cpu(machine: Machine, comm: &Communicator) {
    // Aggregates depend on the threads.
    let contexts =
        [Context::builder(), machine.builder()].map(|it| it.threads(1).build(comm).unwrap());
    follows_the_cpu(&contexts, |context| problems::poisson::<f64>(context, &[50, 45]).unwrap());
    follows_the_cpu(&contexts, |context| problems::poisson::<C64>(context, &[20, 17]).unwrap());
    follows_the_cpu(&contexts, |context| {
        // Two unknowns at each node, with dense blocks between neighbours.
        let rows = biloba::Partition::uniform(context, 1800).unwrap();
        let mut entries = biloba::Assembly::new(&rows);
        for node in rows.owned().filter(|row| row % 2 == 0).map(|row| row / 2) {
            for other in [1, 30].into_iter().filter_map(|step| node.checked_sub(step)) {
                let places = [2 * node, 2 * node + 1, 2 * other, 2 * other + 1];
                // On a regular grid, rounding would break ties among the interpolation's blocks.
                let stiffness = 1.5 + ((node * 31 + other) as f64).sin();
                let spring = |at: usize| {
                    stiffness
                        * [[2.0, 0.5], [0.5, 1.0]][at / 4 % 2][at % 2]
                        * if at / 8 == at % 4 / 2 { 1.01 } else { -1.0 }
                };
                entries.add_block(&places, &places, &std::array::from_fn::<f64, 16, _>(spring));
            }
        }
        let modes =
            NullSpace::rigid_body_modes(&rows, |node| [node / 30, node % 30].map(|at| at as f64))
                .unwrap();
        entries.finish().unwrap().with_block_size(2).unwrap().with_near_null_space(&modes).unwrap()
    });
}

/// One step of refinement is one cycle, which shows every level.
fn follows_the_cpu<T: Scalar>(contexts: &[Context; 2], matrix: impl Fn(&Context) -> Matrix<T>) {
    let [expected, found] = contexts.each_ref().map(|context| {
        let a = matrix(context);
        let b = Vector::from_fn(a.row_partition(), |i| T::from_real((i % 11) as f64)).unwrap();
        let mut solver = Method::ir()
            .max_iters(1)
            .precond(Precond::amg().precision(Precision::F64))
            .build(&a)
            .unwrap();
        [1.0, 2.5].map(|strength| {
            let factor = |i: u64| 1.0 + 0.1 * strength * (i % 5) as f64;
            let mut new =
                a.map(|i, j, value| T::from_c64(value.to_c64() * factor(i) * factor(j))).unwrap();
            if let Some(gpu) = context.gpu() {
                let values = gpu.upload(&new.local_values()).unwrap();
                assert_fails(
                    a.with_gpu_values(values.slice(0..1)),
                    ErrorKind::InvalidInput,
                    "1 values were given",
                );
                new = a.with_gpu_values(&values).unwrap();
            }
            solver.refresh(&new).unwrap();
            let mut x = Vector::zeros(a.row_partition()).unwrap();
            assert_eq!(solver.try_solve(&b, &mut x).unwrap().report.iterations, 1);
            x.to_local_vec().unwrap()
        })
    });
    let size = expected.iter().flatten().fold(0.0, |most, x| x.modulus().max(most));
    let pairs = expected.iter().flatten().zip(found.iter().flatten());
    let error = pairs.fold(0.0, |most, (x, y)| (x.to_c64() - y.to_c64()).norm().max(most));
    assert!(size > 0.0 && error <= 1e-9 * size, "off by {error} of {size}");
}
