//! The operators.

use std::cmp::Ordering;
use std::rc::Rc;

use bigdecimal::{BigDecimal, ToPrimitive};

use super::expr::Operator;
use super::{Budget, ITEM_COST, Result, time};
use crate::codec::dynamic::{Entries, Key, Value, nanos_in};

pub const OUT_OF_RANGE: &str = "a number is out of range";

pub fn int<'a>(number: i128) -> Result<Value<'a>> {
    number.try_into().map(Value::Int).map_err(|_| OUT_OF_RANGE.into())
}

pub fn uint<'a>(number: i128) -> Result<Value<'a>> {
    number.try_into().map(Value::Uint).map_err(|_| OUT_OF_RANGE.into())
}

pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null_type",
        Value::Bool(_) => "bool",
        Value::Int(_) => "int",
        Value::Uint(_) => "uint",
        Value::Double(_) => "double",
        Value::Decimal(_) => "decimal",
        Value::Text(_) => "string",
        Value::Bytes(_) => "bytes",
        Value::Timestamp(..) => "timestamp",
        Value::Duration(_) => "duration",
        Value::List(_) => "list",
        Value::Map(_) | Value::Record(_) => "map",
        Value::Type(_) => "type",
    }
}

/// Returns the entries of a map or a record, and pays for decoding the latter.
pub fn entries<'a>(value: &Value<'a>, budget: &mut Budget) -> Result<Option<Rc<Entries<'a>>>> {
    let entries = value.entries()?;
    if let (Value::Record(_), Some(entries)) = (value, &entries) {
        budget.spend_on(&Value::Map(entries.clone()))?;
    }
    Ok(entries)
}

pub fn negate<'a>(value: &Value) -> Result<Value<'a>> {
    match value {
        Value::Int(number) => int(-i128::from(*number)),
        Value::Double(number) => Ok(Value::Double(-number)),
        other => Err(format!("`-` does not take {}", type_name(other)).into()),
    }
}

pub fn apply<'a>(operator: Operator, left: &Value<'a>, right: &Value<'a>, budget: &mut Budget) -> Result<Value<'a>> {
    let unfit = || format!("an operator does not take {} and {}", type_name(left), type_name(right));
    let mut is_ordered = |wanted: fn(Ordering) -> bool| -> Result<Value<'a>> {
        budget.spend(shorter_length(left, right))?;
        Ok(Value::Bool(compare(left, right).ok_or_else(unfit)?.is_some_and(wanted)))
    };
    match operator {
        Operator::Less => is_ordered(Ordering::is_lt),
        Operator::LessOrEqual => is_ordered(Ordering::is_le),
        Operator::Greater => is_ordered(Ordering::is_gt),
        Operator::GreaterOrEqual => is_ordered(Ordering::is_ge),
        Operator::Equal => equals(left, right, budget).map(Value::Bool),
        Operator::NotEqual => equals(left, right, budget).map(|is_equal| Value::Bool(!is_equal)),
        Operator::In => Ok(Value::Bool(contains(right, left, budget)?.ok_or_else(unfit)?)),
        Operator::Index => Ok(index(left, right, budget)?.ok_or_else(unfit)?),
        _ => Ok(arithmetic(operator, left, right, budget)?.ok_or_else(unfit)?),
    }
}

fn shorter_length(left: &Value, right: &Value) -> usize {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => left.len().min(right.len()),
        (Value::Bytes(left), Value::Bytes(right)) => left.len().min(right.len()),
        _ => 0,
    }
}

/// Returns an integer. Java's clients bind an Avro timestamp as its number, so it serves as that too.
fn integer(value: &Value) -> Option<i128> {
    if let Value::Timestamp(nanos, Some(unit)) = value { Some(nanos / nanos_in(*unit)) } else { value.as_integer() }
}

/// Orders two values. Returns `None` if their types have no order, and `Some(None)` if one is not a number.
pub fn compare(left: &Value, right: &Value) -> Option<Option<Ordering>> {
    Some(match (left, right) {
        (Value::Bool(left), Value::Bool(right)) => left.partial_cmp(right),
        (Value::Text(left), Value::Text(right)) => left.partial_cmp(right),
        (Value::Bytes(left), Value::Bytes(right)) => left.partial_cmp(right),
        (Value::Timestamp(left, _), Value::Timestamp(right, _)) | (Value::Duration(left), Value::Duration(right)) => {
            left.partial_cmp(right)
        }
        (Value::Decimal(left), Value::Decimal(right)) => left.partial_cmp(right),
        (Value::Decimal(left), Value::Double(right)) => left.to_f64()?.partial_cmp(right),
        (Value::Decimal(left), _) => (**left).partial_cmp(&BigDecimal::from(right.as_integer()?)),
        (_, Value::Decimal(_)) => compare(right, left)?.map(Ordering::reverse),
        (Value::Double(_), _) | (_, Value::Double(_)) => left.as_double()?.partial_cmp(&right.as_double()?),
        _ => integer(left)?.partial_cmp(&integer(right)?),
    })
}

fn equals<'a>(left: &Value<'a>, right: &Value<'a>, budget: &mut Budget) -> Result<bool> {
    budget.spend(ITEM_COST + shorter_length(left, right))?;
    match (left, right) {
        (Value::Null, Value::Null) => Ok(true),
        (Value::Type(left), Value::Type(right)) => Ok(left == right),
        (Value::List(left), Value::List(right)) => {
            Ok(left.len() == right.len() && are_equal(left.iter().zip(right.iter()), budget)?)
        }
        (Value::Map(_) | Value::Record(_), Value::Map(_) | Value::Record(_)) => {
            let left = entries(left, budget)?.unwrap_or_default();
            let right = entries(right, budget)?.unwrap_or_default();
            budget.spend(left.len().min(right.len()) * ITEM_COST)?;
            Ok(left.keys().eq(right.keys()) && are_equal(left.values().zip(right.values()), budget)?)
        }
        _ => Ok(compare(left, right) == Some(Some(Ordering::Equal))),
    }
}

fn are_equal<'v, 'a: 'v>(
    pairs: impl Iterator<Item = (&'v Value<'a>, &'v Value<'a>)>,
    budget: &mut Budget,
) -> Result<bool> {
    for (left, right) in pairs {
        if !equals(left, right, budget)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn key<'a>(value: &Value<'a>) -> Option<Key<'a>> {
    match value {
        Value::Double(number) if number.fract() == 0.0 => Some(Key::Integer(*number as i128)),
        other => other.to_key(),
    }
}

fn contains<'a>(collection: &Value<'a>, wanted: &Value<'a>, budget: &mut Budget) -> Result<Option<bool>> {
    let Value::List(items) = collection else {
        return Ok(entries(collection, budget)?.map(|it| key(wanted).is_some_and(|key| it.contains_key(&key))));
    };
    for item in items.iter() {
        if equals(item, wanted, budget)? {
            return Ok(Some(true));
        }
    }
    Ok(Some(false))
}

fn index<'a>(collection: &Value<'a>, position: &Value<'a>, budget: &mut Budget) -> Result<Option<Value<'a>>> {
    let found = match (collection, key(position)) {
        (Value::List(items), Some(Key::Integer(index))) => {
            usize::try_from(index).ok().and_then(|index| items.get(index)).ok_or("an index is out of range")?.clone()
        }
        (_, Some(key)) if let Some(entries) = entries(collection, budget)? => {
            entries.get(&key).ok_or("a map lacks a key")?.clone()
        }
        _ => return Ok(None),
    };
    Ok(Some(found))
}

fn arithmetic<'a>(
    operator: Operator,
    left: &Value<'a>,
    right: &Value<'a>,
    budget: &mut Budget,
) -> Result<Option<Value<'a>>> {
    use Operator::{Add, Divide, Multiply, Subtract};
    Ok(Some(match (operator, left, right) {
        (Add, Value::Text(left), Value::Text(right)) => Value::text([&**left, right].concat()),
        (Add, Value::Bytes(left), Value::Bytes(right)) => Value::Bytes([&**left, right].concat().into()),
        (Add, Value::List(ones), Value::List(others)) => {
            budget.spend_on(left)?;
            budget.spend_on(right)?;
            Value::list([&ones[..], &others[..]].concat())
        }
        (Add, Value::Double(left), Value::Double(right)) => Value::Double(left + right),
        (Subtract, Value::Double(left), Value::Double(right)) => Value::Double(left - right),
        (Multiply, Value::Double(left), Value::Double(right)) => Value::Double(left * right),
        (Divide, Value::Double(left), Value::Double(right)) => Value::Double(left / right),
        (Add, Value::Timestamp(at, _), Value::Duration(by)) | (Add, Value::Duration(by), Value::Timestamp(at, _)) => {
            time::timestamp(at + by)?
        }
        (Subtract, Value::Timestamp(at, _), Value::Duration(by)) => time::timestamp(at - by)?,
        (Add, Value::Duration(left), Value::Duration(right)) => time::duration(left + right)?,
        (Subtract, Value::Timestamp(left, _), Value::Timestamp(right, _))
        | (Subtract, Value::Duration(left), Value::Duration(right)) => time::duration(left - right)?,
        (_, Value::Uint(left), Value::Uint(right)) => uint(exactly(operator, (*left).into(), (*right).into())?)?,
        (_, Value::Int(_), _) | (_, _, Value::Int(_))
            if let Some((left, right)) = integer(left).zip(integer(right)) =>
        {
            int(exactly(operator, left, right)?)?
        }
        _ => return Ok(None),
    }))
}

fn exactly(operator: Operator, left: i128, right: i128) -> Result<i128> {
    match operator {
        Operator::Add => Ok(left + right),
        Operator::Subtract => Ok(left - right),
        Operator::Multiply => Ok(left.checked_mul(right).ok_or(OUT_OF_RANGE)?),
        _ if right == 0 => Err("a number is divided by zero".into()),
        Operator::Divide => Ok(left / right),
        _ => Ok(left % right),
    }
}
