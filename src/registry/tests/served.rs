//! Runs pipelines against a registry over HTTP, as the proxy does.

use super::*;
use crate::engine::context::RequestContext;
use crate::rewrite::tests::{batch_of_records, chain, values_of};
use crate::rewrite::{BatchInput, BlockReason, Budget, Mode};
use crate::wire::record::Record;

/// The result for a value: its new bytes, or why it is bad.
pub type RecordResult = Result<Vec<u8>, String>;

/// Runs one record of the topic `orders` through a pipeline with these keys. Returns `None` if it waits.
pub async fn try_record(registry: &Registry, keys: &str, record: Record<'_>) -> Option<RecordResult> {
    let chain = chain(keys);
    let jobs = [BatchInput::new(batch_of_records(vec![record]), 0, Mode::Produce)];
    let budget = Budget { total: 1 << 20, batch_limit: 1 << 20 };
    loop {
        let mut progress = chain.rewrite(&jobs, RequestContext { catalog: registry, client_id: b"", now: 0 }, budget);
        if progress.lookups.is_empty() {
            let rewritten = progress.outputs.remove(0).unwrap();
            return Some(match rewritten.blocked.first().map(|blocked| &blocked.reason) {
                Some(BlockReason::Bad(_, error)) => Err(error.message.to_string()),
                _ => Ok(values_of(rewritten.batch.as_ref()).pop().and_then(|(_, value)| value).unwrap_or_default()),
            });
        }
        if !registry.resolve(&progress.lookups, true).await {
            return None;
        }
    }
}

pub async fn run(registry: &Registry, keys: &str, value: &[u8]) -> RecordResult {
    try_record(registry, keys, Record { value: Some(value), ..Record::default() }).await.unwrap()
}

/// Returns the schema of an Avro record of strings. A name that ends in `!` has the tag `PII`.
pub fn strings(names: &[&str]) -> String {
    let field = |name: &&str| match name.strip_suffix('!') {
        Some(name) => json!({ "name": name, "type": "string", "confluent:tags": ["PII"] }),
        None => json!({ "name": name, "type": "string" }),
    };
    json!({ "type": "record", "name": "Row", "fields": Vec::from_iter(names.iter().map(field)) }).to_string()
}

/// Returns a value of a schema from [`strings`].
pub fn row(id: u8, texts: &[&str]) -> Vec<u8> {
    let mut value = vec![0, 0, 0, 0, id];
    for text in texts {
        value.push(text.len() as u8 * 2);
        value.extend(text.as_bytes());
    }
    value
}

/// Makes the cached result of a lookup older.
pub fn age(registry: &Registry, lookup: &Lookup, seconds: u64) {
    let Cached { value, fetched_at } = registry.0.results.get(lookup).unwrap();
    registry.0.results.insert_at(lookup.clone(), value, fetched_at - Duration::from_secs(seconds));
}
