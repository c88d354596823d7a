//! Numbers as C, Fortran and people write them.

use biloba_core::{Result, ensure, error};

use super::quote;

/// The run of up to 15 digits that starts `text`, and its length. `None` near the end of `text`.
#[inline(always)]
pub(super) fn leading_digits(text: &[u8]) -> Option<(u64, usize)> {
    const POWERS_OF_TEN: [u64; 8] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000];
    let (high, len) = digits_in_word(*text.first_chunk()?);
    if len < 8 {
        return (len > 0).then_some((high, len));
    }
    let (low, len) = digits_in_word(*text[8..].first_chunk()?);
    Some((high * POWERS_OF_TEN.get(len)? + low, 8 + len))
}

/// Converts the digits that start eight bytes all at once: in pairs, then fours, then eights.
#[inline(always)]
fn digits_in_word(bytes: [u8; 8]) -> (u64, usize) {
    const EACH_BYTE: u64 = u64::MAX / 0xff;
    let digits = u64::from_le_bytes(bytes) ^ (EACH_BYTE * u64::from(b'0'));
    let above_nine = (digits.wrapping_add(EACH_BYTE * 0x76) | digits) & (EACH_BYTE * 0x80);
    let len = above_nine.trailing_zeros() / 8;
    let digits = digits.unbounded_shl(64 - 8 * len);
    let pairs = (digits.wrapping_mul(1 + (10 << 8)) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(1 + (10_000 << 32)) >> 32, len as usize)
}

/// A count or an index. Tools that know only floats write these as `3.0` or `3.000e+00`.
pub(in crate::io) fn whole(word: &[u8], what: &str) -> Result<u64> {
    const EXACT_BELOW: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    if let Some(number) = str::from_utf8(word).ok().and_then(|word| word.parse().ok()) {
        return Ok(number);
    }
    let number = real(word).unwrap_or(f64::NAN);
    ensure!(number.fract() == 0.0, Format, "the {what} {} is not a whole number", quote(word));
    ensure!(number >= 0.0, Format, "the {what} {} is negative", quote(word));
    ensure!(number < EXACT_BELOW, Limit, "the {what} {} is too large", quote(word));
    Ok(number as u64)
}

/// The nearest f64. It is NaN or infinite only if the word spells that.
pub(in crate::io) fn real(word: &[u8]) -> Result<f64> {
    let value: f64 = fast_float2::parse(word)
        .or_else(|_| fast_float2::parse(from_fortran(word)))
        .map_err(|_| error!(Format, "the value {} is not a number", quote(word)))?;
    let overflowed = value.is_infinite() && word.iter().any(u8::is_ascii_digit);
    ensure!(!overflowed, Overflow, "the value {} overflows f64", quote(word));
    Ok(value)
}

/// Fortran may mark an exponent with `D`, and leaves the mark out before three digits.
fn from_fortran(word: &[u8]) -> Vec<u8> {
    let mut in_c: Vec<_> =
        word.iter().map(|&byte| if b"dD".contains(&byte) { b'e' } else { byte }).collect();
    if let [.., b'0'..=b'9' | b'.', b'+' | b'-', b'1'..=b'9', b'0'..=b'9', b'0'..=b'9'] = word
        && word.contains(&b'.')
    {
        in_c.insert(word.len() - 4, b'e');
    }
    in_c
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digit_runs_of_every_length_end_at_every_other_byte() {
        let digits = "9081726354990817";
        for len in 0..=digits.len() {
            for end in (0..=u8::MAX).filter(|byte| !byte.is_ascii_digit()) {
                let text = [&digits.as_bytes()[..len], &[end], &[b'7'; 16]].concat();
                let expected = digits[..len].parse().ok().filter(|_| len < 16);
                assert_eq!(leading_digits(&text), expected.map(|number| (number, len)));
            }
        }
    }
}
