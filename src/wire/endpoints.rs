//! Finds the broker addresses in every answer that has them, and replaces them.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;

use super::api::{self, Call};
use super::reader::Reader;
use super::writer::{Frame, Patcher, Writer};
use super::{Result, fetch, produce, share};

/// A broker, as an answer names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint<'a> {
    pub id: i32,
    pub host: &'a str,
    pub port: i32,
    /// Where the host and the port lie in what was read.
    span: Range<usize>,
}

/// Gives the host and port that a client is told for a broker.
pub trait Advertise {
    fn advertise(&self, broker: &Endpoint) -> Result<(Cow<'_, str>, u16)>;
}

const NODE_ENDPOINTS: usize = 0;

/// Broker settings that spell out addresses.
const ADDRESS_SETTINGS: [&str; 5] = [
    "listeners",
    "advertised.listeners",
    "controller.quorum.voters",
    "controller.quorum.bootstrap.servers",
    "zookeeper.connect",
];

impl<'a> Endpoint<'a> {
    /// What to dial.
    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') && !host.starts_with('[') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    pub fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let id = reader.i32()?;
        let (span, (host, port)) = reader.spanned(|reader| Ok((reader.string()?, reader.i32()?)))?;
        Ok(Self { id, host, port, span })
    }

    pub fn read_with_rack(reader: &mut Reader<'a>) -> Result<Self> {
        let endpoint = Self::read(reader)?;
        reader.skip_string()?;
        Ok(endpoint)
    }

    pub fn replace(&self, patcher: &mut Patcher, names: &impl Advertise) -> Result<()> {
        // "No broker" is id -1 with an empty host.
        if !self.host.is_empty() {
            let (host, port) = names.advertise(self)?;
            patcher.replace(self.span.clone()).string(&host).i32(port.into());
        }
        Ok(())
    }
}

/// Whether answers to this call can hold addresses. Metadata has a module of its own.
pub fn carries_addresses(call: Call) -> bool {
    match call.key {
        api::PRODUCE => call.version >= 10,
        api::FETCH => call.version >= 16,
        api::DESCRIBE_QUORUM => call.version >= 2,
        api::FIND_COORDINATOR
        | api::DESCRIBE_CLUSTER
        | api::DESCRIBE_CONFIGS
        | api::SHARE_FETCH
        | api::SHARE_ACKNOWLEDGE => true,
        _ => false,
    }
}

/// Rewrites an answer for which [`carries_addresses`] holds.
pub fn rewrite(call: Call, response: Bytes, names: &impl Advertise) -> Result<Frame> {
    let mut patcher = Patcher::new(response.clone(), call.is_flexible());
    let mut body = call.response_body(&response)?;
    match call.key {
        api::PRODUCE => {
            let tags_at = produce::Response::parse(call, &response)?.tags_at;
            replace_hints(&response, tags_at, &mut patcher, names)?;
        }
        api::FETCH => {
            let tags_at = fetch::Response::parse(call, &response)?.tags_at;
            replace_hints(&response, tags_at, &mut patcher, names)?;
        }
        api::SHARE_FETCH => {
            let endpoints_at = share::Response::parse(call, &response)?.endpoints_at;
            replace_list(body.starting_at(endpoints_at), &mut patcher, names)?;
        }
        api::SHARE_ACKNOWLEDGE => {
            share::acknowledged(call, &mut body)?;
            replace_list(body, &mut patcher, names)?;
        }
        api::FIND_COORDINATOR => coordinators(call, body)?.iter().try_for_each(|at| at.replace(&mut patcher, names))?,
        api::DESCRIBE_CLUSTER => {
            cluster_members(call, body)?.iter().try_for_each(|at| at.replace(&mut patcher, names))?
        }
        api::DESCRIBE_QUORUM => remove_quorum_listeners(body, &mut patcher)?,
        _ => hide_address_settings(call, body, &mut patcher)?,
    }
    Ok(patcher.finish())
}

pub fn replace_list(mut list: Reader, patcher: &mut Patcher, names: &impl Advertise) -> Result<()> {
    list.skip_structs(|entry| Endpoint::read_with_rack(entry)?.replace(patcher, names))
}

/// Rewrites the KIP-951 leader hints among the tagged fields that end `response`.
pub fn replace_hints(response: &[u8], tags_at: usize, patcher: &mut Patcher, names: &impl Advertise) -> Result<()> {
    if response.len() > tags_at + 1 {
        patcher.replace(tags_at..response.len()).tags(&rewritten_hints(&response[tags_at..], names)?);
    }
    Ok(())
}

pub fn rewritten_hints(tags: &[u8], names: &impl Advertise) -> Result<Vec<(usize, Vec<u8>)>> {
    let mut fields = Vec::new();
    Reader::new(tags, true).tags(|tag, bytes| {
        if tag != NODE_ENDPOINTS {
            return Ok(());
        }
        let brokers = Reader::new(bytes, true).structs(|entry| Ok((Endpoint::read(entry)?, entry.raw_string()?)))?;
        let mut writer = Writer::new(true);
        writer.length(brokers.len());
        for (broker, rack) in brokers {
            let (host, port) = names.advertise(&broker)?;
            let rack = rack.map(String::from_utf8_lossy);
            writer.i32(broker.id).string(&host).i32(port.into()).nullable_string(rack.as_deref()).no_tags();
        }
        fields = vec![(tag, writer.into_vec())];
        Ok(())
    })?;
    Ok(fields)
}

fn coordinators(call: Call, mut body: Reader) -> Result<Vec<Endpoint>> {
    if call.version >= 1 {
        body.skip(4)?;
    }
    if call.version >= 4 {
        return body.structs(|entry| {
            entry.skip_string()?;
            let endpoint = Endpoint::read(entry)?;
            entry.skip(2)?;
            entry.skip_string()?;
            Ok(endpoint)
        });
    }
    body.skip(2)?;
    if call.version >= 1 {
        body.skip_string()?;
    }
    Ok(vec![Endpoint::read(&mut body)?])
}

fn cluster_members(call: Call, mut body: Reader) -> Result<Vec<Endpoint>> {
    body.skip(4 + 2)?;
    body.skip_string()?;
    body.skip(usize::from(call.version >= 1))?; // endpoint type
    body.skip_string()?;
    body.skip(4)?;
    body.structs(|entry| {
        let endpoint = Endpoint::read_with_rack(entry)?;
        entry.skip(usize::from(call.version >= 2))?; // fenced
        Ok(endpoint)
    })
}

/// weir does not proxy controllers, so there is no address to put in place of theirs.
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

/// Makes settings that hold addresses look as passwords do: null and sensitive.
fn hide_address_settings(call: Call, mut body: Reader, patcher: &mut Patcher) -> Result<()> {
    fn setting(entry: &mut Reader, patcher: &mut Patcher) -> Result<bool> {
        let hidden = ADDRESS_SETTINGS.contains(&entry.string()?);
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
            let hidden = setting(entry, patcher)?;
            entry.skip(2)?;
            let (sensitive, _) = entry.spanned(Reader::i8)?;
            if hidden {
                patcher.replace(sensitive).i8(1);
            }
            if call.version >= 1 {
                entry.skip_structs(|synonym| setting(synonym, patcher).and_then(|_| synonym.skip(1)))?;
            }
            if call.version >= 3 {
                entry.skip(1)?;
                entry.skip_string()?;
            }
            Ok(())
        })
    })
}
