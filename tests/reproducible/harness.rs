//! Runs one computation on one thread and on a random layout, and compares the bits.

use biloba::comm::Communicator;
use biloba::comm::testing::check;
use biloba::{Assembly, C64, Context, Matrix, Partition, Result, Scalar, Vector};
use proptest::prelude::*;

use crate::support::Noise;

pub struct Machines {
    alone: Context,
    /// All ranks: on one thread, on two, and without SIMD.
    pub all: [Context; 3],
}

/// What a computation found, by name. It is the same on all ranks.
#[derive(Default)]
pub struct Record(Vec<(String, Vec<[u64; 2]>)>);

impl Record {
    pub fn values(&mut self, name: &str, values: &[C64]) {
        let bits = values.iter().map(|value| [value.re.to_bits(), value.im.to_bits()]);
        self.0.push((name.into(), bits.collect()));
    }

    pub fn vector<T: Scalar>(&mut self, name: &str, x: &Vector<T>) -> Result<()> {
        let whole = x.gather(0)?.map_or(Vec::new(), |x| x.iter().map(|x| x.to_c64()).collect());
        self.values(name, &x.partition().context().comm().broadcast_vec(whole, 0)?);
        Ok(())
    }
}

impl Machines {
    pub fn new(comm: &Communicator) -> Self {
        let on = |threads| Context::builder().reproducible(true).threads(threads);
        Self {
            alone: on(1).build(&Communicator::solo()).unwrap(),
            all: [on(1), on(2), on(1).portable(true)].map(|builder| builder.build(comm).unwrap()),
        }
    }

    /// Runs `compute` on `cases` random partitions of `rows`, with each of the chosen machines.
    pub fn compare(
        &self,
        (cases, machines): (u32, &[usize]),
        rows: usize,
        compute: &dyn Fn(&Partition, &mut Record) -> Result<()>,
    ) {
        let comm = self.all[0].comm();
        let mut expected = Record::default();
        compute(&Partition::uniform(&self.alone, rows as u64).unwrap(), &mut expected).unwrap();
        let runs = prop::collection::vec((0..rows, 0..comm.size()), 1..8).no_shrink();
        check(comm, if comm.size() == 1 { 1 } else { cases }, runs, |mut runs| {
            runs.sort_unstable();
            let owner =
                |row| runs.iter().rfind(|run| run.0 <= row).map_or(comm.size() - 1, |run| run.1);
            let owners: Vec<_> = (0..rows).map(owner).collect();
            for &machine in machines {
                let mut found = Record::default();
                compute(&Partition::from_owners(&self.all[machine], &owners)?, &mut found)?;
                prop_assert_eq!(found.0.len(), expected.0.len());
                for (found, expected) in found.0.iter().zip(&expected.0) {
                    prop_assert!(found == expected, "{} on machine {machine}", found.0);
                }
            }
            Ok(())
        });
    }
}

/// Patterns that lead to each of the CPU's formats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Stencil,
    StencilWithStrays,
    Blocks,
    Mesh,
    Arrow,
}

/// A Hermitian definite matrix, as a sum of edges. Each rank gives some edges of any rows.
pub fn matrix<T: Scalar>(partition: &Partition, shape: Shape) -> Result<Matrix<T>> {
    let (n, comm) = (partition.global_len(), partition.context().comm());
    let (mut assembly, mut noise) = (Assembly::new(partition), Noise(n));
    for i in 0..n {
        let earlier = match shape {
            Shape::StencilWithStrays if i % 97 == 96 => vec![1, 12, 40],
            Shape::Stencil | Shape::StencilWithStrays => vec![1, 12],
            Shape::Blocks => (1..=3 + i % 3).collect(),
            Shape::Mesh => (0..3).map(|_| 1 + noise.below(60) as u64).collect(),
            Shape::Arrow => vec![1, i.max(1)],
        };
        for j in earlier.into_iter().filter_map(|distance| i.checked_sub(distance)) {
            let value = T::from_c64(noise.value(T::KIND));
            let size = T::from_real(1.05 * value.modulus() + 0.01);
            if noise.below(comm.size()) == comm.rank() {
                assembly.add_block(&[i, j], &[i, j], &[size, value, value.conj(), size]);
            }
        }
    }
    assembly.finish()
}

pub fn vector<T: Scalar>(partition: &Partition, columns: usize, seed: u64) -> Result<Vector<T>> {
    let (rows, mut noise) = (partition.global_len() as usize, Noise(seed));
    let whole = nalgebra::DMatrix::from_fn(rows, columns, |_, _| T::from_c64(noise.value(T::KIND)));
    Vector::from_nalgebra(partition, &whole)
}
