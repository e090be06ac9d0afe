//! From a record to rows of JSON, spelt as a test's input is.

use std::sync::Arc;

use arrow::array::{Array, StructArray};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::encode::column;
use super::json::Json;
use crate::codec::framing::{Framed, KEY_SCHEMA_HEADER, VALUE_SCHEMA_HEADER};
use crate::codec::json::SpellsNonFinite;
use crate::codec::{self, ipc};
use crate::operator::SchemaAdapter;
use crate::pipeline::trace::OwnedRecord;
use crate::schema::model::{Detail, Schema};
use crate::schema::{Format, Parsed, Registered, SchemaRef};
use crate::wire::record::Headers;

/// For an Arrow stream, once it is decompressed.
const ROOM: usize = 64 << 20;

/// Finds the schema of a key or a value. The header that can name it tells which.
pub type Find<'a> = &'a dyn Fn(SchemaRef, &str) -> Option<Arc<Registered>>;

/// The schemas that its frames name, as `Find` takes them.
pub fn schemas(record: &OwnedRecord) -> impl Iterator<Item = (SchemaRef, &'static str)> {
    let parts = [(&record.key, KEY_SCHEMA_HEADER), (&record.value, VALUE_SCHEMA_HEADER)].into_iter();
    parts.filter_map(|(bytes, header)| {
        Some((Framed::read(bytes.as_ref()?, record.record().headers, header).ok()?.schema, header))
    })
}

/// One row, or those of an Arrow stream. What cannot be decoded is given as bytes.
pub fn rows(record: &OwnedRecord, find: Find) -> Vec<Json> {
    let headers = record.record().headers;
    let values = match record.value.as_deref() {
        None => vec![Json::Null],
        Some(value) => match framed(value, headers, VALUE_SCHEMA_HEADER, find).or_else(|| unframed(value)) {
            Some(value) => vec![value],
            None => stream(value).unwrap_or_else(|| vec![raw(value)]),
        },
    };
    let key = record.key.as_deref().map(|key| {
        let is_object = |key: &Json| matches!(key, Json::Object(_));
        let decoded = framed(key, headers, KEY_SCHEMA_HEADER, find).or_else(|| unframed(key).filter(is_object));
        decoded.unwrap_or_else(|| bytes(key))
    });
    let header =
        |(name, value): (&[u8], Option<&[u8]>)| (String::from_utf8_lossy(name).into(), value.map_or(Json::Null, bytes));
    let metadata = [
        ("__key", key),
        ("__headers", (!headers.is_empty()).then(|| Json::Object(headers.iter().map(header).collect()))),
        ("__timestamp", record.timestamp.map(Json::number)),
    ];
    let row = |value: Json| {
        let is_taken = metadata.iter().any(|(name, _)| value.get(name).is_some());
        let mut members = match value {
            Json::Object(members) if !is_taken => members,
            // The rows of a stream that weir has packed bring the metadata of their own records.
            Json::Object(members)
                if record.value.as_ref().is_some_and(|value| value.starts_with(&ipc::CONTINUATION)) =>
            {
                return Json::Object(members);
            }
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

/// A key or a header's value.
fn bytes(bytes: &[u8]) -> Json {
    readable(bytes).map_or_else(|| raw(bytes), Json::text)
}

fn unframed(bytes: &[u8]) -> Option<Json> {
    Json::parse(str::from_utf8(bytes).ok()?).ok().filter(|value| *value != Json::Null)
}

fn framed(bytes: &[u8], headers: Headers, header: &str, find: Find) -> Option<Json> {
    let framed = Framed::read(bytes, headers, header).ok()?;
    let registered = find(framed.schema, header)?;
    let parsed = registered.parsed.as_ref().ok()?;
    let (indexes, datum) = match parsed {
        Parsed::Messages(_) => framed.message().ok()?,
        Parsed::One(_) => (Default::default(), framed.rest),
    };
    let schema = parsed.at(&indexes).ok()?;
    if schema.format == Format::Json {
        return unframed(datum);
    }
    let spelt = schema.with_format(Format::Json);
    let values = SchemaAdapter::new(&schema, &spelt).ok()?.apply(&column(&schema, datum, false).ok()?).ok()?;
    json(&spelt, &values)?.pop()
}

fn json(schema: &Arc<Schema>, values: &dyn Array) -> Option<Vec<Json>> {
    let shown = Arc::new(Schema { detail: Detail::new(SpellsNonFinite), ..Schema::clone(schema) });
    let encoder = codec::encoder(&shown).ok()?;
    let row = |row| {
        let mut text = Vec::new();
        encoder.encode(values, row, &mut text).ok()?;
        Json::parse(str::from_utf8(&text).ok()?).ok()
    };
    (0..values.len()).map(row).collect()
}

fn stream(bytes: &[u8]) -> Option<Vec<Json>> {
    let table = ipc::read(bytes, ROOM).ok().filter(|table| table.num_rows() > 0)?;
    let schema = Arc::new(Schema::of_arrow("Row", table.schema_ref().fields()).ok()?);
    let data_type = crate::schema::arrow_type::whole_arrow_type(&schema, schema.root).ok()?;
    let values = arrow::compute::cast_with_options(&StructArray::from(table), &data_type, &ipc::EXACT).ok()?;
    Some(json(&schema, &values)?.into_iter().map(respell_metadata).collect())
}

/// In a stream, the key and the headers' values are binary columns, and the time is a timestamp.
fn respell_metadata(mut row: Json) -> Json {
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
