//! Encodes a row of JSON as a record.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::json::Json;
use crate::codec::{self, Allowance, RowErrors, ScanOptions};
use crate::document::suggest;
use crate::engine::adapt::SchemaAdapter;
use crate::engine::record::OwnedRecord;
use crate::framing::{Framing, Label, Part};
use crate::schema::Format;
use crate::schema::arrow_type::whole_arrow_type;
use crate::schema::model::{FarTime, Field, Kind, Layers, Logical, Schema, TypeId};
use crate::schema::selection::{FieldSelector, Selector};

/// The timestamp of a row that gives none: the start of 2026.
const DEFAULT_TIMESTAMP: i64 = 1_767_225_600_000;

/// The most bytes that one value may take in memory.
const MEMORY_BUDGET: usize = 1 << 30;

/// The deepest nesting of a value, which is as deep as JSON is parsed.
const MAX_NESTING: usize = 128;

/// What the conversion of one value may take.
pub const ALLOWANCE: Allowance = Allowance { budget: MEMORY_BUDGET, depth: MAX_NESTING };

/// A registered schema that rows are written with.
pub struct Writer {
    pub schema: Arc<Schema>,
    pub id: u32,
    pub indexes: Vec<u32>,
}

/// How a topic's values are written.
#[derive(Clone, Copy)]
pub enum ValueFormat<'a> {
    /// The schema's own format, behind a schema prefix.
    Prefixed(&'a Writer),
    Arrow(&'a Writer),
    Json,
    /// There is no schema, so only tombstones and raw bytes can be written.
    Unknown,
}

/// Parses a row's `__timestamp` to Unix milliseconds.
pub fn timestamp(given: &Json) -> Result<i64, String> {
    let parsed = match given {
        Json::Number(number) => number.parse().ok(),
        Json::Text(text) => string_to_timestamp_nanos(text).ok().map(|nanos| nanos.div_euclid(1_000_000)),
        _ => None,
    };
    parsed.ok_or_else(|| "`__timestamp` must be Unix milliseconds, or a time like \"2026-01-01T10:00:00Z\"".to_owned())
}

pub fn record(
    framing: Framing,
    mut row: Json,
    format: ValueFormat,
    key_writer: Option<&Writer>,
) -> Result<OwnedRecord, String> {
    let timestamp = Some(row.remove("__timestamp").as_ref().map_or(Ok(DEFAULT_TIMESTAMP), timestamp)?);
    let mut labels = Vec::new();
    let mut encode_prefixed = |writer: &Writer, part, value| {
        let label = framing.label(part, writer.id, &writer.schema, &writer.indexes);
        let prefixed = writer.encode_prefixed(&label, value);
        labels.push(label);
        prefixed
    };
    let key = match (row.remove("__key").unwrap_or(Json::Null), key_writer) {
        (key, Some(writer)) if key != Json::Null && raw(&key)?.is_none() => {
            Some(encode_prefixed(writer, Part::Key, key).map_err(|why| format!("in `__key`, {why}"))?)
        }
        (key @ Json::Object(_), _) if raw(&key)?.is_none() => Some(key.to_string().into_bytes()),
        (key, _) => bytes("__key", &key)?,
    };
    let mut headers = match row.remove("__headers") {
        Some(Json::Object(headers)) => headers,
        Some(_) => return Err("`__headers` must be an object of names and values".to_owned()),
        None => Vec::new(),
    };
    // A row from a preview may name a schema of the real registry, and readers would prefer that to its schema prefix.
    headers.retain(|(name, _)| !framing.names_schema(name.as_bytes()));
    let values = headers.iter().map(|(name, value)| bytes(name, value)).collect::<Result<Vec<_>, _>>()?;
    let mut headers: Vec<_> =
        headers.iter().zip(&values).map(|((name, _), value)| (name.as_bytes(), value.as_deref())).collect();
    let whole = ["__value", "__text", "__base64"].into_iter().find(|key| row.get(key).is_some());
    if let (Some(whole), Json::Object(members)) = (whole, &row)
        && let Some((other, _)) = members.iter().find(|(key, _)| key != whole)
    {
        return Err(format!("`{whole}` is the whole value, so `{other}` cannot stand beside it"));
    }
    let raw_value = raw(&row)?;
    let given = row.remove("__value").unwrap_or(row);
    let value = match format {
        _ if raw_value.is_some() => raw_value,
        _ if given == Json::Null => None,
        ValueFormat::Prefixed(writer) => Some(encode_prefixed(writer, Part::Value, given)?),
        ValueFormat::Arrow(writer) => Some(writer.encode_stream(given)?),
        ValueFormat::Json => Some(given.to_string().into_bytes()),
        ValueFormat::Unknown => return Err("it has no schema to be written with; set `schema_file`".to_owned()),
    };
    headers.extend(labels.iter().flat_map(Label::headers));
    Ok(OwnedRecord { key, value, headers: Vec::new(), timestamp }.with_headers(&headers))
}

/// Returns the bytes that `{"__text": …}` or `{"__base64": …}` stands for.
fn raw(given: &Json) -> Result<Option<Vec<u8>>, String> {
    match (given.get("__text"), given.get("__base64")) {
        (None, None) => Ok(None),
        (Some(Json::Text(text)), None) => Ok(Some(text.clone().into_bytes())),
        (None, Some(Json::Text(text))) => {
            BASE64_STANDARD.decode(text).map(Some).map_err(|_| "`__base64` is not Base64".to_owned())
        }
        _ => Err("`__text` and `__base64` take a string".to_owned()),
    }
}

/// Returns the bytes of a key or a header's value.
fn bytes(name: &str, given: &Json) -> Result<Option<Vec<u8>>, String> {
    match given {
        Json::Null => Ok(None),
        Json::Text(text) => Ok(Some(text.clone().into_bytes())),
        _ => raw(given)?.map(Some).ok_or_else(|| format!("`{name}` must be a string, null or {{\"__base64\": …}}")),
    }
}

/// Decodes one whole value, as its schema's format reads it, to an array of one row with the type of `read_as`.
pub fn column(schema: &Arc<Schema>, read_as: &Schema, datum: &[u8], validates: bool) -> Result<ArrayRef, String> {
    let options = ScanOptions { validates, max_nesting: MAX_NESTING };
    let data_type = Layers::new(read_as).arrow_type(read_as.root)?;
    let scanner = codec::scanner(schema, &mut [FieldSelector::new(Selector::Whole)], options)?;
    let datums = [datum];
    let mut errors = RowErrors::new();
    let scan = scanner.scan(&datums, &[0], MEMORY_BUDGET, &mut errors);
    let values = if errors.is_empty() { scan.column(0, &data_type, &[0], &mut errors) } else { None };
    match errors.first() {
        Some((_, error)) => Err(error.to_string()),
        None => values.ok_or_else(|| "it cannot be read whole".to_owned()),
    }
}

impl Writer {
    fn encode_prefixed(&self, label: &Label, value: Json) -> Result<Vec<u8>, String> {
        let mut prefixed = label.prefix.clone();
        if self.schema.format == Format::Json {
            // JSON is not validated, as serializers do not by default, so that a row can break its schema.
            prefixed.extend(value.to_string().bytes());
        } else {
            codec::encoder(&self.schema)?.encode(&self.values(value)?, 0, &mut prefixed)?;
        }
        Ok(prefixed)
    }

    fn encode_stream(&self, value: Json) -> Result<Vec<u8>, String> {
        // No stream has a type that contains itself.
        whole_arrow_type(&self.schema, self.schema.root)?;
        let table = arrow::array::AsArray::as_struct_opt(&self.values(value)?).cloned().ok_or("it is no record")?;
        codec::ipc::write(&table.into(), None).map_err(|error| error.to_string())
    }

    fn values(&self, mut value: Json) -> Result<ArrayRef, String> {
        let json_schema = self.schema.with_format(Format::Json);
        let adapter = SchemaAdapter::new(&json_schema, &self.schema)?;
        complete(&json_schema, json_schema.value_type(), &mut value, MAX_NESTING)?;
        let mismatch = |why| format!("it does not fit its schema: {why}");
        let read = |read_as: &Schema| column(&json_schema, read_as, value.to_string().as_bytes(), true);
        let (values, adapter) = match (read(&json_schema), json_schema.with_far_times(FarTime::Micros)) {
            (Err(_), Some(far)) => (read(&far), SchemaAdapter::new(&far, &self.schema)?),
            (values, _) => (values, adapter),
        };
        adapter.apply(&values.map_err(mismatch)?, ALLOWANCE).map_err(|error| mismatch(error.to_string()))
    }
}

/// Refuses keys that the schema lacks, and gives a blank to each field that needs a value.
fn complete(schema: &Schema, ty: TypeId, value: &mut Json, depth: usize) -> Result<(), String> {
    // The blank of a record that must contain itself has no end.
    let depth =
        depth.checked_sub(1).ok_or_else(|| format!("with its blanks, it nests over {MAX_NESTING} levels deep"))?;
    let is_for_value = |branch: &TypeId| {
        let pair = (&schema[*branch].kind, &*value);
        matches!(pair, (Kind::Record(_) | Kind::Map(_), Json::Object(_)) | (Kind::Array(_), Json::List(_)))
    };
    // Where a union has several that could be meant, the row must be complete.
    let [only] = schema.value_branches(&ty).filter(is_for_value).collect::<Vec<_>>()[..] else { return Ok(()) };
    match (&schema[only].kind, value) {
        (Kind::Array(item), Json::List(items)) => {
            for value in items {
                complete(schema, *item, value, depth)?;
            }
        }
        (Kind::Map(inner), Json::Object(entries)) => {
            for (_, value) in entries {
                complete(schema, *inner, value, depth)?;
            }
        }
        (Kind::Record(fields), Json::Object(members)) => {
            let is_named = |field: &Field, key: &String| field.name == *key || field.aliases.contains(key);
            for field in fields.iter() {
                let needs_value = field.default.is_none() && schema.null_branch(field.ty).is_none();
                if needs_value && !members.iter().any(|(key, _)| is_named(field, key)) {
                    members.push((field.name.clone(), blank(schema, field.ty)));
                }
            }
            for (key, value) in members {
                let Some(field) = fields.iter().find(|field| is_named(field, key)) else {
                    let hint = suggest(key, fields.iter().map(|field| field.name.as_str()));
                    let hint = hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
                    return Err(format!("`{}` has no field `{key}`{hint}", schema[only].name));
                };
                complete(schema, field.ty, value, depth)?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn blank(schema: &Schema, ty: TypeId) -> Json {
    match (&schema[ty].kind, schema[ty].logical) {
        (_, Logical::Decimal { .. }) | (Kind::Int | Kind::Long | Kind::Float | Kind::Double, _) => Json::number(0),
        (Kind::String, Logical::Uuid) => Json::text("00000000-0000-0000-0000-000000000000"),
        (Kind::Null, _) => Json::Null,
        (Kind::Boolean, _) => Json::Boolean(false),
        (Kind::Bytes | Kind::BareBytes | Kind::String, _) => Json::text(""),
        (Kind::Fixed(size), _) => Json::Text(BASE64_STANDARD.encode(vec![0; (*size).min(MEMORY_BUDGET)])),
        (Kind::Enum(symbols), _) => Json::text(symbols.first().map_or("", String::as_str)),
        (Kind::Array(_), _) => Json::List(Vec::new()),
        (Kind::Map(_) | Kind::Record(_), _) => Json::Object(Vec::new()),
        (Kind::Union(branches), _) => branches.first().map_or(Json::Null, |first| blank(schema, *first)),
    }
}
