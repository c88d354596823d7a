//! The start and end of a process in a job.

use std::env;

use biloba_core::Result;

/// Where the launchers of Open MPI, of MPICH and its kin, and of MVAPICH put the job's size.
const SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"];

/// Where launchers that may leave the size out, such as `srun` with PMIx, put the rank.
const RANK_VARIABLES: [&str; 2] = ["PMIX_RANK", "PMI_RANK"];

/// Whether an MPI launcher started this process, judged by its environment. Not collective.
///
/// MPI is slow to start without a launcher, so a program can use this to choose
/// [`solo`](super::Communicator::solo) over [`world`](super::Communicator::world).
pub fn launched() -> bool {
    SIZE_VARIABLES.iter().chain(&RANK_VARIABLES).any(|name| env::var_os(name).is_some())
}

/// Whether the environment shows that this process is one of several ranks.
#[cfg(not(feature = "mpi"))]
pub(super) fn launched_with_others() -> bool {
    let exceeds =
        |name, bound| env::var(name).is_ok_and(|value| value.parse().unwrap_or(0) > bound);
    SIZE_VARIABLES.iter().any(|name| exceeds(name, 1))
        || RANK_VARIABLES.iter().any(|name| exceeds(name, 0))
}

/// Finalises MPI if biloba started it, and otherwise does nothing. Collective over all ranks.
///
/// This happens by itself when the process exits with status 0. Call it before all ranks exit
/// with another status by agreement, which would otherwise end the job as a failure of one.
/// Afterwards, calls on communicators of several ranks return an error.
pub fn finalize() -> Result<()> {
    #[cfg(feature = "mpi")]
    super::mpi::finalize()?;
    Ok(())
}
