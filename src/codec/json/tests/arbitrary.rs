//! Seeded schemas and documents, and a tree that keeps repeated keys, for comparing the codec with `serde_json`.

use fastrand::Rng;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json};

pub const NAMES: [&str; 5] = ["id", "name", "card", "inner", "é\"t"];

/// The one key that no schema declares.
pub const UNDECLARED: &str = "extra";

pub enum Shape {
    Integer,
    Number,
    Boolean,
    Text,
    Symbol,
    Anything,
    Nullable(Box<Shape>),
    /// A string, or a record.
    Either(Box<Shape>),
    List(Box<Shape>),
    TextMap,
    /// Names, shapes, and whether each is required.
    Record(Vec<(&'static str, Shape, bool)>),
}

impl Shape {
    pub fn record(rng: &mut Rng, depth: u32) -> Self {
        let mut names = NAMES;
        rng.shuffle(&mut names);
        Self::Record(names[..rng.usize(1..=4)].iter().map(|name| (*name, Self::any(rng, depth), rng.bool())).collect())
    }

    fn any(rng: &mut Rng, depth: u32) -> Self {
        match rng.u8(0..if depth == 0 { 8 } else { 15 }) {
            0 => Self::Integer,
            1 => Self::Number,
            2 => Self::Boolean,
            3 | 4 => Self::Text,
            5 => Self::Symbol,
            6 => Self::Anything,
            7 => Self::TextMap,
            8 => Self::Nullable(Box::new(Self::any(rng, depth - 1))),
            9 => Self::Either(Box::new(Self::record(rng, depth - 1))),
            10 | 11 => Self::List(Box::new(Self::any(rng, depth - 1))),
            _ => Self::record(rng, depth - 1),
        }
    }

    pub fn schema(&self, rng: &mut Rng) -> Value {
        let mut definitions = Map::new();
        let mut root = self.describe(rng, &mut definitions);
        root["definitions"] = definitions.into();
        root
    }

    fn describe(&self, rng: &mut Rng, definitions: &mut Map<String, Value>) -> Value {
        let schema = match self {
            Self::Integer => json!({ "type": "integer" }),
            Self::Number => json!({ "type": "number" }),
            Self::Boolean => json!({ "type": "boolean" }),
            Self::Text => json!({ "type": "string" }),
            // The first symbol is what `Crosses` makes of the second.
            Self::Symbol => json!({ "enum": ["xx", "A"] }),
            Self::Anything => json!({}),
            Self::Nullable(inner) => json!({ "anyOf": [{ "type": "null" }, inner.describe(rng, definitions)] }),
            Self::Either(record) => json!({ "oneOf": [record.describe(rng, definitions), { "type": "string" }] }),
            Self::List(item) => json!({ "type": "array", "items": item.describe(rng, definitions) }),
            Self::TextMap => json!({ "type": "object", "additionalProperties": { "type": "string" } }),
            Self::Record(fields) => {
                let halves = fields.split_at(if rng.bool() { 0 } else { fields.len() / 2 });
                let [first, second] = [halves.0, halves.1].map(|fields| {
                    let properties: Value =
                        fields.iter().map(|(name, shape, _)| (*name, shape.describe(rng, definitions))).collect();
                    let required: Vec<_> = fields.iter().filter(|field| field.2).map(|field| field.0).collect();
                    json!({ "type": "object", "properties": properties, "required": required })
                });
                if halves.0.is_empty() { second } else { json!({ "allOf": [first, second] }) }
            }
        };
        if rng.u8(0..4) > 0 {
            return schema;
        }
        let name = format!("T{}", definitions.len());
        definitions.insert(name.clone(), schema);
        json!({ "$ref": format!("#/definitions/{name}") })
    }

    /// Returns a valid document with odd spacing and escapes, and with repeated and undeclared keys.
    pub fn document(&self, rng: &mut Rng) -> String {
        let pick = |rng: &mut Rng, texts: &[&str]| texts[rng.usize(..texts.len())].to_owned();
        let value = match self {
            Self::Integer => pick(rng, &["0", "-7", "1.0", "12e2", "9007199254740993", "250E-1"]),
            Self::Number => pick(rng, &["0.10", "-1e-3", "3", "1.5E+300", "-0.0"]),
            Self::Boolean => pick(rng, &["true", "false"]),
            Self::Symbol => string("A", rng),
            Self::Text => {
                let characters = ['a', 'a', 'a', ' ', '"', '\\', '/', '\n', '\u{1}', 'é', '語', '😀', '}', ','];
                string(&(0..rng.usize(0..20)).map(|_| rng.choice(characters).unwrap()).collect::<String>(), rng)
            }
            Self::Anything => Self::Nullable(Box::new(Self::any(rng, 1))).document(rng).replace(UNDECLARED, "other"),
            Self::Nullable(_) if rng.u8(0..3) == 0 => "null".to_owned(),
            Self::Either(_) if rng.bool() => Self::Text.document(rng),
            Self::Nullable(inner) | Self::Either(inner) => inner.document(rng),
            Self::List(item) => enclose("[]", (0..rng.u8(0..3)).map(|_| item.document(rng)).collect(), rng),
            Self::TextMap => {
                enclose("{}", (0..rng.u8(0..4)).map(|_| member(&pick(rng, &NAMES), &Self::Text, rng)).collect(), rng)
            }
            Self::Record(fields) => {
                let mut members = Vec::new();
                for (name, shape, is_required) in fields {
                    let count = [0, 1, 1, 1, 2][rng.usize(usize::from(*is_required)..5)];
                    members.extend((0..count).map(|_| member(name, shape, rng)));
                }
                if rng.u8(0..3) == 0 {
                    members.push(format!("\"{UNDECLARED}\":{}", Self::Anything.document(rng)));
                }
                rng.shuffle(&mut members);
                enclose("{}", members, rng)
            }
        };
        [space(rng), &value, space(rng)].concat()
    }
}

fn space(rng: &mut Rng) -> &'static str {
    ["", "", "", " ", "\r\n\t "][rng.usize(..5)]
}

fn member(key: &str, shape: &Shape, rng: &mut Rng) -> String {
    [space(rng), &string(key, rng), space(rng), ":", &shape.document(rng)].concat()
}

fn enclose(brackets: &str, members: Vec<String>, rng: &mut Rng) -> String {
    [&brackets[..1], &members.join(","), space(rng), &brackets[1..]].concat()
}

fn string(text: &str, rng: &mut Rng) -> String {
    let escape = |character: char| match rng.u8(0..8) {
        0 => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
        _ => Some(json!(character).to_string()).map(|quoted| quoted[1..quoted.len() - 1].to_owned()).unwrap(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[derive(Debug, Clone, PartialEq)]
pub enum Tree {
    Leaf(Value),
    Array(Vec<Tree>),
    Object(Vec<(String, Tree)>),
}

impl Tree {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
    }

    /// Calls `visit` with the members of every object and the keys that lead to it, the outer first.
    pub fn visit(&mut self, path: &[String], visit: &impl Fn(&[String], &mut Vec<(String, Tree)>)) {
        match self {
            Self::Leaf(_) => {}
            Self::Array(items) => {
                for item in items.iter_mut() {
                    item.visit(path, visit);
                }
            }
            Self::Object(members) => {
                visit(path, members);
                for (key, value) in members.iter_mut() {
                    value.visit(&[path, std::slice::from_ref(key)].concat(), visit);
                }
            }
        }
    }

    /// Masks, as `Crosses` does, each leaf whose path is wanted.
    pub fn mask(&mut self, path: &[String], is_wanted: &impl Fn(&[String]) -> bool) {
        match self {
            Self::Array(items) => {
                for item in items.iter_mut() {
                    item.mask(path, is_wanted);
                }
            }
            Self::Object(members) => {
                for (key, value) in members.iter_mut() {
                    value.mask(&[path, std::slice::from_ref(key)].concat(), is_wanted);
                }
            }
            Self::Leaf(_) if !is_wanted(path) => {}
            Self::Leaf(leaf) => match leaf {
                Value::String(text) => *text = "xx".repeat(text.chars().count()),
                Value::Number(_) => *leaf = json!(0),
                Value::Bool(_) => *leaf = json!(false),
                _ => {}
            },
        }
    }
}

struct TreeVisitor;

macro_rules! visit_leaves {
    ($($method:ident: $leaf:ty),*) => {
        $(fn $method<E>(self, leaf: $leaf) -> Result<Tree, E> {
            Ok(Tree::Leaf(leaf.into()))
        })*
    };
}

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("JSON")
    }

    visit_leaves!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Leaf(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Tree::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Tree::Object)
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}
