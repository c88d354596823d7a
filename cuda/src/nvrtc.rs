//! Compiles kernels with NVRTC, which needs no GPU.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Arc, LazyLock, Mutex};

use biloba_core::parallel::lock;
use biloba_core::{Result, ensure, error};

use crate::Module;
use crate::cache::Entry;
use crate::library::interface;

type Handle = *mut c_void;

interface! {
    nvrtcGetErrorString(c_int) -> *const c_char;
    nvrtcVersion(*mut c_int, *mut c_int) -> c_int;
    nvrtcGetNumSupportedArchs(*mut c_int) -> c_int;
    nvrtcGetSupportedArchs(*mut c_int) -> c_int;
    nvrtcCreateProgram(*mut Handle, *const c_char, *const c_char, c_int, *const c_void, *const c_void) -> c_int;
    nvrtcCompileProgram(Handle, c_int, *const *const c_char) -> c_int;
    nvrtcDestroyProgram(*mut Handle) -> c_int;
    nvrtcGetProgramLogSize(Handle, *mut usize) -> c_int;
    nvrtcGetProgramLog(Handle, *mut u8) -> c_int;
    nvrtcGetPTXSize(Handle, *mut usize) -> c_int;
    nvrtcGetPTX(Handle, *mut u8) -> c_int;
    nvrtcGetCUBINSize(Handle, *mut usize) -> c_int;
    nvrtcGetCUBIN(Handle, *mut u8) -> c_int;
}

/// The name without a version comes last, since it is that of a system's toolkit, which may be old.
static INTERFACE: LazyLock<Option<Interface>> =
    LazyLock::new(|| match std::env::var_os("BILOBA_NVRTC") {
        Some(file) => Interface::load(file),
        None => ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"]
            .into_iter()
            .find_map(Interface::load),
    });

impl Interface {
    fn get() -> Result<&'static Self> {
        INTERFACE.as_ref().ok_or_else(|| {
            error!(
                Device,
                "NVRTC (libnvrtc.so.13 or .12, or the file in BILOBA_NVRTC) was not found: install CUDA or the wheel \
                 nvidia-cuda-nvrtc (for CUDA 12, nvidia-cuda-nvrtc-cu12), and add its folder to LD_LIBRARY_PATH"
            )
        })
    }

    fn check(&self, status: c_int) -> Result<()> {
        // SAFETY: NVRTC returns a static string for any status.
        let words = || unsafe { CStr::from_ptr((self.nvrtcGetErrorString)(status)) };
        ensure!(status == 0, Device, "NVRTC failed: {}", words().to_string_lossy());
        Ok(())
    }
}

/// A module's code for one architecture.
#[derive(Debug)]
pub struct Compiled {
    /// What the driver loads: machine code, or PTX that ends in NUL.
    pub image: Vec<u8>,
    /// NVRTC's warnings, and each kernel's registers and memory. `None` if it came from the disk.
    pub log: Option<String>,
}

/// NVRTC's major and minor version, or an error unless a recent enough one can be loaded.
pub(crate) fn version() -> Result<(i32, i32)> {
    let (nvrtc, mut major, mut minor) = (Interface::get()?, 0, 0);
    // SAFETY: the pointers are to live integers.
    nvrtc.check(unsafe { (nvrtc.nvrtcVersion)(&mut major, &mut minor) })?;
    ensure!(major >= 12, Device, "NVRTC {major}.{minor} was found, but 12 or later is needed");
    Ok((major, minor))
}

/// The latest architecture that NVRTC knows, of those that a GPU of this capability can run.
pub(crate) fn architecture_for(capability: i32) -> Result<i32> {
    let (nvrtc, (major, minor), mut count) = (Interface::get()?, version()?, 0);
    // SAFETY: the pointers are to a live integer, and to as many as NVRTC has asked for.
    let known = unsafe {
        nvrtc.check((nvrtc.nvrtcGetNumSupportedArchs)(&mut count))?;
        let mut known = vec![0; count as usize];
        nvrtc.check((nvrtc.nvrtcGetSupportedArchs)(known.as_mut_ptr())).map(|()| known)?
    };
    known.into_iter().filter(|&known| known <= capability).max().ok_or_else(|| {
        error!(
            Device,
            "a GPU of compute capability {}.{} is too old for NVRTC {major}.{minor}: use an earlier NVRTC",
            capability / 10,
            capability % 10
        )
    })
}

/// The module for a compute capability, such as 90. It comes from the disk if any process has compiled it.
pub fn load(module: Module, capability: i32) -> Result<Arc<Compiled>> {
    type Loaded = HashMap<(Module, i32), Arc<Compiled>>;
    static LOADED: LazyLock<Mutex<Loaded>> = LazyLock::new(Mutex::default);
    let mut loaded = lock(&LOADED);
    if let Some(compiled) = loaded.get(&(module, capability)) {
        return Ok(compiled.clone());
    }
    let job = Job::new(module, capability)?;
    let entry = Entry::new(&[&job.source, &job.options.join(" "), &format!("{:?}", version()?)]);
    let compiled = match entry.as_ref().and_then(Entry::read) {
        Some(image) => Compiled { image, log: None },
        // A cache that cannot be written only costs time.
        None => {
            job.run().inspect(|compiled| drop(entry.map(|entry| entry.write(&compiled.image))))?
        }
    };
    Ok(loaded.entry((module, capability)).or_insert(compiled.into()).clone())
}

/// As [`load`], with no cache.
pub fn compile(module: Module, capability: i32) -> Result<Compiled> {
    Job::new(module, capability)?.run()
}

struct Job {
    source: String,
    options: Vec<String>,
    /// Machine code also loads in a driver of an earlier minor version than NVRTC's, and PTX does not. So
    /// PTX is only for a GPU that NVRTC does not know, whose driver compiles it further.
    is_ptx: bool,
}

impl Job {
    fn new(module: Module, capability: i32) -> Result<Self> {
        let architecture = architecture_for(capability)?;
        let is_ptx = architecture != capability;
        let target =
            format!("--gpu-architecture={}_{architecture}", if is_ptx { "compute" } else { "sm" });
        // With a driver present, later versions keep a cache of their own, and a hit leaves no log.
        let uncached = (version()? >= (12, 9)).then_some("--no-cache");
        let options = [&target, "--std=c++17", "-default-device", "--ptxas-options=-v"];
        let options = options.into_iter().chain(uncached).map(String::from).collect();
        Ok(Self {
            source: [include_str!("../kernels/ptx.cuh"), &module.source()].concat(),
            options,
            is_ptx,
        })
    }

    fn run(&self) -> Result<Compiled> {
        let text = |it: &String| CString::new(&**it).expect("the sources and options hold no NUL");
        let (nvrtc, source, none) = (Interface::get()?, text(&self.source), std::ptr::null());
        let options: Vec<_> = self.options.iter().map(text).collect();
        let options: Vec<_> = options.iter().map(|it| it.as_ptr()).collect();
        let mut program = std::ptr::null_mut();
        // SAFETY: the program is alive until it is destroyed, and each buffer has the size asked for.
        unsafe {
            nvrtc.check((nvrtc.nvrtcCreateProgram)(
                &mut program,
                source.as_ptr(),
                c"biloba.cu".as_ptr(),
                0,
                none,
                none,
            ))?;
            let fetch = |size: unsafe extern "C" fn(_, _) -> _,
                         copy: unsafe extern "C" fn(_, _) -> _| {
                let mut len = 0;
                nvrtc.check(size(program, &raw mut len))?;
                let mut bytes = vec![0u8; len];
                nvrtc.check(copy(program, bytes.as_mut_ptr())).map(|()| bytes)
            };
            let status =
                (nvrtc.nvrtcCompileProgram)(program, options.len() as c_int, options.as_ptr());
            let compiled =
                fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).and_then(|log| {
                    let log = String::from_utf8_lossy(&log).trim_end_matches('\0').to_owned();
                    ensure!(
                        status == 0,
                        Device,
                        "NVRTC cannot compile with {}: {log}",
                        self.options[0]
                    );
                    let image = match self.is_ptx {
                        true => fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX),
                        false => fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
                    };
                    image.map(|image| Compiled { image, log: Some(log) })
                });
            (nvrtc.nvrtcDestroyProgram)(&mut program);
            compiled
        }
    }
}
