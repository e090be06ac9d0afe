//! Requests topics' metadata from any one broker, on a connection of weir's own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;

use super::delivery::TopicPartition;
use crate::config::KafkaConfig;
use crate::kafka::client::describe_error_code;
use crate::kafka::transport::Connector;
use crate::wire::api::RequestHeader;
use crate::wire::{TopicId, code, consume, metadata};

const TIMEOUT: Duration = Duration::from_secs(5);

/// A response of this size holds the partitions of the largest topics many times over.
const MAX_RESPONSE: usize = 100 << 20;

const NO_ID: TopicId = [0; 16];

/// The broker to read a partition from.
#[derive(Clone, Copy)]
pub struct ReadReplica {
    pub broker: i32,
    pub leader_epoch: i32,
}

#[derive(Default)]
pub struct Leaders {
    pub addresses: HashMap<i32, String>,
    /// The replica to read from, for each partition that has a leader.
    pub replicas: HashMap<TopicPartition, ReadReplica>,
    /// The topics' ids. There are none unless the brokers take a Fetch request by id.
    pub ids: HashMap<Arc<str>, TopicId>,
    /// The error code of each topic that has one.
    pub errors: HashMap<Arc<str>, i16>,
}

impl Leaders {
    /// Sends a Metadata request. Returns `None` if the broker is too old for weir's own fetches.
    pub async fn request(connector: &Connector, address: &str, topics: &[Arc<str>]) -> Result<Option<Self>> {
        let choices: [&[RequestHeader]; 2] =
            [&[consume::TOPIC_IDS, consume::FETCH_BY_ID], &[consume::LEADERS, consume::FETCH]];
        let Some((call, frame)) = request_metadata(connector, address, &choices, topics).await? else {
            return Ok(None);
        };
        let response = metadata::Response::parse(call, &frame)?;
        let mut leaders = Self::default();
        leaders.addresses.extend(response.brokers.iter().map(|broker| (broker.node_id, broker.address())));
        for topic in response.topics()? {
            let name: Arc<str> = topic.name.into();
            for leader in topic.leaders.iter().filter(|leader| leaders.addresses.contains_key(&leader.leader_id)) {
                let replica = ReadReplica { broker: leader.leader_id, leader_epoch: leader.leader_epoch };
                leaders.replicas.insert(TopicPartition::new(name.clone(), leader.partition), replica);
            }
            if let Some(id) = topic.id.filter(|id| *id != NO_ID) {
                leaders.ids.insert(name.clone(), id);
            }
            if topic.error_code != code::NONE {
                leaders.errors.insert(name, topic.error_code);
            }
        }
        Ok(Some(leaders))
    }
}

/// Returns the topic's id in hex, or `None` if only librdkafka can reach the cluster, or if that has no topic ids.
pub async fn topic_id(config: &KafkaConfig, topic: &str) -> Result<Option<String>> {
    if config.is_secured_by_properties() {
        return Ok(None);
    }
    let connector = Connector::new(config)?;
    let mut found = Ok(None);
    for address in &config.bootstrap_servers {
        found = request_topic_id(&connector, address, topic).await;
        if found.is_ok() {
            break;
        }
    }
    found.with_context(|| format!("cannot look up the id of topic {topic}"))
}

async fn request_topic_id(connector: &Connector, address: &str, topic: &str) -> Result<Option<String>> {
    let Some((call, frame)) = request_metadata(connector, address, &[&[consume::TOPIC_IDS]], &[topic]).await? else {
        return Ok(None);
    };
    let response = metadata::Response::parse(call, &frame)?;
    let found = response.topics()?.pop().context("it names no topic")?;
    if found.error_code != code::NONE {
        bail!(describe_error_code(found.error_code));
    }
    Ok(found.id.filter(|id| *id != NO_ID).map(hex::encode))
}

/// Picks the first of the `choices` whose requests the broker supports all, and sends that one's first request.
async fn request_metadata(
    connector: &Connector,
    address: &str,
    choices: &[&[RequestHeader]],
    topics: &[impl AsRef<str>],
) -> Result<Option<(RequestHeader, Bytes)>> {
    let exchange = async {
        let mut connection = connector.connect(address).await?;
        connection.set_max_response(MAX_RESPONSE);
        let supported = connection.versions().await?;
        let offered = choices.iter().find(|calls| calls.iter().all(|call| supported.supports(*call)));
        let Some(call) = offered.map(|calls| calls[0]) else { return Ok(None) };
        connection
            .send_request(call, consume::metadata_request(call, topics))
            .await
            .map(|response| Some((call, response)))
    };
    let response = tokio::time::timeout(TIMEOUT, exchange).await.context("no answer in 5 s").flatten();
    response.with_context(|| format!("broker {address}"))
}
