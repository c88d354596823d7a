//! The matrix in a tar archive, as the SuiteSparse collection packs them.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use biloba_core::{Result, error};

/// Whether the first bytes of a file are those of a POSIX or a GNU archive.
pub(super) fn is_archive(start: &[u8]) -> bool {
    start.get(257..262) == Some(b"ustar")
}

/// Where the matrix is: the `.mtx` file that is named like its folder, or else the only one.
pub(super) fn matrix_in(archive: impl Read) -> Result<Range<u64>> {
    let damaged = |cause: io::Error| {
        error!(Format, "the tar archive is damaged: {}", cause.to_string().escape_debug())
    };
    let (mut archive, mut others) = (tar::Archive::new(archive), Vec::new());
    for entry in archive.entries().map_err(damaged)? {
        let entry = entry.map_err(damaged)?;
        let (path, start) = (entry.path().map_err(damaged)?, entry.raw_file_position());
        let is_market = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("mtx"));
        // macOS adds a file of attributes, `._NAME`, for each.
        let is_hidden = path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
        if entry.header().entry_type().is_file() && is_market && !is_hidden {
            let bytes = start..start.saturating_add(entry.size());
            if path.file_stem() == path.parent().and_then(Path::file_name) {
                return Ok(bytes);
            }
            others.push(bytes);
        }
    }
    match &others[..] {
        [only] => Ok(only.clone()),
        _ => Err(error!(
            InvalidInput,
            "this is a tar archive of {} .mtx files, and none is named like its folder: unpack it, \
             and name one",
            others.len()
        )),
    }
}

/// Some bytes of an archive. The rest is read too, since the checksum of gzip comes last.
pub(super) struct Member<R> {
    archive: R,
    before: u64,
    left: u64,
}

impl<R: Read> Member<R> {
    pub fn new(archive: R, bytes: Range<u64>) -> Self {
        Self { archive, before: bytes.start, left: bytes.end - bytes.start }
    }
}

impl<R: Read> Read for Member<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let skipped = if self.left == 0 { u64::MAX } else { std::mem::take(&mut self.before) };
        io::copy(&mut self.archive.by_ref().take(skipped), &mut io::sink())?;
        let got = self.archive.by_ref().take(self.left).read(buffer)?;
        if got == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(io::Error::new(io::ErrorKind::NotFound, "the tar archive is cut off"));
        }
        self.left -= got as u64;
        Ok(got)
    }
}
