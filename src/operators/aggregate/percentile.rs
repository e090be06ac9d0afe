//! The state of `approx_percentile`: how many values there are of each float with eight significant bits.
//!
//! The result is within 0.4% of a true value, at any percentile. The state does not depend on the order of the values,
//! and one can be withdrawn exactly.

use std::collections::BTreeMap;

use crate::store::encoding::{CorruptState, Reader};
use crate::wire::varint;

/// The bits of a float's mantissa that are rounded off.
const DROPPED_BITS: u32 = 45;

/// About how many bytes a bucket takes in memory.
const BUCKET_BYTES: usize = 24;

#[derive(Debug, Clone, Default)]
pub struct Histogram(BTreeMap<i32, i64>);

impl Histogram {
    /// Adds a value, and returns how many bytes the state has grown by. A `weight` of -1 withdraws it.
    pub fn add(&mut self, value: f64, weight: i64) -> usize {
        // NaN is greater than any number, as in an order.
        let value = if value.is_nan() { f64::NAN.abs() } else { value };
        let magnitude = ((value.abs().to_bits() + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS) as i32;
        let buckets = self.0.len();
        self.count(if value < 0.0 { -magnitude } else { magnitude }, weight);
        self.0.len().saturating_sub(buckets) * BUCKET_BYTES
    }

    fn count(&mut self, bucket: i32, weight: i64) {
        let count = self.0.entry(bucket).or_default();
        *count += weight;
        if *count == 0 {
            self.0.remove(&bucket);
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (bucket, count) in other.0 {
            self.count(bucket, count);
        }
    }

    /// Returns the least value that at least this fraction of all values is not greater than.
    pub fn percentile(&self, fraction: f64) -> Option<f64> {
        // 0.07 * 100 is a little over 7 in floats.
        let rank = (fraction * self.0.values().sum::<i64>() as f64 * (1.0 - f64::EPSILON)).ceil() as i64;
        let mut passed = 0;
        let (bucket, _) = self.0.iter().find(|(_, count)| {
            passed += **count;
            passed >= rank
        })?;
        Some(f64::from_bits(u64::from(bucket.unsigned_abs()) << DROPPED_BITS).copysign(f64::from(*bucket)))
    }

    /// Appends the number of buckets, and for each its distance from the one before and its count.
    pub fn write(&self, out: &mut Vec<u8>) {
        varint::write(out, self.0.len() as i64);
        let mut previous = 0;
        for (bucket, count) in &self.0 {
            varint::write(out, (bucket - std::mem::replace(&mut previous, *bucket)).into());
            varint::write(out, *count);
        }
    }

    pub fn read(reader: &mut Reader) -> Result<Self, CorruptState> {
        let mut bucket = 0_i32;
        let buckets = (0..reader.long()?).map(|_| {
            bucket = bucket.wrapping_add(reader.long()? as i32);
            Ok((bucket, reader.long()?))
        });
        buckets.collect::<Result<_, _>>().map(Self)
    }
}
