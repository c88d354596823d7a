//! The banner and the size line, and what the end of the file shows before it is read.

use std::io::{BufRead, BufReader, Read};

use biloba_core::{Result, ensure, error, parse_name};

use super::{MAX_LINE, at_line, has_data, line_too_long, number, quote, words};
use crate::io::input::{Input, read_error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Field {
    Real,
    Complex,
    Pattern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Symmetry {
    General,
    Symmetric,
    SkewSymmetric,
    Hermitian,
}

/// How the last value ends. A cut inside it leaves the right number of entries, all well formed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Ending {
    #[default]
    Closed,
    /// Nothing follows it, as in many typed files.
    Open,
    /// Nothing follows it, and it is shorter than the fixed format of the values before it.
    Cut,
}

#[derive(Clone, Debug, Hash)]
pub(in crate::io) struct Header {
    pub shape: (u64, u64),
    /// The number of data lines.
    pub entries: u64,
    /// The number of the size line, which is the last of the header.
    pub size_line: u64,
    pub(super) bytes: u64,
    /// Whether the object is `vector`, whose lines have no column index.
    pub(super) vector: bool,
    pub array: bool,
    pub(super) field: Field,
    pub(super) symmetry: Symmetry,
    pub(super) ending: Ending,
    /// Whether it has the second banner of AmgX.
    pub(super) is_amgx: bool,
}

impl Header {
    pub fn read(input: &Input) -> Result<Self> {
        let mut lines = HeaderLines { source: BufReader::new(input.contents()), line: 0, bytes: 0 };
        let mut header = Self::parse(&mut lines).map_err(|error| at_line(error, lines.line))?;
        if header.entries > input.max_contents_len() {
            let (entries, len) = (header.entries, input.len);
            let cause = error!(
                Format,
                "the header claims {entries} entries, which a file of {len} bytes cannot hold"
            );
            return Err(at_line(cause, header.size_line));
        }
        // A gzip stream has a checksum, and an archive a length, to show that it is whole.
        if !input.is_stream() && header.field != Field::Pattern {
            let tail = input.len.saturating_sub(1024).max(header.bytes)..input.len;
            header.ending = Ending::of(&input.bytes(tail)?);
        }
        Ok(header)
    }

    pub fn is_complex(&self) -> bool {
        self.field == Field::Complex
    }

    pub fn is_vector(&self) -> bool {
        self.vector || (self.array && self.shape.1 == 1)
    }

    pub fn warning(&self) -> Option<&'static str> {
        (self.ending == Ending::Open).then_some(
            "the last line has no line end: if the file was cut there, its last value is wrong",
        )
    }

    fn parse(lines: &mut HeaderLines<impl BufRead>) -> Result<Self> {
        let mut line = lines.next()?;
        while !line.is_empty() && without_mark(&line).trim_ascii().is_empty() {
            line = lines.next()?;
        }
        let mut header = Self::from_banner(without_mark(&line))?;
        line.clear();
        while !has_data(&line) {
            line = lines.next()?;
            ensure!(!line.is_empty(), Format, "the file ends before its size line");
            let first = line
                .split(u8::is_ascii_whitespace)
                .find(|word| !word.is_empty())
                .unwrap_or_default();
            header.is_amgx |=
                [&b"%%amgx"[..], b"%%nvamg"].iter().any(|it| first.eq_ignore_ascii_case(it));
        }
        if line.len() > MAX_LINE {
            return Err(line_too_long());
        }
        header.set_size(&line)?;
        Ok(Self { size_line: lines.line, bytes: lines.bytes, ..header })
    }

    fn from_banner(line: &[u8]) -> Result<Self> {
        let line = line.trim_ascii();
        let text = String::from_utf8_lossy(line).to_ascii_lowercase();
        let mut words = text.split_ascii_whitespace();
        let first = words.next();
        let words: Vec<_> = words.take_while(|word| !word.starts_with('%')).collect();
        ensure!(
            matches!(first, Some("%%matrixmarket" | "%matrixmarket")),
            Format,
            "neither PETSc binary nor Matrix Market in ASCII or UTF-8: \
             expected \"%%MatrixMarket\", found {}",
            quote(line)
        );
        ensure!(!line.contains(&b'\r'), Format, "lines must end with LF or CRLF, not CR alone");
        let &[object, layout, field, symmetry] = words.as_slice() else {
            return Err(error!(
                Format,
                "the banner needs 4 words after %%MatrixMarket (object, format, field and \
                 symmetry, as in \"matrix coordinate real general\"), but has {}",
                words.len()
            ));
        };
        let fields = ["real", "double", "integer", "unsigned-integer", "complex", "pattern"];
        use Symmetry::{General, Hermitian, SkewSymmetric, Symmetric};
        let symmetries = [General, Symmetric, SkewSymmetric, Hermitian];
        let vector = keyword("object", object, &["matrix", "vector"])? == "vector";
        let array = keyword("format", layout, &["coordinate", "array"])? == "array";
        let field = match keyword("field", field, &fields)? {
            "complex" => Field::Complex,
            "pattern" => Field::Pattern,
            _ => Field::Real,
        };
        let symmetry = keyword("symmetry", symmetry, &symmetries)?;
        ensure!(!vector || symmetry == General, Format, "a vector cannot be {symmetry}");
        ensure!(!array || field != Field::Pattern, Format, "an array cannot be a pattern");
        let (shape, entries, size_line, bytes, ending, is_amgx) = Default::default();
        Ok(Self {
            shape,
            entries,
            size_line,
            bytes,
            vector,
            array,
            field,
            symmetry,
            ending,
            is_amgx,
        })
    }

    fn set_size(&mut self, line: &[u8]) -> Result<()> {
        let names =
            [("row count", true), ("column count", !self.vector), ("entry count", !self.array)];
        let expected: Vec<_> = names.iter().filter(|name| name.1).map(|name| name.0).collect();
        let found: Vec<_> = words(line).collect();
        ensure!(
            found.len() == expected.len(),
            Format,
            "expected the size line ({}), found {}",
            expected.join(", "),
            quote(line.trim_ascii())
        );
        let sizes = found.iter().zip(expected).map(|(word, name)| number::whole(word, name));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        let (rows, columns) = (sizes[0], if self.vector { 1 } else { sizes[1] });
        ensure!(
            self.symmetry == Symmetry::General || rows == columns,
            Format,
            "a {} matrix must be square, not {rows} by {columns}",
            self.symmetry
        );
        let cells = u128::from(rows) * u128::from(columns);
        let entries = match self.symmetry {
            _ if !self.array => sizes[sizes.len() - 1].into(),
            Symmetry::General => cells,
            Symmetry::SkewSymmetric => (cells - u128::from(rows)) / 2,
            Symmetry::Symmetric | Symmetry::Hermitian => (cells + u128::from(rows)) / 2,
        };
        self.shape = (rows, columns);
        self.entries = u64::try_from(entries)
            .map_err(|_| error!(Limit, "an array of {rows} by {columns} is too large"))?;
        Ok(())
    }
}

/// Drops a byte-order mark.
fn without_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

fn keyword<E: std::fmt::Display + Clone>(what: &str, word: &str, choices: &[E]) -> Result<E> {
    let start: String = word.chars().take(40).collect();
    parse_name(what, &start, choices).map_err(|cause| error!(Format, "{cause}"))
}

struct HeaderLines<R> {
    source: R,
    line: u64,
    bytes: u64,
}

impl<R: BufRead> HeaderLines<R> {
    /// The next line, of which a long comment keeps only its start. Empty at the end of the file.
    fn next(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        self.line += 1;
        let mut start = self.source.by_ref().take(MAX_LINE as u64 + 1);
        self.bytes += start.read_until(b'\n', &mut line).map_err(read_error)? as u64;
        let comment = line.trim_ascii_start().starts_with(b"%");
        if line.len() > MAX_LINE && !line.ends_with(b"\n") {
            if comment {
                self.bytes += self.source.skip_until(b'\n').map_err(read_error)? as u64;
            } else if self.line > 1 {
                return Err(line_too_long());
            }
        }
        Ok(line)
    }
}

impl Ending {
    /// Judges the last bytes of the data.
    fn of(tail: &[u8]) -> Self {
        /// Fewer decimals than this are as likely typed as printed.
        const PRINTED_DECIMALS: usize = 4;
        let mut lines = tail.rsplit(|&byte| byte == b'\n');
        let last = lines.next().unwrap_or_default();
        if !has_data(last) || last.contains(&b'%') || last.trim_ascii_end() != last {
            return Self::Closed;
        }
        // The decimals of a line's last value, and the length of its exponent.
        let form = |line| {
            let value = words(line).last().unwrap_or_default();
            let fraction = value.splitn(2, |&byte| byte == b'.').nth(1).unwrap_or_default();
            let decimals = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
            (decimals, fraction.len() - decimals)
        };
        let before: Vec<_> = lines.filter(|line| has_data(line)).take(8).map(form).collect();
        let fixed = before.len() > 1 && before.iter().all(|&other| other == before[0]);
        let cut = fixed && before[0].0 >= PRINTED_DECIMALS && form(last) < before[0];
        if cut { Self::Cut } else { Self::Open }
    }
}
