//! Made-up orders of about 240 bytes, for the demo and the benchmarks.

use apache_avro::types::Value;

pub const SCHEMA: &str = include_str!("order.avsc");

const STATUSES: [&str; 4] = ["NEW", "PAID", "SHIPPED", "TEST"];
const COUNTRIES: [&str; 5] = ["DE", "FR", "US", "JP", "BR"];
const TITLES: [&str; 4] =
    ["Walnut desk organiser", "Steel water bottle, 1 l", "Wool socks, 3 pairs", "Pocket notebook, dotted"];
const CHANNELS: [&str; 3] = ["web-checkout", "mobile-app", "phone-order"];

/// Makes up an order, always the same for the same id. Amounts are spread evenly from 0 to 200.
pub fn order(id: u64) -> Value {
    let draw = |salt: u64, range: usize| xxhash_rust::xxh3::xxh3_64_with_seed(&id.to_be_bytes(), salt) as usize % range;
    let record = |fields: Vec<(&str, Value)>| {
        Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    };
    let item = |salt: u64| {
        record(vec![
            ("sku", format!("SKU-{:06}", draw(salt, 1_000_000)).into()),
            ("title", TITLES[draw(salt + 1, TITLES.len())].into()),
            ("quantity", Value::Int(1 + draw(salt + 2, 4) as i32)),
            ("price", Value::Double(draw(salt + 3, 5000) as f64 / 100.0)),
        ])
    };
    let customer = draw(0, 100_000);
    let status = (id % 4) as usize;
    let customer = record(vec![
        ("name", format!("Customer {customer}").into()),
        ("email", format!("Buyer{customer}@Example.com").into()),
        ("country", COUNTRIES[draw(1, COUNTRIES.len())].into()),
    ]);
    let note = match draw(2, 2) {
        0 => Value::Union(0, Box::new(Value::Null)),
        _ => Value::Union(1, Box::new("Please leave the parcel at the front desk".into())),
    };
    record(vec![
        ("id", Value::Long(id as i64)),
        ("placedAt", Value::TimestampMillis(1_790_000_000_000 + id as i64 * 250)),
        ("status", Value::Enum(status as u32, STATUSES[status].to_owned())),
        ("customer", customer),
        ("card", format!("4111{:012}", draw(3, 1_000_000_000_000)).into()),
        ("amount", Value::Double(draw(4, 20_000) as f64 / 100.0)),
        ("currency", "EUR".into()),
        ("items", Value::Array((0..=1 + draw(5, 2) as u64).map(|index| item(10 + index * 4)).collect())),
        ("labels", Value::Map([("channel".to_owned(), CHANNELS[draw(6, CHANNELS.len())].into())].into())),
        ("note", note),
    ])
}

/// Reads and writes orders behind a schema prefix through `apache-avro`, which shares no code with weir.
pub struct OrderSerde {
    schema_id: u32,
    reader: apache_avro::reader::datum::GenericDatumReader<'static>,
    writer: apache_avro::writer::datum::GenericDatumWriter<'static>,
}

impl OrderSerde {
    pub fn new(schema_id: u32) -> Self {
        static PARSED: std::sync::LazyLock<apache_avro::Schema> =
            std::sync::LazyLock::new(|| apache_avro::Schema::parse_str(SCHEMA).expect("order.avsc is valid"));
        let reader = apache_avro::reader::datum::GenericDatumReader::builder(&PARSED)
            .build()
            .expect("order.avsc refers to no other schema");
        let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&PARSED)
            .validate(false)
            .build()
            .expect("order.avsc refers to no other schema");
        Self { schema_id, reader, writer }
    }

    pub fn encode(&self, order: &Value) -> anyhow::Result<Vec<u8>> {
        let mut prefixed = Vec::with_capacity(320);
        prefixed.push(0);
        prefixed.extend(self.schema_id.to_be_bytes());
        self.writer.write_value_ref(&mut prefixed, order)?;
        Ok(prefixed)
    }

    pub fn decode(&self, prefixed: &[u8]) -> anyhow::Result<Value> {
        Ok(self.reader.read_value(&mut prefixed.get(5..).unwrap_or_default())?)
    }
}
