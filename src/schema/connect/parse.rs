//! Reads an embedded schema.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION};
use serde_json::{Map, Value};

use crate::schema::model::connect::{ConnectAttributes, ConnectType, DEBEZIUM_JSON, set_field_forms};
use crate::schema::model::{Detail, Field, Kind, Logical, Spelling, Type, TypeId};

/// The keys that hold the schemas which a step can change.
const STRUCTURE: [&str; 3] = ["fields", "items", "values"];

/// The name that Connect's Avro converters give a struct that has none.
const UNNAMED: &str = "ConnectDefault";

/// The schema is part of a record, so no message quotes it.
type ParseResult<T> = Result<T, &'static str>;

/// Returns the types of a schema, and its root.
pub fn types(text: &str) -> ParseResult<(Vec<Type>, TypeId)> {
    let json: Value = serde_json::from_str(text).map_err(|_| "it is not JSON, or nests over 128 levels deep")?;
    let mut parser = Parser { types: Vec::new(), structs: HashMap::new() };
    let root = parser.parse(&json)?;
    Ok((parser.types, root))
}

struct Parser {
    types: Vec<Type>,
    /// The named structs by their text. Debezium's `before` and `after` are one type, which the text repeats.
    structs: HashMap<String, TypeId>,
}

impl Parser {
    fn add(&mut self, ty: Type) -> TypeId {
        self.types.push(ty);
        self.types.len() as TypeId - 1
    }

    fn union(&mut self, branches: Vec<TypeId>) -> TypeId {
        self.add(Type::new("union", Kind::Union(branches), Logical::None))
    }

    fn parse(&mut self, json: &Value) -> ParseResult<TypeId> {
        let object = json.as_object().ok_or("a schema is not an object")?;
        let value = self.value_type(object)?;
        if object.get("optional") != Some(&Value::Bool(true)) {
            return Ok(value);
        }
        let null = self.add(Type::new("null", Kind::Null, Logical::None));
        Ok(self.union(vec![null, value]))
    }

    fn value_type(&mut self, object: &Map<String, Value>) -> ParseResult<TypeId> {
        let declared = text(object, "type").ok_or("a schema has no `type`")?;
        let (name, kind) = match declared {
            "struct" => return self.structure(object),
            "boolean" => ("boolean", Kind::Boolean),
            "int8" | "int16" | "int32" => ("int", Kind::Int),
            "int64" => ("long", Kind::Long),
            "float" => ("float", Kind::Float),
            "double" => ("double", Kind::Double),
            "bytes" => ("bytes", Kind::Bytes),
            "string" => ("string", Kind::String),
            "array" => ("array", Kind::Array(self.parse(object.get("items").ok_or("an array has no `items`")?)?)),
            "map" => self.map(object)?,
            _ => return Err("a `type` is not one of Connect's"),
        };
        let mut ty = Type { detail: attributes(object), ..Type::new(name, kind, Logical::None) };
        let parameters = |key: &str| object.get("parameters")?.get(key)?.as_str();
        for name in [declared].into_iter().chain(text(object, "name")) {
            ty.set_connect_name(name, &parameters);
        }
        ty.is_json_text = ty.is_text() && text(object, "name") == Some(DEBEZIUM_JSON);
        if let (Kind::Bytes, Some(ConnectType::Decimal { precision, scale })) = (&ty.kind, ty.connect)
            && let Some(decimal) = decimal(precision, scale)
        {
            ty.logical = decimal;
            ty.spelling = Spelling::Connect;
        }
        Ok(self.add(ty))
    }

    /// Returns a map. One whose keys are not strings is written as an array of pairs.
    fn map(&mut self, object: &Map<String, Value>) -> ParseResult<(&'static str, Kind)> {
        let (keys, values) = object.get("keys").zip(object.get("values")).ok_or("a map lacks `keys` or `values`")?;
        let value = self.parse(values)?;
        if keys["type"] == "string" {
            return Ok(("map", Kind::Map(value)));
        }
        let key = self.parse(keys)?;
        let branches = |ty: TypeId| match &self.types[ty as usize].kind {
            Kind::Union(branches) => branches.clone(),
            _ => vec![ty],
        };
        // The value comes first, as the renderer looks for it there.
        let mut branches = [branches(value), branches(key)].concat();
        let mut names = HashSet::new();
        branches.retain(|branch| names.insert(self.types[*branch as usize].full_name()));
        let key_or_value = self.union(branches);
        let pair = self.add(Type::new("array", Kind::Array(key_or_value), Logical::None));
        Ok(("array", Kind::Array(pair)))
    }

    fn structure(&mut self, object: &Map<String, Value>) -> ParseResult<TypeId> {
        let name = text(object, "name");
        let identity = name.map(|_| format!("{:?}", Vec::from_iter(object.iter().filter(|(key, _)| *key != "field"))));
        if let Some(known) = identity.as_ref().and_then(|identity| self.structs.get(identity)) {
            return Ok(*known);
        }
        let declared = object.get("fields").and_then(Value::as_array).ok_or("a struct has no `fields`")?;
        let fields: Vec<_> = declared.iter().map(|field| self.field(field)).collect::<ParseResult<_>>()?;
        if fields.iter().map(|field| &field.name).collect::<HashSet<_>>().len() < fields.len() {
            return Err("a struct has two fields of one name");
        }
        let name = name.unwrap_or(UNNAMED);
        let (namespace, short_name) = name.rsplit_once('.').unwrap_or(("", name));
        let record = self.add(Type {
            namespace: namespace.to_owned(),
            detail: attributes(object),
            ..Type::new(short_name, Kind::Record(fields), Logical::None)
        });
        set_field_forms(&mut self.types, record as usize, name);
        self.structs.extend(identity.map(|identity| (identity, record)));
        Ok(record)
    }

    fn field(&mut self, json: &Value) -> ParseResult<Field> {
        let name = json["field"].as_str().ok_or("a field has no name")?;
        // The model has defaults as Avro writes them, which differs for bytes.
        let is_plain = !["bytes", "array", "map", "struct"].iter().any(|other| json["type"] == *other);
        Ok(Field {
            default: json.get("default").filter(|_| is_plain).cloned(),
            doc: json["doc"].as_str().map(str::to_owned),
            ..Field::new(name, self.parse(json)?)
        })
    }
}

/// Returns the decimal of this scale, if Arrow has one.
fn decimal(precision: Option<u32>, scale: i32) -> Option<Logical> {
    let scale = u8::try_from(scale).ok()?;
    let usual = if scale <= DECIMAL128_MAX_PRECISION / 2 { DECIMAL128_MAX_PRECISION } else { DECIMAL256_MAX_PRECISION };
    let precision = precision.map_or(Ok(usual), u8::try_from).ok()?;
    (scale.max(1)..=DECIMAL256_MAX_PRECISION).contains(&precision).then_some(Logical::Decimal { precision, scale })
}

fn text<'a>(object: &'a Map<String, Value>, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str()
}

/// Returns a schema's own keys. Those of `STRUCTURE` keep only their positions.
fn attributes(object: &Map<String, Value>) -> Detail {
    let own = object.iter().filter(|(key, _)| *key != "field").map(|(key, value)| {
        let is_rendered = STRUCTURE.contains(&key.as_str());
        (key.clone(), if is_rendered { Value::Null } else { value.clone() })
    });
    Detail::new(ConnectAttributes(own.collect()))
}
