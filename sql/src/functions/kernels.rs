//! The functions that only templates call. Each has a space in its name.

use std::sync::Arc;

use arrow::datatypes::{DataType, IntervalUnit};
use datafusion_expr::ScalarUDF;

use super::{buckets, calendar, digests, json, json_text, overloads, regexps};
use crate::SqlError;
use crate::kernel::{self, Compute};

pub fn kernels() -> impl Iterator<Item = Arc<ScalarUDF>> {
    use DataType::{Boolean, Int64, Utf8};
    let texts = || DataType::new_list(Utf8, true);
    let kernels: [(&str, DataType, Compute); 20] = [
        ("json extract", Utf8, json::extract),
        ("json exists", Boolean, json::exists),
        ("is json", Boolean, json::is_valid),
        ("as text", Utf8, json::as_text),
        ("as scalar", Utf8, json::as_scalar),
        ("type of", Utf8, json::type_of),
        ("keys of", texts(), json::keys),
        ("count parts", Int64, json::count_parts),
        ("write json", Utf8, json::write),
        ("write array", Utf8, json::write_array),
        ("write object", Utf8, json::write_object),
        ("regexp extract", Utf8, regexps::extract),
        ("regexp find", Utf8, regexps::find),
        ("regexp all", texts(), regexps::extract_all),
        ("regexp split", texts(), regexps::split),
        ("sha1 of", Utf8, digests::sha1),
        ("crc32 of", Int64, digests::crc32),
        ("unit boundaries", Int64, calendar::boundaries),
        ("unit count", Int64, calendar::whole_units),
        ("unit interval", DataType::Interval(IntervalUnit::MonthDayNano), calendar::interval),
    ];
    let kernels = kernels.into_iter().map(|(name, result, compute)| kernel::function(name, result, compute));
    kernels.chain([buckets::kernel()]).chain(overloads::declarations())
}

/// Fails if `text` is no path, regular expression or unit, where argument `at` of a kernel must be one.
pub fn check_constant(kernel: &str, at: usize, text: &str) -> Result<(), SqlError> {
    match (kernel.split_once(' '), at) {
        (Some(("json", _)), 1..) => Ok(json_text::parse_path(text).map(drop)?),
        (Some(("regexp", _)), 1) => Ok(regexps::compile(text).map(drop)?),
        (Some(("unit", _)), 0) => Ok(calendar::Unit::parse(text).map(drop)?),
        _ => Ok(()),
    }
}
