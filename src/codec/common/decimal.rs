//! Decimals as Avro writes them: the unscaled value in big-endian two's complement.

use arrow::datatypes::{Decimal256Type, DecimalType, i256};

/// Returns the unscaled value in `bytes`, unless it has more digits than `precision`.
#[inline]
pub fn unscaled(bytes: &[u8], precision: u8) -> Option<i256> {
    let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 };
    let (excess, digits) = bytes.split_at(bytes.len().saturating_sub(32));
    let mut wide = [sign; 32];
    wide[32 - digits.len()..].copy_from_slice(digits);
    let value = i256::from_be_bytes(wide);
    let fits = excess.iter().all(|byte| *byte == sign)
        && value.is_negative() == (sign != 0)
        && Decimal256Type::is_valid_decimal_precision(value, precision);
    fits.then_some(value)
}

/// Returns the bytes of an unscaled value. They are as few as hold it, but at least `size`.
pub fn to_bytes(unscaled: i256, size: usize) -> Vec<u8> {
    let sign = if unscaled.is_negative() { 0xff } else { 0 };
    let wide = unscaled.to_be_bytes();
    let excess = wide.windows(2).take_while(|pair| pair[0] == sign && (pair[1] ^ sign) < 0x80).count();
    let digits = &wide[excess..];
    [&vec![sign; size.saturating_sub(digits.len())], digits].concat()
}
