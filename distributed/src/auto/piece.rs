//! What Lanczos's method shows of the spectrum, on a small ball of rows that is scaled to a unit diagonal.
//!
//! How the least eigenvalue falls as the ball grows tells that of the whole. The weights of the Ritz values
//! tell how many eigenvalues are small (Golub and Meurant, "Matrices, Moments and Quadrature", 2010).

use biloba_core::dense::Tridiagonal;
use biloba_core::factor::Square;
use biloba_core::krylov::random;
use biloba_core::sparse::{Csr, ball};
use biloba_core::{Result, WideScalar, events};

use super::tuning::piece::{
    FREE_SIDES, IN_SPACE, INNER_SHARE, ITERATIONS, LEAST_ROWS, LOW, MOST_ENTRIES, MOST_ROWS,
    RESOLVED, SHARE, STEPS,
};
use crate::Matrix;
use crate::comm::ReduceOp;

/// Of the Hermitian part. The same on every rank.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    /// The products that a Krylov method would need with Jacobi. Infinite if that is not known.
    pub jacobi: f64,
    /// The share of the eigenvalues that are small. Relaxation leaves their errors to a coarse space.
    pub low_share: f64,
    /// Whether an eigenvalue has the other sign than the diagonal. One of the whole then has too.
    pub is_indefinite: bool,
}

impl Piece {
    pub const UNKNOWN: Self = Self { jacobi: f64::INFINITY, low_share: 0.0, is_indefinite: false };

    /// On average over the ranks. The rows that couple have a diagonal of one sign. A matrix that `is_of_elements`
    /// comes from a mesh, whereas one like diffusion's may be any network's. Collective.
    pub fn of<W: WideScalar>(a: &Matrix<W>, hermitian: bool, is_of_elements: bool) -> Result<Self> {
        let _step = events::step("piece");
        let (rows, entries) = (a.shape().0 as usize, a.entries() as usize);
        let len = (rows / SHARE).min(MOST_ROWS).min(MOST_ENTRIES * rows / entries).max(LEAST_ROWS);
        let own = a.with_local_square(|it| {
            (it.pattern.height() >= len.min(rows))
                .then(|| Self::of_ball(it, len.min(rows), rows, hermitian, is_of_elements))
        });
        let mut sums = own.flatten().map_or([0.0; 4], |it| {
            [it.jacobi.ln(), it.low_share, f64::from(it.is_indefinite), 1.0]
        });
        a.context().comm().all_reduce_in_place(&mut sums, ReduceOp::Sum)?;
        let [jacobi, low_share, indefinite, _] = sums.map(|sum| sum / sums[3]);
        let found = Self { jacobi: jacobi.exp(), low_share, is_indefinite: indefinite > 0.0 };
        Ok(if sums[3] > 0.0 { found } else { Self::UNKNOWN })
    }

    /// From `len` rows of a matrix that has so many `rows` in all.
    fn of_ball<W: WideScalar>(
        a: Square<'_, W>,
        len: usize,
        rows: usize,
        hermitian: bool,
        is_of_elements: bool,
    ) -> Option<Self> {
        let members = ball(a.pattern, len);
        let scaled = scaled_ball(a, &members);
        let [inner, outer] =
            [len / INNER_SHARE, len].map(|count| lanczos(&scaled, count.max(1), hermitian));
        let ([least, greatest], [inner_least, _]) = (outer.extremes()?, inner.extremes()?);
        if least <= 0.0 {
            return Some(Self { is_indefinite: least < -1e-8 * greatest, ..Self::UNKNOWN });
        }
        let fallen = |power: f64| least * (len as f64 / rows as f64).powf(power);
        let measured = fallen((inner_least / least).log(INNER_SHARE as f64).clamp(0.0, 2.0));
        let freedom = if hermitian { FREE_SIDES } else { 1.0 };
        // So few steps miss how far a small eigenvalue falls. It does so at least as in diffusion in space,
        // and on a mesh any does, down to the mass term.
        let bound = match least < RESOLVED {
            true => fallen(IN_SPACE),
            false if is_of_elements => fallen(IN_SPACE) / freedom + mass_share(a, &members),
            false => least,
        };
        let condition = greatest / measured.min(bound);
        let (jacobi, low_share) = (ITERATIONS * condition.sqrt(), outer.weight_below(LOW));
        Some(Self { jacobi, low_share, is_indefinite: false })
    }
}

/// The median of the sums of these `rows`, over their diagonal. It is zero for a stiffness matrix.
fn mass_share<W: WideScalar>(a: Square<'_, W>, rows: &[u32]) -> f64 {
    let share = |row: usize| {
        let sum = a.values[a.pattern.span(row)].iter().fold(W::zero(), |sum, &it| sum + it);
        a.pattern.find(row, row).map_or(1.0, |at| sum.modulus() / a.values[at].modulus())
    };
    let mut shares: Vec<_> = rows.iter().map(|&row| share(row as usize)).collect();
    *shares.select_nth_unstable_by(rows.len() / 2, f64::total_cmp).1
}

/// The entries among the rows of a ball, in its order, and without the diagonal, which is scaled to 1.
fn scaled_ball<W: WideScalar>(a: Square<'_, W>, rows: &[u32]) -> Csr<W> {
    let mut numbers = vec![0u16; a.pattern.height()];
    rows.iter().zip(1..).for_each(|(&row, number)| numbers[row as usize] = number);
    let diagonal = |&row: &u32| {
        a.pattern.find(row as usize, row as usize).map_or(W::zero(), |at| a.values[at])
    };
    let diagonal: Vec<_> = rows.iter().map(diagonal).collect();
    let root = |entry: &W| if entry.is_zero() { 0.0 } else { entry.modulus().sqrt().recip() };
    let roots: Vec<_> = diagonal.iter().map(root).collect();
    let mut scaled = Csr { offsets: vec![0], columns: Vec::new(), values: Vec::new() };
    for (own, row) in rows.iter().map(|&row| row as usize).enumerate() {
        let left = roots[own].copysign(diagonal[own].to_c64().re);
        for (&column, &value) in a.pattern.row(row).iter().zip(&a.values[a.pattern.span(row)]) {
            if let Some(other) = usize::from(numbers[column as usize]).checked_sub(1)
                && other != own
            {
                scaled.columns.push(other as u32);
                scaled.values.push(value * left * roots[other]);
            }
        }
        scaled.offsets.push(scaled.columns.len());
    }
    scaled
}

/// For the Hermitian part of the first `count` rows and columns, with a unit diagonal.
fn lanczos<W: WideScalar>(a: &Csr<W>, count: usize, hermitian: bool) -> Tridiagonal {
    let dot = |x: &[W], y: &[W]| -> f64 {
        x.iter().zip(y).map(|(&x, &y)| (x.conj() * y).to_c64().re).sum()
    };
    // Both are zero beyond the `count`.
    let [mut current, mut next] = [(); 2].map(|()| vec![W::zero(); a.offsets.len() - 1]);
    (0..).zip(&mut next[..count]).for_each(|(at, it)| *it = W::from_real(random(5, at).into()));
    let (mut found, share) = (Tridiagonal::default(), if hermitian { 1.0 } else { 0.5 });
    while found.order() < STEPS {
        let norm = dot(&next[..count], &next).sqrt();
        if norm < 1e-6 {
            break;
        }
        for (current, next) in current[..count].iter_mut().zip(&mut next) {
            let new = *next * norm.recip();
            (*current, *next) = (new, new - *current * norm);
        }
        for (row, ends) in a.offsets[..=count].windows(2).enumerate() {
            let entries = a.columns[ends[0]..ends[1]].iter().zip(&a.values[ends[0]..ends[1]]);
            let terms = entries.clone().map(|(&at, &value)| value * current[at as usize]);
            next[row] += terms.fold(W::zero(), |sum, term| sum + term) * share;
            if !hermitian {
                entries.for_each(|(&at, it)| next[at as usize] += it.conj() * current[row] * share);
            }
        }
        let diagonal = dot(&current[..count], &next);
        next[..count].iter_mut().zip(&current).for_each(|(next, &it)| *next -= it * diagonal);
        found.push(diagonal, if found.order() == 0 { 0.0 } else { norm * norm });
    }
    found
}
