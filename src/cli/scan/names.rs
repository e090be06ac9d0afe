//! Decides which names in a sample are those of columns and headers. Any other may be someone's data.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::decode::Decoded;
use super::detect::{self, Evidence, Hint};
use super::leaves::embedded_json;
use crate::cli::init::json_keys::{self, DataKeys};
use crate::cli::init::personal;
use crate::schema::versions::all_fields;
use crate::testing::json::Json;

/// A name that this many records have counts as usual, however many records lack it.
const USUAL_FROM: usize = 5;

/// The names that a report may show.
pub struct Names(HashSet<String>);

/// The JSON that no schema describes, by where it was found.
#[derive(Default)]
struct Undeclared {
    by_origin: BTreeMap<String, Vec<Value>>,
    /// In how many records each name was found, in any format.
    counts: HashMap<String, usize>,
    /// The names of the record that is being read.
    current: HashSet<String>,
}

impl Names {
    /// Takes the `declared` names, and those that the records use as a schema would.
    pub fn infer(records: &[Decoded], mut declared: HashSet<String>) -> Self {
        let mut undeclared = Undeclared::default();
        for record in records {
            for (origin, document) in [("__key", &record.key), ("", &record.value)] {
                let Some(document) = document else { continue };
                let value = undeclared.note(&document.json, origin);
                if !document.is_declared {
                    undeclared.by_origin.entry(origin.to_owned()).or_default().push(value);
                }
            }
            let headers = record.headers.iter().map(|(name, _)| (name.clone(), Json::Boolean(true)));
            let headers = undeclared.note(&Json::Object(headers.collect()), "");
            if !record.headers.is_empty() {
                undeclared.by_origin.entry("__headers".to_owned()).or_default().push(headers);
            }
            for name in undeclared.current.drain() {
                *undeclared.counts.entry(name).or_default() += 1;
            }
        }
        let Undeclared { by_origin, counts, .. } = undeclared;
        let mut inferred = HashSet::new();
        for values in by_origin.values() {
            let schema = json_keys::infer_schema(values);
            let fields = schema.types.iter().flat_map(all_fields);
            let names = fields.filter(|field| field.detail.get::<DataKeys>().is_none()).map(|field| &field.name);
            // A name that few records have is as likely a person's as a column's.
            let is_usual = |name: &&String| {
                let count = counts.get(*name).copied().unwrap_or(0);
                count * 2 > values.len() || count >= USUAL_FROM || personal::is_personal_name(name, Default::default())
            };
            inferred.extend(names.filter(is_usual).cloned());
        }
        let is_common = |name: &String| {
            name.chars().all(|each| each.is_alphabetic() || "_-".contains(each)) && personal::is_common_name(name)
        };
        declared.extend(inferred.into_iter().chain(counts.into_keys().filter(is_common)));
        declared.retain(|name| detect::find(name, Hint::default()).iter().all(|hit| hit.evidence == Evidence::Against));
        Self(declared)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }
}

impl Undeclared {
    /// Notes the names in `json` and the JSON in its texts, and returns it as `json_keys` takes it.
    fn note(&mut self, json: &Json, origin: &str) -> Value {
        match json {
            Json::Null => Value::Null,
            Json::Boolean(flag) => (*flag).into(),
            Json::Number(_) => 0.into(),
            Json::Text(text) => {
                if let Some(inner) = embedded_json(text) {
                    let inner = self.note(&inner, origin);
                    // Under its column's name, it is judged as an object in that column would be.
                    let value = Value::from_iter([(origin, inner)]);
                    self.by_origin.entry(origin.to_owned()).or_default().push(value);
                }
                text.as_str().into()
            }
            Json::List(items) => items.iter().map(|item| self.note(item, origin)).collect(),
            Json::Object(members) => {
                let member = |(name, value): &(String, Json)| {
                    self.current.insert(name.clone());
                    (name.clone(), self.note(value, name))
                };
                members.iter().map(member).collect()
            }
        }
    }
}
