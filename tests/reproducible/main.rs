//! A reproducible context gives the same bits on any layout.

#[path = "../support/coupled.rs"]
mod coupled;
mod harness;
#[path = "../support/layout.rs"]
mod layout;
mod operations;
mod solves;
mod sums;
#[path = "../support/mod.rs"]
mod support;

use biloba::Context;
use biloba::ErrorKind::InvalidInput;
use biloba::comm::Communicator;
use biloba::comm::testing::rank_test;

use crate::harness::Machines;
use crate::layout::assert_fails;

// One launch for each count, since starting the ranks takes longer than most of these.
rank_test!(the_bits_are_those_of_one_thread, [2, 3, 5], |comm| {
    let machines = Machines::new(comm);
    sums::agree_over_ranks(comm);
    operations::agree(&machines);
    solves::agree(&machines);
    solves::are_refused_if_they_cannot(&machines.all[0]);
    all_ranks_must_ask(comm);
});

fn all_ranks_must_ask(comm: &Communicator) {
    let split = Context::builder().reproducible(comm.rank() == 0).build(comm);
    match comm.size() {
        1 => assert!(split.unwrap().is_reproducible()),
        _ => assert_fails(split, InvalidInput, "only some ranks"),
    }
    let on_gpu = Context::builder().reproducible(true).device(biloba::DeviceKind::Cuda);
    assert_fails(on_gpu.build(comm), InvalidInput, "no reproducible mode");
}
