//! Decodes a record to rows of JSON, formatted as a test's input is.

use std::sync::Arc;

use arrow::array::{Array, StructArray};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::encode::{ALLOWANCE, column};
use super::json::Json;
use crate::codec::json::WritesNonFinite;
use crate::codec::{self, ipc};
use crate::engine::adapt::SchemaAdapter;
use crate::engine::record::OwnedRecord;
use crate::framing::{Framing, FramingError, Part, Prefixed, glue};
use crate::schema::model::{Detail, FarTime, Schema};
use crate::schema::{Format, Parsed, Registered, SchemaRef};

/// The most bytes that an Arrow stream, a key or a value may have once it is decompressed.
const MAX_STREAM_SIZE: usize = 64 << 20;

/// Finds the schema that a key or a value names.
pub type FindSchema<'a> = &'a dyn Fn(SchemaRef, Part) -> Option<Arc<Registered>>;

/// Returns the schemas that a record's key and value name, as `FindSchema` takes them.
pub fn schemas(framing: Framing, record: &OwnedRecord) -> impl Iterator<Item = (SchemaRef, Part)> {
    let record = record.record();
    let present = [Part::Key, Part::Value].into_iter().filter(move |part| part.of(&record).is_some());
    present.filter_map(move |part| match framing.read(part, &record) {
        Ok(Prefixed { schema, .. }) | Err(FramingError::Compressed(schema)) => Some((schema, part)),
        Err(_) => None,
    })
}

/// Decodes a record to one row, or to those of an Arrow stream. What cannot be decoded is given as bytes.
pub fn rows(framing: Framing, record: &OwnedRecord, find: FindSchema) -> Vec<Json> {
    // A row shows neither its schema prefix, nor the headers that are written in place of one.
    let headers: Vec<_> = record.record().headers.iter().filter(|(name, _)| !framing.writes_header(name)).collect();
    let values = match record.value.as_deref() {
        None => vec![Json::Null],
        Some(value) => match decode_prefixed(framing, record, Part::Value, find).or_else(|| plain_json(value)) {
            Some(value) => vec![value],
            None => stream(value).map_or_else(|| vec![raw(value)], |(_, rows)| rows),
        },
    };
    let key = record.key.as_deref().map(|key| {
        let is_object = |key: &Json| matches!(key, Json::Object(_));
        let decoded = decode_prefixed(framing, record, Part::Key, find).or_else(|| plain_json(key).filter(is_object));
        decoded.unwrap_or_else(|| bytes(key))
    });
    let header =
        |(name, value): (&[u8], Option<&[u8]>)| (String::from_utf8_lossy(name).into(), value.map_or(Json::Null, bytes));
    let metadata = [
        ("__key", key),
        ("__headers", (!headers.is_empty()).then(|| Json::Object(headers.iter().copied().map(header).collect()))),
        ("__timestamp", record.timestamp.map(Json::number)),
    ];
    let is_stream = record.value.as_ref().is_some_and(|value| value.starts_with(&ipc::CONTINUATION));
    let row = |value: Json| {
        let is_taken = metadata.iter().any(|(name, _)| value.get(name).is_some());
        let mut members = match value {
            Json::Object(members) if !is_taken => members,
            // The rows of a stream that weir has packed bring the metadata of their own records.
            Json::Object(members) if is_stream => return Json::Object(members),
            other => vec![("__value".to_owned(), other)],
        };
        members.extend(metadata.iter().filter_map(|(name, value)| Some(((*name).to_owned(), value.clone()?))));
        Json::Object(members)
    };
    values.into_iter().map(row).collect()
}

fn readable(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

fn raw(bytes: &[u8]) -> Json {
    match readable(bytes) {
        Some(text) => Json::object([("__text", Json::text(text))]),
        None => Json::object([("__base64", Json::Text(BASE64_STANDARD.encode(bytes)))]),
    }
}

/// Returns a key or a header's value as text if it is readable, or else in Base64.
fn bytes(bytes: &[u8]) -> Json {
    readable(bytes).map_or_else(|| raw(bytes), Json::text)
}

fn plain_json(bytes: &[u8]) -> Option<Json> {
    Json::parse(str::from_utf8(bytes).ok()?).ok().filter(|value| *value != Json::Null)
}

fn decode_prefixed(framing: Framing, record: &OwnedRecord, part: Part, find: FindSchema) -> Option<Json> {
    with_schema(framing, record, part, find).map(|(_, json)| json)
}

/// Decodes a key or value that names its schema, and returns that schema too.
pub fn with_schema(
    framing: Framing,
    record: &OwnedRecord,
    part: Part,
    find: FindSchema,
) -> Option<(Arc<Schema>, Json)> {
    let compressed = part.of(&record.record()).filter(|bytes| framing.is_compressed(bytes));
    let inflated = compressed.and_then(|bytes| glue::inflate(bytes, MAX_STREAM_SIZE).ok());
    let mut record = record.record();
    if let Some(plain) = &inflated {
        part.set(&mut record, Some(plain.as_slice()));
    }
    let prefixed = framing.read(part, &record).ok()?;
    let registered = find(prefixed.schema, part)?;
    let parsed = registered.parsed.as_ref().ok()?;
    let (indexes, datum) = match parsed {
        Parsed::Messages(file) => framing.message(&prefixed, file).ok()?,
        Parsed::One(_) => (Default::default(), prefixed.rest),
    };
    let schema = parsed.at(&indexes).ok()?;
    if schema.format == Format::Json {
        return Some((schema, plain_json(datum)?));
    }
    // As text, a Protobuf timestamp can be in any year.
    let read_as = schema.with_far_times(FarTime::Text).unwrap_or_else(|| schema.clone());
    let json_schema = read_as.with_format(Format::Json);
    let adapter = SchemaAdapter::new(&read_as, &json_schema).ok()?;
    let values = adapter.apply(&column(&schema, &read_as, datum, false).ok()?, ALLOWANCE).ok()?;
    Some((schema, to_json(&json_schema, &values)?.pop()?))
}

fn to_json(schema: &Arc<Schema>, values: &dyn Array) -> Option<Vec<Json>> {
    let shown = Arc::new(Schema { detail: Detail::new(WritesNonFinite), ..Schema::clone(schema) });
    let encoder = codec::encoder(&shown).ok()?;
    let row = |row| {
        let mut text = Vec::new();
        encoder.encode(values, row, &mut text).ok()?;
        Json::parse(str::from_utf8(&text).ok()?).ok()
    };
    (0..values.len()).map(row).collect()
}

/// Decodes an Arrow stream to its schema and its rows.
pub fn stream(bytes: &[u8]) -> Option<(Arc<Schema>, Vec<Json>)> {
    let table = ipc::read(bytes, MAX_STREAM_SIZE).ok().filter(|table| table.num_rows() > 0)?;
    let schema = Arc::new(Schema::of_arrow("Row", table.schema_ref().fields()).ok()?);
    let data_type = crate::schema::arrow_type::whole_arrow_type(&schema, schema.root).ok()?;
    let values = arrow::compute::cast_with_options(&StructArray::from(table), &data_type, &ipc::EXACT_CAST).ok()?;
    let rows = to_json(&schema, &values)?.into_iter().map(reformat_metadata).collect();
    Some((schema, rows))
}

/// Formats a stream's metadata columns as a record's are. In a stream, the key and the headers' values are binary
/// columns, and the time is a timestamp.
fn reformat_metadata(mut row: Json) -> Json {
    let unpacked = |value: Option<&Json>| match value {
        Some(Json::Text(text)) => BASE64_STANDARD.decode(text).map_or_else(|_| Json::text(text), |own| bytes(&own)),
        other => other.cloned().unwrap_or(Json::Null),
    };
    let Json::Object(members) = &mut row else { return row };
    for (name, value) in members {
        *value = match (name.as_str(), &*value) {
            ("__key", key) => unpacked(Some(key)),
            ("__timestamp", time) if let Ok(time) = super::encode::timestamp(time) => Json::number(time),
            ("__headers", Json::List(headers)) => {
                let header = |header: &Json| match header.get("key") {
                    Some(Json::Text(name)) => Some((name.clone(), unpacked(header.get("value")))),
                    _ => None,
                };
                Json::Object(headers.iter().filter_map(header).collect())
            }
            _ => continue,
        };
    }
    row
}
