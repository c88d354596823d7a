//! The Dirichlet rows of a plan, as lists of positions.

use biloba_core::{Result, Scalar, ensure, error};

use crate::matrix::Structure;
use crate::{Ghosts, Partition, Vector, narrow};

pub(super) struct Dirichlet<T: Scalar> {
    diagonal: T,
    /// The positions of all entries in the Dirichlet rows.
    cleared: Vec<u32>,
    /// Each local Dirichlet row, and the position of its diagonal entry.
    rows: Vec<(u32, u32)>,
    /// The entries of the other rows in Dirichlet columns, sorted by row.
    couplings: Vec<Coupling<T>>,
    /// Whether the latest assembly succeeded on all ranks.
    pub has_values: bool,
    /// Fetches `x` at the Dirichlet rows, and then at the column of each coupling.
    ghosts: Ghosts,
    known: Vec<T>,
}

struct Coupling<T> {
    row: u32,
    position: u32,
    /// The entry's value in the latest matrix, before it was zeroed.
    value: T,
}

impl<T: Scalar> Dirichlet<T> {
    /// Collective.
    pub fn new(
        partition: &Partition,
        structure: &Structure,
        named: &[u64],
        diagonal: T,
    ) -> Result<Self> {
        let is_fixed = structure.marks(named)?;
        let (mut cleared, mut rows, mut couplings) = (Vec::new(), Vec::new(), Vec::new());
        let (mut wanted, mut columns) = (Vec::new(), Vec::new());
        let listed = partition.owned().enumerate().try_for_each(|(row, global)| {
            if is_fixed[row] != 0 {
                let position = structure.find(row, global).ok_or_else(|| {
                    error!(
                        InvalidInput,
                        "the Dirichlet row {global} has no diagonal entry in the plan"
                    )
                })?;
                cleared.extend(structure.row(row).map(|(_, position)| position as u32));
                rows.push((row as u32, position as u32));
                wanted.push(global);
                return Ok(());
            }
            for (slot, position) in structure.row(row).filter(|&(slot, _)| is_fixed[slot] != 0) {
                couplings.push(Coupling {
                    row: row as u32,
                    position: position as u32,
                    value: T::zero(),
                });
                columns.push(structure.column(slot));
            }
            Ok(())
        });
        partition.context().comm().agree(listed)?;
        wanted.extend(columns);
        let (ghosts, known) = (Ghosts::new(partition, &wanted)?, vec![T::zero(); wanted.len()]);
        Ok(Self { diagonal, cleared, rows, couplings, has_values: false, ghosts, known })
    }

    /// Zeroes the Dirichlet rows and columns, and saves the column entries for `impose`.
    pub fn eliminate(&mut self, local: &mut [T], halo: &mut [T]) {
        let mut replace = |position: u32, value| match (position as usize).checked_sub(local.len())
        {
            None => std::mem::replace(&mut local[position as usize], value),
            Some(position) => std::mem::replace(&mut halo[position], value),
        };
        for coupling in &mut self.couplings {
            coupling.value = replace(coupling.position, T::zero());
        }
        self.cleared.iter().for_each(|&position| _ = replace(position, T::zero()));
        self.rows.iter().for_each(|&(_, position)| _ = replace(position, self.diagonal));
    }

    /// Collective.
    pub fn impose(&mut self, x: &Vector<T>, b: &mut Vector<T>) -> Result<()> {
        self.ghosts.fetch_into(x, &mut self.known)?;
        let (partition, (in_rows, mut in_columns)) =
            (x.partition(), self.known.split_at(self.rows.len()));
        b.edit(|b| {
            ensure!(
                self.has_values,
                InvalidInput,
                "Dirichlet values are imposed after the matrix is assembled"
            );
            let set = |b: &mut [T], row: u32, value| {
                let place =
                    || format!("row {} of the right-hand side", partition.to_global(row as usize));
                narrow::round(value, place).map(|value| b[row as usize] = value)
            };
            for (&(row, _), x) in self.rows.iter().zip(in_rows) {
                set(b, row, self.diagonal.widen() * x.widen())?;
            }
            for couplings in self.couplings.chunk_by(|left, right| left.row == right.row) {
                let (row, x) = (
                    couplings[0].row,
                    in_columns.split_off(..couplings.len()).expect("one for each"),
                );
                let terms =
                    couplings.iter().zip(x).map(|(coupling, x)| coupling.value.widen() * x.widen());
                let corrected = b[row as usize].widen() - partition.context().total(terms);
                set(b, row, corrected)?;
            }
            Ok(())
        })
    }
}
