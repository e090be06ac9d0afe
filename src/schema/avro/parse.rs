//! Reads Avro schema text.
//!
//! It is as lenient as a registry is: those hold schemas with invalid defaults and with hyphens
//! in their names, which the `apache-avro` crate refuses.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Attributes;
use crate::schema::model::connect::{ConnectType, DEBEZIUM_JSON, MaskedForm, set_field_forms};
use crate::schema::model::{
    Annotations, DERIVED_PROPERTY, Detail, Field, Format, Kind, Logical, Schema, Spelling, TagRules, Type, TypeId, Unit,
};

/// The precision of Arrow's widest decimal. Wider ones are bytes in conversions.
const MAX_PRECISION: u64 = 76;

/// The longest full name of a type. Namespaces are repeated for all that they cover, so a short schema could fill
/// memory.
const MAX_NAME: usize = 1024;

type ParseResult<T> = Result<T, String>;

pub fn parse(text: &str, annotations: &Annotations) -> ParseResult<Schema> {
    let mut parser = Parser { types: Vec::new(), named: HashMap::new(), tags: TagRules::new(annotations)? };
    for reference in &annotations.references {
        parser.text(&reference.text)?;
    }
    let root = parser.text(text)?;
    let value = &mut parser.types[root as usize];
    if matches!(value.kind, Kind::Bytes) {
        value.kind = Kind::BareBytes;
    }
    Ok(Schema::new(Format::Avro, parser.types, root))
}

struct Parser {
    types: Vec<Type>,
    named: HashMap<String, TypeId>,
    tags: TagRules,
}

impl Parser {
    fn text(&mut self, text: &str) -> ParseResult<TypeId> {
        let json = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        self.parse(&json, "")
    }

    fn add(&mut self, name: &str, kind: Kind, object: &Map<String, Value>) -> TypeId {
        let logical = logical(&kind, object);
        let detail = attributes(object);
        let is_json_text = matches!(kind, Kind::String) && declares_json(object);
        let spelling = if matches!(kind, Kind::Bytes | Kind::Fixed(_)) { Spelling::Avro } else { Spelling::Plain };
        let mut ty = Type { doc: doc(object), is_json_text, spelling, detail, ..Type::new(name, kind, logical) };
        if matches!(ty.kind, Kind::Bytes) && object.get("logicalType").is_some_and(|logical| logical == "decimal") {
            // Arrow may have no such decimal, as with the scale of 127 that Connect gives Oracle's numbers.
            let scale = number(object, "scale").and_then(|scale| scale.try_into().ok());
            ty.connect = Some(ConnectType::Decimal { precision: None, scale: scale.unwrap_or(0) });
            ty.masked_form = Some(MaskedForm::unscaled_zero());
        }
        for name in ["connect.type", "connect.internal.type", "connect.name"]
            .iter()
            .filter_map(|key| object.get(*key)?.as_str())
        {
            ty.set_connect_name(name, &|key| object.get("connect.parameters")?.get(key)?.as_str());
        }
        self.types.push(ty);
        self.types.len() as TypeId - 1
    }

    fn parse(&mut self, json: &Value, namespace: &str) -> ParseResult<TypeId> {
        match json {
            Value::String(name) => self.by_name(name, namespace, &Map::new()),
            Value::Array(branches) => {
                let branches: Vec<_> =
                    branches.iter().map(|branch| self.parse(branch, namespace)).collect::<ParseResult<_>>()?;
                if branches.iter().any(|branch| matches!(self.types[*branch as usize].kind, Kind::Union(_))) {
                    return Err("a union holds a union".to_owned());
                }
                Ok(self.add("union", Kind::Union(branches), &Map::new()))
            }
            Value::Object(object) => match member(object, "type")? {
                Value::String(kind) => match kind.as_str() {
                    "record" | "error" | "enum" | "fixed" => self.define(kind, object, namespace),
                    "array" | "map" => {
                        let is_array = kind == "array";
                        let item = self.parse(member(object, if is_array { "items" } else { "values" })?, namespace)?;
                        Ok(self.add(kind, if is_array { Kind::Array(item) } else { Kind::Map(item) }, object))
                    }
                    name => self.by_name(name, namespace, object),
                },
                nested => self.parse(nested, namespace),
            },
            _ => Err("a type must be a name, an object or a list".to_owned()),
        }
    }

    fn by_name(&mut self, name: &str, namespace: &str, object: &Map<String, Value>) -> ParseResult<TypeId> {
        let kind = match name {
            "null" => Kind::Null,
            "boolean" => Kind::Boolean,
            "int" => Kind::Int,
            "long" => Kind::Long,
            "float" => Kind::Float,
            "double" => Kind::Double,
            "bytes" => Kind::Bytes,
            "string" => Kind::String,
            _ => {
                let known = self.named.get(&full_name(name, namespace)).or_else(|| self.named.get(name));
                return known.copied().ok_or_else(|| format!("type `{name}` is not defined"));
            }
        };
        Ok(self.add(name, kind, object))
    }

    fn define(&mut self, kind: &str, object: &Map<String, Value>, enclosing: &str) -> ParseResult<TypeId> {
        let namespace = object.get("namespace").and_then(Value::as_str).unwrap_or(enclosing);
        let name = full_name(text_member(object, "name")?, namespace);
        if name.len() > MAX_NAME {
            return Err(format!("a type's name is longer than {MAX_NAME} bytes"));
        }
        let (namespace, short_name) = name.rsplit_once('.').unwrap_or(("", &name));
        let shape = match kind {
            "enum" => Kind::Enum(texts(Some(member(object, "symbols")?))),
            "fixed" => {
                let size = number(object, "size").filter(|size| *size <= i32::MAX as u64);
                Kind::Fixed(size.ok_or("a fixed type needs a size")? as usize)
            }
            _ => Kind::Record(Vec::new()),
        };
        let is_record = matches!(shape, Kind::Record(_));
        let id = self.add(short_name, shape, object);
        self.types[id as usize].namespace = namespace.to_owned();
        self.named.insert(name.clone(), id);
        if is_record {
            let fields = member(object, "fields")?.as_array().ok_or("`fields` must be a list")?;
            let record_tags = tags(object);
            let fields: Vec<_> = fields
                .iter()
                .map(|field| self.field(field, &name, namespace, &record_tags))
                .collect::<ParseResult<_>>()?;
            self.types[id as usize].is_empty = fields.iter().all(|field| self.types[field.ty as usize].is_empty);
            self.types[id as usize].kind = Kind::Record(fields);
            set_field_forms(&mut self.types, id as usize, &name);
        }
        Ok(id)
    }

    fn field(&mut self, json: &Value, record: &str, namespace: &str, record_tags: &[Arc<str>]) -> ParseResult<Field> {
        let object = json.as_object().ok_or("a field must be an object")?;
        let name = text_member(object, "name")?;
        let path = format!("{record}.{name}");
        let own_tags = self.tags.complete(&path, tags(object))?;
        let tags = self.tags.complete(&path, [&own_tags[..], record_tags].concat())?;
        Ok(Field {
            aliases: texts(object.get("aliases")),
            default: object.get("default").cloned(),
            tags,
            own_tags,
            doc: doc(object),
            detail: attributes(object),
            ..Field::new(name, self.parse(member(object, "type")?, namespace)?)
        })
    }
}

fn doc(object: &Map<String, Value>) -> Option<String> {
    object.get("doc")?.as_str().map(str::to_owned)
}

fn attributes(object: &Map<String, Value>) -> Detail {
    const STRUCTURE: [&str; 9] = ["type", "name", "namespace", "doc", "fields", "items", "values", "symbols", "size"];
    let others = object.iter().filter(|(key, _)| !STRUCTURE.contains(&key.as_str()) && *key != DERIVED_PROPERTY);
    Detail::new(Attributes(others.map(|(key, value)| (key.clone(), value.clone())).collect()))
}

fn declares_json(object: &Map<String, Value>) -> bool {
    let says = |key: &str, wanted: &str| object.get(key).is_some_and(|value| value == wanted);
    says("connect.name", DEBEZIUM_JSON) || says("logicalType", "json") || says("sqlType", "JSON")
}

/// Returns the logical type that `object` declares. An unknown or invalid one falls back to the type under it.
fn logical(kind: &Kind, object: &Map<String, Value>) -> Logical {
    match (object.get("logicalType").and_then(Value::as_str).unwrap_or_default(), kind) {
        ("decimal", Kind::Bytes | Kind::Fixed(1..)) => {
            match (number(object, "precision"), number(object, "scale").unwrap_or(0)) {
                (Some(precision @ 1..=MAX_PRECISION), scale) if scale <= precision => {
                    Logical::Decimal { precision: precision as u8, scale: scale as u8 }
                }
                _ => Logical::None,
            }
        }
        ("big-decimal", Kind::Bytes) => Logical::BigDecimal,
        ("uuid", Kind::String) => Logical::Uuid,
        ("date", Kind::Int) => Logical::Date,
        ("time-millis", Kind::Int) => Logical::Time(Unit::Millis),
        ("time-micros", Kind::Long) => Logical::Time(Unit::Micros),
        ("timestamp-millis", Kind::Long) => Logical::Timestamp(Unit::Millis),
        ("timestamp-micros", Kind::Long) => Logical::Timestamp(Unit::Micros),
        ("timestamp-nanos", Kind::Long) => Logical::Timestamp(Unit::Nanos),
        ("local-timestamp-millis", Kind::Long) => Logical::LocalTimestamp(Unit::Millis),
        ("local-timestamp-micros", Kind::Long) => Logical::LocalTimestamp(Unit::Micros),
        ("local-timestamp-nanos", Kind::Long) => Logical::LocalTimestamp(Unit::Nanos),
        _ => Logical::None,
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

fn member<'a>(object: &'a Map<String, Value>, key: &str) -> ParseResult<&'a Value> {
    object.get(key).ok_or_else(|| format!("`{key}` is missing"))
}

fn text_member<'a>(object: &'a Map<String, Value>, key: &str) -> ParseResult<&'a str> {
    member(object, key)?.as_str().ok_or_else(|| format!("`{key}` must be a string"))
}

fn number(object: &Map<String, Value>, key: &str) -> Option<u64> {
    object.get(key)?.as_u64()
}

fn tags(object: &Map<String, Value>) -> Vec<Arc<str>> {
    texts(object.get("confluent:tags")).into_iter().map(Arc::from).collect()
}

fn texts(list: Option<&Value>) -> Vec<String> {
    list.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}
