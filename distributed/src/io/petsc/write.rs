//! Objects with f64 or complex f64 values, as PETSc's default precision reads them.

use biloba_core::{C64, Result, ensure};

use super::{DENSE, MATRIX_ID, VECTOR_ID};
use crate::io::stream::{Cell, RowSource, Stream};

/// The integer and scalar types, which all objects of a file share.
#[derive(Clone, Copy, Debug)]
pub(in crate::io) struct Encoding {
    wide_indices: bool,
    complex: bool,
}

impl Encoding {
    /// The narrowest that holds `rows`.
    pub fn of(rows: &RowSource, complex: bool) -> Self {
        let largest = rows.partition.global_len().max(rows.columns).max(rows.entries);
        Self { wide_indices: i32::try_from(largest).is_err(), complex }
    }

    /// Fails unless this holds whatever `needed` does.
    pub fn admit(self, needed: Self) -> Result<()> {
        ensure!(
            self.complex || !needed.complex,
            InvalidInput,
            "complex values cannot follow real ones in a PETSc file"
        );
        ensure!(
            self.wide_indices || !needed.wide_indices,
            Limit,
            "a vector that needs 64-bit indices cannot follow 32-bit ones in a PETSc file"
        );
        Ok(())
    }

    pub fn sparse(self, stream: &mut Stream, rows: &RowSource) -> Result<()> {
        let sizes = [rows.partition.global_len(), rows.columns, rows.entries].map(|n| n as i64);
        self.header(stream, &[MATRIX_ID, sizes[0], sizes[1], sizes[2]])?;
        let length = |local: usize, visit: &mut dyn FnMut(u64, C64)| {
            let mut len = 0;
            (rows.row)(local, &mut |_, _| len += 1);
            visit(len, C64::ZERO);
        };
        let column = |entry: &Cell, bytes: &mut _| self.integer(entry.column as i64, bytes);
        stream.entries(&RowSource { row: &length, ..*rows }, &column)?;
        stream.entries(rows, &column)?;
        self.values(stream, rows)
    }

    /// One column is a `Vec`, and any other number a dense `Mat`.
    pub fn dense(self, stream: &mut Stream, rows: &RowSource) -> Result<()> {
        let len = rows.partition.global_len() as i64;
        match rows.columns {
            1 => self.header(stream, &[VECTOR_ID, len])?,
            columns => self.header(stream, &[MATRIX_ID, len, columns as i64, DENSE])?,
        }
        self.values(stream, rows)
    }

    fn header(self, stream: &mut Stream, integers: &[i64]) -> Result<()> {
        let mut bytes = Vec::new();
        integers.iter().for_each(|&integer| self.integer(integer, &mut bytes));
        stream.bytes(&bytes)
    }

    fn values(self, stream: &mut Stream, rows: &RowSource) -> Result<()> {
        stream.entries(rows, &|entry, bytes| {
            bytes.extend(entry.value.re.to_be_bytes());
            if self.complex {
                bytes.extend(entry.value.im.to_be_bytes());
            }
        })
    }

    fn integer(self, integer: i64, bytes: &mut Vec<u8>) {
        if self.wide_indices {
            bytes.extend(integer.to_be_bytes());
        } else {
            bytes.extend((integer as i32).to_be_bytes());
        }
    }
}
