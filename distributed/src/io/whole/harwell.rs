//! Assembled matrices in the Harwell-Boeing and Rutherford-Boeing formats.
//!
//! Duff, Grimes and Lewis, "Users' guide for the Harwell-Boeing sparse matrix collection", RAL-92-086, and
//! "The Rutherford-Boeing sparse matrix collection", RAL-TR-97-031.

use biloba_core::{C64, Result, ensure, error};

use super::{Object, Places, Values, lines_of, place_in};
use crate::io::market::{at_line, lines, number, quote};

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// The three letters of the type of a matrix.
fn type_of(line: &[u8]) -> Option<[u8; 3]> {
    let letters @ [field, symmetry, form] =
        words(line).next()?.to_ascii_uppercase().try_into().ok()?;
    (b"RCIPQ".contains(&field) && b"SUHZR".contains(&symmetry) && b"AE".contains(&form))
        .then_some(letters)
}

/// How many lines come before the type: the title, which may be blank, and the counts of lines.
fn type_line(text: &[u8]) -> Option<usize> {
    let start: Vec<_> =
        lines(text).take(12).enumerate().filter(|it| words(it.1).next().is_some()).collect();
    let is_header = |it: &&[(usize, &[u8])]| type_of(it[1].1).is_some() && it[2].1.contains(&b'(');
    start.windows(3).find(is_header).map(|it| it[0].0)
}

pub(super) fn has_header(start: &[u8]) -> bool {
    type_line(start).is_some()
}

/// A Fortran format, such as `(1P,4E20.12)`.
#[derive(Clone, Copy)]
struct Layout {
    per_line: usize,
    width: usize,
    /// The power of ten by which a number without an exponent was multiplied.
    scale: i32,
}

impl Layout {
    fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_uppercase().replace([' ', ',', '('], "");
        let (scale, rest) = text.split_once('P').unwrap_or(("0", &text));
        let (count, rest) = rest.split_at(rest.find(['I', 'E', 'D', 'F', 'G'])?);
        let width =
            rest.trim_start_matches(char::is_alphabetic).split('.').next()?.parse::<u16>().ok()?;
        let per_line = if count.is_empty() { 1 } else { count.parse::<u16>().ok()? };
        let scale = scale.parse::<i8>().ok()?.into();
        (per_line.min(width) > 0).then_some(Self {
            per_line: per_line.into(),
            width: width.into(),
            scale,
        })
    }

    fn value(self, field: &[u8]) -> Result<f64> {
        let joined: Vec<_>;
        let mut word = field.trim_ascii();
        // Old compilers write a blank for the plus of an exponent.
        if let [.., b'E' | b'D', b' ', _, _] = word {
            joined = word.iter().map(|&byte| if byte == b' ' { b'+' } else { byte }).collect();
            word = &joined;
        }
        let has_exponent = || word.iter().skip(1).any(|byte| b"EeDd+-".contains(byte));
        Ok(number::real(word)?
            / if self.scale == 0 || has_exponent() { 1.0 } else { 10f64.powi(self.scale) })
    }
}

/// The lines that are not blank, and the number of the last that was taken.
struct Cards<I>(I, usize);

impl<'a, I: Iterator<Item = (&'a [u8], usize)>> Cards<I> {
    fn next(&mut self, what: &str) -> Result<&'a [u8]> {
        let card = self.0.find(|(line, _)| words(line).next().is_some());
        let (line, number) =
            card.ok_or_else(|| error!(Format, "the file ends before its {what} do"))?;
        self.1 = number;
        Ok(line)
    }

    /// The whole numbers of a header line, after so many other words.
    fn counts(line: &[u8], skipped: usize) -> Result<Vec<u64>> {
        words(line).skip(skipped).map(|word| number::whole(word, "count")).collect()
    }

    fn numbers(&mut self, count: u64, layout: Option<Layout>, what: &str) -> Result<Vec<f64>> {
        let mut numbers = Vec::new();
        while (numbers.len() as u64) < count {
            let layout = layout.ok_or_else(|| {
                error!(Format, "the header has no plain Fortran format for the {what}")
            })?;
            let (line, start) = (self.next(what)?.trim_ascii_end(), numbers.len());
            let due = (count - start as u64).min(layout.per_line as u64) as usize;
            // Many writers separate the numbers, and do not keep to the width that they state.
            numbers.extend(words(line).map_while(|word| layout.value(word).ok()));
            if numbers.len() - start != due || words(line).count() != due {
                numbers.truncate(start);
                let fits = line.len().div_ceil(layout.width) == due;
                ensure!(
                    fits,
                    Format,
                    "expected {due} {what} of {} characters, found {}",
                    layout.width,
                    quote(line)
                );
                for field in line.chunks(layout.width) {
                    numbers.push(layout.value(field)?);
                }
            }
        }
        Ok(numbers)
    }

    fn objects(&mut self, bytes: usize) -> Result<Vec<Object>> {
        let has_sides =
            Self::counts(self.next("headers")?, 0)?.get(4).is_some_and(|&cards| cards > 0);
        let line = self.next("headers")?;
        let (Some([field, symmetry, form]), &[rows, columns, entries, ..]) =
            (type_of(line), &Self::counts(line, 1)?[..])
        else {
            return Err(error!(
                Format,
                "expected a type, and the counts of rows, columns and entries"
            ));
        };
        ensure!(form == b'A', Format, "the matrix is given by its elements: assemble it first");
        ensure!(
            rows == columns || b"UR".contains(&symmetry),
            Format,
            "a matrix with a symmetry must be square"
        );
        ensure!(
            entries.max(columns) <= bytes as u64,
            Format,
            "the header claims more than a file of {bytes} bytes can hold"
        );
        let formats = String::from_utf8_lossy(self.next("headers")?);
        let mut layouts = formats.split(')').filter(|it| it.contains('(')).map(Layout::parse);
        let [of_starts, of_rows, of_values, of_sides] = [(); 4].map(|()| layouts.next().flatten());
        let mut sides = 0;
        if has_sides {
            let line = self.next("headers")?;
            let is_full =
                line.trim_ascii_start().first().is_some_and(|it| it.eq_ignore_ascii_case(&b'F'));
            ensure!(
                is_full,
                Format,
                "its right-hand sides are sparse, which is not read: remove them"
            );
            sides =
                Self::counts(line.get(3..).unwrap_or_default(), 0)?.first().copied().unwrap_or(0);
        }

        let (shape, complex) = ((rows, columns), field == b'C');
        let parts = 1 + u64::from(complex);
        let starts = self.numbers(columns + 1, of_starts, "column offsets")?;
        let across = lines_of(&starts, columns, entries as usize, 1.0)?;
        let down = self.numbers(entries, of_rows, "row indices")?;
        let places = down.into_iter().zip(across).map(|(i, j)| place_in(shape, [i, j], 1.0));
        let mut places = places.collect::<Result<Vec<_>>>()?;
        let mut values = match field {
            b'P' | b'Q' => Values::of(vec![1.0; places.len()], false),
            _ => Values::of(self.numbers(parts * entries, of_values, "values")?, complex),
        };
        let mirror: Option<fn(C64) -> C64> = match symmetry {
            b'S' => Some(|it| it),
            b'H' => Some(|it| it.conj()),
            b'Z' => Some(|it| -it),
            _ => None,
        };
        if let Some(mirror) = mirror {
            let has_both = places.iter().any(|[i, j]| i < j) && places.iter().any(|[i, j]| i > j);
            ensure!(
                !has_both,
                Format,
                "a matrix with a symmetry has entries on both sides of its diagonal"
            );
            for at in 0..places.len() {
                let [i, j] = places[at];
                if i != j {
                    places.push([j, i]);
                    values.push(mirror(values.get(at)));
                }
            }
        }
        let mut objects = vec![Object { shape, places: Places::Listed(places), values }];
        let len = parts.saturating_mul(rows);
        let all = self.numbers(len.saturating_mul(sides), of_sides, "right-hand sides")?;
        objects.extend(all.chunks(len.max(1) as usize).map(|side| Object {
            shape: (rows, 1),
            places: Places::ByRows,
            values: Values::of(side.to_vec(), complex),
        }));
        Ok(objects)
    }
}

/// The matrix, and then each right-hand side.
pub(super) fn objects(text: &[u8]) -> Result<Vec<Object>> {
    let first = type_line(text).ok_or_else(|| error!(Format, "the header is damaged"))?;
    let mut cards = Cards(lines(text).zip(1..).skip(first), 0);
    let objects = cards.objects(text.len()).map_err(|error| at_line(error, cards.1 as u64))?;
    // A cut inside the last number leaves a file that is well formed. Numbers of a fixed format are equally long.
    let mut last =
        lines(text).last().into_iter().flat_map(words).map(|it| it.len()).collect::<Vec<_>>();
    let is_short =
        last.pop().zip(last.into_iter().min()).is_some_and(|(own, others)| own + 1 < others);
    let is_open = text.last().is_some_and(|byte| !byte.is_ascii_whitespace());
    ensure!(!(is_open && is_short), Format, "the file seems to be cut off inside its last number");
    Ok(objects)
}
