//! PETSc's binary format, as the manual pages of `MatLoad` and `VecLoad` describe it.
//!
//! A file is a series of big-endian objects, each of which starts with its class id:
//!
//! - a vector: id, length, values;
//! - a sparse matrix: id, rows, columns, entries, row lengths, column indices, values
//!   (if the entries are too many for an integer, the largest stands for the sum of the row lengths);
//! - a dense matrix: id, rows, columns, -1, values row after row.

mod layout;
mod quadruple;
mod read;
pub(super) mod write;

pub(super) use layout::{Layout, Object};
pub(super) use read::Source;

const VECTOR_ID: i64 = 1_211_214;
const MATRIX_ID: i64 = 1_211_216;
/// The entry count that marks a dense matrix.
const DENSE: i64 = -1;

/// A big-endian integer of 4 or 8 bytes.
#[inline(always)]
fn integer(bytes: &[u8]) -> i64 {
    match *bytes {
        [a, b, c, d] => i32::from_be_bytes([a, b, c, d]).into(),
        _ => i64::from_be_bytes(bytes.try_into().expect("an integer has 4 or 8 bytes")),
    }
}
