//! What every Krylov method promises: on the CPU, alone and on ranks of which some have no rows,
//! and through the CUDA kernels. That a repeated solve allocates nothing is in `allocation.rs`.

mod adjoints;
mod convergence;
#[path = "../support/coupled.rs"]
mod coupled;
#[cfg(feature = "cuda")]
#[path = "../support/emulator/mod.rs"]
mod emulator;
mod endings;
#[path = "../support/fields.rs"]
mod fields;
mod harness;
#[path = "../support/layout.rs"]
mod layout;
mod operators;
#[path = "../support/mod.rs"]
mod support;

/// Declares a test on each machine, which runs these functions of a `Context`.
macro_rules! contract {
    ($group:ident: $($clause:ident),+) => {
        mod $group {
            fn run(context: &biloba::Context) {
                $(super::$clause(context);)+
            }

            biloba::comm::testing::rank_test!(cpu, [2, 4], |comm| run(&crate::layout::context(comm)));

            #[cfg(feature = "cuda")]
            fn run_alone(builder: biloba::ContextBuilder) {
                run(&builder.build(&biloba::comm::Communicator::solo()).unwrap());
            }

            #[cfg(feature = "cuda")]
            #[test]
            fn emulated() {
                run_alone(biloba::Context::builder().stand_in(crate::emulator::Emulator::new(), false));
            }

            #[cfg(feature = "cuda")]
            #[test]
            #[ignore = "needs a GPU"]
            fn hardware() {
                run_alone(biloba::Context::builder().device(biloba::DeviceKind::Cuda));
            }
        }
    };
}
pub(crate) use contract;
