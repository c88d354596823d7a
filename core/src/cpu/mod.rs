//! The CPU back end.

mod backend;
mod gauss_seidel;
mod matrix;
mod multi_vector;
mod pool;
mod process;
mod sweep;
mod team;
mod tile;
mod tile_binned;
mod triangles;

pub use backend::{Arithmetic, Cpu};
use biloba_base::cpu::convert;
pub use biloba_base::cpu::convert::{convert, convert_bytes};
pub use biloba_base::cpu::{Accumulation, ReduceOp, Simd, add_binned, reduce, rescale};
pub(crate) use biloba_base::cpu::{field, simd};
pub use gauss_seidel::GaussSeidel;
pub use matrix::{BlockShape, BoundaryRows, Values, narrowest};
pub use pool::{Placement, Pool, limit_threads, thread_limit};
pub(crate) use team::spin_until;
pub(crate) use triangles::Triangles;
