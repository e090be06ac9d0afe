//! The digests that DataFusion lacks.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array, StringArray};
use arrow::datatypes::DataType;
use datafusion_common::Result;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::kernel::{strict_cast, texts};

pub fn sha1(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let hex = |value: &[u8]| {
        let digest = digest(&SHA1_FOR_LEGACY_USE_ONLY, value);
        let digits = digest.as_ref().iter().flat_map(|byte| [byte >> 4, byte & 15]);
        String::from_iter(digits.filter_map(|digit| char::from_digit(digit.into(), 16)))
    };
    Ok(Arc::new(StringArray::from_iter(bytes(&arguments[0])?.iter().map(|value| value.map(hex)))))
}

pub fn crc32(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    // crc-fast would bring the tables of all its other checksums into the binary.
    let checksum = |value: &[u8]| {
        let mut crc = flate2::Crc::new();
        crc.update(value);
        i64::from(crc.sum())
    };
    Ok(Arc::new(Int64Array::from_iter(bytes(&arguments[0])?.iter().map(|value| value.map(checksum)))))
}

/// Returns bytes as they are, and other values as their text. Arrow would cast an integer to its bits.
fn bytes(values: &ArrayRef) -> Result<BinaryArray> {
    if values.data_type().is_binary() {
        return Ok(strict_cast(values, &DataType::Binary)?.as_binary().clone());
    }
    Ok(texts(values)?.into())
}
