//! The accumulator, against exact arithmetic.

use biloba::comm::testing::check;
use biloba::comm::{Communicator, ReproducibleSum};
use biloba::{C64, Scalar};
use proptest::prelude::*;

use crate::support::{Noise, for_each_scalar, seeded};

/// `value * 2^exponent`, where the power itself may be out of range.
fn scaled(value: f64, exponent: i32) -> f64 {
    value * 2_f64.powi(exponent / 2) * 2_f64.powi(exponent - exponent / 2)
}

fn shuffle<T>(terms: &mut [T], noise: &mut Noise) {
    (1..terms.len()).for_each(|i| terms.swap(i, noise.below(i + 1)));
}

/// The sum of `terms`, which must not change with their order or their grouping.
fn sum(terms: &[f64]) -> f64 {
    let (mut terms, mut noise) = (terms.to_vec(), Noise(1));
    let whole: f64 = ReproducibleSum::of(&terms).value();
    for size in [1, 7, 300] {
        shuffle(&mut terms, &mut noise);
        let mut sum = ReproducibleSum::default();
        terms.chunks(size).for_each(|terms| sum.add(terms));
        assert_eq!(sum.value::<f64>().to_bits(), whole.to_bits());
    }
    whole
}

/// Whole numbers of up to 100 bits that cancel but for a few, and their exact sum.
fn cancelling(len: usize, left: usize, noise: &mut Noise) -> (Vec<f64>, f64) {
    let mut draw = || {
        let digits = (noise.below(1 << 26) << 26 | noise.below(1 << 26)) as i128 - (1 << 51);
        (digits >> noise.below(50)) << noise.below(49)
    };
    let mut terms: Vec<_> = (0..len).map(|_| draw()).flat_map(|term| [term, -term]).collect();
    terms.extend((0..left).map(|_| draw()));
    shuffle(&mut terms, noise);
    (terms.iter().map(|&term| term as f64).collect(), terms.iter().sum::<i128>() as f64)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn cancellation_loses_nothing(
        (len, left, seed) in (0..400_usize, 0..9_usize, any::<u64>()),
        exponent in prop_oneof![-1074..=924, -1074..-1040, 870..=924],
    ) {
        let (terms, exact) = cancelling(len, left, &mut Noise(seed));
        let terms: Vec<_> = terms.into_iter().map(|term| scaled(term, exponent)).collect();
        prop_assert_eq!(sum(&terms), scaled(exact, exponent));
    }

    #[test]
    fn terms_of_any_size_may_come_in_any_order(bits in prop::collection::vec(any::<u64>(), 0..40), top in 0..2047_u64) {
        let term = |bits: &u64| f64::from_bits(bits & !(0x7ff << 52) | top.saturating_sub(bits % 200) << 52);
        let mut terms: Vec<_> = bits.iter().map(term).collect();
        sum(&terms);
        terms.extend(bits.iter().map(|bits| -term(bits)));
        prop_assert_eq!(sum(&terms), 0.0);
    }
}

#[test]
fn the_ends_of_the_range() {
    const INFINITY: f64 = f64::INFINITY;
    let (max, least, half) = (f64::MAX, f64::from_bits(1), f64::EPSILON / 2.0);
    assert_eq!(sum(&[]), 0.0);
    assert_eq!(sum(&[max, max, -max]), max);
    assert_eq!(sum(&[-max, -max]), -INFINITY);
    assert_eq!(sum(&[least, f64::MIN_POSITIVE, least, -f64::MIN_POSITIVE]), 2.0 * least);
    assert_eq!(sum(&[-max, INFINITY, -max]), INFINITY);
    assert!(sum(&[INFINITY, 1.0, -INFINITY]).is_nan());
    assert!(sum(&[-f64::NAN, 1.0, f64::NAN, INFINITY]).is_nan());
    assert_eq!(sum(&[1.0, half]), 1.0);
    assert_eq!(sum(&[1.0, half, scaled(1.0, -99)]), 1.0_f64.next_up());
}

fn counts_past_its_precision<T: Scalar>() {
    let (one, large) = (T::from_c64(C64::new(1.0, -2.0)), T::from_real(32768.0));
    let terms = [vec![large; 600], vec![one; 3001], vec![-large; 600]].concat();
    assert_eq!(ReproducibleSum::of(&terms).value::<C64>(), one.to_c64() * 3001.0);
}

#[test]
fn every_scalar_is_summed_wide() {
    for_each_scalar!(counts_past_its_precision());
}

pub fn agree_over_ranks(comm: &Communicator) {
    check(comm, 30, (0..300_usize, -1074..=924, any::<u64>()), |(len, exponent, seed)| {
        let (terms, exact) = cancelling(len, 5, &mut Noise(seed));
        let own = terms.iter().skip(comm.rank()).step_by(comm.size());
        let own: Vec<_> = own.map(|&term| scaled(term, exponent)).collect();
        let mut sums = [ReproducibleSum::of(&own)];
        comm.all_reduce_in_place(&mut sums, ReproducibleSum::op())?;
        let mut one_each = [terms[comm.rank()]];
        comm.all_reduce_reproducible(&mut one_each)?;
        prop_assert_eq!(sums[0].value::<f64>(), scaled(exact, exponent));
        let exact: i128 = terms[..comm.size()].iter().map(|&term| term as i128).sum();
        prop_assert_eq!(one_each[0], exact as f64);
        Ok(())
    });
}
