//! Clients that send one request at a time, under weir's own login.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::time::timeout;

use super::codec::{decode_response, encode_request};
use crate::config::Config;
use crate::kafka::transport::{Connection, Connector};
use crate::wire::api::RequestHeader;
use crate::wire::api_versions::BrokerVersions;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The `TimeoutMs` of requests that have one, which is within [`RESPONSE_TIMEOUT`].
pub(super) const BROKER_TIMEOUT_MS: i32 = 4000;

/// An error code of a response, with any message that came with it.
#[derive(Debug, thiserror::Error)]
#[error("{error}{}", message.iter().map(|text| format!(" ({text})")).collect::<String>())]
pub struct ErrorCode {
    pub error: ResponseError,
    message: Option<StrBytes>,
}

impl ErrorCode {
    pub fn check(code: i16, message: Option<&StrBytes>) -> Result<(), Self> {
        let message = message.filter(|text| !text.is_empty()).cloned();
        ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(Self { error, message }))
    }

    /// Returns whether a failure is a response with this error.
    pub fn is(failure: &anyhow::Error, error: ResponseError) -> bool {
        failure.downcast_ref::<Self>().is_some_and(|code| code.error == error)
    }
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

/// A client of one broker. It connects when it must, and so also after an error or a cancelled call.
pub struct BrokerClient {
    address: String,
    connector: Connector,
    client_id: String,
    max_response: usize,
    connection: Option<(Connection, BrokerVersions)>,
}

impl BrokerClient {
    /// Sends a request in the newest version that the broker has, and returns the response.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.call_up_to(R::VERSIONS.max, request).await
    }

    pub async fn call_up_to<R: Request>(&mut self, max_version: i16, request: &R) -> Result<R::Response> {
        let response = timeout(RESPONSE_TIMEOUT, self.exchange(max_version, request)).await;
        response.unwrap_or_else(|_| Err(anyhow!("no response in 5 s"))).with_context(|| self.address.clone())
    }

    async fn exchange<R: Request>(&mut self, max_version: i16, request: &R) -> Result<R::Response> {
        let (mut connection, versions) = match self.connection.take() {
            Some(open) => open,
            None => self.connect().await?,
        };
        let api_version = versions.newest(R::KEY, R::VERSIONS.min..=max_version);
        let api_version = api_version.with_context(|| format!("it lacks the API of key {}", R::KEY))?;
        let header = RequestHeader { api_key: R::KEY, api_version, correlation_id: 0 };
        let response = connection.send_request(header, encode_request(header, &self.client_id, request)?).await?;
        self.connection = Some((connection, versions));
        Ok(decode_response(header, &response)?)
    }

    async fn connect(&self) -> Result<(Connection, BrokerVersions)> {
        let mut connection = self.connector.connect(&self.address).await?;
        connection.set_max_response(self.max_response);
        let versions = connection.versions().await?;
        Ok((connection, versions))
    }
}

/// A client of the whole cluster. It knows the brokers from its last Metadata response.
pub struct ClusterClient {
    /// The broker that gets the requests which any broker serves.
    any: BrokerClient,
    bootstrap_servers: Vec<String>,
    addresses: BTreeMap<i32, String>,
    /// The clients that are not lent out, by address.
    idle: BTreeMap<String, BrokerClient>,
    controller: i32,
    attempts: usize,
}

impl ClusterClient {
    pub fn new(config: &Config, connector: &Connector) -> Self {
        let any = BrokerClient {
            address: String::new(),
            connector: connector.clone(),
            client_id: config.namespace.clone(),
            max_response: config.limits.max_response,
            connection: None,
        };
        Self {
            any,
            bootstrap_servers: config.kafka.bootstrap_servers.clone(),
            addresses: BTreeMap::new(),
            idle: BTreeMap::new(),
            controller: -1,
            attempts: 0,
        }
    }

    /// Sends a request that may be repeated to one broker after another, until one responds.
    pub async fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let candidates = Vec::from_iter(self.bootstrap_servers.iter().chain(self.addresses.values()).cloned());
        let mut result = Err(anyhow!("there is no bootstrap server"));
        for _ in 0..=candidates.len() {
            if self.any.connection.is_none() {
                self.any.address.clone_from(&candidates[self.attempts % candidates.len()]);
                self.attempts += 1;
            }
            result = self.any.call(request).await;
            if result.is_ok() {
                break;
            }
        }
        result.context("no broker can be reached")
    }

    /// Lends out the client of a broker, so that several can be called at once. [`Self::give_back`] keeps its connection.
    pub fn lend(&mut self, broker: i32) -> Result<BrokerClient> {
        let address = self.addresses.get(&broker).context("a partition has no leader")?;
        Ok(self.idle.remove(address).unwrap_or_else(|| BrokerClient {
            address: address.clone(),
            connector: self.any.connector.clone(),
            client_id: self.any.client_id.clone(),
            max_response: self.any.max_response,
            connection: None,
        }))
    }

    pub fn give_back(&mut self, client: BrokerClient) {
        self.idle.insert(client.address.clone(), client);
    }

    pub async fn call<R: Request>(&mut self, broker: i32, request: &R) -> Result<R::Response> {
        let mut client = self.lend(broker)?;
        let response = client.call(request).await;
        self.give_back(client);
        response
    }

    /// Sends a request to the controller, or to the broker that stands for it. Such requests are rare, so the connection
    /// is not kept.
    pub async fn call_controller<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.controller()?.call(request).await
    }

    pub(super) fn controller(&mut self) -> Result<BrokerClient> {
        let mut client = self.lend(self.controller)?;
        client.connection = None;
        Ok(client)
    }

    /// Returns the names of all topics that weir may describe.
    pub async fn topic_names(&mut self) -> Result<Vec<String>> {
        let response = self.call_any(&MetadataRequest::default().with_topics(None)).await?;
        Ok(response.topics.iter().filter_map(|topic| Some(topic.name.as_ref()?.to_string())).collect())
    }

    /// Returns the metadata of each of these topics by its name, with the partitions in order. It creates none.
    pub async fn metadata(&mut self, topics: &[&str]) -> Result<BTreeMap<String, MetadataResponseTopic>> {
        let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().map(topic).collect()))
            .with_allow_auto_topic_creation(false);
        let response = self.call_any(&request).await?;
        self.controller = response.controller_id.0;
        self.addresses.clear();
        for broker in response.brokers {
            let host = broker.host.trim_matches(['[', ']']);
            let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
            self.addresses.insert(broker.node_id.0, format!("{host}:{}", broker.port));
        }
        self.idle.retain(|address, _| self.addresses.values().any(|known| known == address));
        let named = |mut topic: MetadataResponseTopic| {
            topic.partitions.sort_by_key(|partition| partition.partition_index);
            Some((topic.name.as_ref()?.to_string(), topic))
        };
        Ok(response.topics.into_iter().filter_map(named).collect())
    }

    /// Returns the metadata of one topic, or its error.
    pub async fn topic(&mut self, name: &str) -> Result<MetadataResponseTopic> {
        let topic = self.metadata(&[name]).await?.remove(name).context("the broker has left the topic out")?;
        ErrorCode::check(topic.error_code, None)?;
        Ok(topic)
    }
}
