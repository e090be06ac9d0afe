mod arbitrary;
mod edits;
mod forms;
mod generated_forms;
mod properties;
mod public;
mod validation;
mod values;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use serde_json::Value;

use super::{encoder, scanner};
use crate::codec::common::fuzzing::{BUDGET, Crosses};
use crate::codec::json::value::encode_untyped::encode_untyped;
use crate::codec::{CodecError, RowErrors, Scan, ScanOptions};
use crate::path::Pattern;
use crate::schema::arrow_type::arrow_type;
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Annotations, Format, avro, json};

const LENIENT: ScanOptions = ScanOptions { validates: false, max_nesting: 100 };
const STRICT: ScanOptions = ScanOptions { validates: true, ..LENIENT };

fn native(schema: &Value) -> Arc<Schema> {
    Arc::new(json::parse(&schema.to_string(), &Annotations::default()).unwrap_or_else(|why| panic!("{why}: {schema}")))
}

/// Returns the schema of an Avro record of these fields, for values in JSON.
fn foreign(fields: Value) -> Arc<Schema> {
    let text = serde_json::json!({ "type": "record", "name": "Row", "fields": fields }).to_string();
    avro::parse(&text, &Annotations::default()).unwrap().with_format(Format::Json)
}

fn schemaless() -> Arc<Schema> {
    Arc::new(Schema::free_form())
}

fn patterns(paths: &[&str]) -> Vec<Pattern> {
    paths.iter().map(|path| Pattern::parse(path).unwrap()).collect()
}

fn pattern(path: &str) -> Pattern {
    Pattern::parse(path).unwrap()
}

fn any(path: &str) -> Selector {
    Selector::Any { paths: patterns(&[path]), tags: Vec::new(), optional: true }
}

fn tagged(tag: &str) -> Selector {
    Selector::Any { paths: Vec::new(), tags: vec![tag.to_owned()], optional: false }
}

/// Scans one datum and acts on it, unless it has an error.
fn with_scan<T>(
    schema: &Arc<Schema>,
    selectors: Vec<Selector>,
    datum: &str,
    act: impl FnOnce(&mut dyn Scan, &mut RowErrors) -> T,
) -> Result<T, CodecError> {
    let scanner =
        scanner(schema, &mut selectors.into_iter().map(FieldSelector::new).collect::<Vec<_>>(), LENIENT).unwrap();
    let datums = [datum.as_bytes()];
    let mut errors = RowErrors::new();
    let mut scan = scanner.scan(&datums, &[0], BUDGET, &mut errors);
    let outcome = errors.is_empty().then(|| act(&mut *scan, &mut errors));
    errors.pop().map_or_else(|| Ok(outcome.unwrap()), |(_, error)| Err(error))
}

fn edited(
    schema: &Arc<Schema>,
    selectors: Vec<Selector>,
    datum: &str,
    edit: impl FnOnce(&mut dyn Scan, &mut RowErrors),
) -> Result<String, CodecError> {
    with_scan(schema, selectors, datum, |scan, errors| {
        edit(scan, errors);
        let mut out = Vec::new();
        if errors.is_empty() && scan.splice(0, &mut out) { String::from_utf8(out).unwrap() } else { datum.to_owned() }
    })
}

fn masked(schema: &Arc<Schema>, selector: Selector, datum: &str) -> Result<String, CodecError> {
    edited(schema, vec![selector], datum, |scan, errors| scan.mask(0, &[0], Some(&Crosses), errors))
}

fn removed(schema: &Arc<Schema>, selector: Selector, datum: &str) -> Result<String, CodecError> {
    edited(schema, vec![selector], datum, |scan, errors| scan.remove(0, &[0], errors))
}

fn written(schema: &Arc<Schema>, selector: Selector, datum: &str, value: &dyn Array) -> Result<String, CodecError> {
    edited(schema, vec![selector], datum, |scan, errors| scan.write(0, &[0], value, errors))
}

/// Returns the column at a path, or with an empty one the whole value.
fn column(schema: &Arc<Schema>, path: &str, datum: &str) -> Result<ArrayRef, CodecError> {
    let (selector, ty) = match path {
        "" => (Selector::Whole, schema.root),
        _ => (Selector::Column(pattern(path)), schema.resolve(&pattern(path).names()).last().unwrap()[0].ty),
    };
    let data_type = arrow_type(schema, ty).unwrap();
    with_scan(schema, vec![selector], datum, |scan, errors| scan.column(0, &data_type, &[0], errors).unwrap())
}

fn free_form(schema: &Arc<Schema>, path: &str, datum: &str) -> Result<ArrayRef, CodecError> {
    let selectors = vec![Selector::FreeForm(pattern(path))];
    with_scan(schema, selectors, datum, |scan, errors| {
        let mixed = scan.free_form(0, &[0], errors).unwrap();
        mixed.arrays[mixed.array_indexes[0] as usize].clone()
    })
}

fn json_of(array: ArrayRef) -> String {
    let mut out = Vec::new();
    encode_untyped(&array, 0, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn encoded(schema: &Arc<Schema>, value: &dyn Array) -> Result<String, &'static str> {
    let mut out = Vec::new();
    encoder(schema).unwrap().encode(value, 0, &mut out).map(|()| String::from_utf8(out).unwrap())
}

fn verdict(schema: &Arc<Schema>, options: ScanOptions, datum: impl AsRef<[u8]>) -> Result<(), String> {
    let mut errors = RowErrors::new();
    scanner(schema, &mut [], options)?.scan(&[datum.as_ref()], &[0], BUDGET, &mut errors);
    errors.pop().map_or(Ok(()), |(_, error)| Err(error.to_string()))
}

#[track_caller]
fn assert_gives(outcome: Result<String, CodecError>, expected: &str) {
    assert_eq!(outcome.as_deref(), Ok(expected));
}

/// Checks a datum with a validator that has seen nothing but the schema's text.
#[track_caller]
fn assert_satisfies(schema_text: &str, datum: &str) {
    let validator = jsonschema::validator_for(&serde_json::from_str(schema_text).unwrap()).unwrap();
    if let Err(error) = validator.validate(&serde_json::from_str(datum).unwrap()) {
        panic!("{error}\n{datum}\n{schema_text}");
    }
}
