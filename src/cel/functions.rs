//! The table of functions, and those that convert between types.

use std::ops::RangeInclusive;

use bigdecimal::ToPrimitive;

use super::operators::{self, OUT_OF_RANGE, int, type_name, uint};
use super::{Budget, Result, formats, numbers, text, time};
use crate::codec::dynamic::{NANOS_PER_SECOND, Value};

/// Runs the function of that name. Returns `None` if it does not take arguments of these types.
type Implementation = for<'a> fn(&str, &[Value<'a>], &mut Budget) -> Result<Option<Value<'a>>>;

pub struct Function {
    pub name: &'static str,
    /// How many arguments it takes, with the receiver of a method.
    pub arguments: RangeInclusive<usize>,
    implementation: Implementation,
}

macro_rules! functions {
    ($($implementation:path: $($name:literal $arguments:expr),+;)+) => {
        &[$($(Function { name: $name, arguments: $arguments, implementation: $implementation }),+),+]
    };
}

pub static ALL: &[Function] = functions! {
    general: "size" 1..=1, "type" 1..=1, "dyn" 1..=1;
    convert: "bool" 1..=1, "bytes" 1..=1, "double" 1..=1, "int" 1..=1, "string" 1..=1, "uint" 1..=1;
    text::call: "contains" 2..=2, "startsWith" 2..=2, "endsWith" 2..=2, "matches" 2..=2;
    text::call: "charAt" 2..=2, "indexOf" 2..=3, "lastIndexOf" 2..=3, "substring" 2..=3;
    text::call: "lowerAscii" 1..=1, "upperAscii" 1..=1, "trim" 1..=1, "replace" 3..=4, "split" 2..=3, "join" 1..=2;
    text::format: "format" 2..=2;
    formats::call: "isEmail" 1..=1, "isHostname" 1..=1, "isIpv4" 1..=1, "isIpv6" 1..=1;
    formats::call: "isUri" 1..=1, "isUriRef" 1..=1, "isUuid" 1..=1;
    time::call: "timestamp" 1..=2, "duration" 1..=1, "getFullYear" 1..=2, "getMonth" 1..=2, "getDate" 1..=2;
    time::call: "getDayOfMonth" 1..=2, "getDayOfWeek" 1..=2, "getDayOfYear" 1..=2;
    time::call: "getHours" 1..=2, "getMinutes" 1..=2, "getSeconds" 1..=2, "getMilliseconds" 1..=2;
    numbers::math: "math.greatest" 1..=usize::MAX, "math.least" 1..=usize::MAX, "math.abs" 1..=1;
    numbers::math: "math.ceil" 1..=1, "math.floor" 1..=1, "math.round" 1..=1, "math.trunc" 1..=1;
    numbers::math: "math.sign" 1..=1, "math.sqrt" 1..=1, "math.isNaN" 1..=1, "math.isInf" 1..=1, "math.isFinite" 1..=1;
    numbers::decimal: "decimal" 1..=2;
    numbers::decimals: "decimals.eq" 2..=2, "decimals.lt" 2..=2, "decimals.le" 2..=2, "decimals.gt" 2..=2;
    numbers::decimals: "decimals.ge" 2..=2, "decimals.add" 2..=2, "decimals.sub" 2..=2, "decimals.mul" 2..=2;
    numbers::decimals: "decimals.div" 2..=2, "decimals.mod" 2..=2, "decimals.greatest" 2..=2, "decimals.least" 2..=2;
    numbers::of_decimal: "decimals.neg" 1..=1, "decimals.abs" 1..=1, "decimals.sign" 1..=1, "decimals.floor" 1..=1;
    numbers::of_decimal: "decimals.ceil" 1..=1, "decimals.round" 1..=2, "decimals.trunc" 1..=2;
};

pub fn named(name: &str) -> Option<&'static Function> {
    ALL.iter().find(|function| function.name == name)
}

impl Function {
    pub fn call<'a>(&self, arguments: &[Value<'a>], budget: &mut Budget) -> Result<Value<'a>> {
        for argument in arguments.iter().filter(|argument| matches!(argument, Value::Text(_) | Value::Bytes(_))) {
            budget.spend_on(argument)?;
        }
        (self.implementation)(self.name, arguments, budget)?.ok_or_else(|| {
            let types: Vec<_> = arguments.iter().map(type_name).collect();
            format!("`{}` does not take {}", self.name, types.join(", ")).into()
        })
    }
}

fn general<'a>(name: &str, arguments: &[Value<'a>], budget: &mut Budget) -> Result<Option<Value<'a>>> {
    let size = match (name, &arguments[0]) {
        ("dyn", value) => return Ok(Some(value.clone())),
        ("type", value) => return Ok(Some(Value::Type(type_name(value)))),
        (_, Value::Text(text)) => Some(text.chars().count()),
        (_, Value::Bytes(bytes)) => Some(bytes.len()),
        (_, Value::List(items)) => Some(items.len()),
        (_, other) => operators::entries(other, budget)?.map(|entries| entries.len()),
    };
    Ok(size.map(|size| Value::Int(size as i64)))
}

fn convert<'a>(target: &str, arguments: &[Value<'a>], _: &mut Budget) -> Result<Option<Value<'a>>> {
    let value = &arguments[0];
    let malformed = || format!("a string is no {target}");
    Ok(Some(match (target, value) {
        _ if type_name(value) == target => value.clone(),
        ("int" | "uint", _) => {
            let number = match value {
                Value::Double(number) if number.is_finite() => *number as i128,
                Value::Double(_) => return Err(OUT_OF_RANGE.into()),
                Value::Text(text) => text.parse().map_err(|_| malformed())?,
                Value::Timestamp(nanos, _) => nanos.div_euclid(NANOS_PER_SECOND),
                _ if let Some(number) = value.as_integer() => number,
                _ => return Ok(None),
            };
            if target == "int" { int(number)? } else { uint(number)? }
        }
        ("double", Value::Text(text)) => Value::Double(text.parse().map_err(|_| malformed())?),
        ("double", Value::Decimal(decimal)) => Value::Double(decimal.to_f64().ok_or(OUT_OF_RANGE)?),
        ("double", _) => return Ok(value.as_double().map(Value::Double)),
        ("bool", Value::Text(text)) => match &**text {
            "1" | "t" | "true" | "True" | "TRUE" => Value::Bool(true),
            "0" | "f" | "false" | "False" | "FALSE" => Value::Bool(false),
            _ => return Err(malformed().into()),
        },
        ("bytes", Value::Text(text)) => Value::Bytes(text.as_bytes().to_vec().into()),
        ("string", _) => return Ok(to_text(value)?.map(Value::text)),
        _ => return Ok(None),
    }))
}

pub fn to_text(value: &Value) -> Result<Option<String>> {
    Ok(Some(match value {
        Value::Text(text) => text.to_string(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::Double(number) => format!("{number:?}"),
        Value::Decimal(decimal) => decimal.to_plain_string(),
        Value::Bytes(bytes) => str::from_utf8(bytes).map_err(|_| "bytes are not UTF-8")?.to_owned(),
        Value::Timestamp(nanos, _) => time::timestamp_text(*nanos)?,
        Value::Duration(nanos) => format!("{}s", *nanos as f64 / NANOS_PER_SECOND as f64),
        _ => return Ok(None),
    }))
}
