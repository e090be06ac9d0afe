//! The sizes of Arrow's time units.

use arrow::datatypes::TimeUnit;

pub const NANOS_PER_SECOND: i64 = 1_000_000_000;

#[inline]
pub fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => NANOS_PER_SECOND,
    }
}
