//! What `auto` looks at. All of it costs about as much as two products.

use std::ops::Range;

use biloba_core::krylov::random;
use biloba_core::sparse::RowSizes;
use biloba_core::{Result, WideScalar, events, parallel, sparse};

use super::problem::Problem;
use crate::comm::ReduceOp;
use crate::context::strategy::Methods;
use crate::precond::constraint_rows;
use crate::{Matrix, Norm, Vector};

const WEAK: f64 = 0.1;

/// A smaller saddle point is factored about as quickly as it is split, and more surely.
const LEAST_SPLIT_ROWS: u64 = 10_000;

/// The same on every rank.
#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    pub rows: u64,
    pub hermitian: bool,
    /// Equal to its transpose, without conjugation.
    pub symmetric: bool,
    pub methods: Methods,
    /// `None` for an operator that is not a matrix.
    pub diagonal: Option<Diagonal>,
    pub coupling: Option<Coupling>,
}

/// What calls for a preconditioner of coupled systems.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coupling {
    Edges,
    Fields,
    SaddlePoint,
}

/// Of the rows that couple to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Diagonal {
    /// In each row it is at least 1.05 times the sum of the rest, so Jacobi converges quickly.
    Dominant,
    /// Real parts of one sign, and in no row, or in no column, below a tenth of the sum of the rest.
    Strong,
    /// Real parts of one sign, as in a definite matrix.
    OneSign,
    /// Both signs, but no zero.
    Mixed,
    HasZeros,
}

impl Facts {
    /// It looks for a coupling only if `auto` `chooses` the preconditioner. Collective.
    pub fn of<W: WideScalar>(problem: &Problem<W>, chooses: bool) -> Result<Self> {
        let _step = events::step("facts");
        let [hermitian, symmetric] = symmetries(problem)?;
        let diagonal = problem.source().map(|a| Diagonal::of(a, hermitian)).transpose()?;
        let may_constrain = match diagonal {
            Some(Diagonal::HasZeros | Diagonal::Mixed) => true,
            weak => weak == Some(Diagonal::OneSign) && !hermitian,
        };
        let coupling = match problem.source().filter(|_| chooses) {
            Some(a) if a.hints.edges.is_some() => Some(Coupling::Edges),
            Some(a) if a.hints.fields.as_ref().is_some_and(|it| it.list.len() > 1) => {
                Some(Coupling::Fields)
            }
            Some(a) if may_constrain && a.shape().0 >= LEAST_SPLIT_ROWS => {
                constraint_rows(a)?.map(|_| Coupling::SaddlePoint)
            }
            _ => None,
        };
        Ok(Self {
            rows: problem.rows.global_len(),
            methods: problem.rows.context().strategy().methods,
            hermitian,
            symmetric,
            diagonal,
            coupling,
        })
    }

    pub fn may_be_definite(self) -> bool {
        use Diagonal::{HasZeros, Mixed};
        self.hermitian && !matches!(self.diagonal, Some(Mixed | HasZeros))
    }

    pub fn describe(self) -> String {
        let diagonal = match self.diagonal {
            None => "no entries to look at",
            Some(Diagonal::Dominant) => "a dominant diagonal",
            Some(Diagonal::Strong) => "a strong diagonal of one sign",
            Some(Diagonal::OneSign) => "a weak diagonal of one sign",
            Some(Diagonal::Mixed) => "both signs on the diagonal",
            Some(Diagonal::HasZeros) => "zeros on the diagonal",
        };
        let symmetry = match (self.hermitian, self.symmetric) {
            (true, _) => "Hermitian",
            (_, true) => "complex symmetric",
            _ => "not Hermitian",
        };
        let coupling = self.coupling.map_or("", |coupling| match coupling {
            Coupling::Edges => ", and a discrete gradient",
            Coupling::Fields => ", and fields",
            Coupling::SaddlePoint => ", and a saddle point",
        });
        format!("{} rows, {symmetry}, with {diagonal}{coupling}", self.rows)
    }
}

/// Whether it looks Hermitian, and whether symmetric, by `<x, A y>` and `<A x, y>` for two irregular
/// real vectors. A wrong answer costs only time, since the methods that it leads to give way to
/// others. Collective.
pub(super) fn symmetries<W: WideScalar>(problem: &Problem<W>) -> Result<[bool; 2]> {
    let (rows, comm) = (&problem.rows, problem.rows.context().comm());
    let (op, noise) =
        (&problem.a, if problem.matrix.is_some() { 0.0 } else { problem.vectors.epsilon() });
    // Few digits, so that an operator of any precision sees these very values.
    let coarse = |value: f32| W::from_real(f64::from((128.0 * value) as i8) / 256.0);
    let irregular = |seed| Vector::tabulated(rows, |row| coarse(random(seed, row)));
    let (x, y) = (irregular(0)?, irregular(1)?);
    let mut product = Vector::<W>::zeros(rows)?;
    comm.agree(op.apply(&y.block, &mut product.block))?;
    let (one_way, size) = (x.conj_dot(&product)?, product.norm(Norm::Two)?);
    comm.agree(op.apply(&x.block, &mut product.block))?;
    let other_way = product.conj_dot(&y)?;
    Ok([other_way, other_way.conj()]
        .map(|dot| (one_way - dot).modulus() <= (4.0 * noise).max(1e-11) * size))
}

impl Diagonal {
    /// Collective.
    fn of<W: WideScalar>(a: &Matrix<W>, hermitian: bool) -> Result<Self> {
        let rows = a.own_rows()?.rows;
        let either =
            |seen: [bool; 5], holds: [bool; 5]| std::array::from_fn(|at| seen[at] | holds[at]);
        let holds = |row| {
            let RowSizes { diagonal, rest, .. } = RowSizes::of(row, rows.row(row));
            let (size, sign) = (diagonal.modulus(), diagonal.to_c64().re);
            [size == 0.0, sign > 0.0, sign <= 0.0, size < WEAK * rest, size < 1.05 * rest]
                .map(|holds| holds & (rest != 0.0))
        };
        let of_strip = |strip: Range<usize>| strip.map(holds).fold([false; 5], either);
        let parts = a.context().install(|| parallel::map(sparse::strips(rows.height()), of_strip));
        let mut seen = parts.into_iter().fold([false; 5], either);
        a.context().comm().all_reduce_in_place(&mut seen, ReduceOp::Max)?;
        Ok(match seen {
            [true, ..] => Self::HasZeros,
            [_, true, true, ..] => Self::Mixed,
            [.., true, _] if hermitian || has_weak_column(a)? => Self::OneSign,
            [.., true, _] => Self::Strong,
            [.., true] => Self::Strong,
            _ => Self::Dominant,
        })
    }
}

/// Scaling the columns of a matrix weakens its rows, but not its columns. Collective.
fn has_weak_column<W: WideScalar>(a: &Matrix<W>) -> Result<bool> {
    let (comm, sums) = (a.context().comm(), a.column_sums()?);
    let (diagonal, sums) = (comm.agree(a.local_diagonal())?, sums.on_host()?);
    let is_weak = |(entry, sum): (&W, &f64)| entry.modulus() < WEAK * (sum - entry.modulus());
    let mut found = [diagonal.iter().zip(&*sums).any(is_weak)];
    comm.all_reduce_in_place(&mut found, ReduceOp::Max).map(|()| found[0])
}
