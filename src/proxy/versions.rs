//! The API versions that a listener offers. Clients can ignore the offer, so it is enforced too.

use std::ops::RangeInclusive;

use super::close::{CloseReason, Result};
use crate::wire::api::{self, RequestHeader};
use crate::wire::api_versions::BrokerVersions;
use crate::wire::metadata;

/// From v12 a Produce request also adds its partition to the transaction (KIP-890). A wholly
/// dropped batch would add nothing, and the commit would then fail.
pub const NEWEST_PRODUCE_FOR_DROPPING: i16 = 11;

/// The last version of both Produce and Fetch before topic ids (KIP-516).
const NEWEST_WITH_TOPIC_NAMES: i16 = 12;

/// Java and franz-go go by this feature alone, and break if it is offered without Produce v12.
const TRANSACTIONS_V2: &str = "transaction.version";

/// What a listener's pipelines do, which decides the API versions that it offers.
#[derive(Debug, Clone, Copy, Default)]
pub struct VersionPolicy {
    pub reads_produce: bool,
    pub drops_on_produce: bool,
    pub reads_fetch: bool,
}

impl VersionPolicy {
    pub fn advertised(&self, key: i16) -> Option<RangeInclusive<i16>> {
        let newest = api::newest_version(key)?;
        Some(match key {
            api::PRODUCE if self.drops_on_produce => 0..=NEWEST_PRODUCE_FOR_DROPPING,
            // The responses to older fetches have older message formats.
            api::FETCH if self.reads_fetch => 4..=newest,
            api::SHARE_FETCH | api::SHARE_ACKNOWLEDGE => 1..=newest,
            _ => 0..=newest,
        })
    }

    /// Returns the versions to advertise in front of one broker. Topics may be named by id only if that broker can tell
    /// weir their names.
    pub fn advertised_over(&self, broker: &BrokerVersions, key: i16) -> Option<RangeInclusive<i16>> {
        let (oldest, newest) = self.advertised(key)?.into_inner();
        let is_read = (key == api::PRODUCE && self.reads_produce) || (key == api::FETCH && self.reads_fetch);
        if is_read && broker.newest(api::METADATA, metadata::TOPIC_NAMES_VERSIONS).is_none() {
            return Some(oldest..=newest.min(NEWEST_WITH_TOPIC_NAMES));
        }
        Some(oldest..=newest)
    }

    /// Returns the feature to remove from ApiVersions responses.
    pub fn hidden_feature(&self) -> Option<&'static str> {
        self.drops_on_produce.then_some(TRANSACTIONS_V2)
    }

    /// Refuses a request whose version is not offered.
    pub fn check(&self, RequestHeader { api_key: key, api_version: version, .. }: RequestHeader) -> Result {
        let refusal = match self.advertised(key) {
            None => format!("API key {key} is not supported"),
            // Still advertised, as Kafka 4 does: librdkafka compresses only if Produce starts at v0.
            Some(_) if key == api::PRODUCE && version < 3 && self.reads_produce => {
                format!("Produce version {version} is not supported: pipelines need message format 2, from Kafka 0.11")
            }
            // A version that is too new gets a response that names the versions to try.
            Some(_) if key == api::API_VERSIONS && version >= 0 => return Ok(()),
            Some(versions) if versions.contains(&version) => return Ok(()),
            Some(versions) => {
                format!("version {version} of API key {key} is not supported; this listener offers {versions:?}")
            }
        };
        Err(CloseReason::Refused(refusal))
    }
}
