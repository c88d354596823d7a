//! The CUDA back end. Each test runs as `emulated`, on the CPU, and as `hardware`, on a real GPU.
//! The latter are ignored unless asked for, and fail without one.

mod collectives;
mod compile;
#[path = "../support/coupled.rs"]
mod coupled;
#[path = "../support/emulator/mod.rs"]
mod emulator;
mod factors;
mod failures;
#[path = "../support/kernels/mod.rs"]
mod kernels;
mod launches;
#[path = "../support/layout.rs"]
mod layout;
mod local;
#[path = "../support/domains.rs"]
mod models;
#[cfg(feature = "mpi")]
mod nccl;
mod refresh;
mod solves;
mod splits;
#[cfg(feature = "cli")]
mod stand_in;
#[path = "../support/mod.rs"]
mod support;

use std::sync::Arc;

use biloba::comm::Communicator;
use biloba::{Context, ContextBuilder, DeviceKind};
use biloba_core::Device;
use biloba_core::cpu::{Cpu, Simd};
use biloba_cuda::{Choice, Driver, Gpu, Nvidia};

use crate::emulator::Emulator;

/// What runs the kernels.
#[derive(Clone, Copy, PartialEq)]
enum Machine {
    Emulated,
    /// Each rank on an emulator of its own, joined by a stand-in for NCCL.
    #[cfg_attr(not(feature = "mpi"), allow(dead_code))]
    EmulatedWithNccl,
    Hardware,
}

impl Machine {
    fn device(self) -> Device {
        let driver: Arc<dyn Driver> = match self {
            Self::Emulated | Self::EmulatedWithNccl => Emulator::new(),
            Self::Hardware => Arc::new(Nvidia::open(Choice::Index(0)).unwrap()),
        };
        Arc::new(Gpu::new(driver, Cpu::new(2, Simd::best()).unwrap()))
    }

    fn builder(self) -> ContextBuilder {
        match self {
            Self::Emulated => Context::builder().stand_in(Emulator::new(), false),
            Self::EmulatedWithNccl => Context::builder().stand_in(Emulator::for_nccl(), false),
            Self::Hardware => Context::builder().device(DeviceKind::Cuda),
        }
    }

    /// One context for each route that can be had. Any MPI can use the emulator's memory.
    fn contexts(self, comm: &Communicator) -> Vec<Context> {
        let other = match self {
            Self::Emulated => self.builder().stand_in(Emulator::new(), true),
            Self::EmulatedWithNccl => return vec![self.builder().build(comm).unwrap()],
            Self::Hardware => self.builder().route(biloba::comm::Route::Staged),
        };
        let builders = [self.builder(), other].into_iter().take(comm.size());
        builders.map(|builder| builder.build(comm).unwrap()).collect()
    }
}

/// Declares the tests of a function of a [`Machine`], or of a machine and a communicator.
macro_rules! gpu_tests {
    ($($name:ident),+) => {$(
        mod $name {
            #[test]
            fn emulated() {
                super::$name(crate::Machine::Emulated);
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn hardware() {
                super::$name(crate::Machine::Hardware);
            }
        }
    )+};
    (on $counts:expr => $($name:ident),+) => {$(
        mod $name {
            use biloba::comm::{Communicator, testing};

            use crate::Machine;

            testing::rank_test!(emulated, $counts, |comm| super::$name(Machine::Emulated, comm));

            #[test]
            #[ignore = "needs a GPU"]
            fn hardware() {
                super::$name(Machine::Hardware, &Communicator::solo());
            }

            #[test]
            #[ignore = "needs a GPU and MPI"]
            fn hardware_on_two_ranks() {
                testing::on_ranks(&[2], |comm| super::$name(Machine::Hardware, comm));
            }
        }
    )+};
}
pub(crate) use gpu_tests;
