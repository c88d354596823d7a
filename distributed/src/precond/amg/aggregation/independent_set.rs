//! Roots at least three strong steps apart, chosen by a hash of their global numbers, and so the
//! same on any partition.
//!
//! Bell, Dalton and Olson, SIAM J. Sci. Comput. 34(4), 2012.

use biloba_core::{Result, WideScalar, sparse};

use super::{NONE, Strength};
use crate::comm::ReduceOp;

/// Each own root's local number. Collective.
pub(super) fn roots<W: WideScalar>(strength: &Strength<'_, W>, threshold: f64) -> Result<Vec<u64>> {
    const OUT: u64 = 0;
    const ROOT: u64 = u64::MAX;
    let (nodes, context) = (strength.graph.row_partition(), strength.graph.context());
    let graph = context.install(|| {
        sparse::Csr::build(strength.own, strength.entries(), |range, graph| {
            for node in range {
                strength.strong(node, threshold).for_each(|other| graph.push(other as u32, ()));
                graph.end_row();
            }
            Ok(())
        })
    });
    let graph = context.comm().agree_later(graph)?;
    // One to one below 2^62, so no two nodes tie.
    let hash = |node: u64| {
        let mix = |x: u64| (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15) & u64::MAX >> 2;
        mix(mix(mix(node))) + 1
    };
    let may_lead = |node: usize| strength.is_coupled(node) && !graph.row(node).0.is_empty();
    let mut states: Vec<_> = (0..strength.own)
        .map(|node| if may_lead(node) { hash(nodes.to_global(node)) } else { OUT })
        .collect();
    let greatest_near = |values: &[u64], node: u32| {
        graph
            .row(node as usize)
            .0
            .iter()
            .fold(values[node as usize], |most, &other| most.max(values[other as usize]))
    };
    // The nodes whose neighbourhood, or whose own state, can still change.
    let mut watched: Vec<_> = (0..strength.own as u32).collect();
    let mut open: Vec<_> =
        watched.iter().copied().filter(|&node| states[node as usize] != OUT).collect();
    let mut nearest = vec![OUT; strength.own];
    loop {
        strength.share(&mut states)?;
        watched.retain(|&node| {
            nearest[node as usize] = greatest_near(&states, node);
            !matches!(nearest[node as usize], OUT | ROOT)
        });
        strength.share(&mut nearest)?;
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
            let own = states.into_iter().zip(0..strength.own as u64);
            return Ok(own.map(|(state, node)| if state == ROOT { node } else { NONE }).collect());
        }
    }
}
