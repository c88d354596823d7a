//! A file that many threads read at once, each at its own place.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use biloba_core::{Error, Result, ensure, error};
use flate2::bufread::MultiGzDecoder;

use super::archive;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// DEFLATE spends at least 2 bits on 258 bytes (RFC 1951).
const GZIP_MAX_RATIO: u64 = 1032;

#[derive(Debug)]
pub(super) struct Input {
    file: File,
    pub path: PathBuf,
    /// The length on disk.
    pub len: u64,
    gzip: bool,
    /// Where in an archive the contents are, after decompression.
    member: Option<Range<u64>>,
    /// If they are the archive's matrix, all that was found there.
    parts: Option<archive::Parts>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        // Ask first: opening a pipe waits for its writer.
        let metadata = path.metadata().map_err(read_error)?;
        ensure!(!metadata.is_dir(), Io, "is a directory, not a file");
        ensure!(
            metadata.is_file(),
            Io,
            "is a pipe or a device, which ranks cannot read in parts: save it to a file"
        );
        let file = File::open(path).map_err(read_error)?;
        let len = file.metadata().map_err(read_error)?.len();
        ensure!(len > 0, Format, "the file is empty");
        let mut input =
            Self { file, path: path.to_owned(), len, gzip: false, member: None, parts: None };
        input.gzip = input.bytes(0..2)? == GZIP_MAGIC;
        let mut start = Vec::new();
        // A failure here recurs when the header is read, and is reported with its line.
        _ = input.contents().take(512).read_to_end(&mut start);
        if archive::is_archive(&start) && !start.starts_with(b"%") {
            let parts = archive::Parts::of(input.contents())?;
            (input.member, input.parts) = (Some(parts.matrix.clone()), Some(parts));
        }
        Ok(input)
    }

    /// The right-hand side in its archive, if there is one. Its path names the member too.
    pub fn right_hand_side(&self) -> Result<Option<Self>> {
        let found = self.parts.as_ref().map_or(Ok(None), |parts| parts.right_hand_side.clone());
        let Some((name, bytes)) = found? else { return Ok(None) };
        Ok(Some(Self {
            file: self.file.try_clone().map_err(read_error)?,
            path: format!("{}: {name}", self.path.display()).into(),
            member: Some(bytes),
            parts: None,
            ..*self
        }))
    }

    /// Whether its [`contents`](Self::contents) are the matrix of an archive.
    pub fn is_archive(&self) -> bool {
        self.parts.is_some()
    }

    pub fn is_member(&self) -> bool {
        self.member.is_some()
    }

    /// Whether its [`contents`](Self::contents) can be read only from their start.
    pub fn is_stream(&self) -> bool {
        self.gzip || self.member.is_some()
    }

    /// The bytes on disk in `range`, as far as the file goes.
    pub fn section(&self, range: Range<u64>) -> Section<'_> {
        Section { file: &self.file, range: range.start..range.end.min(self.len) }
    }

    /// A short [`section`](Self::section), in memory.
    pub fn bytes(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.section(range).read_to_end(&mut bytes).map_err(read_error)?;
        Ok(bytes)
    }

    /// The whole file, decompressed, or the matrix in it if it is an archive.
    pub fn contents(&self) -> Box<dyn Read + Send + '_> {
        let mut whole: Box<dyn Read + Send> = Box::new(self.section(0..self.len));
        if self.gzip {
            whole = Box::new(MultiGzDecoder::new(BufReader::with_capacity(1 << 16, whole)));
        }
        match self.member.clone() {
            Some(bytes) => Box::new(archive::Member::new(whole, bytes)),
            None => whole,
        }
    }

    /// A bound on the length of [`contents`](Self::contents).
    pub fn max_contents_len(&self) -> u64 {
        self.len.saturating_mul(if self.gzip { GZIP_MAX_RATIO } else { 1 })
    }
}

pub(super) struct Section<'a> {
    file: &'a File,
    range: Range<u64>,
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.range.end.saturating_sub(self.range.start).min(buffer.len() as u64);
        if wanted == 0 {
            return Ok(0);
        }
        let buffer = &mut buffer[..wanted as usize];
        #[cfg(unix)]
        let got = std::os::unix::fs::FileExt::read_at(self.file, buffer, self.range.start)?;
        #[cfg(windows)]
        let got = std::os::windows::fs::FileExt::seek_read(self.file, buffer, self.range.start)?;
        if got == 0 {
            return Err(io::Error::other("the file became shorter while it was read"));
        }
        self.range.start += got as u64;
        Ok(got)
    }
}

/// Tells the operating system's failures from those of an archive and of the gzip decoder.
pub(super) fn read_error(cause: io::Error) -> Error {
    match (cause.raw_os_error(), cause.kind()) {
        (None, io::ErrorKind::NotFound) => error!(Format, "{cause}"),
        (None, io::ErrorKind::UnexpectedEof) => error!(Format, "the gzip stream is cut off"),
        (None, io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData) => {
            error!(Format, "the gzip stream is damaged: {cause}")
        }
        _ => error!(Io, "cannot read: {cause}"),
    }
}

/// The `part`th of `parts` nearly equal pieces of `whole`.
pub(super) fn share(whole: &Range<u64>, part: usize, parts: usize) -> Range<u64> {
    let len = u128::from(whole.end - whole.start);
    let cut = |part: usize| whole.start + (len * part as u128 / parts as u128) as u64;
    cut(part)..cut(part + 1)
}
