//! The null-space method for Lagrange multipliers that fix or tie unknowns.
//!
//! In `[A B; C 0]`, each constraint is solved for one unknown. The rest satisfy `Zᴴ A Z`, which is
//! definite even for a floating body, and which any preconditioner takes. The multipliers then follow
//! from the slaves' equations. M. Benzi, G. H. Golub and J. Liesen, Acta Numerica 14, 2005, section 6.
//!
//! The constraints are gathered on one rank, so they should be few, as those of a surface are.

mod substitution;

use biloba_core::{Block, LinOp, Precision, Result, Sense, WideScalar, error, events};

use self::substitution::Slave;
use super::adapter::Adapter;
use super::nested::Nested;
use super::part::Part;
use super::scratch::Scratch;
use super::{Kind, Precond, Properties, Purpose, constraint_rows, structure};
use crate::assembly::{Entry, route};
use crate::comm::ReduceOp;
use crate::context::ROOT;
use crate::matrix::{Compact, Field, Fields, Hints, Outline, Rounded};
use crate::{Matrix, Partition, Rows, View};

/// The reduced matrix may have this many times the entries of a rank, and so many more.
const MOST_GROWTH: usize = 4;
const SPARE_ENTRIES: usize = 1 << 20;

pub(super) fn declare(config: &Precond) -> Properties {
    let own = Properties {
        symmetric: false,
        leaves_a_choice: true,
        follows_numbering: true,
        restart: Some(100),
        ..Properties::MULTILEVEL
    };
    own.with_parts(config.given_parts())
}

pub(super) struct Elimination<W: WideScalar> {
    /// The unknowns, and which local rows are multipliers. A refresh keeps both.
    fields: (Field, Vec<bool>),
    reduced: Part<W>,
    /// The square parts of `C` and of `B` that belong to the slaves.
    pivots: [Part<W>; 2],
    /// `Z` and its adjoint.
    basis: [Rounded; 2],
    /// What picks the multipliers from a vector, and the slaves, and what puts them back.
    picks: [[Rounded; 2]; 2],
    /// The slaves' columns after `Zᴴ`, and their rows.
    couplings: [Rounded; 2],
    /// Two vectors of the reduced unknowns, and two of the constraints.
    scratch: Scratch,
    adapter: Adapter,
    note: String,
}

impl<W: WideScalar> Nested<W> for Elimination<W> {
    fn new(old: Option<Self>, config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let step = events::step("elimination");
        let (purpose, whole, context) = (purpose.computing::<W>(), a.row_partition(), a.context());
        let (fields, old) = old.map(|old| (old.fields, (old.reduced, old.pivots))).unzip();
        let (old_reduced, old_pivots) = old.unzip();
        let fields = fields.map_or_else(|| unknowns_and_multipliers(a), Ok)?;
        let (unknowns, is_multiplier) = (&fields.0.rows, &fields.1);

        let mut lists = vec![Vec::new(); context.comm().size()];
        lists[ROOT].extend(whole.owned().zip(is_multiplier).filter(|it| *it.1).map(|it| it.0));
        let mut multipliers = context.comm().exchange_sparse(lists)?.concat();
        multipliers.sort_unstable();
        let (fetched, mut constraints) = (a.fetch_rows(&multipliers)?, Rows::default());
        let is_unknown = |entry: &(u64, W)| multipliers.binary_search(&entry.0).is_err();
        (0..fetched.height()).for_each(|row| constraints.push(fetched.row(row).filter(is_unknown)));
        let slaves = context.comm().agree(substitution::slaves(&constraints))?;
        let solved = Partition::from_local_len(context, slaves.len())?;
        let pick = |row: &dyn Fn(&Slave<W>) -> u64| {
            Compact::selection::<W>(&solved, whole, slaves.iter().map(|it| Some(row(it))))
        };
        let picks = [pick(&|it| multipliers[it.constraint])?, pick(&|it| it.unknown)?];
        let puts = [picks[0].adjoint()?, picks[1].adjoint()?];

        // With the multipliers taken out, the unknowns keep their order.
        let number = |row: u64| row - multipliers.partition_point(|&it| it < row) as u64;
        let (z, stand_ins, is_plain) = basis(a, &fields.0, &slaves, &number)?;
        let adjoint = z.adjoint()?;
        let most = MOST_GROWTH * a.most_entries_on_a_rank() + SPARE_ENTRIES;
        let matrix = adjoint.product(a, Some(&z), is_plain, Outline::AtMost(most)).map_err(|cause| {
            cause.at("in eliminating constraints that couple too widely, for which field-split is better")
        })?;
        let mut matrix = matrix.merged_with(&stand_ins)?;
        matrix.hints = fields.0.hints.clone();
        matrix.hints.block_size = Some(structure::components(&matrix)?).filter(|&size| size > 1);

        let rows = [picks[0].times(a, None)?, picks[1].times(a, None)?];
        let squares = [rows[0].times(&puts[1], None)?, rows[1].times(&puts[0], None)?];
        let columns = adjoint.times(&a.times(&puts[1], None)?, None)?;
        // The residual of a constraint is not refined by anything else.
        let round = |a: &Matrix<W>| Rounded::new(a, purpose.at_most(Precision::F64));
        let (mut old_pivots, lu) = (old_pivots.into_iter().flatten(), Precond::lu());
        let inner = Purpose { symmetric: false, is_applied_often: true, ..purpose };
        let mut factor = |a| Part::new(old_pivots.next(), &lu, a, inner);
        let pivots = [factor(&squares[0])?, factor(&squares[1])?];
        let (kept, all) = (solved.global_len(), whole.global_len() - matrix.shape().0);
        let (basis, couplings) =
            ([round(&z)?, round(&adjoint)?], [round(&columns)?, round(&rows[1])?]);
        let picks = [[round(&picks[0])?, round(&picks[1])?], [round(&puts[0])?, round(&puts[1])?]];
        drop(step);
        let rows = &unknowns.partition;
        Ok(Self {
            reduced: Part::new(old_reduced, &config.part(0, Kind::Auto), &matrix, inner)
                .map_err(|error| error.at("in the system that the constraints leave"))?,
            pivots,
            basis,
            picks,
            couplings,
            scratch: Scratch::new(&[rows, rows, &solved, &solved]),
            adapter: Adapter::new(context, W::KIND.with(purpose.vectors)),
            note: format!("{all} constraints, of which {kept} are independent"),
            fields,
        })
    }

    fn view(&self) -> View {
        let stored = self.basis.iter().chain(self.picks.as_flattened()).chain(&self.couplings);
        let pivots = self.pivots.iter().map(|part| part.view().entries);
        View::new(Kind::Elimination, stored.map(|it| it.entries).chain(pivots).sum())
            .note(&self.note)
            .part(self.reduced.view().first_note("for the unknowns that stay free"))
    }
}

/// The multipliers are the last field, or else the rows that look like constraints. Collective.
fn unknowns_and_multipliers<W: WideScalar>(a: &Matrix<W>) -> Result<(Field, Vec<bool>)> {
    let rows = a.row_partition();
    let fields = match a.hints.fields.as_deref().filter(|it| it.list.len() > 1) {
        Some(given) => given.clone(),
        None => {
            let missing = || {
                error!(
                    InvalidInput,
                    "elimination needs fields, since the matrix shows no constraints"
                )
            };
            let found = constraint_rows(a, None)?.ok_or_else(missing)?;
            Fields::new(rows, found.into_iter().map(u8::from).collect())?
        }
    };
    let last = fields.list.len() - 1;
    let mut unknowns = fields.joined(rows, &Vec::from_iter(0..last))?;
    let picked: Vec<_> =
        unknowns.rows.rows.iter().map(|&row| rows.to_global(row as usize)).collect();
    let modes = Hints { near_null_space: a.hints.near_null_space.clone(), ..Hints::default() };
    unknowns.hints.inherit(&modes.at::<W>(&unknowns.rows.partition, &picked)?);
    Ok((unknowns, fields.of_row.iter().map(|&field| usize::from(field) == last).collect()))
}

/// `Z`, in which a slave's column is empty; a diagonal that stands in for the slaves, so that nodes stay
/// whole; and whether `Z` has at most a one in each row. Collective.
fn basis<W: WideScalar>(
    a: &Matrix<W>,
    unknowns: &Field,
    slaves: &[Slave<W>],
    number: &dyn Fn(u64) -> u64,
) -> Result<(Matrix<W>, Matrix<W>, bool)> {
    const MARK: u64 = u64::MAX;
    let (whole, reduced, comm) = (a.row_partition(), &unknowns.rows.partition, a.context().comm());
    let mut entries = Vec::new();
    for Slave { unknown: row, terms, .. } in slaves {
        let terms = terms.iter().map(|&(master, value)| (number(master), value));
        entries.extend(terms.chain([(MARK, W::zero())]).map(|(column, value)| Entry {
            row: *row,
            column,
            value,
        }));
    }
    let mut is_plain =
        [slaves.iter().all(|it| it.terms.len() < 2 && it.terms.iter().all(|it| it.1 == W::one()))];
    comm.all_reduce_in_place(&mut is_plain, ReduceOp::Min)?;
    let mut entries: Vec<_> = route(whole, entries)?.into_iter().flatten().collect();
    entries.sort_unstable_by_key(|entry| (entry.row, entry.column));

    let room = || Rows::with_capacity(whole.local_len(), whole.local_len() + entries.len());
    let (mut z, mut stand_ins) = comm.agree(room().and_then(|z| Ok((z, room()?))))?;
    let (mut rest, mut free, diagonal) =
        (&entries[..], unknowns.rows.numbered().peekable(), a.diagonal_entry());
    for (local, row) in whole.owned().enumerate() {
        let count = rest.iter().take_while(|entry| entry.row == row).count();
        let terms =
            rest.split_off(..count).unwrap_or_default().iter().filter(|it| it.column != MARK);
        let own = free.next_if(|it| it.0 == local).map(|it| it.1);
        let itself = own.filter(|_| count == 0).map(|column| (column, W::one()));
        z.push(terms.map(|it| (it.column, it.value)).chain(itself));
        if let Some(column) = own {
            let entry = || Some(diagonal(local)).filter(|it| !it.is_zero()).unwrap_or(W::one());
            stand_ins.push((count > 0).then(|| (column, entry())));
        }
    }
    Ok((
        Matrix::from_rows(whole, reduced, z)?,
        Matrix::from_rows(reduced, reduced, stand_ins)?,
        is_plain[0],
    ))
}

impl<W: WideScalar> LinOp for Elimination<W> {
    /// It continues after an error, since other ranks wait for its messages.
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        use Sense::{Adjoint, Plain};
        let Self {
            basis: [z, adjoint],
            picks: [picks, puts],
            couplings: [columns, rows],
            pivots,
            ..
        } = self;
        self.adapter.apply(x, y, |b, x| {
            self.scratch.with(b, |[force, free, given, solved]| match sense {
                Plain => (picks[0].apply(b, given).and(pivots[0].apply(given, solved)))
                    .and(adjoint.apply(b, force))
                    .and(columns.subtract(Plain, solved, force))
                    .and(self.reduced.apply(force, free))
                    .and(z.apply(free, x))
                    .and(puts[1].add(Plain, solved, x))
                    .and(picks[1].apply(b, given))
                    .and(rows.subtract(Plain, x, given))
                    .and(pivots[1].apply(given, solved))
                    .and(puts[0].add(Plain, solved, x)),
                Adjoint => {
                    (picks[0].apply(b, given).and(pivots[1].apply_as(Adjoint, given, solved)))
                        .and(x.assign(b))
                        .and(rows.subtract(Adjoint, solved, x))
                        .and(adjoint.apply(x, force))
                        .and(self.reduced.apply_as(Adjoint, force, free))
                        .and(picks[1].apply(x, given))
                        .and(columns.subtract(Adjoint, free, given))
                        .and(z.apply(free, x))
                        .and(puts[1].add(Plain, solved, x))
                        .and(pivots[0].apply_as(Adjoint, given, solved))
                        .and(puts[0].add(Plain, solved, x))
                }
            })
        })
    }
}
