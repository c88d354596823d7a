//! The Jacobi preconditioner: one weight for each row, folded into the solver's passes.

use biloba_core::sparse::RowSizes;
use biloba_core::{
    Block, Diagonal, Error, LinOp, Precision, Result, Scalar, ScalarKind, Sense, WideScalar, error,
    with_scalar,
};

use super::{Kind, Precond, Preconditioner, Properties, Purpose, Work};
use crate::{Matrix, Partition, View};

/// In absolute Jacobi, a diagonal entry of at most this share of its row's largest counts as zero.
const NEGLIGIBLE: f64 = 1e-8;

pub(super) fn declare(config: &Precond) -> Properties {
    Properties {
        definite: config.settings.jacobi.absolute == Some(true),
        definite_by_diagonal: true,
        work: Work::Diagonal,
        ..Properties::LOCAL
    }
}

pub(super) struct Jacobi {
    weights: Diagonal,
    precision: Precision,
    rows: u64,
    is_absolute: bool,
}

impl Jacobi {
    /// Collective.
    pub fn new<W: WideScalar>(config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let default = W::KIND.with(purpose.vectors).compute();
        let kind = config.precision.map_or(default, |precision| default.with(precision));
        let (context, rows) = (a.context(), a.row_partition().local_len());
        let weights =
            Diagonal::from(context.comm().agree(Block::zeros(context.device(), kind, rows, 1))?);
        let is_absolute = config.settings.jacobi.absolute == Some(true);
        let mut jacobi =
            Self { weights, precision: kind.precision, rows: a.shape().0, is_absolute };
        jacobi.refresh(a).map(|()| jacobi)
    }
}

impl LinOp for Jacobi {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.weights.apply_as(sense, x, y)
    }

    fn as_diagonal(&self) -> Option<&Block> {
        self.weights.as_diagonal()
    }
}

impl<W: WideScalar> Preconditioner<W> for Jacobi {
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        let (rows, weights) = (a.row_partition(), self.weights.weights_mut());
        let absolute = self.is_absolute.then(|| definite_diagonal(a)).transpose()?;
        let inverted = with_scalar!(weights.kind(), |S| weights.edit(|weights| match absolute {
            Some(diagonal) => invert::<W, S>(rows, diagonal.into_iter(), weights),
            None => invert::<W, S>(rows, a.diagonal_entries(), weights),
        }));
        a.context().comm().agree(inverted.flatten())
    }

    fn view(&self) -> View {
        let view = View::new(Kind::Jacobi, self.rows).note(format!("in {}", self.precision));
        if self.is_absolute { view.note("absolute, and so definite") } else { view }
    }
}

/// The moduli of the diagonal. Where it is negligible, as in a constraint, that of `B diag(A)⁻¹ Bᴴ`
/// takes its place. Collective.
fn definite_diagonal<W: WideScalar>(a: &Matrix<W>) -> Result<Vec<W>> {
    let rows = a.own_rows()?.rows;
    let own = |row: usize| {
        let RowSizes { diagonal, peak, .. } = RowSizes::of(row, rows.row(row));
        if diagonal.modulus() <= NEGLIGIBLE * peak { 0.0 } else { diagonal.modulus() }
    };
    let moduli = a.structure().with_ghosts((0..rows.height()).map(own).collect())?;
    let estimate = |row: usize| {
        let (columns, values) = rows.row(row);
        let sizes =
            || columns.iter().zip(values).map(|(&j, value)| (value.modulus(), moduli[j as usize]));
        let schur = sizes()
            .filter(|&(_, pivot)| pivot > 0.0)
            .map(|(size, pivot)| size / pivot * size)
            .sum();
        [schur, sizes().map(|(size, _)| size).sum()]
            .into_iter()
            .find(|&size| size != 0.0)
            .unwrap_or(1.0)
    };
    Ok((0..rows.height())
        .map(|row| W::from_real(if moduli[row] == 0.0 { estimate(row) } else { moduli[row] }))
        .collect())
}

fn invert<D: WideScalar, W: Scalar>(
    rows: &Partition,
    diagonal: impl Iterator<Item = D>,
    weights: &mut [W],
) -> Result<()> {
    for (at, (weight, entry)) in weights.iter_mut().zip(diagonal).enumerate() {
        let inverse = W::from_c64(D::one().divide(entry).to_c64());
        if !inverse.is_finite() || inverse.is_zero() {
            return Err(no_inverse(entry, rows.to_global(at), W::KIND));
        }
        *weight = inverse;
    }
    Ok(())
}

fn no_inverse<D: WideScalar>(entry: D, row: u64, kind: ScalarKind) -> Error {
    let (place, size) = (format!("row {row} (counting from 0)"), entry.modulus());
    if entry.is_zero() {
        error!(Numerical, "Jacobi cannot divide by the zero on the diagonal in {place}")
    } else if !entry.is_finite() {
        error!(Numerical, "the diagonal holds {entry} in {place}")
    } else {
        error!(Overflow, "{kind} cannot hold the inverse of the diagonal's {size:e} in {place}")
    }
}
