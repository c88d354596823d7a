//! A vector's values at rows of any rank, as assembly needs them.

use std::borrow::Cow;
use std::fmt;

use biloba_core::{Result, Scalar, ensure, memory};

use super::{Fetch, Vector};
use crate::{Partition, narrow};

/// A reusable plan to read vectors at a list of global rows, and to add to them there.
///
/// The rows may be any rank's, in any order, with repeats. Values go in the order of the list,
/// column after column. A vector on a GPU is copied through the host.
#[derive(Clone)]
pub struct Ghosts {
    partition: Partition,
    plan: Fetch,
    /// The positions of the plan's exports, by ascending row.
    by_row: Vec<usize>,
    /// For the messages of `fetch_into`, aligned for any scalar.
    room: Vec<u64>,
}

impl Ghosts {
    /// For vectors divided by `partition`. Each rank gives its own list. Collective.
    pub fn new(partition: &Partition, rows: &[u64]) -> Result<Self> {
        let plan = Fetch::new(partition, rows, "row")?;
        let mut by_row: Vec<_> = (0..plan.exports().len()).collect();
        by_row.sort_by_key(|&at| plan.exports()[at]);
        Ok(Self { partition: partition.clone(), plan, by_row, room: Vec::new() })
    }

    /// The values of `vector` at the rows. Collective.
    pub fn fetch<T: Scalar>(&self, vector: &Vector<T>) -> Result<Vec<T>> {
        self.partition.expect(vector.partition(), "the vector")?;
        let (own, height) = (vector.on_host()?, self.partition.local_len());
        let mut values = Vec::new();
        for column in 0..vector.columns() {
            values.extend(self.plan.get(|row| own[column * height + row])?);
        }
        Ok(values)
    }

    /// As [`fetch`](Self::fetch), into `values`. On the CPU it allocates only the first time.
    /// Collective.
    pub fn fetch_into<T: Scalar>(&mut self, vector: &Vector<T>, values: &mut [T]) -> Result<()> {
        self.partition.expect(vector.partition(), "the vector")?;
        let (len, height) = (self.plan.len(), self.partition.local_len());
        let bytes = (len + self.plan.exports().len()) * size_of::<T>();
        let mut prepare = || {
            let (given, wanted) = (values.len(), len * vector.columns());
            ensure!(
                given == wanted,
                InvalidInput,
                "there is room for {given} values of {wanted} ghosts"
            );
            if size_of_val(&self.room[..]) < bytes {
                self.room = memory::zeros(bytes.div_ceil(size_of::<u64>()))?;
            }
            Ok(())
        };
        self.partition.context().comm().agree(prepare())?;
        let (own, room) =
            (vector.on_host()?, &mut memory::cast_mut::<_, u8>(&mut self.room)[..bytes]);
        (0..vector.columns()).try_for_each(|column| {
            let (own, values) = (&own[column * height..], &mut values[column * len..][..len]);
            self.plan.get_into(own, memory::cast_mut(room), values)
        })
    }

    /// Adds `values` to `vector` at the rows. What meets at one entry is summed wide and rounded
    /// once. After an error the vector is unchanged. Collective.
    pub fn add_to<T: Scalar>(&self, vector: &mut Vector<T>, values: &[T]) -> Result<()> {
        self.partition.expect(vector.partition(), "the vector")?;
        let (context, exports) = (self.partition.context(), self.plan.exports());
        let (len, height, columns) =
            (self.plan.len(), self.partition.local_len(), vector.columns());
        let mut outcome = vector.to_local_vec().and_then(|own| {
            let (given, wanted) = (values.len(), len * columns);
            ensure!(given == wanted, InvalidInput, "{given} values were given for {wanted} ghosts");
            Ok(own)
        });
        for column in 0..columns {
            let arrived = self.plan.put(values.iter().skip(column * len).copied())?;
            outcome = outcome.and_then(|mut own| {
                for group in self.by_row.chunk_by(|&a, &b| exports[a] == exports[b]) {
                    let row = exports[group[0]] as usize;
                    let value = &mut own[column * height + row];
                    let terms = group.iter().map(|&at| arrived[at]).chain([*value]);
                    *value = narrow::sum(context, terms, || {
                        format!("row {}", self.partition.to_global(row))
                    })?;
                }
                Ok(own)
            });
        }
        let sums = context.comm().agree(outcome)?;
        context.agree_on_kernel(vector.set_local(&sums))
    }
}

impl<T: Scalar> Vector<T> {
    /// This rank's entries, copied only if they are on a GPU. Collective.
    pub(crate) fn on_host(&self) -> Result<Cow<'_, [T]>> {
        let values = self.local().map(Cow::from).or_else(|_| self.to_local_vec().map(Cow::from));
        self.context().agree_on_kernel(values)
    }
}

impl fmt::Debug for Ghosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ghosts({} of {} rows)", self.plan.len(), self.partition.global_len())
    }
}
