//! Every kernel variant through the real NVRTC, which needs no GPU.

use biloba_cuda::{Module, nvrtc};

fn all_compile_cleanly(capability: i32) {
    for module in Module::all() {
        let compiled = nvrtc::compile(module, capability).unwrap();
        let log = &compiled.log;
        assert!(compiled.cubin.starts_with(b"\x7fELF"), "{module:?} gave no machine code");
        assert!(!log.contains("warning"), "{module:?}: {log}");
        // An array that left the registers would cost more traffic than the vectors do.
        let frames: Vec<_> = log.lines().filter(|line| line.contains("stack frame")).collect();
        let in_registers = frames.iter().all(|line| line.contains(" 0 bytes stack frame"));
        assert!(!frames.is_empty() && in_registers, "{module:?}: {log}");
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
