//! The small triangular system whose solution combines a cycle's directions.

use super::{Columns, PerColumn, Reason, Space};

/// An upper triangle and its right-hand side, which grow a column at a time.
#[derive(Clone, Debug, Default)]
pub(super) struct Triangle {
    /// One column after another.
    entries: Vec<PerColumn>,
    right: Vec<PerColumn>,
}

impl Triangle {
    pub fn clear(&mut self) {
        self.entries.clear();
        self.right.clear();
    }

    /// Adds a column, ending the right-hand sides for which it depends on the earlier ones. One
    /// that has ended gets a zero for this unknown, and so keeps the solution that it had.
    pub fn push(&mut self, s: &mut Space<'_>, column: &[PerColumn], right: PerColumn) {
        let (&diagonal, above) = column.split_last().expect("a column has a diagonal entry");
        s.expect_finite(column);
        let (running, rounding) = (s.running(), s.precision().epsilon());
        let dependent = Columns::from_fn(|j| {
            let largest = || above.iter().map(|entry| entry[j].l1_norm()).fold(0.0, f64::max);
            running[j] && diagonal[j].norm() <= rounding * largest()
        });
        s.stop_if(Reason::Breakdown, |j| dependent[j]);
        let running = s.running();
        self.entries.extend(above.iter().map(|&entry| running.select(entry, PerColumn::ZERO)));
        self.entries.push(running.select(diagonal, PerColumn::ONE));
        self.right.push(running.select(right, PerColumn::ZERO));
    }

    /// The solution, which takes the place of the right-hand side.
    pub fn solve(&mut self) -> &[PerColumn] {
        for k in (0..self.right.len()).rev() {
            let column = &self.entries[k * (k + 1) / 2..][..=k];
            let unknown = self.right[k] / column[k];
            self.right[k] = unknown;
            for (right, &entry) in self.right[..k].iter_mut().zip(column) {
                *right = *right - entry * unknown;
            }
        }
        &self.right
    }
}
