//! The nested spaces of a code that refines its grids, or raises its order.

use std::sync::Arc;

use biloba_core::{Result, Scalar, ensure};

use crate::{Matrix, Partition};

/// From the finest on. Each one's rows are divided as the columns of the one before.
pub(crate) struct Prolongations(Vec<Matrix<f64>>);

impl Prolongations {
    pub fn finest(&self) -> &Matrix<f64> {
        &self.0[0]
    }

    /// All but the finest.
    pub fn coarser(&self) -> Option<Arc<Self>> {
        (self.len() > 1).then(|| Arc::new(Self(self.0[1..].to_vec())))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// After a reordering, in which local row `i` of `new` is the old row `order[i]`. Collective.
    pub(super) fn permuted(&self, new: &Partition, order: &[u64]) -> Result<Self> {
        let finest = moved(self.finest(), new, order)?;
        Ok(Self([finest].into_iter().chain(self.0[1..].iter().cloned()).collect()))
    }
}

/// Collective.
fn moved(p: &Matrix<f64>, rows: &Partition, order: &[u64]) -> Result<Matrix<f64>> {
    Matrix::from_rows(rows, p.column_partition(), p.fetch_rows(order)?)
}

impl<T: Scalar> Matrix<T> {
    /// Gives the next coarser space, for [`pmg`](crate::Precond::pmg) and [`amg`](crate::Precond::amg). Its functions are the columns of
    /// `prolongation`, which has a row for each row of the matrix, or for each column of the last one
    /// given. Its rows may be divided in any way. Collective.
    pub fn with_prolongation(mut self, prolongation: &Matrix<f64>) -> Result<Self> {
        self.expect_same_hints()?;
        let mut list = self.hints.prolongations.as_ref().map_or(Vec::new(), |it| it.0.clone());
        let rows = list.last().map_or(self.row_partition(), Matrix::column_partition);
        let ((height, width), fine, number) =
            (prolongation.shape(), rows.global_len(), list.len() + 1);
        let same = prolongation.context().is_same(self.context());
        ensure!(same, InvalidInput, "the prolongation belongs to another context");
        ensure!(
            height == fine && (1..height).contains(&width),
            InvalidInput,
            "prolongation {number} is {height} x {width}, but needs {fine} rows and fewer columns: \
             they go from the finest to the coarsest"
        );
        let mut own = match prolongation.row_partition() == rows {
            true => prolongation.clone(),
            false => moved(prolongation, rows, &rows.owned().collect::<Vec<_>>())?,
        };
        own.hints = Default::default();
        list.push(own);
        self.hints.prolongations = Some(Arc::new(Prolongations(list)));
        Ok(self)
    }
}
