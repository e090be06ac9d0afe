//! The Arrow type that a column has in expressions.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, TimeUnit};
use weir_sql::Mark;

use super::{Kind, Layers, Logical, Schema, TypeId, Unit};

/// The most types that one column may unfold into. Named types can be reused so that a short schema unfolds into a vast
/// tree.
const MAX_NODES: usize = 10_000;
const MAX_DEPTH: usize = 32;

/// Returns the Arrow type of a column.
///
/// - An enum is its symbol, and a fixed is bytes.
/// - A union of null and one type is that type. Any other is a struct with a field per branch.
/// - Arrow types cannot contain themselves, so a record that comes again inside itself is null.
pub fn arrow_type(schema: &Schema, ty: TypeId) -> Result<DataType, String> {
    TypeConverter::new(schema).unfold(ty)
}

/// Returns [`arrow_type`] with a mark on each field that stands for JSON text or for a record inside itself.
pub fn marked_arrow_type(schema: &Schema, ty: TypeId) -> Result<DataType, String> {
    TypeConverter { marks: true, ..TypeConverter::new(schema) }.unfold(ty)
}

/// Returns the Arrow type of a value that must lose nothing. Unlike [`arrow_type`], it fails on a record that contains
/// itself.
pub fn whole_arrow_type(schema: &Schema, ty: TypeId) -> Result<DataType, String> {
    TypeConverter { is_whole: true, ..TypeConverter::new(schema) }.unfold(ty)
}

/// Returns [`whole_arrow_type`] with metadata on its fields for what Arrow's types do not tell. [`Schema::of_arrow`]
/// reads that back.
pub fn annotated_arrow_type(schema: &Schema, ty: TypeId) -> Result<DataType, String> {
    TypeConverter { is_whole: true, annotates: true, ..TypeConverter::new(schema) }.unfold(ty)
}

/// Returns the Arrow type of one of a value's [`Layers`]. If `is_opened` is set, `ty` itself is not left as its datum.
pub(super) fn layer_arrow_type(layers: &Layers, ty: TypeId, is_opened: bool) -> Result<DataType, String> {
    let mut converter = TypeConverter { layers: Some(layers), ..TypeConverter::new(&layers.schema) };
    if is_opened { converter.shape(ty) } else { converter.unfold(ty) }
}

/// The metadata key that marks a field whose text is free-form JSON.
pub const JSON_KEY: &str = "weir.json";

/// The metadata key for a field's number in Protobuf.
pub const NUMBER_KEY: &str = "weir.number";

struct TypeConverter<'a> {
    schema: &'a Schema,
    enclosing: Vec<TypeId>,
    nodes: usize,
    is_whole: bool,
    annotates: bool,
    marks: bool,
    layers: Option<&'a Layers>,
}

impl<'a> TypeConverter<'a> {
    fn new(schema: &'a Schema) -> Self {
        Self { schema, enclosing: Vec::new(), nodes: 0, is_whole: false, annotates: false, marks: false, layers: None }
    }

    fn field(&mut self, name: &str, ty: TypeId, number: Option<u32>) -> Result<Field, String> {
        let mut field = Field::new(name, self.unfold(ty)?, true);
        if self.marks {
            match field.data_type() {
                DataType::Utf8 if self.schema.is_free_form(ty) => Mark::Json.set_on(&mut field),
                DataType::Null if self.schema.value_branches(&ty).next().is_some() => {
                    Mark::Recursion.set_on(&mut field)
                }
                _ => {}
            }
        }
        if self.annotates {
            let is_json = self.schema.value_branches(&ty).any(|branch| self.schema[branch].holds_any_json());
            if is_json && *field.data_type() == DataType::Utf8 {
                field.metadata_mut().insert(JSON_KEY.to_owned(), "true".to_owned());
            }
            if let Some(number) = number {
                field.metadata_mut().insert(NUMBER_KEY.to_owned(), number.to_string());
            }
        }
        Ok(field)
    }

    fn unfold(&mut self, id: TypeId) -> Result<DataType, String> {
        self.nodes += 1;
        if self.nodes > MAX_NODES || self.enclosing.len() > MAX_DEPTH {
            return Err(format!("it has over {MAX_NODES} parts or {MAX_DEPTH} levels; name a field inside it instead"));
        }
        if self.layers.is_some_and(|layers| layers.is_recursive(id)) {
            return Ok(DataType::Binary);
        }
        if matches!(self.schema[id].kind, Kind::Record(_)) && self.enclosing.contains(&id) {
            let error = format!("`{}` contains itself; drop the field that holds it", self.schema[id].name);
            return if self.is_whole { Err(error) } else { Ok(DataType::Null) };
        }
        self.enclosing.push(id);
        let unfolded = self.shape(id);
        self.enclosing.pop();
        unfolded
    }

    fn shape(&mut self, id: TypeId) -> Result<DataType, String> {
        let schema = self.schema;
        Ok(match (&schema[id].kind, schema[id].logical) {
            (_, Logical::Decimal { precision, scale }) if precision <= DECIMAL128_MAX_PRECISION => {
                DataType::Decimal128(precision, scale as i8)
            }
            (_, Logical::Decimal { precision, scale }) => DataType::Decimal256(precision, scale as i8),
            (_, Logical::Unsigned) => DataType::UInt64,
            (_, logical) if let Some(time) = time_type(logical) => time,
            (Kind::Null, _) => DataType::Null,
            (Kind::Boolean, _) => DataType::Boolean,
            (Kind::Int, _) => DataType::Int32,
            (Kind::Long, _) => DataType::Int64,
            (Kind::Float, _) => DataType::Float32,
            (Kind::Double, _) => DataType::Float64,
            (Kind::Bytes | Kind::BareBytes | Kind::Fixed(_), _) => DataType::Binary,
            (Kind::String | Kind::Enum(_), _) => DataType::Utf8,
            (Kind::Array(item), _) => {
                DataType::List(Arc::new(self.field(Field::LIST_FIELD_DEFAULT_NAME, *item, None)?))
            }
            (Kind::Map(value), _) => {
                let entry = vec![Field::new("key", DataType::Utf8, false), self.field("value", *value, None)?];
                DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry.into()), false)), false)
            }
            (Kind::Record(fields), _) => {
                self.structure(fields.iter().map(|field| (&field.name, field.ty, field.any_number())))?
            }
            (Kind::Union(_), _) => match schema.value_branches(&id).collect::<Vec<_>>()[..] {
                [] => DataType::Null,
                [only] => self.unfold(only)?,
                ref several if self.layers.is_some() => {
                    let names = schema.branch_names(id);
                    self.structure(names.iter().zip(several).map(|(name, branch)| (name, *branch, None)))?
                }
                // A topology has stored these names.
                ref several => self.structure(several.iter().map(|branch| (&schema[*branch].name, *branch, None)))?,
            },
        })
    }

    fn structure<'n>(
        &mut self,
        members: impl Iterator<Item = (&'n String, TypeId, Option<u32>)>,
    ) -> Result<DataType, String> {
        let fields = members.map(|(name, ty, number)| self.field(name, ty, number));
        Ok(DataType::Struct(fields.collect::<Result<Vec<_>, String>>()?.into()))
    }
}

pub const UTC: &str = "+00:00";

/// Returns the Arrow type of a date or a time.
pub fn time_type(logical: Logical) -> Option<DataType> {
    Some(match logical {
        Logical::Date => DataType::Date32,
        Logical::Time(Unit::Millis) => DataType::Time32(TimeUnit::Millisecond),
        Logical::Time(unit) => DataType::Time64(time_unit(unit)),
        Logical::Timestamp(unit) => DataType::Timestamp(time_unit(unit), Some(UTC.into())),
        Logical::LocalTimestamp(unit) => DataType::Timestamp(time_unit(unit), None),
        _ => return None,
    })
}

fn time_unit(unit: Unit) -> TimeUnit {
    match unit {
        Unit::Millis => TimeUnit::Millisecond,
        Unit::Micros => TimeUnit::Microsecond,
        Unit::Nanos => TimeUnit::Nanosecond,
    }
}
