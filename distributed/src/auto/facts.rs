//! What `auto` looks at. All of it costs about as much as five products. Only the `survey` depends on
//! the units of the equations or the unknowns.

use std::ops::Range;

use biloba_core::{Result, WideScalar, events, parallel, sparse};

use super::forecast::CostModel;
use super::piece::Piece;
use super::survey::{Smooth, Survey};
use super::tuning::{DOMINANT, FEW_CONSTRAINTS, SLIGHT, SLIGHT_COARSE, WEAK};
use crate::Matrix;
use crate::comm::ReduceOp;
use crate::context::strategy::Methods;
use crate::magnitude::{self, OCTAVE};
use crate::matrix::Equilibration;
use crate::precond::constraint_rows;
use crate::solver::{Problem, symmetries_under};

/// The same on every rank.
#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    pub rows: u64,
    /// Whether factoring it is surely so quick that looking for another method would not pay.
    pub is_slight: bool,
    pub hermitian: bool,
    /// Equal to its transpose, without conjugation.
    pub symmetric: bool,
    pub methods: Methods,
    /// `None` for an operator that is not a matrix.
    pub diagonal: Option<Diagonal>,
    pub coupling: Option<Coupling>,
    /// Whether the user has given an approximation of the Schur complement.
    pub has_schur: bool,
    pub survey: Survey,
    pub piece: Piece,
    /// The megabytes of each rank, if MUMPS could spread factors over several nodes.
    pub spread_limit_mb: Option<usize>,
}

/// What calls for a preconditioner of coupled systems.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coupling {
    Edges,
    /// Prolongations to coarser spaces.
    Spaces,
    /// A few multipliers.
    Constraints,
    Fields,
    SaddlePoint,
}

/// Of the rows that couple to others, in the given units or in equilibrated ones. Either shows how
/// methods that scale by the diagonal will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Diagonal {
    /// In each row it is at least [`DOMINANT`] times the sum of the rest, so Jacobi converges quickly.
    Dominant,
    /// Real parts of one sign, and in no row, or in no column, below [`WEAK`] times the sum of the rest.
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
        let is_kept = problem.scales.is_some() && problem.separate.is_none();
        let own = problem.source().filter(|_| !is_kept).map(Equilibration::of).transpose()?;
        let scales = own.as_ref().or(problem.scales.as_ref());
        let of_operator = problem.matrix.as_ref().and(problem.scales.as_ref().or(scales));
        let [hermitian, symmetric] = symmetries_under(problem, of_operator)?;
        let is_coarse = problem.outer.is_some_and(|it| it.is_coarse);
        let seconds = if is_coarse { SLIGHT_COARSE } else { SLIGHT };
        let is_slight = problem.source().map_or(Ok(false), |a| CostModel::is_slight(a, seconds))?;
        let diagonal = problem.source().zip(scales).map(|(a, it)| Diagonal::of(a, it, hermitian));
        let diagonal = diagonal.transpose()?;
        let may_constrain = match diagonal {
            Some(Diagonal::HasZeros | Diagonal::Mixed) => true,
            weak => weak == Some(Diagonal::OneSign) && !hermitian,
        };
        let methods = problem.rows.context().strategy().methods;
        // What it would lead to depends on the partition.
        let surveyed = problem
            .source()
            .zip(scales)
            .filter(|_| chooses && methods == Methods::Any && !is_slight);
        let survey =
            surveyed.map_or(Ok(Survey::PLAIN), |(a, scales)| Survey::of(a, scales, hermitian))?;
        let has_piece = matches!(diagonal, Some(Diagonal::Strong | Diagonal::OneSign));
        let piece = surveyed.filter(|_| has_piece && problem.outer.is_none());
        let piece = piece
            .map_or(Ok(Piece::UNKNOWN), |(a, _)| Piece::of(a, hermitian, !survey.only_pulls))?;
        let constrained = surveyed.filter(|_| diagonal == Some(Diagonal::HasZeros));
        let has_few_constraints =
            constrained.map_or(Ok(false), |(a, scales)| has_few_constraints(a, scales))?;
        let coupling = match problem.source().filter(|_| chooses) {
            Some(a) if a.hints.prolongations.is_some() => Some(Coupling::Spaces),
            Some(a) if a.hints.edges.is_some() => Some(Coupling::Edges),
            Some(_) if has_few_constraints => Some(Coupling::Constraints),
            Some(a) if a.hints.fields.as_ref().is_some_and(|it| it.list.len() > 1) => {
                Some(Coupling::Fields)
            }
            Some(a) if may_constrain && !is_slight => {
                constraint_rows(a, scales)?.map(|_| Coupling::SaddlePoint)
            }
            _ => None,
        };
        Ok(Self {
            rows: problem.rows.global_len(),
            is_slight,
            methods,
            hermitian,
            symmetric,
            diagonal,
            coupling,
            has_schur: problem
                .source()
                .and_then(|a| a.hints.fields.as_ref())
                .is_some_and(|it| it.has_schur()),
            survey,
            piece,
            spread_limit_mb: problem
                .rows
                .context()
                .spread_limit_mb()
                .filter(|_| cfg!(feature = "mumps")),
        })
    }

    pub fn may_be_definite(self) -> bool {
        use Diagonal::{HasZeros, Mixed};
        self.hermitian
            && !matches!(self.diagonal, Some(Mixed | HasZeros))
            && !self.piece.is_indefinite
    }

    pub fn is_plain_diffusion(self) -> bool {
        self.hermitian && self.survey.only_pulls && self.survey.smooth == Smooth::Constant
    }

    pub fn describe(self) -> String {
        let diagonal = match self.diagonal {
            None => "no entries to look at",
            Some(Diagonal::Dominant) => "a dominant diagonal",
            Some(Diagonal::Strong) if self.hermitian => "a diagonal of one sign",
            Some(Diagonal::Strong) => "a strong diagonal of one sign",
            Some(Diagonal::OneSign) => "a weak diagonal of one sign",
            Some(Diagonal::Mixed) => "both signs on the diagonal",
            Some(Diagonal::HasZeros) => "zeros on the diagonal",
        };
        let symmetry = match (self.hermitian, self.symmetric) {
            (true, _) if self.piece.is_indefinite => "Hermitian and indefinite",
            (true, _) => "Hermitian",
            (_, true) => "complex symmetric",
            _ => "not Hermitian",
        };
        let coupling = self.coupling.map_or("", |coupling| match coupling {
            Coupling::Edges => ", and a discrete gradient",
            Coupling::Spaces => ", and coarser spaces",
            Coupling::Constraints => ", and a few constraints",
            Coupling::Fields => ", and fields",
            Coupling::SaddlePoint => ", and a saddle point",
        });
        let smooth = if coupling.is_empty() { self.survey.smooth.describe() } else { coupling };
        format!("{} rows, {symmetry}, with {diagonal}{smooth}", self.rows)
    }
}

impl Diagonal {
    /// Collective.
    fn of<W: WideScalar>(a: &Matrix<W>, scales: &Equilibration, hermitian: bool) -> Result<Self> {
        let (context, rows) = (a.context(), a.own_rows()?.rows);
        let is_below = |row: usize, share: f64, is_scaled: bool| {
            let ((columns, values), scaled) = (rows.row(row), scales.rows[row]);
            // Most rows are not worth reading: even as many entries as their largest would be small.
            let most = i32::from(scaled.peak) + magnitude::of(share * columns.len() as f64);
            if is_scaled && most + OCTAVE / 2 < scaled.diagonal.into() {
                return false;
            }
            let unit = |slot: usize| if is_scaled { scales.columns[slot].into() } else { 0 };
            let surplus = |(&slot, value): (&u32, &W)| {
                let size = value.modulus() * magnitude::value(unit(slot as usize) - unit(row));
                if slot as usize == row { size } else { -share * size }
            };
            columns.iter().zip(values).map(surplus).sum::<f64>() < 0.0
        };
        let any = |holds: &(dyn Fn(usize) -> bool + Sync)| {
            let of_strip = |mut strip: Range<usize>| strip.any(holds);
            context
                .install(|| parallel::map(sparse::strips(rows.height()), of_strip))
                .contains(&true)
        };
        let mut seen = [false; 6];
        for row in scales.rows.iter().filter(|row| row.is_coupled()) {
            seen[if row.diagonal == i16::MIN { 0 } else { 1 + usize::from(row.sign <= 0) }] = true;
        }
        if !seen[0] {
            seen[3] = any(&|row| is_below(row, DOMINANT, false));
            seen[4] = any(&|row| is_below(row, DOMINANT, true));
            // No method for a Hermitian matrix minds weak rows, and this reads them all.
            seen[5] = !hermitian && any(&|row| is_below(row, WEAK, true));
        }
        context.comm().all_reduce_in_place(&mut seen, ReduceOp::Max)?;
        let has_weak_row = || {
            let mut found = [any(&|row| is_below(row, WEAK, false))];
            context.comm().all_reduce_in_place(&mut found, ReduceOp::Max).map(|()| found[0])
        };
        Ok(match seen {
            [true, ..] => Self::HasZeros,
            [_, true, true, ..] => Self::Mixed,
            [.., false, _, _] | [.., false, _] => Self::Dominant,
            [.., true] if has_weak_row()? && has_weak_column(a)? => Self::OneSign,
            _ => Self::Strong,
        })
    }
}

/// Whether the rows with no diagonal hold few entries, and are the last field if there are fields.
/// Collective.
fn has_few_constraints<W: WideScalar>(a: &Matrix<W>, scales: &Equilibration) -> Result<bool> {
    let mut counts = [0u64; 2];
    for (row, _) in scales.rows.iter().enumerate().filter(|it| it.1.diagonal == i16::MIN) {
        let len = a.with_local_square(|it| it.pattern.row(row).len());
        counts = [counts[0] + 1, counts[1] + len as u64];
    }
    a.context().comm().all_reduce_in_place(&mut counts, ReduceOp::Sum)?;
    let last = a.hints.fields.as_ref().and_then(|fields| fields.list.last());
    let are_a_field = last.is_none_or(|field| field.rows.partition.global_len() == counts[0]);
    Ok(are_a_field && counts[1] as f64 <= FEW_CONSTRAINTS * a.entries() as f64)
}

/// Scaling the columns of a matrix weakens its rows, but not its columns. Collective.
fn has_weak_column<W: WideScalar>(a: &Matrix<W>) -> Result<bool> {
    let (comm, sums) = (a.context().comm(), a.column_sums()?);
    let (diagonal, sums) = (comm.agree(a.local_diagonal())?, sums.on_host()?);
    let is_weak = |(entry, sum): (&W, &f64)| entry.modulus() < WEAK * (sum - entry.modulus());
    let mut found = [diagonal.iter().zip(&*sums).any(is_weak)];
    comm.all_reduce_in_place(&mut found, ReduceOp::Max).map(|()| found[0])
}
