//! Gives a producer's retry the verdict of its first attempt, although a table has changed since.
//!
//! The sequence table knows which records the first attempt kept, also after a restart. The batch runs again on ever
//! earlier states of the rows that it looks up, until it keeps the same ones.

use std::sync::Arc;

use super::admit::ProcessedBatch;
use super::context::ProduceContext;
use crate::proxy::close::Result;
use crate::proxy::sequence::{BatchVerdict, Key};
use crate::rewrite::{BatchInput, BatchOutput};
use crate::table::Rewind;

/// The most changes that are undone for one batch.
const MAX_REWINDS: usize = 1000;

/// Returns the batch as its first attempt was processed, or else as it is processed now.
pub async fn restore<'a>(
    context: &mut ProduceContext<'_, '_>,
    input: BatchInput,
    processed: ProcessedBatch<'a>,
) -> Result<ProcessedBatch<'a>> {
    let target = processed.target;
    let connection = context.upstream.client.connection_id;
    let incoming = processed.to_incoming(connection);
    let key = Key::new(processed.header.producer.id, target.chain.topic(), target.index);
    let first = context.producers.sequences.with(|table, _| table.renumbered(&key)?.unresolved_selection(&incoming));
    let Some(first) = first else { return Ok(processed) };
    // With no verdict, the client tries again.
    let is_final =
        |verdict| verdict == BatchVerdict::Keep(first) || matches!(verdict, BatchVerdict::Later | BatchVerdict::Unread);
    if is_final(incoming.verdict) {
        return Ok(processed);
    }
    let mut rewind = Arc::new(Rewind::none());
    for _ in 0..MAX_REWINDS {
        let output = context.rewriter.rewrite_rewound(target.chain, &input, &rewind).await?;
        let size = output.iter().flatten().map(BatchOutput::size).sum();
        let earlier = ProcessedBatch::new(target, input.batch.clone(), output);
        if is_final(earlier.to_incoming(connection).verdict) {
            return Ok(earlier);
        }
        context.rewriter.refund(size);
        let Some(further) = rewind.further() else { break };
        rewind = Arc::new(further);
        tokio::task::yield_now().await;
    }
    Ok(processed)
}
