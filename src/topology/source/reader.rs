//! Reads a slot's records with weir's own fetcher, or with librdkafka where only that can read them.

use std::time::Duration;

use tokio::runtime::Handle;

use crate::config::Config;
use crate::kafka::{self, ClientError, Connector, Consumer, Delivery, FallbackFetcher, Fetcher, IsolationLevel};

pub struct SourceReader {
    /// The consumer that lists offsets and commits them to the group, whichever fetcher reads.
    pub consumer: Consumer,
    backend: Backend,
}

enum Backend {
    Own(Box<Fetcher>),
    Fallback(FallbackFetcher),
}

impl SourceReader {
    /// Makes a reader, which uses librdkafka if there is no `connector`.
    pub fn new(
        config: &Config,
        group: &str,
        connector: Option<&Connector>,
        tokio: &Handle,
    ) -> Result<Self, ClientError> {
        let backend = match connector {
            Some(connector) => Backend::Own(Box::new(Fetcher::new(config, connector.clone(), tokio.clone()))),
            None => Backend::Fallback(FallbackFetcher::default()),
        };
        let consumer = Consumer::new(&kafka::consumer_settings(config, group, IsolationLevel::ReadCommitted))?;
        Ok(Self { consumer, backend })
    }

    pub fn assign(&mut self, topic: &str, partition: i32, next_offset: i64) -> Result<(), ClientError> {
        match &mut self.backend {
            Backend::Own(fetcher) => fetcher.assign(topic, partition, next_offset),
            Backend::Fallback(fetcher) => fetcher.assign(&self.consumer, topic, partition, next_offset)?,
        }
        Ok(())
    }

    pub fn unassign(&mut self, topic: &str, partition: i32) {
        match &mut self.backend {
            Backend::Own(fetcher) => fetcher.unassign(topic, partition),
            Backend::Fallback(fetcher) => fetcher.unassign(&self.consumer, topic, partition),
        }
    }

    /// Waits for records, and passes to `warn` any error that is being retried.
    ///
    /// The caller must unassign a partition whose delivery has an error, or is not processed to its end.
    pub fn poll(&mut self, wait: Duration, warn: impl Fn(&str)) -> Vec<Delivery> {
        match &mut self.backend {
            Backend::Own(fetcher) => {
                self.consumer.discard_errors();
                if let Some(error) = fetcher.lasting_error() {
                    warn(&error);
                }
                fetcher.poll(wait)
            }
            Backend::Fallback(fetcher) => fetcher.poll(&self.consumer, wait, warn),
        }
    }

    /// Switches to librdkafka permanently. Unassign all partitions first.
    pub fn fall_back(&mut self) {
        self.backend = Backend::Fallback(FallbackFetcher::default());
    }
}
