//! A JSON Schema as tables, so that a value can be validated from its text, with no tree.
//!
//! The tables have the common keywords. The library's validator gets the other assertions one value at a time, and the
//! whole value if a subschema has another applicator.

use std::collections::HashMap;
use std::io::Write;
use std::sync::OnceLock;

use jsonschema::{Draft, Validator};
use serde_json::{Value, json};

use super::Keywords;
use super::graph::{Graph, Node, NodeId, Slot};
use super::library::{self, is_exact_float};
use super::load::is_assertion;

const APPLICATORS: [&str; 13] = [
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "properties",
    "patternProperties",
    "additionalProperties",
    "items",
    "additionalItems",
];

/// The types that `type` can name. A set of them has the bit `1 << JsonType` for each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JsonType {
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
}

const TYPE_NAMES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];

pub struct Compiled(Vec<Subschema>);

pub struct Subschema {
    types: u8,
    /// Whether `type` is all that it says.
    pub is_only_type: bool,
    /// Whether it has an applicator that the tables lack.
    pub is_partial: bool,
    /// The texts of `enum`, in order.
    pub symbols: Option<Vec<String>>,
    pub numbers: Bounds,
    pub length: Counts,
    pub item_count: Counts,
    pub first_items: Vec<NodeId>,
    pub other_items: Option<NodeId>,
    pub properties: Vec<Property>,
    by_name: HashMap<String, usize, ahash::RandomState>,
    /// The bits of the properties that are required.
    pub required: u128,
    pub patterns: Vec<(Assertions, NodeId)>,
    pub other_properties: Option<NodeId>,
    pub in_place: Vec<InPlace>,
    pub assertions: Option<Assertions>,
}

pub struct Property {
    pub name: String,
    /// Its subschema. It has none if only `required` names it.
    pub node: Option<NodeId>,
    /// Its bit in [`Subschema::required`], or 0.
    pub bit: u128,
    /// The name with `":` behind it, as little-endian bytes, if that fits and needs no escapes.
    key: Option<u128>,
}

impl Property {
    fn new(name: String, node: Option<NodeId>, bit: u128) -> Self {
        let mut key = [0; 16];
        let is_plain = name.bytes().all(|byte| !matches!(byte, b'"' | b'\\' | ..b' '));
        let key = (is_plain && write!(&mut key[..], "{name}\":").is_ok()).then(|| u128::from_le_bytes(key));
        Self { name, node, bit, key }
    }

    /// Returns the length of this property's key and colon, if `text` surely starts with them. It starts inside a key.
    #[inline(always)]
    pub fn key_at(&self, text: &[u8]) -> Option<usize> {
        let length = self.name.len() + 2;
        let difference = u128::from_le_bytes(*text.first_chunk()?) ^ self.key?;
        (difference.trailing_zeros() as usize >= length * 8).then_some(length)
    }
}

/// An applicator that is about the same value.
pub enum InPlace {
    All(Vec<NodeId>),
    Any(Vec<NodeId>),
    One(Vec<NodeId>),
    Not(NodeId),
    If { condition: NodeId, then: Option<NodeId>, otherwise: Option<NodeId> },
}

/// The bounds of a number, each with whether it is exclusive.
#[derive(Default)]
pub struct Bounds {
    pub lower: Vec<(f64, bool)>,
    pub upper: Vec<(f64, bool)>,
}

pub type Counts = std::ops::RangeInclusive<u64>;

pub const ANY_COUNT: Counts = 0..=u64::MAX;

/// Assertions that the library checks.
pub struct Assertions {
    schema: Value,
    draft: Draft,
    checks_formats: bool,
    validator: OnceLock<Option<Validator>>,
}

impl Assertions {
    fn new(schema: Value, graph: &Graph) -> Self {
        Self { schema, draft: library::draft(graph), checks_formats: graph.checks_formats, validator: OnceLock::new() }
    }

    pub fn allow(&self, value: &Value) -> Option<bool> {
        let build = || library::build(&self.schema, self.draft, self.checks_formats).ok();
        Some(self.validator.get_or_init(build).as_ref()?.is_valid(value))
    }
}

impl Compiled {
    /// Compiles a graph in its strict form, which the library has accepted.
    pub(super) fn new(graph: &Graph) -> Self {
        Self(graph.nodes.iter().map(|node| Subschema::new(node, graph)).collect())
    }

    #[inline]
    pub fn root(&self) -> &Subschema {
        &self[super::graph::ROOT]
    }
}

impl std::ops::Index<NodeId> for Compiled {
    type Output = Subschema;

    #[inline]
    fn index(&self, id: NodeId) -> &Subschema {
        &self.0[id as usize]
    }
}

impl Subschema {
    fn new(node: &Node, graph: &Graph) -> Self {
        let mut rest = node.keywords.clone();
        rest.retain(|keyword, _| is_assertion(keyword) || keyword == "dependencies");
        let types = take(&mut rest, "type", types_of).unwrap_or(u8::MAX);
        let is_only_type = rest.is_empty() && node.edges.is_empty();
        let (properties, required) = properties(node, &mut rest);
        let listed =
            |keyword| Vec::from_iter(node.under(keyword).filter(|edge| edge.slot == Slot::Listed).map(|edge| edge.to));
        let first_items = listed("items");
        let mut in_place = Vec::from_iter(node.only("$ref").map(|target| InPlace::All(vec![target])));
        let lists: [(_, fn(_) -> _); 3] = [("allOf", InPlace::All), ("anyOf", InPlace::Any), ("oneOf", InPlace::One)];
        for (keyword, applicator) in lists {
            in_place.extend(Some(listed(keyword)).filter(|nodes| !nodes.is_empty()).map(applicator));
        }
        in_place.extend(node.only("not").map(InPlace::Not));
        let (then, otherwise) = (node.only("then"), node.only("else"));
        in_place.extend(node.only("if").map(|condition| InPlace::If { condition, then, otherwise }));
        let pattern = |(pattern, node)| (Assertions::new(json!({ "pattern": pattern }), graph), node);
        Self {
            types: if node.is_never { 0 } else { types },
            is_only_type,
            is_partial: node.edges.iter().any(|edge| !APPLICATORS.contains(&edge.keyword)),
            symbols: (types & !(1 << JsonType::String as u8) == 0 || types == u8::MAX)
                .then(|| take(&mut rest, "enum", sorted_texts))
                .flatten(),
            numbers: Bounds {
                lower: bounds(&mut rest, "minimum", "exclusiveMinimum"),
                upper: bounds(&mut rest, "maximum", "exclusiveMaximum"),
            },
            length: counts(&mut rest, "minLength", "maxLength"),
            item_count: counts(&mut rest, "minItems", "maxItems"),
            other_items: node.only(if first_items.is_empty() { "items" } else { "additionalItems" }),
            first_items,
            by_name: properties.iter().map(|property| property.name.clone()).zip(0..).collect(),
            properties,
            required,
            patterns: node.named("patternProperties").map(pattern).collect(),
            other_properties: node.only("additionalProperties"),
            in_place,
            assertions: (!rest.is_empty()).then(|| Assertions::new(rest.into(), graph)),
        }
    }

    #[inline]
    pub fn allows(&self, ty: JsonType) -> bool {
        self.types & 1 << ty as u8 != 0
    }

    /// Returns the index of a property.
    #[inline]
    pub fn find(&self, key: &str) -> Option<usize> {
        self.by_name.get(key).copied()
    }
}

/// Removes a keyword, if `read` can make something of it.
fn take<T>(keywords: &mut Keywords, keyword: &str, read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
    let read = read(keywords.get(keyword)?)?;
    keywords.shift_remove(keyword);
    Some(read)
}

fn types_of(named: &Value) -> Option<u8> {
    let names = named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice);
    names.iter().try_fold(0, |types, name| Some(types | 1 << TYPE_NAMES.iter().position(|known| name == known)?))
}

fn sorted_texts(listed: &Value) -> Option<Vec<String>> {
    let mut texts: Vec<_> =
        listed.as_array()?.iter().map(|it| it.as_str().map(str::to_owned)).collect::<Option<_>>()?;
    texts.sort_unstable();
    Some(texts)
}

fn bounds(keywords: &mut Keywords, inclusive: &str, exclusive: &str) -> Vec<(f64, bool)> {
    let bound = |(keyword, is_exclusive)| {
        Some((take(keywords, keyword, |bound| bound.as_f64().filter(|bound| is_exact_float(*bound)))?, is_exclusive))
    };
    [(inclusive, false), (exclusive, true)].into_iter().filter_map(bound).collect()
}

fn counts(keywords: &mut Keywords, least: &str, most: &str) -> Counts {
    take(keywords, least, Value::as_u64).unwrap_or(0)..=take(keywords, most, Value::as_u64).unwrap_or(u64::MAX)
}

/// Returns the properties that are declared or required, and the bits of the latter.
fn properties(node: &Node, keywords: &mut Keywords) -> (Vec<Property>, u128) {
    let declared = |(name, node): (&str, _)| Property::new(name.to_owned(), Some(node), 0);
    let mut properties = Vec::from_iter(node.named("properties").map(declared));
    let few = |listed: &Value| sorted_texts(listed).filter(|names| names.len() <= u128::BITS as usize);
    for (bit, name) in take(keywords, "required", few).into_iter().flatten().enumerate() {
        match properties.iter_mut().find(|property| property.name == name) {
            Some(property) => property.bit = 1 << bit,
            None => properties.push(Property::new(name, None, 1 << bit)),
        }
    }
    let required = properties.iter().fold(0, |bits, property| bits | property.bit);
    (properties, required)
}
