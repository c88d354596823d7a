//! What a matrix shows of its mesh when no hint tells: nodes, their size, and unknowns of like kind.
//!
//! Decisions rest on a sample of rows and on counts, so they do not depend on the partition.

use biloba_core::krylov::random;
use biloba_core::{Result, WideScalar};

use crate::comm::ReduceOp;
use crate::{Matrix, Partition};

/// The rows that are looked at, at least and at most, and the nodes of each size.
const ROWS: [u64; 2] = [64, 256];
const NODES: u64 = 32;

/// Between those bounds, one row in so many is.
const SHARE: u64 = 100;

/// The largest block size that is looked for.
pub(super) const LARGEST_SIZE: u64 = 8;

/// Entries fill at least this share of a node's blocks. Neighbouring rows of a scalar problem reach 0.6.
const LEAST_FILL: f64 = 0.7;

/// A larger size wins if its blocks are at least this share as full as the fullest.
const AS_FULL: f64 = 0.95;

/// Rows annihilate a vector if the products add up to less than this share of their moduli, in the
/// median.
pub(crate) const CANCELLED: f64 = 0.02;

/// Equations that conserve mass have pressure terms that are symmetric to this share, unless they were
/// scaled cell by cell.
pub(crate) const CONSERVATIVE: f64 = 0.2;

/// Shares of cancellation are counted in so many bins of an octave each.
const OCTAVES: usize = 12;

/// About `size` numbers below `count`, ascending. A fixed stride might follow an edge of a grid.
fn sample(size: u64, count: u64) -> impl Iterator<Item = u64> {
    let stride = count.div_ceil(size).max(1);
    let pick = move |at: u64| {
        at * stride + (f64::from(random(3, at).abs()) * stride as f64) as u64 % stride
    };
    (0..count.div_ceil(stride)).map(pick).filter(move |&it| it < count)
}

/// This rank's rows of the sample.
pub(crate) fn sampled_rows(rows: &Partition) -> impl Iterator<Item = usize> {
    let len = rows.global_len();
    sample((len / SHARE).clamp(ROWS[0], ROWS[1]), len).filter_map(|row| rows.to_local(row))
}

/// The given block size, or else the one whose blocks the entries nearly fill. Collective.
pub(crate) fn block_size<W: WideScalar>(a: &Matrix<W>) -> Result<usize> {
    if let Some(size) = a.hints.block_size {
        return Ok(size);
    }
    let (rows, len) = (a.row_partition(), a.shape().0);
    let sizes: Vec<_> = (2..=LARGEST_SIZE).filter(|size| len.is_multiple_of(*size)).collect();
    let (mut counts, mut nodes) = (vec![[0u64; 2]; sizes.len()], Vec::new());
    for (number, &size) in sizes.iter().enumerate() {
        for node in sample(NODES, len / size).filter(|node| rows.to_local(node * size).is_some()) {
            nodes.push((number, node * size..(node + 1) * size));
        }
    }
    let all = nodes.iter().flat_map(|(_, node)| node.clone());
    let foreign: Vec<_> = all.filter(|&row| rows.to_local(row).is_none()).collect();
    let (fetched, mut taken, mut blocks) = (a.fetch_rows(&foreign)?, 0..foreign.len(), Vec::new());
    for (number, node) in nodes {
        for row in node {
            match rows.to_local(row) {
                Some(own) => {
                    blocks.extend(a.slots(own).map(|it| a.structure().column(it.0) / sizes[number]))
                }
                None => {
                    let entries = taken.next().into_iter().flat_map(|at| fetched.row(at));
                    blocks.extend(entries.map(|entry| entry.0 / sizes[number]));
                }
            }
        }
        counts[number][0] += blocks.len() as u64;
        // It merges the rows' ascending runs.
        blocks.sort();
        blocks.dedup();
        counts[number][1] += blocks.drain(..).len() as u64 * sizes[number].pow(2);
    }
    a.context().comm().all_reduce_in_place(counts.as_flattened_mut(), ReduceOp::Sum)?;
    let fills = counts.iter().map(|[entries, room]| *entries as f64 / (*room).max(1) as f64);
    let least = LEAST_FILL.max(AS_FULL * fills.clone().fold(0.0, f64::max));
    Ok(sizes.iter().zip(fills).rfind(|it| it.1 >= least).map_or(1, |it| *it.0 as usize))
}

/// For each of `count` kinds of unknown, how nearly the rows annihilate the vector that is one on that
/// kind: the median of a row's sum over its moduli, rounded up to a power of 2. `kind` takes a slot.
/// Collective.
pub(super) fn cancellation<W: WideScalar>(
    a: &Matrix<W>,
    count: usize,
    kind: &dyn Fn(usize) -> Option<usize>,
) -> Result<Vec<f64>> {
    let (mut bins, mut sums) = (vec![[0u64; OCTAVES]; count], Vec::new());
    for row in sampled_rows(a.row_partition()) {
        let mut entries: Vec<_> = a.slots(row).collect();
        entries.sort_unstable_by_key(|entry| a.structure().column(entry.0));
        sums.resize(count, (W::zero(), 0.0));
        // Couplings between kinds often cancel by symmetry alone.
        let own = kind(row);
        for (slot, value) in entries.iter().copied().filter(|_| entries.len() > 1) {
            let counted = kind(slot).filter(|&other| own.is_none_or(|own| own == other));
            if let Some((sum, moduli)) = counted.map(|kind| &mut sums[kind]) {
                (*sum, *moduli) = (*sum + value, *moduli + value.modulus());
            }
        }
        for (bins, (sum, moduli)) in bins.iter_mut().zip(sums.drain(..)).filter(|it| it.1.1 > 0.0) {
            bins[((moduli / sum.modulus()).log2() as usize).min(OCTAVES - 1)] += 1;
        }
    }
    a.context().comm().all_reduce_in_place(bins.as_flattened_mut(), ReduceOp::Sum)?;
    let median = |bins: &[u64; OCTAVES]| {
        let (all, mut above) = (bins.iter().sum::<u64>(), 0);
        let reaches_half = |count: &u64| {
            above += count;
            2 * above > all
        };
        0.5f64.powi(bins.iter().position(reaches_half).unwrap_or(0) as i32)
    };
    Ok(bins.iter().map(median).collect())
}

/// As [`cancellation`], where the kinds are the `size` unknowns of a node. Collective.
pub(crate) fn cancellation_by_node<W: WideScalar>(a: &Matrix<W>, size: usize) -> Result<Vec<f64>> {
    cancellation(a, size, &|slot| Some((a.structure().column(slot) % size as u64) as usize))
}

/// The given block size, or else that of a vector field with a component along each axis, such as a
/// displacement. Collective.
pub(super) fn components<W: WideScalar>(a: &Matrix<W>) -> Result<usize> {
    components_among(a, block_size(a)?)
}

/// The same, where the [`block_size`] is known. Collective.
pub(super) fn components_among<W: WideScalar>(a: &Matrix<W>, size: usize) -> Result<usize> {
    let is_vector = size == 1
        || a.hints.block_size.is_some()
        || cancellation_by_node(a, size)?.iter().all(|&share| share < CANCELLED);
    Ok(if is_vector { size } else { 1 })
}

/// Whether the sampled rows mirror their columns, as far as a rank has both. Collective.
pub(super) fn looks_hermitian<W: WideScalar>(a: &Matrix<W>) -> Result<bool> {
    const ROUNDING: f64 = 1e-6;
    mirrors(a, ROUNDING, &|_| true)
}

/// The same to a relative `tolerance`, among the local rows and columns that are `kept`. Collective.
pub(crate) fn mirrors<W: WideScalar>(
    a: &Matrix<W>,
    tolerance: f64,
    kept: &dyn Fn(usize) -> bool,
) -> Result<bool> {
    let is_mirrored = |row: usize| {
        a.with_local_square(|it| {
            let entries = it.pattern.row(row).iter().zip(&it.values[it.pattern.span(row)]);
            let entries = entries.filter(|entry| kept(row) && kept(*entry.0 as usize));
            let (difference, size) =
                entries.fold((0.0, 0.0), |(difference, size), (&j, &value)| {
                    let other =
                        it.pattern.find(j as usize, row).map_or(W::zero(), |at| it.values[at]);
                    (difference + (value - other.conj()).modulus(), size + value.modulus())
                });
            difference <= tolerance * size
        })
    };
    let mut all = [sampled_rows(a.row_partition()).all(is_mirrored)];
    a.context().comm().all_reduce_in_place(&mut all, ReduceOp::Min).map(|()| all[0])
}
