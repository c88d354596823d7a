//! Small, compact aggregates, which need no smoothing.
//!
//! Each takes, one at a time, the neighbour that makes the best pair with it, by a measure like that
//! of Napov and Notay (SIAM J. Sci. Comput. 34(2), 2012). On a regular grid they are boxes. No branch
//! depends on a neighbour, since none could be foreseen.

use std::hint::select_unpredictable;
use std::ops::Range;

use biloba_core::{Result, WideScalar};

use super::super::tuning::aggregation::{
    CLUSTER_RADIUS, DISTANT_PULL, DOMINANT_PULL, HANDICAP, HANDICAPPED_PLACES,
};
use super::{NONE, Strength, in_strips};

/// The place of a node that cannot join.
const TAKEN: u8 = u8::MAX;

/// Places are bytes, and must stay below `TAKEN`.
const MOST_CANDIDATES: u8 = 240;

/// How far a cluster grows.
#[derive(Clone, Copy)]
pub(in super::super) struct Clusters {
    pub most_nodes: usize,
    /// The best neighbour joins if its pull is over this times the harmonic sum of its weight and the cluster's.
    pub least_quality: f32,
}

/// The root of each own node that is in a cluster.
pub(super) fn clusters<W: WideScalar>(
    strength: &Strength<'_, W>,
    Clusters { most_nodes, least_quality }: Clusters,
) -> Result<Vec<u64>> {
    in_strips(strength, |first, roots| {
        let strip = first..first + roots.len();
        let is_free = |node| strength.is_coupled(node) && !follows(strength, node, &strip);
        let free = strip.clone().map(|node| if is_free(node) { 0 } else { TAKEN });
        let mut places: Vec<u8> = free.chain([TAKEN]).collect();
        let mut front = Front::new();
        for root in 0..roots.len() {
            if places[root] == TAKEN {
                continue;
            }
            let pulls = strength.all(first + root).map(|(_, pull)| pull).sum();
            front.restart(strength.peak(first + root), pulls);
            let (mut newest, mut depth, mut weight) = (root, 0, 1.0);
            for size in 1..=most_nodes {
                (roots[newest], places[newest]) = ((first + root) as u64, TAKEN);
                if size == most_nodes {
                    break;
                }
                front.add_neighbours(strength, (first, &mut places), newest, depth);
                let Some(best) = front.take_best(weight, least_quality) else {
                    // Alone, it does better to join a neighbour's cluster.
                    if size == 1 && !leads(strength, first + root, &strip) {
                        (roots[root], places[root]) = (NONE, 0);
                    }
                    break;
                };
                (newest, depth) = (front.nodes[best] as usize, front.depths[best]);
                weight += front.weights[best];
            }
        }
    })
}

/// Whether the node pulls far harder on an earlier one beyond its strip than on any other. It then
/// waits to join that one's cluster, or a stiff coupling would stay cut on every level.
#[inline]
fn follows<W: WideScalar>(strength: &Strength<'_, W>, node: usize, strip: &Range<usize>) -> bool {
    if strip.len() == strength.own && !strength.has_ghosts(node) {
        return false;
    }
    let mut pulls = strength.all(node).peekable();
    let earlier = std::iter::from_fn(|| pulls.next_if(|(other, _)| !strip.contains(other)));
    let beyond = earlier.fold(0.0, |most, (_, pull)| pull.max(most));
    beyond > 0.0 && pulls.all(|(_, pull)| DOMINANT_PULL * pull < beyond)
}

/// Whether the node's strongest pull is on a later one beyond its strip, which may follow it.
fn leads<W: WideScalar>(strength: &Strength<'_, W>, node: usize, strip: &Range<usize>) -> bool {
    let mut later = strength.all(node).skip_while(|&(other, _)| other != node);
    later.any(|(other, pull)| pull == strength.peak(node) && !strip.contains(&other))
}

/// The free neighbours of a growing cluster, by place. Sizes count in the root's strongest coupling.
struct Front {
    len: u8,
    scale: f64,
    /// The least pull on a node that is no neighbour of the root.
    distant_pull: f32,
    nodes: [u32; 256],
    /// The steps from the root.
    depths: [u8; 256],
    /// The sum of its couplings to the cluster.
    pulls: [f32; 256],
    /// Its strongest coupling.
    weights: [f32; 256],
    handicaps: [f32; 256],
}

impl Front {
    fn new() -> Self {
        let handicap =
            |place: usize| (1.0 + HANDICAP * place.min(HANDICAPPED_PLACES) as f32).recip();
        Self {
            len: 0,
            scale: 1.0,
            distant_pull: 0.0,
            nodes: [0; 256],
            depths: [0; 256],
            pulls: [0.0; 256],
            weights: [1.0; 256],
            handicaps: std::array::from_fn(handicap),
        }
    }

    #[inline(always)]
    fn restart(&mut self, peak: f64, pulls: f64) {
        self.pulls[..std::mem::take(&mut self.len).into()].fill(0.0);
        self.scale = peak.recip();
        self.distant_pull = (DISTANT_PULL * pulls * self.scale) as f32;
    }

    /// `places` holds, for the nodes from `first` on and one more, [`TAKEN`] or else the place that
    /// the node last had in any front.
    #[inline(always)]
    fn add_neighbours<W: WideScalar>(
        &mut self,
        strength: &Strength<'_, W>,
        (first, places): (usize, &mut [u8]),
        node: usize,
        depth: u8,
    ) {
        let (mut len, outside) = (self.len, places.len() - 1);
        let most = if depth < CLUSTER_RADIUS { MOST_CANDIDATES } else { 0 };
        strength.prefetch_rows_after(first + node);
        for (other, pull) in strength.all(first + node) {
            let at = other.wrapping_sub(first).min(outside);
            strength.prefetch_peaks_after(other);
            let (old, next) = (places[at], usize::from(len));
            let is_known = (old < len) & (self.nodes[usize::from(old)] == at as u32);
            let is_new = !is_known & (old != TAKEN) & (len < most);
            places[at] = select_unpredictable(is_new, len, old);
            let place = select_unpredictable(is_known | is_new, places[at], TAKEN);
            self.pulls[usize::from(place)] += (pull * self.scale) as f32;
            (self.nodes[next], self.depths[next]) = (at as u32, depth + 1);
            self.weights[next] = (strength.peak(other) * self.scale) as f32;
            len += u8::from(is_new);
        }
        self.len = len;
    }

    /// The place of the best candidate for a cluster of this weight, if it is good enough.
    #[inline(always)]
    fn take_best(&mut self, weight: f32, least_quality: f32) -> Option<usize> {
        const CHUNK: usize = 8;
        let lightness = weight.recip();
        let quality =
            |place: usize| self.pulls[place] / self.weights[place] + self.pulls[place] * lightness;
        // A place rides in the low bits of its quality.
        let mut keys = [0.0f32; CHUNK];
        for chunk in 0..usize::from(self.len).div_ceil(CHUNK).min(256 / CHUNK) {
            for (key, place) in keys.iter_mut().zip(chunk * CHUNK..) {
                let bits = (quality(place) * self.handicaps[place]).to_bits();
                let own = f32::from_bits((bits | 255) ^ place as u32);
                *key = if own > *key { own } else { *key };
            }
        }
        let best = std::hint::black_box(keys).iter().fold(0, |best, key| key.to_bits().max(best));
        let best = usize::from(!(best as u8));
        let is_near = (self.depths[best] <= 1) | (self.pulls[best] > self.distant_pull);
        let joins = best < self.len.into() && (quality(best) > least_quality) & is_near;
        self.pulls[best] = 0.0;
        joins.then_some(best)
    }
}
