//! The order of elimination: minimum degree, or nested dissection where that repays its cost.

use super::elimination::Elimination;
use super::graph::Graph;
use super::{dissection, minimum_degree};
use crate::{Deadline, Pattern, Result, events};

/// Dissection takes as long for each end of an edge as about this many flops of a factorisation.
const DISSECTION_FLOPS: f64 = 10_000.0;

/// What an entry of the factors costs besides, to be stored and solved with.
const ENTRY_FLOPS: f64 = 300.0;

/// With fewer vertices, the widest level of any network passes for that of a mesh.
const LEAST_MESH: usize = 12_000;

/// The cheaper order, and whether it is nested dissection. Dissection is tried only if minimum
/// degree would leave much work in the factors' `triangles`, or more than `most_entries` in each.
pub(super) fn choose(
    graph: &Graph,
    [triangles, most_entries]: [f64; 2],
    deadline: Deadline,
) -> Result<(Elimination, bool)> {
    let _step = events::step("ordering");
    let Levels { sparse, dense, widest } = Levels::of(graph);
    let part = graph.induced(&sparse);
    let complete = |order: Vec<u32>| {
        let order = order.iter().map(|&at| sparse[at as usize]).chain(dense.iter().copied());
        Elimination::of(graph, &order.collect::<Vec<_>>())
    };
    let dissected = || dissection::order(&part, deadline).map(complete);
    let effort = DISSECTION_FLOPS * part.neighbors.len() as f64;
    // The widest level is about the top separator. On a mesh whose top front alone repays dissection,
    // minimum degree does not do better, unless the graph is stranger than it looks.
    let is_mesh = part.len() >= LEAST_MESH
        && (widest.vertices as f64).powi(3) <= 64.0 * (part.len() as f64).powi(2);
    let first = match (is_mesh && widest.rows.powi(3) > effort).then(dissected).transpose()? {
        Some(first) if first.fill.flops < 30.0 * effort && first.fill.entries <= most_entries => {
            return Ok((first, true));
        }
        first => first,
    };
    let (order, fill) = minimum_degree::order(&part, part.len())?;
    let pays = triangles * (fill.flops + ENTRY_FLOPS * fill.entries) > 2.5 * effort
        || fill.entries > most_entries;
    Ok(match first.map(Ok).or_else(|| pays.then(dissected)).transpose()? {
        Some(dissected) if dissected.fill.flops < fill.flops => (dissected, true),
        // The dense rows have yet to be counted.
        dissected => match (dissected, complete(order)) {
            (Some(dissected), other) if dissected.fill.flops < other.fill.flops => {
                (dissected, true)
            }
            (_, by_degree) => (by_degree, false),
        },
    })
}

/// What a breadth-first search finds.
struct Levels {
    /// The other vertices in breadth-first order, which keeps later work in the cache.
    sparse: Vec<u32>,
    /// Vertices of very high degree, such as a constraint on a mean, which are ordered last.
    dense: Vec<u32>,
    widest: Widest,
}

/// The most that a level has.
#[derive(Default)]
struct Widest {
    vertices: usize,
    rows: f64,
}

impl Levels {
    fn of(graph: &Graph) -> Self {
        let (vertices, most) = (0..graph.len() as u32, 10 * graph.len().isqrt().max(4));
        let mut seen: Vec<_> =
            vertices.clone().map(|vertex| graph.around(vertex).len() > most).collect();
        let dense = vertices.clone().filter(|&vertex| seen[vertex as usize]).collect();
        let (mut sparse, mut level, mut widest) =
            (Vec::with_capacity(graph.len()), 0..0, Widest::default());
        let mut is_new = |vertex: &u32| !std::mem::replace(&mut seen[*vertex as usize], true);
        for start in vertices {
            sparse.extend(Some(start).filter(&mut is_new));
            while level.end < sparse.len() {
                level = level.end..sparse.len();
                let rows: u32 =
                    sparse[level.clone()].iter().map(|&v| graph.weights[v as usize]).sum();
                widest.rows = widest.rows.max(rows.into());
                widest.vertices = widest.vertices.max(level.len());
                for at in level.clone() {
                    sparse.extend(graph.around(sparse[at]).iter().copied().filter(&mut is_new));
                }
            }
        }
        Self { sparse, dense, widest }
    }
}

/// The rows of a pattern in a minimum degree order.
pub(in super::super) fn rows_by_minimum_degree(pattern: &Pattern) -> Result<Vec<u32>> {
    let (graph, vertex_of) = Graph::of(pattern)?;
    let places = super::graph::inverse(&minimum_degree::order(&graph, graph.len())?.0);
    let mut rows: Vec<_> = (0..pattern.height() as u32).collect();
    rows.sort_by_key(|&row| places[vertex_of[row as usize] as usize]);
    Ok(rows)
}
