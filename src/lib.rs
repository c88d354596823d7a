//! Distributed sparse linear algebra, in every precision from f16 to complex f64.
//!
//! ```
//! use biloba::{Assembly, Context, Method, Partition, Precond, Vector};
//!
//! let n = 100;
//! let partition = Partition::uniform(&Context::world()?, n)?;
//! let mut rows = Assembly::new(&partition);
//! for i in partition.owned() {
//!     rows.add(i, i, 1.0);
//!     rows.add_block(&[i, (i + 1) % n], &[i, (i + 1) % n], &[1.0, -1.0, -1.0, 1.0]);
//! }
//! let a = rows.finish()?;
//! let (b, mut x) = (Vector::from_fn(&partition, |i| i as f64)?, Vector::zeros(&partition)?);
//! let mut solver = Method::cg().rtol(1e-10).precond(Precond::jacobi()).build(&a)?;
//! let report = solver.solve(&b, &mut x)?;
//! assert!(report.true_residual <= 1e-10);
//! # Ok::<(), biloba::Error>(())
//! ```
//!
//! # Where to look
//!
//! | To | Use |
//! |---|---|
//! | Choose ranks, threads and a device | [`Context`] |
//! | Divide the rows | [`Partition`] |
//! | Make a [`Matrix`] or a [`Vector`] | [`Assembly`], [`Csr`], [`Rows`], [`Ghosts`], [`io`], [`problems`] |
//! | Solve | [`Method`] and [`Precond`], which build a [`Solver`] |
//! | Step in time | [`AssemblyPlan`], [`Solver::update`], [`Method::projected_guess`] |
//! | Do without a matrix | [`Operator`] |
//! | Send your own data | [`comm`] |
//!
//! # Ranks
//!
//! A call marked *collective* must be made by all ranks of the [`Context`], in the same order and
//! on the same objects. If it fails on one, it returns the same [`Error`] on all. The exception is
//! a wrong argument to a [`Communicator`](comm::Communicator), which has rules of its own. All
//! other calls are local.
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `mpi` | off | Several ranks. Without it a program is one rank, on all cores. |
//! | `cuda` | off | NVIDIA GPUs. Building needs no CUDA toolkit. |
//! | `mumps` | off | [`Precond::mumps`], by linking to an installed MUMPS. It implies `mpi`. |
//! | `ptscotch` | off | [`Partitioner::PtScotch`], by linking to an installed PT-Scotch. It implies `mpi`. |
//! | `cli` | on | The `biloba` program. Libraries turn it off. |
//! | `testing` | off | `comm::testing`, which runs your tests on MPI ranks. |
//!
//! # Stability
//!
//! What is documented here keeps working in later releases, and so do stored
//! [configurations](Method::from_toml). The wording of messages and [views](View), the choices of
//! `auto` and the last bits of results may change. The crate `biloba-comm` is [`comm`] alone, with the
//! same promise. `biloba-base`, `biloba-core`, `biloba-distributed` and `biloba-cuda` are internal.
//!
//! Types of other crates that appear in signatures are exported here, so that you need not match
//! their versions: [`nalgebra`], [`nalgebra_sparse`], [`Complex`], the half types and `rsmpi`.
//! Traits come from `bytemuck` 1 (for [`MpiType`](comm::MpiType)), `num-traits` 0.2 (for
//! [`Scalar`]), `serde` 1 and, with `testing`, `proptest` 1.

#[doc(hidden)]
pub use biloba_core::Job;
pub use biloba_core::cpu::{limit_threads, thread_limit};
pub use biloba_core::factor::Inertia;
pub use biloba_core::krylov::{Cause, Reason, Report};
pub use biloba_core::{
    C32, C64, Element, Error, ErrorKind, Precision, Result, Scalar, ScalarKind, Storage, WideScalar,
};
/// The `mpi` crate, in the version whose communicators [`Context::mpi`] takes.
#[cfg(feature = "mpi")]
pub use biloba_distributed::rsmpi;
pub use biloba_distributed::{
    Assembly, AssemblyPlan, Attempt, Batch, Coarsening, ColumnView, ColumnViewMut, Context,
    ContextBuilder, Csr, CsrIndex, Current, DeviceKind, Ghosts, LogDeterminant, Matrix, MatrixNorm,
    Method, Norm, NullSpace, Operator, Partition, Partitioner, Phase, Precond, Profile, Progress,
    Rows, Schur, Smoother, Solver, Split, Symmetry, Transposition, Triangle, Update, Vector, View,
    comm, io, nalgebra, nalgebra_sparse, problems,
};
pub use half::{bf16, f16};
pub use num_complex::Complex;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

// Applications may rely on these, so they are as much a part of the interface as a signature.
const _: () = {
    const fn shared_by_threads<S: Send + Sync>() {}
    const fn moved_between_threads<S: Send>() {}
    shared_by_threads::<(Context, Partition, Vector<f64>, Matrix<f64>, Assembly<f64>, Ghosts)>();
    shared_by_threads::<(Operator<f64>, NullSpace<f64>, Method, Error)>();
    shared_by_threads::<(comm::Communicator, comm::Groups, comm::OpManager<f64>)>();
    moved_between_threads::<(Solver<f64>, AssemblyPlan<f64>, comm::Request<f64>, comm::Window<f64>)>(
    );
};
