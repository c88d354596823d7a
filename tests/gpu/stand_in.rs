//! The calls to NVIDIA's driver, in unchanged programs, on the stand-in of `libcuda.cpp`.
//!
//! `scripts/test` installs what they need: `cuda.h` under `CUDA_INCLUDE`, and NVRTC 12.0 in `OLD_NVRTC`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::{env, fs};

use biloba_cuda::Module;

use crate::emulator::compiler::{FLAGS, source};

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-in");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("flags"), FLAGS).unwrap();
    for module in Module::all() {
        let [text, built] = ["cpp", "so"].map(|it| folder.join(format!("{module:?}.{it}")));
        if fs::read_to_string(&text).ok() != Some(source(module)) {
            _ = fs::remove_file(built);
            fs::write(text, source(module)).unwrap();
        }
    }
    let mut compiler = Command::new("c++");
    compiler.args([
        "-std=c++17",
        "-O1",
        "-shared",
        "-fPIC",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-isystem",
    ]);
    compiler.arg(env::var_os("CUDA_INCLUDE").expect("CUDA_INCLUDE names the folder of cuda.h"));
    compiler.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu/libcuda.cpp"));
    assert!(compiler.arg("-o").arg(folder.join("libcuda.so.1")).status().unwrap().success());
    // A system's own would otherwise be found under this name, which is tried first.
    fs::copy(folder.join("libcuda.so.1"), folder.join("libcuda.so")).unwrap();
    folder
});

fn on_stand_in(program: impl AsRef<OsStr>) -> Command {
    let others = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let libraries = env::join_paths([FOLDER.clone()].into_iter().chain(env::split_paths(&others)));
    let mut command = Command::new(program);
    command.env("LD_LIBRARY_PATH", libraries.unwrap()).env("STAND_IN_FOLDER", &*FOLDER);
    command.env("STAND_IN_VERSION", "13000").env("BILOBA_KERNEL_CACHE", FOLDER.join("cache"));
    command
}

fn solve(settings: &[(&str, &str)]) -> Output {
    let mut program = on_stand_in(env!("CARGO_BIN_EXE_biloba"));
    program.args([
        "solve",
        "poisson2d:24",
        "--device",
        "cuda",
        "--solver",
        "cg",
        "--precond",
        "jacobi",
    ]);
    program.envs(settings.iter().copied()).output().unwrap()
}

#[track_caller]
fn assert_says(output: &Output, status: i32, words: &str) {
    let said = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    assert!(
        output.status.code() == Some(status) && said.contains(words),
        "{}: {said}",
        output.status
    );
}

#[test]
fn the_program_solves_and_a_failure_of_any_call_is_an_error() {
    assert_says(&solve(&[]), 0, "converged in");
    let calls = [
        "cuEventCreate 2",
        "cuMemAlloc_v2 3",
        "cuMemcpyAsync 2",
        "cuModuleLoadData 2",
        "cuLaunchKernel 5",
    ];
    for call in calls.into_iter().chain([
        "cuGraphAddKernelNode_v2 2",
        "cuGraphLaunch 3",
        "cuStreamSynchronize 4",
    ]) {
        assert_says(&solve(&[("STAND_IN_FAIL", call)]), 2, "told to fail");
    }
    assert_says(&solve(&[("STAND_IN_VERSION", "11080")]), 2, "12.0 is needed");
    assert_says(&solve(&[("STAND_IN_VERSION", "12000")]), 2, "put NVRTC 12 in its place");
}

#[test]
#[ignore = "needs NVRTC 12.0"]
fn a_driver_of_cuda_12_takes_the_nvrtc_that_is_named() {
    let old = env::var("OLD_NVRTC").expect("OLD_NVRTC names libnvrtc.so.12");
    assert_says(
        &solve(&[("STAND_IN_VERSION", "12000"), ("BILOBA_NVRTC", &old)]),
        0,
        "converged in",
    );
}

#[test]
#[ignore = "takes minutes"]
fn the_bundle_runs_its_tests_and_its_quick_mode() {
    let mut script =
        on_stand_in(env::var_os("BUNDLE_PYTHON").expect("BUNDLE_PYTHON names one with scipy"));
    script.args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/peers/gpu.py"), "--quick", "--tiny"]);
    script.args(["--seconds", "3000", "--biloba", env!("CARGO_BIN_EXE_biloba"), "--tests"]);
    let output = script.arg(env::current_exe().unwrap()).output().unwrap();
    assert_says(&output, 0, "test result: ok");
    println!("{}", String::from_utf8_lossy(&output.stdout));
}
