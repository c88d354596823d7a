//! Fails one allocation or one kernel on one rank, in turn, and expects the same ending on all.
//!
//! The count is of the whole process, so everything here runs in processes of its own.
#![cfg(feature = "mpi")]

#[path = "support/coupled.rs"]
mod coupled;
#[path = "support/fields.rs"]
mod fields;

use std::iter::StepBy;
use std::ops::Range;

use biloba::comm::Communicator;
use biloba::comm::testing::on_ranks;
use biloba::{
    Assembly, AssemblyPlan, Context, Matrix, Method, NullSpace, Operator, Partition, Precision,
    Precond, Result, Schur, Vector, io,
};
use biloba_core::faults::{self, Fault};

use crate::coupled::{Flow, dealt, eddy_parts};
use crate::fields::{Basis, Line};

/// Cases and calls are dealt to so many launches, so that the time limit of one suits each.
const GROUPS: usize = 5;
const PARTS: usize = 16;

struct Case<'a> {
    name: String,
    /// Whether it may leave a choice to `auto`, which passes over what does not fit in memory.
    may_choose: bool,
    run: Box<dyn Fn() -> Result<()> + 'a>,
}

impl<'a> Case<'a> {
    fn new(name: impl Into<String>, run: impl Fn() -> Result<()> + 'a) -> Self {
        Self { name: name.into(), may_choose: false, run: Box::new(run) }
    }
}

/// A square grid with springs to the ground, all of which one rank assembles.
fn membrane(rows: &Partition, edge: u64) -> Result<Matrix<f64>> {
    let mut entries = Assembly::new(rows);
    for i in (0..edge * edge).filter(|_| rows.context().comm().rank() == 1) {
        entries.add(i, i, 0.1);
        for j in [1, edge].into_iter().filter_map(|step| i.checked_sub(step)) {
            entries.add_block(&[i, j], &[i, j], &[1.0, -1.0, -1.0, 1.0]);
        }
    }
    entries.finish()
}

/// Set-up, a few iterations, a refresh, and a few more on two columns.
fn life_of(method: &Method, a: &Matrix<f64>) -> Result<()> {
    // New values, which have no format yet.
    let (rows, a) = (a.row_partition(), a.scale(2.0)?);
    let mut solver = method.clone().max_iters(2).build(&a)?;
    let _ =
        solver.try_solve(&Vector::from_fn(rows, |i| (i % 3) as f64)?, &mut Vector::zeros(rows)?)?;
    solver.refresh(&a.scale(3.0)?)?;
    let mut b = Vector::zeros_with_columns(rows, 2)?;
    rows.context().comm().agree(b.fill(1.0))?;
    solver.try_solve(&b, &mut Vector::zeros_with_columns(rows, 2)?).map(drop)
}

fn cases<'a>(context: &'a Context, folder: &'a std::path::Path) -> Vec<Case<'a>> {
    let a = membrane(&dealt(context, 256), 16).unwrap();
    let modes = NullSpace::rigid_body_modes(a.row_partition(), |node| {
        [node / 8, node % 8].map(|at| at as f64)
    });
    let elastic =
        a.clone().with_block_size(2).unwrap().with_near_null_space(&modes.unwrap()).unwrap();
    let floating =
        a.shift(-0.1).unwrap().with_null_space(&NullSpace::constants(a.row_partition()).unwrap());
    let units = Vector::from_fn(a.row_partition(), |i| 1.0 + (i * i % 7) as f64).unwrap();
    let scaled = a.scale_by(Some(&units), Some(&units)).unwrap();
    let windy = a.map(|i, j, value| if j > i { 0.1 * value } else { value }).unwrap();
    let pinned = a.map(|i, j, value| if i == j && i % 16 == 0 { 1e20 } else { value }).unwrap();
    let flow = Flow { is_enclosed: true, ..Flow::stokes(3) };
    let flow = flow.with_fields(context).with_schur(&flow.mass(context)).unwrap();
    let inner = Precond::solver(Method::gmres().max_iters(2).precond(Precond::jacobi()));

    let named =
        "none jacobi block-jacobi ic ilu ilut lu cholesky ldlt amg block-ic block-ilu".split(' ');
    let mut solves: Vec<_> =
        named.map(|name| (Method::gmres().precond(name.parse().unwrap()), a.clone())).collect();
    let around = |precond| Method::fgmres().precond(precond);
    solves.extend([
        (around(Precond::amg()), elastic),
        (around(Precond::amg()), scaled),
        (around(Precond::amg()), windy),
        (
            Method::cg().precond(Precond::amg().smoother(biloba::Smoother::GaussSeidel)),
            floating.unwrap(),
        ),
        (Method::pipecg().reorder(true).precond(Precond::jacobi().absolute(true)), pinned),
        (around(Precond::sequence([Precond::jacobi(), Precond::ilu()])), a.clone()),
    ]);
    let (line, parts) = (Line { cells: 3, order: 2, basis: Basis::Hierarchical }, [Precond::ilu()]);
    let tie = [(36, 0, 1.0), (0, 36, 1.0), (36, 30, -1.0), (30, 36, -1.0)];
    let tied = fields::matrix(context, &[&line.diffusion()[..], &tie].concat());
    let multipliers: Vec<_> = tied.row_partition().owned().map(|row| row as usize / 36).collect();
    solves.extend([
        (around(Precond::cpr()), fields::matrix(context, &fields::flood(6, 0))),
        (around(Precond::spectral_schwarz().subdomains(6).modes(1)), a.clone()),
    ]);
    let fully_named = solves.len();
    solves.extend([
        (Method::gmres(), a.clone()),
        (around(Precond::pmg().parts(parts.clone())), fields::matrix(context, &line.diffusion())),
        (around(Precond::elimination().parts(parts)), tied.with_fields(&multipliers).unwrap()),
        (around(Precond::field_split().schur(Schur::FixedStress)), flow.clone()),
        (Method::gmres().precond(Precond::schwarz(Precond::auto())), a.clone()),
        (around(Precond::field_split().decouple(true)), a.clone().with_block_size(2).unwrap()),
        (around(Precond::field_split()), flow.clone()),
        // The solver takes any inner solver or split to hold a choice, and rebuilds it if a refresh fails.
        (around(inner.clone().precision(Precision::F32)), a.clone()),
        (around(Precond::field_split().schur(Schur::Lsc).parts([Precond::jacobi(), inner])), flow),
    ]);
    let solve = |(number, (method, a)): (usize, (Method, Matrix<f64>))| Case {
        may_choose: number >= fully_named,
        ..Case::new(format!("solve {number}"), move || life_of(&method, &a))
    };
    let mut cases: Vec<_> = solves.into_iter().enumerate().map(solve).collect();

    let (eddies, gradient, points) = eddy_parts(context, (10, 2), |_| 1.0);
    let ams = move || {
        life_of(
            &Method::cg().precond(Precond::ams()),
            &eddies.clone().with_gradient(&gradient, &points)?,
        )
    };
    let algebra = move || {
        let a = membrane(&dealt(context, 36), 6)?;
        let own: Vec<_> = a.row_partition().owned().collect();
        let b = a.multiply(&a.adjoint()?)?.add_scaled(1.0, &a)?.convert::<f32>()?;
        b.submatrix(&own, &own)?.symmetry().map(drop)
    };
    let files = move || {
        for name in ["a.mtx", "a.petsc"] {
            io::write_matrix(&membrane(&dealt(context, 36), 6)?, folder.join(name))?;
            let reader = io::Reader::open_with(
                context,
                folder.join(name),
                io::ReadOptions::new().symmetric(true),
            )?;
            reader.vector::<f64>(reader.matrix::<f64>()?.row_partition(), 0)?;
        }
        Ok(())
    };
    let closure = move || {
        let (rows, matrix) = (a.row_partition(), a.scale(2.0)?);
        let own = Precond::ilu().build(&matrix)?;
        let b = Vector::from_fn(rows, |_| 1e30)?;
        own.apply(&b, &mut b.duplicate()?)?;
        let free = Operator::from_fn(rows, move |x, y| matrix.apply(x, y));
        Method::gmres()
            .max_iters(2)
            .build_with(free, own)?
            .try_solve(&b, &mut Vector::zeros(rows)?)
            .map(drop)
    };
    let stepping = move || {
        let rows = dealt(context, 256);
        let bars: Vec<_> = rows.owned().map(|i| [i, (i + 1) % 256]).collect();
        let mut plan = AssemblyPlan::from_elements(&rows, &bars)?.with_dirichlet(&[7], 1e9)?;
        let (mut b, mut x, mut solver) = (Vector::zeros(&rows)?, Vector::zeros(&rows)?, None);
        for k in [1.0, 1.1, 1.2] {
            let a =
                plan.assemble_with(|_, bar| bar.copy_from_slice(&[k + 9.0, -k, -k, k + 9.0]))?;
            plan.assemble_vector(&mut b, |_, load| load.fill(k))?;
            plan.impose(&x, &mut b)?;
            let solver = match &mut solver {
                Some(solver) => solver,
                none => none.insert(
                    Method::cg()
                        .rtol(0.1)
                        .precond(Precond::jacobi())
                        .projected_guess(2)
                        .build(&a)?,
                ),
            };
            solver.update(&a)?;
            solver.solve_slices(b.local()?, x.local_mut()?)?;
        }
        x.orthonormalize().map(drop)
    };
    cases.extend([
        Case::new("stepping", stepping),
        Case::new("ams", ams),
        Case::new("algebra", algebra),
        Case::new("files", files),
        Case::new("closure", closure),
    ]);
    cases
}

/// Fails those that are `chosen` of so many calls, for each case of a `group` and each kind of fault.
fn sweep(comm: &Communicator, group: usize, chosen: impl Fn(usize) -> StepBy<Range<usize>>) {
    let context = Context::builder().threads(1).build(comm).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let shared = comm.broadcast_vec(folder.path().to_str().unwrap().into(), 0).unwrap();
    let shared = std::path::PathBuf::from(String::from_utf8(shared).unwrap());
    let mut failures = 0;
    for Case { name, may_choose, run } in
        cases(&context, &shared).into_iter().skip(group).step_by(GROUPS)
    {
        // What a first run keeps, such as a pattern's format, later ones do not allocate.
        run().unwrap();
        for (fault, victim) in [(Fault::Allocation, 0), (Fault::Allocation, 2), (Fault::Kernel, 1)]
        {
            faults::arm(fault, None);
            run().unwrap();
            let calls = comm.broadcast_vec(vec![faults::disarm()], victim).unwrap()[0];
            for call in chosen(calls) {
                // If the ranks hang, the last line of their output says where.
                let place = format!("{name}: {fault:?} {call} of {calls} on rank {victim}");
                if comm.rank() == 0 {
                    println!("{place}");
                }
                faults::arm(fault, (comm.rank() == victim).then_some(call));
                let ending = run().map_err(|error| error.to_string()).err().unwrap_or_default();
                faults::disarm();
                let excused = comm.broadcast_vec(vec![u8::from(faults::was_excused())], victim);
                let may_pass =
                    fault == Fault::Allocation && (may_choose || excused.unwrap() == [1]);
                let first = comm.broadcast_vec(ending.clone().into_bytes(), 0).unwrap();
                assert_eq!(ending, String::from_utf8_lossy(&first), "{place}");
                assert!(
                    ending.contains("injected") || (ending.is_empty() && may_pass),
                    "{place}: {ending}"
                );
                failures += usize::from(!ending.is_empty());
            }
        }
    }
    comm.barrier().unwrap();
    assert!(failures > 100, "only {failures} calls failed");
}

#[test]
fn a_sample_of_failures_reaches_all_ranks() {
    for group in 0..GROUPS {
        on_ranks(&[3], |comm| {
            sweep(comm, group, |calls| (calls / 7 % 5..calls).step_by(calls / 10 + 1))
        });
    }
}

#[test]
#[ignore = "takes many minutes"]
fn every_failure_reaches_all_ranks() {
    for (group, part) in (0..GROUPS * PARTS).map(|launch| (launch / PARTS, launch % PARTS)) {
        on_ranks(&[3], |comm| sweep(comm, group, |calls| (part..calls).step_by(PARTS)));
    }
}
