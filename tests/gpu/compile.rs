//! Every kernel variant through the real NVRTC, which needs no GPU.

use std::process::Command;
use std::{env, fs};

use biloba_cuda::{Module, nvrtc};

fn all_compile_cleanly(capability: i32) {
    for module in Module::all() {
        let compiled = nvrtc::compile(module, capability).unwrap();
        let log = compiled.log.unwrap();
        assert!(compiled.image.starts_with(b"\x7fELF"), "{module:?} gave no machine code");
        assert!(!log.contains("warning"), "{module:?}: {log}");
        // An array that left the registers would cost more traffic than the vectors do.
        let frames: Vec<_> = log.lines().filter(|line| line.contains("stack frame")).collect();
        let in_registers = frames.iter().all(|line| line.contains(" 0 bytes stack frame"));
        assert!(!frames.is_empty() && in_registers, "{module:?}: {log}");
        // A multiprocessor has 65,536 registers.
        let used = log
            .split("Used ")
            .skip(1)
            .map(|it| it.split(' ').next().unwrap().parse::<usize>().unwrap());
        let ceiling = match module {
            Module::Product { size: ..=3, compute, .. } if !compute.complex => 64,
            _ => 128,
        };
        assert!(
            used.max().unwrap() <= ceiling && !log.contains("out of range"),
            "{module:?}: {log}"
        );
        println!("{module:?}\n{log}");
    }
}

#[test]
fn for_sm_80() {
    all_compile_cleanly(80);
}

#[test]
fn for_sm_90() {
    all_compile_cleanly(90);
}

#[test]
fn a_gpu_that_nvrtc_does_not_know_gets_ptx_or_an_error() {
    let ptx = nvrtc::compile(Module::Pack(8), 990).unwrap().image;
    assert!(
        std::ffi::CStr::from_bytes_with_nul(&ptx)
            .unwrap()
            .to_str()
            .unwrap()
            .contains(".entry pack")
    );
    assert!(
        nvrtc::compile(Module::Pack(8), 35).unwrap_err().to_string().contains("3.5 is too old")
    );
}

#[test]
fn a_second_process_compiles_no_kernel() {
    const IS_CHILD: &str = "BILOBA_TEST_LOADS_KERNELS";
    if env::var_os(IS_CHILD).is_some() {
        let loaded = [(4, 80), (8, 80), (8, 90)]
            .map(|(bytes, on)| nvrtc::load(Module::Pack(bytes), on).unwrap());
        assert!(loaded.iter().all(|it| it.image.starts_with(b"\x7fELF")));
        return println!("compiled {}.", loaded.iter().filter(|it| it.log.is_some()).count());
    }
    let folder = tempfile::tempdir().unwrap();
    let run = || {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["compile::a_second_process_compiles_no_kernel", "--exact", "--nocapture"]);
        let output =
            child.env(IS_CHILD, "").env("BILOBA_KERNEL_CACHE", folder.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let racing =
        std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(run)).map(|it| it.join().unwrap()));
    assert!(racing.iter().any(|output| !output.contains("compiled 0.")));
    assert!(run().contains("compiled 0."));

    let files: Vec<_> =
        fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!(files.len(), 3);
    fs::write(&files[0], &fs::read(&files[0]).unwrap()[..100]).unwrap();
    assert!(run().contains("compiled 1."), "a damaged file is compiled again");
    assert!(run().contains("compiled 0."));
}
