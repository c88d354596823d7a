//! Sums, shifts and scalings. Each entry is computed wide and rounded once.

use biloba_core::{Result, Scalar, ensure, memory};
use num_traits::One;

use super::Matrix;
use crate::comm::ReduceOp;
use crate::{Partition, Rows, Vector, narrow};

impl<T: Scalar> Matrix<T> {
    /// `A + alpha B`. It shares the pattern of `A` if `B` has no entry outside it. Collective.
    pub fn add_scaled(&self, alpha: T::Wide, b: &Self) -> Result<Self> {
        self.row_partition().expect(b.row_partition(), "the other matrix")?;
        self.column_partition().expect(b.column_partition(), "the other matrix's transpose")?;
        if self.has_pattern_of(b)? {
            let sum = |at| self.rounded(at, self.value(at).widen() + alpha * b.value(at).widen());
            return Ok(self.try_map(|_, _, at| sum(at))?.without_null_space());
        }
        self.plus(|row| b.row(row).map(move |(column, value)| (column, alpha * value.widen())))
    }

    /// `A + sigma I`. It shares the pattern if the whole diagonal is stored. Collective.
    pub fn shift(&self, sigma: T::Wide) -> Result<Self> {
        let (rows, width) = (self.row_partition(), self.shape().1);
        self.plus(|row| Some((rows.to_global(row), sigma)).filter(|&(column, _)| column < width))
    }

    /// `alpha A`. Collective.
    pub fn scale(&self, alpha: T::Wide) -> Result<Self> {
        self.try_map(|_, _, at| self.rounded(at, alpha * self.value(at).widen()))
    }

    /// `L A R`, for the diagonal matrices of `left` and `right`. `None` is the identity. Collective.
    pub fn scale_by(&self, left: Option<&Vector<T>>, right: Option<&Vector<T>>) -> Result<Self> {
        let left = left.map(|left| factors(self.row_partition(), left, "the row scaling"));
        let left = left.transpose()?;
        let right = right.map(|right| {
            let own = factors(self.column_partition(), right, "the column scaling")?;
            self.structure.with_ghosts(own)
        });
        let right = right.transpose()?;
        let factor = |factors: &Option<Vec<T>>, at: usize| {
            factors.as_ref().map_or(T::Wide::one(), |factors| factors[at].widen())
        };
        // Multiply the two factors first, so that equal scalings keep symmetry bit for bit.
        let scaled = self.try_map(|row, slot, at| {
            self.rounded(at, factor(&left, row) * factor(&right, slot) * self.value(at).widen())
        })?;
        Ok(if right.is_some() { scaled.without_null_space() } else { scaled })
    }

    /// Adds `terms(local row)`, whose columns are distinct. The pattern grows if needed.
    /// Collective.
    pub(crate) fn plus<I: IntoIterator<Item = (u64, T::Wide)>>(
        &self,
        terms: impl Fn(usize) -> I,
    ) -> Result<Self> {
        let (structure, comm) = (&*self.structure, self.context().comm());
        let mut outside = Vec::new();
        let stored = memory::collect((0..structure.len()).map(|at| self.value(at)));
        let stored = stored.and_then(|mut stored| {
            for row in 0..structure.local.height() {
                for (column, term) in terms(row) {
                    let round = |sum| narrow::round(sum, || structure.place(row, column));
                    match structure.find(row, column) {
                        Some(at) => stored[at] = round(stored[at].widen() + term)?,
                        None => outside.push((row, column, round(term)?)),
                    }
                }
            }
            Ok(stored)
        });
        let sum = self.with_stored(comm.agree(stored)?).without_null_space();
        let mut grows = [!outside.is_empty()];
        comm.all_reduce_in_place(&mut grows, ReduceOp::Max)?;
        if !grows[0] {
            return Ok(sum);
        }
        let rows = Rows::with_capacity(structure.local.height(), structure.len() + outside.len());
        let (mut rows, mut outside) = (comm.agree(rows)?, outside.into_iter().peekable());
        for row in 0..structure.local.height() {
            let new = std::iter::from_fn(|| outside.next_if(|entry| entry.0 == row));
            rows.push(sum.row(row).chain(new.map(|(_, column, value)| (column, value))));
        }
        let grown = Self::from_rows(&structure.rows, &structure.columns, rows)?;
        Ok(Self { hints: sum.hints, ..grown })
    }

    fn rounded(&self, at: usize, value: T::Wide) -> Result<T> {
        narrow::round(value, || match at.checked_sub(self.values.local.len()) {
            Some(at) => self.structure.halo_place(at),
            None => self.structure.local_place(at),
        })
    }
}

fn factors<T: Scalar>(partition: &Partition, vector: &Vector<T>, what: &str) -> Result<Vec<T>> {
    partition.expect(vector.partition(), what)?;
    let columns = vector.columns();
    ensure!(columns == 1, InvalidInput, "{what} has {columns} columns, where one is needed");
    Ok(vector.on_host()?.into_owned())
}
