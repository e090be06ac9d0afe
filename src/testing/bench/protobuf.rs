//! The Protobuf baseline, which works on `prost-reflect`'s `DynamicMessage`.

use anyhow::{Context, Result, bail};
use apache_avro::types::Value as Avro;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::Timestamp;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MapKey, ReflectMessage, Value};

use super::{Baseline, mask_card};
use crate::schema::Format;
use crate::testing::orders;

const SCHEMA: &str = include_str!("order.proto");

/// The prefix of schema 1 and its first message.
const SCHEMA_PREFIX: [u8; 6] = [0, 0, 0, 0, 1, 0];

struct Dynamic {
    amount: FieldDescriptor,
    card: FieldDescriptor,
}

pub fn baseline() -> Result<Box<dyn Baseline>> {
    let mut pool = DescriptorPool::global();
    pool.add_file_descriptor_proto(protox::file::File::from_source("order.proto", SCHEMA)?.into())?;
    let order = pool.get_message_by_name("shop.Order").context("the file has no order")?;
    let field = |name| order.get_field_by_name(name).context("the order lacks a field");
    Ok(Box::new(Dynamic { amount: field("amount")?, card: field("card")? }))
}

impl Baseline for Dynamic {
    fn name(&self) -> &'static str {
        "DynamicMessage"
    }

    fn schema(&self) -> (Format, &str) {
        (Format::Protobuf, SCHEMA)
    }

    fn order(&self, id: u64) -> Result<Vec<u8>> {
        let order = converted(orders::order(id), &Kind::Message(self.card.parent_message().clone()))?;
        prefixed(order.as_message().context("an order is a message")?)
    }

    fn run(&self, value: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut order = DynamicMessage::decode(self.card.parent_message().clone(), &value[SCHEMA_PREFIX.len()..])?;
        if !order.get_field(&self.amount).as_f64().is_some_and(|amount| amount > 100.0) {
            return Ok(None);
        }
        if let Value::String(card) = order.get_field_mut(&self.card) {
            mask_card(card);
        }
        prefixed(&order).map(Some)
    }
}

fn prefixed(order: &DynamicMessage) -> Result<Vec<u8>> {
    let mut prefixed = Vec::with_capacity(320);
    prefixed.extend(SCHEMA_PREFIX);
    order.encode(&mut prefixed)?;
    Ok(prefixed)
}

fn converted(value: Avro, kind: &Kind) -> Result<Value> {
    Ok(match (value, kind) {
        (Avro::Int(number), _) => Value::I32(number),
        (Avro::Long(number), _) => Value::I64(number),
        (Avro::Double(number), _) => Value::F64(number),
        (Avro::String(text), _) => Value::String(text),
        (Avro::Enum(index, _), _) => Value::EnumNumber(index as i32),
        (Avro::Union(_, value), _) => converted(*value, kind)?,
        (Avro::TimestampMillis(millis), _) => {
            let timestamp = Timestamp { seconds: millis / 1000, nanos: (millis % 1000) as i32 * 1_000_000 };
            Value::Message(timestamp.transcode_to_dynamic())
        }
        (Avro::Array(items), _) => {
            Value::List(items.into_iter().map(|item| converted(item, kind)).collect::<Result<_>>()?)
        }
        (Avro::Map(entries), _) => {
            let entry = |(key, value)| Ok((MapKey::String(key), converted(value, &Kind::String)?));
            Value::Map(entries.into_iter().map(entry).collect::<Result<_>>()?)
        }
        (Avro::Record(fields), Kind::Message(descriptor)) => {
            let mut message = DynamicMessage::new(descriptor.clone());
            for (name, value) in fields.into_iter().filter(|(_, value)| !matches!(value, Avro::Union(0, _))) {
                let field = descriptor.get_field_by_name(&name).context("the message lacks a field")?;
                message.set_field(&field, converted(value, &field.kind())?);
            }
            Value::Message(message)
        }
        _ => bail!("no order has such a value"),
    })
}
