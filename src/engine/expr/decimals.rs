//! Converts the decimals of Connect, Debezium and Confluent's Protobuf to Arrow's, and back.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Decimal256Array, Int64Array, StringArray, StructArray};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Fields, Int64Type, i256};
use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;

use crate::engine::adapt::checked_cast;

/// The most bytes of an unscaled value, and the largest scale. PostgreSQL declares at most 1,000 digits.
const MAX_SIZE: usize = 2048;

/// The type of a decimal with a scale of its own, where all rows must have one type. A product of two still fits.
pub const COMMON_TYPE: DataType = DataType::Decimal256(76, 18);

/// How a decimal is stored. An unscaled value is bytes, or their Base64.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Unscaled {
        scale: i32,
    },
    /// A struct of `value`, `scale` and perhaps `precision`.
    Record,
    /// A JSON number, which its schema declares as a float. It is read from a float or from its digits.
    Number {
        scale: i32,
    },
}

pub type Decimals = Vec<Option<BigDecimal>>;

impl Layout {
    /// Returns whether a column of this type can hold the layout.
    pub fn fits(self, stored: &DataType) -> bool {
        let is_unscaled = |data_type: &DataType| matches!(data_type, DataType::Binary | DataType::Utf8);
        match (self, stored) {
            (Self::Unscaled { .. }, _) => is_unscaled(stored),
            (Self::Record, DataType::Struct(fields)) => {
                fields.find("value").is_some_and(|(_, value)| is_unscaled(value.data_type()))
                    && fields.find("scale").is_some_and(|(_, scale)| scale.data_type().is_integer())
            }
            (Self::Record, _) => false,
            (Self::Number { scale }, _) => *stored == DataType::Float64 && decimal_type(0, scale.into()).is_some(),
        }
    }

    /// Reads stored values. Returns `None` if one is no decimal.
    pub fn read(self, stored: &ArrayRef) -> Option<Decimals> {
        let (unscaled, scales) = match self {
            Self::Unscaled { scale } => (stored, Int64Array::from_value(scale.into(), stored.len())),
            Self::Number { .. } => return parse_all(stored, Some),
            Self::Record => {
                let record = stored.as_struct();
                let scales = checked_cast(record.column_by_name("scale")?.clone(), &DataType::Int64)?;
                (record.column_by_name("value")?, scales.as_primitive::<Int64Type>().clone())
            }
        };
        let read = |row: usize| {
            if stored.is_null(row) || unscaled.is_null(row) {
                return Some(None);
            }
            let bytes = match unscaled.as_string_opt::<i32>() {
                Some(texts) => &BASE64_STANDARD.decode(texts.value(row)).ok()?,
                None => unscaled.as_binary::<i32>().value(row),
            };
            let is_bounded = bytes.len() <= MAX_SIZE && scales.value(row).unsigned_abs() <= MAX_SIZE as u64;
            is_bounded.then(|| Some(BigDecimal::new(BigInt::from_signed_bytes_be(bytes), scales.value(row))))
        };
        (0..stored.len()).map(read).collect()
    }

    /// Makes stored values of numbers, or of their text. Returns `None` if one would lose digits. A JSON number is given
    /// as a decimal, which has all its digits.
    pub fn write(self, numbers: &ArrayRef, stored: &DataType) -> Option<ArrayRef> {
        match (self, stored) {
            (Self::Unscaled { scale }, _) if scale.unsigned_abs() as usize <= MAX_SIZE => {
                Some(unscaled_values(&parse_all(numbers, |number| rescaled(&number, scale.into()))?, stored))
            }
            (Self::Record, DataType::Struct(fields)) => records(&parse_all(numbers, Some)?, fields),
            (Self::Number { scale }, _) => to_array(
                parse_all(numbers, Some)?.iter(),
                &decimal_type(DECIMAL256_MAX_PRECISION.into(), scale.into())?,
            ),
            _ => None,
        }
    }
}

/// Parses numbers or their text, and has `fit` convert each. Returns `None` if that fails for one.
fn parse_all(numbers: &ArrayRef, fit: impl Fn(BigDecimal) -> Option<BigDecimal>) -> Option<Decimals> {
    let parse = |text: &str| {
        let number: BigDecimal = Some(text).filter(|text| text.len() <= MAX_SIZE)?.parse().ok()?;
        fit(Some(number).filter(|number| number.fractional_digit_count().unsigned_abs() <= MAX_SIZE as u64)?)
    };
    let texts = checked_cast(numbers.clone(), &DataType::Utf8)?;
    texts.as_string::<i32>().iter().map(|text| text.map_or(Some(None), |text| parse(text).map(Some))).collect()
}

fn records(decimals: &Decimals, fields: &Fields) -> Option<ArrayRef> {
    let integers = |of: fn(&BigDecimal) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter(decimals.iter().map(|decimal| decimal.as_ref().map(of))))
    };
    let columns = fields.iter().map(|field| match field.name().as_str() {
        "value" => Some(unscaled_values(decimals, field.data_type())),
        "scale" => checked_cast(integers(BigDecimal::fractional_digit_count), field.data_type()),
        "precision" => checked_cast(integers(|decimal| decimal.digits() as i64), field.data_type()),
        _ => None,
    });
    let nulls = decimals.iter().map(Option::is_some).collect();
    Some(Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Option<_>>()?, Some(nulls)).ok()?))
}

fn unscaled_values(decimals: &Decimals, stored: &DataType) -> ArrayRef {
    let bytes = decimals.iter().map(|decimal| Some(decimal.as_ref()?.as_bigint_and_scale().0.to_signed_bytes_be()));
    match stored {
        DataType::Utf8 => Arc::new(StringArray::from_iter(bytes.map(|bytes| Some(BASE64_STANDARD.encode(bytes?))))),
        _ => Arc::new(BinaryArray::from_iter(bytes)),
    }
}

fn rescaled(decimal: &BigDecimal, scale: i64) -> Option<BigDecimal> {
    Some(decimal.with_scale(scale)).filter(|rescaled| rescaled == decimal)
}

/// Returns the Arrow type of so many digits and this scale, if there is one.
pub fn decimal_type(digits: u64, scale: i64) -> Option<DataType> {
    let scale = u8::try_from(scale).ok()?;
    let digits = u8::try_from(digits).ok()?.max(scale);
    if digits <= DECIMAL128_MAX_PRECISION {
        return Some(DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale as i8));
    }
    (digits <= DECIMAL256_MAX_PRECISION).then_some(DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale as i8))
}

/// Returns the type that holds a decimal with its own scale, or else without its trailing zeros.
pub fn own_type(decimal: &BigDecimal) -> Option<DataType> {
    let exact = |decimal: &BigDecimal| {
        let scale = decimal.fractional_digit_count();
        decimal_type(decimal.digits() + scale.min(0).unsigned_abs(), scale.max(0))
    };
    exact(decimal)
        .filter(|data_type| matches!(data_type, DataType::Decimal128(..)))
        .or_else(|| exact(&decimal.normalized()))
}

/// Makes an array of a decimal type. Returns `None` if a value would lose digits.
pub fn to_array<'a>(decimals: impl Iterator<Item = &'a Option<BigDecimal>>, data_type: &DataType) -> Option<ArrayRef> {
    let (DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)) = *data_type else { return None };
    let unscaled = |decimal: &BigDecimal| {
        let bytes = rescaled(decimal, scale.into())?.as_bigint_and_scale().0.to_signed_bytes_be();
        crate::codec::unscaled(&bytes, DECIMAL256_MAX_PRECISION)
    };
    let values = decimals.map(|decimal| decimal.as_ref().map_or(Some(None), |decimal| unscaled(decimal).map(Some)));
    let values: Vec<Option<i256>> = values.collect::<Option<_>>()?;
    let wide = Decimal256Array::from(values).with_precision_and_scale(DECIMAL256_MAX_PRECISION, scale).ok()?;
    checked_cast(Arc::new(wide), data_type)
}
