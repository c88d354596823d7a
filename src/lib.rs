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
//! A call marked *collective* must be made by all ranks of the [`Context`], in the same order. If
//! it fails on one, it returns the same [`Error`] on all.
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `mpi` | off | Several ranks. Without it a program is one rank, on all cores. |
//! | `cuda` | off | NVIDIA GPUs. Building needs no CUDA toolkit. |
//! | `cli` | on | The `biloba` program. Libraries turn it off. |

pub use biloba_core::krylov::{Reason, Report};
pub use biloba_core::{
    C32, C64, Element, Error, ErrorKind, Precision, Result, Scalar, ScalarKind, Storage, WideScalar,
};
pub use biloba_distributed::{
    Assembly, Attempt, Context, ContextBuilder, DeviceKind, Ghosts, Matrix, MatrixNorm, Method,
    Norm, NullSpace, Operator, Partition, Phase, Precond, Profile, Progress, Rows, Smoother,
    Solver, Symmetry, Vector, View, comm, io, problems,
};
pub use half::{bf16, f16};
pub use num_complex::Complex;
