//! Factorisations have no device form, and serve a GPU's vectors from the host.

use biloba::comm::Communicator;
use biloba::{Context, Method, Scalar, Vector, problems};

use crate::layout::context;
use crate::{Machine, gpu_tests};

gpu_tests!(on [2] => factors_follow_the_cpu);

fn factors_follow_the_cpu(machine: Machine, comm: &Communicator) {
    let (cpu, gpu) = (context(comm), machine.builder().build(comm).unwrap());
    for name in ["ic", "ilu", "ilut", "lu", "cholesky", "ldlt"] {
        assert_eq!(apply::<f64>(&gpu, name), apply::<f64>(&cpu, name), "{name}");
        assert_eq!(apply::<f32>(&gpu, name), apply::<f32>(&cpu, name), "{name}");
    }
}

fn apply<T: Scalar>(context: &Context, name: &str) -> Vec<f64> {
    let a = problems::poisson::<T>(context, &[5, 6]).unwrap();
    let method = Method::gmres().precond(name.parse().unwrap());
    let view = method.build(&a).unwrap().view().to_string();
    assert_eq!(view.contains("runs on the host"), context.gpu().is_some(), "{view}");
    let b = Vector::from_fn(a.row_partition(), |i| T::from_real((i % 5) as f64)).unwrap();
    let mut x = b.duplicate().unwrap();
    method.get_precond().build(&a).unwrap().apply(&b, &mut x).unwrap();
    x.to_local_vec().unwrap().into_iter().map(|value| value.to_c64().re).collect()
}
