//! numpy's `.npy`, and the `.npz` archives of those in which scipy saves a sparse matrix.

use std::io::{Cursor, Read};

use biloba_core::{Result, ensure, error, memory};
use zip::ZipArchive;

use super::{Object, Places, Values, expect_modest, lines_of, place_in};
use crate::io::input::Input;

const PLAIN: &str =
    "it is no plain array of numbers: save it with np.save(name, array.astype(float))";

fn damaged(cause: impl ToString) -> biloba_core::Error {
    error!(Format, "numpy's file is damaged: {}", cause.to_string().escape_debug())
}

/// The header, which is a dictionary in Python, and the bytes after it.
fn split(bytes: &[u8]) -> Result<(&str, &[u8])> {
    let parts = match bytes.get(6..).unwrap_or_default() {
        [1, _, a, b, rest @ ..] => rest.split_at_checked(u16::from_le_bytes([*a, *b]).into()),
        [_, _, a, b, c, d, rest @ ..] => {
            rest.split_at_checked(u32::from_le_bytes([*a, *b, *c, *d]) as usize)
        }
        _ => None,
    };
    let (header, data) = parts.ok_or_else(|| damaged("its header is cut off"))?;
    Ok((str::from_utf8(header).map_err(damaged)?, data))
}

/// The byte order, the letter and the size of a plain type.
type Plain = (u8, u8, usize);

/// Its type, whether the array goes by columns, and its shape.
fn describe(header: &str) -> Option<(Plain, bool, Vec<u64>)> {
    let after = |key| Some(header.split_once(key)?.1.trim_start());
    let (name, _) = after("'descr':")?.strip_prefix('\'')?.split_once('\'')?;
    let (&[order, letter], size) = (name.as_bytes().first_chunk()?, name.get(2..)?.parse().ok()?);
    let (lens, _) = after("'shape':")?.strip_prefix('(')?.split_once(')')?;
    // Python 2 marks a long integer.
    let lens =
        lens.split(',').map(|it| it.trim().trim_end_matches('L')).filter(|it| !it.is_empty());
    let shape = lens.map(|it| it.parse().ok()).collect::<Option<_>>()?;
    Some(((order, letter, size), after("'fortran_order':")?.starts_with("True"), shape))
}

struct Array {
    shape: Vec<u64>,
    is_by_columns: bool,
    values: Values,
}

fn numbers(bytes: &[u8]) -> Result<Array> {
    let (header, data) = split(bytes)?;
    let ((order, letter, whole), is_by_columns, shape) =
        describe(header).ok_or_else(|| error!(Format, "{PLAIN}"))?;
    let complex = letter == b'c';
    let size = if complex && whole.is_multiple_of(2) { whole / 2 } else { whole };
    let decode: fn(u64) -> f64 = match (letter, size) {
        (b'b' | b'u', 1 | 2 | 4 | 8) => |bits| bits as f64,
        (b'i', 1) => |bits| f64::from(bits as i8),
        (b'i', 2) => |bits| f64::from(bits as i16),
        (b'i', 4) => |bits| f64::from(bits as i32),
        (b'i', 8) => |bits| bits as i64 as f64,
        (b'f', 2) => |bits| half::f16::from_bits(bits as u16).into(),
        (b'f' | b'c', 4) => |bits| f32::from_bits(bits as u32).into(),
        (b'f' | b'c', 8) => f64::from_bits,
        _ => return Err(error!(Format, "{PLAIN}")),
    };
    let (needed, held) =
        (shape.iter().fold(whole as u64, |bytes, &len| bytes.saturating_mul(len)), data.len());
    ensure!(needed == held as u64, Format, "its shape takes {needed} bytes, but it holds {held}");
    let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
    let parts = memory::collect(data.chunks_exact(size).map(|word| match order {
        b'>' => decode(word.iter().fold(0, append)),
        _ => decode(word.iter().rfold(0, append)),
    }))?;
    Ok(Array { shape, is_by_columns, values: Values::of(parts, complex) })
}

pub(super) fn array(bytes: &[u8]) -> Result<Object> {
    let Array { shape, is_by_columns, values } = numbers(bytes)?;
    let shape = match shape[..] {
        [rows] => (rows, 1),
        [rows, columns] => (rows, columns),
        _ => return Err(error!(Format, "the array has {} dimensions, not 1 or 2", shape.len())),
    };
    Ok(Object {
        shape,
        places: if is_by_columns { Places::ByColumns } else { Places::ByRows },
        values,
    })
}

struct Members<'a>(ZipArchive<Cursor<&'a [u8]>>, &'a Input);

impl Members<'_> {
    fn has(&self, name: &str) -> bool {
        self.0.index_for_name(&format!("{name}.npy")).is_some()
    }

    fn bytes(&mut self, name: &str) -> Result<Vec<u8>> {
        let index = self.0.index_for_name(&format!("{name}.npy"));
        self.at(index.ok_or_else(|| error!(Format, "scipy's archive lacks the array {name}"))?)
    }

    fn at(&mut self, index: usize) -> Result<Vec<u8>> {
        let member = self.0.by_index(index).map_err(damaged)?;
        let len = member.size();
        expect_modest(len, self.1)?;
        let mut bytes = memory::with_capacity(len as usize)?;
        // Reading past its end checks its sum.
        member.take(len + 1).read_to_end(&mut bytes).map_err(damaged).map(|_| bytes)
    }

    fn array(&mut self, name: &str) -> Result<Array> {
        numbers(&self.bytes(name)?).map_err(|error| error.at(name))
    }

    fn indices(&mut self, name: &str) -> Result<Vec<f64>> {
        self.array(name).map(|array| array.values.re)
    }
}

/// A sparse matrix of `scipy.sparse.save_npz`, or the only array of `numpy.savez`.
pub(super) fn archive(bytes: &[u8], input: &Input) -> Result<Object> {
    let mut members = Members(ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?, input);
    let expanded = members.0.decompressed_size().unwrap_or(0);
    expect_modest(expanded.try_into().unwrap_or(u64::MAX), input)?;
    if !members.has("format") {
        let only = if members.0.len() == 1 { members.at(0)? } else { Vec::new() };
        ensure!(
            only.starts_with(b"\x93NUMPY"),
            Format,
            "this zip archive is neither scipy's sparse matrix nor one array: save that with \
             scipy.sparse.save_npz or np.save, and a spreadsheet as CSV"
        );
        return array(&only);
    }
    // It is a string of bytes, or of UTF-32.
    let format: Vec<_> =
        split(&members.bytes("format")?)?.1.iter().copied().filter(|&it| it != 0).collect();
    let shape = match members.indices("shape")?[..] {
        [rows, columns] if rows >= 0.0 && columns >= 0.0 => (rows as u64, columns as u64),
        _ => return Err(error!(Format, "the sparse array is no matrix of two dimensions")),
    };
    let data = members.array("data")?;
    let (count, place) = (data.values.re.len(), |indices| place_in(shape, indices, 0.0));
    ensure!(
        !data.is_by_columns || format == b"dia",
        Format,
        "its values are in Fortran's order: save A.tocsr()"
    );
    let places: Vec<_> = match (&format[..], &data.shape[..]) {
        (b"coo", [_]) => {
            let both = match members.has("coords") {
                true => members.indices("coords")?,
                false => [members.indices("row")?, members.indices("col")?].concat(),
            };
            let (rows, columns) = both.split_at(both.len() / 2);
            rows.iter().zip(columns).map(|(&i, &j)| place([i, j])).collect::<Result<_>>()?
        }
        (b"csr" | b"csc", [_]) | (b"bsr", [_, 1..=u64::MAX, 1..=u64::MAX]) => {
            let [height, width] = [1, 2].map(|axis| data.shape.get(axis).copied().unwrap_or(1));
            let (starts, across) = (members.indices("indptr")?, members.indices("indices")?);
            let lines = if format == b"csc" { shape.1 } else { shape.0 / height };
            let each = height.saturating_mul(width) as usize;
            ensure!(
                across.len().checked_mul(each) == Some(count),
                Format,
                "it has {} indices for {count} values",
                across.len()
            );
            let blocks = lines_of(&starts, lines, across.len(), 0.0)?.zip(&across);
            let places = blocks.flat_map(|(line, &other)| {
                let [i, j] = if format == b"csc" { [other, line] } else { [line, other] };
                let within =
                    (0..height * width).map(|at| [at / width, at % width].map(|it| it as f64));
                within.map(move |[di, dj]| place([i * height as f64 + di, j * width as f64 + dj]))
            });
            places.collect::<Result<_>>()?
        }
        (b"dia", &[_, width]) => {
            return diagonals(shape, &members.indices("offsets")?, &data, width);
        }
        _ => {
            return Err(error!(
                Format,
                "its format, {}, does not fit its data",
                crate::io::market::quote(&format)
            ));
        }
    };
    ensure!(places.len() == count, Format, "it has {} places for {count} values", places.len());
    Ok(Object { shape, places: Places::Listed(places), values: data.values })
}

/// Each diagonal has a value for each of `width` columns, and those outside the matrix mean nothing.
fn diagonals(shape: (u64, u64), offsets: &[f64], data: &Array, width: u64) -> Result<Object> {
    let count = offsets.len();
    ensure!(
        count as u64 == data.shape[0],
        Format,
        "it has {count} offsets for {} diagonals",
        data.shape[0]
    );
    let (mut places, mut values) = (Vec::new(), Values::of(Vec::new(), data.values.im.is_some()));
    for (k, offset) in offsets.iter().enumerate() {
        for j in 0..width as usize {
            let value = data.values.get(if data.is_by_columns {
                j * count + k
            } else {
                k * width as usize + j
            });
            if let Ok(place) = place_in(shape, [j as f64 - offset, j as f64], 0.0)
                && value != 0.0.into()
            {
                places.push(place);
                values.push(value);
            }
        }
    }
    Ok(Object { shape, places: Places::Listed(places), values })
}

/// What comes before little-endian f64 values that go row by row. One column is an array of one dimension.
pub(in crate::io) fn npy_header((rows, columns): (u64, u64), complex: bool) -> Vec<u8> {
    let kind = if complex { "c16" } else { "f8" };
    let shape = if columns == 1 { format!("{rows},") } else { format!("{rows}, {columns}") };
    let text = format!("{{'descr': '<{kind}', 'fortran_order': False, 'shape': ({shape}), }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{text:117}\n").as_bytes()].concat()
}
