use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use biloba::comm::testing::rank_test;
use biloba::{Method, Precond, Reason};

use crate::layout::context;
use crate::{LAPLACE, residual, stencil, vectors};

rank_test!(one_rank_can_stop_all, [3], |comm| {
    let a = stencil(&context(comm), 20, LAPLACE);
    let last = comm.rank() == comm.size() - 1;
    for method in [Method::cg(), Method::gmres()].map(|method| method.precond(Precond::jacobi())) {
        let (b, mut x) = vectors(a.row_partition());
        let mut solver = method.build(&a).unwrap();
        if last {
            solver.on_iteration(
                |progress| if progress.iteration == 17 { Break(()) } else { Continue(()) },
            );
        }
        let report = solver.try_solve(&b, &mut x).unwrap().report;
        assert_eq!(
            (report.reason, report.iterations, solver.history().len()),
            (Reason::Stopped, 17, 17)
        );
        for estimate in [solver.history()[16], report.true_residual] {
            assert!((estimate / residual(&a, &b, &x) - 1.0).abs() < 1e-9);
        }

        let limit = Duration::from_secs(if last { 0 } else { 1000 });
        let report =
            method.max_time(limit).build(&a).unwrap().try_solve(&b, &mut x).unwrap().report;
        assert_eq!((report.reason, report.iterations), (Reason::TimeLimit, 1));
    }
});
