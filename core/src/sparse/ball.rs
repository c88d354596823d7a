//! A small, compact piece of a matrix's graph, from which the whole can be judged cheaply.

use crate::Pattern;

/// So many rows around one in the interior, by their distance from it. Paths avoid rows that couple to
/// many.
///
/// # Panics
/// If the square `pattern` has fewer.
pub fn ball(pattern: &Pattern, len: usize) -> Vec<u32> {
    let height = pattern.height();
    let (mut rows, mut seen, mut next) = (Vec::new(), vec![false; height], 0);
    let mut is_new = |row: &u32| !std::mem::replace(&mut seen[*row as usize], true);
    // Off the very middle, which on a grid is on a boundary.
    let first = (0.618_034 * height as f64) as u32;
    let mut seeds = (first..height as u32).chain(0..first);
    while rows.len() < len {
        if next == rows.len() {
            rows.extend(seeds.find(&mut is_new));
        }
        let around = pattern.row(rows[next] as usize);
        if around.len() <= 10 * height.isqrt() {
            rows.extend(around.iter().copied().filter(&mut is_new));
        }
        next += 1;
    }
    rows.truncate(len);
    rows
}
