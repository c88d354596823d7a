//! Fused passes, on whole numbers so that the right answer is exact.

use biloba::{C64, Precision, ScalarKind};
use biloba_core::{Block, Column, Device, Operand, Pass, Step};
use proptest::prelude::*;

use super::reference::{self, Dense};
use super::{download, upload};
use crate::support::{Noise, any_precision, round};

/// Blocks 0 and 1 are writable, and block 2 is not. Each has two columns.
#[derive(Clone, Debug)]
pub struct Case {
    rows: usize,
    kinds: [ScalarKind; 3],
    steps: Vec<Step>,
    seed: u64,
}

fn any_step(complex: bool) -> impl Strategy<Value = Step> {
    let column = |blocks: std::ops::Range<usize>| {
        (blocks, 0..2usize).prop_map(|(block, index)| Column::new(block, index))
    };
    let operand = || {
        (column(0..3), prop::option::of(column(2..3)))
            .prop_map(|(values, weights)| Operand { values, weights })
    };
    let number = move || {
        (-2..=2i32, -1..=1i32)
            .prop_map(move |(re, im)| C64::new(re.into(), if complex { im.into() } else { 0.0 }))
    };
    prop_oneof![
        1 => (column(0..2), number()).prop_map(|(y, value)| Step::Fill { y, value }),
        5 => (column(0..2), number(), operand(), number()).prop_map(|(y, alpha, x, beta)| Step::Update { y, alpha, x, beta }),
        3 => (operand(), operand(), any::<bool>()).prop_map(|(x, y, conjugate)| Step::Dot { x, y, conjugate }),
        1 => operand().prop_map(|x| Step::Squares { x, scale: 0.25 }),
        1 => operand().prop_map(|x| Step::Total { x }),
        1 => operand().prop_map(|x| Step::Moduli { x }),
        1 => operand().prop_map(|x| Step::Largest { x }),
    ]
}

/// Updates of one column, or dots with one, as Gram-Schmidt makes them.
fn any_fan(complex: bool) -> impl Strategy<Value = Vec<Step>> {
    (any::<bool>(), 1..3usize, prop::collection::vec((0..2usize, -1..=1i32), 3..10)).prop_map(
        move |(summing, block, others)| {
            let y = Column::new(0, 0);
            let step = |(index, im): (usize, i32)| {
                let x = Column::new(block, index).into();
                let alpha =
                    C64::new(if im < 0 { -2.0 } else { 1.0 }, (im * i32::from(complex)).into());
                match summing {
                    true => Step::Dot { x, y: y.into(), conjugate: true },
                    false => Step::Update { y, alpha, x, beta: C64::ONE },
                }
            };
            others.into_iter().map(step).collect()
        },
    )
}

fn any_steps(complex: bool) -> impl Strategy<Value = Vec<Step>> {
    let around = (any_step(complex), any_fan(complex), any_step(complex));
    prop_oneof![
        2 => prop::collection::vec(any_step(complex), 1..5),
        1 => around.prop_map(|(before, fan, after)| [vec![before], fan, vec![after]].concat()),
    ]
}

pub fn any_case() -> impl Strategy<Value = Case> {
    let rows = prop_oneof![3 => 0..40usize, 3 => 250..530usize, 1 => Just(4097), 1 => Just(12_301)];
    let precisions = prop_oneof![
        any_precision().prop_map(|one| [one; 3]),
        [any_precision(), any_precision(), any_precision()]
    ];
    let field = any::<bool>().prop_flat_map(|complex| (Just(complex), any_steps(complex)));
    (rows, precisions, field, any::<u64>()).prop_map(
        |(rows, precisions, (complex, steps), seed)| Case {
            rows,
            kinds: precisions.map(|precision| ScalarKind { precision, complex }),
            steps,
            seed,
        },
    )
}

pub fn matches_reference(device: &Device, case: &Case) -> Result<(), TestCaseError> {
    let mut noise = Noise(case.seed);
    let mut column = |kind| (0..case.rows).map(|_| noise.whole(kind)).collect();
    let mut expected: [Dense; 3] = case.kinds.map(|kind| (kind, vec![column(kind), column(kind)]));
    let [first, second, readable] =
        expected.each_ref().map(|(kind, columns)| upload(device, *kind, columns));
    let expected_sums = reference::pass(&case.steps, &mut expected);

    let (mut writable, mut sums) = ([first, second], vec![C64::ONE; expected_sums.len()]);
    Pass::run(&case.steps, &mut writable, &[&readable], &mut sums)?;
    for (block, (_, columns)) in writable.iter().chain([&readable]).zip(&expected) {
        prop_assert!(download(block) == columns.concat(), "a block differs on {device:?}");
    }
    for (sum, expected) in sums.iter().zip(expected_sums) {
        prop_assert!(
            (sum - expected).norm() <= 1e-12 * expected.norm(),
            "{sum} is not {expected} on {device:?}"
        );
    }
    Ok(())
}

pub fn conversions_round_once(device: &Device) {
    let mut noise = Noise(7);
    let wide = ScalarKind { precision: Precision::F64, complex: false };
    let mut values: Vec<C64> =
        (0..999).map(|i| noise.value(wide) * 2f64.powi(i % 60 - 35)).collect();
    // Just past a tie of f16 and of bf16, which a stop at f32 would turn into the tie.
    values
        .extend([1.0 + 2f64.powi(-11) + 1e-12, 1.0 + 2f64.powi(-8) + 1e-12, 1e300].map(C64::from));
    for &from in Precision::ALL {
        let source = upload(device, wide.with(from), std::slice::from_ref(&values));
        for (&precision, complex) in Precision::ALL.iter().flat_map(|to| [(to, false), (to, true)])
        {
            let to = ScalarKind { precision, complex };
            let expected: Vec<_> =
                download(&source).into_iter().map(|value| round(to, value)).collect();
            assert!(download(&source.converted(to).unwrap()) == expected, "{from} to {to}");
        }
    }
}

pub fn nan_is_kept_unless_overwritten(device: &Device) {
    let mut values = vec![1.0f32; 1000];
    values[777] = -f32::NAN;
    let mut block = Block::from_slice(device, &values).unwrap();
    let x = Column::new(0, 0).into();
    assert!(Block::sum(Step::Largest { x }, &[&block]).unwrap().re.is_nan());
    assert!(block.scaled_squares(0).unwrap().norm().is_nan());
    block.assign(&Block::from_slice(device, &[2.0f32; 1000]).unwrap()).unwrap();
    assert_eq!(block.download::<f32>().unwrap(), [2.0; 1000]);
}
