//! Which pipelines a connection's topics get, also where it names them only by id.

use std::collections::HashMap;
use std::sync::Arc;

use super::closed::{Blame, Flow, Peer};
use super::requests::Requests;
use crate::config::Direction;
use crate::pipeline::Chain;
use crate::wire::{TopicId, TopicRef, api, code, metadata};

/// A connection that names more topics than this starts its cache again.
const MAX_CACHED: usize = 10_000;

/// No topic has a longer name.
const LONGEST_NAME: usize = 249;

#[derive(Clone)]
pub enum Route {
    Plain(Arc<str>),
    Through(Arc<Chain>),
    /// It is not known which topic this is, so its records may not pass. They get this error.
    Unknown(i16),
}

#[derive(Default)]
pub struct Routes {
    produce: HashMap<TopicRef, Route>,
    fetch: HashMap<TopicRef, Route>,
}

impl Routes {
    fn of(&mut self, direction: Direction) -> &mut HashMap<TopicRef, Route> {
        if direction == Direction::Produce { &mut self.produce } else { &mut self.fetch }
    }
}

impl Requests<'_> {
    /// The route of each topic, in their order.
    pub(super) async fn route(&mut self, direction: Direction, topics: &[&TopicRef]) -> Flow<Vec<Route>> {
        let (listener, cache) = (self.listener, self.routes.of(direction));
        let known = &listener.proxy.topic_names;
        // The client may have learnt an id before weir started, or through another weir.
        let unknown = topics.iter().filter_map(|topic| match topic {
            TopicRef::Id(id) if !cache.contains_key(topic) && !known.contains_key(id) => Some(*id),
            _ => None,
        });
        let unknown: Vec<_> = unknown.collect();
        let looked_up = self.look_up_names(&unknown).await?;
        let cache = self.routes.of(direction);
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        let route = |topic: &&TopicRef| {
            if let Some(route) = cache.get(topic) {
                return route.clone();
            }
            let name = match topic {
                TopicRef::Name(name) if name.len() > LONGEST_NAME => Err(code::UNKNOWN_TOPIC_OR_PARTITION),
                TopicRef::Name(name) => Ok(name.clone()),
                TopicRef::Id(id) => {
                    looked_up.get(id).cloned().or_else(|| known.get(id).map(Ok)).unwrap_or(Err(code::UNKNOWN_TOPIC_ID))
                }
            };
            name.map_or_else(Route::Unknown, |name| {
                let chain = listener.proxy.pipelines.chain(
                    &listener.config.name,
                    direction,
                    &name,
                    self.session.login.principal.as_ref(),
                );
                let route = chain.map_or(Route::Plain(name), |chain| Route::Through(Arc::new(chain)));
                if cache.len() < MAX_CACHED {
                    cache.insert((*topic).clone(), route.clone());
                }
                route
            })
        };
        Ok(topics.iter().map(route).collect())
    }

    async fn look_up_names(&mut self, ids: &[TopicId]) -> Flow<HashMap<TopicId, Result<Arc<str>, i16>>> {
        // To the broker, a zero id means "by name", and a null name then closes the connection.
        let ids: Vec<_> = ids.iter().copied().filter(|id| *id != [0; 16]).collect();
        let mut names = HashMap::new();
        if ids.is_empty() {
            return Ok(names);
        }
        let Some(version) = self.uplink.version(api::METADATA, metadata::FOR_NAMES).await? else { return Ok(names) };
        let (call, request) = metadata::ask_names(version, &ids);
        let answer = self.uplink.ask(call, request).await?;
        for topic in
            metadata::Response::parse(call, &answer).and_then(metadata::Response::topics).blame(Peer::Broker)?
        {
            let Some(id) = topic.id else { continue };
            if topic.error == code::TOPIC_AUTHORIZATION_FAILED {
                names.insert(id, Err(topic.error));
            } else if !topic.name.is_empty() {
                // An id never comes to name another topic.
                self.listener.proxy.topic_names.insert(id, topic.name.into());
                names.insert(id, Ok(topic.name.into()));
            }
        }
        Ok(names)
    }
}
