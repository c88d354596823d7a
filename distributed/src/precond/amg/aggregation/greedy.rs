//! Greedy aggregates of a node and its strong neighbours.
//!
//! Vaněk, Mandel and Brezina, "Algebraic multigrid by smoothed aggregation for second and fourth
//! order elliptic problems", Computing 56, 1996.

use biloba_core::{Result, WideScalar};

use super::{NONE, Strength, in_strips};

/// The root of each own node in an aggregate. One forms wherever all of its nodes are still free.
pub(super) fn roots<W: WideScalar>(strength: &Strength<'_, W>, threshold: f64) -> Result<Vec<u64>> {
    in_strips(strength, |first, roots| {
        for at in 0..roots.len() {
            if roots[at] != NONE || !strength.is_coupled(first + at) {
                continue;
            }
            let strong =
                strength.strong(first + at, threshold).map(|other| other.wrapping_sub(first));
            let is_free = |other: usize| roots.get(other).is_none_or(|&root| root == NONE);
            if strong.clone().all(is_free) && strong.clone().next().is_some() {
                let len = roots.len();
                let members = strong.chain([at]).filter(|&member| member < len);
                members.for_each(|member| roots[member] = (first + at) as u64);
            }
        }
    })
}
