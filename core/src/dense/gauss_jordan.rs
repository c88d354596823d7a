//! Inverses in place, by Gauss-Jordan exchanges under three rules for the pivot.
//!
//! An exchange works on lines. They may be rows or columns, since transposing commutes with inverting.

use crate::WideScalar;
use crate::cpu::Cpu;
use crate::cpu::simd::vectorize;

/// Inverts a regular matrix of order `n`, by partial pivoting. `swaps` is room for `n` numbers. A
/// zero pivot leaves NaN or infinity.
pub fn invert<W: WideScalar>(n: usize, a: &mut [W], swaps: &mut [usize]) {
    for p in 0..n {
        let size = |i: usize| a[i * n + p].modulus();
        swaps[p] = (p..n).fold(p, |best, i| if size(i) > size(best) { i } else { best });
        (0..n).for_each(|j| a.swap(p * n + j, swaps[p] * n + j));
        let pivot = a[p * n + p];
        exchange(n, a, p, |value| value.divide(pivot));
    }
    for p in (0..n).rev() {
        (0..n).for_each(|i| a.swap(i * n + p, i * n + swaps[p]));
    }
}

/// Inverts a semidefinite matrix of order `n`, with its pivots down the diagonal. If only a `negligible`
/// share of an entry is left as a pivot, its row and column become zero. `diagonal` is room for `n` values.
#[inline(always)]
pub fn invert_semidefinite<W: WideScalar>(
    n: usize,
    a: &mut [W],
    negligible: f64,
    diagonal: &mut [W],
) {
    (0..n).for_each(|p| diagonal[p] = a[p * n + p]);
    for p in 0..n {
        let is_sound = a[p * n + p].modulus() > negligible * diagonal[p].modulus();
        let reciprocal = if is_sound { W::one().divide(a[p * n + p]) } else { W::zero() };
        exchange(n, a, p, |value| value * reciprocal);
    }
}

/// A generalised inverse of a matrix of order `n`, by complete pivoting on all threads. It stops at
/// a `negligible` pivot, and the rows and columns that were never exchanged become zero. A pivot
/// below `floor` is replaced by that.
pub fn generalized_inverse<W: WideScalar>(
    cpu: &Cpu,
    n: usize,
    matrix: &[W],
    negligible: f64,
    floor: f64,
) -> Vec<W> {
    // A one for each place in a line that has not been exchanged, and else a zero.
    let (mut free_places, mut free_lines) = (vec![1.0; n], Vec::from_iter(0..n));
    // After each line stands its largest modulus in the free places.
    let (mut a, stride, mut pivots) = (vec![W::zero(); n * (n + 1)], n + 1, Vec::new());
    for (j, line) in a.chunks_mut(stride).enumerate() {
        line[..n].copy_from_slice(&matrix[j * n..][..n]);
        note_largest(line, &free_places);
    }
    loop {
        let larger = |best: (f64, _), (at, &j): (usize, &usize)| {
            let size = a[j * stride + n].modulus();
            if size > best.0 { (size, Some(at)) } else { best }
        };
        let (size, Some(at)) = free_lines.iter().enumerate().fold((negligible, None), larger)
        else {
            break;
        };
        let q = free_lines.remove(at);
        let mut pivot_line = a[q * stride..][..n].to_vec();
        let Some(p) = (0..n).find(|&i| free_places[i] * pivot_line[i].modulus() == size) else {
            break;
        };
        free_places[p] = 0.0;
        let pivot = if size < floor { W::from_real(floor) } else { pivot_line[p] };
        let reciprocal = W::one().divide(pivot);
        normalize(&mut pivot_line, p, |value| value * reciprocal);
        cpu.fill(&mut a, stride, |range, lines| {
            vectorize!(cpu.simd(), |_isa| {
                for (j, line) in range.zip(lines.chunks_mut(stride)) {
                    if j == q {
                        line[..n].copy_from_slice(&pivot_line);
                        continue;
                    }
                    eliminate(line, &pivot_line, p);
                    if free_lines.binary_search(&j).is_ok() {
                        note_largest(line, &free_places);
                    }
                }
            })
        });
        pivots.push((p, q));
    }
    let mut inverse = vec![W::zero(); n * n];
    for &(p, q) in &pivots {
        for &(other_p, other_q) in &pivots {
            inverse[other_p * n + q] = a[other_q * stride + p];
        }
    }
    inverse
}

/// The exchange on diagonal entry `p`.
#[inline(always)]
fn exchange<W: WideScalar>(n: usize, a: &mut [W], p: usize, over_pivot: impl Fn(W) -> W) {
    let (before, rest) = a[..n * n].split_at_mut(p * n);
    let (pivot_line, after) = rest.split_at_mut(n);
    normalize(pivot_line, p, over_pivot);
    (0..p).for_each(|i| eliminate(&mut before[i * n..][..n], pivot_line, p));
    (0..n - p - 1).for_each(|i| eliminate(&mut after[i * n..][..n], pivot_line, p));
}

/// An exchange's work on the line whose entry `p` is the pivot.
#[inline(always)]
fn normalize<W: WideScalar>(line: &mut [W], p: usize, over_pivot: impl Fn(W) -> W) {
    line[p] = W::one();
    line.iter_mut().for_each(|value| *value = over_pivot(*value));
}

/// Its work on each other line.
#[inline(always)]
fn eliminate<W: WideScalar>(line: &mut [W], pivot_line: &[W], p: usize) {
    let factor = std::mem::replace(&mut line[p], W::zero());
    line.iter_mut().zip(pivot_line).for_each(|(entry, &value)| *entry -= factor * value);
}

/// Ends `line` with the largest weighted modulus of its other entries.
#[inline(always)]
fn note_largest<W: WideScalar>(line: &mut [W], weights: &[f64]) {
    // The bits of sizes order as they do, and a maximum of integers needs no chain of comparisons.
    let sizes = line
        .iter()
        .zip(weights)
        .map(|(entry, weight)| (weight * entry.modulus()).abs().to_bits() as i64);
    line[weights.len()] = W::from_real(f64::from_bits(sizes.fold(0, i64::max) as u64));
}
