//! The ways to choose aggregates. Each gives the root of every own node that it has placed.

use biloba_core::{Result, WideScalar, memory, sparse};
use rayon::prelude::*;

use super::aggregate::NONE;
use super::couplings::Couplings;
use crate::comm::ReduceOp;

/// Runs `group(first, roots)` on each thread's strip of nodes.
fn in_strips<W: WideScalar>(
    couplings: &Couplings<'_, W>,
    group: impl Fn(usize, &mut [u64]) + Sync,
) -> Result<Vec<u64>> {
    let context = couplings.nodes.a.context();
    let mut roots = context.comm().agree(memory::with_capacity(couplings.nodes.count()))?;
    roots.resize(couplings.nodes.own, NONE);
    context.install(|| {
        let strips = sparse::strips(roots.len());
        let mut rest = &mut roots[..];
        let cut =
            |strip: std::ops::Range<usize>| Some((strip.start, rest.split_off_mut(..strip.len())?));
        let strips: Vec<_> = strips.into_iter().filter_map(cut).collect();
        strips.into_par_iter().for_each(|(first, roots)| group(first, roots));
    });
    Ok(roots)
}

/// A node and its strong neighbours, wherever all of them are still free.
pub(super) fn stars<W: WideScalar>(couplings: &Couplings<'_, W>) -> Result<Vec<u64>> {
    in_strips(couplings, |first, roots| {
        for at in 0..roots.len() {
            if roots[at] != NONE || !couplings.is_coupled(first + at) {
                continue;
            }
            let strong = couplings.strong(first + at).map(|other| other.wrapping_sub(first));
            let is_free = |other: usize| roots.get(other).is_none_or(|&root| root == NONE);
            if strong.clone().all(is_free) && strong.clone().next().is_some() {
                let len = roots.len();
                let members = strong.chain([at]).filter(|&member| member < len);
                members.for_each(|member| roots[member] = (first + at) as u64);
            }
        }
    })
}

/// A cluster's most nodes, and most steps from its root to one, as in a box of 2 x 2 x 2.
const LARGEST: usize = 8;
const DEEPEST: u32 = 3;
/// A node joins if its pull is this share of the harmonic sum of its weight and the cluster's.
const LEAST_QUALITY: f64 = 0.65;
const NEAR_TIE: f64 = 1.25;

/// A free neighbour of a growing cluster.
#[derive(Clone, Copy)]
struct Candidate {
    at: u32,
    /// The steps from the root.
    depth: u32,
    /// The sum of its couplings to the cluster.
    pull: f64,
    /// The reciprocal of its strongest coupling.
    lightness: f64,
}

/// Small, compact clusters, which need no smoothing. Each takes, one at a time, the neighbour that
/// makes the best pair with it, by a measure like that of Napov and Notay (SIAM J. Sci. Comput. 34(2),
/// 2012). On a regular grid they are boxes.
pub(super) fn clusters<W: WideScalar>(couplings: &Couplings<'_, W>) -> Result<Vec<u64>> {
    in_strips(couplings, |first, roots| {
        let mut candidates: Vec<Candidate> = Vec::new();
        // Where a node stands among the candidates, if it is one.
        let mut places = vec![0u8; roots.len()];
        for root in 0..roots.len() {
            if roots[root] != NONE || !couplings.is_coupled(first + root) {
                continue;
            }
            candidates.clear();
            let (mut newest, mut depth, mut weight) = (root, 0, 0.0);
            for size in 1..=LARGEST {
                roots[newest] = (first + root) as u64;
                weight += couplings.peak(first + newest);
                if size == LARGEST {
                    break;
                }
                for (other, pull) in couplings.all(first + newest) {
                    let at = other.wrapping_sub(first);
                    if roots.get(at) != Some(&NONE) {
                        continue;
                    }
                    match candidates
                        .get_mut(usize::from(places[at]))
                        .filter(|known| known.at as usize == at)
                    {
                        Some(known) => known.pull += pull,
                        None => {
                            if depth < DEEPEST
                                && candidates.len() < 256
                                && couplings.is_coupled(other)
                            {
                                places[at] = candidates.len() as u8;
                                let lightness = couplings.peak(other).recip();
                                candidates.push(Candidate {
                                    at: at as u32,
                                    depth: depth + 1,
                                    pull,
                                    lightness,
                                });
                            }
                        }
                    }
                }
                let (mut best, mut chosen, lightness) = (LEAST_QUALITY, usize::MAX, weight.recip());
                for (place, candidate) in candidates.iter().enumerate() {
                    let quality = candidate.pull * (candidate.lightness + lightness);
                    // Near ties go to the earliest, which is nearest to the root.
                    let better = quality > best;
                    chosen = std::hint::select_unpredictable(better, place, chosen);
                    best = std::hint::select_unpredictable(better, quality * NEAR_TIE, best);
                }
                let Some(candidate) = candidates.get_mut(chosen) else {
                    // Alone, it does better to join a neighbour's cluster.
                    if size == 1 {
                        roots[root] = NONE;
                    }
                    break;
                };
                (newest, depth, candidate.pull) = (candidate.at as usize, candidate.depth, 0.0);
            }
        }
    })
}

/// Roots at least three strong steps apart, chosen by a hash of their global numbers and so the
/// same on any partition (Bell, Dalton and Olson, SIAM J. Sci. Comput. 34(4), 2012). Collective.
pub(super) fn hashed_roots<W: WideScalar>(couplings: &Couplings<'_, W>) -> Result<Vec<u64>> {
    const OUT: u64 = 0;
    const ROOT: u64 = u64::MAX;
    let (nodes, context) = (couplings.nodes, couplings.nodes.a.context());
    let graph = context.install(|| {
        sparse::Csr::build(nodes.own, couplings.entries(), |range, graph| {
            for node in range {
                couplings.strong(node).for_each(|other| graph.push(other as u32, ()));
                graph.end_row();
            }
            Ok(())
        })
    });
    let graph = context.comm().agree(graph)?;
    // One to one below 2^62, so no two nodes tie.
    let hash = |node: u64| {
        let mix = |x: u64| (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15) & u64::MAX >> 2;
        mix(mix(mix(node))) + 1
    };
    let may_lead = |node: usize| couplings.is_coupled(node) && !graph.row(node).0.is_empty();
    let mut states: Vec<_> = (0..nodes.own)
        .map(|node| if may_lead(node) { hash(nodes.global(node)) } else { OUT })
        .collect();
    let greatest_near = |values: &[u64], node: u32| {
        graph
            .row(node as usize)
            .0
            .iter()
            .fold(values[node as usize], |most, &other| most.max(values[other as usize]))
    };
    // The nodes whose neighbourhood, or whose own state, can still change.
    let mut watched: Vec<_> = (0..nodes.own as u32).collect();
    let mut open: Vec<_> =
        watched.iter().copied().filter(|&node| states[node as usize] != OUT).collect();
    let mut nearest = vec![OUT; nodes.own];
    loop {
        nodes.share(&mut states)?;
        watched.retain(|&node| {
            nearest[node as usize] = greatest_near(&states, node);
            !matches!(nearest[node as usize], OUT | ROOT)
        });
        nodes.share(&mut nearest)?;
        open.retain(|&node| {
            let (greatest, state) = (greatest_near(&nearest, node), &mut states[node as usize]);
            *state = if greatest == ROOT {
                OUT
            } else if greatest == *state {
                ROOT
            } else {
                *state
            };
            !matches!(*state, OUT | ROOT)
        });
        let mut busy = [!open.is_empty()];
        context.comm().all_reduce_in_place(&mut busy, ReduceOp::Max)?;
        if !busy[0] {
            let own = states.into_iter().zip(0..nodes.own as u64);
            return Ok(own.map(|(state, node)| if state == ROOT { node } else { NONE }).collect());
        }
    }
}
