//! A build without MPI under a launcher.

use std::process::Command;
use std::{env, thread};

use biloba::comm::{Communicator, launched};

#[test]
fn several_ranks_are_refused() {
    if launched() {
        return println!("{:?}", Communicator::world());
    }
    let world_with = |variable, value| {
        let mut again = Command::new(env::current_exe().unwrap());
        again.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        String::from_utf8(again.env(variable, value).output().unwrap().stdout).unwrap()
    };
    assert!(world_with("PMI_SIZE", "1").contains("size: 1"));
    assert!(world_with("PMI_SIZE", "2").contains("--features mpi"));
    assert!(world_with("OMPI_COMM_WORLD_SIZE", "4").contains("--features mpi"));
}
