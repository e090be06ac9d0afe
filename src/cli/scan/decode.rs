//! Decodes a sampled record's key, value and headers, whatever their formats.

use std::collections::HashSet;

use anyhow::Result;

use crate::cli::common::DryRunCatalog;
use crate::codec::ipc;
use crate::engine::record::OwnedRecord;
use crate::framing::{Framing, Part};
use crate::registry::Registry;
use crate::schema::model::Schema;
use crate::schema::versions::all_fields;
use crate::schema::{Format, Lookup, SchemaRef};
use crate::testing::decode;
use crate::testing::json::Json;

/// A format, as `input.format` names it, in the order in which a pipeline must try them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Encoding {
    Registry,
    Arrow,
    Json,
    Bytes,
}

impl Encoding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Registry => "registry",
            Self::Arrow => "arrow",
            Self::Json => "json",
            Self::Bytes => "bytes",
        }
    }
}

/// A decoded key or value.
pub struct Document {
    /// The content. Bytes of no known format are one text, and an Arrow stream is a list of its rows.
    pub json: Json,
    pub encoding: Encoding,
    /// Whether a schema declares all its columns, so that every other name in it is a map's key.
    pub is_declared: bool,
}

#[derive(Default)]
pub struct Decoded {
    pub key: Option<Document>,
    pub value: Option<Document>,
    pub headers: Vec<(String, String)>,
    /// Whether the value names a schema with which it could not be read.
    pub is_unreadable: bool,
}

/// Decodes the records of one topic.
pub struct Decoder<'d> {
    pub topic: &'d str,
    pub framing: Framing,
    pub registry: Option<&'d Registry>,
    pub catalog: &'d mut DryRunCatalog,
    /// The names of the fields of every schema so far.
    pub declared: HashSet<String>,
}

impl Decoder<'_> {
    pub async fn decode(&mut self, record: &OwnedRecord) -> Result<Decoded> {
        for (schema, part) in decode::schemas(self.framing, record) {
            // Many a binary key only starts like a schema id, and each would cost a request.
            let latest = Lookup::Latest(self.subject(part).into());
            self.catalog.resolve(latest.clone(), self.registry).await?;
            let is_number = part == Part::Key && record.key.as_ref().is_some_and(|key| key.len() == size_of::<i64>());
            if !is_number || self.catalog.found(&latest).is_some() {
                self.catalog.resolve(self.lookup(schema, part), self.registry).await?;
            }
        }
        let key = record.key.as_deref().map(|key| self.document(record, Part::Key, key));
        let value = record.value.as_deref().map(|value| self.document(record, Part::Value, value));
        let names_schema = decode::schemas(self.framing, record).any(|(_, part)| part == Part::Value);
        let is_unreadable = names_schema && value.as_ref().is_some_and(|value| value.encoding != Encoding::Registry);
        let headers = record.record().headers.iter().filter(|(name, _)| !self.framing.writes_header(name));
        let headers = headers.map(|(name, value)| (lossy(name), lossy(value.unwrap_or_default()))).collect();
        Ok(Decoded { key, value, headers, is_unreadable })
    }

    fn subject(&self, part: Part) -> String {
        format!("{}-{}", self.topic, if part == Part::Key { "key" } else { "value" })
    }

    fn lookup(&self, schema: SchemaRef, part: Part) -> Lookup {
        Lookup::Schema(schema, Some(self.subject(part).into()))
    }

    fn document(&mut self, record: &OwnedRecord, part: Part, bytes: &[u8]) -> Document {
        let find = |schema, part| self.catalog.found(&self.lookup(schema, part));
        if let Some((schema, json)) = decode::with_schema(self.framing, record, part, &find) {
            self.declare(&schema);
            return Document { json, encoding: Encoding::Registry, is_declared: schema.format != Format::Json };
        }
        if bytes.starts_with(&ipc::CONTINUATION)
            && let Some((schema, rows)) = decode::stream(bytes)
        {
            self.declare(&schema);
            return Document { json: Json::List(rows), encoding: Encoding::Arrow, is_declared: true };
        }
        let text = lossy(bytes);
        match Json::parse(&text) {
            Ok(mut json @ (Json::Object(_) | Json::List(_) | Json::Text(_))) => {
                let is_declared = self.unwrap_connect(&mut json, part);
                Document { json, encoding: Encoding::Json, is_declared }
            }
            _ => Document { json: Json::Text(text), encoding: Encoding::Bytes, is_declared: false },
        }
    }

    fn declare(&mut self, schema: &Schema) {
        for field in schema.reachable().into_iter().flat_map(|ty| all_fields(&schema[ty])) {
            if !self.declared.contains(&field.name) {
                self.declared.insert(field.name.clone());
            }
        }
    }

    /// Takes the schema out of Connect's `{"schema": …, "payload": …}`, and returns whether there was one.
    fn unwrap_connect(&mut self, json: &mut Json, part: Part) -> bool {
        let is_wrapper = matches!(json, Json::Object(members) if members.len() == 2)
            && json.get("payload").is_some()
            && json.get("schema").is_some_and(|schema| *schema == Json::Null || schema.get("type").is_some());
        let Some(schema) = is_wrapper.then(|| json.remove("schema")).flatten() else { return false };
        self.declared.insert("payload".to_owned());
        self.declare_connect(&schema);
        // A path into a key starts in its payload.
        if part == Part::Key {
            *json = json.remove("payload").unwrap_or(Json::Null);
        }
        schema != Json::Null
    }

    fn declare_connect(&mut self, schema: &Json) {
        if let Some(Json::Text(name)) = schema.get("field") {
            self.declared.insert(name.clone());
        }
        let fields = if let Some(Json::List(fields)) = schema.get("fields") { &fields[..] } else { &[] };
        for inner in fields.iter().chain(["items", "keys", "values"].iter().filter_map(|key| schema.get(key))) {
            self.declare_connect(inner);
        }
    }
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
