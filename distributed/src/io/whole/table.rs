//! Columns of numbers, as numpy, pandas, R and spreadsheets save them.

use biloba_core::{C64, Result, ensure, error};

use super::{Object, Places, Values};
use crate::io::market::{at_line, lines, number, quote};

/// What a first column is called that only counts the rows. pandas and R leave it unnamed.
const COUNTERS: [&str; 9] = ["", "#", "i", "id", "idx", "index", "no", "node", "row"];

/// What stands for a value that is missing.
const MISSING: [&str; 5] = ["n/a", "na", "n.a.", "none", "null"];

/// So many rows do not count up by chance.
const LEAST_COUNTED: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Separator {
    Blank,
    Byte(u8),
}

impl Separator {
    /// A comma separates unless something else does, and is then the decimal mark.
    fn of<'a>(data: impl Iterator<Item = &'a [u8]> + Clone) -> Self {
        let splits = |line, byte| Self::Byte(byte).cells(line).nth(1).is_some();
        let is_by_commas = |line| {
            splits(line, b',')
                && Self::Byte(b',').cells(line).all(|it| Self::Blank.cells(it).nth(1).is_none())
        };
        match data {
            _ if data.clone().any(|line| splits(line, b';')) => Self::Byte(b';'),
            _ if data.clone().any(is_by_commas) => Self::Byte(b','),
            _ if data.clone().any(|line| splits(line, b'\t'))
                && !data.clone().any(|line| line.contains(&b' ')) =>
            {
                Self::Byte(b'\t')
            }
            _ => Self::Blank,
        }
    }

    /// Without their quotes and the blanks around them.
    fn cells(self, line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
        let mut is_quoted = false;
        let ends = move |&byte: &u8| {
            is_quoted ^= byte == b'"';
            !is_quoted
                && (self == Self::Byte(byte) || (self == Self::Blank && byte.is_ascii_whitespace()))
        };
        line.split(ends).filter(move |cell| self != Self::Blank || !cell.is_empty()).map(|cell| {
            match cell.trim_ascii() {
                [b'"', inner @ .., b'"'] => inner.trim_ascii(),
                bare => bare,
            }
        })
    }
}

/// The start of a line's first cell that is not empty.
fn opening(line: &[u8]) -> &[u8] {
    &line[line.iter().take_while(|byte| b" \t,;\"(".contains(byte)).count()..]
}

/// A damaged number counts too, so that it is never taken for a title.
fn is_data(line: &[u8]) -> bool {
    let word = opening(line).split(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or_default();
    let start = opening(line).utf8_chunks().next().map_or("", |it| it.valid());
    start.starts_with(|first: char| first.is_numeric() || "+-.\u{2212}".contains(first))
        || number::real(word).is_ok()
}

/// Whether a `title` right above rows of this `width` may be such a row, with a damaged or missing number.
fn may_be_row(title: &[u8], separator: Separator, width: usize) -> bool {
    let is_value = |word: &[u8]| {
        value(word).is_ok() || MISSING.iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes()))
    };
    let words = separator.cells(title).flat_map(|cell| Separator::Blank.cells(cell));
    let (count, values) = (words.clone().count(), words.filter(|it| is_value(it)).count());
    !is_skipped(title) && values > 0 && (count == width || (count, values) == (width + 1, width))
}

/// A spreadsheet's errors, such as `#DIV/0!`, are no comments.
fn is_skipped(line: &[u8]) -> bool {
    matches!(opening(line), [] | [b'#'] | [b'#', b' ' | b'#' | b'\t' | b'a'..=b'z', ..])
}

/// Also as numpy writes a complex number, `(1+2j)`, and as MATLAB does, `1+2i`. Returns whether it is one.
fn value(cell: &[u8]) -> Result<(C64, bool)> {
    let real = |word: &[u8]| match word.contains(&b',') {
        true => number::real(
            &word.iter().map(|&it| if it == b',' { b'.' } else { it }).collect::<Vec<_>>(),
        )
        .or_else(|_| number::real(word)),
        false => number::real(word),
    };
    let ([b'(', both @ .., b'j' | b'i', b')'] | [both @ .., b'j' | b'i']) = cell else {
        return real(cell).map(|re| (re.into(), false));
    };
    let starts_imaginary =
        |&at: &usize| b"+-".contains(&both[at]) && !b"eE".contains(&both[at - 1]);
    let parts = match (1..both.len()).find(starts_imaginary).map(|at| both.split_at(at)) {
        // Old numpy writes `1+-2j`.
        Some((re, im)) => {
            real(re).and_then(|re| Ok(C64::new(re, real(im.strip_prefix(b"+").unwrap_or(im))?)))
        }
        None => real(both).map(|im| C64::new(0.0, im)),
    };
    parts
        .map(|it| (it, true))
        .map_err(|_| error!(Format, "the value {} is not a number", quote(cell)))
}

fn is_digits(word: &[u8]) -> bool {
    !word.is_empty() && word.iter().all(u8::is_ascii_digit)
}

/// What follows the comma, if a line or a cell is a whole number up to that.
fn after_comma(text: &[u8]) -> Option<&[u8]> {
    let (whole, rest) = text.split_at(text.iter().position(|&byte| byte == b',')?);
    is_digits(whole.strip_prefix(b"-").unwrap_or(whole)).then_some(&rest[1..])
}

/// Refuses commas that may have another meaning than the one that they would get.
fn expect_clear_commas<'a>(
    data: impl Iterator<Item = &'a [u8]> + Clone,
    separator: Separator,
    names: usize,
) -> Result<()> {
    let is_thousands = |rest: &[u8]| {
        rest.split(|&byte| byte == b'.').next().is_some_and(|it| it.len() == 3 && is_digits(it))
    };
    let is_fraction =
        |rest: &[u8]| rest.split(|byte| b"eE".contains(byte)).next().is_some_and(is_digits);
    let is_one_number = |line: &[u8]| match after_comma(line.trim_ascii()) {
        Some(rest) => !rest.contains(&b',') && (is_fraction(rest) || is_thousands(rest)),
        None => !line.contains(&b','),
    };
    ensure!(
        separator != Separator::Byte(b',') || names == 2 || !data.clone().all(is_one_number),
        Format,
        "its commas may separate two columns, or be part of the numbers of one: name both columns in a first line, \
         or write the numbers with a decimal point alone"
    );
    let cells = data.flat_map(move |line| separator.cells(line));
    let mut with_commas = cells.clone().filter(|cell| cell.contains(&b',')).peekable();
    let may_be_thousands = |cell: &[u8]| {
        !matches!(cell, [b'0', ..] | [b'-', b'0', ..])
            && after_comma(cell).is_some_and(is_thousands)
    };
    ensure!(
        with_commas.peek().is_none()
            || !(with_commas.all(may_be_thousands) || cells.clone().any(|it| it.contains(&b'.'))),
        Format,
        "the commas in its numbers may mark decimals or thousands: write them with a decimal point alone"
    );
    Ok(())
}

pub(super) fn columns(text: &[u8], allow_non_finite: bool) -> Result<Object> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let all = lines(text).zip(1u64..).filter(|(line, _)| !opening(line).is_empty());
    let title = all
        .clone()
        .take_while(|(line, _)| {
            !is_data(line)
                && !matches!(opening(line), [b'#', b'A'..=b'Z', .., b'!' | b'?'] | b"#N/A")
        })
        .last();
    let mut data = all
        .filter(|&(line, number)| title.is_none_or(|it| number > it.1) && !is_skipped(line))
        .peekable();
    // pandas calls unnamed columns 0, 1 and so on, after the empty name of its index.
    let is_numbered = |&(line, _): &(&[u8], u64)| {
        line.starts_with(b",0")
            && line[1..]
                .split(|&it| it == b',')
                .zip(0..)
                .all(|(name, j)| name == format!("{j}").as_bytes())
    };
    let second = data.clone().nth(1).map_or(&[][..], |it| it.0);
    let numbered = data.next_if(|it| is_numbered(it) && !second.starts_with(b","));
    let Some(&(first, _)) = data.peek() else {
        let line = lines(text).find(|it| !it.trim_ascii().is_empty()).unwrap_or_default();
        return Err(error!(
            Format,
            "line 1: neither PETSc binary nor Matrix Market nor columns of numbers: found {}",
            quote(line)
        ));
    };
    let separator = Separator::of(data.clone().map(|it| it.0));
    let filled = separator.cells(first).filter(|cell| !cell.is_empty()).count();
    if let Some((line, number)) = title.filter(|it| may_be_row(it.0, separator, filled)) {
        return Err(error!(
            Format,
            "line {number}: {} may be a title or a damaged row: mend it, or put \"# \" before a title",
            quote(line)
        ));
    }
    let names: Vec<_> = numbered
        .or(title)
        .iter()
        .flat_map(|it| separator.cells(it.0.strip_prefix(b"# ").unwrap_or(it.0)))
        .collect();
    expect_clear_commas(data.clone().map(|it| it.0), separator, names.len())?;

    // A sheet may have empty columns on either side of its numbers.
    let margin = separator.cells(first).take_while(|cell| cell.is_empty()).count();
    let (mut values, mut width, mut rows, mut complex) = (Vec::new(), None, 0, false);
    let mut cells = Vec::new();
    for (line, number) in data {
        cells.clear();
        cells.extend(separator.cells(line));
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        let mut read = || {
            let (found, expected) = (cells.len(), *width.get_or_insert(cells.len()));
            ensure!(
                found == expected,
                Format,
                "its {found} columns are not in line with the {expected} of the first row"
            );
            ensure!(
                cells.iter().take(margin).all(|cell| cell.is_empty()),
                Format,
                "it starts further left than the first row, whose first cell is empty"
            );
            cells.iter().skip(margin).try_for_each(|cell| {
                ensure!(!cell.is_empty(), Format, "a cell is empty");
                let (value, is_complex) = value(cell)?;
                ensure!(
                    allow_non_finite || value.is_finite(),
                    Format,
                    "the value {} is not finite",
                    quote(cell)
                );
                values.push(value);
                complex |= is_complex;
                Ok(())
            })
        };
        read().map_err(|error| at_line(error, number))?;
        rows += 1;
    }

    let (width, name) = (values.len() / rows, names.get(margin).map(|it| it.to_ascii_lowercase()));
    let counts_from =
        |first: usize| (0..rows).all(|row| values[row * width] == C64::from((first + row) as f64));
    let counts = width > 1 && (counts_from(0) || counts_from(1));
    let is_named = names.len() >= margin + width;
    let is_counter = COUNTERS.iter().any(|it| name.as_deref() == Some(it.as_bytes()));
    // R's header has no cell for the names of the rows.
    let skipped =
        usize::from(counts && if is_named { is_counter } else { names.len() + 1 == width });
    ensure!(
        !counts || is_named || skipped == 1 || rows < LEAST_COUNTED,
        Format,
        "its first column counts the rows, and may be an index or values: remove it, or name the columns in a first \
         line, with \"index\" for an index"
    );
    let is_whole = |it: &C64| it.re.fract() == 0.0 && it.re >= 1.0;
    ensure!(
        width != 3
            || rows < 2
            || values[2].re != (rows - 1) as f64
            || !values.chunks(3).all(|it| it[..2].iter().all(is_whole)),
        Format,
        "line 1: neither PETSc binary nor Matrix Market, though it looks like that without its \"%%MatrixMarket\" line"
    );
    let mut kept = Values::of(Vec::new(), complex);
    values.chunks(width.max(1)).flat_map(|row| &row[skipped..]).for_each(|&value| kept.push(value));
    Ok(Object {
        shape: (rows as u64, (width - skipped) as u64),
        places: Places::ByRows,
        values: kept,
    })
}
