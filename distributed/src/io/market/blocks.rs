//! Text in blocks of whole lines.

use std::io::Read;
use std::ops::Range;

use biloba_core::Result;
use memchr::{memchr, memrchr};

use super::MAX_LINE;
use crate::io::input::{Input, read_error};

/// Small enough to be parsed from the cache that it was read into.
const BLOCK: usize = 4 * MAX_LINE;

pub(super) struct Blocks<R> {
    source: R,
    buffer: Vec<u8>,
    /// The start of a line that the last block left out.
    rest: Range<usize>,
}

impl<R: Read> Blocks<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: vec![0; BLOCK], rest: 0..0 }
    }

    /// The next block. Only the last line, or one that is too long, may lack its line end.
    ///
    /// A failure to read comes after all the whole lines before it.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        self.buffer.copy_within(self.rest.clone(), 0);
        let mut filled = self.rest.len();
        let end = loop {
            let got = match self.source.read(&mut self.buffer[filled..]) {
                Err(cause) if cause.kind() == std::io::ErrorKind::Interrupted => continue,
                got => got.map_err(read_error)?,
            };
            let line_end = memrchr(b'\n', &self.buffer[filled..filled + got]).map(|at| filled + at);
            filled += got;
            match line_end {
                Some(at) => break at + 1,
                None if got == 0 || filled == BLOCK => break filled,
                None => {}
            }
        };
        self.rest = end..filled;
        Ok((end > 0).then(|| &self.buffer[..end]))
    }
}

/// The lines of an uncompressed file that start in `range`, which must not start at 0.
///
/// A line past the limit may be split, but its first piece is then past the limit too.
pub(super) fn whole_lines(input: &Input, range: Range<u64>) -> Result<Range<u64>> {
    let line_start = |from: u64| -> Result<u64> {
        let ahead = input.bytes(from - 1..from + MAX_LINE as u64)?;
        Ok(from - 1 + memchr(b'\n', &ahead).map_or(ahead.len(), |at| at + 1) as u64)
    };
    Ok(line_start(range.start)?..line_start(range.end)?)
}

/// The first line of `text`, with its line end.
#[inline]
pub(super) fn first_line(text: &[u8]) -> &[u8] {
    &text[..memchr(b'\n', text).map_or(text.len(), |at| at + 1)]
}
