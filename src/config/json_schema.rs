//! The JSON Schema of `proxy.toml`, found by watching the code that reads one.
//!
//! Each key that this code asks for is tried with a value of every kind, and with each of its choices. What the code
//! then wants of the value is the key's type, and the keys that it goes on to ask for are tried in their turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::{Map, Value as Json, json};
use toml::{Table, Value};

use super::document::Document;
use super::usage::Use;
use super::{Config, Overrides};

/// Stands for a key that the user chooses.
const ANY: &str = "x";

type Path = Vec<String>;

/// What is known of the value at one path.
#[derive(Default)]
struct Shape {
    /// Each way of reading it, and whether a list of such values will do too.
    kinds: Vec<(Use, bool)>,
    /// In the order in which they were first asked for.
    keys: Vec<String>,
    /// The keys that were required in every trial.
    required: Option<BTreeSet<&'static str>>,
    once_required: BTreeSet<&'static str>,
    is_dotted: bool,
}

#[derive(Default)]
struct Survey {
    shapes: BTreeMap<Path, Shape>,
    trials: VecDeque<Table>,
}

pub fn generate() -> Json {
    let mut survey = Survey { trials: [Table::new()].into(), ..Survey::default() };
    survey.run();
    survey.try_pairs();
    survey.run();
    let mut schema = Map::new();
    schema.insert("$schema".to_owned(), "http://json-schema.org/draft-07/schema#".into());
    schema.insert("title".to_owned(), "weir's proxy.toml".into());
    schema.extend(survey.table(&[]));
    schema.insert("definitions".to_owned(), json!({ "expanded": { "type": "string", "pattern": "\\$\\{" } }));
    schema.into()
}

/// The trial, with this value at a path that leads through its tables.
fn with(trial: &Table, path: &[String], value: Value) -> Table {
    let mut trial = trial.clone();
    if let Some((key, rest)) = path.split_first() {
        let inner = trial.get(key).and_then(Value::as_table).cloned().unwrap_or_default();
        let value = if rest.is_empty() { value } else { with(&inner, rest, value).into() };
        trial.insert(key.clone(), value);
    }
    trial
}

fn child(path: &[String], key: &str) -> Path {
    [path, &[key.to_owned()]].concat()
}

impl Survey {
    fn run(&mut self) {
        while let Some(trial) = self.trials.pop_front() {
            let mut by_path = BTreeMap::<Path, Vec<Use>>::new();
            let read = |root: &super::document::Table| drop(Config::read_unwatched(root, &Overrides::default()));
            for (path, how) in Document::survey(&trial.to_string(), read) {
                by_path.entry(path).or_default().push(how);
            }
            by_path.iter().for_each(|(path, uses)| self.learn(&trial, path, uses));
        }
    }

    /// Some keys are read only beside another, as a certificate is with its key.
    fn try_pairs(&mut self) {
        for (path, shape) in &self.shapes {
            let is_unread = |key: &&String| self.shapes.get(&child(path, key)).is_none_or(|own| own.kinds.is_empty());
            for key in shape.keys.iter().filter(is_unread) {
                let alone = with(&Table::new(), &child(path, key), ANY.into());
                self.trials.extend(shape.keys.iter().map(|other| with(&alone, &child(path, other), ANY.into())));
            }
        }
    }

    fn learn(&mut self, trial: &Table, path: &[String], uses: &[Use]) {
        let is_in_dotted = path.split_last().is_some_and(|(_, parent)| self.shapes[parent].is_dotted);
        // A table there is only the rest of a dotted key.
        if is_in_dotted && uses.contains(&Use::Dotted) {
            return;
        }
        let (shape, mut new_keys) = (self.shapes.entry(path.to_vec()).or_default(), Vec::new());
        let is_refined = uses.iter().any(|how| matches!(how, Use::Choice(_) | Use::Scalar));
        shape.is_dotted |= uses.contains(&Use::Dotted);
        for how in uses {
            let kind = (how.clone(), uses.contains(&Use::Many));
            match how {
                Use::Asks(key) if !shape.keys.iter().any(|known| known == key) => {
                    shape.keys.push((*key).to_owned());
                    new_keys.push(*key);
                }
                // It may be read only now that it is needed.
                Use::Requires(key) if shape.once_required.insert(key) => new_keys.push(*key),
                Use::Asks(_) | Use::Requires(_) | Use::Known | Use::StandsFor(_) | Use::Many | Use::Dotted => {}
                Use::Text if is_refined => {}
                _ if shape.kinds.contains(&kind) => {}
                _ => {
                    shape.kinds.push(kind);
                    new_keys.extend((*how == Use::Named).then_some(ANY));
                    if let Use::Choice(choices) = how {
                        self.trials.extend(choices.iter().map(|choice| with(trial, path, choice.as_str().into())));
                    }
                }
            }
        }
        if uses.iter().any(|how| matches!(how, Use::Asks(_))) {
            let required = uses.iter().filter_map(|how| if let Use::Requires(key) = how { Some(*key) } else { None });
            let required: BTreeSet<_> = required.collect();
            shape.required = Some(shape.required.as_ref().map_or(required.clone(), |so_far| so_far & &required));
        }
        for key in new_keys {
            let samples = [ANY.into(), 1.into(), true.into(), Table::new().into()];
            self.trials.extend(samples.map(|sample| with(trial, &child(path, key), sample)));
        }
    }

    fn table(&self, path: &[String]) -> Map<String, Json> {
        let shape = &self.shapes[path];
        let property = |key: &String| (key.clone(), self.value(&child(path, key)));
        let mut table = Map::from_iter([("type".to_owned(), "object".into())]);
        if let Some(required) = shape.required.as_ref().filter(|required| !required.is_empty()) {
            table.insert("required".to_owned(), json!(required));
        }
        table.insert("additionalProperties".to_owned(), false.into());
        table.insert("properties".to_owned(), shape.keys.iter().map(property).collect());
        table
    }

    /// Anything will do for a key that is read only beside several others.
    fn value(&self, path: &[String]) -> Json {
        let (Some(shape), mut forms) = (self.shapes.get(path), Vec::new()) else { return json!({}) };
        for (kind, is_many) in &shape.kinds {
            let one = match kind {
                Use::Scalar => json!({ "type": ["string", "integer", "boolean"] }),
                Use::Boolean => json!({ "type": "boolean" }),
                Use::Count => json!({ "type": "integer", "minimum": 0 }),
                Use::Choice(choices) => json!({ "anyOf": [{ "enum": choices }, { "$ref": "#/definitions/expanded" }] }),
                Use::Table => self.table(path).into(),
                Use::Named => {
                    let (own, rest) = (self.value(&child(path, ANY)), json!({ "type": "object" }));
                    let entry = if shape.is_dotted { json!({ "anyOf": [own, rest] }) } else { own };
                    json!({ "type": "object", "additionalProperties": entry })
                }
                _ => json!({ "type": "string" }),
            };
            match one {
                // The keywords of a table pass a list by, so the table need not be written out twice.
                Json::Object(mut table) if *is_many && *kind == Use::Table && shape.kinds.len() == 1 => {
                    let own: String = path.iter().map(|key| format!("/properties/{key}")).collect();
                    table.insert("type".to_owned(), json!(["array", "object"]));
                    table.insert("items".to_owned(), json!({ "$ref": format!("#{own}") }));
                    forms.push(table.into());
                }
                one if *is_many => forms.extend([json!({ "type": "array", "items": one }), one]),
                one => forms.push(one),
            }
        }
        if forms.len() > 1 { json!({ "anyOf": forms }) } else { forms.pop().unwrap_or_else(|| json!({})) }
    }
}
