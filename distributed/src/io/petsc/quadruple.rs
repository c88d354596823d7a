//! The values of PETSc's builds for `__float128`, which are as long as complex ones in f64.

/// Rounds a big-endian binary128 to f64. Too large a value becomes infinite.
pub(super) fn to_f64(bytes: [u8; 16]) -> f64 {
    const FRACTION: u32 = 112;
    let bits = u128::from_be_bytes(bytes);
    let (exponent, fraction) = ((bits >> FRACTION) as i32 & 0x7fff, bits & ((1 << FRACTION) - 1));
    let modulus = match exponent {
        0x7fff if fraction != 0 => f64::NAN,
        // The cast rounds to nearest. Two factors reach the powers of two that one could not hold.
        _ => {
            let power = (exponent - 16383).clamp(-1100, 1100);
            let significand = (fraction | 1 << FRACTION) as f64 * 0.5f64.powi(FRACTION as i32);
            significand * 2f64.powi(power / 2) * 2f64.powi(power - power / 2)
        }
    };
    if bits >> 127 == 1 { -modulus } else { modulus }
}

/// Whether values of 16 bytes, which start a matrix or a vector, could well be real in binary128.
///
/// Read as a complex number, such a value has a real part near 2, since most of its exponent falls
/// into the fraction. Its last digits make an imaginary part of any size at all, or zero if it is round.
pub(super) fn is_plausible(bytes: &[u8], is_vector: bool) -> bool {
    let halves = |value: &[u8; 16]| {
        let bits = u128::from_be_bytes(*value);
        [(bits >> 64) as u64, bits as u64].map(|half| f64::from_bits(half).abs())
    };
    let values = bytes.as_chunks().0.iter().map(halves);
    let values: Vec<_> = values.filter(|&value| value != [0.0; 2]).collect();
    let reals = || values.iter().map(|value| value[0]);
    let (least, most) = (reals().fold(f64::INFINITY, f64::min), reals().fold(0.0, f64::max));
    if !reals().all(|real| (1e-4..1e4).contains(&real)) {
        return false;
    }
    // A solution may decay to tiny imaginary parts, and may be all round numbers, and has to open.
    let is_wild =
        |&[_, im]: &[f64; 2]| im.is_nan() || im > 1e60 || (!is_vector && im > 0.0 && im < 1e-60);
    let is_round = |&[re, im]: &[f64; 2]| im == 0.0 && re.to_bits().trailing_zeros() >= 20;
    // People write such numbers as 2.5 and 3, and hardly ever 2.125 or 1.9375, which are 4 and 1.
    let is_simple = |real: f64| real.to_bits().trailing_zeros() > 48;
    let is_narrow = least > 0.25 && most < 16.0 && most < 2.0 * least;
    values.iter().any(is_wild)
        || (!is_vector && is_narrow && values.iter().all(is_round) && !reals().all(is_simple))
}
