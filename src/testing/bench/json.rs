//! The JSON baseline, which works on `serde_json` values.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Baseline, mask_card};
use crate::schema::Format;
use crate::testing::orders;

const SCHEMA_PREFIX: [u8; 5] = [0, 0, 0, 0, 1];

struct Values {
    schema: String,
}

pub fn baseline() -> Result<Box<dyn Baseline>> {
    let object = |title: &str, properties: Value| {
        let required: Vec<_> = properties.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect();
        json!({ "title": title, "type": "object", "properties": properties, "required": required })
    };
    let [text, integer, number] = ["string", "integer", "number"].map(|name| json!({ "type": name }));
    let personal = json!({ "type": "string", "confluent:tags": ["PII"] });
    let item = object("Item", json!({ "sku": text, "title": text, "quantity": integer, "price": number }));
    let properties = json!({
        "id": integer,
        "placedAt": integer,
        "status": { "enum": ["NEW", "PAID", "SHIPPED", "TEST"] },
        "customer": object("Customer", json!({ "name": text, "email": personal, "country": text })),
        "card": personal,
        "amount": number,
        "currency": text,
        "items": { "type": "array", "items": item },
        "labels": { "type": "object", "additionalProperties": text },
        "note": { "type": ["null", "string"] },
    });
    Ok(Box::new(Values { schema: object("Order", properties).to_string() }))
}

fn prefixed(order: &Value) -> Result<Vec<u8>> {
    let mut prefixed = Vec::with_capacity(640);
    prefixed.extend(SCHEMA_PREFIX);
    serde_json::to_writer(&mut prefixed, order)?;
    Ok(prefixed)
}

impl Baseline for Values {
    fn name(&self) -> &'static str {
        "serde_json values"
    }

    fn schema(&self) -> (Format, &str) {
        (Format::Json, &self.schema)
    }

    fn order(&self, id: u64) -> Result<Vec<u8>> {
        prefixed(&orders::order(id).try_into()?)
    }

    fn run(&self, value: &[u8]) -> Result<Option<Vec<u8>>> {
        let json = value.strip_prefix(&SCHEMA_PREFIX).context("an order has a schema prefix")?;
        let mut order: Value = serde_json::from_slice(json)?;
        if !order["amount"].as_f64().is_some_and(|amount| amount > 100.0) {
            return Ok(None);
        }
        if let Some(Value::String(card)) = order.get_mut("card") {
            mask_card(card);
        }
        prefixed(&order).map(Some)
    }
}
