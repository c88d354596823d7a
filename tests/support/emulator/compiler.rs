//! Builds the kernel sources against `shim.hpp` with the C++ compiler, and calls them.

use std::collections::HashMap;
use std::ffi::{CStr, c_int};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use biloba_cuda::Module;
use libloading::Library;

/// A misaligned access traps, as it does on a GPU. Fortified `longjmp` would refuse the fibers.
pub const FLAGS: &str = "-std=c++17 -O1 -shared -fPIC -fno-strict-aliasing -U_FORTIFY_SOURCE \
                     -fcf-protection=none -fsanitize=alignment -fsanitize-undefined-trap-on-error";

/// # Safety
/// As for `Driver::launch`.
pub unsafe fn run(module: Module, kernel: &CStr, blocks: u32, arguments: &[u8]) {
    // The lock also keeps the shim's state to one kernel at a time.
    static LOADED: LazyLock<Mutex<HashMap<Module, Library>>> = LazyLock::new(Mutex::default);
    let mut loaded = LOADED.lock().unwrap();
    let library = loaded.entry(module).or_insert_with(|| load(module));
    // SAFETY: this is the signature that the shim's `ENTRY_POINT` gives, and the caller's promise.
    let status = unsafe {
        let entry = library.get::<unsafe extern "C" fn(*const u8, usize, u32) -> c_int>(kernel);
        entry.unwrap()(arguments.as_ptr(), arguments.len(), blocks)
    };
    assert!(status != 1, "{kernel:?} takes a parameter of another size");
    assert!(status == 0, "in {kernel:?}, some threads wait for others that never come");
}

pub fn source(module: Module) -> String {
    [include_str!("shim.hpp"), &module.source()].concat()
}

fn load(module: Module) -> Library {
    assert!(Module::all().contains(&module), "NVRTC is never tried on {module:?}");
    let source = source(module);
    let mut hasher = DefaultHasher::new();
    (&source, FLAGS).hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let path = folder.join(format!("kernels-{:016x}.so", hasher.finish()));
    if !path.exists() {
        // Several ranks may build it at once.
        let scratch = tempfile::tempdir_in(folder).unwrap();
        let (input, output) = (scratch.path().join("kernels.cpp"), scratch.path().join("out.so"));
        std::fs::write(&input, source).unwrap();
        let mut compiler = Command::new("c++");
        compiler.args(FLAGS.split_whitespace()).arg(input).arg("-o").arg(&output);
        assert!(compiler.status().expect("a C++ compiler").success(), "{module:?} does not build");
        std::fs::rename(output, &path).unwrap();
    }
    // SAFETY: the library has no initialisers.
    unsafe { Library::new(path) }.unwrap()
}
