//! Sums of floats and of their squares, from which values can be withdrawn.
//!
//! Each sum is a double-double: two floats that together have 106 bits. A large value that is withdrawn therefore does
//! not take the digits of the small ones with it. Infinities and NaN are counted, as no subtraction could remove them.

use crate::store::encoding::{CorruptState, Reader};
use crate::wire::varint;

#[derive(Debug, Clone, Default)]
pub struct PowerSums {
    sum: DoubleDouble,
    squares: DoubleDouble,
    positive_infinities: i64,
    negative_infinities: i64,
    /// The number of values whose square is not finite. NaN counts as each of these three.
    unsquared: i64,
}

#[derive(Debug, Clone, Copy, Default)]
struct DoubleDouble {
    high: f64,
    low: f64,
}

impl DoubleDouble {
    fn sum_of(one: f64, other: f64) -> Self {
        let high = one + other;
        let of_other = high - one;
        Self { high, low: if high.is_finite() { (one - (high - of_other)) + (other - of_other) } else { 0.0 } }
    }

    fn product_of(one: f64, other: f64) -> Self {
        let high = one * other;
        Self { high, low: one.mul_add(other, -high) }
    }

    fn plus(self, other: Self) -> Self {
        let highs = Self::sum_of(self.high, other.high);
        let lows = Self::sum_of(self.low, other.low);
        let partial = Self::sum_of(highs.high, highs.low + lows.high);
        Self::sum_of(partial.high, partial.low + lows.low)
    }

    fn times(self, factor: f64) -> Self {
        Self::product_of(self.high, factor).plus(Self::product_of(self.low, factor))
    }
}

impl PowerSums {
    /// Adds a value. A `weight` of -1 withdraws it.
    pub fn add(&mut self, value: f64, weight: i64) {
        let signed = value * weight as f64;
        if value.is_finite() {
            self.sum = self.sum.plus(DoubleDouble { high: signed, low: 0.0 });
        } else {
            self.positive_infinities += if value == f64::NEG_INFINITY { 0 } else { weight };
            self.negative_infinities += if value == f64::INFINITY { 0 } else { weight };
        }
        if (value * value).is_finite() {
            self.squares = self.squares.plus(DoubleDouble::product_of(signed, value));
        } else {
            self.unsquared += weight;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.sum = self.sum.plus(other.sum);
        self.squares = self.squares.plus(other.squares);
        self.positive_infinities += other.positive_infinities;
        self.negative_infinities += other.negative_infinities;
        self.unsquared += other.unsquared;
    }

    pub fn sum(&self) -> f64 {
        match (self.positive_infinities > 0, self.negative_infinities > 0) {
            (true, true) => f64::NAN,
            (true, false) => f64::INFINITY,
            (false, true) => f64::NEG_INFINITY,
            (false, false) => self.sum.high,
        }
    }

    /// Returns the sum of the squared distances of so many values from their mean.
    pub fn squared_distances(&self, count: f64) -> f64 {
        if self.unsquared > 0 {
            return f64::NAN;
        }
        let less_squared_sum = self.sum.times(-self.sum.high).plus(self.sum.times(-self.sum.low));
        let distances = self.squares.times(count).plus(less_squared_sum).high / count;
        if distances < 0.0 { 0.0 } else { distances }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        for part in [self.sum.high, self.sum.low, self.squares.high, self.squares.low] {
            out.extend(part.to_le_bytes());
        }
        for count in [self.positive_infinities, self.negative_infinities, self.unsquared] {
            varint::write(out, count);
        }
    }

    pub fn read(reader: &mut Reader) -> Result<Self, CorruptState> {
        Ok(Self {
            sum: DoubleDouble { high: reader.double()?, low: reader.double()? },
            squares: DoubleDouble { high: reader.double()?, low: reader.double()? },
            positive_infinities: reader.long()?,
            negative_infinities: reader.long()?,
            unsquared: reader.long()?,
        })
    }
}
