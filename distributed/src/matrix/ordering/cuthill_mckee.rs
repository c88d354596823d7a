//! Reverse Cuthill-McKee on one rank.
//!
//! E. Cuthill and J. McKee, "Reducing the bandwidth of sparse symmetric matrices", ACM National
//! Conference, 1969.

/// The nodes in their new order. Node `i` has the neighbours at `offsets[i]..offsets[i + 1]`.
pub(super) fn reversed(offsets: &[usize], neighbors: &[u32]) -> Vec<u32> {
    let of = |node: u32| &neighbors[offsets[node as usize]..offsets[node as usize + 1]];
    let search = |root: u32, seen: &mut [bool], order: &mut Vec<u32>, by_degree: bool| {
        let mut next = order.len();
        order.push(root);
        seen[root as usize] = true;
        while let Some(&node) = order.get(next) {
            let first = order.len();
            let fresh = |&&node: &&u32| !std::mem::replace(&mut seen[node as usize], true);
            order.extend(of(node).iter().filter(fresh));
            if by_degree {
                order[first..].sort_by_key(|&node| of(node).len());
            }
            next += 1;
        }
    };
    let len = offsets.len() - 1;
    let (mut seen, mut order) = (vec![false; len], Vec::with_capacity(len));
    for node in 0..len {
        // In a directed graph, the search from the far end may not reach `node`.
        while !seen[node] {
            let start = order.len();
            search(node as u32, &mut seen, &mut order, false);
            // Levels are narrowest from a far end of the component.
            let far = order[order.len() - 1];
            order.drain(start..).for_each(|node| seen[node as usize] = false);
            search(far, &mut seen, &mut order, true);
        }
    }
    order.reverse();
    order
}
