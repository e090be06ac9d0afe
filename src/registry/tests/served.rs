//! Runs pipelines against a registry over HTTP, as the proxy does.

use super::*;
use crate::pipeline::tests::{batch_of_records, chain, values_of};
use crate::pipeline::{BatchInput, BlockReason, Budget, Mode, RequestContext};
use crate::wire::record::Record;

/// What became of a value: its new bytes, or why it is bad.
pub type Fate = Result<Vec<u8>, String>;

/// Runs one record of the topic `orders` through a pipeline with these keys. `None` if it waits.
pub async fn try_record(registry: &Registry, keys: &str, record: Record<'_>) -> Option<Fate> {
    let chain = chain(keys);
    let jobs = [BatchInput::new(batch_of_records(vec![record]), 0, Mode::Produce)];
    let room = Budget { allowance: 1 << 20, batch_limit: 1 << 20 };
    loop {
        let mut progress = chain.rewrite(&jobs, RequestContext { catalog: registry, client_id: b"", now: 0 }, room);
        if progress.questions.is_empty() {
            let rewritten = progress.rewritten.remove(0).unwrap();
            return Some(match rewritten.blocked.first().map(|blocked| &blocked.obstacle) {
                Some(BlockReason::Bad(_, fault)) => Err(fault.message.to_string()),
                _ => Ok(values_of(rewritten.batch.as_ref()).pop().and_then(|(_, value)| value).unwrap_or_default()),
            });
        }
        if !registry.settle(&progress.questions, true).await {
            return None;
        }
    }
}

pub async fn run(registry: &Registry, keys: &str, value: &[u8]) -> Fate {
    try_record(registry, keys, Record { value: Some(value), ..Record::default() }).await.unwrap()
}

/// An Avro record of strings. A name that ends in `!` has the tag `PII`.
pub fn strings(names: &[&str]) -> String {
    let field = |name: &&str| match name.strip_suffix('!') {
        Some(name) => json!({ "name": name, "type": "string", "confluent:tags": ["PII"] }),
        None => json!({ "name": name, "type": "string" }),
    };
    json!({ "type": "record", "name": "Row", "fields": Vec::from_iter(names.iter().map(field)) }).to_string()
}

/// A value of such a record.
pub fn row(id: u8, texts: &[&str]) -> Vec<u8> {
    let mut value = vec![0, 0, 0, 0, id];
    for text in texts {
        value.push(text.len() as u8 * 2);
        value.extend(text.as_bytes());
    }
    value
}

/// Makes the cached reply to a question older.
pub fn age(registry: &Registry, question: &Lookup, seconds: u64) {
    let (answer, since) = registry.0.cache.get(question).unwrap();
    registry.0.cache.insert_at(question.clone(), answer, since - Duration::from_secs(seconds));
}
