//! A stateful processor: it keeps each account's balance, and declines a payment that would overdraw it.
//!
//! No aggregate can do this, as whether a payment counts depends on those before it.

use serde::Deserialize;
use weir::arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch};
use weir::arrow::datatypes::{DataType, Int64Type};
use weir::arrow::error::ArrowError;
use weir::processor::{KernelOutput, KeyedStore, Processor, ProcessorEffects};

/// The processor's config, as in `balance = { overdraft = 100 }`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Balance {
    /// How far below zero a balance may go.
    overdraft: i64,
}

impl Processor for Balance {
    fn effects(&self) -> ProcessorEffects {
        ProcessorEffects::new()
            .key("account", "account", DataType::Utf8)
            .reads("amount", DataType::Int64)
            .writes("balance", DataType::Int64)
            .writes("declined", DataType::Boolean)
    }

    fn process(
        &self,
        input: &RecordBatch,
        store: &mut KeyedStore,
        output: &mut KernelOutput,
    ) -> Result<(), ArrowError> {
        let stored = store.get("balance").and_then(<[u8]>::first_chunk);
        let mut balance = stored.map_or(0, |bytes| i64::from_be_bytes(*bytes));
        let mut balances = Vec::new();
        let mut declined = Vec::new();
        for amount in input.column(0).as_primitive::<Int64Type>() {
            let next = amount.and_then(|amount| balance.checked_add(amount)).filter(|next| *next >= -self.overdraft);
            balance = next.unwrap_or(balance);
            balances.push(balance);
            declined.push(next.is_none());
        }
        store.put("balance", balance.to_be_bytes());
        output.set("balance", Int64Array::from(balances));
        output.set("declined", BooleanArray::from(declined));
        Ok(())
    }
}
