//! The Avro baseline, which works on `apache-avro` values.

use anyhow::{Result, bail};
use apache_avro::types::Value;

use super::{Baseline, mask_card};
use crate::schema::Format;
use crate::testing::orders::{self, OrderSerde};

pub fn baseline() -> Result<Box<dyn Baseline>> {
    Ok(Box::new(OrderSerde::new(1)))
}

impl Baseline for OrderSerde {
    fn name(&self) -> &'static str {
        "apache-avro values"
    }

    fn schema(&self) -> (Format, &str) {
        (Format::Avro, orders::SCHEMA)
    }

    fn order(&self, id: u64) -> Result<Vec<u8>> {
        self.encode(&orders::order(id))
    }

    fn run(&self, value: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut order = self.decode(value)?;
        let Value::Record(fields) = &mut order else { bail!("an order is a record") };
        let is_large = |value: &Value| matches!(value, Value::Double(amount) if *amount > 100.0);
        if !fields.iter().any(|(name, value)| name == "amount" && is_large(value)) {
            return Ok(None);
        }
        if let Some((_, Value::String(card))) = fields.iter_mut().find(|(name, _)| name == "card") {
            mask_card(card);
        }
        self.encode(&order).map(Some)
    }
}
