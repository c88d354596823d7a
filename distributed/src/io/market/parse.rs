//! Data lines into entries, with no knowledge of where in the file they stand.

use biloba_core::{C64, Error, Result, WideScalar, ensure, error};

use super::blocks::first_line;
use super::header::{Field, Header, Symmetry};
use super::{MAX_LINE, has_data, line_too_long, number, words};
use crate::assembly::Entry;

/// What a stretch of lines held, up to its first bad line. Lines count from 1 at its start.
#[derive(Debug, Default)]
pub(super) struct Tally {
    /// The good lines, so that a fault is on the next one.
    pub lines: u64,
    pub entries: u64,
    /// The first lines with an entry below and above the diagonal, unless the file is general.
    pub triangles: [Option<u64>; 2],
    pub fault: Option<Error>,
}

impl Tally {
    /// Adds the stretch that follows this one.
    pub fn extend(&mut self, next: Self) {
        for (first, next) in self.triangles.iter_mut().zip(next.triangles) {
            *first = first.or(next.map(|line| self.lines + line));
        }
        self.lines += next.lines;
        self.entries += next.entries;
        self.fault = next.fault;
    }
}

/// The entries of a stretch of lines. Those of an array are not yet given their places.
pub(super) struct Parser<'a, W> {
    header: &'a Header,
    allow_non_finite: bool,
    pub entries: Vec<Entry<W>>,
    pub tally: Tally,
}

impl<'a, W: WideScalar> Parser<'a, W> {
    pub fn new(header: &'a Header, allow_non_finite: bool) -> Self {
        Self { header, allow_non_finite, entries: Vec::new(), tally: Tally::default() }
    }

    /// Parses whole lines, up to the first bad one.
    pub fn parse(&mut self, mut text: &[u8]) -> Result<()> {
        let mirrored = self.header.symmetry != Symmetry::General && !self.header.array;
        while !text.is_empty() {
            let entry = match self.common_line(text) {
                Some((entry, rest)) => {
                    text = rest;
                    Some(entry)
                }
                None => {
                    let line = first_line(text);
                    text = &text[line.len()..];
                    self.any_line(line)?
                }
            };
            if let Some(entry) = entry {
                if mirrored {
                    self.entries.extend(mirror(self.header.symmetry, entry)?);
                    if entry.row != entry.column {
                        let side = usize::from(entry.row < entry.column);
                        self.tally.triangles[side].get_or_insert(self.tally.lines + 1);
                    }
                }
                self.entries.push(entry);
                self.tally.entries += 1;
            }
            self.tally.lines += 1;
        }
        Ok(())
    }

    /// A valid first line as programs write it, and the text after it, in one pass.
    #[inline(always)]
    fn common_line<'t>(&self, text: &'t [u8]) -> Option<(Entry<W>, &'t [u8])> {
        let Header { shape, array, vector, field, .. } = *self.header;
        let mut cursor = Cursor(text);
        let (mut row, mut column, mut value) = (0, 0, C64::new(1.0, 0.0));
        cursor.skip_blanks();
        if !array {
            row = cursor.index(shape.0)?;
            if !vector {
                cursor.separator()?;
                column = cursor.index(shape.1)?;
            }
            if field != Field::Pattern {
                cursor.separator()?;
            }
        }
        if field != Field::Pattern {
            value.re = cursor.finite()?;
        }
        if W::KIND.complex && field == Field::Complex {
            cursor.separator()?;
            value.im = cursor.finite()?;
        }
        let rest = cursor.line_end()?;
        let entry = Entry { row, column, value: W::from_c64(value) };
        (text.len() - rest.len() <= MAX_LINE).then_some((entry, rest))
    }

    /// The entry on a line in any accepted form, if it has one, or what is wrong with the line.
    #[inline(never)]
    fn any_line(&self, line: &[u8]) -> Result<Option<Entry<W>>> {
        if line.len() > MAX_LINE {
            return Err(line_too_long());
        }
        if !has_data(line) {
            return Ok(None);
        }
        let Header { shape, array, vector, field, .. } = *self.header;
        let indices: &[_] = match (array, vector) {
            (true, _) => &[],
            (false, true) => &["row index"],
            (false, false) => &["row index", "column index"],
        };
        let parts: &[_] = match field {
            Field::Pattern => &[],
            Field::Real => &["value"],
            Field::Complex => &["real part", "imaginary part"],
        };
        let found = words(line).count();
        ensure!(
            found == indices.len() + parts.len(),
            Format,
            "expected {} ({}), found {found}{}",
            match indices.len() + parts.len() {
                1 => "1 number".to_owned(),
                many => format!("{many} numbers"),
            },
            [indices, parts].concat().join(", "),
            if line.ends_with(b"\n") { "" } else { ", and the file ends: is it cut off?" }
        );
        let mut words = words(line);
        let mut place = [0; 2];
        for (((name, word), len), index) in
            indices.iter().zip(&mut words).zip([shape.0, shape.1]).zip(&mut place)
        {
            let given = number::whole(word, name)?;
            ensure!((1..=len).contains(&given), Format, "the {name} {given} is outside 1 to {len}");
            *index = given - 1;
        }
        let mut value = [1.0, 0.0];
        for (word, part) in words.zip(&mut value) {
            *part = number::real(word)?;
            let allowed = part.is_finite() || self.allow_non_finite;
            ensure!(allowed, Format, "the value {part} is not finite");
        }
        let value = W::from_c64(C64::new(value[0], value[1]));
        Ok(Some(Entry { row: place[0], column: place[1], value }))
    }
}

/// The entry across the diagonal that `entry` implies, if any.
#[inline(always)]
pub(super) fn mirror<W: WideScalar>(
    symmetry: Symmetry,
    Entry { row, column, value }: Entry<W>,
) -> Result<Option<Entry<W>>> {
    if row == column {
        return check_diagonal(symmetry, value.to_c64()).map(|()| None);
    }
    let value = match symmetry {
        Symmetry::General => return Ok(None),
        Symmetry::Symmetric => value,
        Symmetry::SkewSymmetric => -value,
        Symmetry::Hermitian => value.conj(),
    };
    Ok(Some(Entry { row: column, column: row, value }))
}

fn check_diagonal(symmetry: Symmetry, value: C64) -> Result<()> {
    // Programs that compute a Hermitian matrix leave rounding errors on its diagonal.
    const ROUNDING: f64 = 64.0 * f64::EPSILON;
    match symmetry {
        Symmetry::SkewSymmetric if value != C64::ZERO => {
            Err(error!(Format, "the diagonal of a skew-symmetric matrix must be zero"))
        }
        Symmetry::Hermitian if value.im.abs() > ROUNDING * value.re.abs() => {
            Err(error!(Format, "the diagonal of a Hermitian matrix must be real, not {value}"))
        }
        _ => Ok(()),
    }
}

/// The unread text. A method that returns `None` leaves the line to [`Parser::any_line`].
struct Cursor<'t>(&'t [u8]);

impl<'t> Cursor<'t> {
    #[inline(always)]
    fn skip_blanks(&mut self) {
        while let [b' ' | b'\t', rest @ ..] = self.0 {
            self.0 = rest;
        }
    }

    #[inline(always)]
    fn separator(&mut self) -> Option<()> {
        let [b' ' | b'\t', rest @ ..] = self.0 else { return None };
        self.0 = rest;
        self.skip_blanks();
        Some(())
    }

    #[inline(always)]
    fn index(&mut self, len: u64) -> Option<u64> {
        let (given, digits) = number::leading_digits(self.0)?;
        self.0 = &self.0[digits..];
        Some(given.wrapping_sub(1)).filter(|&index| index < len)
    }

    #[inline(always)]
    fn finite(&mut self) -> Option<f64> {
        let (value, bytes) = fast_float2::parse_partial::<f64, _>(self.0).ok()?;
        self.0 = &self.0[bytes..];
        value.is_finite().then_some(value)
    }

    #[inline(always)]
    fn line_end(mut self) -> Option<&'t [u8]> {
        loop {
            match self.0 {
                [b'\n', rest @ ..] => return Some(rest),
                [b' ' | b'\t' | b'\r', rest @ ..] => self.0 = rest,
                _ => return None,
            }
        }
    }
}
