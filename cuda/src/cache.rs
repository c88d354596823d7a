//! Compiled kernels on disk, so that only the first process waits for NVRTC.
//!
//! A file is named by the hash of all that went into it, and appears by an atomic rename, so ranks may
//! race to write it. It starts with the hash of its contents: a damaged one is compiled again.

use std::io::Write;
use std::path::PathBuf;
use std::{env, fs, io};

use atomic_write_file::AtomicWriteFile;
use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};

/// Where one module's code is kept.
pub(crate) struct Entry(PathBuf);

impl Entry {
    /// `None` if the cache is switched off, or the user has no folder for caches.
    pub fn new(key: &[&str]) -> Option<Self> {
        let folder = match env::var_os("BILOBA_KERNEL_CACHE") {
            Some(folder) => (!folder.is_empty()).then(|| PathBuf::from(folder)),
            None => etcetera::choose_base_strategy()
                .ok()
                .map(|folders| folders.cache_dir().join("biloba")),
        };
        Some(Self(folder?.join(format!("{:x}.kernels", Sha256::digest(key.join("\0"))))))
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let file = fs::read(&self.0).ok()?;
        let (hash, code) = file.split_at_checked(Sha256::output_size())?;
        (Sha256::digest(code)[..] == *hash).then(|| code.to_vec())
    }

    pub fn write(&self, code: &[u8]) -> io::Result<()> {
        self.0.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = AtomicWriteFile::open(&self.0)?;
        file.write_all(&[&Sha256::digest(code)[..], code].concat())?;
        file.commit()
    }
}
