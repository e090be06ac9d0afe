//! The logical types of Kafka Connect and Debezium, which a schema of any format marks by their names.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{Kind, Logical, Type, Unit};

pub const CONNECT_DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
pub const CONNECT_DATE: &str = "org.apache.kafka.connect.data.Date";
pub const CONNECT_TIME: &str = "org.apache.kafka.connect.data.Time";
pub const CONNECT_TIMESTAMP: &str = "org.apache.kafka.connect.data.Timestamp";

/// The parameter that has a decimal's precision.
pub const CONNECT_PRECISION: &str = "connect.decimal.precision";

/// The name that Debezium gives the type of a string with JSON text in it.
pub const DEBEZIUM_JSON: &str = "io.debezium.data.Json";

/// The short name of Debezium's record for a decimal with a scale of its own. Its field `value` is unscaled.
const VARIABLE_SCALE_DECIMAL: &str = "VariableScaleDecimal";

/// Zero as an unscaled value. Java's `BigInteger` refuses empty bytes.
const UNSCALED_ZERO: &[u8] = &[0];

/// `POINT (0 0)` as well-known binary.
const ORIGIN: &[u8] = &[1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// What a value stands for in Connect, beyond the type that holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConnectType {
    /// The bytes of an unscaled value.
    Decimal {
        precision: Option<u32>,
        scale: i32,
    },
    /// A record with the fields `value` and `scale`.
    VariableScaleDecimal,
    /// An integer, a text or one of Google's records, that stands for this date or time.
    Time(Logical),
    Int8,
    Int16,
    /// A map, or the record of its entries.
    Map,
    /// Any other of Debezium's types, whose values are in SQL as they are stored.
    Other,
}

/// What a mask writes for text or bytes that readers parse.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MaskedForm {
    Constant(Arc<[u8]>),
    Uuid,
    /// The masked text, as a JSON string.
    Json,
}

/// The detail of a type of an embedded schema: its own keys, such as `name` and `parameters`.
pub struct ConnectAttributes(pub Map<String, Value>);

/// Looks up one of a type's parameters.
pub type Parameters<'a> = &'a dyn Fn(&str) -> Option<&'a str>;

impl ConnectType {
    /// Returns the type of this name, or of this `connect.type`.
    pub fn named(name: &str, parameters: Parameters) -> Option<Self> {
        let time = |logical| Some(Self::Time(logical));
        match name {
            CONNECT_DECIMAL => Some(Self::Decimal {
                precision: parameters(CONNECT_PRECISION).and_then(|text| text.parse().ok()),
                scale: parameters("scale")?.parse().ok()?,
            }),
            "confluent.type.Decimal" => Some(Self::VariableScaleDecimal),
            CONNECT_DATE | "io.debezium.time.Date" | "google.type.Date" => time(Logical::Date),
            CONNECT_TIME | "io.debezium.time.Time" => time(Logical::Time(Unit::Millis)),
            "io.debezium.time.MicroTime" => time(Logical::Time(Unit::Micros)),
            "io.debezium.time.NanoTime" | "google.type.TimeOfDay" => time(Logical::Time(Unit::Nanos)),
            CONNECT_TIMESTAMP => time(Logical::Timestamp(Unit::Millis)),
            "io.debezium.time.Timestamp" => time(Logical::LocalTimestamp(Unit::Millis)),
            "io.debezium.time.MicroTimestamp" => time(Logical::LocalTimestamp(Unit::Micros)),
            "io.debezium.time.NanoTimestamp" => time(Logical::LocalTimestamp(Unit::Nanos)),
            "io.debezium.time.ZonedTimestamp" | "io.debezium.time.IsoTimestamp" => {
                time(Logical::Timestamp(Unit::Micros))
            }
            "int8" => Some(Self::Int8),
            "int16" => Some(Self::Int16),
            "map" => Some(Self::Map),
            _ => match short_name(name) {
                VARIABLE_SCALE_DECIMAL => Some(Self::VariableScaleDecimal),
                "MapEntry" => Some(Self::Map),
                // The Protobuf converter numbers the types that have no name.
                short if short.starts_with("ConnectDefault") && short.ends_with("Entry") => Some(Self::Map),
                _ => (name.starts_with("io.debezium.data.") || name.starts_with("io.debezium.time."))
                    .then_some(Self::Other),
            },
        }
    }
}

impl MaskedForm {
    pub fn constant(bytes: &[u8]) -> Self {
        Self::Constant(bytes.into())
    }

    pub fn unscaled_zero() -> Self {
        Self::constant(UNSCALED_ZERO)
    }

    /// Returns the form for text or bytes of the type of this name.
    pub fn named(name: &str, parameters: Parameters) -> Option<Self> {
        let text = match name {
            CONNECT_DECIMAL => return Some(Self::unscaled_zero()),
            DEBEZIUM_JSON => return Some(Self::Json),
            "io.debezium.data.Uuid" => return Some(Self::Uuid),
            "io.debezium.time.ZonedTimestamp" | "io.debezium.time.IsoTimestamp" => "1970-01-01T00:00:00Z",
            "io.debezium.time.ZonedTime" | "io.debezium.time.IsoTime" => "00:00:00Z",
            "io.debezium.time.IsoDate" => "1970-01-01Z",
            "io.debezium.time.Interval" => "P0Y0M0DT0H0M0S",
            "io.debezium.data.Enum" => parameters("allowed")?.split(',').next()?,
            "io.debezium.data.EnumSet" | "io.debezium.data.Ltree" => "",
            _ => return None,
        };
        Some(Self::constant(text.as_bytes()))
    }

    /// Returns the form for one field of the record of this name.
    pub fn of_field(record: &str, field: &str) -> Option<Self> {
        match (record, short_name(record), field) {
            ("google.type.Decimal", _, "value") => Some(Self::constant(b"0")),
            ("confluent.type.Decimal", _, "value") | (_, VARIABLE_SCALE_DECIMAL, "value") => {
                Some(Self::unscaled_zero())
            }
            (_, "Geometry" | "Geography" | "Point", "wkb") => Some(Self::constant(ORIGIN)),
            _ => None,
        }
    }
}

impl Type {
    /// Returns the name that an embedded schema gives it.
    pub fn connect_name(&self) -> Option<&str> {
        self.detail.get::<ConnectAttributes>()?.0.get("name")?.as_str()
    }

    /// Returns whether it has a logical type that its Arrow type does not show.
    pub fn is_lost_in_arrow(&self) -> bool {
        self.logical == Logical::Uuid
            || self.logical == Logical::None && self.connect.is_some() && !matches!(self.kind, Kind::Map(_))
    }

    /// Notes what the logical type of this name means for its values.
    pub fn set_connect_name(&mut self, name: &str, parameters: Parameters) {
        self.connect = ConnectType::named(name, parameters).or(self.connect);
        if matches!(self.kind, Kind::String | Kind::Bytes) {
            self.masked_form = MaskedForm::named(name, parameters).or(self.masked_form.take());
        }
    }
}

/// Notes what the name of a record means for its fields. A record of such a name need not come from Connect.
pub fn set_field_forms(types: &mut [Type], record: usize, name: &str) {
    let Kind::Record(fields) = &types[record].kind else { return };
    let forms = fields.iter().filter_map(|field| Some((field.ty, MaskedForm::of_field(name, &field.name)?)));
    for (ty, form) in Vec::from_iter(forms) {
        let own = &types[ty as usize];
        for branch in if let Kind::Union(branches) = &own.kind { branches.clone() } else { vec![ty] } {
            let branch = &mut types[branch as usize];
            if branch.is_text_or_bytes() {
                branch.masked_form = Some(form.clone());
            }
        }
    }
    types[record].connect = ConnectType::named(name, &|_| None).or(types[record].connect);
}

fn short_name(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}
