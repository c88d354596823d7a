//! Calls from the tasks of the application's own rayon pool.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use biloba::ErrorKind::InvalidInput;
use biloba::{Context, Method, Operator, Precond, Vector};
use rayon::prelude::*;

use crate::layout::assert_fails;
use crate::{LAPLACE, stencil, vectors};

#[test]
fn tasks_may_share_a_matrix_and_a_preconditioner() {
    let (done, waiting) = mpsc::channel();
    thread::spawn(move || {
        let (pool, context) = (
            rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap(),
            Context::local().unwrap(),
        );
        for _ in 0..10 {
            // The first product makes the format, on biloba's threads, while it holds the matrix.
            let a = stencil(&context, 30, LAPLACE);
            let factors = Precond::cholesky().build(&a).unwrap();
            let task = |_| {
                let (b, mut x) = vectors(a.row_partition());
                a.apply(&b, &mut x).unwrap();
                Method::cg().build_with(&a, &factors).unwrap().solve(&b, &mut x).unwrap().iterations
            };
            assert_eq!(pool.install(|| (0..16).into_par_iter().map(task).max()), Some(1));
        }
        done.send(()).unwrap();
    });
    waiting.recv_timeout(Duration::from_secs(100)).unwrap();
}

#[test]
fn an_operator_that_meets_itself_is_an_error() {
    let (a, itself) = (stencil(&Context::local().unwrap(), 3, LAPLACE), Arc::new(OnceLock::new()));
    let within: Arc<OnceLock<Operator<f64>>> = itself.clone();
    let looped = itself.get_or_init(|| {
        Operator::from_fn(a.row_partition(), move |x, y| within.get().unwrap().apply(x, y))
    });
    let (b, mut x): (Vector<f64>, _) = vectors(a.row_partition());
    assert_fails(looped.apply(&b, &mut x), InvalidInput, "from within itself");
}
