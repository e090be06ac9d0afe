//! Flat records of any width, for showing how cost grows.

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use super::Rig;
use crate::schema::Format;
use crate::wire::varint;

/// A record with the fields `f0`, `f1` and so on: a long, a string and a double, in turn.
#[derive(Clone, Copy)]
pub struct Wide {
    format: Format,
    fields: usize,
    text_size: usize,
}

impl Wide {
    pub fn new(format: &str, fields: usize, text_size: usize) -> Result<Self> {
        let format = match format {
            "Avro" => Format::Avro,
            "Protobuf" => Format::Protobuf,
            "JSON" => Format::Json,
            other => bail!("there is no format {other}"),
        };
        Ok(Self { format, fields, text_size })
    }

    /// Returns a rig with a pipeline for each list of steps.
    pub fn rig(self, pipelines: &[&str]) -> Result<Rig> {
        let typed = |types: [&'static str; 3]| (0..self.fields).map(move |index| (index, types[index % 3]));
        let schema = match self.format {
            Format::Avro => {
                let field = |(index, ty)| json!({ "name": format!("f{index}"), "type": ty });
                let fields = Vec::from_iter(typed(["long", "string", "double"]).map(field));
                json!({ "type": "record", "name": "Wide", "fields": fields }).to_string()
            }
            Format::Protobuf => {
                let field = |(index, ty)| format!("{ty} f{index} = {};", index + 1);
                let fields = String::from_iter(typed(["sint64", "string", "double"]).map(field));
                format!("syntax = \"proto3\"; message Wide {{ {fields} }}")
            }
            Format::Json => {
                let field = |(index, ty)| (format!("f{index}"), json!({ "type": ty }));
                let fields = Map::from_iter(typed(["integer", "string", "number"]).map(field));
                json!({ "type": "object", "properties": fields }).to_string()
            }
        };
        Rig::new(self.format, &schema, pipelines)
    }

    /// Makes up a value behind the prefix of schema id 1. Its numbers are positive.
    pub fn value(self, id: u64) -> Vec<u8> {
        let mut value = vec![0, 0, 0, 0, 1];
        if self.format == Format::Protobuf {
            value.push(0);
        }
        let mut object = Map::new();
        for index in 0..self.fields {
            let drawn = xxhash_rust::xxh3::xxh3_64_with_seed(&id.to_be_bytes(), index as u64);
            let number = (drawn % 1_000_000 + 1) as i64;
            let text = || String::from_iter(format!("{drawn:x}").chars().cycle().take(self.text_size));
            let double = number as f64 / 100.0;
            if self.format == Format::Protobuf {
                varint::write_unsigned(&mut value, (index as u64 + 1) << 3 | [0, 2, 1][index % 3]);
            }
            match (self.format, index % 3) {
                (Format::Json, kind) => {
                    object.insert(format!("f{index}"), [json!(number), json!(text()), json!(double)][kind].take());
                }
                (_, 0) => varint::write(&mut value, number),
                (Format::Avro, 1) => varint::write_prefixed(&mut value, text().as_bytes()),
                (_, 1) => {
                    varint::write_unsigned(&mut value, self.text_size as u64);
                    value.extend(text().bytes());
                }
                _ => value.extend(double.to_le_bytes()),
            }
        }
        if self.format == Format::Json {
            value.extend(Value::Object(object).to_string().bytes());
        }
        value
    }
}
