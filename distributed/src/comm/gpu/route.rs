//! Which way a GPU's buffers travel.

use biloba_core::{Result, ensure, error};

use crate::comm::Route;

/// The routes that all ranks have and may use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    nccl: bool,
    cuda_aware: bool,
    staged: bool,
}

impl Offer {
    pub fn new(
        forced: Option<Route>,
        nccl: bool,
        own_gpus: bool,
        cuda_aware: bool,
    ) -> Result<Self> {
        match forced {
            Some(Route::Nccl) => {
                ensure!(own_gpus, Device, "NCCL needs a GPU for each rank, but ranks share one");
                ensure!(nccl, Device, "NCCL (libnccl.so.2) was not found on every rank");
            }
            Some(Route::CudaAwareMpi) => {
                ensure!(cuda_aware, Device, "MPI does not say that it is CUDA-aware");
            }
            _ => {}
        }
        let allows = |route| forced.is_none_or(|forced| forced == route);
        Ok(Self {
            nccl: nccl && own_gpus && allows(Route::Nccl),
            cuda_aware: cuda_aware && allows(Route::CudaAwareMpi),
            staged: allows(Route::Staged),
        })
    }

    pub fn first(self) -> Route {
        self.choose(true, true).expect("one route is always on offer")
    }

    /// The route for a call, given whether NCCL has it, and whether MPI has it with no operation
    /// that runs on the host.
    pub fn choose(self, in_nccl: bool, in_mpi: bool) -> Result<Route> {
        let routes = [
            (Route::Nccl, self.nccl && in_nccl),
            (Route::CudaAwareMpi, self.cuda_aware && in_mpi),
            (Route::Staged, self.staged),
        ];
        routes.into_iter().find_map(|(route, works)| works.then_some(route)).ok_or_else(|| {
            error!(Device, "the forced route, {}, lacks this type, operation or size", self.first())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_route_that_has_the_call_is_taken() {
        let all = Offer::new(None, true, true, true).unwrap();
        assert_eq!(all.choose(true, true), Ok(Route::Nccl));
        assert_eq!(all.choose(false, true), Ok(Route::CudaAwareMpi));
        assert_eq!(all.choose(false, false), Ok(Route::Staged));
        assert_eq!(Offer::new(None, true, false, false).unwrap().first(), Route::Staged);
    }

    #[test]
    fn a_forced_route_is_never_left() {
        let forced = |route| Offer::new(Some(route), true, true, true).unwrap();
        assert_eq!(forced(Route::Staged).first(), Route::Staged);
        assert!(forced(Route::Nccl).choose(false, true).is_err());
        assert!(forced(Route::CudaAwareMpi).choose(true, false).is_err());
        assert!(Offer::new(Some(Route::Nccl), true, false, true).is_err());
        assert!(Offer::new(Some(Route::Nccl), false, true, true).is_err());
    }
}
