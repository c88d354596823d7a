//! The assembly tree: which columns are eliminated together, in which dense fronts.
//!
//! Duff and Reid, "The multifrontal solution of indefinite sparse symmetric linear equations", ACM
//! Trans. Math. Softw. 9(3), 1983.

use std::cmp::Reverse;
use std::ops::Range;

use super::elimination::{Elimination, front_flops};
use super::graph::{Graph, Lists, NONE, inverse};
use super::panel::cut;
use super::parts::Parts;
use super::triangle::SPARSE_COST;
use crate::Result;

/// In flops: the fixed overhead of a front, the assembly cost per entry of a contribution block,
/// and the cost of a stored zero in the solves.
const FRONT_COST: f64 = 60_000.0;
const ASSEMBLY_COST: f64 = 30.0;
const ZERO_COST: f64 = 200.0;

/// A large tree is cut into about so many parts, each of at least so many values.
const PARTS: f64 = 96.0;
const LEAST_PART: f64 = 16_000.0;

/// In a narrower front, the order of the pivots may keep it sparse.
const LEAST_SORTED: usize = 32;

/// Rows are numbered by their place in the order of elimination. Children come before their parents.
pub(super) struct Tree {
    /// The matrix's row at each place, and the reverse.
    pub order: Vec<u32>,
    pub places: Vec<u32>,
    /// Where each front's pivots start, and then the end.
    starts: Vec<u32>,
    pub parents: Vec<u32>,
    pub children: Lists,
    /// The other rows of each front, ascending.
    pub below: Lists,
    pub parts: Parts,
    pub part_children: Lists,
    /// The values that each front's columns are stored in.
    values: Vec<f64>,
}

/// What the fronts are made of.
#[derive(Clone, Copy)]
struct Shape {
    width: f64,
    below: f64,
    /// How many entries of its columns are only there to fill it.
    zeros: f64,
}

impl Shape {
    fn flops(self) -> f64 {
        front_flops(self.width, self.below) + ASSEMBLY_COST * self.below * self.below + FRONT_COST
    }

    /// An index counts as half a value.
    fn values(self) -> f64 {
        let dense = self.width * (self.below + (self.width + 1.0) / 2.0);
        let entries = dense - self.zeros;
        if SPARSE_COST * (entries - self.width) <= dense { 1.5 * entries } else { dense }
    }
}

/// The cost of one triangle of the factors, if no pivot is delayed.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub flops: f64,
    pub values: f64,
    /// The most values at one time, with the fronts and contributions that are then in use.
    pub peak_values: f64,
}

impl Tree {
    pub fn new(graph: &Graph, vertex_of: &[u32], elimination: &Elimination) -> Result<Self> {
        let (front_of, parents, shapes) = amalgamate(graph, elimination)?;
        let [flops, values] =
            [Shape::flops, Shape::values].map(|of| shapes.iter().copied().map(of).sum::<f64>());
        let count = PARTS.min(values / LEAST_PART);
        let weight = |it: &Shape| count * (it.flops() / flops + it.values() / values) / 2.0;
        let (parts, fronts) = Parts::cut(&parents, &Vec::from_iter(shapes.iter().map(weight)))?;
        let numbers = inverse(&fronts);
        let number = |&front: &u32| numbers.get(front as usize).copied().unwrap_or(NONE);
        let parents: Vec<_> = fronts.iter().map(|&it| number(&parents[it as usize])).collect();

        let pairs = front_of.iter().map(number).zip(elimination.order.iter().copied());
        let mut members = Lists::grouped(parents.len(), pairs)?;
        // Sorted by their earliest neighbours, the rows that a child needs lie in long runs.
        let old_places = inverse(&elimination.order);
        let earliest = |&v: &u32| graph.around(v).iter().map(|&u| old_places[u as usize]).min();
        for (ends, &front) in members.offsets.windows(2).zip(&fronts) {
            if shapes[front as usize].width >= LEAST_SORTED as f64 {
                members.items[ends[0]..ends[1]].sort_by_cached_key(earliest);
            }
        }
        let places = inverse(&members.items);
        let pairs = vertex_of.iter().map(|&vertex| places[vertex as usize]).zip(0..);
        let rows = Lists::grouped(graph.len(), pairs)?;

        let children = Lists::children(&parents)?;
        let vertices = vertices_below(graph, &members, &places, &children);
        let mut below = Lists { offsets: vec![0], items: Vec::new() };
        for front in 0..parents.len() {
            for place in vertices.of(front).iter().map(|&place| place as usize) {
                below.items.extend(rows.offsets[place] as u32..rows.offsets[place + 1] as u32);
            }
            below.offsets.push(below.items.len());
        }
        let starts = members.offsets.iter().map(|&place| rows.offsets[place] as u32).collect();
        Ok(Self {
            places: inverse(&rows.items),
            order: rows.items,
            starts,
            parents,
            children,
            below,
            part_children: Lists::children(&parts.parents)?,
            parts,
            values: fronts.iter().map(|&front| shapes[front as usize].values()).collect(),
        })
    }

    pub fn len(&self) -> usize {
        self.parents.len()
    }

    pub fn pivots(&self, front: usize) -> Range<u32> {
        self.starts[front]..self.starts[front + 1]
    }

    pub fn counts(&self) -> Counts {
        let stored = |columns: Range<usize>, end: usize| {
            cut(columns).map(|panel| (panel.len() * (end - panel.start)) as f64).sum::<f64>()
        };
        let contribution = |front: usize| {
            let below = self.below.of(front).len();
            stored(0..below, below)
        };
        let (mut counts, mut waiting) = (Counts::default(), 0.0);
        for front in 0..self.len() {
            let (width, below) = (self.pivots(front).len(), self.below.of(front).len());
            counts.flops += front_flops(width as f64, below as f64);
            waiting += contribution(front);
            let in_use = counts.values + stored(0..width, width + below) + waiting;
            counts.values += self.values[front];
            counts.peak_values = counts.peak_values.max(in_use).max(counts.values);
            let children = self.children.of(front).iter();
            waiting -= children.map(|&child| contribution(child as usize)).sum::<f64>();
        }
        counts
    }
}

/// Joins a child to its parent if all the zeros that they then store cost less than a front of its
/// own. Gives the front of each place, and the parent and the shape of each front.
fn amalgamate(
    graph: &Graph,
    elimination: &Elimination,
) -> Result<(Vec<u32>, Vec<u32>, Vec<Shape>)> {
    let Elimination { order, parents, below, .. } = elimination;
    let shape = |(&vertex, &below): (&u32, &u32)| Shape {
        width: graph.weights[vertex as usize].into(),
        below: below.into(),
        zeros: 0.0,
    };
    let mut shapes: Vec<_> = order.iter().zip(below).map(shape).collect();
    let (mut children, mut joins) = (Lists::children(parents)?, vec![false; order.len()]);
    for (parent, ends) in children.offsets.windows(2).enumerate() {
        let children = &mut children.items[ends[0]..ends[1]];
        children.sort_by_key(|&child| Reverse(below[child as usize]));
        for child in children.iter().map(|&child| child as usize) {
            let (own, theirs) = (shapes[child], shapes[parent]);
            let height = theirs.width + theirs.below;
            let more = own.width * (height - own.below);
            let zeros = own.zeros + theirs.zeros + more;
            let saved = ASSEMBLY_COST * own.below * own.below + FRONT_COST;
            if more == 0.0 || zeros * (ZERO_COST + 2.0 * height) < saved {
                shapes[parent] = Shape { width: own.width + theirs.width, zeros, ..theirs };
                joins[child] = true;
            }
        }
    }
    let tops: Vec<_> = (0..order.len()).filter(|&place| !joins[place]).collect();
    let mut front_of = vec![NONE; order.len()];
    tops.iter().zip(0..).for_each(|(&place, front)| front_of[place] = front);
    for place in (0..order.len()).rev().filter(|&place| joins[place]) {
        front_of[place] = front_of[parents[place] as usize];
    }
    let parent = |&top: &usize| front_of.get(parents[top] as usize).copied().unwrap_or(NONE);
    let parents = tops.iter().map(parent).collect();
    Ok((front_of, parents, tops.iter().map(|&top| shapes[top]).collect()))
}

/// For each front, the later places that its members or its children touch.
fn vertices_below(graph: &Graph, members: &Lists, places: &[u32], children: &Lists) -> Lists {
    let mut below = Lists { offsets: vec![0], items: Vec::new() };
    let (mut seen_by, mut list) = (vec![NONE; graph.len()], Vec::new());
    for (front, &end) in members.offsets[1..].iter().enumerate() {
        let mut visit = |place: u32| {
            if place as usize >= end && seen_by[place as usize] != front as u32 {
                seen_by[place as usize] = front as u32;
                list.push(place);
            }
        };
        let inherited = children.of(front).iter().flat_map(|&child| below.of(child as usize));
        inherited.for_each(|&place| visit(place));
        let adjacent = members.of(front).iter().flat_map(|&vertex| graph.around(vertex));
        adjacent.for_each(|&vertex| visit(places[vertex as usize]));
        list.sort_unstable();
        below.items.append(&mut list);
        below.offsets.push(below.items.len());
    }
    below
}
