//! Base-128 integers, which Kafka and Avro write the same way.

/// Reads an unsigned varint at `*at` and moves past it. Returns `None` if it is cut off or over 64 bits.
#[inline(always)]
pub fn read_unsigned(bytes: &[u8], at: &mut usize) -> Option<u64> {
    let first = *bytes.get(*at)?;
    *at += 1;
    if first < 0x80 {
        return Some(first.into());
    }
    let mut value = u64::from(first & 0x7f);
    let mut shift = 7;
    while shift < 64 {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return (shift < 63 || byte < 2).then_some(value);
        }
        shift += 7;
    }
    None
}

/// Reads a zigzag varint.
#[inline(always)]
pub fn read(bytes: &[u8], at: &mut usize) -> Option<i64> {
    read_unsigned(bytes, at).map(|raw| (raw >> 1) as i64 ^ -((raw & 1) as i64))
}

#[inline(always)]
pub fn write_unsigned(out: &mut Vec<u8>, mut value: u64) {
    // One byte or two, as nearly every length is, with no branch between them.
    if value < 1 << 14 {
        let is_long = u8::from(value >= 0x80);
        out.extend_from_slice(&[value as u8 | is_long << 7, (value >> 7) as u8]);
        return out.truncate(out.len() - 1 + usize::from(is_long));
    }
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub fn write(out: &mut Vec<u8>, value: i64) {
    write_unsigned(out, zigzag(value));
}

/// Writes `bytes` behind their zigzag length.
#[inline(always)]
pub fn write_prefixed(out: &mut Vec<u8>, bytes: &[u8]) {
    write(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// Returns how many bytes [`write`] takes for `value`.
#[inline]
pub fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

/// Replaces `placeholder` with the varint that ends `out`. There are `length` bytes between the two.
#[inline]
pub fn move_to_front(out: &mut Vec<u8>, placeholder: std::ops::Range<usize>, length: usize) {
    let mut held = [0; 10];
    let end = placeholder.end + length;
    let width = out.len() - end;
    held[..width].copy_from_slice(&out[end..]);
    out.copy_within(placeholder.end..end, placeholder.start + width);
    out[placeholder.start..][..width].copy_from_slice(&held[..width]);
    out.truncate(placeholder.start + width + length);
}
