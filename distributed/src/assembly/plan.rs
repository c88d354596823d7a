//! Repeated assembly on a fixed pattern.

use std::fmt;

use biloba_core::{Result, Scalar, ensure, error, memory};

use super::Assembly;
use super::dirichlet::Dirichlet;
use super::scatter::{Scatter, Source, Starts};
use crate::matrix::Recycler;
use crate::{Matrix, Partition, Vector};

/// Where each value of each element belongs, found once for many assemblies.
///
/// An assembly then adds the values straight into place on all threads, and sends one message to
/// each rank whose rows it touches. Values that meet are summed wide and rounded once. Each matrix
/// takes the memory of an earlier one that no one holds any longer, so a steady time step allocates
/// nothing.
///
/// ```
/// # use biloba_distributed::{AssemblyPlan, Context, Method, Partition, Vector};
/// let nodes = Partition::uniform(&Context::local()?, 11)?;
/// let bars = (0..10).map(|i| [i, i + 1]);
/// let mut plan = AssemblyPlan::from_elements(&nodes, bars)?.with_dirichlet(&[0, 10], 1.0)?;
/// let a = plan.assemble_with(|_bar, k| k.copy_from_slice(&[1.0, -1.0, -1.0, 1.0]))?;
/// let (mut x, mut b) = (Vector::from_fn(&nodes, |i| f64::from(i == 10))?, Vector::zeros(&nodes)?);
/// plan.impose(&x, &mut b)?;
/// Method::auto().build(&a)?.solve(&b, &mut x)?;
/// assert!((x.local()?[3] - 0.3).abs() < 1e-7);
/// # Ok::<(), biloba_core::Error>(())
/// ```
pub struct AssemblyPlan<T: Scalar> {
    rows: Partition,
    columns: Partition,
    matrices: Recycler<T>,
    entries: Scatter,
    /// The scatter of element vectors. `None` for a plan from indices.
    loads: Option<Scatter>,
    dirichlet: Option<Dirichlet<T>>,
}

impl<T: Scalar> AssemblyPlan<T> {
    /// For this rank's `elements`, each given by the global rows of its unknowns, which any rank may
    /// own. Their sizes may differ. The whole diagonal is stored. Collective.
    pub fn from_elements<E: AsRef<[u64]>>(
        partition: &Partition,
        elements: impl IntoIterator<Item = E>,
    ) -> Result<Self> {
        let (comm, mut unknowns, mut sizes) = (partition.context().comm(), Vec::new(), Vec::new());
        let _guard = comm.guard();
        let listed = elements.into_iter().try_for_each(|element| {
            let element = element.as_ref();
            memory::reserve(&mut unknowns, element.len()).and(memory::reserve(&mut sizes, 1))?;
            unknowns.extend_from_slice(element);
            sizes.push(element.len());
            Ok(())
        });
        let starts = |power: u32| Starts::of(sizes.iter().map(move |size| size.pow(power)));
        let (lists, vectors, matrices) =
            comm.agree(listed.and_then(|()| Ok((starts(1)?, starts(1)?, starts(2)?))))?;
        let of = |element: usize| &unknowns[lists.span(element..element + 1)];

        let (mut pattern, zeros) =
            (Assembly::new(partition), vec![T::zero(); sizes.iter().max().map_or(0, |&most| most)]);
        partition.owned().for_each(|row| pattern.add(row, row, T::zero()));
        for element in (0..sizes.len()).map(of) {
            element.iter().for_each(|&row| pattern.add_row(row, element, &zeros[..element.len()]));
        }
        let places = |element| {
            of(element)
                .iter()
                .flat_map(move |&row| of(element).iter().map(move |&column| (row, column)))
        };
        let mut plan = Self::on(pattern.finish()?, matrices, places)?;
        let places = |element| of(element).iter().map(|&row| (row, 0));
        let sizes = (partition, [partition.local_len(), 0]);
        plan.loads = Some(Scatter::new::<T, _>(sizes, vectors, places, |row, _| row)?);
        Ok(plan)
    }

    /// For values at these global `(row, column)` pairs, of any rank's rows, in any order and with
    /// repeats. Each counts as an element of one value. Collective.
    pub fn from_indices(
        rows: &Partition,
        columns: &Partition,
        indices: impl IntoIterator<Item = (u64, u64)>,
    ) -> Result<Self> {
        let (comm, mut listed) = (rows.context().comm(), Vec::new());
        let (mut pattern, _guard) = (Assembly::rectangular(rows, columns), comm.guard());
        comm.agree(indices.into_iter().try_for_each(|(row, column)| {
            pattern.add(row, column, T::zero());
            memory::reserve(&mut listed, 1).map(|()| listed.push((row, column)))
        }))?;
        let starts = Starts::Even { elements: listed.len(), size: 1 };
        Self::on(pattern.finish()?, starts, |at| std::iter::once(listed[at]))
    }

    fn on<P: Iterator<Item = (u64, u64)>>(
        pattern: Matrix<T>,
        starts: Starts,
        places: impl Fn(usize) -> P + Sync,
    ) -> Result<Self> {
        let (rows, columns) = (pattern.row_partition().clone(), pattern.column_partition().clone());
        let structure = pattern.structure();
        let find = |row, column| structure.find(row, column).expect("it is in the pattern");
        let entries = Scatter::new::<T, _>((&rows, structure.sizes()), starts, places, find)?;
        Ok(Self {
            rows,
            columns,
            matrices: Recycler::new(pattern),
            entries,
            loads: None,
            dirichlet: None,
        })
    }

    /// Every matrix will have zeros in these `rows` and in their columns, and `diagonal` on their
    /// diagonal, as from [`Matrix::dirichlet_symmetric`]. Any rank may name any row. They replace
    /// those named before. Collective.
    pub fn with_dirichlet(mut self, rows: &[u64], diagonal: T) -> Result<Self> {
        self.rows.expect(&self.columns, "the transpose of a matrix with Dirichlet rows")?;
        self.dirichlet =
            Some(Dirichlet::new(&self.rows, &self.matrices.structure, rows, diagonal)?);
        Ok(self)
    }

    /// The matrix of these `values`: those of this rank's elements in turn, each row by row.
    /// Collective.
    pub fn assemble(&mut self, values: &[T]) -> Result<Matrix<T>> {
        self.matrix_from(Source::Values(values))
    }

    /// As [`assemble`](Self::assemble), where `compute(element, values)` adds the matrix of one element
    /// to zeros. It runs on all threads, and more than once for an element whose rows they share.
    /// Collective.
    pub fn assemble_with(&mut self, compute: impl Fn(usize, &mut [T]) + Sync) -> Result<Matrix<T>> {
        self.matrix_from(Source::Elements(&compute))
    }

    fn matrix_from(&mut self, source: Source<'_, T>) -> Result<Matrix<T>> {
        let Self { matrices, entries, dirichlet, .. } = self;
        let structure = matrices.structure.clone();
        let matrix = matrices.next(|[local, halo]| {
            entries.run(source, [local, halo], &|at| structure.place_of(at))?;
            dirichlet.iter_mut().for_each(|rows| rows.eliminate(local, halo));
            Ok(())
        });
        dirichlet.iter_mut().for_each(|rows| rows.has_values = matrix.is_ok());
        matrix
    }

    /// Sets `b`, of one column, to the sum of the elements' vectors, which `compute` gives as for
    /// [`assemble_with`](Self::assemble_with). Collective.
    pub fn assemble_vector(
        &mut self,
        b: &mut Vector<T>,
        compute: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<()> {
        let rows = &self.rows;
        expect_column(rows, b, "the right-hand side")?;
        let loads = self.loads.as_mut().ok_or_else(|| {
            error!(InvalidInput, "a plan from indices has no elements to make a vector of")
        })?;
        let place = |at| format!("row {}", rows.to_global(at));
        b.edit(|b| loads.run(Source::Elements(&compute), [b, &mut []], &place))
    }

    /// Corrects `b`, so that the solution with the latest matrix equals `x` in the Dirichlet rows.
    /// The rest of `x` is not read. Both have one column. Collective.
    pub fn impose(&mut self, x: &Vector<T>, b: &mut Vector<T>) -> Result<()> {
        expect_column(&self.rows, x, "x")?;
        expect_column(&self.rows, b, "the right-hand side")?;
        self.dirichlet.as_mut().map_or(Ok(()), |rows| rows.impose(x, b))
    }
}

fn expect_column<T: Scalar>(rows: &Partition, vector: &Vector<T>, what: &str) -> Result<()> {
    rows.expect(vector.partition(), what)?;
    ensure!(
        vector.columns() == 1,
        InvalidInput,
        "{what} has {} columns, not one",
        vector.columns()
    );
    Ok(())
}

impl<T: Scalar> fmt::Debug for AssemblyPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "AssemblyPlan({} x {} of {})",
            self.rows.global_len(),
            self.columns.global_len(),
            T::KIND
        )
    }
}
