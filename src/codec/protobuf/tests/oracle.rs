//! The expected results of reads and edits, worked out on `DynamicMessage`.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use arrow::util::display::array_value_to_string;
use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value};
use serde_json::{Value as Json, json};

use crate::codec::common::time::{NANOS_PER_SECOND, ticks_per_second};

pub fn decode(message: &MessageDescriptor, datum: &[u8]) -> DynamicMessage {
    DynamicMessage::decode(message.clone(), datum).unwrap()
}

/// Returns a message without the zeros that need not be written.
pub fn normal(message: &DynamicMessage) -> DynamicMessage {
    decode(&message.descriptor(), &message.encode_to_vec())
}

fn is_wrapper(message: &MessageDescriptor) -> bool {
    message.parent_file().name().ends_with("wrappers.proto") || message.name().starts_with("WeirWrapper")
}

/// Returns the message whose fields a path goes on with.
pub fn record_in(field: &FieldDescriptor) -> Option<MessageDescriptor> {
    let message = field.kind().as_message()?.clone();
    match message.name() {
        _ if field.is_map() => record_in(&message.map_entry_value_field()),
        "Timestamp" => None,
        _ => Some(message).filter(|message| !is_wrapper(message)),
    }
}

/// Returns a message as steps see it, with every scalar as text.
pub fn view(message: &DynamicMessage) -> Json {
    let member = |field: FieldDescriptor| {
        let has_default = field.field_descriptor_proto().default_value.is_some() && field.containing_oneof().is_none();
        let is_null = field.supports_presence() && !field.is_required() && !message.has_field(&field) && !has_default;
        let value = if is_null { Json::Null } else { view_value(&message.get_field(&field), &field.kind()) };
        (field.name().to_owned(), value)
    };
    message.descriptor().fields().map(member).collect()
}

fn view_value(value: &Value, kind: &Kind) -> Json {
    match value {
        Value::Message(message) if message.descriptor().name() == "Timestamp" => {
            let [seconds, nanos] =
                ["seconds", "nanos"].map(|name| view(message)[name].as_str().unwrap().parse::<i128>().unwrap());
            json!((seconds * 1_000_000_000 + nanos).to_string())
        }
        Value::Message(message) if is_wrapper(&message.descriptor()) => view(message)["value"].clone(),
        Value::Message(message) => view(message),
        Value::List(items) => items.iter().map(|item| view_value(item, kind)).collect(),
        Value::Map(entries) => {
            let kind = kind.as_message().unwrap().map_entry_value_field().kind();
            let text = |key: &MapKey| view_value(&key.clone().into(), &kind).as_str().unwrap().to_owned();
            entries.iter().map(|(key, value)| (text(key), view_value(value, &kind))).collect()
        }
        Value::EnumNumber(number) => {
            let symbol = kind.as_enum().unwrap().values().find(|value| value.number() == *number);
            json!(symbol.map_or(number.to_string(), |symbol| symbol.name().to_owned()))
        }
        Value::Bytes(bytes) => json!(hex::encode(bytes)),
        Value::String(text) => json!(text),
        Value::Bool(value) => json!(value.to_string()),
        Value::I32(number) => json!(number.to_string()),
        Value::I64(number) => json!(number.to_string()),
        Value::U32(number) => json!(number.to_string()),
        Value::U64(number) => json!(number.to_string()),
        Value::F32(number) => json!(number.to_string()),
        Value::F64(number) => json!(number.to_string()),
    }
}

/// Returns an Arrow value in the form that [`view`] gives a message.
pub fn view_arrow(array: &dyn Array, row: usize) -> Json {
    match array.data_type() {
        data_type if data_type.is_null() || array.is_null(row) => Json::Null,
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            members.map(|(field, member)| (field.name().clone(), view_arrow(member, row))).collect()
        }
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|item| view_arrow(&items, item)).collect()
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let key = |entry| entries.column(0).as_string::<i32>().value(entry);
            (0..entries.len()).map(|entry| (key(entry), view_arrow(entries.column(1), entry))).collect()
        }
        DataType::Timestamp(unit, _) => {
            let ticks = arrow::compute::cast(array, &DataType::Int64).unwrap().as_primitive::<Int64Type>().value(row);
            let tick = NANOS_PER_SECOND / ticks_per_second(*unit);
            json!((i128::from(ticks) * i128::from(tick)).to_string())
        }
        DataType::Float32 => json!(array.as_primitive::<Float32Type>().value(row).to_string()),
        DataType::Float64 => json!(array.as_primitive::<Float64Type>().value(row).to_string()),
        _ => json!(array_value_to_string(array, row).unwrap()),
    }
}

#[derive(PartialEq)]
pub enum Verdict {
    Keep,
    Enter,
    Take,
}

pub struct Edit<'a> {
    /// Returns the verdict on a field, by its dotted path.
    pub verdict: &'a dyn Fn(&str) -> Verdict,
    pub masks: bool,
    pub drops_unknown: bool,
}

impl Edit<'_> {
    pub fn applied(&self, message: &DynamicMessage) -> DynamicMessage {
        let mut message = message.clone();
        self.apply(&mut message, "");
        normal(&message)
    }

    fn apply(&self, message: &mut DynamicMessage, parent: &str) {
        if self.drops_unknown {
            drop_unknown(message);
        }
        for field in message.fields().map(|(field, _)| field).collect::<Vec<_>>() {
            let path = format!("{parent}{}", field.name());
            match (self.verdict)(&path) {
                Verdict::Keep => {}
                Verdict::Take if self.masks => mask_field(message.get_field_mut(&field), &field),
                Verdict::Take => message.clear_field(&field),
                Verdict::Enter => each_message(message.get_field_mut(&field), &mut |inner| match record_in(&field) {
                    Some(_) => self.apply(inner, &format!("{path}.")),
                    None if self.drops_unknown => drop_unknown(inner),
                    None => {}
                }),
            }
        }
    }
}

fn drop_unknown(message: &mut DynamicMessage) {
    message.take_unknown_fields().for_each(drop);
    message.take_extensions().for_each(drop);
}

fn each_message(value: &mut Value, visit: &mut dyn FnMut(&mut DynamicMessage)) {
    match value {
        Value::Message(message) => visit(message),
        Value::List(items) => {
            for item in items.iter_mut() {
                each_message(item, visit);
            }
        }
        Value::Map(entries) => {
            for value in entries.values_mut() {
                each_message(value, visit);
            }
        }
        _ => {}
    }
}

fn mask_field(value: &mut Value, field: &FieldDescriptor) {
    match field.full_name() {
        "confluent.type.Decimal.value" => *value = Value::Bytes(vec![0].into()),
        "google.type.Decimal.value" => *value = Value::String("0".into()),
        _ => mask(value, &field.kind()),
    }
}

/// Masks a field as `Crosses` does.
fn mask(value: &mut Value, kind: &Kind) {
    match value {
        Value::Message(message) => {
            drop_unknown(message);
            for (field, value) in message.fields_mut() {
                mask_field(value, &field);
            }
        }
        Value::List(items) => {
            for item in items.iter_mut() {
                mask(item, kind);
            }
        }
        Value::Map(entries) => {
            let kind = kind.as_message().unwrap().map_entry_value_field().kind();
            for value in entries.values_mut() {
                mask(value, &kind);
            }
        }
        Value::String(text) => *text = "xx".repeat(text.chars().count()),
        _ => *value = Value::default_value(kind),
    }
}
