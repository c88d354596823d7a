//! The graph of `A + Aᵀ`, compressed so that rows with the same pattern are one vertex.

use crate::{Pattern, Result, memory};

pub(super) const NONE: u32 = u32::MAX;

/// Each edge is listed at both ends, and no vertex is its own neighbour.
pub(super) struct Graph {
    pub offsets: Vec<usize>,
    pub neighbors: Vec<u32>,
    /// The rows that each vertex stands for.
    pub weights: Vec<u32>,
}

impl Graph {
    /// Also gives the vertex of each row. The unknowns of a mesh node become one, which makes all
    /// symbolic work several times cheaper (Ashcraft, SIAM J. Sci. Comput. 16(6), 1995).
    pub fn of(pattern: &Pattern) -> Result<(Self, Vec<u32>)> {
        let merged = (mirrored_share(pattern)? < 1.0).then(|| symmetrized(pattern)).transpose()?;
        let (pattern, n) = (merged.as_ref().unwrap_or(pattern), pattern.height());
        let sum = |i| pattern.row(i).iter().fold(0u32, |sum, &j| sum.wrapping_add(j));
        let sums = memory::collect((0..n).map(sum))?;
        let (mut vertex_of, mut leaders, mut weights) = (vec![NONE; n], Vec::new(), Vec::new());
        for i in 0..n {
            if vertex_of[i] != NONE {
                continue;
            }
            let (vertex, mut weight) = (leaders.len() as u32, 1);
            vertex_of[i] = vertex;
            for j in pattern.row(i).iter().map(|&j| j as usize) {
                if sums[j] == sums[i] && vertex_of[j] == NONE && pattern.row(j) == pattern.row(i) {
                    (vertex_of[j], weight) = (vertex, weight + 1);
                }
            }
            leaders.push(i);
            weights.push(weight);
        }
        let mut graph = Self { offsets: vec![0], neighbors: Vec::new(), weights };
        for &i in &leaders {
            let leads = |&j: &usize| j != i && leaders[vertex_of[j] as usize] == j;
            let others = pattern.row(i).iter().map(|&j| j as usize).filter(leads);
            graph.neighbors.extend(others.map(|j| vertex_of[j]));
            graph.offsets.push(graph.neighbors.len());
        }
        Ok((graph, vertex_of))
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    #[inline]
    pub fn around(&self, vertex: u32) -> &[u32] {
        &self.neighbors[self.offsets[vertex as usize]..self.offsets[vertex as usize + 1]]
    }

    /// The graph among `vertices`, numbered as they are listed.
    pub fn induced(&self, vertices: &[u32]) -> Self {
        let mut number = vec![NONE; self.len()];
        vertices.iter().zip(0..).for_each(|(&vertex, new)| number[vertex as usize] = new);
        let weights = vertices.iter().map(|&vertex| self.weights[vertex as usize]).collect();
        let neighbors = Vec::with_capacity(vertices.iter().map(|&v| self.around(v).len()).sum());
        let mut graph = Self { offsets: vec![0], neighbors, weights };
        for &vertex in vertices {
            let around = self.around(vertex).iter().map(|&other| number[other as usize]);
            graph.neighbors.extend(around.filter(|&other| other != NONE));
            graph.offsets.push(graph.neighbors.len());
        }
        graph
    }
}

/// The share of the entries whose mirror image is stored too.
pub(super) fn mirrored_share(pattern: &Pattern) -> Result<f64> {
    let (offsets, columns) = (pattern.offsets(), pattern.columns());
    // Rows are visited in ascending order, so the search of each row only moves forward.
    let (mut cursors, mut mirrored) = (memory::collect(offsets.iter().copied())?, 0);
    for i in 0..pattern.height() as u32 {
        for &j in pattern.row(i as usize).iter().take_while(|&&j| j <= i) {
            let (at, end) = (&mut cursors[j as usize], offsets[j as usize + 1]);
            while *at < end && columns[*at] < i {
                *at += 1;
            }
            mirrored += usize::from(*at < end && columns[*at] == i) << u8::from(i != j);
        }
    }
    Ok(if columns.is_empty() { 1.0 } else { mirrored as f64 / columns.len() as f64 })
}

fn symmetrized(pattern: &Pattern) -> Result<Pattern> {
    let n = pattern.height();
    let pairs = (0..n).flat_map(|i| pattern.row(i).iter().map(move |&j| (j, i as u32)));
    let transposed = Lists::grouped(n, pairs)?;
    let (mut offsets, mut row) = (vec![0], Vec::new());
    let mut columns = memory::with_capacity(2 * pattern.columns().len())?;
    for i in 0..n {
        row.extend_from_slice(pattern.row(i));
        row.extend_from_slice(transposed.of(i));
        row.sort();
        row.dedup();
        columns.append(&mut row);
        offsets.push(columns.len());
    }
    Pattern::new(n, offsets, columns)
}

/// A list of numbers for each key.
pub(super) struct Lists {
    pub offsets: Vec<usize>,
    pub items: Vec<u32>,
}

impl Lists {
    /// From pairs of a key and an item. Each list keeps their order.
    pub fn grouped(keys: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Result<Self> {
        // Counts are shifted by one extra slot, so that filling the lists leaves the final offsets.
        let mut offsets = memory::zeros::<usize>(keys + 2)?;
        pairs.clone().for_each(|(key, _)| offsets[key as usize + 2] += 1);
        (1..offsets.len()).for_each(|key| offsets[key] += offsets[key - 1]);
        let mut items = memory::zeros(offsets.pop().unwrap_or(0))?;
        pairs.for_each(|(key, item)| {
            items[offsets[key as usize + 1]] = item;
            offsets[key as usize + 1] += 1;
        });
        Ok(Self { offsets, items })
    }

    /// The children of each node of a forest.
    pub fn children(parents: &[u32]) -> Result<Self> {
        let pairs = parents.iter().copied().zip(0..).filter(|&(parent, _)| parent != NONE);
        Self::grouped(parents.len(), pairs)
    }

    #[inline]
    pub fn of(&self, key: usize) -> &[u32] {
        &self.items[self.offsets[key]..self.offsets[key + 1]]
    }
}

pub(super) fn inverse(permutation: &[u32]) -> Vec<u32> {
    let mut inverse = vec![0; permutation.len()];
    permutation.iter().zip(0..).for_each(|(&item, place)| inverse[item as usize] = place);
    inverse
}
