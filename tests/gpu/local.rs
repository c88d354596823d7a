//! One GPU's kernels against the reference kernels.

use biloba::{C64, Precision, Scalar};
use biloba_core::{Block, Column, CsrView, Pass, Pattern, Product, Step};
use proptest::test_runner::TestRunner;

use crate::kernels::products::Family;
use crate::kernels::{passes, products};
use crate::support::seeded;
use crate::{Machine, gpu_tests};

gpu_tests!(
    passes_match_the_reference,
    long_passes_over_many_tiles,
    products_match_the_reference,
    each_structure_gets_its_format,
    very_uneven_rows
);

fn passes_match_the_reference(machine: Machine) {
    let device = machine.device();
    let check = |case| passes::matches_reference(&device, &case);
    TestRunner::new(seeded(300)).run(&passes::any_case(), check).unwrap();
    passes::conversions_round_once(&device);
    passes::nan_is_kept_unless_overwritten(&device);
}

/// More steps than one launch takes, and more tiles than the grid has blocks.
fn long_passes_over_many_tiles(machine: Machine) {
    let rows = if machine == Machine::Emulated { 60_001 } else { 9_000_001 };
    let device = machine.device();
    let ramp: Vec<f64> = (0..rows).map(|i| f64::from(i % 7)).collect();
    let ramp_sum: f64 = ramp.iter().sum();
    let x = Block::from_slice(&device, &ramp).unwrap();
    let mut y = [Block::zeros(&device, f32::KIND, x.rows(), 1).unwrap()];
    let (to, from) = (Column::new(0, 0), Column::new(1, 0));
    let round = [
        Step::Update { y: to, alpha: C64::ONE, x: from.into(), beta: C64::ONE },
        Step::Total { x: to.into() },
        Step::Largest { x: to.into() },
    ];
    let mut sums = [C64::ZERO; 42];
    Pass::run(&round.repeat(21), &mut y, &[&x], &mut sums).unwrap();
    for (sums, times) in sums.chunks(2).zip(1..) {
        assert_eq!(sums, [ramp_sum, 6.0].map(|sum| C64::from(sum * f64::from(times))));
    }
}

fn products_match_the_reference(machine: Machine) {
    let device = machine.device();
    let check = |case| products::matches_reference(&device, &case);
    TestRunner::new(seeded(200)).run(&products::any_case(), check).unwrap();
}

fn each_structure_gets_its_format(machine: Machine) {
    // On a real GPU, a smaller matrix stays in CSR for the kernel of one block.
    let rows = if machine == Machine::Emulated { 1500 } else { 6000 };
    let device = machine.device();
    products::gets_format(&device, (Family::Mesh, rows), false, "slices with 16-bit columns");
    products::gets_format(&device, (Family::Wide, rows), false, "slices with 32-bit columns");
    products::gets_format(&device, (Family::Uneven, rows), false, "CSR in bins by row length");
    for (size, missing) in [(2, 0), (3, 1), (4, 0), (5, 2)] {
        let format = format!("slices of {size}x{size} blocks with 16-bit columns");
        // A real GPU has too many threads for so few nodes.
        if machine == Machine::Emulated {
            products::gets_format(&device, (Family::Nodes { size, missing }, rows), false, &format);
        }
    }
}

fn very_uneven_rows(machine: Machine) {
    let (device, width) = (machine.device(), 100_000);
    let lengths = [0, width, 1, 8, 9, 64, 65, 1024, 1025, 0, 40_000];
    let mut offsets = vec![0];
    lengths.iter().for_each(|&len| offsets.push(offsets[offsets.len() - 1] + len as usize));
    let columns: Vec<u32> = lengths.iter().flat_map(|&len| 0..len).collect();
    let values: Vec<f64> = columns.iter().map(|&j| f64::from(j % 5)).collect();
    let pattern = Pattern::new(width as usize, offsets, columns).unwrap();
    let a = device.load_matrix(CsrView::new(&pattern, &values), Precision::F64).unwrap();

    let x = Block::from_slice(&device, &(0..width).map(f64::from).collect::<Vec<_>>()).unwrap();
    let mut y = Block::from_slice(&device, &lengths.map(|_| 1.0)).unwrap();
    a.multiply(Product { alpha: 2.0.into(), beta: 3.0.into(), ..Product::new(&x, &mut y) }, None)
        .unwrap();
    let row = |len| 3.0 + 2.0 * (0..len).map(|j| f64::from(j % 5 * j)).sum::<f64>();
    assert_eq!(y.download::<f64>().unwrap(), lengths.map(row));
}
