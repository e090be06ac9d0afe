//! Finds the broker addresses in every response that has them, and replaces them.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;

use super::api::{self, RequestHeader};
use super::{fetch, produce, share};
use crate::wire::primitives::Result;
use crate::wire::primitives::reader::Reader;
use crate::wire::primitives::writer::{Frame, Patcher, Writer};

/// A broker, as a response names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint<'a> {
    pub node_id: i32,
    pub host: &'a str,
    pub port: i32,
    /// Where the host and the port lie in what was read.
    span: Range<usize>,
}

/// Maps a broker to the host and port that a client is told for it.
pub trait Advertise {
    fn advertise(&self, broker: &Endpoint) -> Result<(Cow<'_, str>, u16)>;
}

const NODE_ENDPOINTS: usize = 0;

/// The broker configs that hold addresses.
const ADDRESS_CONFIGS: [&str; 5] = [
    "listeners",
    "advertised.listeners",
    "controller.quorum.voters",
    "controller.quorum.bootstrap.servers",
    "zookeeper.connect",
];

impl<'a> Endpoint<'a> {
    /// Returns the `host:port` to connect to.
    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') && !host.starts_with('[') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    pub fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let id = reader.i32()?;
        let (span, (host, port)) = reader.spanned(|reader| Ok((reader.string()?, reader.i32()?)))?;
        Ok(Self { node_id: id, host, port, span })
    }

    pub fn read_with_rack(reader: &mut Reader<'a>) -> Result<Self> {
        let endpoint = Self::read(reader)?;
        reader.skip_string()?;
        Ok(endpoint)
    }

    pub fn replace(&self, patcher: &mut Patcher, advertiser: &impl Advertise) -> Result<()> {
        // "No broker" is id -1 with an empty host.
        if !self.host.is_empty() {
            let (host, port) = advertiser.advertise(self)?;
            patcher.replace(self.span.clone()).string(&host).i32(port.into());
        }
        Ok(())
    }
}

/// Returns whether responses to this request can hold addresses. Metadata has a module of its own.
pub fn carries_addresses(header: RequestHeader) -> bool {
    match header.api_key {
        api::PRODUCE => header.api_version >= 10,
        api::FETCH => header.api_version >= 16,
        api::DESCRIBE_QUORUM => header.api_version >= 2,
        api::FIND_COORDINATOR
        | api::DESCRIBE_CLUSTER
        | api::DESCRIBE_CONFIGS
        | api::SHARE_FETCH
        | api::SHARE_ACKNOWLEDGE => true,
        _ => false,
    }
}

/// Rewrites a response for which [`carries_addresses`] holds.
pub fn rewrite(header: RequestHeader, response: Bytes, advertiser: &impl Advertise) -> Result<Frame> {
    let mut patcher = Patcher::new(response.clone(), header.is_flexible());
    let mut body = header.response_body(&response)?;
    match header.api_key {
        api::PRODUCE => {
            let tags_at = produce::Response::parse(header, &response)?.tags_at;
            replace_hints(&response, tags_at, &mut patcher, advertiser)?;
        }
        api::FETCH => {
            let tags_at = fetch::Response::parse(header, &response)?.tags_at;
            replace_hints(&response, tags_at, &mut patcher, advertiser)?;
        }
        api::SHARE_FETCH => {
            let endpoints_at = share::Response::parse(header, &response)?.endpoints_at;
            replace_node_endpoints(body.starting_at(endpoints_at), &mut patcher, advertiser)?;
        }
        api::SHARE_ACKNOWLEDGE => {
            share::acknowledged(header, &mut body)?;
            replace_node_endpoints(body, &mut patcher, advertiser)?;
        }
        api::FIND_COORDINATOR => {
            for coordinator in coordinators(header, body)? {
                coordinator.replace(&mut patcher, advertiser)?;
            }
        }
        api::DESCRIBE_CLUSTER => {
            for broker in cluster_brokers(header, body)? {
                broker.replace(&mut patcher, advertiser)?;
            }
        }
        api::DESCRIBE_QUORUM => remove_quorum_listeners(body, &mut patcher)?,
        _ => hide_address_configs(header, body, &mut patcher)?,
    }
    Ok(patcher.finish())
}

/// Replaces the addresses in a `NodeEndpoints` array.
pub fn replace_node_endpoints(mut list: Reader, patcher: &mut Patcher, advertiser: &impl Advertise) -> Result<()> {
    list.skip_structs(|entry| Endpoint::read_with_rack(entry)?.replace(patcher, advertiser))
}

/// Rewrites the KIP-951 leader hints among the tagged fields that end `response`.
pub fn replace_hints(
    response: &[u8],
    tags_at: usize,
    patcher: &mut Patcher,
    advertiser: &impl Advertise,
) -> Result<()> {
    if response.len() > tags_at + 1 {
        patcher.replace(tags_at..response.len()).tags(&rewritten_hints(&response[tags_at..], advertiser)?);
    }
    Ok(())
}

/// Returns the `NodeEndpoints` field of `tags` with its addresses replaced. Other tagged fields are left out.
pub fn rewritten_hints(tags: &[u8], advertiser: &impl Advertise) -> Result<Vec<(usize, Vec<u8>)>> {
    let mut fields = Vec::new();
    Reader::new(tags, true).tags(|tag, bytes| {
        if tag != NODE_ENDPOINTS {
            return Ok(());
        }
        let brokers = Reader::new(bytes, true).structs(|entry| Ok((Endpoint::read(entry)?, entry.raw_string()?)))?;
        let mut writer = Writer::new(true);
        writer.length(brokers.len());
        for (broker, rack) in brokers {
            let (host, port) = advertiser.advertise(&broker)?;
            let rack = rack.map(String::from_utf8_lossy);
            writer.i32(broker.node_id).string(&host).i32(port.into()).nullable_string(rack.as_deref()).no_tags();
        }
        fields = vec![(tag, writer.into_vec())];
        Ok(())
    })?;
    Ok(fields)
}

fn coordinators(header: RequestHeader, mut body: Reader) -> Result<Vec<Endpoint>> {
    if header.api_version >= 1 {
        body.skip(4)?; // ThrottleTimeMs
    }
    if header.api_version >= 4 {
        return body.structs(|entry| {
            entry.skip_string()?;
            let endpoint = Endpoint::read(entry)?;
            entry.skip(2)?;
            entry.skip_string()?;
            Ok(endpoint)
        });
    }
    body.skip(2)?;
    if header.api_version >= 1 {
        body.skip_string()?;
    }
    Ok(vec![Endpoint::read(&mut body)?])
}

fn cluster_brokers(header: RequestHeader, mut body: Reader) -> Result<Vec<Endpoint>> {
    body.skip(4 + 2)?; // ThrottleTimeMs, ErrorCode
    body.skip_string()?; // ErrorMessage
    body.skip(usize::from(header.api_version >= 1))?; // EndpointType
    body.skip_string()?; // ClusterId
    body.skip(4)?; // ControllerId
    body.structs(|entry| {
        let endpoint = Endpoint::read_with_rack(entry)?;
        entry.skip(usize::from(header.api_version >= 2))?; // IsFenced
        Ok(endpoint)
    })
}

/// Empties the listeners of a DescribeQuorum response. weir does not proxy controllers, so it has no address to replace
/// theirs with.
fn remove_quorum_listeners(mut body: Reader, patcher: &mut Patcher) -> Result<()> {
    const REPLICA_STATE: usize = 4 + 16 + 8 + 8 + 8;
    body.skip(2)?;
    body.skip_string()?;
    body.skip_structs(|topic| {
        topic.skip_string()?;
        topic.skip_structs(|partition| {
            partition.skip(4 + 2)?;
            partition.skip_string()?;
            partition.skip(4 + 4 + 8)?;
            partition.skip_structs(|voter| voter.skip(REPLICA_STATE))?;
            partition.skip_structs(|observer| observer.skip(REPLICA_STATE))
        })
    })?;
    body.skip_structs(|node| {
        node.skip(4)?;
        let (listeners, ()) = node.spanned(|node| {
            node.skip_structs(|listener| {
                listener.skip_string()?;
                listener.skip_string()?;
                listener.skip(2)
            })
        })?;
        patcher.replace(listeners).length(0);
        Ok(())
    })
}

/// Makes the configs that hold addresses look as passwords do: null and sensitive.
fn hide_address_configs(header: RequestHeader, mut body: Reader, patcher: &mut Patcher) -> Result<()> {
    fn hide_value(entry: &mut Reader, patcher: &mut Patcher) -> Result<bool> {
        let hidden = ADDRESS_CONFIGS.contains(&entry.string()?);
        let (value, ()) = entry.spanned(Reader::skip_string)?;
        if hidden {
            patcher.replace(value).nullable_string(None);
        }
        Ok(hidden)
    }
    body.skip(4)?;
    body.skip_structs(|resource| {
        resource.skip(2)?;
        resource.skip_string()?;
        resource.skip(1)?;
        resource.skip_string()?;
        resource.skip_structs(|entry| {
            let hidden = hide_value(entry, patcher)?;
            entry.skip(2)?;
            let (sensitive, _) = entry.spanned(Reader::i8)?;
            if hidden {
                patcher.replace(sensitive).i8(1);
            }
            if header.api_version >= 1 {
                entry.skip_structs(|synonym| hide_value(synonym, patcher).and_then(|_| synonym.skip(1)))?;
            }
            if header.api_version >= 3 {
                entry.skip(1)?;
                entry.skip_string()?;
            }
            Ok(())
        })
    })
}
