//! Seeded schemas and datums, for comparing the codec with `apache-avro`.

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::schema::model::{Kind, Logical, Schema, TypeId};
use crate::wire::varint;

const FIELD_NAMES: [&str; 6] = ["id", "name", "card", "items", "inner", "camelCase"];

/// Returns the text of a record schema with any of Avro's types in it, recursion included.
pub fn schema(rng: &mut Rng) -> String {
    Schemas { rng, named: 0, records: Vec::new() }.record(3).to_string()
}

struct Schemas<'a> {
    rng: &'a mut Rng,
    named: usize,
    /// The records that enclose the type being made.
    records: Vec<String>,
}

impl Schemas<'_> {
    fn name(&mut self) -> String {
        self.named += 1;
        format!("T{}", self.named)
    }

    fn record(&mut self, depth: u32) -> Json {
        let name = self.name();
        let mut names = FIELD_NAMES;
        self.records.push(name.clone());
        self.rng.shuffle(&mut names);
        let mut fields = Vec::new();
        for name in &names[..self.rng.usize(1..=5)] {
            let tags = if self.rng.u8(0..5) == 0 { json!(["PII"]) } else { json!([]) };
            fields.push(json!({ "name": name, "type": self.any(depth), "confluent:tags": tags }));
        }
        self.records.pop();
        json!({ "type": "record", "name": name, "fields": fields })
    }

    fn any(&mut self, depth: u32) -> Json {
        let enclosing = json!(self.records[self.rng.usize(..self.records.len())]);
        match self.rng.u8(0..if depth == 0 { 1 } else { 12 }) {
            0..4 => self.leaf(),
            4 | 5 => self.record(depth - 1),
            6 => json!({ "type": "array", "items": self.any(depth - 1) }),
            7 => json!({ "type": "map", "values": self.any(depth - 1) }),
            8 if self.rng.bool() => json!(["null", enclosing]),
            8 => json!({ "type": "array", "items": enclosing }),
            9 => json!(["string", self.record(depth - 1), "null", "long", self.record(depth - 1)]),
            _ => {
                let inner = if self.rng.bool() { self.record(depth - 1) } else { self.leaf() };
                match self.rng.bool() {
                    _ if inner == "null" => json!(["null"]),
                    true => json!(["null", inner]),
                    false => json!([inner, "null"]),
                }
            }
        }
    }

    fn leaf(&mut self) -> Json {
        const PLAIN: [&str; 10] =
            ["null", "boolean", "int", "long", "float", "double", "bytes", "string", "string", "string"];
        const LOGICAL: [(&str, &str); 10] = [
            ("int", "date"),
            ("int", "time-millis"),
            ("long", "time-micros"),
            ("long", "timestamp-millis"),
            ("long", "timestamp-micros"),
            ("long", "timestamp-nanos"),
            ("long", "local-timestamp-millis"),
            ("long", "local-timestamp-nanos"),
            ("string", "uuid"),
            ("bytes", "big-decimal"),
        ];
        let (base, logical) = LOGICAL[self.rng.usize(..LOGICAL.len())];
        match self.rng.u8(0..16) {
            0..8 => json!(PLAIN[self.rng.usize(..PLAIN.len())]),
            8..11 => json!({ "type": base, "logicalType": logical }),
            11 => json!({ "type": "enum", "name": self.name(), "symbols": ["A", "B", "C"] }),
            12 => json!({ "type": "fixed", "name": self.name(), "size": self.rng.u8(0..5) }),
            13 => json!({ "type": "fixed", "name": self.name(), "size": 12, "logicalType": "duration" }),
            14 => {
                json!({ "type": "fixed", "name": self.name(), "size": 9, "logicalType": "decimal", "precision": 20, "scale": 4 })
            }
            _ => {
                json!({ "type": "bytes", "logicalType": "decimal", "precision": if self.rng.bool() { 20 } else { 50 }, "scale": 2 })
            }
        }
    }
}

/// Returns a datum, with its arrays and maps in any number of blocks, some of which state their size.
pub fn datum(schema: &Schema, rng: &mut Rng) -> Vec<u8> {
    let mut out = Vec::new();
    write(schema, schema.root, 6, false, rng, &mut out);
    out
}

/// Returns a datum that has the names of fields as the keys of its maps and of JSON text in its strings.
pub fn searchable_datum(schema: &Schema, rng: &mut Rng) -> Vec<u8> {
    let mut out = Vec::new();
    write(schema, schema.root, 6, true, rng, &mut out);
    out
}

fn write(schema: &Schema, ty: TypeId, depth: u32, has_names: bool, rng: &mut Rng, out: &mut Vec<u8>) {
    let number = rng.i64(..) >> rng.u32(0..64);
    let kind = &schema[ty].kind;
    let number = match schema[ty].logical {
        Logical::Decimal { precision, .. } => number % 10_i64.pow(precision.min(18).into()),
        _ => number,
    };
    match (kind, schema[ty].logical) {
        (Kind::Fixed(size), Logical::Decimal { .. }) => out.extend(&i128::from(number).to_be_bytes()[16 - size..]),
        (_, Logical::Decimal { .. }) => varint::write_prefixed(out, &shortest(number)),
        (_, Logical::BigDecimal) => varint::write_prefixed(out, &[2, number as u8, 4]),
        (_, Logical::Uuid) => varint::write_prefixed(out, uuid::Uuid::from_u128(rng.u128(..)).to_string().as_bytes()),
        (Kind::Null, _) => {}
        (Kind::Boolean, _) => out.push(rng.bool().into()),
        (Kind::Int, _) => varint::write(out, (number as i32).into()),
        (Kind::Long, _) => varint::write(out, number),
        (Kind::Float, _) => out.extend((number as f32 / 8.0).to_le_bytes()),
        (Kind::Double, _) => out.extend((number as f64 / 8.0).to_le_bytes()),
        (Kind::Fixed(size), _) => out.extend((0..*size).map(|_| rng.u8(..))),
        (Kind::Bytes | Kind::BareBytes | Kind::String, _) => {
            let length = [0, 3, 12, 70][rng.usize(..4)];
            let text: String = (0..length).map(|_| rng.choice(['a', 'Z', '4', 'é', '語']).unwrap()).collect();
            let is_json = has_names && rng.bool();
            let text = if is_json { json!({ "id": text, "name": "n" }).to_string() } else { text };
            varint::write_prefixed(out, text.as_bytes());
        }
        (Kind::Enum(symbols), _) => varint::write(out, rng.i64(0..symbols.len() as i64)),
        (Kind::Record(fields), _) => {
            for field in fields.iter() {
                write(schema, field.ty, depth.saturating_sub(1), has_names, rng, out);
            }
        }
        (Kind::Union(branches), _) => {
            let branch = schema.null_branch(ty).filter(|_| depth == 0).unwrap_or(rng.usize(..branches.len()));
            varint::write(out, branch as i64);
            write(schema, branches[branch], depth, has_names, rng, out);
        }
        (Kind::Array(item) | Kind::Map(item), _) => {
            for block in 0..rng.u8(0..if depth == 0 { 1 } else { 3 }) {
                let count = rng.i64(1..3);
                let mut items = Vec::new();
                for index in 0..count {
                    if matches!(kind, Kind::Map(_)) {
                        let name = FIELD_NAMES[usize::from(block) * 2 + index as usize];
                        let key = if has_names { name.to_owned() } else { format!("k{block}{index}") };
                        varint::write_prefixed(&mut items, key.as_bytes());
                    }
                    write(schema, *item, depth.saturating_sub(2), has_names, rng, &mut items);
                }
                if rng.bool() {
                    varint::write(out, count);
                    out.extend(items);
                } else {
                    varint::write(out, -count);
                    varint::write_prefixed(out, &items);
                }
            }
            out.push(0);
        }
    }
}

fn shortest(number: i64) -> Vec<u8> {
    let bits = 65 - if number < 0 { number.leading_ones() } else { number.leading_zeros() };
    number.to_be_bytes()[8 - bits.div_ceil(8) as usize..].to_vec()
}
