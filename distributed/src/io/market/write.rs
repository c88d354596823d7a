//! Matrices as coordinates and vectors as arrays, in the fewest digits that read back exactly.

use biloba_core::{C64, Result};

use crate::io::stream::{Cell, RowSource, Stream};

pub(in crate::io) fn matrix(stream: &mut Stream, rows: &RowSource, complex: bool) -> Result<()> {
    let size = format!("{} {} {}", rows.partition.global_len(), rows.columns, rows.entries);
    stream.bytes(header("coordinate", complex, &size).as_bytes())?;
    stream.entries(rows, &|entry: &Cell, text| {
        for index in [entry.row, entry.column] {
            text.extend_from_slice(itoa::Buffer::new().format(index + 1).as_bytes());
            text.push(b' ');
        }
        end_line_with(entry.value, complex, text);
    })
}

pub(in crate::io) fn array_header(shape: (u64, u64), complex: bool) -> String {
    header("array", complex, &format!("{} {}", shape.0, shape.1))
}

fn header(layout: &str, complex: bool, size: &str) -> String {
    let field = if complex { "complex" } else { "real" };
    format!("%%MatrixMarket matrix {layout} {field} general\n{size}\n")
}

pub(in crate::io) fn end_line_with(value: C64, complex: bool, text: &mut Vec<u8>) {
    text.extend_from_slice(zmij::Buffer::new().format(value.re).as_bytes());
    if complex {
        text.push(b' ');
        text.extend_from_slice(zmij::Buffer::new().format(value.im).as_bytes());
    }
    text.push(b'\n');
}
