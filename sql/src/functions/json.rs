//! Reads, compares and writes JSON text.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListBuilder, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field, Int64Type};
use arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_common::{DFSchema, Result, exec_datafusion_err};
use datafusion_expr::{Expr, cast};

use super::json_text::{self, Step, compact, follow, items, members, unquote};
use crate::budget;
use crate::evaluate::EvaluationError;
use crate::kernel::{Latest, strict_cast, texts};
use crate::operands::{has_operand, has_type, is_comparison};

/// Returns whether a function takes its first argument as JSON.
pub fn reads_json(function: &str) -> bool {
    matches!(function, "json extract" | "json exists" | "json of" | "write json")
}

/// Casts what a path has found to a number or a boolean where it is compared with one. DataFusion would cast it to the
/// other operand's type, and so fail to compare 12.5 with 12.
pub fn compare_by_value(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let is_found = |operand: &Expr| matches!(operand, Expr::ScalarFunction(call) if matches!(call.name(), "json extract" | "as text" | "as scalar"));
    expr.transform_up(|expr| {
        let meets = |test| has_operand(&expr, |operand| has_type(operand, schema, test));
        let wanted = match &expr {
            other if !is_comparison(other) || !has_operand(other, is_found)? => return Ok(Transformed::no(expr)),
            _ if meets(DataType::is_floating)? => DataType::Float64,
            _ if meets(DataType::is_numeric)? => DataType::Decimal256(76, 38),
            _ if meets(|ty| *ty == DataType::Boolean)? => DataType::Boolean,
            _ => return Ok(Transformed::no(expr)),
        };
        expr.map_children(|it| Ok(Transformed::yes(if is_found(&it) { cast(it, wanted.clone()) } else { it })))
    })
    .data()
}

/// Gives the JSON that the later arguments lead to in the first.
pub fn extract(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let documents = documents(&arguments[0])?;
    let found = find(&documents, &arguments[1..])?;
    Ok(Arc::new(StringArray::from_iter(found.into_iter().map(|value| value.map(compact)))))
}

/// Gives whether the later arguments lead to a value in the first.
pub fn exists(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let documents = documents(&arguments[0])?;
    let found = find(&documents, &arguments[1..])?;
    Ok(Arc::new(BooleanArray::new(found.iter().map(Option::is_some).collect(), documents.nulls().cloned())))
}

pub fn is_valid(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    if arguments[0].data_type().is_binary() {
        let bytes = strict_cast(&arguments[0], &DataType::Binary)?;
        let is_json = |bytes| str::from_utf8(bytes).is_ok_and(json_text::is_valid);
        return Ok(Arc::new(BooleanArray::from_unary(bytes.as_binary::<i32>(), is_json)));
    }
    Ok(Arc::new(BooleanArray::from_unary(&documents(&arguments[0])?, json_text::is_valid)))
}

/// Gives the text of what [`extract`] has found: a string loses its quotes, and JSON's null becomes SQL's.
pub fn as_text(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    each_text(&arguments[0], |value| value != "null")
}

/// Gives what [`as_text`] does, but null for an object or an array.
pub fn as_scalar(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    each_text(&arguments[0], |value| value != "null" && !value.starts_with(['[', '{']))
}

/// Gives DuckDB's name for the type of what [`extract`] has found.
pub fn type_of(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let name = |value: &str| match value.bytes().next() {
        Some(b'{') => "OBJECT",
        Some(b'[') => "ARRAY",
        Some(b'"') => "VARCHAR",
        Some(b't' | b'f') => "BOOLEAN",
        Some(b'n') => "NULL",
        _ if value.parse::<u64>().is_ok() => "UBIGINT",
        _ if value.parse::<i64>().is_ok() => "BIGINT",
        _ => "DOUBLE",
    };
    Ok(Arc::new(StringArray::from_iter(texts(&arguments[0])?.iter().map(|value| value.map(name)))))
}

/// Gives the keys of what [`extract`] has found.
pub fn keys(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for value in &texts(&arguments[0])? {
        for (key, _) in members(value.unwrap_or_default()) {
            lists.values().append_value(text_of(key)?);
        }
        lists.append(value.is_some());
    }
    Ok(Arc::new(lists.finish()))
}

/// Counts the items of what [`extract`] has found, and also its keys if the second argument is true.
pub fn count_parts(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let values = texts(&arguments[0])?;
    let counts = values.iter().zip(arguments[1].as_boolean()).map(|(value, with_keys)| {
        let keys = if with_keys? { members(value?).count() } else { 0 };
        Some((items(value?).count() + keys) as i64)
    });
    Ok(Arc::new(Int64Array::from_iter(counts)))
}

pub fn write(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    Ok(Arc::new(encode(&arguments[0])?))
}

/// Gives a JSON array of arguments that are JSON text.
pub fn write_array(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    join(arguments, |items| format!("[{}]", items.join(",")))
}

/// Gives a JSON object of keys and values that are JSON text.
pub fn write_object(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    join(arguments, |parts| format!("{{{}}}", Vec::from_iter(parts.chunks(2).map(|member| member.join(":"))).join(",")))
}

fn join(arguments: &[ArrayRef], joined: fn(&[&str]) -> String) -> Result<ArrayRef> {
    let columns = arguments.iter().map(|column| texts(column)).collect::<Result<Vec<_>>>()?;
    let value = |row| {
        let parts = columns.iter().map(|column| if column.is_valid(row) { column.value(row) } else { "null" });
        joined(&Vec::from_iter(parts))
    };
    Ok(Arc::new(StringArray::from_iter_values((0..arguments[0].len()).map(value))))
}

fn encode(values: &ArrayRef) -> Result<StringArray> {
    let field = Arc::new(Field::new("", values.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(&field, values, &options)?;
    let mut encoded = StringBuilder::new();
    let mut json = Vec::new();
    for row in 0..values.len() {
        if encoder.is_null(row) {
            encoded.append_null();
            continue;
        }
        json.clear();
        encoder.encode(row, &mut json);
        budget::check_row(json.len(), encoded.values_slice().len())?;
        encoded.append_value(str::from_utf8(&json).map_err(|error| exec_datafusion_err!("{error}"))?);
    }
    Ok(encoded.finish())
}

/// Returns text and bytes as they are, and any other value as its JSON.
fn documents(values: &ArrayRef) -> Result<StringArray> {
    if values.data_type().is_nested() { encode(values) } else { texts(values) }
}

fn find<'a>(documents: &'a StringArray, paths: &[ArrayRef]) -> Result<Vec<Option<&'a str>>> {
    if !documents.iter().flatten().all(json_text::is_valid) {
        return Err(EvaluationError::NotJson.into());
    }
    let mut found = Vec::from_iter(documents.iter().map(|document| document.map(str::trim)));
    for paths in paths {
        if paths.data_type().is_integer() {
            let indexes = strict_cast(paths, &DataType::Int64)?;
            for (value, index) in found.iter_mut().zip(indexes.as_primitive::<Int64Type>()) {
                *value = value.zip(index).and_then(|(value, index)| follow(value, &Step::Index(index)));
            }
            continue;
        }
        let paths = texts(paths)?;
        let mut parsed = Latest::new(json_text::parse_path);
        for (value, path) in found.iter_mut().zip(&paths) {
            *value = match value.zip(path) {
                Some((value, path)) => parsed.of(path)?.iter().try_fold(value, follow),
                None => None,
            };
        }
    }
    Ok(found)
}

fn each_text(values: &ArrayRef, has_text: fn(&str) -> bool) -> Result<ArrayRef> {
    let values = texts(values)?;
    let each = values.iter().map(|value| value.filter(|value| has_text(value)).map(text_of).transpose());
    Ok(Arc::new(each.collect::<Result<StringArray>>()?))
}

fn text_of(value: &str) -> Result<Cow<'_, str>> {
    let text = if value.starts_with('"') { unquote(value) } else { Some(value.into()) };
    text.ok_or_else(|| EvaluationError::NotJson.into())
}
