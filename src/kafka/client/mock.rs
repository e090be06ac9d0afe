//! librdkafka's in-process cluster, for `weir demo` and for tests.

use rdkafka::producer::DefaultProducerContext;
#[cfg(test)]
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::error::ClientError;

/// A cluster on loopback ports, whose brokers are numbered from 1. It does not fence producers.
pub struct MockCluster(rdkafka::mocking::MockCluster<'static, DefaultProducerContext>);

impl MockCluster {
    pub fn new(brokers: i32) -> Result<Self, ClientError> {
        rdkafka::mocking::MockCluster::new(brokers).map(Self).map_err(ClientError)
    }

    pub fn bootstrap_servers(&self) -> String {
        self.0.bootstrap_servers()
    }

    pub fn create_topic(&self, topic: &str, partitions: i32, replicas: i32) -> Result<(), ClientError> {
        self.0.create_topic(topic, partitions, replicas).map_err(ClientError)
    }
}

#[cfg(test)]
impl MockCluster {
    pub fn set_leader(&self, topic: &str, partition: i32, broker: i32) {
        self.0.partition_leader(topic, partition, Some(broker)).unwrap();
    }

    /// Has the leader name this broker as the preferred read replica.
    pub fn set_follower(&self, topic: &str, partition: i32, broker: i32) {
        self.0.partition_follower(topic, partition, broker).unwrap();
    }

    pub fn stop_broker(&self, broker: i32) {
        self.0.broker_down(broker).unwrap();
    }

    pub fn start_broker(&self, broker: i32) {
        self.0.broker_up(broker).unwrap();
    }

    pub fn limit_fetch_version(&self, newest: i16) {
        self.0.apiversion(RDKafkaApiKey::Fetch, Some(0), Some(newest)).unwrap();
    }

    /// Fails the next Fetch request with FENCED_LEADER_EPOCH, and drops the connection at the one after it.
    pub fn fail_next_two_fetches(&self) {
        let errors =
            [RDKafkaRespErr::RD_KAFKA_RESP_ERR_FENCED_LEADER_EPOCH, RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT];
        self.0.request_errors(RDKafkaApiKey::Fetch, &errors);
    }
}
