//! The Matrix Market format.
//!
//! Boisvert, Pozo and Remington, "The Matrix Market exchange formats: initial design", NISTIR 5935.

mod array;
mod blocks;
mod header;
pub(super) mod number;
mod parse;
mod read;
pub(super) mod write;

pub(super) use header::Header;
pub(super) use read::read_entries;

use biloba_core::Error;

/// The most bytes in a line, other than a comment above the size line.
const MAX_LINE: usize = 1 << 16;

fn line_too_long() -> Error {
    biloba_core::error!(Limit, "the line is longer than the limit of {MAX_LINE} bytes")
}

pub(super) fn at_line(error: Error, line: u64) -> Error {
    error.at(format_args!("line {line}"))
}

/// The lines of a text, which end with LF, CRLF or CR alone.
pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let pieces = text.split(|&byte| byte == b'\n');
    pieces.flat_map(|piece| piece.strip_suffix(b"\r").unwrap_or(piece).split(|&byte| byte == b'\r'))
}

/// The words of a line, up to a comment.
fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let data = &line[..memchr::memchr(b'%', line).unwrap_or(line.len())];
    data.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// Whether a line holds more than blanks and a comment.
fn has_data(line: &[u8]) -> bool {
    line.trim_ascii_start().first().is_some_and(|&first| first != b'%')
}

/// The start of a word from a file, safe to print.
pub(super) fn quote(word: &[u8]) -> String {
    const SHOWN: usize = 40;
    let more = if word.len() > SHOWN { "..." } else { "" };
    format!("\"{}{more}\"", word[..word.len().min(SHOWN)].escape_ascii())
}
