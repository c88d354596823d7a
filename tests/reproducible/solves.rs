//! Every method, and every preconditioner that is allowed.

use biloba::ErrorKind::InvalidInput;
use biloba::{
    Assembly, C64, Coarsening, Context, Matrix, Method, NullSpace, Partition, Precision, Precond,
    Result, Scalar, Vector, f16,
};

use crate::coupled::{Flow, eddy_currents};
use crate::harness::{Machines, Record, Shape, matrix, vector};
use crate::layout::assert_fails;
use crate::support::Noise;

fn configurations() -> Vec<Method> {
    let methods = [
        Method::cg(),
        Method::fcg(),
        Method::pipecg(),
        Method::minres(),
        Method::bicgstab(),
        Method::cgs(),
        Method::idr(),
        Method::gmres(),
        Method::gmres().restart(6).basis_precision(Precision::F32),
        Method::fgmres(),
        Method::gcr(),
        Method::chebyshev(),
        Method::ir(),
    ];
    let polynomial = Precond::solver(Method::chebyshev().precond(Precond::jacobi()).max_iters(3));
    let others = [
        Method::cg().precond(Precond::none()),
        Method::pipecg().precond(Precond::block_jacobi().block_size(5)),
        Method::fcg().precond(polynomial.precision(Precision::F32)),
        Method::cg().precond(Precond::cholesky()),
        Method::gmres().precond(Precond::ldlt()),
        Method::gmres().precond(Precond::lu()),
        Method::auto(),
    ];
    methods.into_iter().map(|method| method.precond(Precond::jacobi())).chain(others).collect()
}

pub fn agree(machines: &Machines) {
    let few = |methods: Vec<Method>| -> Vec<_> {
        methods.into_iter().map(|method| method.max_iters(8)).collect()
    };
    let all = few(configurations());
    machines.compare((2, &[0, 2]), 200, &|partition, record| {
        solve::<f64>(partition, Shape::Stencil, &all, 1, record)?;
        solve::<C64>(partition, Shape::Mesh, &all, 2, record)?;
        solve::<f16>(partition, Shape::Arrow, &all[..1], 1, record)
    });
    machines.compare((2, &[1, 2]), 2400, &multigrid);
    machines.compare((1, &[1]), 1, &coupled);
    // To the end, and large enough for two threads and for the later stages of `auto`.
    let whole = [Method::auto(), Method::gmres().precond(Precond::block_jacobi()).rtol(1e-3)];
    machines.compare((1, &[1]), 17_000, &|partition, record| {
        solve::<f64>(partition, Shape::Stencil, &whole, 1, record)
    });
}

/// These systems deal out their own rows.
fn coupled(partition: &Partition, record: &mut Record) -> Result<()> {
    let (context, few) =
        (partition.context(), |precond| [Method::fgmres().max_iters(6).precond(precond)]);
    let flow = Flow { wind: 5.0, ..Flow::stokes(15) }.plain(context);
    solve_with(&flow, &few(Precond::field_split()), 2, record)?;
    solve_with(&eddy_currents(context, (7, 3), |height| height), &few(Precond::ams()), 1, record)
}

/// Three levels or more, with nodes of one row and of two, with modes, and with each coarsening.
fn multigrid(partition: &Partition, record: &mut Record) -> Result<()> {
    let (mut rows, mut noise) = (Assembly::new(partition), Noise(1));
    for i in (0..partition.global_len()).filter(|_| partition.context().comm().rank() == 0) {
        rows.add(i, i, 0.001);
        for j in [2, 61].into_iter().filter_map(|distance| i.checked_sub(distance)) {
            let weight = 0.1 + noise.value(f64::KIND).norm();
            rows.add_block(&[i, j], &[i, j], &[weight, -weight, -weight, weight]);
        }
    }
    let a = rows.finish()?;
    let modes =
        nalgebra::DMatrix::from_fn(a.shape().0 as usize, 2, |i, j| (i as f64).powi(j as i32));
    let modes = NullSpace::new(&Vector::from_nalgebra(partition, &modes)?)?;
    let amg = |method: Method| [method.max_iters(10).precond(Precond::amg())];
    for a in [a.clone(), a.clone().with_block_size(2)?, a.clone().with_near_null_space(&modes)?] {
        solve_with(&a, &amg(Method::cg()), 1, record)?;
    }
    for coarsening in [Coarsening::Semi, Coarsening::PetrovGalerkin, Coarsening::Plain] {
        let method = Method::bicgstab().max_iters(6).precond(Precond::amg().coarsening(coarsening));
        solve_with(&a, &[method], 1, record)?;
    }
    let units = Vector::from_fn(partition, |i| 1.0 + (i * i % 7) as f64)?;
    solve_with(&a.scale_by(Some(&units), Some(&units))?, &amg(Method::cg()), 1, record)?;
    let nodes = Partition::uniform(partition.context(), a.shape().0 / 2)?;
    let points = nalgebra::DMatrix::from_fn(nodes.global_len() as usize, 2, |i, j| {
        [i % 30, i / 30][j] as f64
    });
    let placed =
        a.clone().with_block_size(2)?.with_coordinates(&Vector::from_nalgebra(&nodes, &points)?)?;
    solve_with(&placed, &amg(Method::cg()), 1, record)?;
    solve_with(&a.convert::<C64>()?.shift(C64::new(0.0, 0.01))?, &amg(Method::gmres()), 1, record)
}

fn solve<T: Scalar>(
    partition: &Partition,
    shape: Shape,
    methods: &[Method],
    columns: usize,
    record: &mut Record,
) -> Result<()> {
    solve_with(&matrix::<T>(partition, shape)?, methods, columns, record)
}

fn solve_with<T: Scalar>(
    a: &Matrix<T>,
    methods: &[Method],
    columns: usize,
    record: &mut Record,
) -> Result<()> {
    let partition = a.row_partition();
    let b = vector(partition, columns, 1)?;
    for method in methods {
        let name = format!("{} in {}", method.to_toml()?, T::KIND);
        let (mut solver, mut x) =
            (method.build(a)?, Vector::zeros_with_columns(partition, columns)?);
        let report = solver.try_solve(&b, &mut x)?.report;
        let limited = report.reason == biloba::Reason::MaxIterations && report.true_residual < 0.7;
        assert!(report.converged() || limited, "{name}: {report}");
        let ends = [report.iterations as f64, report.true_residual];
        let course: Vec<_> = solver.history().iter().chain(&ends).map(C64::from).collect();
        record.values(&name, &course);
        record.vector(&name, &x)?;
    }
    Ok(())
}

pub fn are_refused_if_they_cannot(context: &Context) {
    let a = matrix::<f64>(&Partition::uniform(context, 30).unwrap(), Shape::Mesh).unwrap();
    let nested = Precond::solver(Method::gmres().precond(Precond::ilu()));
    let schwarz = Precond::schwarz(Precond::jacobi());
    for precond in [Precond::ic(), Precond::ilu(), Precond::ilut(), schwarz, nested] {
        assert_fails(precond.build(&a), InvalidInput, "block-jacobi");
        assert_fails(Method::auto().precond(precond).build(&a), InvalidInput, "not reproducible");
    }
    assert_fails(
        Precond::amg().smoother(biloba::Smoother::GaussSeidel).build(&a),
        InvalidInput,
        "chebyshev",
    );
    assert_fails(Method::cg().reorder(true).build(&a), InvalidInput, "not reproducible");
}
