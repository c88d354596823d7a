//! The current `x`, as a callback may ask for it.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use biloba::comm::testing::rank_test;
use biloba::{Method, Norm, Precond, Vector};

use crate::layout::context;
use crate::{LAPLACE, residual, stencil, vectors};

rank_test!(each_iterate_has_the_residual_that_is_told, [1, 3], |comm| {
    let a = stencil(&context(comm), 12, LAPLACE);
    let names =
        ["cg", "fcg", "pipecg", "minres", "bicgstab", "cgs", "idr", "gmres", "fgmres", "gcr"];
    let named = names.map(|name| name.parse::<Method>().unwrap().precond(Precond::ic()));
    let others = [
        Method::gmres().restart(4).precond(Precond::jacobi()).reorder(true),
        Method::auto().precond(Precond::cholesky()),
    ];
    for method in named.into_iter().chain(others) {
        let (mut solver, (b, mut x)) =
            (method.rtol(1e-6).build(&a).unwrap(), vectors(a.row_partition()));
        x.fill(0.25).unwrap();
        let mut unwatched = x.duplicate().unwrap();
        solver.solve(&b, &mut unwatched).unwrap();
        let (seen, rows) = (Arc::new(Mutex::new(Vec::new())), a.row_partition().clone());
        let list = seen.clone();
        solver.on_iterate(move |progress, current| {
            let mut x = Vector::<f64>::zeros(&rows).unwrap();
            current.copy_to(&mut x).unwrap();
            list.lock().unwrap().push((progress.residual, x));
            ControlFlow::Continue(())
        });
        solver.solve(&b, &mut x).unwrap();
        let seen = seen.lock().unwrap();
        // Past the tolerance, what is told may be a weighted residual.
        for (told, iterate) in seen.iter().take_while(|it| it.0 > 1e-6) {
            assert!((residual(&a, &b, iterate) / told - 1.0).abs() < 1e-6, "{solver:?}");
        }
        for other in [&seen.last().unwrap().1, &unwatched] {
            let mut change = other.duplicate().unwrap();
            change.axpy(-1.0, &x).unwrap();
            assert!(change.norm(Norm::Max).unwrap() < 1e-10, "{solver:?}");
        }
    }
});
