//! Stokes flow in a square whose lid slides, on a staggered grid.

use biloba::{Assembly, Context, Ghosts, Method, Partition, Result, Vector};

const N: u64 = 48;

/// Each cell has the velocity on its left side, that on its bottom, and its pressure.
fn row(cell: [u64; 2], unknown: usize) -> u64 {
    3 * (cell[0] + N * cell[1]) + unknown as u64
}

fn main() -> Result<()> {
    let context = Context::world()?;
    let rows = Partition::uniform(&context, 3 * N * N)?;
    let (mut entries, mut load, mut fields) = (Assembly::new(&rows), Vec::new(), Vec::new());
    for i in rows.owned() {
        let (cell, axis) = ([i / 3 % N, i / 3 / N], (i % 3) as usize);
        fields.push(usize::from(axis == 2));
        // The lid moves at a speed of 1, half a cell above the top row.
        load.push(if axis == 0 && cell[0] > 0 && cell[1] == N - 1 { 2.0 } else { 0.0 });
        if axis == 2 {
            continue;
        }
        if cell[axis] == 0 {
            entries.add(i, i, 1.0);
            continue;
        }
        for (along, step) in [(0, -1), (0, 1), (1, -1), (1, 1)] {
            let mut next = cell;
            next[along] = next[along].wrapping_add_signed(step);
            let is_inside = next[along] < N && next[axis] > 0;
            entries.add(i, i, if is_inside || along == axis { 1.0 } else { 2.0 });
            entries.extend(is_inside.then(|| (i, row(next, axis), -1.0)));
        }
        let mut before = cell;
        before[axis] -= 1;
        for (pressure, sign) in [(row(cell, 2), 1.0), (row(before, 2), -1.0)] {
            entries.extend([(i, pressure, sign / N as f64), (pressure, i, sign / N as f64)]);
        }
    }

    // The walls leave the pressure's level open. The split sees that, and keeps its mean at zero.
    let a = entries.finish()?.with_fields(&fields)?;
    let (mut solver, mut x) = (Method::auto().build(&a)?, Vector::zeros(&rows)?);
    let report = solver.solve(&Vector::from_local(&rows, &load)?, &mut x)?;
    let speed = Ghosts::new(&rows, &[row([N / 2, N / 2], 0)])?.fetch(&x)?[0];
    if context.comm().rank() == 0 {
        println!("{}{report}\nat the centre, the flow returns at {speed:.3}", solver.view());
    }
    assert!((speed + 0.2).abs() < 0.01, "Stokes flow has about -0.2 there");
    Ok(())
}
