//! The key topics, which hold a data key for each person, and the erasure of those keys.

mod format;
mod reader;
mod writer;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
pub use reader::KeyReader;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{info, warn};
pub use writer::KeyWriter;
use writer::Timeline;

use crate::config::Config;
use crate::kafka::Connector;
use crate::kafka::rpc::{ErrorCode, Outage};
use crate::kms::{Keyring, PersonKey};
use crate::metrics::Metrics;

/// The pause after a failure to read or to write.
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// The most keys in one batch, which then stays below a broker's default size limit.
const MAX_KEYS_PER_BATCH: usize = 2000;

/// How often the writer looks whether an erased key waits for its segment to be rolled.
const ROLL_CHECK_EVERY: Duration = Duration::from_secs(5);

/// Whether new keys are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    ReadWrite,
    /// New keys stay in memory, for a dry run.
    ReadOnly,
}

/// Starts a task for each `[keys.NAME]`, which does nothing until a record needs a person's key.
pub fn serve(config: &Config, connector: &Connector, metrics: &Metrics, access: Access, tasks: &mut JoinSet<()>) {
    for keyring in config.keys.iter().map(Keyring::shared) {
        let Some(topic) = keyring.config().topic.clone() else { continue };
        let reader = KeyReader::new(config, connector, metrics, keyring.clone(), &topic);
        let writer = KeyWriter::new(config, connector, metrics, keyring.clone(), &topic);
        let task = KeyTopic { keyring, topic, access, timeline: Mutex::default() };
        tasks.spawn(async move {
            task.keyring.people.first_need.cancelled().await;
            tokio::join!(Box::pin(task.read_forever(reader)), Box::pin(task.write_forever(writer)));
        });
    }
}

struct KeyTopic {
    keyring: Arc<Keyring>,
    topic: String,
    access: Access,
    timeline: Mutex<Timeline>,
}

impl KeyTopic {
    async fn read_forever(&self, mut reader: KeyReader) {
        let people = &self.keyring.people;
        let mut outage = Outage::default();
        loop {
            let result = reader.advance(&mut |at, is_erasure| self.timeline.lock().note(at, is_erasure)).await;
            let is_absent =
                result.as_ref().is_err_and(|cause| ErrorCode::is(cause, ResponseError::UnknownTopicOrPartition));
            if is_absent && self.access == Access::ReadOnly {
                people.note_read(Some(std::time::Instant::now()));
            } else if !(is_absent && people.has_wanted()) {
                // The writer is about to create a topic that is absent while people wait for keys.
                self.log_health("read", &result, &mut outage);
                if result.is_err() {
                    people.note_failed_read();
                }
            }
            if result.is_err() {
                sleep(RETRY_AFTER).await;
            }
        }
    }

    async fn write_forever(&self, mut writer: KeyWriter) {
        let people = &self.keyring.people;
        let mut outage = Outage::default();
        let mut roll_check = tokio::time::interval(ROLL_CHECK_EVERY);
        loop {
            let wanted = tokio::select! {
                wanted = people.wanted(MAX_KEYS_PER_BATCH) => wanted,
                _ = roll_check.tick(), if self.access == Access::ReadWrite => {
                    let timeline = *self.timeline.lock();
                    writer.roll_if_due(timeline).await;
                    continue;
                }
            };
            let result = match self.access {
                Access::ReadWrite => writer.store_keys_of(&wanted).await,
                Access::ReadOnly => {
                    people.until_current(|_| true).await;
                    let keys = wanted.iter().filter_map(|person| PersonKey::generate(*person).ok());
                    keys.for_each(|key| people.table.write().insert(key));
                    Ok(())
                }
            };
            self.log_health("written", &result, &mut outage);
            if result.is_ok() {
                people.note_written(&wanted);
            } else {
                people.note_failed_write();
                sleep(RETRY_AFTER).await;
            }
        }
    }

    /// Logs the start and the end of an outage, and each change of its cause.
    fn log_health<T>(&self, participle: &str, result: &Result<T>, outage: &mut Outage) {
        let topic = &self.topic;
        match result {
            Err(cause) if outage.note(cause) => {
                let cause = format!("{cause:#}");
                warn!(topic, cause, "the key topic cannot be {participle}, so records that need it wait");
            }
            Ok(_) if outage.end() => info!(topic, "the key topic can be {participle} again"),
            _ => {}
        }
    }
}
