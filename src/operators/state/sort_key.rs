//! Bytes that sort as values do in an `ORDER BY`. No such key is the start of another of the same types.

use arrow::datatypes::DataType;
use weir_sql::OrderTerm;

use super::scalar::Scalar;
use crate::store::encoding::sortable;

#[derive(Debug, Clone, Copy)]
pub struct Direction {
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

impl Direction {
    pub const ASCENDING: Self = Self { is_descending: false, has_nulls_first: false };
    pub const DESCENDING: Self = Self { is_descending: true, has_nulls_first: false };

    pub fn of(term: &OrderTerm) -> Self {
        Self { is_descending: term.is_descending, has_nulls_first: term.has_nulls_first }
    }

    pub fn reversed(self) -> Self {
        Self { is_descending: !self.is_descending, has_nulls_first: !self.has_nulls_first }
    }
}

/// Returns the type in which values of the type `given` are compared, if they can be.
pub fn order_type(given: &DataType) -> Option<DataType> {
    (!given.is_nested()).then(|| if given.is_integer() { DataType::Int64 } else { given.clone() })
}

/// Appends the key of one value. The two zeros are equal, and NaN is greater than any number.
pub fn write_sort_key(value: Option<Scalar>, direction: Direction, out: &mut Vec<u8>) {
    let Some(value) = value else {
        out.push(if direction.has_nulls_first { 0 } else { 2 });
        return;
    };
    out.push(1);
    let start = out.len();
    match value {
        Scalar::Boolean(flag) => out.push(flag.into()),
        Scalar::Long(number) => out.extend(sortable(number)),
        Scalar::Float(number) => out.extend(sortable_float(number.into())),
        Scalar::Double(number) => out.extend(sortable_float(number)),
        Scalar::Decimal(number) => {
            out.extend(number.to_be_bytes());
            out[start] ^= 0x80;
        }
        Scalar::Bytes(bytes) => {
            for byte in bytes.iter() {
                out.push(*byte);
                out.extend((*byte == 0).then_some(0xff));
            }
            out.extend([0, 0]);
        }
    }
    if direction.is_descending {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

fn sortable_float(number: f64) -> [u8; 8] {
    let bits = if number.is_nan() { i64::MAX } else { (number + 0.0).to_bits() as i64 };
    sortable(if bits < 0 { bits ^ i64::MAX } else { bits })
}
