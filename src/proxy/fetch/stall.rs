//! Partitions at which a consumer cannot move on.

use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use crate::proxy::state::{Proxy, Stall};
use crate::rewrite::{BlockReason, BlockedRecord, Chain};
use crate::schema::Lookup;
use crate::wire::batch::BatchError;
use crate::wire::code;

/// How long the response for a stalled partition is delayed. The broker responds at once, as it has data, and
/// without a pause Java and the Python clients fetch again hundreds of times a second.
pub const STALL_DELAY: Duration = Duration::from_millis(500);

/// What the consumer cannot get past.
#[derive(Debug, PartialEq, Eq)]
pub enum StallReason {
    Blocked(BlockedRecord),
    Unreadable(BatchError),
    /// Dead letters cannot be written for now.
    Unwritten,
    /// The broker would copy a share group's records to a queue on which this pipeline does not run.
    CopiedInTheClear {
        queue: Arc<str>,
        pipeline: String,
    },
}

/// Counts and logs a partition that cannot move on. Returns the error code for its consumer, which is none if the cause
/// will pass.
pub fn report_stall(proxy: &Proxy, chain: &Chain, partition: i32, offset: i64, stall_reason: &StallReason) -> i16 {
    let (reason, offset, cause) = match stall_reason {
        StallReason::Unwritten => ("dead_letter", offset, None),
        StallReason::Blocked(blocked) if let BlockReason::Waiting(lookup) = &blocked.reason => match lookup {
            Lookup::Table(_) => ("table", offset, None),
            _ if lookup.is_for_keys() => ("key_service", offset, None),
            _ => ("registry", offset, None),
        },
        StallReason::Blocked(blocked) => ("bad_record", blocked.position, Some(blocked.reason.to_string())),
        StallReason::CopiedInTheClear { queue, pipeline } => {
            let why = format!(
                "the broker would copy its share group's records to {queue}, where pipeline {pipeline} does not run; \
                 add that topic to the pipeline, or turn errors.deadletterqueue.copy.record.enable off"
            );
            ("broker_copy", offset, Some(why))
        }
        StallReason::Unreadable(error) => ("bad_batch", offset, Some(error.to_string())),
    };
    proxy.metrics.fetch_stalls.with_label_values(&[reason]).inc();
    let why = cause.clone().unwrap_or_else(|| match stall_reason {
        StallReason::Blocked(blocked) => blocked.reason.to_string(),
        _ => "its dead letter cannot be written for now".to_owned(),
    });
    let stall = Stall { topic: chain.topic().to_string(), partition, offset, why };
    proxy.consumers.stalls.insert((chain.topic().clone(), partition), stall);
    let Some(cause) = cause else { return code::NONE };
    if proxy.log_throttle.should_log(&format!("{} {partition} {offset}", chain.topic())) {
        warn!(topic = &**chain.topic(), partition, offset, "a consumer cannot get past a record: {cause}");
    }
    code::CORRUPT_MESSAGE
}
