//! The rows and columns of an array's values, which only their order gives.

use biloba_core::{Error, WideScalar};

use super::header::{Header, Symmetry};
use super::parse::{Parser, mirror};

/// The walk down the columns of an array, or of its lower triangle.
pub(super) struct Places {
    symmetry: Symmetry,
    rows: u64,
    /// How many values of the file come before the next, and how many it should hold.
    ordinal: u64,
    len: u64,
    row: u64,
    column: u64,
    /// The first value that its place rules out, by its ordinal.
    pub fault: Option<(u64, Error)>,
}

impl Places {
    /// Starts at the value that has `ordinal` others before it.
    pub fn new(header: &Header, ordinal: u64) -> Self {
        let (symmetry, rows, len) = (header.symmetry, header.shape.0, header.entries);
        let mut places = Self { symmetry, rows, ordinal, len, row: 0, column: 0, fault: None };
        if ordinal < len {
            let mut left = ordinal;
            while left >= rows - places.top() {
                left -= rows - places.top();
                places.column += 1;
            }
            places.row = places.top() + left;
        }
        places
    }

    /// The first row that the file gives of the current column.
    fn top(&self) -> u64 {
        match self.symmetry {
            Symmetry::General => 0,
            Symmetry::Symmetric | Symmetry::Hermitian => self.column,
            Symmetry::SkewSymmetric => self.column + 1,
        }
    }

    /// Places the next values, and adds their mirror images. Surplus ones have no place.
    pub fn assign<W: WideScalar>(&mut self, parser: &mut Parser<W>) {
        let entries = &mut parser.entries;
        entries.truncate(self.len.saturating_sub(self.ordinal).min(entries.len() as u64) as usize);
        for at in 0..entries.len() {
            (entries[at].row, entries[at].column) = (self.row, self.column);
            match mirror(self.symmetry, entries[at]) {
                Ok(image) => entries.extend(image),
                Err(fault) => _ = self.fault.get_or_insert((self.ordinal, fault)),
            }
            self.ordinal += 1;
            self.row += 1;
            if self.row == self.rows {
                self.column += 1;
                self.row = self.top();
            }
        }
    }
}
