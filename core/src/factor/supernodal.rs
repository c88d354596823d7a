//! Complete factors by `faer`, behind one interface for both kinds and all four types.

use std::sync::Arc;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::SparseColMatRef;
use faer::sparse::linalg::LuError;
use faer::sparse::linalg::cholesky::{self, LltRef, SymbolicCholesky};
use faer::sparse::linalg::lu::{self, LuRef, NumericLu, SymbolicLu};
use faer::traits::ComplexField;
use faer::{Conj, MatMut, Par, Side};

use super::symbolic::{Indices, scratch, too_large};
use super::{DirectKind, Sparse};
use crate::cpu::field::with_field;
use crate::memory::{self, Buffer, cast_mut};
use crate::{Result, Scalar, ScalarKind, WideScalar};

/// The symbolic work on a pattern, which serves any values on it.
pub(super) struct Plan {
    by_column: Indices,
    symbolic: Symbolic,
    /// Those of the factors: exact for Cholesky, and a bound for LU.
    pub entries: usize,
}

enum Symbolic {
    Lu(Arc<SymbolicLu<usize>>),
    Cholesky(Arc<SymbolicCholesky<usize>>),
}

/// Solves in place, on the bytes of one vector of the factors' type. It allocates nothing.
pub(super) type Solve = Box<dyn FnMut(&mut [u8]) + Send>;

impl Plan {
    pub fn new<W: WideScalar>(kind: DirectKind, by_row: &Sparse<W>) -> Result<Self> {
        let by_column = Indices::of(&by_row.transposed(|value| value)?)?;
        let (symbolic, entries) = match kind {
            DirectKind::Lu => {
                let symbolic = lu::factorize_symbolic_lu(by_column.view(), <_>::default())
                    .map_err(too_large)?;
                let entries = by_column.lu_bound(&Indices::of(by_row)?, symbolic.col_perm())?;
                (Symbolic::Lu(Arc::new(symbolic)), entries)
            }
            DirectKind::Cholesky => {
                let (order, params) = (cholesky::SymmetricOrdering::Amd, <_>::default());
                let symbolic = cholesky::factorize_symbolic_cholesky(
                    by_column.view(),
                    Side::Lower,
                    order,
                    params,
                )
                .map_err(too_large)?;
                let entries = symbolic.len_val();
                (Symbolic::Cholesky(Arc::new(symbolic)), entries)
            }
        };
        Ok(Self { by_column, symbolic, entries })
    }

    /// Factors in `kind`, which is not a half type. `None` means that a pivot would not do.
    pub fn factor<W: WideScalar>(
        &self,
        kind: ScalarKind,
        by_row: &Sparse<W>,
    ) -> Result<Option<Solve>> {
        let wide = by_row.transposed(|value| value)?.values;
        let values = Buffer::rounded(&wide, kind)?;
        drop(wide);
        self.factor_bytes(kind, &values)
    }

    /// Not generic, so that `faer` compiles in this crate alone.
    #[inline(never)]
    fn factor_bytes(&self, kind: ScalarKind, values: &Buffer) -> Result<Option<Solve>> {
        with_field!(kind, |T| self.factor_as::<T>(values.view()))
    }

    fn factor_as<T: Scalar + ComplexField>(&self, values: &[T]) -> Result<Option<Solve>> {
        let a = SparseColMatRef::new(self.by_column.view(), values);
        match &self.symbolic {
            Symbolic::Lu(symbolic) => factor_lu(symbolic.clone(), a),
            Symbolic::Cholesky(symbolic) => factor_cholesky(symbolic.clone(), a),
        }
    }
}

fn factor_lu<T: Scalar + ComplexField>(
    symbolic: Arc<SymbolicLu<usize>>,
    a: SparseColMatRef<'_, usize, T>,
) -> Result<Option<Solve>> {
    let mut numeric = NumericLu::new();
    let mut buffer = scratch(symbolic.factorize_numeric_lu_scratch::<T>(Par::Seq, <_>::default()))?;
    let stack = MemStack::new(&mut buffer);
    match symbolic.factorize_numeric_lu(&mut numeric, a, Par::Seq, stack, <_>::default()) {
        Ok(_) => {}
        Err(LuError::SymbolicSingular { .. }) => return Ok(None),
        Err(LuError::Generic(cause)) => return Err(too_large(cause)),
    }
    let buffer = scratch(symbolic.solve_in_place_scratch::<T>(1, Par::Seq))?;
    Ok(Some(erase(buffer, move |x, stack| {
        let factors = LuRef::new_unchecked(&symbolic, &numeric);
        factors.solve_in_place_with_conj(Conj::No, x, Par::Seq, stack);
    })))
}

fn factor_cholesky<T: Scalar + ComplexField>(
    symbolic: Arc<SymbolicCholesky<usize>>,
    a: SparseColMatRef<'_, usize, T>,
) -> Result<Option<Solve>> {
    let mut values = memory::zeros::<T>(symbolic.len_val())?;
    let mut buffer =
        scratch(symbolic.factorize_numeric_llt_scratch::<T>(Par::Seq, <_>::default()))?;
    let (stack, exact, params) = (MemStack::new(&mut buffer), <_>::default(), <_>::default());
    match symbolic.factorize_numeric_llt(
        &mut values,
        a,
        Side::Lower,
        exact,
        Par::Seq,
        stack,
        params,
    ) {
        Ok(_) => {}
        Err(_) => return Ok(None),
    }
    let buffer = scratch(symbolic.solve_in_place_scratch::<T>(1, Par::Seq))?;
    Ok(Some(erase(buffer, move |x, stack| {
        LltRef::new(&symbolic, &values).solve_in_place_with_conj(Conj::No, x, Par::Seq, stack);
    })))
}

fn erase<T: Scalar>(
    mut buffer: MemBuffer,
    solve: impl Fn(MatMut<'_, T>, &mut MemStack) + Send + 'static,
) -> Solve {
    Box::new(move |bytes| {
        let x: &mut [T] = cast_mut(bytes);
        let rows = x.len();
        solve(MatMut::from_column_major_slice_mut(x, rows, 1), MemStack::new(&mut buffer));
    })
}
