//! Compiles kernels with NVRTC, which needs no GPU.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::{Arc, LazyLock, Mutex};

use biloba_core::parallel::lock;
use biloba_core::{Error, Result, ensure, error};
use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;

use crate::Module;
use crate::cache::Entry;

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
    // SAFETY: loading NVIDIA's library has no other effect.
    let present = unsafe { sys::is_culib_present() };
    ensure!(
        present,
        Device,
        "NVRTC (libnvrtc.so.13 or .12) was not found: install CUDA or the wheel \
         nvidia-cuda-nvrtc (for CUDA 12, nvidia-cuda-nvrtc-cu12), and add its folder to LD_LIBRARY_PATH"
    );
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the pointers are to live integers.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result().map_err(failed)?;
    // `cudarc` also finds older ones, and panics at a function that they lack.
    ensure!(major >= 12, Device, "NVRTC {major}.{minor} was found, but 12 or later is needed");
    Ok((major, minor))
}

/// The latest architecture that NVRTC knows, of those that a GPU of this capability can run.
pub(crate) fn architecture_for(capability: i32) -> Result<i32> {
    let ((major, minor), mut count) = (version()?, 0);
    // SAFETY: the pointers are to a live integer, and to as many as NVRTC has asked for.
    let known = unsafe {
        sys::nvrtcGetNumSupportedArchs(&mut count).result().map_err(failed)?;
        let mut known = vec![0; count as usize];
        sys::nvrtcGetSupportedArchs(known.as_mut_ptr()).result().map_err(failed).map(|()| known)?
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
    options: [String; 4],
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
        let options =
            [&target, "--std=c++17", "-default-device", "--ptxas-options=-v"].map(String::from);
        Ok(Self {
            source: [include_str!("../kernels/ptx.cuh"), &module.source()].concat(),
            options,
            is_ptx,
        })
    }

    fn run(&self) -> Result<Compiled> {
        let source = CString::new(&*self.source).expect("the sources hold no NUL");
        let program = Program(result::create_program(&source, Some(c"biloba.cu")).map_err(failed)?);
        // SAFETY: the program is alive, the log ends in NUL, and the buffer has the size asked for.
        unsafe {
            let outcome = result::compile_program(program.0, &self.options);
            let log = result::get_program_log(program.0).map_err(failed)?;
            let log = CStr::from_ptr(log.as_ptr()).to_string_lossy().into_owned();
            outcome.map_err(|_| {
                error!(Device, "NVRTC cannot compile with {}: {log}", self.options[0])
            })?;
            let size = if self.is_ptx { sys::nvrtcGetPTXSize } else { sys::nvrtcGetCUBINSize };
            let copy = if self.is_ptx { sys::nvrtcGetPTX } else { sys::nvrtcGetCUBIN };
            let mut bytes = 0;
            size(program.0, &mut bytes).result().map_err(failed)?;
            let mut image = vec![0u8; bytes];
            copy(program.0, image.as_mut_ptr().cast()).result().map_err(failed)?;
            Ok(Compiled { image, log: Some(log) })
        }
    }
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is alive, and is not used again.
        let _ = unsafe { result::destroy_program(self.0) };
    }
}

fn failed(cause: NvrtcError) -> Error {
    error!(Device, "NVRTC failed: {:?}", cause.0)
}
