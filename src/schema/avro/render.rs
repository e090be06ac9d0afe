//! Writes a schema as Avro schema text.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::Attributes;
use crate::schema::model::connect::ConnectAttributes;
use crate::schema::model::{
    Field, Format, Kind, Logical, Schema, Type, TypeId, Unit, identifier, is_identifier, legal_names,
};

/// The deepest nesting of types. The text must nest less than the 128 levels that JSON parsers take.
const MAX_DEPTH: usize = 40;

pub fn render(schema: &Schema) -> Result<String, String> {
    Ok(Renderer { schema, defined: HashSet::new() }.ty(schema.value_type(), "", MAX_DEPTH)?.to_string())
}

struct Renderer<'a> {
    schema: &'a Schema,
    defined: HashSet<TypeId>,
}

impl Renderer<'_> {
    fn ty(&mut self, id: TypeId, enclosing: &str, depth: usize) -> Result<Value, String> {
        let depth = depth.checked_sub(1).ok_or_else(|| format!("its types nest over {MAX_DEPTH} levels deep"))?;
        let ty = &self.schema[id];
        let attributes = ty.detail.get::<Attributes>();
        // A name from Avro stays even if it is invalid, since the registry has taken it before.
        let valid_name = |name: &str| if attributes.is_some() { name.to_owned() } else { identifier(name) };
        let (name, namespace) = match ty.namespace.as_str() {
            "" => (valid_name(&ty.name), String::new()),
            namespace => (valid_name(&ty.name), namespace.split('.').map(valid_name).collect::<Vec<_>>().join(".")),
        };
        let kind = kind_name(ty);
        let mut object = Map::from_iter([("type".to_owned(), kind.into())]);
        if matches!(kind, "record" | "enum" | "fixed") {
            if !self.defined.insert(id) {
                return Ok(if namespace.is_empty() { name } else { format!("{namespace}.{name}") }.into());
            }
            object.insert("name".to_owned(), name.into());
            if namespace != enclosing {
                object.insert("namespace".to_owned(), namespace.as_str().into());
            }
            if let Some(doc) = &ty.doc {
                object.insert("doc".to_owned(), doc.as_str().into());
            }
        }
        let inside = match &ty.kind {
            Kind::Union(branches) => return branches.iter().map(|branch| self.ty(*branch, enclosing, depth)).collect(),
            Kind::Record(fields) => Some(("fields", self.fields(fields, &namespace, depth)?)),
            Kind::Enum(symbols) if kind == "enum" => Some(("symbols", json!(symbols))),
            Kind::Fixed(size) => Some(("size", json!(size))),
            Kind::Array(item) => Some(("items", self.ty(*item, enclosing, depth)?)),
            Kind::Map(value) => Some(("values", self.ty(*value, enclosing, depth)?)),
            _ => None,
        };
        if let Some((key, value)) = inside {
            object.insert(key.to_owned(), value);
        }
        object.extend(attributes.map_or_else(|| logical(ty.logical), |Attributes(attributes)| attributes.clone()));
        object.extend(connect_attributes(ty));
        // The two uses of a type that a step has split are two types to Connect too.
        if let Some(Value::String(connect_name)) = object.get_mut("connect.name")
            && let Some(suffix) = ty.name.strip_prefix(connect_name.rsplit('.').next().unwrap_or_default())
            && suffix.strip_prefix('_').is_some_and(|number| number.parse::<u32>().is_ok())
        {
            connect_name.push_str(suffix);
        }
        Ok(if object.len() == 1 { kind.into() } else { object.into() })
    }

    fn fields(&mut self, fields: &[Field], namespace: &str, depth: usize) -> Result<Value, String> {
        let legal = legal_names(fields.iter().map(|field| &field.name), Format::Avro);
        let render = |(field, legal): (&Field, String)| {
            let attributes = field.detail.get::<Attributes>();
            let name = if attributes.is_some() { field.name.clone() } else { legal };
            let ty = self.ty(field.ty, namespace, depth)?;
            let mut object = Map::from_iter([("name".to_owned(), name.into()), ("type".to_owned(), ty)]);
            if let Some(doc) = &field.doc {
                object.insert("doc".to_owned(), doc.as_str().into());
            }
            if let Some(Attributes(attributes)) = attributes {
                object.extend(attributes.clone());
                // A rename changes the keys of a record's default.
                if let Some((written, default)) = object.get_mut("default").zip(field.default.as_ref()) {
                    written.clone_from(default);
                }
            } else if let Some(default) = self.foreign_default(field) {
                object.insert("default".to_owned(), default);
            }
            if !field.tags.is_empty() {
                object.insert("confluent:tags".to_owned(), field.tags.iter().map(|tag| json!(**tag)).collect());
            }
            Ok(Value::from(object))
        };
        fields.iter().zip(legal).map(render).collect()
    }

    /// Returns the default of a field that does not come from Avro. Older readers want a union's default to be of its
    /// first branch.
    fn foreign_default(&self, field: &Field) -> Option<Value> {
        let first = &self.schema[*self.schema.branches(&field.ty).first()?];
        let default = field.default.clone().unwrap_or_default();
        let fits = match (&first.kind, first.logical) {
            (Kind::Null, _) => return Some(Value::Null),
            (_, Logical::None) => match &first.kind {
                Kind::Boolean => default.is_boolean(),
                Kind::Int | Kind::Long => default.is_i64(),
                Kind::Float | Kind::Double => default.is_number(),
                Kind::String => default.is_string(),
                Kind::Enum(symbols) => symbols.iter().any(|symbol| default == *symbol),
                Kind::Array(_) => default == json!([]),
                Kind::Map(_) => default == json!({}),
                _ => false,
            },
            _ => false,
        };
        fits.then_some(default)
    }
}

/// Returns what Connect's Avro converters write for a type of an embedded schema.
fn connect_attributes(ty: &Type) -> Map<String, Value> {
    let Some(ConnectAttributes(own)) = ty.detail.get() else { return Map::new() };
    let is_narrow = |declared: &&Value| *declared == "int8" || *declared == "int16";
    let narrow = own.get("type").filter(is_narrow).map(|declared| ("type", declared));
    let others = ["name", "version", "parameters"].into_iter().filter_map(|key| Some((key, own.get(key)?)));
    narrow.into_iter().chain(others).map(|(key, value)| (format!("connect.{key}"), value.clone())).collect()
}

fn kind_name(ty: &Type) -> &'static str {
    match &ty.kind {
        Kind::Null => "null",
        Kind::Boolean => "boolean",
        Kind::Int => "int",
        Kind::Long => "long",
        Kind::Float => "float",
        Kind::Double => "double",
        Kind::Bytes | Kind::BareBytes => "bytes",
        Kind::Enum(symbols)
            if ty.detail.get::<Attributes>().is_some() || symbols.iter().all(|symbol| is_identifier(symbol)) =>
        {
            "enum"
        }
        Kind::String | Kind::Enum(_) => "string",
        Kind::Fixed(_) => "fixed",
        Kind::Array(_) => "array",
        Kind::Map(_) => "map",
        Kind::Union(_) => "union",
        Kind::Record(_) => "record",
    }
}

fn logical(logical: Logical) -> Map<String, Value> {
    let with_unit = |name: &str, unit| {
        let unit = match unit {
            Unit::Millis => "millis",
            Unit::Micros => "micros",
            Unit::Nanos => "nanos",
        };
        json!({ "logicalType": format!("{name}-{unit}") })
    };
    let attributes = match logical {
        Logical::None | Logical::Unsigned | Logical::Json => Value::Null,
        Logical::Decimal { precision, scale } => {
            json!({ "logicalType": "decimal", "precision": precision, "scale": scale })
        }
        Logical::BigDecimal => json!({ "logicalType": "big-decimal" }),
        Logical::Uuid => json!({ "logicalType": "uuid" }),
        Logical::Date => json!({ "logicalType": "date" }),
        Logical::Time(unit) => with_unit("time", unit),
        Logical::Timestamp(unit) => with_unit("timestamp", unit),
        Logical::LocalTimestamp(unit) => with_unit("local-timestamp", unit),
    };
    attributes.as_object().cloned().unwrap_or_default()
}
