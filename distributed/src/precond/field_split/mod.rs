//! Block preconditioners for coupled fields: block Jacobi and Gauss-Seidel over the fields, and the
//! factorisations by a Schur complement.
//!
//! M. Benzi, G. H. Golub and J. Liesen, "Numerical solution of saddle point problems", Acta Numerica
//! 14, 2005. M. F. Murphy, G. H. Golub and A. J. Wathen, "A note on preconditioning for indefinite
//! linear systems", SIAM J. Sci. Comput. 21(6), 2000.

mod approximation;
mod constraints;
mod diagonal_block;
mod elimination;
mod layout;
mod node_survey;
mod saddle_point;
mod schur;

use biloba_core::events::{self, Activity};
use biloba_core::{Block, C64, LinOp, Precision, Product, Result, Sense, WideScalar};

pub(crate) use self::constraints::constraint_rows;
use self::diagonal_block::DiagonalBlock;
use self::layout::Layout;
use self::saddle_point::SaddlePoint;
use self::schur::Complement;
use super::adapter::Adapter;
use super::nested::Nested;
use super::scratch::Scratch;
use super::{Kind, Precond, Properties, Purpose, block_jacobi};
use crate::matrix::{Compact, Rounded};
use crate::{Context, Matrix, Split, View};

/// A restart loses the Schur complement's outlying eigenvalues, so it comes late.
const RESTART: usize = 100;

pub(super) fn declare(config: &Precond) -> Properties {
    let settings = &config.settings.field_split;
    let is_one_sided = settings.split.is_some_and(Split::is_schur)
        || settings.schur.is_some()
        || settings.decouple == Some(true);
    let own = Properties {
        symmetric: !is_one_sided,
        definite: settings.split == Some(Split::SchurDiagonal),
        restart: Some(RESTART),
        leaves_a_choice: true,
        ..Properties::MULTILEVEL
    };
    own.with_parts(config.given_parts())
}

pub(super) struct FieldSplit<W: WideScalar> {
    context: Context,
    groups: Vec<Group>,
    /// The constraint rows that the layout found, kept for a refresh.
    constraints: Option<Vec<bool>>,
    /// One for each group, except that `complement` handles the last group of a Schur form.
    blocks: Vec<DiagonalBlock<W>>,
    complement: Option<Complement<W>>,
    /// The groups in the order in which they are solved for. One may come twice.
    visits: Vec<usize>,
    /// The inverses of the nodes' diagonal blocks, by which the equations are multiplied first.
    decoupling: Option<(Rounded, Scratch)>,
    /// Each group's solution, and then each one's right-hand side.
    scratch: Scratch,
    adapter: Adapter,
    view: View,
}

/// The fields that are solved for together.
struct Group {
    gather: Compact,
    scatter: Compact,
    /// The off-diagonal block that couples it to each other group, where the sweep needs that
    /// block.
    couplings: Vec<Option<Rounded>>,
}

impl<W: WideScalar> Nested<W> for FieldSplit<W> {
    fn new(old: Option<Self>, config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let (purpose, rows) =
            (Purpose { is_applied_often: true, ..purpose.computing::<W>() }, a.row_partition());
        let (old, constraints) =
            old.map(|old| ((old.blocks, old.complement), old.constraints)).unzip();
        let (old_blocks, old_complement) = old.unzip();
        let layout = Layout::new(constraints, config, a, purpose)?;
        let Layout { fields, split, .. } = &layout;
        // With an exact block solver, couplings in f32 would be the only error, so they stay in
        // f64.
        let is_rough = matches!(config.part(0, Kind::Auto).kind, Kind::Auto | Kind::Amg);
        let default = if is_rough { Precision::F32 } else { Precision::F64 };
        let precision = purpose.at_most(config.precision.unwrap_or(default));
        let mut view = View::new(Kind::FieldSplit, 0).note(format!("{split}, in {precision}"));
        view.notes.extend_from_slice(&layout.notes);

        let (mut a, mut decoupling) = (a.clone(), None);
        if config.settings.field_split.decouple == Some(true) {
            let inverses = block_jacobi::inverses_of_nodes(&a)?;
            decoupling = Some((Rounded::new(&inverses, purpose.vectors)?, Scratch::new(&[rows])));
            view.entries += inverses.entries();
            a = inverses.times(&a, None)?;
        }

        let diagonal = a.context().comm().agree(a.local_diagonal())?;
        let (mut old_blocks, mut blocks) = (old_blocks.unwrap_or_default().into_iter(), Vec::new());
        for (number, field) in
            fields[..fields.len() - usize::from(split.is_schur())].iter().enumerate()
        {
            let own = config.part(number, Kind::Auto);
            let block =
                DiagonalBlock::new(old_blocks.next(), &own, (&a, &diagonal), field, purpose)
                    .map_err(|error| {
                        error.at(format!("in the block of {}", layout.name(number)))
                    })?;
            view = view.part(block.view().first_note(format!("for {}", layout.name(number))));
            blocks.push(block);
        }
        let (mut complement, mut upper_right) = (None, None);
        if split.is_schur() {
            let name = format!("the Schur complement of {}", layout.name(1));
            let system =
                SaddlePoint::new((&a, &diagonal), &layout, &blocks[0], (precision, purpose))?;
            let built = Complement::new(old_complement.flatten(), config, *split, &system)
                .map_err(|error| error.at(format!("in {name}")))?;
            view = view.part(built.view().first_note(format!("for {name}")));
            (complement, upper_right) = (Some(built), Some(system.b));
        }

        let _step = events::step("couplings");
        let (visits, mut groups) = (layout.visits(purpose), Vec::new());
        for (number, field) in fields.iter().enumerate() {
            let last_visit = visits.iter().rposition(|&visit| visit == number).unwrap_or(0);
            let coupling = |other: usize| {
                let is_needed =
                    split.is_coupled() && other != number && visits[..last_visit].contains(&other);
                let block = || match upper_right.as_ref().filter(|_| number < other) {
                    Some(known) => Rounded::new(known, precision),
                    None => Rounded::new(&a.block(&field.rows, &fields[other].rows)?, precision),
                };
                is_needed.then(block).transpose()
            };
            let couplings: Vec<_> = (0..fields.len()).map(coupling).collect::<Result<_>>()?;
            view.entries += couplings.iter().flatten().map(|block| block.entries).sum::<u64>();
            let ones = field.rows.selection::<W>(rows)?;
            let [gather, scatter] =
                [&ones, &ones.adjoint()?].map(|it| Compact::new(it, Precision::F16));
            groups.push(Group { gather: gather?, scatter: scatter?, couplings });
        }
        let partitions: Vec<_> = fields.iter().map(|field| &field.rows.partition).collect();
        Ok(Self {
            context: a.context().clone(),
            groups,
            constraints: layout.constraints.clone(),
            blocks,
            complement,
            visits,
            decoupling,
            scratch: Scratch::new(&partitions.repeat(2)),
            adapter: Adapter::new(a.context(), W::KIND.with(purpose.vectors)),
            view,
        })
    }

    fn view(&self) -> View {
        self.view.clone()
    }
}

impl<W: WideScalar> FieldSplit<W> {
    /// Sweeps over the groups. It continues after an error, since other ranks wait for its
    /// messages.
    fn visit_all(&self, x: &Block, y: &mut Block, vectors: &mut [Block]) -> Result<()> {
        let (mut outcome, (solutions, residuals)) =
            (Ok(()), vectors.split_at_mut(self.groups.len()));
        for (turn, &number) in self.visits.iter().enumerate() {
            let (group, residual) = (&self.groups[number], &mut residuals[number]);
            outcome = outcome.and(group.gather.multiply(Product::new(x, residual)));
            for (other, coupling) in group.couplings.iter().enumerate() {
                if let Some(coupling) =
                    coupling.as_ref().filter(|_| self.visits[..turn].contains(&other))
                {
                    outcome =
                        outcome.and(coupling.subtract(Sense::Plain, &solutions[other], residual));
                }
            }
            outcome =
                outcome.and(self.solve(Sense::Plain, number, residual, &mut solutions[number]));
        }
        let mut beta = C64::ZERO;
        for (group, solution) in self.groups.iter().zip(solutions) {
            outcome =
                outcome.and(group.scatter.multiply(Product { beta, ..Product::new(solution, y) }));
            beta = C64::ONE;
        }
        outcome
    }

    /// The adjoint of that sweep: its steps in reverse, each handing its result to those that fed it.
    fn visit_in_reverse(&self, x: &Block, y: &mut Block, vectors: &mut [Block]) -> Result<()> {
        let (mut outcome, (loads, solutions)) = (Ok(()), vectors.split_at_mut(self.groups.len()));
        for (group, load) in self.groups.iter().zip(&mut *loads) {
            outcome = outcome.and(group.gather.multiply(Product::new(x, load)));
        }
        let mut beta = C64::ZERO;
        for (turn, &number) in self.visits.iter().enumerate().rev() {
            let (group, solution, earlier) =
                (&self.groups[number], &mut solutions[number], &self.visits[..turn]);
            outcome = outcome.and(self.solve(Sense::Adjoint, number, &loads[number], solution));
            if earlier.contains(&number) {
                outcome = outcome.and(loads[number].fill(C64::ZERO));
            }
            for (other, coupling) in group.couplings.iter().enumerate() {
                if let Some(coupling) = coupling.as_ref().filter(|_| earlier.contains(&other)) {
                    outcome =
                        outcome.and(coupling.subtract(Sense::Adjoint, solution, &mut loads[other]));
                }
            }
            outcome =
                outcome.and(group.scatter.multiply(Product { beta, ..Product::new(solution, y) }));
            beta = C64::ONE;
        }
        outcome
    }

    fn solve(&self, sense: Sense, group: usize, b: &Block, x: &mut Block) -> Result<()> {
        match self.complement.as_ref().filter(|_| group == self.blocks.len()) {
            Some(complement) => {
                let _event = self.context.begin(Activity::SchurBlock);
                complement.apply(&self.blocks[0], sense, b, x)
            }
            None => {
                let _event = self.context.begin(Activity::FieldBlock);
                self.blocks[group].apply_as(sense, b, x)
            }
        }
    }
}

impl<W: WideScalar> LinOp for FieldSplit<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.adapter.apply(x, y, |x, y| {
            self.scratch.with_all(x, |vectors| match (&self.decoupling, sense) {
                (None, Sense::Plain) => self.visit_all(x, y, vectors),
                (None, Sense::Adjoint) => self.visit_in_reverse(x, y, vectors),
                (Some((inverses, scratch)), _) => scratch.with(x, |[between]| match sense {
                    Sense::Plain => {
                        inverses.apply(x, between).and(self.visit_all(between, y, vectors))
                    }
                    Sense::Adjoint => self
                        .visit_in_reverse(x, between, vectors)
                        .and(inverses.apply_as(sense, between, y)),
                }),
            })
        })
    }
}
