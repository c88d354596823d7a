//! A factorisation by MUMPS, with distributed matrix input.
//!
//! Amestoy, Duff, L'Excellent and Koster, "A fully asynchronous multifrontal solver using distributed
//! dynamic scheduling", SIAM J. Matrix Anal. Appl. 23(1), 2001.

use std::sync::{Mutex, PoisonError};

use biloba_core::parallel::lock;
use biloba_core::{Block, LinOp, Precision, Result, Sense, WideScalar, ensure, error, memory};

use super::adapter::Adapter;
use super::direct::gathered_rows;
use super::{Kind, Pivots, Precond, Preconditioner};
use crate::comm::{Job, MumpsInstance};
use crate::context::ROOT;
use crate::{Context, Matrix, Symmetry, View};

/// The controls, `ICNTL`.
const UNTRANSPOSED: i32 = 9;
const SEQUENTIAL_ROOT: i32 = 13;
const EXTRA_WORKSPACE: i32 = 14;
const MEGABYTES: i32 = 23;
const FIND_NULL_PIVOTS: i32 = 24;

/// The results, `INFOG`.
const STATUS: i32 = 1;
const DETAIL: i32 = 2;
const NULL_PIVOTS: i32 = 28;
const VALUES: i32 = 29;

/// The statuses which say that a factorisation or a solve outgrew a workspace.
const OUTGROWN: [i32; 8] = [-8, -9, -11, -12, -14, -15, -17, -20];

/// The percentages of [`EXTRA_WORKSPACE`] to try in turn, after MUMPS's default.
const EXTRAS: &[i32] = &[100, 300, 1000];

pub(super) struct Mumps<W> {
    config: Precond,
    context: Context,
    is_symmetric: bool,
    /// The number of rows on each rank.
    sizes: Vec<usize>,
    state: Mutex<State<W>>,
    adapter: Adapter,
}

struct State<W> {
    instance: MumpsInstance<W>,
    /// Those of [`EXTRAS`] that have not been needed yet.
    extras: &'static [i32],
    values: Vec<W>,
    /// On the root: a vector gathered in rank order, the global row of each of its entries
    /// (`order`), and the vector in global order (`whole`).
    gathered: Vec<W>,
    order: Vec<u64>,
    whole: Vec<W>,
}

impl<W: WideScalar> Mumps<W> {
    /// Collective.
    pub fn new(config: &Precond, a: &Matrix<W>) -> Result<Self> {
        let (context, rows) = (a.context(), a.shape().0);
        let precision = config.precision.unwrap_or(Precision::F64);
        ensure!(
            precision == Precision::F64,
            InvalidInput,
            "mumps factors in f64, not in {precision}"
        );
        let n =
            i32::try_from(rows).map_err(|_| error!(Limit, "MUMPS cannot number {rows} rows"))?;
        let is_symmetric = a.symmetry()? == Symmetry::Symmetric;
        let places =
            entries(a, is_symmetric).map(|(row, column, _)| (row as i32 + 1, column as i32 + 1));
        let (row_places, column_places) = places.unzip();
        let mut instance =
            MumpsInstance::new(context.comm(), n, [row_places, column_places], is_symmetric)?;
        instance.set(FIND_NULL_PIVOTS, 1);
        // ScaLAPACK, which would otherwise factor the root front, cannot detect null pivots.
        instance.set(SEQUENTIAL_ROOT, a.hints.null_space.is_some().into());
        instance.set(
            MEGABYTES,
            config
                .settings
                .direct
                .memory_limit_mb
                .map_or(0, |limit| limit.clamp(1, i32::MAX as usize) as i32),
        );

        let order = if context.comm().rank() == ROOT {
            gathered_rows(a.row_partition())
        } else {
            Vec::new()
        };
        let room =
            memory::zeros(order.len()).and_then(|room| Ok((room, memory::zeros(order.len())?)));
        let (gathered, whole) = context.comm().agree(room)?;
        let mut state =
            State { instance, extras: EXTRAS, values: Vec::new(), gathered, order, whole };
        state.factor(a, is_symmetric, &[Job::Analyse])?;
        Ok(Self {
            config: config.clone(),
            context: context.clone(),
            is_symmetric,
            sizes: a.row_partition().sizes(),
            state: Mutex::new(state),
            adapter: Adapter::on_host(context, W::KIND),
        })
    }

    fn solve(&self, sense: Sense, b: &Block, x: &mut Block) -> Result<()> {
        let (comm, rows, columns) = (self.context.comm(), b.rows(), b.columns());
        let (b, x, state) = (b.values::<W>()?, x.values_mut::<W>()?, &mut *lock(&self.state));
        let count = if self.sizes.iter().any(|&size| size > 0) { columns } else { 0 };
        // MUMPS has the transpose, without conjugation.
        let conjugate = |values: &mut [W]| {
            values.iter_mut().filter(|_| sense == Sense::Adjoint).for_each(|it| *it = it.conj());
        };
        state.instance.set(UNTRANSPOSED, (sense == Sense::Plain).into());
        for column in (0..count).map(|j| j * rows..(j + 1) * rows) {
            comm.gather_uneven(&b[column.clone()], &mut state.gathered, &self.sizes, ROOT)?;
            conjugate(&mut state.gathered);
            state.with_enough_workspace(State::solve, |state| {
                // The factorisation is what allocates the workspaces of a solve.
                state.run(Job::Factor).and_then(|()| state.solve())
            })?;
            conjugate(&mut state.gathered);
            comm.scatter_uneven(&state.gathered, &mut x[column], &self.sizes, ROOT)?;
        }
        Ok(())
    }
}

fn entries<W: WideScalar>(
    a: &Matrix<W>,
    is_symmetric: bool,
) -> impl Iterator<Item = (u64, u64, W)> {
    a.triplets().filter(move |(row, column, _)| !is_symmetric || column <= row)
}

impl<W: WideScalar> State<W> {
    /// Takes the values of `a`, and runs the `first` jobs and then the factorisation. Collective.
    fn factor(&mut self, a: &Matrix<W>, is_symmetric: bool, first: &[Job]) -> Result<()> {
        let bad = a.triplets().find(|(_, _, value)| !value.is_finite());
        a.context().comm().agree(bad.map_or(Ok(()), |(row, _, value)| {
            Err(error!(Numerical, "the matrix holds {value} in row {row} (counting from 0)"))
        }))?;
        if a.shape().0 == 0 {
            return Ok(());
        }
        self.values = entries(a, is_symmetric).map(|(_, _, value)| value).collect();
        first.iter().try_for_each(|&job| self.run(job))?;
        let factor = |state: &mut Self| state.run(Job::Factor);
        self.with_enough_workspace(factor, factor)
    }

    /// Turns `gathered` from `b` into `x`, and leaves it as it is after a failure. Collective.
    fn solve(&mut self) -> Result<()> {
        let rows = self.order.iter().map(|&row| row as usize);
        rows.zip(&self.gathered).for_each(|(row, &value)| self.whole[row] = value);
        self.run(Job::Solve)?;
        let rows = self.order.iter().map(|&row| row as usize);
        rows.zip(&mut self.gathered).for_each(|(row, value)| *value = self.whole[row]);
        Ok(())
    }

    /// Runs `first`, and then `again` with ever more workspace while that is what MUMPS lacks.
    /// Collective.
    fn with_enough_workspace(
        &mut self,
        first: fn(&mut Self) -> Result<()>,
        again: fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut outcome = first(self);
        while OUTGROWN.contains(&self.instance.get(STATUS))
            && let Some(&percent) = self.extras.split_off_first()
        {
            self.instance.set(EXTRA_WORKSPACE, percent);
            outcome = again(self);
        }
        outcome
    }

    /// Collective.
    fn run(&mut self, job: Job) -> Result<()> {
        self.instance.run(job, &mut self.values, &mut self.whole)?;
        let (status, detail) = (self.instance.get(STATUS), self.instance.get(DETAIL));
        let error = match status {
            0.. => return Ok(()),
            -6 | -10 => error!(Numerical, "the matrix is singular"),
            -19 => error!(Limit, "the factors need more than memory_limit_mb on some rank"),
            -5 | -7 | -13 => error!(Limit, "out of memory"),
            _ if OUTGROWN.contains(&status) => {
                error!(Limit, "its workspace is too small, or memory_limit_mb is")
            }
            _ => error!(Numerical, "it failed"),
        };
        Err(error.at(format!("MUMPS, with INFOG(1) = {status} and INFOG(2) = {detail}")))
    }
}

impl<W: WideScalar> LinOp for Mumps<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.adapter.apply(x, y, |x, y| self.solve(sense, x, y))
    }
}

impl<W: WideScalar> Preconditioner<W> for Mumps<W> {
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        if self.is_symmetric && a.symmetry()? != Symmetry::Symmetric {
            return Self::new(&self.config, a).map(|new| *self = new);
        }
        self.state.get_mut().unwrap_or_else(PoisonError::into_inner).factor(
            a,
            self.is_symmetric,
            &[],
        )
    }

    fn pivots(&self) -> Pivots {
        Pivots { is_singular: lock(&self.state).instance.get(NULL_PIVOTS) > 0, ..Pivots::default() }
    }

    fn view(&self) -> View {
        // A negative count is in millions.
        let count = i64::from(lock(&self.state).instance.get(VALUES));
        let view = View::new(Kind::Mumps, count.max(-1_000_000 * count) as u64)
            .note(if self.is_symmetric { "LDLT in f64" } else { "LU in f64" });
        self.pivots().notes().chain(super::host_note(&self.context)).fold(view, View::note)
    }
}
