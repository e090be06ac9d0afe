//! Which pipelines a connection's topics get, also where it names them only by id.

use std::collections::HashMap;
use std::sync::Arc;

use super::Upstream;
use crate::config::Direction;
use crate::proxy::close::{MalformedBy, Peer, Result};
use crate::proxy::route::Route;
use crate::wire::{TopicId, TopicRef, api, code, metadata};

/// A connection that names more topics than this starts its cache again.
const MAX_CACHED: usize = 10_000;

/// No topic has a longer name.
const LONGEST_NAME: usize = 249;

/// One connection's cache of routes.
#[derive(Default)]
pub struct Routes {
    produce: HashMap<TopicRef, Route>,
    fetch: HashMap<TopicRef, Route>,
}

impl Routes {
    /// Returns the route of each topic, in their order.
    pub async fn resolve(
        &mut self,
        upstream: &mut Upstream<'_>,
        direction: Direction,
        topics: &[&TopicRef],
    ) -> Result<Vec<Route>> {
        let listener = upstream.listener;
        let cache = if direction == Direction::Produce { &mut self.produce } else { &mut self.fetch };
        let known = &listener.proxy.brokers.topic_names;
        // The client may have learnt an id before weir started, or through another weir.
        let unknown = topics.iter().filter_map(|topic| match topic {
            TopicRef::Id(id) if !cache.contains_key(topic) && !known.contains_key(id) => Some(*id),
            _ => None,
        });
        let unknown: Vec<_> = unknown.collect();
        let looked_up = look_up_names(upstream, &unknown).await?;
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        let principal = upstream.client.sasl.principal.as_ref();
        let route = |topic: &&TopicRef| {
            if let Some(route) = cache.get(topic) {
                return route.clone();
            }
            let name = match topic {
                TopicRef::Name(name) if name.len() > LONGEST_NAME => Err(code::UNKNOWN_TOPIC_OR_PARTITION),
                TopicRef::Name(name) => Ok(name.clone()),
                TopicRef::Id(id) => match looked_up.get(id) {
                    Some(name) => name.clone(),
                    None => known.get(id).ok_or(code::UNKNOWN_TOPIC_ID),
                },
            };
            let name = match name {
                Ok(name) => name,
                Err(error) => return Route::Unknown(error),
            };
            if direction == Direction::Produce && listener.proxy.views.contains(&name) {
                return Route::ReadOnly(name);
            }
            let chain = listener.proxy.pipelines.chain(&listener.config.name, direction, &name, principal);
            let route = chain.map_or(Route::Plain(name), |chain| Route::Through(Arc::new(chain)));
            if cache.len() < MAX_CACHED {
                cache.insert((*topic).clone(), route.clone());
            }
            route
        };
        Ok(topics.iter().map(route).collect())
    }
}

/// Requests the names of topic ids from the broker. Returns the name, or an error code, for each that it knows.
async fn look_up_names(
    upstream: &mut Upstream<'_>,
    ids: &[TopicId],
) -> Result<HashMap<TopicId, Result<Arc<str>, i16>>> {
    // To the broker, a zero id means "by name", and a null name then closes the connection.
    let ids: Vec<_> = ids.iter().copied().filter(|id| *id != [0; 16]).collect();
    let mut names = HashMap::new();
    if ids.is_empty() {
        return Ok(names);
    }
    let Some(version) = upstream.version(api::METADATA, metadata::TOPIC_NAMES_VERSIONS).await? else {
        return Ok(names);
    };
    let (header, request) = metadata::topic_names_request(version, &ids);
    let response = upstream.request(header, request).await?;
    let topics = metadata::Response::parse(header, &response).and_then(metadata::Response::topics);
    for topic in topics.malformed_by(Peer::Broker)? {
        let Some(id) = topic.id else { continue };
        if topic.error_code == code::TOPIC_AUTHORIZATION_FAILED {
            names.insert(id, Err(topic.error_code));
        } else if !topic.name.is_empty() {
            // An id never comes to name another topic.
            upstream.listener.proxy.brokers.topic_names.insert(id, topic.name.into());
            names.insert(id, Ok(topic.name.into()));
        }
    }
    Ok(names)
}
