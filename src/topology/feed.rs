//! Where a slot's records come from: weir's own fetcher, or librdkafka where only that can read them.

use std::time::Duration;

use rdkafka::error::KafkaResult;
use tracing::info;

use super::inputs::{self, Client};
use super::messages::Messages;
use super::runner::Running;
use crate::kafka::{Delivery, Fetcher};

pub struct Feed {
    /// Lists offsets and shows them to the group, whichever reads.
    pub client: Client,
    reader: Reader,
}

enum Reader {
    Batches(Box<Fetcher>),
    Messages(Messages),
}

impl Feed {
    pub fn new(running: &Running) -> anyhow::Result<Self> {
        let config = &running.shared.config;
        let reader = match &running.shared.connector {
            Some(connector) => {
                Reader::Batches(Box::new(Fetcher::new(config, connector.clone(), running.shared.runtime.clone())))
            }
            None => Reader::Messages(Messages::default()),
        };
        Ok(Self { client: inputs::consumer(config, &running.setup.names.prefix, "read_committed")?, reader })
    }

    pub fn assign(&mut self, topic: &str, partition: i32, next: i64) -> KafkaResult<()> {
        match &mut self.reader {
            Reader::Batches(fetcher) => fetcher.assign(topic, partition, next),
            Reader::Messages(messages) => messages.assign(&self.client, topic, partition, next)?,
        }
        Ok(())
    }

    pub fn unassign(&mut self, topic: &str, partition: i32) {
        match &mut self.reader {
            Reader::Batches(fetcher) => fetcher.unassign(topic, partition),
            Reader::Messages(messages) => messages.unassign(&self.client, topic, partition),
        }
    }

    /// A partition must be unassigned if it has a problem, or if not all of its delivery is taken.
    pub fn poll(&mut self, wait: Duration, running: &Running) -> Vec<Delivery> {
        match &mut self.reader {
            Reader::Messages(messages) => messages.poll(&self.client, wait, running),
            Reader::Batches(fetcher) => {
                // Errors pile up in a consumer that nobody polls.
                while self.client.poll(Duration::ZERO).is_some() {}
                fetcher.trouble().iter().for_each(|trouble| running.note_read_trouble(trouble));
                fetcher.poll(wait)
            }
        }
    }

    /// For good. No partition may be assigned.
    pub fn fall_back(&mut self, running: &Running) {
        info!(topology = running.name(), "a broker or a message format is old, so a slot reads record by record");
        self.reader = Reader::Messages(Messages::default());
    }
}
