//! Some of a matrix's rows or columns, each of which stays on its rank, and the blocks between them.

use std::ops::Range;

use biloba_core::sparse::Csr;
use biloba_core::{Result, Scalar};

use super::Matrix;
use crate::Partition;

const LEFT_OUT: u32 = u32::MAX;

/// Rows of a partition, numbered in ascending order, so that the numbers do not depend on the ranks.
#[derive(Clone)]
pub(crate) struct Subset {
    pub partition: Partition,
    /// This rank's members, by their local numbers in the whole partition.
    pub rows: Vec<u32>,
}

impl Subset {
    /// `contains` is asked of each local row in turn. Collective.
    pub fn new(whole: &Partition, mut contains: impl FnMut(usize) -> bool) -> Result<Self> {
        let rows = (0..whole.local_len() as u32).filter(|&row| contains(row as usize));
        Self::of(whole, rows.collect())
    }

    /// Of these ascending local rows. One that is repeated gets several numbers. Collective.
    pub fn of(whole: &Partition, rows: Vec<u32>) -> Result<Self> {
        Ok(Self { partition: whole.of_members(&rows)?, rows })
    }

    /// The local number in the whole and the global number in the subset of each of this rank's rows.
    pub fn numbered(&self) -> impl Iterator<Item = (usize, u64)> + '_ {
        self.rows.iter().map(|&row| row as usize).zip(self.partition.owned())
    }

    /// The matrix that picks its rows from a vector of the `whole`. Collective.
    pub fn selection<T: Scalar>(&self, whole: &Partition) -> Result<Matrix<T>> {
        let len = self.rows.len();
        let (offsets, values) = ((0..=len).collect(), vec![T::one(); len]);
        let ones = Csr { offsets, columns: self.rows.clone(), values };
        Matrix::from_slots(&self.partition, whole, ones, &[])
    }
}

impl<T: Scalar> Matrix<T> {
    /// The entries in these rows and columns, with no hints. No entry changes its rank. Collective.
    pub(crate) fn block(&self, rows: &Subset, columns: &Subset) -> Result<Self> {
        let Self { structure, values, .. } = self;
        let (local, halo, own) = (&structure.local, &structure.halo, columns.rows.len() as u32);
        let mut numbers = vec![LEFT_OUT; local.width()];
        columns.rows.iter().zip(0..).for_each(|(&old, new)| numbers[old as usize] = new);
        let ghosts = structure.at_ghosts(|column| match numbers[column] {
            LEFT_OUT => u64::MAX,
            number => columns.partition.to_global(number as usize),
        })?;
        let fill = |strip: Range<usize>, block: &mut Csr<T>| {
            let (mut kept_columns, mut kept_values) = (Vec::new(), Vec::new());
            let strip = &rows.rows[strip];
            let first = strip.first().copied().unwrap_or(0);
            let mut listed = structure.halo_rows.partition_point(|&row| row < first);
            for &row in strip {
                let (span, mut kept) = (local.span(row as usize), 0);
                if span.len() > kept_columns.len() {
                    kept_columns.resize(span.len(), 0);
                    kept_values.resize(span.len(), T::zero());
                }
                // Fields are interleaved at random, so a branch here would often be mispredicted.
                for (&column, &value) in local.row(row as usize).iter().zip(&values.local[span]) {
                    let number = numbers[column as usize];
                    (kept_columns[kept], kept_values[kept]) = (number, value);
                    kept += usize::from(number != LEFT_OUT);
                }
                block.columns.extend_from_slice(&kept_columns[..kept]);
                block.values.extend_from_slice(&kept_values[..kept]);
                listed += structure.halo_rows[listed..].iter().take_while(|&&at| at < row).count();
                if structure.halo_rows.get(listed) == Some(&row) {
                    for (&ghost, &value) in
                        halo.row(listed).iter().zip(&values.halo[halo.span(listed)])
                    {
                        if ghosts[ghost as usize] != u64::MAX {
                            block.push(own + ghost, value);
                        }
                    }
                }
                block.end_row();
            }
            Ok(())
        };
        let block = self.context().install(|| Csr::build(rows.rows.len(), structure.len(), fill));
        let block = self.context().comm().agree(block)?;
        Self::from_slots(&rows.partition, &columns.partition, block, &ghosts)
    }
}
