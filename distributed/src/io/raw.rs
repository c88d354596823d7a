//! Files of any other kind, written with the same care.

use std::path::{Path, PathBuf};

use biloba_core::Result;

use super::stream::Stream;
use crate::Context;

/// A file of rank 0's bytes, such as a log or a picture, which appears whole or not at all.
#[derive(Debug)]
#[must_use = "nothing is written until `finish`"]
pub struct RawWriter {
    path: PathBuf,
    stream: Stream,
}

impl RawWriter {
    /// Starts a file, or says why it cannot be. Collective.
    pub fn create(context: &Context, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let stream =
            Stream::create(context, &path, false).map_err(|error| error.at(path.display()))?;
        Ok(Self { path, stream })
    }

    /// Puts rank 0's `bytes` in place of whatever had the file's name. Collective.
    pub fn finish(mut self, bytes: &[u8]) -> Result<()> {
        let written = self.stream.bytes(bytes).and_then(|()| self.stream.commit());
        written.map_err(|error| error.at(self.path.display()))
    }
}
