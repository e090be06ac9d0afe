//! The functions of the extensions `math` and `decimals`.

use std::cmp::Ordering;
use std::num::NonZeroU64;

use bigdecimal::{BigDecimal, RoundingMode, Zero};

use super::operators::{OUT_OF_RANGE, compare, int};
use super::{Budget, ITEM_COST, Result};
use crate::codec::dynamic::Value;

const MAX_DECIMAL_TEXT: usize = 200;

/// The digits of a quotient, as in Confluent's clients.
const QUOTIENT_DIGITS: NonZeroU64 = NonZeroU64::new(38).unwrap();

pub fn math<'a>(name: &str, arguments: &[Value<'a>], budget: &mut Budget) -> Result<Option<Value<'a>>> {
    use Value::{Double, Int, Uint};
    Ok(Some(match (name, arguments) {
        ("math.greatest" | "math.least", _) => {
            let numbers = if let [Value::List(items)] = arguments { &items[..] } else { arguments };
            budget.spend(numbers.len() * ITEM_COST)?;
            return Ok(extreme(numbers, if name == "math.least" { Ordering::Less } else { Ordering::Greater }));
        }
        ("math.abs", [Int(number)]) => int(i128::from(*number).abs())?,
        ("math.abs", [Uint(number)]) => Uint(*number),
        ("math.abs", [Double(number)]) => Double(number.abs()),
        ("math.ceil", [Double(number)]) => Double(number.ceil()),
        ("math.floor", [Double(number)]) => Double(number.floor()),
        ("math.round", [Double(number)]) => Double(number.round()),
        ("math.trunc", [Double(number)]) => Double(number.trunc()),
        ("math.sign", [Int(number)]) => Int(number.signum()),
        ("math.sign", [Uint(number)]) => Uint(*number.min(&1)),
        ("math.sign", [Double(number)]) => Double(if *number == 0.0 { 0.0 } else { number.signum() }),
        ("math.sqrt", [number]) if let Some(number) = number.as_double() => Double(number.sqrt()),
        ("math.isNaN", [Double(number)]) => Value::Bool(number.is_nan()),
        ("math.isInf", [Double(number)]) => Value::Bool(number.is_infinite()),
        ("math.isFinite", [Double(number)]) => Value::Bool(number.is_finite()),
        _ => return Ok(None),
    }))
}

fn extreme<'a>(numbers: &[Value<'a>], wanted: Ordering) -> Option<Value<'a>> {
    let mut best = numbers.first()?;
    for number in numbers {
        number.as_double()?;
        if compare(number, best)? == Some(wanted) {
            best = number;
        }
    }
    Some(best.clone())
}

pub fn decimal<'a>(_: &str, arguments: &[Value<'a>], _: &mut Budget) -> Result<Option<Value<'a>>> {
    let parse = |text: &str| -> Result<_> {
        let parsed = Some(text).filter(|text| text.len() <= MAX_DECIMAL_TEXT).and_then(|text| text.parse().ok());
        Ok(Value::of_decimal(parsed.ok_or("a value is no decimal")?))
    };
    let decimal = match arguments {
        [decimal @ Value::Decimal(_)] => Some(decimal.clone()),
        [Value::Text(text)] => parse(text)?,
        [Value::Double(number)] => parse(&format!("{number:?}"))?,
        [Value::Bytes(unscaled), Value::Int(scale)] => Value::decimal(unscaled, *scale),
        // The message `confluent.type.Decimal`.
        [Value::Record(message)] => match (message.get("value")?, message.get("scale")?) {
            (Some(Value::Bytes(unscaled)), Some(Value::Int(scale))) => Value::decimal(&unscaled, scale),
            _ => return Ok(None),
        },
        [other] if let Some(number) = other.as_integer() => Value::of_decimal(BigDecimal::from(number)),
        _ => return Ok(None),
    };
    Ok(Some(decimal.ok_or(OUT_OF_RANGE)?))
}

pub fn decimals<'a>(name: &str, arguments: &[Value<'a>], budget: &mut Budget) -> Result<Option<Value<'a>>> {
    let left = decimal(name, &arguments[..1], budget)?;
    let right = decimal(name, &arguments[1..], budget)?;
    let (Some(Value::Decimal(left)), Some(Value::Decimal(right))) = (left, right) else { return Ok(None) };
    let computed = |result| Value::of_decimal(result).ok_or(OUT_OF_RANGE);
    Ok(Some(match name {
        "decimals.eq" => Value::Bool(left == right),
        "decimals.lt" => Value::Bool(left < right),
        "decimals.le" => Value::Bool(left <= right),
        "decimals.gt" => Value::Bool(left > right),
        "decimals.ge" => Value::Bool(left >= right),
        "decimals.add" => computed(&*left + &*right)?,
        "decimals.sub" => computed(&*left - &*right)?,
        "decimals.mul" => computed(&*left * &*right)?,
        "decimals.greatest" => Value::Decimal(if right > left { right } else { left }),
        "decimals.least" => Value::Decimal(left.min(right)),
        _ if right.is_zero() => return Err("a number is divided by zero".into()),
        "decimals.mod" => computed(&*left % &*right)?,
        _ => match &*left / &*right {
            exact if exact.digits() <= QUOTIENT_DIGITS.get() => computed(exact)?,
            long => computed(long.with_precision_round(QUOTIENT_DIGITS, RoundingMode::HalfUp))?,
        },
    }))
}

pub fn of_decimal<'a>(name: &str, arguments: &[Value<'a>], budget: &mut Budget) -> Result<Option<Value<'a>>> {
    let Some(Value::Decimal(number)) = decimal(name, &arguments[..1], budget)? else { return Ok(None) };
    let scale = match arguments[1..] {
        [] => 0,
        [Value::Int(scale)] => i8::try_from(scale).map_err(|_| OUT_OF_RANGE)?.into(),
        _ => return Ok(None),
    };
    let result = match name {
        "decimals.sign" => return Ok(Some(Value::Int((*number).cmp(&BigDecimal::zero()) as i64))),
        "decimals.neg" => -&*number,
        "decimals.abs" => number.abs(),
        "decimals.floor" => number.with_scale_round(0, RoundingMode::Floor),
        "decimals.ceil" => number.with_scale_round(0, RoundingMode::Ceiling),
        "decimals.round" => number.with_scale_round(scale, RoundingMode::HalfUp),
        _ => number.with_scale_round(scale.min(number.fractional_digit_count()), RoundingMode::Down),
    };
    Ok(Some(Value::of_decimal(result).ok_or(OUT_OF_RANGE)?))
}
