//! The program in surroundings that fail it: a full disk, little memory, and the wrong launcher.
#![cfg(all(feature = "cli", target_os = "linux"))]

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

/// Runs `script` in a shell, where `$0` is the program.
fn shell(folder: &Path, script: &str) -> Output {
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_biloba")]).current_dir(folder).output().unwrap()
}

#[track_caller]
fn assert_refused(output: &Output, words: &str) {
    let says_so = String::from_utf8_lossy(&output.stderr).contains(words);
    assert!(output.status.code() == Some(2) && says_so, "{output:?}");
}

#[test]
fn a_plot_that_cannot_be_written_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, plot) = (folder.path(), folder.path().join("p.svg"));
    assert_refused(
        &shell(folder, "$0 solve poisson2d:9 --output x.mtx --plot no/p.svg"),
        "no/p.svg",
    );
    assert!(!folder.join("x.mtx").exists());

    fs::write(&plot, "old").unwrap();
    for command in ["solve", "info"] {
        let full = shell(
            folder,
            &format!("trap '' XFSZ; ulimit -f 1; $0 {command} poisson2d:9 --plot p.svg"),
        );
        assert_refused(&full, "p.svg: cannot write");
        assert_eq!(fs::read_to_string(&plot).unwrap(), "old");
        assert!(command == "info" || String::from_utf8_lossy(&full.stdout).contains("converged"));
    }
    let odd = "$0 convert poisson2d:2 a\u{ffff}.mtx && $0 info a\u{ffff}.mtx --plot p.svg";
    assert!(
        shell(folder, odd).status.success()
            && fs::read_to_string(&plot).unwrap().contains("a .mtx")
    );
}

#[test]
fn a_full_standard_error_changes_no_status() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("a.mtx"),
        "%%MatrixMarket matrix array real general\n2 2\n1\n1\n0\n1\n",
    )
    .unwrap();
    for (arguments, status) in [("missing.mtx", 2), ("--no-such-option", 2), ("a.mtx", 0)] {
        let output = shell(folder.path(), &format!("$0 solve {arguments} 2>/dev/full"));
        assert_eq!(output.status.code(), Some(status), "{arguments}");
    }
    let warned = shell(folder.path(), "$0 solve a.mtx; $0 solve a.mtx --symmetric --max-iters 0");
    assert_eq!(String::from_utf8_lossy(&warned.stderr).matches("only one triangle").count(), 1);
}

#[test]
fn an_output_follows_links_that_lead_nowhere_yet() {
    let folder = tempfile::tempdir().unwrap();
    let links =
        "mkdir d && ln -s ../target.mtx d/second && ln -s d/second first && ln -s loop loop";
    assert!(
        shell(folder.path(), &format!("{links} && $0 solve poisson2d:2 --output first"))
            .status
            .success()
    );
    assert!(folder.path().join("first").is_symlink() && folder.path().join("target.mtx").is_file());
    assert_refused(
        &shell(folder.path(), "$0 solve poisson2d:2 --output loop"),
        "loop: cannot write",
    );
}

#[test]
fn a_cap_on_memory_gives_an_error_or_a_result() {
    let folder = tempfile::tempdir().unwrap();
    let run = |megabytes: usize, arguments: &str| {
        shell(
            folder.path(),
            &format!(
                "ulimit -d {}; $0 solve {arguments} --threads 1 --max-iters 1",
                megabytes << 10
            ),
        )
    };
    for (refusals, megabytes) in (16..200).step_by(3).enumerate() {
        let output = run(megabytes, "poisson3d:40 --precond amg");
        if output.status.code() == Some(1) {
            return assert!(refusals >= 3, "it fits in {megabytes} MB");
        }
        assert_refused(&output, "out of memory");
    }
    panic!("it does not fit in 200 MB");
}

#[test]
#[cfg(feature = "mpi")]
fn the_launcher_of_another_mpi_is_refused() {
    let is_mpich = std::env::var("BILOBA_MPIEXEC").is_ok_and(|name| name.contains("mpich"));
    assert!(!is_mpich, "this needs a build for Open MPI");
    let folder = tempfile::tempdir().unwrap();
    for launch in ["mpiexec.mpich -n 2", "mpiexec.mpich -pmi-port -n 2"] {
        let solve = "$0 solve poisson2d:4 --output x.mtx";
        let output =
            shell(folder.path(), &format!("OMPI_MCA_btl=self OMPI_MCA_pml=ob1 {launch} {solve}"));
        assert_refused(&output, "MPI sees only one");
        assert!(!folder.path().join("x.mtx").exists());
    }
}
